"""Received objects on disk, byte for byte as they came."""

import contextlib
import hashlib
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sqlalchemy import Connection, bindparam, delete, select, update
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import aliased

from dicomnode.errors import Refusal
from dicomnode.imaging.files import why_skipped, without_copies
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.imaging.stacks import is_projection
from dicomnode.workflow.holds import Arrival, Contents
from dicomnode.workflow.incoming import Incoming
from dicomnode.workflow.labels import ADD_LABEL, label_of
from dicomnode.workflow.ledger import Ledger, execute_often
from dicomnode.workflow.listing import ADD_LISTING, entry_of, listing_of
from dicomnode.workflow.receipts import Receipt, hash_of
from dicomnode.workflow.tables import APART, AuditRow, InstanceRow, StudyRow

SET_ASIDE = "was set aside for another version"
_ADD_INSTANCE = insert(InstanceRow).on_conflict_do_nothing()
_ADD_STUDY = insert(StudyRow).values(planned=True).on_conflict_do_nothing()
_TOUCH_STUDY = update(StudyRow).where(StudyRow.uid == bindparam("study_uid"))


@dataclass(frozen=True)
class Transfers:
    """The studies that senders have not finished with."""

    mid_object: set[str]
    open: set[str]
    """Those of the last object on each association that is still open, unless it was an X-ray."""


@dataclass(eq=False)
class Sender:
    """What the spool remembers of one association."""

    partial: Path | None = None
    """The file that it is writing."""
    study_uid: str | None = None
    is_whole: bool = False
    """Its last object was an X-ray."""
    listed: str | None = None
    """The listing of its last object."""
    audited: set[tuple[str, str]] = field(default_factory=set)
    """The studies that it has sent, each with its patient ID."""


class Spool:
    """Files lie at `spool/STUDY/CONTENT.dcm`. Both are hashes, so no header text is a path."""

    def __init__(self, ledger: Ledger, title: str) -> None:
        self._ledger, self._root, self.title = ledger, ledger.data_dir, title
        self.incoming = Incoming(ledger)
        self._lock, self._senders = threading.Lock(), set[Sender]()
        self._recover()

    def _recover(self) -> None:
        """Make good what a power cut took: a file's name in the spool, or its ledger entry."""
        senders = defaultdict[str, Sender](Sender)
        for path, receipt in self.incoming.left_over():
            instance = read_instance(path)
            file = self._link(instance, receipt)
            entered = select(InstanceRow.id).filter_by(file=str(file))
            with self._ledger.reading() as session:
                row = session.scalar(entered.where(InstanceRow.received_at >= receipt.at))
            if row is None:
                self._enter(instance, file, receipt, senders[receipt.calling])
            self.incoming.entered(path, self._root / file.parent)

    def expect(self, sender: Sender) -> None:
        """An association has begun to send."""
        with self._lock:
            self._senders.add(sender)

    def forget(self, sender: Sender) -> None:
        """That association is over."""
        with self._lock:
            self._senders.discard(sender)

    def transfers(self) -> Transfers:
        """What is arriving now."""
        with self._lock:
            senders = [replace(sender) for sender in self._senders]
        mid_object = set()
        for partial in filter(None, (sender.partial for sender in senders)):
            with contextlib.suppress(Refusal, ValueError):  # its header has not come, or it is over
                mid_object.add(read_instance(partial).study_uid)
        return Transfers(
            mid_object, {s.study_uid for s in senders if s.study_uid and not s.is_whole}
        )

    def add(self, instance: Instance, receipt: Receipt, sender: Sender) -> bool:
        """Take in a file that is safe where it lies. Gives whether it adds to a volume.

        Nothing is flushed here. The file's first name is deleted once `incoming` has settled.
        """
        with self._lock:
            sender.study_uid, sender.is_whole = instance.study_uid, _is_xray(instance)
        file = self._link(instance, receipt)
        is_new = self._enter(instance, file, receipt, sender)
        self.incoming.entered(instance.path, self._root / file.parent)
        return is_new

    def _link(self, instance: Instance, receipt: Receipt) -> Path:
        file = study_folder(instance.study_uid) / f"{receipt.content[:32]}.dcm"
        target = self._root / file
        target.parent.mkdir(exist_ok=True)
        try:
            os.link(instance.path, target)
        except FileExistsError:  # a copy takes the place of a file that may have rotted
            if not target.samefile(instance.path):
                os.link(instance.path, draft := self.incoming.folder / uuid.uuid4().hex)
                draft.replace(target)
        return file

    def _enter(self, instance: Instance, file: Path, receipt: Receipt, sender: Sender) -> bool:
        listing, whose = listing_of(instance), (instance.study_uid, instance.tags.text("PatientID"))
        row = entry_of(instance, file, listing)
        row |= {"calling": receipt.calling, "called": receipt.called, "received_at": receipt.at}
        is_listed, is_xray = listing and listing["key"] == sender.listed, _is_xray(instance)
        with self._ledger.writing(flushed=False) as connection:
            if listing and not is_listed:
                connection.execute(ADD_LISTING, listing)
            if instance.study_uid and not is_listed:
                connection.execute(ADD_LABEL, label_of(instance.study_uid, instance.tags.text))
            if whose not in sender.audited:
                _begin_study(connection, *whose, receipt, is_xray)
            is_new = _add_row(connection, row, is_xray)
        sender.listed = row["listing"]
        sender.audited.add(whose)
        return is_new

    def sweep(self) -> None:
        """Flush what has been added, for all senders at once."""
        if not self._senders:
            self.incoming.drop_spares()
        self.incoming.settle()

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
            folder = self._root / study_folder(study_uid)
            is_open = any(sender.study_uid == study_uid for sender in self._senders)
            yield None if is_open or self.incoming.has_unsettled(folder) else folder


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
        return hash_of(path).startswith(path.stem)
    except OSError:
        return False


def study_folder(study_uid: str) -> Path:
    """A study's folder within the data folder."""
    return Path("spool", hashlib.sha256(study_uid.encode()).hexdigest()[:32])


def _is_xray(instance: Instance) -> bool:
    return is_projection(instance.frames[0])


def _begin_study(
    connection: Connection, study_uid: str, patient_id: str, receipt: Receipt, is_xray: bool
) -> None:
    """For the first object that an association sends of a study."""
    entry = {"event": "received", "actor": receipt.calling, "at": receipt.at}
    connection.execute(
        insert(AuditRow), {**entry, "study_uid": study_uid, "patient_id": patient_id}
    )
    times = {"last_image_at": receipt.at, "last_heard_at": 0 if is_xray else receipt.at}
    connection.execute(_ADD_STUDY, {"uid": study_uid, **times})


def _add_row(connection: Connection, row: Mapping[str, object], is_xray: bool) -> bool:
    is_new = bool(execute_often(connection, _ADD_INSTANCE, row))
    if not is_new:
        same = InstanceRow.file == row["file"]
        # A version that a person set aside, and that comes again, is a new question.
        connection.execute(delete(InstanceRow).where(same, InstanceRow.skipped == SET_ASIDE))
        is_new = bool(execute_often(connection, _ADD_INSTANCE, row))
        connection.execute(update(InstanceRow).where(same).values(received_at=row["received_at"]))
    now, is_slice = time.time(), not (row["skipped"] or is_xray)
    news = {"study_uid": row["study_uid"], "touched_at": now}
    # A copy has its study planned again: that is how a failed job or a mended route is retried.
    news |= {} if row["skipped"] else {"last_image_at": now, "planned": False}
    execute_often(connection, _TOUCH_STUDY, news | ({"last_heard_at": now} if is_slice else {}))
    return is_new and is_slice
