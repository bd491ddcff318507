"""The tables of the first release."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None
_INDEXED = ("PatientID", "StudyInstanceUID", "StudyDate", "AccessionNumber", "SeriesInstanceUID")
_LISTED = (
    "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyTime", "StudyID",
    "StudyDescription", "ReferringPhysicianName", "Modality", "SeriesNumber", "SeriesDescription",
    "SeriesDate", "SeriesTime", "BodyPartExamined",
    *(f"{name}{n}" for name in ("PatientName", "ReferringPhysicianName") for n in (1, 2, 3)),
)  # fmt: skip
_LABELLED = (
    "words", "patient_name", "patient_id", "issuer", "birth_date", "accession", "study_date",
    "description",
)  # fmt: skip


def upgrade() -> None:
    op.create_table(
        "instances",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("file", sa.String, nullable=False, unique=True),
        sa.Column("uid", sa.String, nullable=False, index=True),
        sa.Column("series_uid", sa.String, nullable=False),
        sa.Column("study_uid", sa.String, nullable=False, index=True),
        sa.Column("calling", sa.String, nullable=False),
        sa.Column("called", sa.String, nullable=False),
        sa.Column("skipped", sa.String),
        sa.Column("received_at", sa.Double, nullable=False),
        sa.Column("sop_class", sa.String, nullable=False),
        sa.Column("number", sa.String, nullable=False),
        sa.Column("listing", sa.String),
        sa.Column("job_id", sa.Integer),
    )
    op.create_index("ix_instances_listing", "instances", ["listing", "uid"])
    op.create_table(
        "listings",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("job_id", sa.Integer),
        *(sa.Column(name, sa.String, nullable=False, index=True) for name in _INDEXED),
        *(sa.Column(name, sa.String, nullable=False) for name in _LISTED),
    )
    op.create_table(
        "studies",
        sa.Column("uid", sa.String, primary_key=True),
        sa.Column("last_image_at", sa.Double, nullable=False),
        sa.Column("last_heard_at", sa.Double, nullable=False),
        sa.Column("planned", sa.Boolean, nullable=False, index=True),
        sa.Column("touched_at", sa.Double, index=True),
        sa.Column("accepted", sa.JSON, nullable=False),
        sa.Column("kept_until", sa.Double, nullable=False),
        sa.Column("origin", sa.String),
        sa.Column("awaited", sa.JSON),
        sa.Column("prior_wait", sa.String, index=True),
        sa.Column("sought", sa.JSON),
        sa.Column("requests", sa.JSON, nullable=False),
        sa.Column("asked_at", sa.Double),
        sa.Column("verdicts", sa.JSON, nullable=False),
    )
    op.create_table(
        "labels",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("key", sa.String, nullable=False, unique=True),
        sa.Column("study_uid", sa.String, nullable=False, index=True),
        sa.Column("received_at", sa.Double, nullable=False),
        *(sa.Column(name, sa.String, nullable=False) for name in _LABELLED),
    )
    op.create_index("ix_labels_patient_id", "labels", ["patient_id"])
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("study_uid", sa.String, sa.ForeignKey("studies.uid"), nullable=False, index=True),
        sa.Column("label_id", sa.Integer, sa.ForeignKey("labels.id"), index=True),
        sa.Column("pipeline", sa.String, nullable=False),
        sa.Column("identity", sa.String, nullable=False),
        sa.Column("content", sa.String, nullable=False),
        sa.Column("image_count", sa.Integer, nullable=False),
        sa.Column("series_uids", sa.JSON, nullable=False),
        sa.Column("lineage", sa.JSON, nullable=False),
        sa.Column("incomplete", sa.Boolean, nullable=False),
        sa.Column("is_whole", sa.Boolean, nullable=False),
        sa.Column("prior_uid", sa.String, index=True),
        sa.Column("hold", sa.JSON),
        sa.Column("review", sa.Boolean, nullable=False),
        sa.Column("urgent", sa.Boolean, nullable=False),
        sa.Column("send_to", sa.JSON, nullable=False),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("outcome", sa.String),
        sa.Column("refusal", sa.String),
        sa.Column("reason", sa.String),
        sa.Column("take_back", sa.Boolean, nullable=False, index=True),
        sa.Column("purged", sa.Boolean, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        # These come last, since SQLite reads through a long value to reach the columns after it.
        sa.Column("findings", sa.JSON, nullable=False),
        sa.Column("description", sa.String, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("job_id", sa.Integer, sa.ForeignKey("jobs.id"), nullable=False, index=True),
        sa.Column("peer", sa.String, nullable=False),
        sa.Column("file", sa.String, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("uid", sa.String, nullable=False),
        sa.Column("series_uid", sa.String, nullable=False),
        sa.Column("state", sa.String, nullable=False, index=True),
        sa.Column("offers", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("next_try_at", sa.Double, nullable=False),
        sa.Column("note", sa.String),
        sa.Column("transaction_uid", sa.String, index=True),
        sa.Column("uncommitted", sa.Integer, nullable=False),
    )
    op.create_table(
        "reports",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("peer", sa.String, nullable=False),
        sa.Column("transaction_uid", sa.String, nullable=False),
        sa.Column("classes", sa.JSON, nullable=False),
        sa.Column("failures", sa.JSON),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("next_try_at", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "polls",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("answered_at", sa.Double, nullable=False),
    )
    op.create_table(
        "sightings",
        sa.Column("peer", sa.String, primary_key=True),
        sa.Column("study_uid", sa.String, primary_key=True),
        sa.Column("stated", sa.Integer),
        sa.Column("sizes", sa.JSON, nullable=False),
        sa.Column("changed_at", sa.Double, nullable=False),
        sa.Column("taken", sa.JSON, nullable=False),
        sa.Column("is_open", sa.Boolean, nullable=False, index=True),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("next_try_at", sa.Double, nullable=False),
        sa.Column("job_id", sa.Integer),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("event", sa.String, nullable=False),
        sa.Column("actor", sa.String, nullable=False, index=True),
        sa.Column("study_uid", sa.String, nullable=False, index=True),
        sa.Column("job_id", sa.Integer),
        sa.Column("patient_id", sa.String),
        sa.Column("detail", sa.String),
    )
    op.create_index("ix_audit_event", "audit", ["event", "at"])
    op.create_table(
        "facts",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("value", sa.JSON, nullable=False),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("role", sa.String, nullable=False),
        sa.Column("password_hash", sa.String),
    )
    op.create_table(
        "secrets",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("hash", sa.String, nullable=False, unique=True),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("user_name", sa.String, sa.ForeignKey("users.name", ondelete="CASCADE")),
        sa.Column("title", sa.String, nullable=False),
        sa.Column("role", sa.String),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sqlite_autoincrement=True,
    )
