import pytest

from tests.support.clusters import Cluster, both_ways, tls_keys
from tests.support.cohorts import studies
from tests.support.programs import BIN, Node, dicomnode, stored, storescp, until
from tests.support.scans import series, spotted, xray

ROUTES = """
pipeline = "overlay"
match.PatientID = "prior"

[[routes]]
pipeline = "spots"
match.PatientID = "review"
review = true
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two workers, of which the one with a GPU has another version of `waits`."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.scheduler()
        cluster.worker()
        cluster.worker("--gpu", env=["WAITS_VERSION=2.0"])
        yield cluster


def test_studies_measure_the_same_as_on_local_workers(cluster, tmp_path):
    studies(tmp_path / "in", 4)
    local, remote = both_ways(cluster, "bright", tmp_path)
    assert local == remote
    assert len({row["spot.mean_hu"] for row in remote}) == 4
    assert not cluster.job_folders()


def test_a_prior_with_its_findings_and_a_revision_travel_with_their_jobs(cluster, tmp_path):
    node = Node(tmp_path, ROUTES, extra=cluster.table)
    assert "ok  cluster: Workers for overlay: 2." in node.command("check").stdout
    with storescp(tmp_path / "pacs", node.pacs_port) as pacs, node.running():
        assert node.send(*series(tmp_path / "ct", PatientID="prior", StudyDate="20260101"))
        node.finish()
        image = xray(tmp_path / "xa.dcm", PatientID="prior", StudyDate="20260301")
        assert node.send(image, *series(tmp_path / "spots", spotted(), PatientID="review"))
        (held,) = (job for job in node.finish() if job["state"] == "held")
        assert node.command("drop", held["id"], 2).returncode == 0
        revised = until(lambda: (job := node.jobs()[-1])["state"] == "held" and job)
    assert any("Stored: True" in str(one.value) for one in stored(pacs, image, "SR")[0].iterall())
    assert (
        "Dropped in review" in (node.data / f"jobs/{revised['id']}/result/result.json").read_text()
    )


def test_only_a_worker_with_the_same_versions_and_any_gpu_gets_a_job(cluster, tmp_path):
    studies(tmp_path / "in", 3)
    run = ("run", "waits", "in", "--config")
    assert dicomnode(*run, cluster.config, "--out", "plain", cwd=tmp_path).returncode == 0
    gpu = tmp_path / "gpu.toml"
    gpu.write_text(f'{cluster.table}gpu_pipelines = ["waits"]\ntimeout_seconds = 1')
    done = dicomnode("run", "waits", "in/0000", "--config", gpu, "--out", "gpu", cwd=tmp_path)
    assert (done.returncode, list((tmp_path / "gpu").iterdir())) == (1, [])
    assert "No worker with a GPU has this dicomnode, waits 1.0" in done.stderr


def test_a_certificate_of_another_authority_is_turned_away(cluster, tmp_path):
    ours = tls_keys(tmp_path / "keys").replace(
        str(tmp_path / "keys/ca"), str(cluster.folder / "ca")
    )
    node = Node(tmp_path, extra=f'[workers]\nscheduler = "{cluster.address}"\n{ours}')
    assert f"FIX cluster: {cluster.address} does not answer" in node.command("check").stdout


def test_dasks_own_commands_serve_too(tmp_path):
    series(tmp_path / "in")
    with Cluster(tmp_path / "cluster", tls=False) as cluster:
        quiet = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
        cluster.start(BIN / "dask", "scheduler", "--host", cluster.address, *quiet)
        cluster.start(BIN / "dask", "worker", cluster.address, *quiet)
        command = ("run", "bright", "in", "--out", "out", "--config", cluster.config)
        assert dicomnode(*command, cwd=tmp_path).returncode == 0
    assert (tmp_path / "out" / "seg.dcm").exists()
