"""What is noted of each object, so that a query can find it."""

import time
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert

from dicomnode.hashing import digest
from dicomnode.imaging.files import why_skipped
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.workflow.states import session_of
from dicomnode.workflow.tables import LISTED, LISTINGS, NAME_GROUPS, InstanceRow, JobRow

ADD_LISTING = insert(LISTINGS).on_conflict_do_nothing()
LONGEST_VALUE = 1024


def name_groups(name: str) -> list[str]:
    """The three groups of a person's name, without letter case or empty components at the end."""
    groups = unicodedata.normalize("NFC", name).lower().split("=")
    return [group.rstrip("^ ") for group in (*groups, "", "")[:3]]


def comparable(keyword: str, value: str) -> str:
    """A value without what may differ between two ways of writing it."""
    if keyword.endswith(("Date", "Time")):  # ACR-NEMA wrote 2024.01.31 and 12:30:00
        return value.replace("." if keyword.endswith("Date") else ":", "")
    return unicodedata.normalize("NFC", value)


def listing_of(instance: Instance, job_id: int | None = None) -> dict[str, Any] | None:
    """Its row of `LISTINGS`.

    A result that comes back from a PACS has none: that copy would stay in view once withdrawn.
    """
    is_echo = instance.is_own_output and job_id is None
    if is_echo or instance.damage or not (instance.study_uid and instance.series_uid):
        return None
    row: dict[str, Any] = {
        keyword: comparable(keyword, instance.tags.text(keyword)[:LONGEST_VALUE])
        for keywords in LISTED.values()
        for keyword in keywords
    }
    row |= {"key": digest([*row.values(), job_id])[:24], "job_id": job_id}
    for keyword, columns in NAME_GROUPS.items():
        row.update(zip(columns, name_groups(row[keyword]), strict=True))
    return row


def entry_of(instance: Instance, file: Path, listing: dict[str, Any] | None) -> dict[str, Any]:
    """Its `InstanceRow`, but for the titles."""
    return {
        "file": str(file), "uid": instance.uid, "series_uid": instance.series_uid,
        "study_uid": instance.study_uid, "sop_class": instance.sop_class_uid,
        "number": instance.tags.text("InstanceNumber")[:12], "skipped": why_skipped(instance),
        "listing": listing and listing["key"], "job_id": listing and listing["job_id"],
        "received_at": time.time(),
    }  # fmt: skip


def has_results(job: JobRow) -> bool:
    """Whether it made any object that could be sent or pulled."""
    own = select(InstanceRow.id).filter_by(study_uid=job.study_uid, job_id=job.id)
    return session_of(job).scalars(own).first() is not None


def list_results(job: JobRow, data_dir: Path, files: Sequence[Path]) -> None:
    """Enter a job's objects. Its state decides when a peer sees them."""
    session = session_of(job)
    for file in files:
        instance = read_instance(data_dir / file)
        if listing := listing_of(instance, job.id):
            session.execute(ADD_LISTING, listing)
            entry = entry_of(instance, file, listing) | {"skipped": "is a result"}
            session.add(InstanceRow(**entry, calling="", called=""))
