"""The ledger's tables. Paths are relative to the data folder, and times are Unix seconds."""

import time
from typing import Any, ClassVar

from sqlalchemy import JSON, ForeignKey, exists
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

NOTE = "rejection note"
UNDER_WAY = ("waiting", "queued", "running")


class Base(DeclarativeBase):
    """Any change here needs a migration."""

    type_annotation_map: ClassVar = {list[str]: JSON, dict[str, Any]: JSON}


class InstanceRow(Base):
    """A received object."""

    __tablename__ = "instances"
    id: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str] = mapped_column(unique=True)
    uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    calling: Mapped[str]
    called: Mapped[str]
    skipped: Mapped[str | None]
    """Why no pipeline sees it."""
    received_at: Mapped[float]
    """When it last came; `id` has the order in which objects first did."""


class StudyRow(Base):
    """A study of which something was received."""

    __tablename__ = "studies"
    uid: Mapped[str] = mapped_column(primary_key=True)
    last_image_at: Mapped[float]
    last_heard_at: Mapped[float]
    """Copies count here too: a sender that starts again has not finished."""
    planned: Mapped[bool] = mapped_column(index=True)
    """Its jobs take account of every image."""
    touched_at: Mapped[float | None] = mapped_column(index=True)
    """When anything last happened to it. None once its files are deleted."""
    accepted: Mapped[list[str]] = mapped_column(default=list)
    """The keys of doubts that a person has overruled."""


class JobRow(Base):
    """A job. It can be `waiting` or `held` before it runs, and again once it has an `outcome`."""

    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    pipeline: Mapped[str] = mapped_column(default="")
    identity: Mapped[str] = mapped_column(default="")
    content: Mapped[str] = mapped_column(default="")
    """A hash of its images, which `identity` names by UID only: `Contents.fingerprint`, and once
    it is `purged`, `Contents.essence`."""
    image_count: Mapped[int] = mapped_column(default=0)
    description: Mapped[str] = mapped_column(default="", deferred=True)
    """The `Job`, as JSON."""
    series_uids: Mapped[list[str]] = mapped_column(default=list)
    lineage: Mapped[list[str]] = mapped_column(default=list)
    """Jobs that share one of these keys answer the same question, so one replaces the other."""
    incomplete: Mapped[bool] = mapped_column(default=False)
    """Images are missing, so its result is kept back for longer."""
    hold: Mapped[dict[str, Any] | None]
    """The `Hold` that keeps it from running."""
    review: Mapped[bool] = mapped_column(default=False)
    urgent: Mapped[bool] = mapped_column(default=False)
    send_to: Mapped[list[str]] = mapped_column(default=list)
    state: Mapped[str] = mapped_column(index=True)
    outcome: Mapped[str | None]
    """`ok` or `refused`, once the worker is done."""
    refusal: Mapped[str | None]
    reason: Mapped[str | None]
    """Why it is in its state."""
    take_back: Mapped[bool] = mapped_column(default=False, index=True)
    """Its rejection notes are yet to be written."""
    purged: Mapped[bool] = mapped_column(default=False)
    """Retention has deleted its images."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    study: Mapped[StudyRow] = relationship()
    outbox: Mapped[list["OutboxRow"]] = relationship(back_populates="job", order_by="OutboxRow.id")

    @property
    def is_draft(self) -> bool:
        """It has not been queued yet, so later images rewrite it in place."""
        return self.state in ("waiting", "held") and self.outcome is None

    @property
    def has_crashed(self) -> bool:
        """It failed before there was a result."""
        return self.state == "failed" and self.outcome is None

    @property
    def sent(self) -> list["OutboxRow"]:
        """The results that a peer may hold."""
        return [item for item in self.outbox if item.offers and item.kind != NOTE]


class OutboxRow(Base):
    """One object for one peer: `pending`, `stored`, `failed` or `dropped`."""

    __tablename__ = "outbox"
    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    peer: Mapped[str]
    file: Mapped[str]
    kind: Mapped[str]
    """One of a peer's `objects`, or `NOTE`."""
    uid: Mapped[str]
    series_uid: Mapped[str]
    state: Mapped[str] = mapped_column(default="pending", index=True)
    offers: Mapped[int] = mapped_column(default=0)
    """How often sending began and was not turned down, so that the peer may hold it."""
    attempts: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[float] = mapped_column(default=0.0)
    note: Mapped[str | None]
    job: Mapped[JobRow] = relationship(back_populates="outbox")


class AuditRow(Base):
    """Something that happened to a study. These rows are only ever added."""

    __tablename__ = "audit"
    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(default=time.time)
    event: Mapped[str]
    actor: Mapped[str]
    """`node`, a peer, or the user who ran a command."""
    study_uid: Mapped[str] = mapped_column(index=True)
    job_id: Mapped[int | None]
    patient_id: Mapped[str | None]
    detail: Mapped[str | None]


_other = JobRow.__table__.alias()
IN_CONFLICT = exists().where(
    _other.c.study_uid == JobRow.study_uid, _other.c.state == "held", _other.c.outcome.is_(None)
)
"""Of a job: its study's images conflict, so its result may be wrong or another patient's."""
