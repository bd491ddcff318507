"""Sorts files into batches that can be planned apart, so that memory holds one at a time."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePath

from dicomnode.errors import Refusal
from dicomnode.imaging.files import (
    NOT_PLAIN,
    Found,
    Named,
    Rename,
    files_under,
    is_nifti,
    printable,
    read_files,
    why_skipped,
)
from dicomnode.imaging.instances import NOT_DICOM, Instance, read_instance
from dicomnode.worker.discovery import Declaration

_TABLE = """
CREATE TABLE files (kind, batch, needs_prior, folder, path, name, reason);
CREATE INDEX by_batch ON files (batch, kind);
CREATE INDEX by_folder ON files (folder, kind);
"""
_STRAYS = """
UPDATE files SET batch = 'folder ' || folder
WHERE kind = 'damaged' AND folder NOT IN (SELECT folder FROM files WHERE kind = 'image')
"""
_IN_NEED = "(SELECT batch FROM files WHERE needs_prior)"
_NIFTI_AS_PRIOR = f"UPDATE files SET batch = {_IN_NEED} WHERE kind = 'NIfTI'"
_OWN_PRIORS = f"NOT needs_prior AND batch IN {_IN_NEED}"
_DAMAGED_BESIDE = """
SELECT path, name, reason,
    (SELECT count(DISTINCT batch) FROM files WHERE folder = own.folder AND kind = 'image')
FROM files AS own
WHERE kind = 'damaged' AND folder IN (SELECT folder FROM files WHERE batch = ? AND kind = 'image')
"""
_SKIPPED_SHOWN = 3


class Index:
    """A batch is a study, or a patient if the pipeline takes a prior. It is kept on disk."""

    def __init__(self, pipeline: Declaration, scratch: Path, rename: Rename) -> None:
        self._pipeline, self._scratch, self._rename = pipeline, scratch, rename
        self._first_input = next(iter(pipeline.inputs.values()))
        self._db = sqlite3.connect("")  # a private file, which goes with the connection
        self._db.executescript(_TABLE)
        self._last: Instance | None = None

    def close(self) -> None:
        """Forget the files."""
        self._db.close()

    def add(
        self, paths: Sequence[Path], watch: Callable[[Iterable[Named]], Iterable[Named]]
    ) -> None:
        """Read every header under the paths, once."""
        unopened: list[tuple[str, str]] = []
        named = set(paths)
        for path, name in watch(files_named_apart(paths, self._scratch, unopened)):
            self._enter(path, self._rename(name), was_named=path in named)
        for name, reason in unopened:
            name = self._rename(name)
            batch = None if reason == NOT_PLAIN else f"unopened {name}"
            self._insert("unopened", batch, Path(), name, reason)
        self._db.execute(_STRAYS)
        if self._count("kind = 'image'"):  # a NIfTI beside DICOM is a conversion or a mask
            self._db.execute("DELETE FROM files WHERE kind = 'stray NIfTI'")
        if self._count("needs_prior") == 1:  # NIfTI names no patient, so it is that one's prior
            self._db.execute(_NIFTI_AS_PRIOR)
        if self._count("kind = 'image'") == 1 or self._is_a_mismatched_pair():
            self._db.execute("UPDATE files SET batch = 'all' WHERE batch IS NOT NULL")

    def _is_a_mismatched_pair(self) -> bool:
        """One patient's image, and another's as its only prior: a job that says how they differ."""
        patients, in_need = self._count("kind = 'image'"), self._count("needs_prior")
        return (patients, in_need) == (2, 1) and not self._count(_OWN_PRIORS)

    def _enter(self, path: Path, name: str, was_named: bool) -> None:
        if is_nifti(name):
            self._insert("NIfTI" if was_named else "stray NIfTI", "NIfTI", path, name)
            return
        try:
            image = self._last = read_instance(path, name, self._last)
        except Refusal as refusal:
            kind = "other" if str(refusal) == NOT_DICOM else "damaged"
            self._insert(kind, None, path, name, str(refusal))
            return
        if reason := why_skipped(image):
            self._insert("damaged" if reason == image.damage else "other", None, path, name, reason)
            return
        patient = image.tags.text("PatientID")
        batch = f"patient {patient}" if self._pipeline.prior else f"study {image.study_uid}"
        is_later = image.tags.text("Modality").upper() in self._first_input.modalities
        self._insert("image", batch, path, name, None, bool(self._pipeline.prior) and is_later)

    def _insert(
        self,
        kind: str,
        batch: str | None,
        path: Path,
        name: str,
        reason: str | None = None,
        needs_prior: bool = False,
    ) -> None:
        folder = str(PurePath(name).parent)
        row = kind, batch, needs_prior, folder, os.fsencode(path), name, reason
        self._db.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def _count(self, condition: str) -> int:
        query = f"SELECT count(DISTINCT batch) FROM files WHERE {condition}"
        return int(self._db.execute(query).fetchone()[0])

    def __len__(self) -> int:
        return max(self._count("true"), 1)

    def batches(self) -> Iterator[Found]:
        """In the order of their first files. With none, one that says what was there."""
        order = "SELECT batch FROM files WHERE batch IS NOT NULL GROUP BY batch ORDER BY min(rowid)"
        for (batch,) in self._db.execute(order):
            yield self._read(batch)
        if not self._count("true"):
            rows = self._db.execute("SELECT name, reason FROM files LIMIT ?", [_SKIPPED_SHOWN])
            yield Found(skipped=rows.fetchall())

    def _read(self, batch: str) -> Found:
        found, files = Found(), []
        own = "SELECT kind, path, name, reason FROM files WHERE batch = ? ORDER BY rowid"
        for kind, path, name, reason in self._db.execute(own, [batch]):
            if kind == "unopened":
                found.skipped.append((name, reason))
                found.unreadable += [f"{name} {reason}"] * (batch == "all")
            else:
                files.append((Path(os.fsdecode(path)), name))
        for path, name, reason, batches in self._db.execute(_DAMAGED_BESIDE, [batch]):
            if batches == 1:
                files.append((Path(os.fsdecode(path)), name))
            else:
                found.unreadable.append(f"{name} {reason}")
        return read_files(files, found, keep=[path for path, name in files if is_nifti(name)])


def files_named_apart(
    paths: Sequence[Path], scratch: Path, unopened: list[tuple[str, str]]
) -> Iterator[Named]:
    """With several paths, a name begins where they part, so that no two files share one."""
    folders = [path.absolute() if path.is_dir() else path.absolute().parent for path in paths]
    common = os.path.commonpath(folders)
    for path, folder in zip(paths, folders, strict=True):
        within, found = PurePath(printable(os.path.relpath(folder, common))), Found()
        for file, name in files_under(path, scratch, found):
            yield file, str(within / name)
        unopened += [(str(within / name), reason) for name, reason in found.skipped]
