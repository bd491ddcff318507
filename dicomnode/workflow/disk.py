"""The data folder: private, with one node in it, and with room to finish what was begun."""

import errno
import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from dicomnode.errors import UsageError

_RESERVE_BYTES = 2**29
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def free_gb(folder: Path) -> float:
    """The room left on a folder's disk."""
    return shutil.disk_usage(folder).free / 2**30


def has_room(folder: Path) -> bool:
    """Whether to take another image. The last of the disk is kept for results and the ledger."""
    usage = shutil.disk_usage(folder)
    return usage.free > min(_RESERVE_BYTES, usage.total // 20)


def make_private(data_dir: Path, file: Path) -> None:
    """Make the folder, and close it to other users. `file` is named in errors."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if data_dir.stat().st_mode & 0o077:
            data_dir.chmod(0o700)
        (data_dir / "lock").touch()
    except OSError as error:
        raise UsageError(
            f"{file}: node.data_dir: {data_dir}: {error.strerror}. Choose a folder of your own."
        ) from None


def check_hard_links(folder: Path) -> None:
    """The spool gives each file a second name. Other faults, such as a full disk, may pass."""
    try:
        with tempfile.TemporaryDirectory(dir=folder) as trial:
            Path(trial, "first").touch()
            os.link(Path(trial, "first"), Path(trial, "second"))
    except OSError as error:
        if error.errno in _NO_LINKS:
            raise UsageError(
                f"The file system of {folder} has no hard links, so no image can be stored. "
                "Put node.data_dir on one that has, such as ext4 or XFS."
            ) from None


@contextmanager
def locked(path: Path, if_taken: Exception) -> Iterator[None]:
    """Hold a file or folder against every other process and thread."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        for pause_seconds in (0.05, 0.2, None):  # `is_locked` takes it for an instant
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if pause_seconds is None:
                    raise if_taken from None
                time.sleep(pause_seconds)
        yield
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    """Whether something holds it."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        finally:
            os.close(descriptor)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def only_node_in(data_dir: Path, file: Path) -> AbstractContextManager[None]:
    """Make the folder, and lock it."""
    make_private(data_dir, file)
    taken = UsageError(f"Another node is using {data_dir}. Stop it, or change node.data_dir.")
    return locked(data_dir / "lock", taken)


def is_in_use(data_dir: Path) -> bool:
    """Whether a node holds the folder."""
    return is_locked(data_dir / "lock")
