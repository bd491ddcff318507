"""One association's objects on their way into the spool."""

import contextlib
import errno
import hashlib
import os
import uuid
from collections.abc import Callable
from typing import BinaryIO

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Instance, is_uid, read_instance
from dicomnode.workflow.disk import has_room
from dicomnode.workflow.spool import Spool


class Intake:
    """A `network.storage.Inbox`. `notice` is told the series of each image that is new."""

    def __init__(self, spool: Spool, calling: str, notice: Callable[[str], None]) -> None:
        self._spool, self._calling, self._notice = spool, calling, notice
        self._path = spool.incoming / uuid.uuid4().hex
        self._file: BinaryIO | None = None
        self._hash = hashlib.sha256()
        self._last: Instance | None = None
        self._audited: set[tuple[str, str]] = set()

    def write(self, data: bytes | memoryview) -> None:
        """Take the next bytes of a file."""
        self._file = self._file or self._path.open("wb")
        if self._file.tell() == 0:
            if not has_room(self._spool.incoming):
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            self._hash = hashlib.sha256()
            if self._last is None:
                self._spool.expect(self._path, None)
        self._file.write(data)
        self._file.flush()
        self._hash.update(data)

    def keep(self) -> str | None:
        """Return once the file is on disk and in the ledger, with its damage if it has any."""
        assert self._file
        # This starts the write to disk, which then overlaps reading the header.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        instance = read_instance(self._path, like=self._last)
        _check_uids(instance)
        os.fsync(self._file.fileno())
        self._file.close()
        self._file, self._last = None, instance
        whose = (instance.study_uid, instance.tags.text("PatientID"))
        is_first = whose not in self._audited
        if self._spool.add(instance, self._hash.hexdigest(), self._calling, is_first):
            self._notice(instance.series_uid)
        self._audited.add(whose)
        return instance.damage

    def prepare(self) -> None:
        """Create the next file while the sender reads it, which can save a millisecond."""
        self._discard()
        with contextlib.suppress(OSError):  # `write` tries again, and its error is answered
            self._file = self._path.open("wb")

    def _discard(self) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(OSError):  # closing fails again where writing has
            if file:
                file.close()
        with contextlib.suppress(OSError):
            self._path.unlink()

    def close(self) -> None:
        """The association is over."""
        self._discard()
        self._spool.forget(self._path)


def _check_uids(instance: Instance) -> None:
    """An image must name its series and study; other objects may have none."""
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        value = instance.tags.text(keyword)
        if not is_uid(value) and (value or instance.is_image or keyword == "SOPInstanceUID"):
            raise Refusal(f"has {'a malformed' if value else 'no'} {keyword}")
