"""From received images to a PACS, through waits, restarts and faults."""

import json
import time

import psutil
from pydicom import dcmread

from dicomnode.sdk import Volume
from tests.support.programs import Node, dicomnode, storescp, until, validator_errors
from tests.support.scans import edit, ids_of, lopsided, series, upright


def modalities(pacs):
    return sorted(dcmread(path).Modality for path in pacs.iterdir())


def test_a_series_is_analysed_once_and_its_results_never(tmp_path):
    node = Node(tmp_path, 'pipeline = "bright"\nmatch = { CallingAETitle = "scanner" }')
    paths = series(tmp_path / "in", PatientName="Secret^Patient", PatientID="Secret")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running() as process:
        assert node.send(*paths)
        node.finish()
        assert node.send(*paths, *pacs.iterdir())
        node.finish()
        (job,) = json.loads(dicomnode("jobs", "--json", "--config", node.config).stdout)
        with open(f"/proc/{process.pid}/maps") as maps:  # noqa: PTH123
            assert "libtorch" not in maps.read()
    assert (job["pipeline"], job["state"], job["reason"]) == ("bright", "delivered", None)
    assert modalities(pacs) == ["DOC", "OT", "SEG", "SR"]
    assert len(node.spooled()) == 16
    assert process.returncode == 0
    assert "Secret" not in node.log.read_text()


def test_a_hole_is_waited_for_and_a_late_end_supersedes(tmp_path):
    node, paths = Node(tmp_path), series(tmp_path / "in")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*paths[:4], *paths[5:10])
        until(lambda: node.states() == ["waiting"])
        assert "Slices are missing" in node.jobs()[0]["reason"]
        assert node.send(paths[4])
        node.finish()
        assert node.send(*paths[10:])
        node.finish()
    assert node.states() == ["superseded", "superseded", "delivered"]
    first, second = sorted(
        pacs.glob("SR*"), key=lambda path: "PredecessorDocumentsSequence" in dcmread(path)
    )
    cited = (
        dcmread(second)
        .PredecessorDocumentsSequence[0]
        .ReferencedSeriesSequence[0]
        .ReferencedSOPSequence[0]
    )
    assert cited.ReferencedSOPInstanceUID == dcmread(first).SOPInstanceUID
    assert dcmread(second).SeriesDescription.startswith("REPLACEMENT")
    assert validator_errors(second) == []


def test_work_overlaps_the_quiet_period_and_an_unsent_result_stays_unsent(tmp_path):
    node, paths = Node(tmp_path, quiet=3600), series(tmp_path / "in")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs:
        with node.running():
            assert node.send(*paths[:8])
            until((node.data / "jobs" / "1" / "result").exists)
            until(lambda: node.states() == ["waiting"])
            assert node.send(*paths[8:])
        node.config.write_text(node.config.read_text().replace("3600", "1"))
        with node.running():
            node.finish()
    assert node.states() == ["superseded", "delivered"]
    (seg,) = map(dcmread, pacs.glob("SG*"))
    assert len(seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence) == 12
    assert "REPLACEMENT" not in seg.SeriesDescription


def test_two_series_make_one_job(tmp_path):
    node = Node(tmp_path, 'pipeline = "pair"\nmatch = { SeriesDescription = "after" }')
    after = series(tmp_path / "after", SeriesDescription="after")
    before = series(
        tmp_path / "before",
        Volume(lopsided().array - 75, upright()),
        SeriesDescription="before",
        **ids_of(after[0]),
    )
    with storescp(tmp_path / "pacs", node.pacs_port), node.running():
        assert node.send(*after)
        assert "'before'" in until(lambda: node.jobs() and node.jobs()[0]["reason"])
        assert node.send(*before)
        job = node.finish()[-1]
    result = json.loads(
        (node.data / "jobs" / str(job["id"]) / "result" / "result.json").read_text()
    )
    assert (job["state"], len(result["series_uids"])) == ("delivered", 2)
    assert result["findings"][0]["measurements"] == {"gain_hu": 75}


def test_refusals_keep_the_images_and_tell_the_pacs_unless_of_a_scout(tmp_path):
    node = Node(tmp_path, gather=2)
    dark = series(tmp_path / "dark", Volume(lopsided().array // 10, upright()))
    scout = series(tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    holed = series(tmp_path / "holed")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*dark, *scout, *holed[:5], *holed[6:])
        jobs = node.finish()
    assert [job["state"] for job in jobs] == ["refused"] * 3
    for reason in ("Nothing is bright", "scout", "Slices are missing"):
        assert any(reason in job["reason"] for job in jobs)
    assert modalities(pacs) == ["OT", "OT"]
    assert [error for path in pacs.iterdir() for error in validator_errors(path)] == []
    assert len(node.spooled()) == 24


def test_kill_9_while_working_and_with_the_pacs_down_loses_nothing(tmp_path):
    node = Node(tmp_path)
    with node.running() as process:
        assert node.send(*series(tmp_path / "in"))
        until(lambda: node.states() == ["running"])
        children = psutil.Process(process.pid).children()
        process.kill()
    until(
        lambda: (
            not any(
                child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children
            )
        )
    )
    with node.running() as process:
        until(lambda: node.jobs()[0]["reason"] == "pacs does not answer.")
        made = {
            dcmread(path).SOPInstanceUID
            for path in (node.data / "jobs" / "1" / "result").glob("*.dcm")
        }
        process.kill()
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        node.finish()
    assert node.states() == ["delivered"]
    assert {dcmread(path).SOPInstanceUID for path in pacs.iterdir()} == made


def test_a_pacs_that_lacks_a_class_gets_the_rest_and_the_job_says_so(tmp_path):
    (tmp_path / "scp.cfg").write_text(
        "[[TransferSyntaxes]]\n[Implicit]\nTransferSyntax1 = LittleEndianImplicit\n"
        "[[PresentationContexts]]\n[Some]\n"
        "PresentationContext1 = SecondaryCaptureImageStorage\\Implicit\n"
        "[[Profiles]]\n[Old]\nPresentationContexts = Some\n"
    )
    node = Node(tmp_path)
    with (
        storescp(tmp_path / "pacs", node.pacs_port, "-xf", tmp_path / "scp.cfg", "Old") as pacs,
        node.running(),
    ):
        assert node.send(*series(tmp_path / "in"))
        (job,) = node.finish()
    assert job["state"] == "failed"
    assert "pacs does not accept Segmentation Storage" in job["reason"]
    assert modalities(pacs) == ["OT"]


def test_a_misbehaving_worker_fails_one_job_only(tmp_path):
    node = Node(
        tmp_path, 'pipeline = "unruly"', extra="[workers]\ntimeout_seconds = 20\nmemory_gb = 0.9"
    )
    reasons = {
        "RAISE": "KeyError",
        "CRASH": "died",
        "SWELL": "memory_gb",
        "HANG": "timeout_seconds",
        "SOUND": None,
    }
    with storescp(tmp_path / "pacs", node.pacs_port), node.running():
        for kernel, reason in reasons.items():
            assert node.send(
                *series(tmp_path / kernel, ConvolutionKernel=kernel, Manufacturer="Secret")
            )
            job = node.finish()[-1]
            assert reason in job["reason"] if reason else job["state"] == "delivered"
    assert "Secret" not in node.log.read_text()


def test_a_corrected_name_replaces_the_result_and_another_route_replaces_nothing(tmp_path):
    routes = 'pipeline = "bright"\nmatch = { SeriesNumber = 1 }\n[[routes]]\nsend_to = ["pacs"]\n'
    node = Node(tmp_path, routes + 'pipeline = "bright"\nmatch = { SeriesNumber = 2 }')
    paths = series(tmp_path / "in", PatientName="Smyth")
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*paths)
        node.finish()
        edit(paths, PatientName="Smith")
        assert node.send(*paths, *series(tmp_path / "other", SeriesNumber=2, **ids_of(paths[0])))
        node.finish()
    assert node.states() == ["superseded", "delivered", "delivered"]
    reports = [
        (str(sr.PatientName), "PredecessorDocumentsSequence" in sr)
        for sr in map(dcmread, pacs.glob("SR*"))
    ]
    assert sorted(reports) == [("Smith", False), ("Smith", True), ("Smyth", False)]


def test_a_sender_that_starts_again_keeps_the_result_back(tmp_path):
    node, paths = Node(tmp_path, quiet=3), series(tmp_path / "in")

    def resend_until(condition):
        until(lambda: node.send(paths[0]) and condition())

    with storescp(tmp_path / "pacs", node.pacs_port), node.running():
        assert node.send(*paths[:7])
        resend_until(lambda: node.states() not in ([], ["queued"], ["running"]))
        twice_the_quiet = time.monotonic() + 6
        resend_until(lambda: time.monotonic() > twice_the_quiet)
        assert node.states() == ["waiting"]


def test_a_failed_job_runs_again_when_its_series_is_sent_again(tmp_path):
    node, paths = (
        Node(tmp_path, 'pipeline = "unruly"'),
        series(tmp_path / "in", ConvolutionKernel="CRASH"),
    )
    with node.running():
        for _ in range(2):
            assert node.send(*paths)
            node.finish()
    assert node.states() == ["superseded", "failed"]


def test_a_stalled_pacs_does_not_keep_the_node_from_stopping(tmp_path):
    node = Node(tmp_path)
    with (
        storescp(tmp_path / "pacs", node.pacs_port, "-v", "--sleep-during", 3600),
        node.running() as process,
    ):
        assert node.send(*series(tmp_path / "in"))
        until(lambda: "Store Request" in (tmp_path / "pacs.log").read_text())
        process.terminate()
        assert process.wait(60) == 0
    assert node.states() == ["sending"]
