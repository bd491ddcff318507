"""Kills, stops, bad workers and absent peers."""

import psutil
from pydicom import dcmread

from benchmarks import faults
from tests.node.test_jobs import RESULT, sources_of
from tests.support.programs import (
    Node,
    has_ended,
    modalities,
    narrow_profile,
    stored,
    storescp,
    until,
)
from tests.support.scans import series


def test_kill_9_while_receiving_working_and_sending_loses_and_doubles_nothing(tmp_path):
    trial = faults.run(tmp_path, kills=3, seed=1, quiet_seconds=2)
    assert trial.hit["receiving"] == 1


def test_a_misbehaving_worker_fails_one_job_only_and_it_can_run_again(tmp_path):
    limits = "[workers]\ntimeout_seconds = 8\nmemory_gb = 0.9"
    node = Node(tmp_path, 'pipeline = "unruly"', extra=limits)
    reasons = {
        "RAISE": "KeyError",
        "CRASH": "died",
        "SWELL": "memory_gb",
        "HANG": "timeout_seconds",
    }
    studies = {
        kernel: series(tmp_path / kernel, ConvolutionKernel=kernel, Manufacturer="Secret")
        for kernel in (*reasons, "SOUND")
    }
    with storescp(tmp_path / "pacs", node.pacs_port), node.running() as process:
        assert node.send(*(path for paths in studies.values() for path in paths))
        node.finish()
        for kernel, reason in reasons.items():
            (job,) = node.jobs(studies[kernel][0])
            assert (job["state"], reason in job["reason"]) == ("failed", True)
        assert node.states(studies["SOUND"][0]) == ["delivered"]
        raising = studies["RAISE"]
        assert "is queued" in node.command("retry", node.jobs(raising[0])[0]["id"]).stdout
        node.finish()
        assert node.send(*raising)  # which is how a scanner retries
        assert [job["state"] for job in node.finish(raising[0])] == ["superseded", "failed"]
        children = psutil.Process(process.pid).children()
    until(lambda: all(map(has_ended, children)))
    assert sum("KeyError" in line["message"] for line in node.logged()) == 3
    assert "Secret" not in node.log.read_text()


def test_waits_survive_a_restart_and_a_pacs_that_returns_gets_urgent_results_first(tmp_path):
    routes = (
        'pipeline = "bright"\nmatch = { SeriesNumber = 1 }\n[[routes]]\nsend_to = ["pacs"]\n'
        'pipeline = "bright"\nmatch = { SeriesNumber = 2 }\nurgent = true'
    )
    node = Node(tmp_path, routes, quiet=3600)
    late, plain = series(tmp_path / "late"), series(tmp_path / "plain")
    urgent = series(tmp_path / "urgent", SeriesNumber=2)
    with node.running() as process:
        children = psutil.Process(process.pid).children()
        for child in children:
            child.suspend()
        assert node.send(*late[:8])
        until(lambda: node.states() == ["running"])
        assert node.send(*plain, *urgent)
        until(lambda: node.states() == ["running", "queued", "queued"])
        for child in children:
            child.resume()
        until(lambda: node.states() == ["waiting"] * 3)
        assert node.send(*late[8:])
    started = [line["job"] for line in node.logged() if line.get("state") == "running"]
    assert started[:3] == [1, 3, 2]
    node.reconfigure("quiet_seconds = 3600", "quiet_seconds = 1")
    with node.running() as process:
        until(lambda: [job["reason"] for job in node.jobs()[1:]] == ["pacs does not answer."] * 3)
        process.kill()
    made = {dcmread(path).SOPInstanceUID for path in node.data.glob("jobs/[234]/result/*.dcm")}
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        node.finish()
    assert node.states() == ["superseded", "delivered", "delivered", "delivered"]
    assert {one.SOPInstanceUID for one in stored(pacs)} == made
    assert stored(pacs)[:4] == stored(pacs, urgent[0])
    (seg,) = stored(pacs, late[0], "SEG")
    assert (sources_of(seg), "REPLACEMENT" in seg.SeriesDescription) == (12, False)


def test_a_pacs_that_is_down_then_lacks_a_class_then_stalls(tmp_path):
    node, paths, pacs = Node(tmp_path), series(tmp_path / "in"), tmp_path / "pacs"
    old = narrow_profile(tmp_path / "scp.cfg", "SecondaryCaptureImageStorage")
    with node.running() as process:
        assert node.send(*paths)
        until(lambda: node.jobs() and node.jobs()[0]["reason"] == "pacs does not answer.")
        with storescp(pacs, node.pacs_port, *old):
            (job,) = node.finish()
        assert (job["state"], modalities(pacs)) == ("failed", ["OT"])
        assert "pacs does not accept Segmentation Storage" in job["reason"]
        with storescp(pacs, node.pacs_port):
            assert node.command("retry", 1).returncode == 0
            node.finish()
        assert (node.states(), sorted(modalities(pacs))) == (["delivered"], sorted(RESULT))
        with storescp(pacs, node.pacs_port, "-v", "--sleep-during", 3600):
            assert node.command("retry", 1).returncode == 0
            until(lambda: "Store Request" in (tmp_path / "pacs.log").read_text())
            process.terminate()
            assert process.wait(60) == 0
    assert (node.states(), node.logged()[-1]["message"]) == (["sending"], "DICOMNODE has stopped.")
