"""What a person can do to a job. Each only changes the ledger; a running node then follows it."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import update
from sqlalchemy.orm import Session

from dicomnode.errors import Missing, Refusal, UsageError
from dicomnode.workflow.holds import Hold, Keep
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.spool import SET_ASIDE
from dicomnode.workflow.states import audit, dispatch, move, retire, session_of
from dicomnode.workflow.status import describe, version_of
from dicomnode.workflow.tables import (
    NOTE,
    RELEASED,
    InstanceRow,
    JobRow,
    OutboxRow,
    SightingRow,
    StudyRow,
)

Action = Callable[[JobRow], JobRow | None]
"""It gives the job that takes this one's place, if there is one."""


def act(ledger: Ledger, job_id: int, action: Action) -> dict[str, Any]:
    """Apply an action in one transaction, and describe the job as it then is."""
    with ledger.transaction() as session:
        job = job_in(session, job_id)
        return describe(action(job) or job, ledger.data_dir)


def job_in(session: Session, job_id: int) -> JobRow:
    """A job by the number that a person gave."""
    if job := session.get(JobRow, job_id):
        return job
    raise Missing(f"There is no job {job_id}. `dicomnode jobs` lists them.")


def check_unchanged(job: JobRow, version: str | None) -> None:
    """A decision holds only for what was in view: `version` is what `describe` gave then."""
    if job.state != "held":
        why = f" {job.reason}" if job.state == "superseded" else ""
        raise UsageError(f"Job {job.id} is {job.state}.{why} Only a held job can be decided on.")
    if not job.study.planned:
        raise Refusal(f"More images have just come for job {job.id}. Look at it again in a moment.")
    if version not in (None, version_of(job)):
        raise Refusal(f"Job {job.id} has changed since you looked at it. Look at it again.")


def retry(job: JobRow, actor: str) -> None:
    """Run a job that gave no result; otherwise send the same objects again."""
    if job.has_crashed and job.identity:
        move(job, "queued", actor=actor)
    elif job.has_crashed:  # it was planning that failed, or a poll's retrieve
        sightings = update(SightingRow).filter_by(study_uid=job.study_uid)
        session_of(job).execute(sightings.values(failures=0, next_try_at=0))
        plan_again(job.study)
    elif job.state in ("superseded", "withdrawn"):
        notes = [item for item in job.outbox if item.kind == NOTE]
        _send_again(job, notes, "Its results are not sent again, and it has no rejection note.")
    elif job.state in RELEASED:
        done = ("pulled", "stored") if job.state in ("sending", "failed") else ("pulled",)
        items = [item for item in job.outbox if item.state not in done]
        _send_again(job, items, "It has nothing for any peer.")
        dispatch(job, actor)
    else:
        raise UsageError(f"Job {job.id} is {job.state}, so there is nothing to retry.")
    audit(job, "retried", actor=actor)


def release(job: JobRow, actor: str, keep: Keep = "last", version: str | None = None) -> None:
    """Let a held result leave, or a held job run."""
    check_unchanged(job, version)
    if job.outcome:
        audit(job, "released", actor=actor)
        dispatch(job, actor)
        return
    hold = Hold.model_validate(job.hold)
    if keep not in hold.set_aside:
        raise Refusal(f"Job {job.id} would mix two patients' images in one series. {hold.reason}")
    if losers := hold.set_aside[keep]:
        changes = [{"id": one, "skipped": SET_ASIDE, "listing": None} for one in losers]
        session_of(job).execute(update(InstanceRow), changes)
    audit(job, "released", f"The {keep} version counts." if losers else None, actor)
    job.study.accepted = [*job.study.accepted, *hold.keys]
    move(job, "waiting", "It was released, and is planned again.", actor)
    plan_again(job.study)


def reject(job: JobRow, actor: str, version: str | None = None) -> None:
    """End a held job, and no other."""
    check_unchanged(job, version)
    withdraw(job, actor)


def withdraw(job: JobRow, actor: str) -> None:
    """End a job, and take back whatever was sent."""
    if job.state == "held":
        retire(job, "rejected", f"Rejected by {actor}.", actor)
    elif job.state not in ("superseded", "withdrawn", "rejected"):
        retire(job, "withdrawn", f"Withdrawn by {actor}.", actor)


def plan_again(study: StudyRow, only_adds: bool = False) -> None:
    """Have the node plan a study as if an image had come, or plan only its last request."""
    study.planned, study.last_image_at = False, time.time()
    study.asked_at = study.last_image_at if only_adds else None


def _send_again(job: JobRow, items: Sequence[OutboxRow], if_none: str) -> None:
    if job.purged:
        raise UsageError(f"Job {job.id} can't be retried: retention has deleted its files.")
    if not items:
        raise UsageError(f"Job {job.id} is {job.state}. {if_none}")
    for item in items:
        item.state, item.note, item.attempts, item.next_try_at = "pending", None, 0, 0.0
        item.transaction_uid, item.uncommitted = None, 0
