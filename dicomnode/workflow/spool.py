"""Received objects on disk, byte for byte as they came."""

import contextlib
import hashlib
import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, delete, select, update
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import aliased

from dicomnode.errors import Refusal
from dicomnode.imaging.files import why_skipped, without_copies
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.imaging.stacks import is_projection
from dicomnode.workflow.disk import flush
from dicomnode.workflow.holds import Arrival, Contents
from dicomnode.workflow.labels import ADD_LABEL, label_of
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.listing import ADD_LISTING, entry_of, listing_of
from dicomnode.workflow.tables import APART, AuditRow, InstanceRow, StudyRow

SET_ASIDE = "was set aside for another version"
_ADD_INSTANCE = insert(InstanceRow).on_conflict_do_nothing()
_TOUCH_STUDY = {
    news: (add := insert(StudyRow)).on_conflict_do_update(
        set_={column: add.excluded[column] for column in ("touched_at", *columns)}
    )
    for news, columns in {
        "other": (),
        "x-ray": ("last_image_at", "planned"),
        "image": ("last_heard_at", "last_image_at", "planned"),
    }.items()
}


@dataclass(frozen=True)
class Transfers:
    """The studies that senders have not finished with."""

    mid_object: set[str]
    open: set[str]
    """Those of the last object on each association that is still open, unless it was an X-ray."""


class Spool:
    """Files lie at `spool/STUDY/CONTENT.dcm`. Both are hashes, so no header text is a path."""

    def __init__(self, ledger: Ledger, title: str) -> None:
        self._ledger, self._root, self._title = ledger, ledger.data_dir, title
        self.incoming = self._root / "spool" / "incoming"
        shutil.rmtree(self.incoming, ignore_errors=True)  # never acknowledged
        self.incoming.mkdir(parents=True)
        flush(self._root)
        self._lock = threading.Lock()
        self._open: dict[Path, str | None] = {}
        self._was_whole: dict[Path, bool] = {}

    def expect(self, partial: Path, study_uid: str | None, is_whole: bool = False) -> None:
        """Note the file to which an association writes, and the study that it is sending."""
        with self._lock:
            self._open[partial], self._was_whole[partial] = study_uid, is_whole

    def forget(self, partial: Path) -> None:
        """That association is over."""
        with self._lock:
            self._open.pop(partial, None)
            self._was_whole.pop(partial, None)

    def transfers(self) -> Transfers:
        """What is arriving now."""
        with self._lock:
            studies = {p: None if self._was_whole[p] else uid for p, uid in self._open.items()}
        mid_object = set()
        for partial in studies:
            with contextlib.suppress(Refusal, ValueError):  # its header has not come, or it is over
                mid_object.add(read_instance(partial).study_uid)
        return Transfers(mid_object, {uid for uid in studies.values() if uid})

    def add(
        self, instance: Instance, content: str, calling: str, audited: bool, listed: str | None
    ) -> tuple[bool, str | None]:
        """Move a flushed file in, and enter it in the ledger.

        Gives whether it adds to a volume, and its listing; `listed` is that of the object before.
        """
        is_xray = is_projection(instance.frames[0])
        self.expect(instance.path, instance.study_uid, is_xray)
        file = study_folder(instance.study_uid) / f"{content[:32]}.dcm"
        folder = self._root / file.parent
        with self._lock:  # no other sender may count on the folder before its name is on disk
            if not folder.exists():
                folder.mkdir()
                flush(folder.parent)
        instance.path.replace(folder / file.name)
        flush(folder)
        listing = listing_of(instance)
        row = {**entry_of(instance, file, listing), "calling": calling, "called": self._title}
        with self._ledger.writing() as connection:
            if listing and listing["key"] != listed:
                connection.execute(ADD_LISTING, listing)
            if instance.study_uid and not (listing and listing["key"] == listed):
                connection.execute(ADD_LABEL, label_of(instance.study_uid, instance.tags.text))
            if audited:
                entry = {"event": "received", "actor": calling, "study_uid": instance.study_uid}
                patient = {"patient_id": instance.tags.text("PatientID")}
                connection.execute(insert(AuditRow), {**entry, **patient})
            return _enter(connection, row, is_xray), row["listing"]

    def held(self, study_uid: str) -> dict[str, set[str]]:
        """The SOP Instance UIDs of a study's sound objects, by series."""
        columns = select(InstanceRow.series_uid, InstanceRow.uid).filter_by(study_uid=study_uid)
        held = defaultdict(set)
        with self._ledger.reading() as session:
            for series_uid, uid in session.execute(columns.where(InstanceRow.listing.is_not(None))):
                held[series_uid].add(uid)
        return held

    @contextlib.contextmanager
    def closed_to(self, study_uid: str) -> Iterator[Path | None]:
        """A study's folder, which nothing enters during the block; None if it is being sent."""
        with self._lock:
            is_open = study_uid in self._open.values()
            yield None if is_open else self._root / study_folder(study_uid)


def contents_of(ledger: Ledger, study_uid: str) -> Contents:
    """A study's images."""
    if APART in study_uid:
        return _contents_apart(ledger.data_dir / study_folder(study_uid))
    with ledger.reading() as session:
        rows = session.scalars(
            select(InstanceRow)
            .filter_by(study_uid=study_uid, skipped=None)
            .order_by(InstanceRow.received_at.desc(), InstanceRow.id.desc())
        ).all()
        twin = aliased(InstanceRow)
        elsewhere = session.execute(
            select(InstanceRow.series_uid, twin.study_uid)
            .where(InstanceRow.study_uid == study_uid, InstanceRow.skipped.is_(None))
            .join(twin, twin.uid == InstanceRow.uid)
            .where(twin.study_uid != study_uid)
            .distinct()
        ).all()
    arrivals: list[Arrival] = []
    lost = {row.id for row in rows if not (ledger.data_dir / row.file).exists()}
    for row in (row for row in rows if row.id not in lost):
        image = read_instance(
            ledger.data_dir / row.file, like=arrivals[-1].image if arrivals else None
        )
        titles = {"CallingAETitle": row.calling, "CalledAETitle": row.called}
        arrivals.append(
            Arrival(row.id, replace(image, name=row.uid, received=titles), row.received_at)
        )
    versions, _ = without_copies([arrival.image for arrival in arrivals])
    return Contents(
        arrivals, versions, [(series, study) for series, study in elsewhere], sorted(lost)
    )


def _contents_apart(folder: Path) -> Contents:
    """These have no rows, so that no query, commitment or conflict ever meets them."""
    images: list[Instance] = []
    for path in sorted(folder.rglob("*.dcm")):
        image = read_instance(path, like=images[-1] if images else None)
        if not why_skipped(image):
            images.append(replace(image, name=image.uid))
    return Contents([Arrival(0, image) for image in images], images)


def is_as_received(path: Path) -> bool:
    """Whether a file of the spool still has the bytes by which it is named."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().startswith(path.stem)
    except OSError:
        return False


def study_folder(study_uid: str) -> Path:
    """A study's folder within the data folder."""
    return Path("spool", hashlib.sha256(study_uid.encode()).hexdigest()[:32])


def _enter(connection: Connection, row: Mapping[str, object], is_xray: bool) -> bool:
    now, study_uid = row["received_at"], row["study_uid"]
    is_new = bool(connection.execute(_ADD_INSTANCE, row).rowcount)
    if not is_new:
        same = InstanceRow.file == row["file"]
        # A version that a person set aside, and that comes again, is a new question.
        connection.execute(delete(InstanceRow).where(same, InstanceRow.skipped == SET_ASIDE))
        is_new = bool(connection.execute(_ADD_INSTANCE, row).rowcount)
        connection.execute(update(InstanceRow).where(same).values(received_at=now))
    # A copy has its study planned again: that is how a failed job or a mended route is retried.
    news = "other" if row["skipped"] else "x-ray" if is_xray else "image"
    times = {"last_image_at": now, "touched_at": now, "last_heard_at": 0 if is_xray else now}
    connection.execute(_TOUCH_STUDY[news], {"uid": study_uid, "planned": news == "other", **times})
    return is_new and news == "image"
