"""One association's objects on their way to disk."""

import contextlib
import errno
import hashlib
import os
import time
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
from dicomnode.workflow.receipts import Receipt, hash_of
from dicomnode.workflow.spool import Sender, Spool

_WORTH_STARTING_BYTES = 2**16


class _Receiver(ABC):
    """A `network.storage.Inbox` that writes each file in a folder, until it is whole."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None
        self._file: BinaryIO | None = None
        self._is_begun = False
        self._last: Instance | None = None

    def write(self, data: bytes | memoryview) -> None:
        """Take the next bytes of a file."""
        file = self._file or self._open()
        if not self._is_begun:
            self._begin()
        file.write(data)
        file.flush()
        if len(data) >= _WORTH_STARTING_BYTES:
            # This starts the write to disk, which then overlaps hashing and reading the header.
            os.posix_fadvise(file.fileno(), file.tell() - len(data), 0, os.POSIX_FADV_DONTNEED)

    def _new_path(self) -> Path:
        return self._folder / uuid.uuid4().hex

    def _open(self) -> BinaryIO:
        self._path = self._path or self._new_path()
        self._file = self._path.open("wb")
        return self._file

    def _begin(self) -> None:
        if not has_room(self._folder):
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        self._is_begun = True

    def keep(self, originator: Originator | None = None) -> str | None:
        """Return once the file is safe, with its damage if it has any."""
        assert self._path
        instance = read_instance(self._path, like=self._last)
        _check_uids(instance)
        self._last = instance
        self._put(instance, originator)
        return instance.damage

    @abstractmethod
    def _put(self, instance: Instance, originator: Originator | None) -> None:
        """Flush a file, and give it its place."""

    def prepare(self) -> None:
        """Open the next file while the sender reads it."""
        self._discard()
        with contextlib.suppress(OSError):  # `write` tries again, and its error is answered
            self._open()

    def _discard(self) -> None:
        file, path = self._file, self._path
        self._file, self._path, self._is_begun = None, None, False
        with contextlib.suppress(OSError):  # closing fails again where writing has
            if file:
                file.close()
        with contextlib.suppress(OSError):
            if path:
                path.unlink()

    def close(self) -> None:
        """The association is over."""
        self._discard()


class Intake(_Receiver):
    """Into the spool, but for what `claims` takes. `notice` is told each new image's series."""

    def __init__(
        self, spool: Spool, calling: str, notice: Callable[[str], None], claims: Claims | None
    ) -> None:
        super().__init__(spool.incoming.folder)
        self._spool, self._calling, self._notice, self._claims = spool, calling, notice, claims
        self._hash, self._sender = hashlib.sha256(), Sender()

    def _new_path(self) -> Path:
        self._spool.expect(self._sender)
        return self._spool.incoming.take()

    def _begin(self) -> None:
        self._hash, self._sender.partial = hashlib.sha256(), self._path
        super()._begin()

    def write(self, data: bytes | memoryview) -> None:
        """A file is named by its bytes."""
        super().write(data)
        self._hash.update(data)

    def adopt(self, path: Path) -> None:
        """Take a file that is safe on the same disk, and that a restart would offer again."""
        self._spool.expect(self._sender)
        self._last = read_instance(path, like=self._last)
        self._add(self._last, self._receipt(hash_of(path)))

    def _put(self, instance: Instance, originator: Originator | None) -> None:
        # What is claimed gets no receipt, since a restart puts any file with one in the spool.
        if self._claims and self._claims.take(instance, self._calling, originator):
            return
        assert self._file
        receipt = self._receipt(self._hash.hexdigest())
        os.pwrite(self._file.fileno(), receipt.preamble(), 0)
        os.fdatasync(self._file.fileno())
        # The next file then reuses these pages, which is faster than growing the page cache.
        os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._add(instance, receipt)
        self._path = self._sender.partial = None  # it is the spool's now

    def _receipt(self, content: str) -> Receipt:
        return Receipt(content, time.time(), self._calling, self._spool.title)

    def _add(self, instance: Instance, receipt: Receipt) -> None:
        if self._spool.add(instance, receipt, self._sender):
            self._notice(instance.series_uid)

    def close(self) -> None:
        """The association is over."""
        super().close()
        self._spool.forget(self._sender)


class Staging(_Receiver):
    """Into the folder of one series that is being retrieved."""

    def __init__(self, folder: Path, series_uid: str) -> None:
        super().__init__(folder)
        self._series_uid = series_uid

    def _put(self, instance: Instance, originator: Originator | None) -> None:
        if instance.series_uid != self._series_uid:
            raise Refusal("is of another series than was asked for")
        stage(instance, self._folder)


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
