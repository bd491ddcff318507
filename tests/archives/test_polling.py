"""A node that polls Orthanc by DICOMweb and by C-MOVE, and has Orthanc confirm what it is sent."""

import json
import threading
from datetime import date
from pathlib import Path

import pytest
from pydicom import dcmread

from dicomnode.config import Config, Poll
from dicomnode.network.entity import Entity
from dicomnode.network.remotes import archive_of
from dicomnode.workflow.claims import Claims
from dicomnode.workflow.collecting import Collector
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.polling import Poller
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.status import list_audit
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


def test_a_study_is_taken_only_once_it_has_stopped_growing(tmp_path, pacs):
    tags = {"StudyDate": TODAY, "StudyDescription": "growing"}
    paths, ledger = liver(tmp_path / "in", **tags), Ledger(tmp_path)
    ledger.migrate()
    spool, claims = Spool(ledger, "DICOMNODE"), Claims(Config(node={"data_dir": tmp_path}).node)
    poll = Poll(peer="pacs", match={"StudyDescription": "growing"}, settle_seconds=0.001)
    archive = archive_of(Entity("DICOMNODE"), pacs.peer("get"))
    collector = Collector(ledger, spool, claims, lambda _: None)

    def spooled_after_a_poll():
        Poller(poll, archive, ledger, collector, threading.Lock()).sweep()
        return len(list(tmp_path.glob("spool/*/*.dcm")))

    counts = []
    for more in (paths[:2], paths[2:5], [], paths[5:], []):
        if more:
            pacs.add(more)
        counts.append(spooled_after_a_poll())
    assert counts == [0, 0, 5, 5, 6]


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
