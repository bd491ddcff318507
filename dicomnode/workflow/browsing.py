"""Lists of studies, jobs and audit entries: newest first, a page at a time."""

from collections.abc import Sequence
from datetime import date, datetime, time
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, model_validator
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, joinedload, selectinload

from dicomnode.errors import UsageError
from dicomnode.logs import timestamp
from dicomnode.workflow.labels import folded
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.status import describe, describe_entry
from dicomnode.workflow.tables import APART, AuditRow, JobRow, LabelRow, StudyRow

PAGE = 50
State = Literal[
    "waiting", "queued", "running", "held", "sending", "delivered", "refused", "rejected", "failed",
    "superseded", "withdrawn",
]  # fmt: skip
Blank = BeforeValidator(lambda value: value or None)
"""An empty field of a form means none."""
Day = Annotated[Annotated[date, Field(ge=date(1900, 1, 1), le=date(2999, 1, 1))] | None, Blank]
Number = Annotated[int, Field(ge=1, le=2**63 - 1)]
Conditions = list[ColumnElement[bool]]


class Wanted(BaseModel):
    """What to look for. All that is given must hold."""

    text: str = Field(
        default="", max_length=200, description="Parts of a name, an ID or an accession."
    )
    state: Annotated[State | None, Blank] = None
    since: Day = None
    until: Day = None
    by: Literal["received", "study"] = Field(
        default="received", description="Which date these are."
    )
    before: Number | None = Field(default=None, description="The `next` of the page before.")

    @model_validator(mode="after")
    def _is_in_order(self) -> "Wanted":
        if self.since and self.until and self.since > self.until:
            raise UsageError("The first day is after the last.")
        return self

    def __str__(self) -> str:
        """For the audit trail."""
        days = (self.since or self.until) and f"{self.since or ''} to {self.until or ''}".strip()
        return "".join(f", {part}" for part in (self.text, self.state, days) if part)

    def of_labels(self) -> Conditions:
        """What it asks of a study."""
        words = list(dict.fromkeys(folded(self.text).split()))
        conditions = [func.instr(LabelRow.words, word) > 0 for word in words]
        first, last = self.since or date(1900, 1, 1), self.until or date(2999, 1, 1)
        if (self.since or self.until) and self.by == "study":
            conditions.append(LabelRow.study_date.between(f"{first:%Y%m%d}", f"{last:%Y%m%d}"))
        elif self.since or self.until:
            start, end = datetime.combine(first, time.min), datetime.combine(last, time.max)
            conditions.append(LabelRow.received_at.between(start.timestamp(), end.timestamp()))
        return conditions

    def of_jobs(self) -> Conditions:
        """What it asks of a job."""
        labels = self.of_labels()
        return [
            *([JobRow.label_id.in_(select(LabelRow.id).where(*labels))] if labels else []),
            *([JobRow.state == self.state] if self.state else []),
            *([JobRow.id < self.before] if self.before else []),
        ]


def find_jobs(ledger: Ledger, wanted: Wanted, count: int = PAGE) -> dict[str, Any]:
    """Jobs as `dicomnode jobs --json` gives them, each with its `study`."""
    ids = select(JobRow.id).where(*wanted.of_jobs()).order_by(JobRow.id.desc()).limit(count + 1)
    with ledger.reading() as session:
        return _page(described_jobs(ledger, session, JobRow.id.in_(ids)), count)


def described_jobs(
    ledger: Ledger, session: Session, condition: ColumnElement[bool]
) -> list[dict[str, Any]]:
    """Those that meet a condition, newest first."""
    parts = joinedload(JobRow.label), selectinload(JobRow.outbox)
    jobs = select(JobRow).where(condition).options(*parts).order_by(JobRow.id.desc())
    return [
        {
            **describe(job, ledger.data_dir),
            "outcome": job.outcome,
            "was_sent": bool(job.sent),
            "study": describe_label(job.label) if job.label else None,
        }
        for job in session.scalars(jobs)
    ]


def find_studies(ledger: Ledger, wanted: Wanted) -> dict[str, Any]:
    """Studies, each with the jobs that have not been superseded."""
    query = select(LabelRow, StudyRow).join(StudyRow, StudyRow.uid == LabelRow.study_uid)
    if wanted.state:
        query = query.where(LabelRow.id.in_(select(JobRow.label_id).filter_by(state=wanted.state)))
    if wanted.before:
        query = query.where(LabelRow.id < wanted.before)
    query = query.where(*wanted.of_labels()).order_by(LabelRow.id.desc()).limit(PAGE + 1)
    with ledger.reading() as session:
        rows = session.execute(query).all()
        jobs = session.execute(
            select(JobRow.study_uid, JobRow.id, JobRow.pipeline, JobRow.state)
            .where(JobRow.study_uid.in_([study.uid for _, study in rows]))
            .order_by(JobRow.id)
        ).all()
    studies = [
        {
            **describe_study(label, study),
            "jobs": [
                {"id": number, "pipeline": pipeline, "state": state}
                for uid, number, pipeline, state in jobs
                if uid == study.uid and (state != "superseded" or wanted.state == state)
            ],
        }
        for label, study in rows
    ]
    return _page(studies)


def find_entries(ledger: Ledger, actor: str = "", before: int | None = None) -> dict[str, Any]:
    """The audit trail, or the part of one user (with their tokens) or peer."""
    newest = select(AuditRow).order_by(AuditRow.id.desc()).limit(PAGE + 1)
    newest = newest.where(AuditRow.id < before) if before else newest
    # Asked as one condition, these two would have SQLite sort all of the node's own entries.
    whose = AuditRow.actor == actor, AuditRow.actor.between(f"{actor} (", f"{actor} )")
    queries = [newest.where(condition) for condition in whose] if actor else [newest]
    with ledger.reading() as session:
        entries = [describe_entry(row) for query in queries for row in session.scalars(query)]
    return _page(sorted(entries, key=lambda entry: -entry["id"]))


def describe_label(label: LabelRow) -> dict[str, Any]:
    """Whose study it is."""
    names = ("patient_name", "patient_id", "issuer", "birth_date", "accession", "study_date")
    return {
        "id": label.id,
        **{name: getattr(label, name) for name in (*names, "description")},
        "study_uid": label.study_uid.partition(APART)[0],
        "received": timestamp(label.received_at),
    }


def describe_study(label: LabelRow, study: StudyRow) -> dict[str, Any]:
    """The same, with how far it has come."""
    pending = "fetching" if study.awaited else "arriving"
    stage = "deleted" if study.touched_at is None else "stored" if study.planned else pending
    return {**describe_label(label), "origin": study.origin, "stage": stage}


def _page(items: Sequence[dict[str, Any]], count: int = PAGE) -> dict[str, Any]:
    return {"items": items[:count], "next": items[count - 1]["id"] if len(items) > count else None}
