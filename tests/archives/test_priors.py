"""X-rays and their priors, sent by dcmtk to a node that has Orthanc as its PACS."""

import json
import math
import threading
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from pydicom import dcmread, uid
from pynetdicom import AE

from dicomnode.config import Config, NodeSettings
from dicomnode.config.tables import Retention
from dicomnode.worker.interface import Failure
from dicomnode.worker.job import Job, read_result
from dicomnode.workflow.execution import Executor
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.retention import Janitor
from dicomnode.workflow.spool import Spool
from dicomnode.workflow.tables import JobRow, StudyRow
from tests.support.console import signed_in
from tests.support.programs import Node, until
from tests.support.scans import edit, series, xray

ROUTES = """pipeline = "overlay"
match = { Modality = "XA", SeriesDescription = { not = "review" } }
urgent = true
[[routes]]
pipeline = "overlay"
match = { SeriesDescription = "review" }
review = true
[[routes]]
pipeline = "overlay"
match = { SeriesDescription = "cta" }
send_to = ["pacs"]
"""
OVERLAY = ["DOC", "OT", "SR"]


@pytest.fixture(scope="module")
def node(tmp_path_factory, pacs):
    """No quiet period ends while the tests run, so whatever leaves has waited for none."""
    node = Node(tmp_path_factory.mktemp("priors"), ROUTES, quiet=3600, gather=3600).with_console()
    node.reconfigure(f"port = {node.pacs_port}", f"port = {pacs.port}")
    pacs.knows_node_at(node.port)
    with node.running():
        yield node


@pytest.fixture
def scans(tmp_path, request):
    """Writes CTs and X-rays of one patient, who is this test's alone."""
    patient = {"PatientID": request.node.name[5:60]}

    class Scans:
        def ct(self, name="ct", **tags):
            return series(tmp_path / name, **patient | tags)

        def xray(self, name="xa", **tags):
            return xray(tmp_path / f"{name}.dcm", **patient | tags)

    return Scans()


def reaches(node, image, *states):
    """The last job of an image's study, once its jobs are in these states."""
    until(lambda: node.states(image) == [*states])
    return node.jobs(image)[-1]


def result_of(job):
    return read_result(Path(job["folder"], "result"))


def analysed(node, image):
    """A job whose result is ready, and waits for its study to fall quiet."""

    def of_every_slice():
        ready = (job for job in node.jobs(image) if job["state"] == "waiting")
        return next((job for job in ready if slices_in(job) == 12), None)

    return until(of_every_slice)


@contextmanager
def ledger_of(node):
    with closing(Ledger(node.data)) as ledger, ledger.transaction() as session:
        yield session


def is_planned(node, image):
    with ledger_of(node) as session:
        return session.get_one(StudyRow, dcmread(image).StudyInstanceUID).planned


def slices_in(job):
    return len(json.loads(Path(job["folder"], "job.json").read_bytes())["inputs"]["ct"])


def test_ct_then_x_rays_give_overlays_at_once_and_each_stands(node, pacs, scans):
    run = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    ct = scans.ct(SeriesDescription="cta")
    first, second, third = (scans.xray(str(n), InstanceNumber=n, **run) for n in (1, 2, 3))
    assert node.send(*ct, first)
    assert slices_in(reaches(node, first, "delivered")) == 12
    assert pacs.modalities(first) == OVERLAY
    own = analysed(node, ct[0])
    assert result_of(own)["objects"][:2] == ["seg.dcm", "sr.dcm"]

    assert node.send(second)
    warnings = result_of(reaches(node, first, "delivered", "delivered"))["warnings"]
    assert warnings[1:] == ["The block is rough.", "Stored: True. Dated: None."]

    newer = scans.ct("newer")
    assert node.command("withdraw", own["id"]).returncode == 0
    assert node.send(third)
    warnings = result_of(reaches(node, first, *["delivered"] * 3))["warnings"]
    assert "withdrawn or rejected" in warnings[1]
    assert "Stored: False. Dated: None." in warnings

    assert node.send(*newer, first, scans.xray("4", InstanceNumber=4, **run))
    last = reaches(node, first, *["delivered"] * 4)
    assert last["series_uids"][1] == dcmread(newer[0]).SeriesInstanceUID


def test_an_x_ray_waits_for_the_rest_of_a_ct_and_later_slices_supersede(node, scans):
    ct, image = scans.ct(), scans.xray()
    entity = AE("SCANNER")
    entity.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    association = entity.associate("127.0.0.1", node.port, ae_title="DICOMNODE")
    association.network_timeout = None
    try:
        assert [association.send_c_store(path).Status for path in ct[:6]] == [0] * 6
        until(lambda: is_planned(node, ct[0]))
        assert node.send(image)
        assert "still arriving" in reaches(node, image, "waiting")["reason"]
        assert [association.send_c_store(path).Status for path in ct[6:10]] == [0] * 4
    finally:
        association.release()
    assert slices_in(reaches(node, image, "delivered")) == 10
    assert node.send(*ct[10:])
    assert slices_in(reaches(node, image, "superseded", "delivered")) == 12


def test_a_prior_is_retrieved_once_and_meets_no_live_route(node, pacs, scans):
    wanted = scans.ct(StudyDate="19940110", SeriesDescription="cta")
    pacs.add(wanted)
    pacs.add(scans.ct("older", StudyDate="19931201"))
    pacs.add(scans.ct("thick", StudyDate="19940201", SliceThickness=5))
    pacs.add(scans.ct("later", StudyDate="19940401"))
    study = {"StudyDate": "19940301", "StudyInstanceUID": uid.generate_uid()}
    first = scans.xray(**study)
    assert node.send(first)
    job = reaches(node, first, "delivered")
    assert job["series_uids"][1] == dcmread(wanted[0]).SeriesInstanceUID
    assert "5 mm thick" in result_of(job)["notes"][0]

    def apart():
        return sorted(job["state"] for job in node.jobs() if "#" in job["study_uid"])

    until(lambda: apart() == ["delivered", "refused"])
    assert node.send(scans.xray("second", **study))
    warnings = result_of(reaches(node, first, "delivered", "delivered"))["warnings"]
    assert "Stored: True. Dated: 1994-01-10." in warnings
    assert (apart(), node.jobs(wanted[0])) == (["delivered", "refused"], [])
    assert pacs.modalities(wanted[0]) == ["CT"]


def test_fetch_retrieves_the_prior_too(node, pacs, scans, tmp_path):
    pacs.add(scans.ct(StudyDate="19910110"))
    pacs.add([scans.xray(StudyDate="19910301", AccessionNumber="PRIOR1")])
    done = node.command("fetch", "--out", tmp_path / "out", "--accession", "PRIOR1")
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = (tmp_path / "out").glob("*/overlay-*")
    assert "Stored: False. Dated: 1991-01-10." in read_result(result)["warnings"]


def test_without_a_prior_it_is_refused_until_the_conflict_in_one_is_settled(node, pacs, scans):
    ct, image = (
        scans.ct(StudyDate="19940110", SeriesDescription="cta"),
        scans.xray(StudyDate="19940301"),
    )
    assert node.send(*ct)
    edit(ct[:1], RescaleIntercept=5)
    assert node.send(ct[0], image)
    reason = reaches(node, image, "refused")["reason"]
    assert "No suitable CT of this patient" in reason
    assert "Its study is held" in reason
    until(lambda: pacs.modalities(image) == ["OT"])
    held = until(lambda: [job for job in node.jobs(ct[0]) if job["state"] == "held"])
    assert node.command("release", held[0]["id"]).returncode == 0
    reaches(node, image, "superseded", "delivered")

    until(lambda: node.jobs(image)[0]["to_delete"][0]["rejection_note"] == "stored")
    edit(ct[1:2], StudyInstanceUID=uid.generate_uid(), PatientID="ANOTHER")
    assert node.send(ct[1])
    assert "is held" in reaches(node, image, "superseded", "superseded", "refused")["reason"]


def test_a_result_outlasts_its_prior(node, scans):
    study = {"StudyInstanceUID": uid.generate_uid()}
    ct, first = scans.ct(), scans.xray(**study)
    assert node.send(*ct, first)
    reaches(node, first, "delivered")
    with ledger_of(node) as session:  # as retention leaves it
        session.get_one(StudyRow, dcmread(ct[0]).StudyInstanceUID).touched_at = None
    assert node.send(scans.xray("second", **study))
    reaches(node, first, "delivered", "refused")


def test_the_console_shows_an_overlay_and_a_reviewer_s_drops_carry_over(node, scans):
    reviewer = signed_in(node, "reviewer", "reviewer")
    ct, image = scans.ct(SeriesDescription="cta"), scans.xray(SeriesDescription="review")
    assert node.send(*ct)
    own = analysed(node, ct[0])
    with ledger_of(node) as session:
        row = session.get_one(JobRow, own["id"])  # as a route with review does, after the hour
        row.state, row.reason = "held", "It waits for review."
    assert node.command("drop", own["id"], 3).returncode == 0
    assert node.send(image)
    job = reaches(node, image, "held")
    result = reviewer.data(f"/jobs/{job['id']}/result")
    assert [finding["label"] for finding in result["findings"]] == ["Liver", "Middle", "Fit"]
    assert "1 finding (Far away)" in result["notes"][1]
    page = reviewer.get(f"/jobs/{job['id']}/result").text
    assert ('id="viewer"' in page, 'class="lead"' in page) == (False, True)
    assert reviewer.get(f"/api/jobs/{job['id']}/slices/0").status_code == 404
    assert "The prior is Series 1" in reviewer.get(f"/jobs/{job['id']}").text

    reviewer.data(f"/jobs/{job['id']}/drop", {"findings": [2], "version": job["version"]})
    revised = reaches(node, image, "superseded", "held")
    assert [finding["label"] for finding in result_of(revised)["findings"]] == ["Liver", "Fit"]


def test_retention_keeps_a_prior_until_its_job_is_over(tmp_path):
    node = NodeSettings(data_dir=tmp_path, quiet_seconds=0, gather_seconds=0)
    with closing(Ledger(tmp_path)) as ledger:
        ledger.migrate()
        with ledger.transaction() as session:
            times = {"last_image_at": 1, "last_heard_at": 1, "touched_at": 1, "planned": True}
            session.add(StudyRow(uid="1.1", **times))
            study = StudyRow(uid="1.2", **times)
            session.add(JobRow(id=1, study=study, state="held", prior_uid="1.1"))
        config = Config(retention=Retention(days=0)).model_copy(update={"node": node})
        janitor = Janitor(config, ledger, Spool(ledger, "DICOMNODE"))
        assert not janitor.sweep()
        with ledger.transaction() as session:
            session.get_one(JobRow, 1).state = "rejected"
        assert [janitor.sweep() for _ in range(3)] == [True, True, False]


def test_other_jobs_give_way_for_a_moment_to_an_urgent_one_whose_prior_is_arriving(tmp_path):
    work = Job(pipeline="bright", version="1", options={}, models={}, inputs={})
    with closing(Ledger(tmp_path)) as ledger:
        ledger.migrate()
        with ledger.transaction() as session:
            times = {"last_image_at": 1, "last_heard_at": 1, "planned": True}
            study = StudyRow(uid="1.1", prior_wait="arrival", **times)
            session.add(
                JobRow(id=1, study=study, state="waiting", urgent=True, created_at=math.inf)
            )
            study = StudyRow(uid="1.2", **times)
            session.add(
                JobRow(id=2, study=study, state="queued", description=work.model_dump_json())
            )
        worker = SimpleNamespace(
            is_available=lambda: True, run=lambda *_: Failure("It has no input.")
        )
        executor = Executor(ledger, worker, threading.Event())
        assert not executor.sweep()
        with ledger.transaction() as session:
            session.get_one(JobRow, 1).created_at = 0
        assert executor.sweep()
