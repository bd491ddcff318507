"""Hands a job the findings that its prior's own job has stored."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.worker.job import FINDINGS, RESULT, Job, Revision
from dicomnode.workflow.ledger import job_folder
from dicomnode.workflow.tables import JobRow

_ENDED = "An earlier result on the prior was withdrawn or rejected. It was analysed anew."


def add_prior_findings(session: Session, job: Job, data_dir: Path) -> None:
    """As a job starts, since the prior's may have ended while it was queued."""
    if not (job.prior and job.prior.study) or job.revision:
        return
    rows = select(JobRow).filter_by(
        study_uid=job.prior.study, pipeline=job.pipeline, content=job.prior.content, purged=False
    )
    works = {
        row: Job.model_validate_json(row.description)
        for row in session.scalars(rows.where(JobRow.state != "superseded").order_by(JobRow.id))
    }
    same = {row: work for row, work in works.items() if _did_the_same(work, job, job.prior.name)}
    job.prior.stored = None
    if any(row.state in ("withdrawn", "rejected") for row in same):
        job.warnings = tuple(dict.fromkeys([*job.warnings, _ENDED]))
        return
    for row, work in same.items():
        # A reviewer's drops count even before the job that reports them has run.
        stored = work.revision or Revision(
            findings=job_folder(row.id) / RESULT / FINDINGS, dropped=()
        )
        if (work.revision or row.outcome == "ok") and (data_dir / stored.findings).is_dir():
            job.prior.stored = stored


def _did_the_same(work: Job, job: Job, name: str) -> bool:
    return (
        (work.version, work.models, work.options) == (job.version, job.models, job.options)
        and list(work.inputs) == [name]
        and work.frames_of(name) == job.frames_of(name)
    )
