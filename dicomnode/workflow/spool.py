"""Received objects on disk, byte for byte as they came."""

import hashlib
import os
import shutil
import time
import uuid
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.orm import Session

from dicomnode.imaging.files import why_skipped, without_copies
from dicomnode.imaging.instances import Instance, read_instance
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.tables import InstanceRow, JobRow, StudyRow

_ADD_INSTANCE = insert(InstanceRow).on_conflict_do_nothing()


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Spool:
    """Files lie at `spool/STUDY/CONTENT.dcm`. Both are hashes, so no header text is a path."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._root = ledger, ledger.data_dir
        self._incoming = self._root / "spool" / "incoming"
        shutil.rmtree(self._incoming, ignore_errors=True)  # never acknowledged
        self._incoming.mkdir(parents=True)
        flush(self._root)

    def store(self, data: bytes, calling: str, called: str) -> Instance | None:
        """Put an object on disk and in the ledger. Returns it if it is an image that is new."""
        partial = self._incoming / uuid.uuid4().hex
        try:
            partial.write_bytes(data)
            instance = read_instance(partial)
            file = Path("spool", _hash(instance.study_uid.encode()), f"{_hash(data)}.dcm")
            flush(partial)
            folder = (self._root / file).parent
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                flush(folder.parent)
            partial.replace(self._root / file)
            flush(folder)
        finally:
            partial.unlink(missing_ok=True)
        now, skipped = time.time(), why_skipped(instance)
        row = {
            "file": str(file), "uid": instance.uid, "series_uid": instance.series_uid,
            "study_uid": instance.study_uid, "calling": calling, "called": called,
            "skipped": skipped, "received_at": now,
        }  # fmt: skip
        with self._ledger.transaction() as session:
            is_new = session.connection().execute(_ADD_INSTANCE, row).rowcount
            if skipped:
                return None
            study = session.get(StudyRow, instance.study_uid) or StudyRow(uid=instance.study_uid)
            session.add(study)
            # Sending again is how a scanner retries.
            if is_new or _has_failed_job(session, study.uid):
                study.last_image_at, study.planned = now, False
            study.last_heard_at = now
        return instance if is_new else None

    def images_of(self, study_uid: str) -> list[Instance]:
        """A study's images, each once, with the header that was sent last."""
        with self._ledger.transaction() as session:
            wanted = (
                select(InstanceRow)
                .filter_by(study_uid=study_uid, skipped=None)
                .order_by(InstanceRow.id.desc())
            )
            rows = session.scalars(wanted).all()
        images: list[Instance] = []
        for row in rows:
            instance = read_instance(self._root / row.file, like=images[-1] if images else None)
            titles = {"CallingAETitle": row.calling, "CalledAETitle": row.called}
            images.append(replace(instance, name=row.uid, received=titles))
        return without_copies(images, first_corrects=True)[0]


def _has_failed_job(session: Session, study_uid: str) -> bool:
    failed = select(JobRow.id).filter_by(study_uid=study_uid, state="failed", outcome=None)
    return session.scalars(failed).first() is not None


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
