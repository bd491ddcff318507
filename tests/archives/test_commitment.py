"""Storage commitment in both roles: with Orthanc, and with archives that fail or keep silent."""

import queue
import threading
from contextlib import contextmanager

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE, evt

from dicomnode.network.commitment import COMMITMENT, Report
from dicomnode.workflow.status import list_audit
from tests.support.archives import odd_pacs
from tests.support.programs import Node, free_port, until
from tests.support.scans import lopsided, series, upright

WELL_KNOWN = "1.2.840.10008.1.20.1.1"
ROUTES = """pipeline = "bright"
match = { SeriesDescription = "plain" }
[[routes]]
pipeline = "bright"
match = { SeriesDescription = "secure" }
send_to = ["secure"]
[[routes]]
pipeline = "bright"
match = { SeriesDescription = "odd" }
send_to = ["odd"]
"""
PEERS = """commit = true
allow = ["store", "commit"]
[peers.secure]
ae_title = "PACS"
host = "127.0.0.1"
port = {secure}
tls = true
allow = ["commit"]
commit = true
[peers.odd]
ae_title = "PACS"
host = "127.0.0.1"
port = {odd}
objects = ["seg"]
commit = true
commit_seconds = 1
[peers.modality]
ae_title = "MODALITY"
host = "127.0.0.1"
allow = ["store", "commit"]
"""


def configured(folder, pacs, secure_pacs, certificates):
    odd, tls = free_port(), free_port()
    extra = PEERS.format(secure=secure_pacs.port, odd=odd) + certificates.table(tls)
    node = Node(folder, ROUTES, quiet=0.3, extra=extra)
    node.reconfigure(f"port = {node.pacs_port}", f"port = {pacs.port}")
    node.odd_port, node.tls_port = odd, tls
    return node


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs, secure_pacs, certificates):
    node = configured(tmp_path_factory.mktemp("commitment"), pacs, secure_pacs, certificates)
    pacs.knows_node_at(node.port)
    secure_pacs.knows_node_at(node.tls_port, tls=True)
    with node.running():
        yield node


def small(folder, description=""):
    return series(folder, lopsided(upright(3)), SeriesDescription=description)


def ended(node, image):
    until(lambda: {"delivered", "failed"} & {*node.states(image)})
    return node.jobs(image)[0]


def events(node, job, name):
    return [
        e["detail"].split()[1] for e in list_audit(node.data, job["id"], None) if e["event"] == name
    ]


def archive_that(reports):
    """Handlers that report on the same association what `reports` makes of each request."""
    stores, requests = [], []

    def request(event):
        requests.append(asked := Report.read(event.action_information))
        if report := reports(asked, len(requests)):
            arguments = (report.dataset(), 2 if report.failures else 1, COMMITMENT, WELL_KNOWN)
            threading.Timer(0.1, event.assoc.send_n_event_report, arguments).start()
        return 0, None

    def store(event):
        stores.append(event.request.DataSet.getvalue())
        return 0

    return {evt.EVT_N_ACTION: request, evt.EVT_C_STORE: store}, stores, requests


@pytest.mark.parametrize("description", ["plain", "secure"])
def test_orthanc_commits_on_an_association_of_its_own(node, tmp_path, description):
    paths = small(tmp_path, description)
    assert node.send(*paths)
    job = ended(node, paths[0])
    assert (job["state"], job["reason"]) == ("delivered", None)
    assert events(node, job, "committed") == events(node, job, "sent") != []


def test_what_fails_or_is_left_out_is_sent_again_until_it_is_committed(node, tmp_path):
    def reports(asked, number):
        if number == 1:
            return Report(
                asked.transaction, asked.references, dict.fromkeys(asked.references, 0x0112)
            )
        return Report(asked.transaction, {"1.2": "1.2"}, {}) if number == 2 else asked

    handlers, stores, requests = archive_that(reports)
    with odd_pacs(handlers, node.odd_port):
        paths = small(tmp_path, "odd")
        assert node.send(*paths)
        assert ended(node, paths[0])["state"] == "delivered"
    assert (len(stores), len(set(stores)), len({one.transaction for one in requests})) == (3, 1, 3)
    assert "odd did not commit to it (0x0112), so it is sent again." in node.log.read_text()


def test_a_report_that_never_comes_fails_the_job_and_a_retry_mends_it(node, tmp_path):
    handlers, stores, _ = archive_that(lambda asked, number: number > 3 and asked)
    with odd_pacs(handlers, node.odd_port):
        paths = small(tmp_path, "odd")
        assert node.send(*paths)
        job = ended(node, paths[0])
        assert (job["state"], len(stores)) == ("failed", 3)
        assert job["reason"] == "odd sent no commitment within 1 s, in 3 tries."
        node.command("retry", job["id"])
        until(lambda: node.states(paths[0]) == ["delivered"])


def test_a_request_outlives_a_restart_and_a_commitment_outlives_a_low_disk(
    tmp_path, pacs, secure_pacs, certificates
):
    node = configured(tmp_path, pacs, secure_pacs, certificates)
    node.reconfigure("commit_seconds = 1", "commit_seconds = 600")
    node.reconfigure("gather_seconds = 600", "gather_seconds = 1\n[retention]\nmin_free_gb = 1e9")
    paths, promised = small(tmp_path / "in", "odd"), small(tmp_path / "promised")
    handlers, stores, requests = archive_that(lambda *_: None)
    with odd_pacs(handlers, node.odd_port):
        with node.running() as process:
            with associated(node, "MODALITY") as (association, reports):
                assert [association.send_c_store(dcmread(p)).Status for p in promised] == [0] * 3
                assert commit(association, references(promised[:1])) == 0
                assert not reports.get(timeout=30).failures
            assert node.send(*paths)
            until(lambda: requests)
            assert (node.states(), len(node.spooled())) == (["sending"], 6)
            process.kill()
        with node.running(), associated(node, "PACS") as (association, _):
            report = (requests[0].dataset(), 1, COMMITMENT, WELL_KNOWN)
            assert association.send_n_event_report(*report)[0].Status == 0
            until(lambda: len(node.spooled()) < 6)
            assert (node.states(), len(stores), len(node.spooled())) == (["delivered"], 1, 3)


@pytest.mark.parametrize("is_secure", [False, True])
def test_orthanc_is_told_which_objects_are_safe_here(node, pacs, secure_pacs, tmp_path, is_secure):
    archive, paths = secure_pacs if is_secure else pacs, small(tmp_path)
    assert node.send(*paths[:2])
    uids = list(references(paths))
    asked = {"DicomInstances": [[uid.CTImageStorage, one] for one in uids]}
    path = archive.json("/modalities/node/storage-commitment", asked)["Path"]
    report = until(lambda: (r := archive.json(path))["Status"] != "Pending" and r, 30)
    assert [one["SOPInstanceUID"] for one in report["Success"]] == uids[:2]
    assert [(one["SOPInstanceUID"], one["FailureReason"]) for one in report["Failures"]] == [
        (uids[2], 0x0112)
    ]


def references(paths):
    return {dcmread(path).SOPInstanceUID: uid.CTImageStorage for path in paths}


@contextmanager
def associated(node, calling):
    entity, reports = AE(calling), queue.Queue()
    entity.add_requested_context(COMMITMENT)
    entity.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    taken = []
    handlers = [
        (
            evt.EVT_N_EVENT_REPORT,
            lambda e: taken.append(Report.read(e.event_information)) or (0, None),
        ),
        (evt.EVT_PDU_SENT, lambda _: taken and reports.put(taken.pop())),
    ]
    association = entity.associate(
        "127.0.0.1", node.port, ae_title="DICOMNODE", evt_handlers=handlers
    )
    yield association, reports
    association.release()


def commit(association, named):
    asked = Report(uid.generate_uid(), named, {}).dataset()
    return association.send_n_action(asked, 1, COMMITMENT, WELL_KNOWN)[0].Status


def test_a_file_that_has_changed_or_is_of_another_class_is_not_committed_to(node, tmp_path):
    paths = small(tmp_path)
    assert node.send(*paths)
    sound, changed, other = named = references(paths)
    (file,) = (path for path in node.spooled() if dcmread(path).SOPInstanceUID == changed)
    file.write_bytes(file.read_bytes()[:-2] + b"\xff\x7f")
    with associated(node, "MODALITY") as (association, reports):
        assert commit(association, {"not a UID": uid.CTImageStorage}) == 0x0115
        assert commit(association, named | {other: uid.MRImageStorage}) == 0
        report = reports.get(timeout=30)
    assert (report.failures, sound in report.references) == ({changed: 0x0110, other: 0x0119}, True)
    with associated(node, "SCANNER") as (association, _):
        assert [context.abstract_syntax for context in association.rejected_contexts] == [
            COMMITMENT
        ]
