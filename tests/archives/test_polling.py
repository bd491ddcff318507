"""A node that polls Orthanc by DICOMweb and by C-MOVE, and has Orthanc confirm what it is sent."""

import json
import threading
from datetime import date
from pathlib import Path

import pytest
from pydicom import dcmread
from pynetdicom import evt

from dicomnode.config import Config, Poll, Route
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.confirming import Confirmer
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.polling import Poller
from dicomnode.workflow.routing import Router
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.states import retire
from dicomnode.workflow.status import list_audit, list_jobs
from dicomnode.workflow.tables import JobRow, StudyRow
from tests.support.archives import dimse_peer, odd_pacs
from tests.support.programs import Node, free_port, until
from tests.support.scans import edit, ids_of, lopsided, series, upright

ROUTES = """pipeline = "bright"
match = { SeriesDescription = "liver" }
[[routes]]
pipeline = "bright"
match = { SeriesDescription = "web" }
send_to = ["cloud"]
[[polls]]
peer = "pacs"
match = { Modality = "CT", StudyDescription = "*poll me*" }
every_seconds = 0.5
settle_seconds = 1
[[polls]]
peer = "cloud"
match = { StudyDescription = "web" }
every_seconds = 0.5
settle_seconds = 0
"""
PEERS = """retrieve_by = ["move"]
confirm = true
[peers.cloud]
url = "{url}"
tls = true
"""
TODAY = f"{date.today():%Y%m%d}"


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs, secure_pacs, certificates):
    extra = PEERS.format(url=secure_pacs.url) + certificates.table(free_port())
    node = Node(tmp_path_factory.mktemp("polling"), ROUTES, quiet=0.5, gather=4, extra=extra)
    node.reconfigure(f"port = {node.pacs_port}", f"port = {pacs.port}")
    with node.running():
        yield node


@pytest.fixture(autouse=True)
def known(node, pacs):
    pacs.knows_node_at(node.port)


def liver(folder, **tags):
    return series(folder, lopsided(upright(6)), **{"SeriesDescription": "liver", **tags})


def reaches(node, image, state):
    """The study's last job, once it is in a state."""
    until(lambda: node.states(image)[-1:] == [state])
    return node.jobs(image)[-1]


def volume_ml(job):
    result = json.loads(Path(job["folder"], "result", "result.json").read_text())
    return result["findings"][0]["measurements"]["volume_ml"]


def receipts(node, image):
    audit = list_audit(node.data, None, dcmread(image).StudyInstanceUID)
    return [entry["actor"] for entry in audit if entry["event"] == "received"]


def test_each_new_matching_study_is_taken_once_and_a_failure_shows_until_then(node, pacs, tmp_path):
    wanted = {"StudyDate": TODAY, "StudyDescription": "Please POLL ME"}
    first, second = liver(tmp_path / "1", **wanted), liver(tmp_path / "2", **wanted)
    others = [
        liver(tmp_path / "old", **{**wanted, "StudyDate": "20000101"}),
        liver(tmp_path / "mr", Modality="MR", **wanted),
        liver(tmp_path / "other", StudyDate=TODAY),
    ]
    for paths in (*others, first):
        pacs.add(paths)
    reaches(node, first[0], "delivered")
    assert "SEG" in pacs.modalities(first[0])

    pacs.knows_node_at(free_port())
    pacs.add(second)
    assert "pacs sent 0 of 6 images of series 1" in reaches(node, second[0], "failed")["reason"]
    pacs.knows_node_at(node.port)
    reaches(node, second[0], "delivered")
    assert node.states(second[0]) == ["superseded", "delivered"]
    assert (node.states(first[0]), receipts(node, first[0])) == (["delivered"], ["PACS"])
    assert [receipts(node, paths[0]) for paths in others] == [[]] * 3


class Bench:
    """The parts of a node that poll, driven by hand."""

    def __init__(self, folder, peer, description, routes=()):
        self.folder, self.ledger = folder, Ledger(folder)
        self.ledger.migrate()
        self.node = Config(node={"data_dir": folder}).node
        self.spool, self.router = Spool(self.ledger, "DICOMNODE"), Router(routes, None)
        self.collector = Collector(self.ledger, self.spool, Claims(self.node), lambda _: None)
        self.archive = archive_of(Entity("DICOMNODE"), peer)
        self.tags = {"StudyDate": TODAY, "StudyDescription": description}
        match = {"StudyDescription": description}
        self._poll = Poll(peer="pacs", match=match, settle_seconds=0.001, every_seconds=1e-6)

    def poll(self):
        """Gives how many files are then in the spool."""
        parts = (self.archive, self.ledger, self.router, self.collector, threading.Lock())
        Poller(self._poll, *parts).sweep()
        return len(list(self.folder.glob("spool/*/*.dcm")))

    def states(self):
        return [job["state"] for job in list_jobs(self.folder)]


def test_a_study_is_taken_only_once_it_has_stopped_growing(tmp_path, pacs):
    bench, counts = Bench(tmp_path, pacs.peer("get"), "growing"), []
    paths = liver(tmp_path / "in", **bench.tags)
    for more in (paths[:2], paths[2:5], [], paths[5:], []):
        if more:
            pacs.add(more)
        counts.append(bench.poll())
    assert counts == [0, 0, 5, 5, 6]


@pytest.mark.usefixtures("no_pauses")
def test_a_broken_series_keeps_no_input_back_and_shows_for_as_long_as_it_lasts(tmp_path, pacs):
    route = Route(pipeline="bright", match={"SeriesDescription": "liver"})
    bench = Bench(tmp_path, pacs.peer("get"), "broken", [route])
    paths = liver(tmp_path / "in", **bench.tags)
    pacs.add(paths)

    def add_broken(name):
        tags = {"SeriesDescription": name, **bench.tags, **ids_of(paths[0])}
        broken = liver(tmp_path / name, **tags)[:1]
        edit(broken, lambda image, _: setattr(image, "PixelData", image.PixelData[:100]))
        return pacs.json("/instances", broken[0].read_bytes())["ID"]

    instance = add_broken("first")
    assert (bench.poll(), bench.poll(), bench.poll(), bench.states()) == (0, 6, 6, ["failed"])
    with bench.ledger.transaction() as session:  # as planning the study does
        retire(session.get(JobRow, 1), "superseded", "")
    assert (bench.poll(), bench.states()) == (6, ["superseded", "failed"])
    pacs.rest(f"/instances/{instance}", method="DELETE")
    assert (bench.poll(), bench.states()) == (6, ["superseded"] * 2)
    add_broken("second")
    assert (bench.poll(), bench.poll(), bench.states()[2:]) == (6, 6, ["failed"])


@pytest.mark.usefixtures("no_pauses")
def test_a_stalled_pacs_is_not_waited_for_once_for_each_job(tmp_path):
    asked = []

    def find(event):
        asked.append(event.identifier.StudyInstanceUID)
        event.assoc.abort()
        yield 0xC000, None

    with odd_pacs({evt.EVT_C_FIND: find}) as port:
        bench = Bench(tmp_path, dimse_peer(port), "stalled")
        with bench.ledger.transaction() as session:
            studies = [
                StudyRow(uid=f"1.{n}", last_image_at=0, last_heard_at=0, planned=True)
                for n in range(3)
            ]
            jobs = [JobRow(study=study, state="waiting", outcome="ok") for study in studies]
            session.add_all(jobs)
        parts = (bench.ledger, bench.spool, bench.router, bench.collector)
        confirmer = Confirmer(bench.node, {"pacs": bench.archive}, *parts)
        confirmer.sweep()
    assert len(set(asked)) == 1
    assert all("can't confirm it" in confirmer.word_on(job).waits for job in jobs)


def test_dicomweb_is_a_source_and_a_destination_by_https(node, secure_pacs, tmp_path):
    paths = liver(tmp_path, StudyDate=TODAY, StudyDescription="web", SeriesDescription="web")
    secure_pacs.add(paths)
    until(lambda: {"SEG", "SR", "DOC"} <= {*secure_pacs.modalities(paths[0])})
    assert node.finish(paths[0])[-1]["state"] == "delivered"
    assert receipts(node, paths[0])[0] == "cloud"


def test_a_series_with_a_hole_or_without_its_end_is_completed_from_the_pacs(node, pacs, tmp_path):
    short, holed = liver(tmp_path / "short"), liver(tmp_path / "holed")
    pacs.add([*short, *holed])
    assert node.send(*short[2:], *holed[:2], *holed[3:])
    for paths in (short, holed):
        job = reaches(node, paths[0], "delivered")
        assert volume_ml(job) == pytest.approx(2 * 6 * 10 * 3 / 1000)
        assert (pacs.modalities(paths[0]).count("SEG"), job["to_delete"]) == (1, [])
        assert [earlier["to_delete"] for earlier in node.jobs(paths[0])[:-1]] == [[]]


def test_a_result_is_held_if_the_pacs_has_more_and_cannot_send_it_or_names_another_patient(
    node, pacs, tmp_path
):
    short, merged = liver(tmp_path / "short"), liver(tmp_path / "merged")
    pacs.add([*short, *merged])
    pacs.knows_node_at(free_port())
    edit(merged, PatientID="BEFORE THE MERGE")
    assert node.send(*short[:5], *merged)
    assert "pacs has 1 more image of its series." in reaches(node, short[0], "held")["reason"]
    assert "under another PatientID." in reaches(node, merged[0], "held")["reason"]
    assert (pacs.modalities(short[0]), pacs.modalities(merged[0])) == (["CT"], ["CT"])
    assert "BEFORE" not in node.log.read_text()


def test_a_job_waits_for_an_input_that_the_pacs_has_and_for_no_other_series(node, pacs, tmp_path):
    first = liver(tmp_path / "first")
    better = liver(tmp_path / "better", SeriesNumber=2, **ids_of(first[0]))
    pacs.add(
        [*first, *better, *liver(tmp_path / "knee", SeriesDescription="knee", **ids_of(first[0]))]
    )
    assert node.send(*first)
    why = "pacs has 1 more series that may be an input."
    until(
        lambda: (
            f"Job {(node.jobs(first[0]) or [{'id': 0}])[0]['id']} waits: {why}"
            in node.log.read_text()
        )
    )
    reaches(node, first[0], "delivered")


def test_check_tries_tls_and_each_service(node, pacs):
    done = node.command("check")
    assert done.returncode == 0, done.stdout
    assert "ok  tls: " in done.stdout
    assert "/dicom-web answers QIDO-RS." in done.stdout
    pacs.rest("/modalities/node", method="DELETE")
    assert "which it may not allow DICOMNODE" in node.command("check").stdout
