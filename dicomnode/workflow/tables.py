"""The ledger's tables. Paths are relative to the data folder, and times are Unix seconds."""

import time
from typing import Any, ClassVar

from sqlalchemy import JSON, Column, ForeignKey, Index, Integer, String, Table, exists
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

NOTE = "rejection note"
APART = "#"
AS_PRIOR = "retrieved as a prior"
"""The `origin` of a study that the node has retrieved for another's job."""
UNDER_WAY = ("waiting", "queued", "running")
RELEASED = ("sending", "delivered", "refused", "failed")
"""The states in which a job's result has been let go, and stands."""
OWED = ("pending", "committing")
"""The states of an object that a peer is not yet known to have safe."""
LISTED = {
    "PATIENT": ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    "STUDY": (
        "StudyInstanceUID", "StudyDate", "StudyTime", "AccessionNumber", "StudyID",
        "StudyDescription", "ReferringPhysicianName",
    ),
    "SERIES": (
        "SeriesInstanceUID", "Modality", "SeriesNumber", "SeriesDescription", "SeriesDate",
        "SeriesTime", "BodyPartExamined",
    ),
}  # fmt: skip
NAME_GROUPS = {
    name: [f"{name}{n}" for n in (1, 2, 3)] for name in ("PatientName", "ReferringPhysicianName")
}
"""The alphabetic, ideographic and phonetic parts of a name, in the form in which they match."""
_INDEXED = ("PatientID", "StudyInstanceUID", "StudyDate", "AccessionNumber", "SeriesInstanceUID")


class Base(DeclarativeBase):
    """Any change here needs a migration."""

    type_annotation_map: ClassVar = {list[str]: JSON, dict[str, Any]: JSON}


LISTINGS = Table(
    "listings",
    Base.metadata,
    Column("key", String, primary_key=True),
    Column("job_id", Integer),
    *(
        Column(name, String, nullable=False, index=name in _INDEXED)
        for names in (*LISTED.values(), *NAME_GROUPS.values())
        for name in names
    ),
)
"""A series as a query sees it. One whose objects differ in these values has a row for each."""


class InstanceRow(Base):
    """A received object, or with a `job_id` a result."""

    __tablename__ = "instances"
    __table_args__ = (Index("ix_instances_listing", "listing", "uid"),)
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
    sop_class: Mapped[str]
    number: Mapped[str]
    listing: Mapped[str | None]
    """Its key in `LISTINGS`. Without one, no peer can find or retrieve it."""
    job_id: Mapped[int | None]


class StudyRow(Base):
    """A study of which something was received."""

    __tablename__ = "studies"
    uid: Mapped[str] = mapped_column(primary_key=True)
    last_image_at: Mapped[float]
    last_heard_at: Mapped[float]
    """Copies count here too: a sender that starts again has not finished. X-rays don't: each is
    whole, and says nothing of what is to come."""
    planned: Mapped[bool] = mapped_column(index=True)
    """Its jobs take account of every image."""
    touched_at: Mapped[float | None] = mapped_column(index=True)
    """When anything last happened to it. None once its files are deleted."""
    accepted: Mapped[list[str]] = mapped_column(default=list)
    """The keys of doubts that a person has overruled."""
    kept_until: Mapped[float] = mapped_column(default=0.0)
    """The node has committed to its objects until then, however low the disk runs."""
    origin: Mapped[str | None]
    """How a study came that is kept off the live routes. Its `uid` ends in `APART` and a key."""
    awaited: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """The peer that has yet to send it, and that peer's record of it."""
    prior_wait: Mapped[str | None] = mapped_column(index=True)
    """A job's prior waits for the end of its `arrival`, or for a `search` at the peers."""
    sought: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    """When the last such search began (`at`), and the `trouble` that it met."""
    requests: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list)
    """Routes that people have added for this study alone."""
    asked_at: Mapped[float | None]
    """Equal to `last_image_at` until more than the last of these has to be planned."""
    verdicts: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list, deferred=True)
    """Why each series was taken or left, when it was last planned."""

    @property
    def only_adds(self) -> bool:
        """Today's routes may differ, and whoever asks for one job has not asked for those."""
        return self.asked_at == self.last_image_at


class LabelRow(Base):
    """What people know a study by. One that names two patients or orders has a row for each."""

    __tablename__ = "labels"
    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    received_at: Mapped[float]
    words: Mapped[str]
    """Its name, ID and accession number, in the form in which they are searched."""
    patient_name: Mapped[str]
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    birth_date: Mapped[str]
    accession: Mapped[str]
    study_date: Mapped[str]
    description: Mapped[str]


class JobRow(Base):
    """A job. It can be `waiting` or `held` before it runs, and again once it has an `outcome`."""

    __tablename__ = "jobs"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(ForeignKey("studies.uid"), index=True)
    label_id: Mapped[int | None] = mapped_column(ForeignKey("labels.id"), index=True)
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
    is_whole: Mapped[bool] = mapped_column(default=False)
    """It is on an X-ray, so its result waits for no quiet period."""
    prior_uid: Mapped[str | None] = mapped_column(index=True)
    """The study that holds its prior; empty if it takes one and has none."""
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
    findings: Mapped[list[dict[str, Any]]] = mapped_column(JSON, default=list, deferred=True)
    """As in its `result.json`. They outlive that file, to be exported."""
    study: Mapped[StudyRow] = relationship()
    label: Mapped[LabelRow | None] = relationship()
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
    """One object for one peer: `pending`, `committing`, `stored`, `failed` or `dropped`.

    It is `pulled` if a query sent it there.
    """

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
    transaction_uid: Mapped[str | None] = mapped_column(index=True)
    """Of the open request for commitment, whose report is due at `next_try_at`."""
    uncommitted: Mapped[int] = mapped_column(default=0)
    """How often the peer has failed to commit to it."""
    job: Mapped[JobRow] = relationship(back_populates="outbox")


class ReportRow(Base):
    """A storage commitment report that a peer is owed."""

    __tablename__ = "reports"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    peer: Mapped[str]
    transaction_uid: Mapped[str]
    classes: Mapped[dict[str, Any]]
    failures: Mapped[dict[str, Any] | None]
    """None until the objects have been checked."""
    attempts: Mapped[int] = mapped_column(default=0)
    next_try_at: Mapped[float]


class PollRow(Base):
    """When a poll last had a whole answer, so that it can catch up after a pause."""

    __tablename__ = "polls"
    key: Mapped[str] = mapped_column(primary_key=True)
    answered_at: Mapped[float]


class SightingRow(Base):
    """A study that a poll has seen at a peer. Sizes are counts of instances, by series."""

    __tablename__ = "sightings"
    peer: Mapped[str] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(primary_key=True)
    stated: Mapped[int | None]
    """The peer's count for the whole study."""
    sizes: Mapped[dict[str, Any]]
    changed_at: Mapped[float]
    taken: Mapped[dict[str, Any]]
    is_open: Mapped[bool] = mapped_column(index=True)
    """Some of it is yet to be taken."""
    failures: Mapped[int]
    next_try_at: Mapped[float]
    job_id: Mapped[int | None]
    """The job that shows those failures."""


class AuditRow(Base):
    """Something that happened, as a rule to a study. These rows are only ever added."""

    __tablename__ = "audit"
    __table_args__ = (Index("ix_audit_event", "event", "at"),)
    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float] = mapped_column(default=time.time)
    event: Mapped[str]
    actor: Mapped[str] = mapped_column(index=True)
    """`node`, a peer, a user of the console, or the user who ran a command."""
    study_uid: Mapped[str] = mapped_column(index=True, default="")
    job_id: Mapped[int | None]
    patient_id: Mapped[str | None]
    detail: Mapped[str | None]


class FactRow(Base):
    """Something that the node knows of itself or a peer, for other processes and for a restart."""

    __tablename__ = "facts"
    key: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[dict[str, Any]]


class UserRow(Base):
    """Someone who may use the console, once they have set a password."""

    __tablename__ = "users"
    name: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    password_hash: Mapped[str | None]


class SecretRow(Base):
    """A `session`, an API `token` or a one-time `link`. Only its hash is kept."""

    __tablename__ = "secrets"
    __table_args__ = ({"sqlite_autoincrement": True},)
    id: Mapped[int] = mapped_column(primary_key=True)
    hash: Mapped[str] = mapped_column(unique=True)
    kind: Mapped[str]
    user_name: Mapped[str | None] = mapped_column(ForeignKey("users.name", ondelete="CASCADE"))
    """None for the link that makes the first user."""
    title: Mapped[str] = mapped_column(default="")
    role: Mapped[str | None]
    """A token may do less than its owner."""
    created_at: Mapped[float] = mapped_column(default=time.time)
    expires_at: Mapped[float]
    user: Mapped[UserRow | None] = relationship(lazy="joined")


_other = JobRow.__table__.alias()
IN_CONFLICT = exists().where(
    _other.c.study_uid == JobRow.study_uid, _other.c.state == "held", _other.c.outcome.is_(None)
)
"""Of a job: its study's images conflict, so its result may be wrong or another patient's."""
