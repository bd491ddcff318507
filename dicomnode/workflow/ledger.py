"""The SQLite database that holds all of the node's state, so that a restart loses none."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Select, create_engine, event, exists, or_, select
from sqlalchemy.orm import Session

from dicomnode.errors import UsageError
from dicomnode.workflow.tables import JobRow, OutboxRow, StudyRow

_FILE = "ledger.sqlite"


def job_folder(job_id: int) -> Path:
    """A job's folder within the data folder."""
    return Path("jobs", str(job_id))


class Ledger:
    """Transactions on the ledger in a data folder."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.engine = create_engine(
            URL.create("sqlite", database=str(data_dir / _FILE)),
            connect_args={"timeout": 60},
            hide_parameters=True,
        )
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeps of growing length
        event.listen(self.engine, "connect", _prepare)
        event.listen(
            self.engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE")
        )

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """One writer at a time. What it wrote is on disk when the block ends."""
        with self._turn, Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def migrate(self) -> None:
        """Create the tables, or bring an earlier release's up to date."""
        from alembic import command, config, util  # only `serve` needs it

        settings = config.Config()
        settings.set_main_option("script_location", "dicomnode.workflow:migrations")
        with self.engine.begin() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise UsageError(
                    f"{self.data_dir} was written by a later dicomnode. Upgrade this one."
                ) from None


def _read(data_dir: Path, query: Select[Any]) -> Sequence[Any]:
    """Rows from outside the node, which may be running, starting, or never have run."""
    if not (data_dir / _FILE).exists():
        return []
    ledger = Ledger(data_dir)
    try:
        with ledger.transaction() as session:
            ready = ledger.engine.dialect.has_table(session.connection(), JobRow.__tablename__)
            return session.scalars(query).all() if ready else []
    finally:
        ledger.engine.dispose()


def nothing_left(data_dir: Path) -> bool:
    """Whether the node has finished with all that it has received."""
    work = or_(
        exists().where(~StudyRow.planned),
        exists().where(JobRow.state.in_(["waiting", "queued", "running"])),
        exists().where(OutboxRow.state == "pending"),
    )
    return not any(_read(data_dir, select(work)))


def list_jobs(data_dir: Path) -> list[dict[str, Any]]:
    """Every job, oldest first."""
    jobs = _read(data_dir, select(JobRow).order_by(JobRow.id))
    return [
        {
            "id": job.id,
            "pipeline": job.pipeline,
            "state": job.state,
            "reason": job.reason,
            "created": datetime.fromtimestamp(job.created_at)
            .astimezone()
            .isoformat(timespec="seconds"),
            "study_uid": job.study_uid,
            "series_uids": job.series_uids,
            "folder": str(data_dir / job_folder(job.id)),
        }
        for job in jobs
    ]


def _prepare(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun above, and cover DDL too
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON"
    )
