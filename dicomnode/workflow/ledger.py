"""The SQLite database that holds all of the node's state, so that a restart loses none."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path

from sqlalchemy import URL, Connection, Executable, Insert, Update, create_engine, event, inspect
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DatabaseError
from sqlalchemy.orm import Session

from dicomnode.errors import UsageError
from dicomnode.logs import cause_of
from dicomnode.workflow.tables import JobRow

AFTER_COMMIT = "after commit"
"""The key in `Session.info` of what to call once a transaction is on disk."""
LEDGER_FILE = "ledger.sqlite"


def job_folder(job_id: int) -> Path:
    """A job's folder within the data folder."""
    return Path("jobs", str(job_id))


class Ledger:
    """Transactions on the ledger in a data folder."""

    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self.engine = create_engine(
            URL.create("sqlite", database=str(data_dir / LEDGER_FILE)),
            connect_args={"timeout": 60},
            hide_parameters=True,
            max_overflow=-1,
        )
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeps of growing length
        event.listen(self.engine, "connect", _prepare)

    @cached_property
    def _writer(self) -> Connection:
        """Kept, since SQLite drops a connection's cache whenever another one has written."""
        return self.engine.connect()

    @cached_property
    def _hasty_writer(self) -> Connection:
        connection = self.engine.connect()
        connection.detach()  # the pool must never give it to another
        connection.exec_driver_sql("PRAGMA synchronous=NORMAL")
        connection.commit()
        return connection

    def close(self) -> None:
        """Let go of the database."""
        for writer in {"_writer", "_hasty_writer"} & vars(self).keys():
            getattr(self, writer).close()
        self.engine.dispose()

    @contextmanager
    def writing(self, flushed: bool = True) -> Iterator[Connection]:
        """One writer at a time. What it wrote is on disk when the block ends.

        Unless `flushed`, a power cut may undo it, whole, until a later write has been flushed.
        """
        with self._turn:
            writer = self._writer if flushed else self._hasty_writer
            with writer.begin():
                writer.exec_driver_sql("BEGIN IMMEDIATE")
                yield writer

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """As `writing`, with rows as objects."""
        with self.writing() as connection, Session(connection, expire_on_commit=False) as session:
            yield session
            session.flush()
        for call in session.info.get(AFTER_COMMIT, ()):
            call()

    def write_once(self, statement: Executable) -> None:
        """A transaction of one statement, which holds other writers up for no line of Python."""
        with self.engine.begin() as connection:
            connection.execute(statement)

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


def execute_often(
    connection: Connection, statement: Insert | Update, values: Mapping[str, object]
) -> int:
    """Gives the number of rows changed. It is quick, as no column's default or type is applied."""
    return connection.exec_driver_sql(_sql_of(statement, tuple(values)), values).rowcount


@cache
def _sql_of(statement: Insert | Update, keys: tuple[str, ...]) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named"), column_keys=keys))


@contextmanager
def existing_ledger(data_dir: Path) -> Iterator[Ledger | None]:
    """The ledger of a node that may be running or starting; None if none has run."""
    try:
        exists = (data_dir / LEDGER_FILE).exists()
    except PermissionError:
        raise UsageError(f"{data_dir} is private. Run this as the node's own user.") from None
    ledger = Ledger(data_dir)
    with closing(ledger), explained(data_dir):
        yield ledger if exists and inspect(ledger.engine).has_table(JobRow.__tablename__) else None


@contextmanager
def explained(data_dir: Path) -> Iterator[None]:
    """A full disk or a damaged ledger is for a person to mend, and no fault of the program."""
    try:
        yield
    except (DatabaseError, OSError) as error:
        raise UsageError(
            f"{data_dir} can't be used: {cause_of(error)}. Check the room on its disk, its owner, "
            f"and that {LEDGER_FILE} is sound."
        ) from None


def _prepare(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions are begun above, and cover DDL too
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA foreign_keys=ON"
    )
