"""The SQLite database that holds all of the node's state, so that a restart loses none."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event, inspect
from sqlalchemy.orm import Session

from dicomnode.errors import UsageError
from dicomnode.workflow.tables import JobRow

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
            max_overflow=-1,
        )
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeps of growing length
        event.listen(self.engine, "connect", _prepare)

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One writer at a time. What it wrote is on disk when the block ends."""
        with self._turn, self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """As `writing`, with rows as objects."""
        with self.writing() as connection, Session(connection, expire_on_commit=False) as session:
            yield session
            session.flush()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """One moment's view, which holds up no writer."""
        with Session(self.engine, autoflush=False) as session:
            session.connection().exec_driver_sql("BEGIN")
            yield session

    def migrate(self) -> None:
        """Create the tables, or bring an earlier release's up to date."""
        from alembic import command, config, util  # only `serve` needs it

        settings = config.Config()
        settings.set_main_option("script_location", "dicomnode.workflow:migrations")
        with self.writing() as connection:
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise UsageError(
                    f"{self.data_dir} was written by a later dicomnode. Upgrade this one."
                ) from None


@contextmanager
def existing_ledger(data_dir: Path) -> Iterator[Ledger | None]:
    """The ledger of a node that may be running or starting; None if none has run."""
    try:
        exists = (data_dir / _FILE).exists()
    except PermissionError:
        raise UsageError(f"{data_dir} is private. Run this as the node's own user.") from None
    ledger = Ledger(data_dir)
    try:
        yield ledger if exists and inspect(ledger.engine).has_table(JobRow.__tablename__) else None
    finally:
        ledger.engine.dispose()


def _prepare(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun above, and cover DDL too
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON"
    )
