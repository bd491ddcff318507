"""C-GET, C-MOVE and WADO-RS as a client: from real archives, and from ones that fall short."""

import threading
from contextlib import closing

import pytest
from pydicom import dcmread, uid
from pynetdicom import evt
from pynetdicom.association import Association

from dicomnode.config import Config
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import read_instance
from dicomnode.network.calling import Unreachable
from dicomnode.network.dimse_archive import MOVE_ID
from dicomnode.network.entity import Entity
from dicomnode.network.listener import Listener
from dicomnode.network.remotes import archive_of
from dicomnode.network.searching import Search, find_studies, list_series, series_rows
from dicomnode.network.services import Services
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.intake import ClaimsOnly
from dicomnode.workflow.retrieval import Retriever
from tests.support.archives import dcmqrscp, dimse_peer, finding_in, odd_pacs
from tests.support.programs import free_port
from tests.support.scans import edit, encode, lopsided, series, upright

pytestmark = pytest.mark.usefixtures("no_pauses")


class Client:
    """What `fetch` does for one study while no node runs, up to the analysis."""

    def __init__(self, folder, tls=None):
        self.folder, self.port, self.tls_port = folder, free_port(), free_port()
        self.paths = series(folder / "source", lopsided(upright(4)))
        self.tls = tls and tls.model_copy(update={"port": self.tls_port})

    def retrieve(self, peer):
        node = {"port": self.port, "data_dir": self.folder}
        config = Config(node=node, tls=self.tls, peers={"pacs": peer})
        claims, study_uid = Claims(config.node), dcmread(self.paths[0]).StudyInstanceUID
        services = Services(lambda title: ClaimsOnly(claims, title))
        with closing(archive_of(Entity("DICOMNODE", self.tls), peer)) as archive:
            (study,) = find_studies(archive, Search({"StudyInstanceUID": study_uid})).rows
            wanted = [list_series(archive, study_uid, row) for row in series_rows(archive, study)]
            retriever = Retriever(archive, claims, lambda: closing(Listener(config, services)))
            return retriever.study(study, wanted, self.folder / "images")

    def has_all_from(self, peer):
        def contents(paths):
            return {(i.SOPInstanceUID, i.PixelData) for i in map(dcmread, paths)}

        return contents(one.path for one in self.retrieve(peer)) == contents(self.paths)


def sending(client, chosen, is_move=False):
    """A handler that claims success after sending what `chosen` picks, and the requests it saw."""
    images, seen = [dcmread(path) for path in client.paths], []

    def handle(event):
        seen.append(event.identifier)
        picked = chosen(images, len(seen))
        if is_move:
            yield "127.0.0.1", client.port
        yield len(picked)
        yield from ((0xFF00, image) for image in picked)

    return {**finding_in(client.paths), evt.EVT_C_MOVE if is_move else evt.EVT_C_GET: handle}, seen


@pytest.mark.parametrize("by", ["get", "move", "wado"])
@pytest.mark.parametrize("is_secure", [False, True])
def test_from_orthanc_as_it_is_stored_and_then_only_what_is_missing(
    tmp_path, pacs, secure_pacs, certificates, by, is_secure
):
    archive, client = secure_pacs if is_secure else pacs, Client(tmp_path, certificates.tls())
    encode(client.paths[:2], uid.JPEGLSLossless)
    encode(client.paths[3:], uid.DeflatedExplicitVRLittleEndian)
    archive.add(client.paths)
    archive.knows_node_at(client.tls_port if is_secure else client.port, is_secure)
    assert client.has_all_from(archive.peer(by))
    *lost, kept = (tmp_path / "images").glob("*/*.dcm")
    inode = kept.stat().st_ino
    for path in lost:
        path.unlink()
    assert client.has_all_from(archive.peer(by))
    assert kept.stat().st_ino == inode
    assert not any((tmp_path / "claims").iterdir())


@pytest.mark.parametrize("by", ["get", "move"])
def test_from_dcmqrscp(tmp_path, by):
    client = Client(tmp_path)
    with dcmqrscp(tmp_path / "pacs", client.port, client.paths) as port:
        assert client.has_all_from(dimse_peer(port, retrieve_by=[by]))


@pytest.mark.parametrize("by", ["get", "wado"])
def test_an_archive_whose_certificate_is_not_trusted_is_not_asked(
    tmp_path, secure_pacs, certificates, by
):
    client = Client(tmp_path, certificates.tls(trusted="other_ca.pem"))
    with pytest.raises(Unreachable, match=r"TLS handshake \(its certificate is not trusted"):
        client.retrieve(secure_pacs.peer(by))


def test_a_certificate_for_another_name_or_none_that_the_archive_trusts(
    tmp_path, secure_pacs, certificates
):
    secure_pacs.knows_node_at(free_port(), tls=True)
    with pytest.raises(Unreachable, match="not valid for 'other"):
        Client(tmp_path, certificates.tls()).retrieve(
            secure_pacs.peer("get", tls_name="other.test")
        )
    with pytest.raises(Unreachable, match=r"TLS handshake|does not answer"):
        Client(tmp_path, certificates.tls("stranger")).retrieve(secure_pacs.peer("get"))


def test_a_move_to_a_wrong_port_names_the_destination(tmp_path):
    client = Client(tmp_path)
    with (
        dcmqrscp(tmp_path / "pacs", free_port(), client.paths) as port,
        pytest.raises(Unreachable, match=r"sent 0 of 4 .*0xA702.*port that it has for .*DICOMNODE"),
    ):
        client.retrieve(dimse_peer(port, retrieve_by=["move"]))
    assert not any((tmp_path / "claims").iterdir())


def test_an_unknown_destination_is_named(tmp_path):
    client = Client(tmp_path)
    handlers = {**finding_in(client.paths), evt.EVT_C_MOVE: lambda _: iter([(None, None), 0])}
    with (
        odd_pacs(handlers) as port,
        pytest.raises(Unreachable, match="know the destination DICOMNODE"),
    ):
        client.retrieve(dimse_peer(port, retrieve_by=["move"]))


def test_without_the_roles_c_get_is_not_tried_and_c_move_is(tmp_path):
    client = Client(tmp_path)
    get, gets = sending(client, lambda images, _: images)
    move, moves = sending(client, lambda images, _: images, is_move=True)
    with odd_pacs({**get, **move}, get_roles=False) as port:
        assert client.has_all_from(dimse_peer(port))
    assert (len(gets), len(moves)) == (0, 1)


@pytest.mark.parametrize("by", ["get", "move"])
def test_a_retrieve_that_ends_short_with_success_is_retried_by_name(tmp_path, by):
    client = Client(tmp_path)
    handlers, seen = sending(
        client, lambda images, n: images[:3] if n == 1 else images[3:], by == "move"
    )
    with odd_pacs(handlers) as port:
        assert client.has_all_from(dimse_peer(port, retrieve_by=[by]))
    assert [one.get("SOPInstanceUID") for one in seen] == [
        None,
        dcmread(client.paths[3]).SOPInstanceUID,
    ]


def test_one_that_stays_short_is_reported_after_three_tries(tmp_path):
    client = Client(tmp_path)
    edit(client.paths[3:], lambda image, _: setattr(image, "PixelData", image.PixelData[:100]))
    handlers, seen = sending(client, lambda images, _: images)
    with (
        odd_pacs(handlers) as port,
        pytest.raises(Unreachable, match=r"sent 3 of 4 images.*0xB000"),
    ):
        client.retrieve(dimse_peer(port, retrieve_by=["get"]))
    assert len(seen) == 3


def test_images_of_another_patient_than_the_archive_lists_are_not_kept(tmp_path):
    client = Client(tmp_path)
    handlers, _ = sending(client, lambda images, _: images)
    with (
        odd_pacs(handlers | finding_in(client.paths, PatientID="MERGED")) as port,
        pytest.raises(Unreachable, match="differ from its own record in PatientID"),
    ):
        client.retrieve(dimse_peer(port))
    assert not (tmp_path / "images").exists()


def test_a_slow_recall_outlasts_the_usual_timeout_but_not_its_own(tmp_path):
    client, done = Client(tmp_path), threading.Event()
    handlers, _ = sending(
        client, lambda images, n: (done.wait(1.5 if n > 3 else None) and []) or images
    )
    with odd_pacs(handlers) as port:
        with pytest.raises(Unreachable, match=r"took more than 0.2 s \(retrieve_seconds\)"):
            client.retrieve(dimse_peer(port, retrieve_by=["get"], retrieve_seconds=0.2))
        assert client.has_all_from(dimse_peer(port, retrieve_by=["get"], timeout_seconds=1))
        done.set()


def test_what_a_broken_off_move_may_still_send_is_never_taken_for_live_work(tmp_path):
    claims = Claims(Config(node={"data_dir": tmp_path}).node)
    images = iter(map(read_instance, series(tmp_path / "in", SeriesInstanceUID="1.2.3")))
    ours, a_persons = ("DICOMNODE", MOVE_ID), ("DICOMNODE", 1)
    assert not claims.take(next(images), "VAGUE", None)
    with claims.on("1.2.3", "VAGUE"):
        assert claims.take(next(images), "VAGUE", None)
        with pytest.raises(OSError, match="may be sending"):  # so the scanner keeps its copy
            claims.take(next(images), "SCANNER", None)
    with pytest.raises(OSError, match="may be sending"):
        claims.take(next(images), "VAGUE", None)
    with claims.on("1.2.3", "FRANK"):
        assert claims.take(next(images), "FRANK", ours)
        assert not claims.take(next(images), "FRANK", None)
    with pytest.raises(Refusal):
        claims.take(next(images), "FRANK", ours)
    assert not claims.take(next(images), "FRANK", a_persons)


@pytest.mark.parametrize(("first_brings", "claims_left"), [(4, 0), (3, 1)])
def test_a_peer_that_names_no_originator_keeps_its_claim_after_a_second_move(
    tmp_path, monkeypatch, first_brings, claims_left
):
    client, store = Client(tmp_path), Association.send_c_store
    monkeypatch.setattr(Association, "send_c_store", lambda self, image, **_: store(self, image))
    handlers, _ = sending(client, lambda images, n: images[: first_brings + n - 1], is_move=True)
    with odd_pacs(handlers) as port:
        assert client.has_all_from(dimse_peer(port, retrieve_by=["move"]))
    assert len(list((tmp_path / "claims").iterdir())) == claims_left


@pytest.mark.parametrize(("stated", "classes"), [({}, 1), ({"SOPClassUID": None}, 120)])
def test_c_get_proposes_the_classes_that_c_find_names_within_128_contexts(
    tmp_path, stated, classes
):
    client, proposed = Client(tmp_path), []
    handlers, _ = sending(client, lambda images, _: images)
    handlers |= finding_in(client.paths, **stated)
    handlers[evt.EVT_ACCEPTED] = lambda event: proposed.append(event.assoc.requestor.role_selection)
    with odd_pacs(handlers) as port:
        assert client.has_all_from(dimse_peer(port, retrieve_by=["get"]))
    assert [len(roles) for roles in proposed] == [0, classes]
