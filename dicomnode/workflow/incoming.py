"""The folder in which a received file is safe after one flush, until its place in the spool is too.

Flushing a new file need not save its name. So files are made ahead, many for one flush of their
folder, and each keeps that first name until its second one and its ledger entry are on disk.
"""

import contextlib
import threading
import time
import uuid
from pathlib import Path

from dicomnode.workflow.disk import flush
from dicomnode.workflow.facts import note
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.receipts import Receipt, receipt_of

INCOMING = Path("spool", "incoming")
_FILES_AHEAD = 32


class Incoming:
    """Shared by all senders."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self.folder = ledger, ledger.data_dir / INCOMING
        self.folder.mkdir(parents=True, exist_ok=True)
        flush(self.folder.parent)
        flush(ledger.data_dir)
        self._spare: list[Path] = []
        self._unsettled: dict[Path, Path] = {}
        """For each first name, the folder that has the second."""
        self._making, self._settling = threading.Lock(), threading.Lock()

    def left_over(self) -> list[tuple[Path, Receipt]]:
        """At start-up: the whole files, in order of arrival. The rest were never acknowledged."""
        whole = []
        for path in list(self.folder.iterdir()):
            if receipt := receipt_of(path):
                flush(path)  # the node may have been killed just before it did that
                whole.append((path, receipt))
            else:
                path.unlink()
        return sorted(whole, key=lambda one: one[1].at)

    def take(self) -> Path:
        """An empty file whose name is on disk."""
        with self._making:
            if not self._spare:
                paths = [self.folder / uuid.uuid4().hex for _ in range(_FILES_AHEAD)]
                for path in paths:
                    path.touch(exist_ok=False)
                flush(self.folder)
                self._spare = paths
            return self._spare.pop()

    def drop_spares(self) -> None:
        """While nobody is sending."""
        with self._making:
            while self._spare:
                self._spare.pop().unlink(missing_ok=True)

    def entered(self, path: Path, folder: Path) -> None:
        """A file now has a name in that folder too, and is in the ledger. Neither is flushed."""
        self._unsettled[path] = folder

    def has_unsettled(self, folder: Path) -> bool:
        """Whether a restart would put files in that folder, even if it had been deleted."""
        return folder in self._unsettled.copy().values()

    def settle(self) -> None:
        """Flush the second names and the ledger, and then let go of the first names."""
        with self._settling:
            if not (files := self._unsettled.copy()):
                return
            for folder in {*files.values(), self.folder.parent}:
                with contextlib.suppress(FileNotFoundError):  # somebody has deleted it
                    flush(folder)
            with self._ledger.transaction() as session:  # any write flushes all before it
                note(session, "spool", settled_at=time.time())
            for path in files:
                path.unlink(missing_ok=True)
            flush(self.folder)
            for path in files:
                del self._unsettled[path]
