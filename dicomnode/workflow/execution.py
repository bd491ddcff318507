"""Takes queued jobs to a worker, and their results to the outbox."""

import errno
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable

from sqlalchemy import bindparam, exists, select
from sqlalchemy.orm import aliased

from dicomnode.errors import UsageError
from dicomnode.worker.interface import Cancelled, Worker
from dicomnode.worker.job import RESULT, Job, read_result
from dicomnode.workflow.disk import flush, free_gb
from dicomnode.workflow.ledger import Ledger, job_folder
from dicomnode.workflow.listing import list_results
from dicomnode.workflow.outbox import entries_for
from dicomnode.workflow.pairing import ARRIVAL
from dicomnode.workflow.prior_findings import add_prior_findings
from dicomnode.workflow.states import audit, move
from dicomnode.workflow.tables import JobRow, StudyRow
from dicomnode.workflow.upgrading import adopt_site_models

log = logging.getLogger(__name__)
_FULL_GB = 0.001
_GIVE_WAY_SECONDS = 10
_urgent, _its_study = aliased(JobRow), aliased(StudyRow)
# A running job is never stopped, so none begins just before an urgent one's prior has settled.
_IS_IMMINENT = exists().where(
    _urgent.state == "waiting",
    _urgent.urgent,
    _urgent.created_at > bindparam("since"),
    _its_study.uid == _urgent.study_uid,
    _its_study.prior_wait == ARRIVAL,
)
_NEXT = (
    select(JobRow)
    .filter_by(state="queued")
    .join(StudyRow)
    .where(StudyRow.planned, JobRow.urgent | ~_IS_IMMINENT)
    .order_by(JobRow.urgent.desc(), JobRow.id)
    .limit(1)
)


def requeue_interrupted(ledger: Ledger) -> None:
    """At start-up: what was running when the node stopped runs again."""
    with ledger.transaction() as session:
        for job in session.scalars(select(JobRow).filter_by(state="running")).all():
            move(job, "queued")


class Executor:
    """Feeds one worker."""

    def __init__(self, ledger: Ledger, worker: Worker, stopping: threading.Event) -> None:
        self._ledger, self._worker, self._stopping = ledger, worker, stopping
        self._cancel = threading.Event()
        self._job_id: int | None = None
        self._series_uids: list[str] = []

    def notice(self, series_uid: str) -> None:
        """A new image has come: a job on its series is out of date."""
        if series_uid in self._series_uids:
            self._cancel.set()

    def sweep(self) -> bool:
        """Run the next job, urgent ones first. True if there was one."""
        if self._job_id:  # the last sweep raised, for example on a full disk
            self._end(lambda row: move(row, "queued"))
        if not self._worker.is_available():
            return False
        if job := self._claim():
            self._execute(job)
        return job is not None

    def _claim(self) -> Job | None:
        with self._ledger.transaction() as session:
            row = session.scalars(_NEXT, {"since": time.time() - _GIVE_WAY_SECONDS}).first()
            if row is None:
                return None
            job = Job.model_validate_json(row.description)
            try:
                adopt_site_models(row, job)
            except UsageError as error:
                move(row, "failed", str(error))
                return None
            move(row, "running")
            self._cancel.clear()
            self._series_uids = row.series_uids
            if job.prior:
                add_prior_findings(session, job, self._ledger.data_dir)
                row.description = job.model_dump_json()
        self._job_id = row.id
        return job

    def _execute(self, job: Job) -> None:
        assert self._job_id
        root, results = self._ledger.data_dir, job_folder(self._job_id) / RESULT
        folder = root / results.parent
        job.lay_out(folder, root)
        try:
            failure = self._worker.run(folder, self._cancel, self._stopping)
        except Cancelled:
            self._end(lambda row: move(row, "queued"))
            return
        if failure and free_gb(root) < _FULL_GB:  # no fault of the job's
            shutil.rmtree(folder)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        shutil.rmtree(folder / "input")
        if failure:
            fields = {"job": self._job_id, "trace": failure.trace}
            log.error("Job %d: %s", self._job_id, failure.reason, extra=fields)
            self._end(lambda row: move(row, "failed", failure.reason))
            return
        for path in (*folder.rglob("*"), folder, folder.parent, root):
            flush(path)
        result = read_result(root / results)
        files = [results / name for name in result["objects"]]

        def finish(row: JobRow) -> None:
            """The objects enter the outbox in the transaction that ends the job, and so once."""
            row.outcome, row.refusal = result["status"], result["reason"]
            row.outbox = entries_for(root, files, row.send_to)
            row.findings = result["findings"]
            if not row.study.origin:
                list_results(row, root, files)
            audit(row, "analysed", row.refusal)
            move(row, "waiting", row.refusal)

        self._end(finish)

    def _end(self, change: Callable[[JobRow], None]) -> None:
        with self._ledger.transaction() as session:
            row = session.get_one(JobRow, self._job_id)
            if row.state == "running":  # or else it was superseded or withdrawn meanwhile
                change(row)
        self._job_id = None
