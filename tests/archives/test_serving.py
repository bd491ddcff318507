"""The node as a query server, with and without TLS, against dcmtk and Orthanc."""

import socket
from urllib.error import HTTPError

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, build_role, evt

from dicomnode.network.dimse_archive import FIND, GET
from dicomnode.network.identifiers import Query
from dicomnode.network.storage import LARGEST_MESSAGE
from tests.support.archives import ask
from tests.support.ledgers import fill
from tests.support.programs import Node, call, echo, free_port, stored, storescp, tool, until
from tests.support.scans import edit, encode, lopsided, series, upright

PEERS = """allow = ["store", "find", "retrieve"]
[peers.viewer]
ae_title = "VIEWER"
host = "127.0.0.1"
port = {viewer}
allow = ["find", "retrieve"]
[peers.reader]
ae_title = "READER"
host = "127.0.0.1"
allow = ["find"]
[peers.safe]
ae_title = "SAFE"
host = "127.0.0.1"
port = {safe}
tls = true
tls_name = "peer.test"
allow = ["store", "find", "retrieve"]
[peers.away]
ae_title = "AWAY"
host = "127.0.0.1"
port = {away}
"""
ROUTE = 'pipeline = "bright"\nmatch = { SeriesDescription = "review" }\nreview = true'
PEOPLE = {
    "1.1": {"PatientName": "Müller^Jörg", "SpecificCharacterSet": "ISO_IR 100", "PatientID": "A[1]",
            "StudyDate": "20240131", "StudyTime": "0930", "AccessionNumber": "ACC_1"},
    "1.2": {"PatientName": "Yamada^Tarou=山田^太郎=やまだ^たろう", "PatientID": "A1",
            "SpecificCharacterSet": ["", "ISO 2022 IR 87"], "StudyDate": "20240201",
            "StudyTime": "101500.25", "AccessionNumber": "ACCx1", "Modality": "MR"},
    "1.3": {"PatientName": "Иванов^Иван", "SpecificCharacterSet": "ISO_IR 144", "PatientID": "A2",
            "IssuerOfPatientID": "EAST", "StudyDate": "20240229", "StudyTime": "235959"},
    "1.4": {"PatientName": "Doe", "PatientID": "A2", "IssuerOfPatientID": "WEST"},
}  # fmt: skip


@pytest.fixture(scope="module")
def node(tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("server")
    ports = {name: free_port() for name in ("viewer", "safe", "away", "tls")}
    node = Node(folder, ROUTE, extra=PEERS.format(**ports) + certificates.table(ports["tls"]))
    node.reconfigure('send_to = ["pacs"]\n', "")
    node.tls_port = ports["tls"]
    fill(node.data, 1, 20_000)
    node.files = {
        study: series(folder / study, lopsided(upright(3)), StudyInstanceUID=study,
                      SeriesInstanceUID=f"{study}.1", **tags)
        for study, tags in PEOPLE.items()
    }  # fmt: skip
    node.pixels = [dcmread(path).PixelData for path in node.files["1.1"]]
    encode(node.files["1.1"], uid.JPEGLSLossless)
    with (
        storescp(folder / "viewer", ports["viewer"]) as node.viewer,
        storescp(folder / "safe", ports["safe"], *certificates.dcmtk()) as node.safe,
        node.running(),
    ):
        assert node.send(*(p for paths in node.files.values() for p in paths), options=["-xt"])
        yield node


def find(node, level="STUDY", *options, **keys):
    return ask("findscu", node.port, "READER", level, *options, **keys)


def has_logged(node, text):
    return until(lambda: text in node.log.read_text(), 30)


@pytest.mark.parametrize(
    ("keys", "studies"),
    [
        ({}, "1234"),
        ({"PatientName": "*"}, "1234"),
        ({"PatientID": "A?"}, "234"),
        ({"PatientID": "A[1]"}, "1"),
        ({"PatientID": "A[1*"}, "1"),
        ({"PatientID": "a1"}, ""),
        ({"PatientID": "A2", "IssuerOfPatientID": "WEST"}, "4"),
        ({"AccessionNumber": "ACC_*"}, "1"),
        ({"AccessionNumber": "%"}, ""),
        ({"AccessionNumber": "ACC_1"}, "1"),  # others' studies without one stay out
        ({"StudyDate": "20240201"}, "24"),  # the fourth has no date or time, so any may be its own
        ({"StudyDate": "20240131-20240201"}, "124"),
        ({"StudyDate": "20240201-"}, "234"),
        ({"StudyDate": "-20240131"}, "14"),
        ({"StudyTime": "0930-10"}, "124"),
        ({"StudyTime": "101501-"}, "34"),
        ({"PatientBirthDate": "19000101-"}, ""),  # an optional key
        ({"StudyInstanceUID": "1.1\\1.3\\1.8"}, "13"),
        ({"StudyInstanceUID": "1.*"}, ""),
        ({"ModalitiesInStudy": "MR\\PT"}, "2"),
        ({"PatientName": "MÜLLER^J?rg"}, "1"),
        ({"PatientName": "Mu\u0308ller*"}, "1"),
        ({"PatientName": "山田^太郎"}, "2"),
        ({"PatientName": "=山?^*"}, "2"),
        ({"PatientName": "yamada^tarou=田中*"}, ""),
        ({"PatientName": "иванов*"}, "3"),
        ({"PatientName": "DOE^*"}, "4"),
        ({"PatientName": "Müller*^J*^*^*^*"}, "1"),
        ({"PatientName": "Doe^^"}, "4"),
    ],
)
def test_studies_match_as_the_standard_says(node, keys, studies):
    keys = {"StudyInstanceUID": "\\".join(PEOPLE), "SpecificCharacterSet": "ISO_IR 192", **keys}
    answer = find(node, **keys)
    assert answer.status == 0
    assert "".join(sorted(one.StudyInstanceUID[-1] for one in answer.objects)) == studies


def test_each_level_of_both_roots_returns_its_keys_and_counts(node):
    keys = {"PatientName": "", "NumberOfPatientRelatedInstances": ""}
    patients = find(node, "PATIENT", "-P", PatientID="A*", **keys).objects
    assert sorted(
        (str(p.PatientName), p.NumberOfPatientRelatedInstances) for p in patients
    ) == sorted((tags["PatientName"], 3) for tags in PEOPLE.values())
    keys = {"ModalitiesInStudy": "", "NumberOfStudyRelatedSeries": ""}
    (study,) = find(node, "STUDY", "-P", "-xi", PatientID="A1", **keys).objects
    assert (study.ModalitiesInStudy, study.NumberOfStudyRelatedSeries) == ("MR", 1)
    assert (study.RetrieveAETitle, study.QueryRetrieveLevel) == ("DICOMNODE", "STUDY")
    answer = find(
        node, "SERIES", StudyInstanceUID="1.2", NumberOfSeriesRelatedInstances="", Rows=""
    )
    assert [one.NumberOfSeriesRelatedInstances for one in answer.objects] == [3]
    assert answer.statuses == [0xFF01, 0]
    (image,) = find(
        node, "IMAGE", SeriesInstanceUID="1.2.1", InstanceNumber="02", SOPInstanceUID=""
    ).objects
    assert image.SOPInstanceUID == dcmread(node.files["1.2"][1]).SOPInstanceUID


@pytest.mark.parametrize(
    ("level", "keys", "why"),
    [
        ("PATIENT", {}, "QueryRetrieveLevel must be one of STUDY"),
        ("STUDY", {"StudyDate": "2024-01-31"}, "StudyDate is not a date or a range"),
        ("STUDY", {"StudyTime": "noon"}, "StudyTime is not a time"),
        ("STUDY", {"PatientName": "*a" * 600}, "longer than 1024"),
    ],
)
def test_a_query_that_makes_no_sense_fails_with_the_reason(node, level, keys, why):
    answer = find(node, level, **keys)
    assert (answer.statuses, why in answer.log) == ([0xA900], True)


def test_a_cancel_ends_a_query(node):
    answer = find(node, "IMAGE", "--cancel", 2, SeriesInstanceUID="1.9.0.1", SOPInstanceUID="")
    assert answer.status == 0xFE00
    assert 2 <= len(answer.objects) < 20_000


@pytest.mark.parametrize(
    ("program", "calling", "lacking"),
    [
        ("findscu", "SCANNER", "find"),
        ("getscu", "SCANNER", "retrieve"),
        ("movescu", "READER", "retrieve"),
    ],
)
def test_storing_does_not_imply_reading_nor_finding_retrieving(node, program, calling, lacking):
    answer = ask(program, node.port, calling, "STUDY", StudyInstanceUID="1.2")
    assert (answer.objects, answer.statuses) == ([], [])
    assert has_logged(node, f"Refused to {lacking} for {calling!r}")


def test_a_retrieve_on_the_context_of_a_query_is_refused(node):
    entity = AE("READER")
    entity.add_requested_context(FIND)
    association = entity.associate("127.0.0.1", node.port, ae_title="DICOMNODE")
    query = Query("STUDY", {"StudyInstanceUID": "1.2"}).dataset()
    assert [s.Status for s, _ in association.send_c_move(query, "VIEWER", FIND)] == [0x0124]
    association.release()


def test_c_get_sends_compressed_files_uncompressed_to_a_peer_that_wants_that(node):
    answer = ask("getscu", node.port, "VIEWER", "STUDY", StudyInstanceUID="1.1")
    images = sorted(answer.objects, key=lambda image: image.InstanceNumber)
    assert (answer.status, [image.PixelData for image in images]) == (0, node.pixels)
    assert [i.SOPInstanceUID for i in images] == [
        dcmread(p).SOPInstanceUID for p in node.files["1.1"]
    ]
    assert images[0].PatientName == "Müller^Jörg"


def test_c_move_goes_to_listed_peers_only_and_counts_what_fails(node):
    def move(to, level="SERIES", *options, **keys):
        return ask("movescu", node.port, "VIEWER", level, "-aem", to, *options, **keys).status

    assert move("VIEWER", "PATIENT", "-P", PatientID="A[1]") == 0
    assert [one.PixelData for one in stored(node.viewer, node.files["1.1"][0])] == node.pixels
    assert move("SAFE", SeriesInstanceUID="1.2.1\\1.3.1") == 0
    assert len(stored(node.safe)) == 6
    assert [move(to, SeriesInstanceUID="1.2.1") for to in ("OTHER", "READER", "AWAY")] == [
        0xA801,
        0xA801,
        0xA702,
    ]
    some_lost = f"1.9.0.1.0\\{dcmread(node.files['1.4'][0]).SOPInstanceUID}"
    assert move("VIEWER", "IMAGE", SOPInstanceUID=some_lost) == 0xB000


@pytest.mark.parametrize(
    ("level", "keys", "status"),
    [
        ("STUDY", {"PatientID": "A1", "StudyInstanceUID": ""}, 0xA900),
        ("PATIENT", {"PatientID": "*"}, 0),
        ("PATIENT", {"PatientID": "A2"}, 0xA900),
    ],
)
def test_a_retrieve_never_widens_to_other_patients(node, level, keys, status):
    answer = ask("getscu", node.port, "VIEWER", level, "-P", **keys)
    assert (answer.status, answer.objects) == (status, [])


def test_a_result_can_be_pulled_only_between_release_and_withdrawal(node, tmp_path):
    paths = series(tmp_path, SeriesDescription="review", PatientID="R")
    study = {"StudyInstanceUID": dcmread(paths[0]).StudyInstanceUID}

    def seen():
        (row,) = find(node, ModalitiesInStudy="", NumberOfStudyRelatedInstances="", **study).objects
        pulled = ask("getscu", node.port, "VIEWER", "STUDY", **study).objects
        assert row.NumberOfStudyRelatedInstances == len(pulled)
        assert ("SEG" in row.ModalitiesInStudy) == (len(pulled) > 12)
        return [one for one in pulled if one.Modality != "CT"]

    assert node.send(*paths)
    until(lambda: node.states(paths[0]) == ["held"])
    assert seen() == []
    (job,) = node.jobs(paths[0])
    node.command("release", job["id"])
    results = seen()
    assert {"SEG", "SR"} <= {one.Modality for one in results}
    results[0].save_as(tmp_path / "echo.dcm")
    assert node.send(tmp_path / "echo.dcm")
    node.command("withdraw", job["id"])
    assert seen() == []
    (job,) = node.finish(paths[0])
    assert [(one["peer"], one["rejection_note"]) for one in job["to_delete"]] == [
        ("viewer", "stored")
    ]


def test_a_refusal_under_review_is_not_offered_either(node, tmp_path):
    paths = series(tmp_path, SeriesDescription="review", SliceThickness=9, StudyInstanceUID="1.7")
    edit(paths, RescaleIntercept=-1000)
    assert node.send(*paths)
    until(lambda: node.states(paths[0]) == ["held"])
    assert len(find(node, "SERIES", StudyInstanceUID="1.7").objects) == 1


def test_a_query_past_the_limit_of_size_ends_the_association(node):
    entity = AE("READER")
    entity.add_requested_context(FIND)
    association = entity.associate("127.0.0.1", node.port, ae_title="DICOMNODE")
    query = Query("STUDY", {}).dataset()
    query.add_new("EncapsulatedDocument", "OB", bytes(LARGEST_MESSAGE))
    assert [status.get("Status") for status, _ in association.send_c_find(query, FIND)] == [None]
    assert has_logged(node, "oversized message")


def test_a_damaged_object_is_not_offered(node, tmp_path):
    paths = series(tmp_path, lopsided(upright(2)), StudyInstanceUID="1.5")
    edit(paths[:1], lambda image, _: setattr(image, "PixelData", image.PixelData[:100]))
    node.send(*paths)
    found = find(node, "IMAGE", StudyInstanceUID="1.5", InstanceNumber="").objects
    assert [one.InstanceNumber for one in found] == [2]


@pytest.mark.parametrize("is_secure", [False, True])
def test_orthanc_finds_and_moves(node, pacs, secure_pacs, is_secure):
    archive = secure_pacs if is_secure else pacs
    archive.knows_node_at(node.tls_port if is_secure else node.port, is_secure)
    archive.rest("/modalities/node/echo", {})
    asked = {"Level": "Study", "Query": {"PatientName": "Иванов*"}, "LocalAet": "VIEWER"}
    query = archive.json("/modalities/node/query", asked)["Path"]
    (study,) = archive.json(f"{query}/answers?expand&simplify")
    assert (study["PatientName"], study["StudyInstanceUID"]) == ("Иванов^Иван", "1.3")
    for path in node.viewer.iterdir():
        path.unlink()
    archive.rest(f"{query}/retrieve", {"TargetAet": "VIEWER", "LocalAet": "VIEWER"})
    assert len(stored(node.viewer, node.files["1.3"][0])) == 3
    with pytest.raises(HTTPError):
        archive.rest("/modalities/node/query", {**asked, "LocalAet": "SCANNER"})


def test_dcmtk_echoes_stores_and_finds_by_tls(node, certificates, tmp_path):
    big = lopsided(upright(2))
    paths = series(tmp_path, big, StudyInstanceUID="1.6", ImageComments="x" * 10_000)
    edit(paths, lambda image, _: image.add_new(0x00091000, "OB", bytes(range(256)) * 4000))
    where = (*certificates.dcmtk(), "-aet", "SAFE", "-aec", "DICOMNODE", "127.0.0.1", node.tls_port)
    with socket.create_connection(("127.0.0.1", node.tls_port)):  # one that never shakes hands
        assert call(tool("echoscu"), *where).returncode == 0
    assert call(tool("storescu"), *where, *paths).returncode == 0
    found = ask(
        "findscu", node.tls_port, "SAFE", "IMAGE", *certificates.dcmtk(), StudyInstanceUID="1.6"
    )
    assert len(found.objects) == 2


def test_c_get_by_tls_can_be_cancelled(node, certificates):
    """dcmtk 3.6.7's getscu has no TLS."""
    entity, got = AE("SAFE"), []
    entity.add_requested_context(GET)
    entity.add_requested_context(uid.CTImageStorage, uid.JPEGLSLossless)

    def take(event):
        got.append(event.dataset.PixelData)
        if len(got) == 2:
            event.assoc.send_c_cancel(1, query_model=GET)
        return 0

    association = entity.associate(
        "127.0.0.1", node.tls_port, ae_title="DICOMNODE",
        tls_args=(certificates.context(), "127.0.0.1"),
        ext_neg=[build_role(uid.CTImageStorage, scp_role=True)],
        evt_handlers=[(evt.EVT_C_STORE, take)],
    )  # fmt: skip
    *_, (last, _) = association.send_c_get(
        Query("STUDY", {"StudyInstanceUID": "1.1"}).dataset(), GET
    )
    association.release()
    assert got == [dcmread(path).PixelData for path in node.files["1.1"][:2]]
    assert (last.Status, last.NumberOfRemainingSuboperations) == (0xFE00, 1)


@pytest.mark.parametrize(
    ("certificate", "why"),
    [
        ("stranger", "fails the TLS handshake (its certificate is not trusted"),
        ("node", "its certificate is not for its tls_name"),
        (None, "fails the TLS handshake (peer did not return a certificate)"),
    ],
)
def test_an_untrusted_certificate_is_refused(node, certificates, certificate, why):
    options = certificates.dcmtk(certificate) if certificate else ("+tla", "+cf", certificates.ca)
    titles = ("-aet", "SAFE", "-aec", "DICOMNODE")
    assert call(tool("echoscu"), *options, *titles, "127.0.0.1", node.tls_port).returncode != 0
    assert has_logged(node, why)


def test_a_peer_that_must_use_tls_is_refused_without_it(node):
    assert not echo(node.port, "SAFE")
    assert has_logged(node, "Refused 'SAFE' at 127.0.0.1: it must use TLS.")
    assert not echo(node.tls_port, "SAFE")


def test_no_query_leaves_a_name_or_a_fault_in_the_log(node):
    find(node, PatientName="Doe", PatientID="A2", StudyDate="ACC_1")
    assert has_logged(node, "StudyDate is not a date")
    assert not any(word in node.log.read_text() for word in ("Doe", "ACC_1", '"error"'))
