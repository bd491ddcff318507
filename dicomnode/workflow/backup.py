"""A copy of the data folder as it was at one moment, taken while the node runs."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from dicomnode.errors import UsageError
from dicomnode.workflow.disk import flush, is_in_use, is_locked, locked, only_node_in
from dicomnode.workflow.incoming import INCOMING
from dicomnode.workflow.ledger import LEDGER_FILE, Ledger, existing_ledger, explained, job_folder
from dicomnode.workflow.spool import is_as_received, study_folder
from dicomnode.workflow.tables import APART, InstanceRow, JobRow, StudyRow

_LOCK, _DRAFT = "backup.lock", "unfinished"
_RECEIVED = select(InstanceRow.file).filter_by(job_id=None).execution_options(yield_per=1000)


def is_being_copied(data_dir: Path) -> bool:
    """Retention asks within its transaction, and then deletes nothing."""
    return is_locked(data_dir / _LOCK)


def back_up(data_dir: Path, target: Path) -> int:
    """Gives the number of received images that are missing or damaged."""
    with existing_ledger(data_dir) as ledger:
        if ledger is None:
            raise UsageError(f"No node has run in {data_dir}, so there is nothing to back up.")
        if target.resolve().is_relative_to(data_dir.resolve()):
            raise UsageError(f"Choose a folder outside {data_dir}.")
        (data_dir / _LOCK).touch()
        with locked(data_dir / _LOCK, UsageError("Another back-up is under way.")):
            with ledger.writing():  # a deletion that began before the lock has now ended
                pass
            return _copy(data_dir, target)


def restore(source: Path, data_dir: Path, file: Path) -> int:
    """As `back_up`, into a data folder that has no ledger. `file` is named in errors."""
    if not (source / LEDGER_FILE).is_file():
        raise UsageError(f"{source} is no back-up, or one that was not finished.")
    with only_node_in(data_dir, file):
        if any(data_dir.glob(f"{LEDGER_FILE}*")):
            raise UsageError(f"{data_dir} holds a node's data. Move it away first.")
        return _copy_into(source, data_dir, is_still=not (source / f"{LEDGER_FILE}-wal").exists())


def _copy(source: Path, target: Path) -> int:
    with explained(target):
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(target.iterdir()):
            raise UsageError(f"{target} is not empty. Give each back-up a new folder.")
        target.chmod(0o700)
    return _copy_into(source, target)


def _copy_into(source: Path, target: Path, is_still: bool = False) -> int:
    """The ledger is read first and appears last. What it names was on disk before it said so."""
    draft = target / _DRAFT
    with explained(target):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        _snapshot(source / LEDGER_FILE, draft / LEDGER_FILE, is_still)
        with closing(Ledger(draft)) as ledger, ledger.reading() as session:
            for file in _others(session, source):
                _copy_file(file, source, target)
            lost = 0
            for file in map(Path, session.scalars(_RECEIVED)):
                with suppress(FileNotFoundError):
                    _copy_file(file, source, target)
                lost += not is_as_received(target / file)
        for path in target.rglob("*"):
            flush(path)
        (draft / LEDGER_FILE).rename(target / LEDGER_FILE)
        shutil.rmtree(draft)
        flush(target)
    return lost


def _snapshot(source: Path, target: Path, is_still: bool) -> None:
    """Unless told that nothing changes it, SQLite can't read a ledger in a read-only folder."""
    uri = f"{source.absolute().as_uri()}?immutable={is_still:d}"
    try:
        with (
            closing(sqlite3.connect(uri, uri=True)) as live,
            closing(sqlite3.connect(target)) as copy,
        ):
            live.backup(copy)
            verdict = copy.execute("PRAGMA quick_check").fetchone()[0]
    except sqlite3.Error as error:
        verdict = error.sqlite_errorname
    if verdict != "ok":
        raise UsageError(f"{source} can't be copied to {target.parent.parent}: {verdict}.")


def _copy_file(file: Path, source: Path, target: Path) -> None:
    (target / file).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source / file, target / file)


def _others(session: Session, root: Path) -> Iterator[Path]:
    """Results, and studies that have no instance rows. A job without an outcome runs again."""
    apart = session.scalars(select(StudyRow.uid).where(StudyRow.uid.contains(APART))).all()
    ended = session.scalars(select(JobRow.id).where(JobRow.outcome.is_not(None))).all()
    # After a power cut, and until the node starts, the last images may be nowhere else.
    unsettled = [] if is_in_use(root) else [INCOMING]
    for folder in (*map(study_folder, apart), *map(job_folder, ended), *unsettled):
        yield from (path.relative_to(root) for path in (root / folder).rglob("*") if path.is_file())
