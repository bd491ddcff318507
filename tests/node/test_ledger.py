import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dicomnode.errors import UsageError
from dicomnode.workflow.ledger import Ledger
from dicomnode.workflow.status import list_jobs
from dicomnode.workflow.tables import Base


def test_the_migrations_make_the_tables_that_the_code_uses(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.migrate()
    with ledger.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_a_later_releases_ledger_is_left_alone(tmp_path):
    ledger = Ledger(tmp_path)
    ledger.migrate()
    with ledger.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(UsageError, match="later dicomnode"):
        ledger.migrate()


def test_a_damaged_ledger_is_named_as_the_cause(tmp_path):
    (tmp_path / "ledger.sqlite").write_text("not a database " * 100)
    with pytest.raises(UsageError, match="can't be used: SQLITE_NOTADB"):
        list_jobs(tmp_path)
