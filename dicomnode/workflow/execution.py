"""Takes queued jobs to a worker, and their results to the outbox."""

import logging
import shutil
import threading
from collections.abc import Sequence

from sqlalchemy import select

from dicomnode.worker.job import RESULT, Job, read_result
from dicomnode.worker.local import Cancelled, LocalWorker
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.spool import flush
from dicomnode.workflow.tables import JobRow, OutboxRow, StudyRow

log = logging.getLogger(__name__)


def requeue_interrupted(ledger: Ledger) -> None:
    """At start-up: what was running when the node stopped runs again."""
    with ledger.transaction() as session:
        for job in session.scalars(select(JobRow).filter_by(state="running")):
            job.state = "queued"


class Executor:
    """Feeds one worker."""

    def __init__(self, ledger: Ledger, worker: LocalWorker, stopping: threading.Event) -> None:
        self._ledger, self._worker, self._stopping = ledger, worker, stopping
        self._cancel = threading.Event()
        self._series_uids: list[str] = []

    def notice(self, series_uid: str) -> None:
        """A new image has come: a job on its series is out of date."""
        if series_uid in self._series_uids:
            self._cancel.set()

    def sweep(self) -> None:
        """Run queued jobs until there is none."""
        while not self._stopping.is_set() and (claimed := self._claim()):
            job_id, job = claimed
            try:
                self._execute(job_id, job)
            except Exception:
                self._end(job_id, "queued")  # for example a full disk; the next sweep tries again
                raise

    def _claim(self) -> tuple[int, Job] | None:
        with self._ledger.transaction() as session:
            ready = select(JobRow).filter_by(state="queued").join(StudyRow).where(StudyRow.planned)
            row = session.scalars(ready.order_by(JobRow.id).limit(1)).first()
            if row is None:
                return None
            row.state, self._series_uids = "running", row.series_uids
            self._cancel.clear()
            return row.id, Job.model_validate_json(row.description)

    def _execute(self, job_id: int, job: Job) -> None:
        folder = self._ledger.data_dir / job_folder(job_id)
        job.lay_out(folder, self._ledger.data_dir)
        try:
            failure = self._worker.run(folder, self._cancel, self._stopping)
        except Cancelled:
            self._end(job_id, "queued")
            return
        shutil.rmtree(folder / "input")
        if failure:
            log.error("Job %d failed. %s\n%s", job_id, failure.reason, failure.trace)
            self._end(job_id, "failed", failure.reason)
            return
        for path in (*(folder / RESULT).rglob("*"), folder / RESULT, folder, folder.parent):
            flush(path)
        result = read_result(folder / RESULT)
        self._end(job_id, "waiting", result["reason"], result["status"], result["objects"])

    def _end(
        self,
        job_id: int,
        state: str,
        reason: str | None = None,
        outcome: str | None = None,
        objects: Sequence[str] = (),
    ) -> None:
        """The objects enter the outbox in the transaction that ends the job, so they exist once."""
        with self._ledger.transaction() as session:
            row = session.get_one(JobRow, job_id)
            if row.state == "superseded":
                shutil.rmtree(self._ledger.data_dir / job_folder(job_id), ignore_errors=True)
            if row.state != "running":
                return
            row.state, row.reason, row.outcome = state, reason, outcome
            files = [str(job_folder(job_id) / RESULT / name) for name in objects]
            row.outbox = [OutboxRow(peer=peer, file=file) for peer in row.send_to for file in files]
