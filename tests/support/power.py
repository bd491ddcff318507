"""What a power cut may leave of a data folder, by no more than POSIX promises."""

import os
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dicomnode.workflow.ledger import LEDGER_FILE


@dataclass(frozen=True)
class Remains:
    """Each folder's names and each file's bytes, by inode, and the ledger."""

    root: int
    names: dict[int, dict[str, tuple[int, bool]]]
    contents: dict[int, bytes]
    ledger: bytes

    def lay_out(self, target):
        self._lay_out(self.root, target, {})
        (target / LEDGER_FILE).write_bytes(self.ledger)
        return target

    def _lay_out(self, inode, folder, made):
        folder.mkdir()
        for name, (inner, is_folder) in self.names.get(inode, {}).items():
            if is_folder:
                self._lay_out(inner, folder / name, made)
            elif inner in made:
                os.link(made[inner], folder / name)
            else:
                made[inner] = folder / name
                made[inner].write_bytes(self.contents.get(inner, b""))


class Disk:
    """Notes what each flush saves: a file's bytes, or a folder's names, and nothing else."""

    def __init__(self, ledger, monkeypatch, on_flush=lambda: None):
        self._root, self._on_flush = ledger.data_dir, on_flush
        self._names, self._contents, self._ledger = {}, {}, self._ledger_now()
        self._writing = ledger.writing
        monkeypatch.setattr(os, "fsync", self._flush)
        monkeypatch.setattr(os, "fdatasync", self._flush)
        monkeypatch.setattr(ledger, "writing", self._write)

    def after_a_cut(self):
        """Unflushed bytes are lost. Unflushed names, and unflushed entries, may or may not be."""
        folders = [self._root, *(path for path in self._root.rglob("*") if path.is_dir())]
        latest = {folder.stat().st_ino: _names_in(folder) for folder in folders}
        return [
            Remains(self._root.stat().st_ino, dict(names), dict(self._contents), ledger)
            for names in (self._names, latest)
            for ledger in (self._ledger, self._ledger_now())
        ]

    def _flush(self, descriptor):
        path = Path(f"/proc/self/fd/{descriptor}").resolve()
        if not path.is_relative_to(self._root.resolve()):
            return
        if path.is_dir():
            self._names[path.stat().st_ino] = _names_in(path)
        else:
            self._contents[path.stat().st_ino] = path.read_bytes()
        self._on_flush()

    @contextmanager
    def _write(self, flushed=True):
        with self._writing(flushed) as connection:
            yield connection
        if flushed:
            self._ledger = self._ledger_now()
            self._on_flush()

    def _ledger_now(self):
        with closing(sqlite3.connect(self._root / LEDGER_FILE)) as connection:
            return connection.serialize()


def _names_in(folder):
    entries = (entry for entry in os.scandir(folder) if not entry.name.startswith(LEDGER_FILE))
    return {entry.name: (entry.inode(), entry.is_dir()) for entry in entries}
