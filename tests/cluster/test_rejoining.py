from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from dicomnode.worker.cluster import tasks
from dicomnode.worker.cluster.parcels import pack
from dicomnode.worker.discovery import declare, load_pipeline
from dicomnode.worker.requests import jobs_for
from tests.support.programs import until
from tests.support.scans import series


def test_a_job_outlives_the_thread_of_the_worker_before(tmp_path, monkeypatch):
    series(tmp_path / "in")
    gate, waits = tmp_path / "gate", declare("waits", load_pipeline("waits"))
    (job,) = jobs_for([tmp_path / "in"], waits, {"gate": str(gate)}, tmp_path)
    job.lay_out(tmp_path / "job")

    def run_as(name):
        state = SimpleNamespace(tasks={"job": SimpleNamespace(state="executing")})
        worker = SimpleNamespace(id=name, local_directory=tmp_path, status=None, state=state)
        monkeypatch.setattr(tasks, "get_worker", lambda: worker)
        return tasks.run_parcel(pack(tmp_path / "job"), "job", 600, 8)[1]

    with ThreadPoolExecutor(1) as old, ThreadPoolExecutor(1) as new:
        assert old.submit(run_as, "old").result() is None
        gate.touch()
        try:
            failure = new.submit(run_as, "new")
            until(lambda: list(tmp_path.glob("gate-*")))
            old.shutdown()
        finally:
            gate.unlink()
        assert failure.result() is None
