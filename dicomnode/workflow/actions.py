"""What a person can do to a job. Each only changes the ledger; a running node then follows it."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import update

from dicomnode.errors import Refusal, UsageError
from dicomnode.workflow.holds import Hold, Keep
from dicomnode.workflow.ledger import existing_ledger
from dicomnode.workflow.spool import SET_ASIDE
from dicomnode.workflow.states import audit, dispatch, move, retire, session_of
from dicomnode.workflow.status import describe
from dicomnode.workflow.tables import NOTE, InstanceRow, JobRow, OutboxRow, SightingRow


def act(data_dir: Path, job_id: int, action: Callable[[JobRow], None]) -> dict[str, Any]:
    """Apply an action in one transaction, and describe the job as it then is."""
    with existing_ledger(data_dir) as ledger:
        if ledger:
            with ledger.transaction() as session:
                if job := session.get(JobRow, job_id):
                    action(job)
                    return describe(job, data_dir)
    raise UsageError(f"There is no job {job_id}. `dicomnode jobs` lists them.")


def retry(job: JobRow, actor: str) -> None:
    """Run a job that gave no result; otherwise send the same objects again."""
    if job.has_crashed and job.identity:
        move(job, "queued", actor=actor)
    elif job.has_crashed:  # it was planning that failed, or a poll's retrieve
        sightings = update(SightingRow).filter_by(study_uid=job.study_uid)
        session_of(job).execute(sightings.values(failures=0, next_try_at=0))
        _plan_again(job)
    elif job.state in ("superseded", "withdrawn"):
        notes = [item for item in job.outbox if item.kind == NOTE]
        _send_again(job, notes, "Its results are not sent again, and it has no rejection note.")
    elif job.state in ("sending", "delivered", "failed", "refused"):
        done = ("pulled", "stored") if job.state in ("sending", "failed") else ("pulled",)
        items = [item for item in job.outbox if item.state not in done]
        _send_again(job, items, "It has nothing for any peer.")
        dispatch(job, actor)
    else:
        raise UsageError(f"Job {job.id} is {job.state}, so there is nothing to retry.")
    audit(job, "retried", actor=actor)


def release(job: JobRow, actor: str, keep: Keep = "last") -> None:
    """Let a held result leave, or a held job run."""
    if job.state != "held":
        raise UsageError(f"Job {job.id} is {job.state}. Only a held job can be released.")
    if not job.study.planned:
        raise Refusal(f"More images have just come for job {job.id}. Look at it again in a moment.")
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
    _plan_again(job)


def withdraw(job: JobRow, actor: str) -> None:
    """End a job, and take back whatever was sent."""
    if job.state == "held":
        retire(job, "rejected", f"Rejected by {actor}.", actor)
    elif job.state not in ("superseded", "withdrawn", "rejected"):
        retire(job, "withdrawn", f"Withdrawn by {actor}.", actor)


def _plan_again(job: JobRow) -> None:
    job.study.planned, job.study.last_image_at = False, time.time()


def _send_again(job: JobRow, items: Sequence[OutboxRow], if_none: str) -> None:
    if job.purged:
        raise UsageError(f"Job {job.id} can't be retried: retention has deleted its files.")
    if not items:
        raise UsageError(f"Job {job.id} is {job.state}. {if_none}")
    for item in items:
        item.state, item.note, item.attempts, item.next_try_at = "pending", None, 0, 0.0
        item.transaction_uid, item.uncommitted = None, 0
