"""Keeps the objects of our own C-MOVEs, which come to the listener like any other, off the routes.

A claim is a folder named for a series, locked by the process that waits for it.
"""

import contextlib
import errno
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicomnode.config import NodeSettings
from dicomnode.errors import Refusal
from dicomnode.imaging.instances import Instance
from dicomnode.network.calling import Unreachable
from dicomnode.network.dimse_archive import MOVE_ID
from dicomnode.network.storage import Originator
from dicomnode.workflow.disk import flush, is_locked, locked

_SOURCE = "source"
_LONGEST_SECONDS = 86_400


def stage(instance: Instance, folder: Path) -> None:
    """Move a retrieved file to its series' folder. One that is damaged counts as missing."""
    if instance.damage:
        raise Refusal(instance.damage)
    flush(instance.path)
    instance.path.replace(folder / f"{instance.uid}.dcm")


def delete_stale(root: Path) -> None:
    """Delete what has lain untouched in a folder for a day."""
    for path in root.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _LONGEST_SECONDS and not is_locked(path):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


@dataclass
class Claim:
    """`folder` is where the objects appear."""

    folder: Path
    is_inherited: bool
    """An earlier retrieve left it standing."""
    is_settled: bool = False
    """Set by its holder, once no C-MOVE of its own can send any more."""


class Claims:
    """Those of one data folder."""

    def __init__(self, node: NodeSettings) -> None:
        self.root, self._ours = node.data_dir / "claims", (node.ae_title, MOVE_ID)
        self._frank = node.data_dir / "originators"
        """A file for each peer that has been seen to say which C-MOVE an object answers."""
        for folder in (self.root, self._frank):
            folder.mkdir(exist_ok=True)

    @contextmanager
    def on(self, series_uid: str, source: str) -> Iterator[Claim]:
        """Wait for a series from the AE `source`. The claim stays while objects may still come."""
        folder = self.root / series_uid
        claim = Claim(folder, is_inherited=folder.exists())
        folder.mkdir(exist_ok=True)
        with locked(folder, Unreachable("is already sending this series to another retrieve")):
            (folder / _SOURCE).write_text(source)
            yield claim
            if self._mark_of(source).exists() or (claim.is_settled and not claim.is_inherited):
                shutil.rmtree(folder, ignore_errors=True)

    def _mark_of(self, source: str) -> Path:
        return self._frank / f"_{source.encode().hex()}"

    def take(self, instance: Instance, calling: str, originator: Originator | None) -> bool:
        """Take an object that a C-MOVE of ours has brought. One that may have is put off."""
        folder, is_ours = self.root / (instance.series_uid or "none"), originator == self._ours
        try:
            source = (folder / _SOURCE).read_text()
        except FileNotFoundError:
            source = None
        if source is not None:
            if is_ours:
                self._mark_of(source).touch()
            elif self._mark_of(source).exists():
                return False
            if (is_ours or calling == source) and is_locked(folder):
                stage(instance, folder)
                return True
        if is_ours:
            raise Refusal("answers no retrieve that is under way")
        if source is not None:
            raise OSError(errno.EAGAIN, "a C-MOVE may be sending its series")
        return False

    def sweep(self) -> None:
        """A C-MOVE that was broken off a day ago sends no more."""
        delete_stale(self.root)
