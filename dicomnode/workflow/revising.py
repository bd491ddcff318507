"""Dropping false findings from a held result. A new job takes its place, and is held in turn."""

from collections.abc import Collection, Sequence
from pathlib import Path

from sqlalchemy import select

from dicomnode.errors import UsageError
from dicomnode.worker.job import FINDINGS, RESULT, Dropped, Job, Revision
from dicomnode.worker.view import read_view
from dicomnode.workflow.actions import check_unchanged
from dicomnode.workflow.ledger import job_folder
from dicomnode.workflow.states import audit, move, retire, session_of
from dicomnode.workflow.tables import AuditRow, JobRow

_INHERITED = (
    "study", "label", "pipeline", "identity", "content", "image_count", "series_uids", "lineage",
    "urgent", "send_to", "is_whole", "prior_uid",
)  # fmt: skip


def drop(
    job: JobRow, actor: str, data_dir: Path, ids: Collection[int], version: str | None = None
) -> JobRow:
    """Leave out some findings, by their ids in this job's `result.json`."""
    _check(job, version)
    view = read_view(data_dir / job_folder(job.id))
    marks, dropped = {mark.id: mark for mark in view.marks}, []
    for number in sorted(set(ids)):
        mark = marks.get(number)
        if mark is None:
            raise UsageError(f"Job {job.id} has no finding {number}.")
        if mark.place is None:
            raise UsageError(f"{mark.label} can't be dropped. If it is wrong, reject the result.")
        dropped.append(Dropped(place=mark.place, label=mark.label, actor=actor))
    if not dropped:
        raise UsageError("Choose at least one finding to drop.")
    labels = ", ".join(one.label for one in dropped)
    return _revise(job, actor, [*view.dropped, *dropped], "dropped", labels)


def restore(job: JobRow, actor: str, data_dir: Path, version: str | None = None) -> JobRow:
    """Bring back every finding that was dropped."""
    _check(job, version)
    if not (dropped := read_view(data_dir / job_folder(job.id)).dropped):
        raise UsageError(f"No finding of job {job.id} has been dropped.")
    return _revise(job, actor, [], "restored", ", ".join(one.label for one in dropped))


def lost_drops(job: JobRow) -> str | None:
    """A sentence, if a job was run anew after a reviewer dropped findings from its forerunner."""
    revisions = (
        select(AuditRow, JobRow)
        .join(JobRow, JobRow.id == AuditRow.job_id)
        .where(AuditRow.study_uid == job.study_uid)
        .order_by(AuditRow.id.desc())
    )
    for entry, revised in session_of(job).execute(revisions).all():
        if entry.event in ("dropped", "restored") and {*revised.lineage} & {*job.lineage}:
            if entry.event == "restored" or revised is job or job.outcome != "ok":
                return None
            return (
                f"{entry.actor} dropped false findings in job {revised.id}. This result was made "
                "anew, and may have them again."
            )
    return None


def _check(job: JobRow, version: str | None) -> None:
    check_unchanged(job, version)
    if job.outcome != "ok":
        raise UsageError(f"Job {job.id} has no findings.")


def _revise(job: JobRow, actor: str, dropped: Sequence[Dropped], event: str, what: str) -> JobRow:
    work = Job.model_validate_json(job.description)
    stored = work.revision.findings if work.revision else job_folder(job.id) / RESULT / FINDINGS
    work.revision = Revision(findings=stored, dropped=tuple(dropped))
    inherited = {name: getattr(job, name) for name in _INHERITED}
    successor = JobRow(**inherited, description=work.model_dump_json(), review=True, state="")
    session_of(job).add(successor)
    session_of(job).flush()
    retire(job, "superseded", f"{actor} {event} {what}; job {successor.id} replaces it.", actor)
    audit(successor, event, f"{what}, of job {job.id}", actor)
    move(successor, "queued", actor=actor)
    return successor
