"""One association's objects on their way to disk."""

import contextlib
import errno
import hashlib
import os
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Instance, is_uid, read_instance
from dicomnode.network.storage import Originator
from dicomnode.workflow.claims import Claims, stage
from dicomnode.workflow.disk import has_room
from dicomnode.workflow.spool import Spool


class _Receiver(ABC):
    """A `network.storage.Inbox` that writes each file in a folder, until it is whole."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / uuid.uuid4().hex
        self._file: BinaryIO | None = None
        self._last: Instance | None = None

    def write(self, data: bytes | memoryview) -> None:
        """Take the next bytes of a file."""
        self._file = self._file or self._path.open("wb")
        if self._file.tell() == 0 and not has_room(self._path.parent):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self._file.write(data)
        self._file.flush()

    def keep(self, originator: Originator | None = None) -> str | None:
        """Return once the file is safe, with its damage if it has any."""
        assert self._file
        # This starts the write to disk, which then overlaps reading the header.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        instance = read_instance(self._path, like=self._last)
        _check_uids(instance)
        os.fsync(self._file.fileno())
        self._file.close()
        self._file, self._last = None, instance
        self._put(instance, originator)
        return instance.damage

    @abstractmethod
    def _put(self, instance: Instance, originator: Originator | None) -> None:
        """Move a flushed file to its place."""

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


class Intake(_Receiver):
    """Into the spool, but for what `claims` takes. `notice` is told each new image's series."""

    def __init__(
        self, spool: Spool, calling: str, notice: Callable[[str], None], claims: Claims | None
    ) -> None:
        super().__init__(spool.incoming)
        self._spool, self._calling, self._notice, self._claims = spool, calling, notice, claims
        self._hash = hashlib.sha256()
        self._audited: set[tuple[str, str]] = set()
        self._listed: str | None = None

    def write(self, data: bytes | memoryview) -> None:
        """A file is named by its bytes."""
        if not self._file or self._file.tell() == 0:
            self._hash = hashlib.sha256()
            if self._last is None:
                self._spool.expect(self._path, None)
        super().write(data)
        self._hash.update(data)

    def adopt(self, path: Path) -> None:
        """Take a file that is already safe on the same disk, which needs no more room."""
        with path.open("rb") as file:
            self._hash = hashlib.file_digest(file, "sha256")
        os.link(path, self._path)
        self._last = read_instance(self._path, like=self._last)
        self._put(self._last, None)
        self._discard()  # renaming it onto itself, after a crash, leaves it
        path.unlink()

    def _put(self, instance: Instance, originator: Originator | None) -> None:
        if self._claims and self._claims.take(instance, self._calling, originator):
            return
        whose = (instance.study_uid, instance.tags.text("PatientID"))
        listed, self._listed = self._listed, None
        is_new, self._listed = self._spool.add(
            instance, self._hash.hexdigest(), self._calling, whose not in self._audited, listed
        )
        if is_new:
            self._notice(instance.series_uid)
        self._audited.add(whose)

    def close(self) -> None:
        """The association is over."""
        super().close()
        self._spool.forget(self._path)


class Staging(_Receiver):
    """Into the folder of one series that is being retrieved."""

    def __init__(self, folder: Path, series_uid: str) -> None:
        super().__init__(folder)
        self._series_uid = series_uid

    def _put(self, instance: Instance, originator: Originator | None) -> None:
        if instance.series_uid != self._series_uid:
            raise Refusal("is of another series than was asked for")
        stage(instance, self._path.parent)


class ClaimsOnly(_Receiver):
    """While no node runs: takes what a C-MOVE brings, and has other senders try later."""

    def __init__(self, claims: Claims, calling: str) -> None:
        super().__init__(claims.root)
        self._claims, self._calling = claims, calling

    def _put(self, instance: Instance, originator: Originator | None) -> None:
        if not self._claims.take(instance, self._calling, originator):
            raise OSError(errno.EAGAIN, "the node is not running")


def _check_uids(instance: Instance) -> None:
    """An image must name its series and study; other objects may have none."""
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        value = instance.tags.text(keyword)
        if not is_uid(value) and (value or instance.is_image or keyword == "SOPInstanceUID"):
            raise Refusal(f"has {'a malformed' if value else 'no'} {keyword}")
