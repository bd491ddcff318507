"""Every change of a job's state, so that each is logged and audited."""

import logging
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import select
from sqlalchemy.orm import Session, contains_eager, object_session

from dicomnode.workflow.labels import label_for
from dicomnode.workflow.ledger import AFTER_COMMIT
from dicomnode.workflow.tables import OWED, AuditRow, JobRow, LabelRow, StudyRow

log = logging.getLogger(__name__)
NODE = "node"
ROUTED_AGAIN = "routed again"
FOR_REVIEW = "It waits for review."
"""How the reason of a held result begins, unless a peer has cast doubt on its images."""
WAITING = (
    select(JobRow)
    .filter_by(state="waiting")
    .join(StudyRow)
    .where(StudyRow.planned)
    .options(contains_eager(JobRow.study))
)


def session_of(job: JobRow) -> Session:
    """The transaction that holds a job."""
    session = object_session(job)
    assert session
    return session


def audit(job: JobRow, event: str, detail: str | None = None, actor: str = NODE) -> None:
    """Add to the audit trail, as part of the same transaction."""
    job.study.touched_at = time.time()
    session_of(job).add(
        AuditRow(event=event, actor=actor, study_uid=job.study_uid, job_id=job.id, detail=detail)
    )


def move(job: JobRow, state: str, reason: str | None = None, actor: str = NODE) -> None:
    """Set a job's state. The reason may quote a header, so it stays out of the log."""
    is_news, job.state, job.reason = job.state != state, state, reason
    if is_news:
        audit(job, state, reason, actor)
        level = logging.WARNING if state in ("failed", "held") else logging.INFO
        fields = {"job": job.id, "pipeline": job.pipeline, "state": state}
        tell = partial(log.log, level, "Job %d is %s.", job.id, state, extra=fields)
        session_of(job).info.setdefault(AFTER_COMMIT, []).append(tell)


def fail_study(
    session: Session,
    study: StudyRow,
    why: str,
    text_of: Callable[[str], str] | None = None,
    pipeline: str = "",
) -> JobRow:
    """Show, as a failed job, that a study could not be given any, or none of some pipeline.

    `text_of` tells whose it is, if none of it has come.
    """
    label = session.scalars(select(LabelRow).filter_by(study_uid=study.uid)).first()
    label = label or (label_for(session, study.uid, text_of) if text_of else None)
    session.add(job := JobRow(study=study, label=label, pipeline=pipeline, state=""))
    session.flush()
    move(job, "failed", why)
    return job


def dispatch(job: JobRow, actor: str = NODE) -> None:
    """Let a finished job's objects leave."""
    move(job, "sending" if job.outcome == "ok" else "refused", job.refusal, actor)
    settle(job)


def settle(job: JobRow) -> None:
    """Bring a job's state and reason into line with its outbox."""
    notes = dict.fromkeys(f"{item.peer} {item.note}." for item in job.outbox if item.note)
    states = {item.state for item in job.outbox}
    if job.state == "sending":
        ended = "failed" if "failed" in states else "delivered"
        move(job, ended if states.isdisjoint(OWED) else "sending", " ".join(notes) or None)
    elif job.state == "refused":
        job.reason = " ".join([job.refusal or "", *notes])


def retire(job: JobRow, state: str, reason: str, actor: str = NODE) -> None:
    """End a job for good: what is unsent stays unsent, and what was sent is taken back."""
    move(job, state, reason, actor)
    job.take_back = bool(job.sent)
    for item in job.outbox:
        if item.state in OWED:
            item.state, item.transaction_uid = "dropped", None


def revive(job: JobRow) -> None:
    """Undo `retire` before a rejection note is written: its replacement came to nothing."""
    job.take_back = False
    for item in job.outbox:
        if item.state == "dropped":
            item.state = "pending"
    dispatch(job)
