"""What a person or a script is told of the node's work, while it runs or not."""

from pathlib import Path
from typing import Any

from sqlalchemy import exists, or_, select
from sqlalchemy.orm import selectinload

from dicomnode.hashing import digest
from dicomnode.logs import timestamp
from dicomnode.workflow.ledger import Ledger, existing_ledger, job_folder
from dicomnode.workflow.states import session_of
from dicomnode.workflow.tables import (
    APART,
    IN_CONFLICT,
    NOTE,
    OWED,
    UNDER_WAY,
    AuditRow,
    JobRow,
    OutboxRow,
    StudyRow,
)


def nothing_left(data_dir: Path) -> bool:
    """Whether the node has done all that it can do without a person."""
    work = or_(
        exists().where(~StudyRow.planned),
        exists().where(StudyRow.prior_wait.is_not(None)),
        exists().where(JobRow.state.in_(UNDER_WAY)),
        exists().where(JobRow.take_back),
        exists().where(
            OutboxRow.state.in_(OWED), OutboxRow.job.has((JobRow.state != "held") & ~IN_CONFLICT)
        ),
    )
    with existing_ledger(data_dir) as ledger:
        if ledger is None:
            return True
        with ledger.reading() as session:
            return not session.scalar(select(work))


def has_live_work(ledger: Ledger) -> bool:
    """Whether images are arriving, or a job wants a worker."""
    jobs = exists().where(JobRow.state.in_(["queued", "running"]))
    with ledger.reading() as session:
        return bool(session.scalar(select(exists().where(~StudyRow.planned) | jobs)))


def list_jobs(data_dir: Path) -> list[dict[str, Any]]:
    """Every job, oldest first."""
    with existing_ledger(data_dir) as ledger:
        if ledger is None:
            return []
        with ledger.reading() as session:
            jobs = select(JobRow).options(selectinload(JobRow.outbox)).order_by(JobRow.id)
            return [describe(job, data_dir) for job in session.scalars(jobs)]


def list_audit(data_dir: Path, job_id: int | None, study_uid: str | None) -> list[dict[str, Any]]:
    """The audit trail, oldest first: all of it, or that of a study or of a job's study."""
    query = select(AuditRow).order_by(AuditRow.id)
    if job_id is not None:
        query = query.where(AuditRow.study_uid.in_(select(JobRow.study_uid).filter_by(id=job_id)))
    if study_uid is not None:
        copies = AuditRow.study_uid.startswith(study_uid + APART, autoescape=True)
        query = query.where((AuditRow.study_uid == study_uid) | copies)
    with existing_ledger(data_dir) as ledger:
        if ledger is None:
            return []
        with ledger.reading() as session:
            return [describe_entry(row) for row in session.scalars(query)]


def describe_entry(row: AuditRow) -> dict[str, Any]:
    """An entry as `dicomnode audit --json` gives it."""
    return {
        "id": row.id,
        "time": timestamp(row.at),
        "event": row.event,
        "actor": row.actor,
        "job": row.job_id,
        "study_uid": row.study_uid or None,
        "patient_id": row.patient_id,
        "detail": row.detail,
    }


def version_of(job: JobRow) -> str:
    """Changes whenever a release of the job would mean something else."""
    return digest([job.id, job.identity, job.content, job.state, job.outcome, job.reason])[:12]


def describe(job: JobRow, data_dir: Path) -> dict[str, Any]:
    """A job as `dicomnode jobs --json` gives it."""
    to_delete = _to_delete(job)
    sentences = [job.reason, *map(_advice, to_delete)]
    is_leaving = job.state in ("sending", "refused") and any(
        i.state == "pending" for i in job.outbox
    )
    if is_leaving and session_of(job).scalar(
        select(IN_CONFLICT).where(JobRow.id == job.id).select_from(JobRow)
    ):
        sentences.append("The rest is kept back while another job of its study is held.")
    return {
        "id": job.id,
        "pipeline": job.pipeline,
        "state": job.state,
        "reason": " ".join(filter(None, sentences)) or None,
        "created": timestamp(job.created_at),
        "study_uid": job.study_uid,
        "series_uids": job.series_uids,
        "folder": str(data_dir / job_folder(job.id)),
        "to_delete": to_delete,
        "version": version_of(job),
    }


def _to_delete(job: JobRow) -> list[dict[str, Any]]:
    """For each peer that may hold a result that is no longer valid: its series, and the note."""
    if job.state not in ("superseded", "withdrawn"):
        return []
    notes = {item.peer: item.state for item in job.outbox if item.kind == NOTE}
    return [
        {
            "peer": peer,
            "series_uids": list(dict.fromkeys(i.series_uid for i in job.sent if i.peer == peer)),
            "rejection_note": "pending"
            if job.take_back or notes.get(peer) == "pending"
            else "stored"
            if notes.get(peer) == "stored"
            else None,
        }
        for peer in dict.fromkeys(item.peer for item in job.sent)
    ]


def _advice(entry: dict[str, Any]) -> str:
    """Storing a note is not acting on it, so the series are named either way."""
    openings = {
        "pending": "A rejection note is on its way to {}. Unless that acts on such notes, delete",
        "stored": "{} has stored a rejection note. Unless it acts on such notes, delete",
        None: "{} has no rejection note, so delete",
    }
    opening = openings[entry["rejection_note"]].format(entry["peer"])
    return f"{opening} these series there: {', '.join(entry['series_uids'])}"
