"""The ledger's tables. Paths are relative to the data folder, and times are Unix seconds."""

import time
from typing import ClassVar

from sqlalchemy import JSON, ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship


class Base(DeclarativeBase):
    """Any change here needs a migration."""

    type_annotation_map: ClassVar = {list[str]: JSON}


class InstanceRow(Base):
    """A received object."""

    __tablename__ = "instances"
    id: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str] = mapped_column(unique=True)
    uid: Mapped[str]
    series_uid: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    calling: Mapped[str]
    called: Mapped[str]
    skipped: Mapped[str | None]
    """Why no pipeline sees it."""
    received_at: Mapped[float]


class StudyRow(Base):
    """A study with at least one image."""

    __tablename__ = "studies"
    uid: Mapped[str] = mapped_column(primary_key=True)
    last_image_at: Mapped[float]
    last_heard_at: Mapped[float]
    """Copies count here too: a sender that starts again has not finished."""
    planned: Mapped[bool] = mapped_column(index=True)
    """Its jobs take account of every image."""


class JobRow(Base):
    """A job. Once it has an `outcome`, it is `waiting` until its study has gone quiet."""

    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    pipeline: Mapped[str] = mapped_column(default="")
    identity: Mapped[str] = mapped_column(default="")
    description: Mapped[str] = mapped_column(default="", deferred=True)
    """The `Job`, as JSON."""
    series_uids: Mapped[list[str]] = mapped_column(default=list)
    lineage: Mapped[list[str]] = mapped_column(default=list)
    """Jobs that share one of these keys answer the same question, so one replaces the other."""
    incomplete: Mapped[bool] = mapped_column(default=False)
    """Images are missing, so its result is kept back for longer."""
    send_to: Mapped[list[str]] = mapped_column(default=list)
    state: Mapped[str] = mapped_column(index=True)
    outcome: Mapped[str | None]
    """`ok` or `refused`, once the worker is done."""
    reason: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=time.time)
    study: Mapped[StudyRow] = relationship()
    outbox: Mapped[list["OutboxRow"]] = relationship(back_populates="job", order_by="OutboxRow.id")


class OutboxRow(Base):
    """One object for one peer: `pending`, `stored`, `failed` or `dropped`."""

    __tablename__ = "outbox"
    id: Mapped[int] = mapped_column(primary_key=True)
    job_id: Mapped[int] = mapped_column(ForeignKey("jobs.id"), index=True)
    peer: Mapped[str]
    file: Mapped[str]
    state: Mapped[str] = mapped_column(default="pending", index=True)
    offered: Mapped[bool] = mapped_column(default=False)
    """Sending began, so the peer may hold it whatever its answer was."""
    attempts: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[float] = mapped_column(default=0.0)
    note: Mapped[str | None]
    job: Mapped[JobRow] = relationship(back_populates="outbox")
