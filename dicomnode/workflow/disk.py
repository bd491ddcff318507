"""The data folder: private, with one node in it, and with room to finish what was begun."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dicomnode.errors import UsageError

_RESERVE_BYTES = 2**29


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


@contextmanager
def only_node_in(data_dir: Path, file: Path) -> Iterator[None]:
    """Make the folder, close it to other users, and lock it. `file` is named in errors."""
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if data_dir.stat().st_mode & 0o077:
            data_dir.chmod(0o700)
        lock = (data_dir / "lock").open("w")
    except OSError as error:
        raise UsageError(
            f"{file}: node.data_dir: {data_dir}: {error.strerror}. Choose a folder of your own."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"Another node is using {data_dir}. Stop it, or change node.data_dir."
            ) from None
        yield


def is_in_use(data_dir: Path) -> bool:
    """Whether a node holds the folder."""
    try:
        with (data_dir / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
