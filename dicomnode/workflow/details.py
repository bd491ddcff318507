"""All that is known of one job or study, and the audit trail of who has looked."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from dicomnode.logs import timestamp
from dicomnode.worker.job import Job
from dicomnode.workflow.actions import job_in
from dicomnode.workflow.asking import label_in
from dicomnode.workflow.browsing import describe_label, describe_study, described_jobs
from dicomnode.workflow.holds import Hold
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.status import describe_entry
from dicomnode.workflow.tables import RELEASED, AuditRow, InstanceRow, JobRow, LabelRow, StudyRow

_STAGES = {
    "received": ("received", "uploaded", "fetched"),
    "routed": ("routed", "dropped", "restored"),
    "run": ("analysed",),
    "complete": ("complete",),
    "released": ("released",),
    "delivered": ("delivered",),
    "committed": ("committed",),
}
_LOOKS = ("viewed", "downloaded")
_SAME_LOOK_SECONDS, _MOST_ENTRIES = 600, 300


def job_details(ledger: Ledger, job_id: int, actor: str) -> dict[str, Any]:
    """A job with its timeline, its study's series and its deliveries."""
    with ledger.reading() as session:
        job = job_in(session, job_id)
        entries = _entries(session, job.study_uid, job.id)
        choices = list(Hold.model_validate(job.hold).set_aside) if job.hold else []
        details = {
            **described_jobs(ledger, session, JobRow.id == job_id)[0],
            "refusal": job.refusal,
            "origin": job.study.origin,
            "is_deleted": job.purged,
            "is_released": job.state in RELEASED,
            "keep": choices if job.is_draft else [],
            "has_versions": bool(job.hold and any(job.hold["set_aside"].values())),
            "timeline": _timeline(job, entries),
            "prior": _prior(session, job),
            "series": _series(session, job.study),
            "other_labels": _other_labels(session, job.study_uid, job.label_id),
            "deliveries": _deliveries(job),
            "others": [
                {"id": other.id, "pipeline": other.pipeline, "state": other.state}
                for other in session.scalars(select(JobRow).filter_by(study_uid=job.study_uid))
                if other is not job
            ],
            "history": [describe_entry(entry) for entry in entries],
        }
    note_look(ledger, actor, "viewed", "the job", job.study_uid, job_id)
    return details


def study_details(ledger: Ledger, study_id: int, actor: str) -> dict[str, Any]:
    """A study with its series and jobs."""
    with ledger.reading() as session:
        label = label_in(session, study_id)
        study = session.get_one(StudyRow, label.study_uid)
        details = {
            **describe_study(label, study),
            "series": _series(session, study),
            "other_labels": _other_labels(session, study.uid, label.id),
            "jobs": described_jobs(ledger, session, JobRow.study_uid == study.uid),
            "history": [describe_entry(entry) for entry in _entries(session, study.uid, None)],
        }
    note_look(ledger, actor, "viewed", "the study", study.uid)
    return details


def note_look(
    ledger: Ledger, actor: str, event: str, what: str, uid: str = "", job_id: int | None = None
) -> None:
    """Audit a look at patients' data. The same look within ten minutes counts once."""
    entry = {"event": event, "actor": actor, "detail": what, "study_uid": uid, "job_id": job_id}
    recent = select(AuditRow.id).filter_by(**entry)
    with ledger.reading() as session:
        if session.scalar(recent.where(AuditRow.at > time.time() - _SAME_LOOK_SECONDS)):
            return
    ledger.write_once(insert(AuditRow).values(entry))


def _entries(session: Session, study_uid: str, job_id: int | None) -> Sequence[AuditRow]:
    """The study's own, and those of one job."""
    query = select(AuditRow).filter_by(study_uid=study_uid)
    query = query.where(AuditRow.job_id.is_(None) | (AuditRow.job_id == job_id))
    query = query.where(AuditRow.event.not_in(_LOOKS)).order_by(AuditRow.id.desc())
    return session.scalars(query.limit(_MOST_ENTRIES)).all()[::-1]


def _prior(session: Session, job: JobRow) -> dict[str, Any] | None:
    """Which series it is and why, and the number of its study."""
    if not (job.prior_uid and job.description) or job.is_draft:
        return None
    prior = Job.model_validate_json(job.description).prior
    assert prior
    study_id = session.scalars(select(LabelRow.id).filter_by(study_uid=job.prior_uid)).first()
    return {"note": prior.note, "study_id": study_id, "has_stored_findings": bool(prior.stored)}


def _other_labels(session: Session, study_uid: str, own_id: int | None) -> list[dict[str, Any]]:
    """The other patients or orders under which some of a study has come."""
    labels = session.scalars(select(LabelRow).filter_by(study_uid=study_uid))
    return [describe_label(label) for label in labels if label.id != own_id]


def _timeline(job: JobRow, entries: Sequence[AuditRow]) -> list[dict[str, Any]]:
    """The stages in the order in which a job meets them: it runs while its study falls quiet."""
    reached = {entry.event: entry.at for entry in entries}
    times = {
        stage: max((reached[event] for event in events if event in reached), default=None)
        for stage, events in _STAGES.items()
    }
    times["received"] = job.label.received_at if job.label else times["received"]
    if not (job.outcome and times["released"] and times["released"] > (times["run"] or 0)):
        times["released"] = None  # that was the release of a conflict, not of the result
    if job.state == "refused" and job.sent and all(i.state != "pending" for i in job.outbox):
        times["delivered"] = reached.get("sent")
    states = {item.state for item in job.outbox}
    if not states.isdisjoint(("committing", "failed")):
        times["committed"] = None
    applies = {
        "released": job.review or job.state == "held",
        "delivered": bool(job.send_to),
        "committed": "committing" in states,
    }
    return [
        {"stage": stage, "time": at and timestamp(at)}
        for stage, at in times.items()
        if applies.get(stage, True) or (at and stage != "delivered")
    ]


def _series(session: Session, study: StudyRow) -> list[dict[str, Any]]:
    """What the routes made of each, and the objects that no pipeline sees."""
    unseen = session.execute(
        select(InstanceRow.series_uid, InstanceRow.skipped, func.count())
        .filter_by(study_uid=study.uid, job_id=None)
        .where(InstanceRow.skipped.is_not(None))
        .group_by(InstanceRow.series_uid, InstanceRow.skipped)
    )
    return [
        *({**series, "skipped": None} for series in study.verdicts),
        *(
            {
                "series_uid": uid,
                "title": f"{count} object{'s' * (count > 1)}",
                "routes": [],
                "skipped": f"{'Each' if count > 1 else 'It'} {why}.",
            }
            for uid, why, count in unseen
        ),
    ]


def _deliveries(job: JobRow) -> list[dict[str, Any]]:
    counts = Counter((item.peer, item.state, item.note) for item in job.outbox)
    return [
        {"peer": peer, "state": state, "objects": count, "note": note}
        for (peer, state, note), count in counts.items()
    ]
