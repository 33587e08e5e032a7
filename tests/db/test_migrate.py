import re
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from alphaledger.db.database import Database
from alphaledger.db.migrate import configuration, migrate
from alphaledger.db.schema import metadata
from alphaledger.errors import Conflict, Invalid, Unavailable


@pytest.fixture
def database(empty_database_url):
    database = Database(empty_database_url.replace("postgresql://", "postgres://"))
    yield database
    database.close()


@pytest.mark.parametrize("start", ["base", "0001"])
def test_the_migrations_give_the_tables(database, start):
    with database.write() as connection:
        command.upgrade(configuration(connection), start)
    with database.write() as connection:
        migrate(connection)
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_start_that_fails_leaves_no_tables(database):
    with pytest.raises(ZeroDivisionError), database.write() as connection:
        _ = migrate(connection), 1 / 0
    with database.read() as connection:
        assert not connection.dialect.has_table(connection, "ledgers")


def test_a_newer_database_is_refused(database):
    with database.write() as connection:
        migrate(connection)
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match="newer"), database.write() as connection:
        migrate(connection)


@pytest.mark.parametrize("url", ["mysql://user:secret@host/name", "sqlite://", "secret"])
def test_an_unusable_url_is_refused_without_being_shown(url):
    with pytest.raises(Invalid, match="DATABASE_URL") as refusal:
        Database(url)
    assert "secret" not in str(refusal.value)


def test_a_migration_may_take_longer_than_a_requests_statement(postgres, monkeypatch):
    def slow(config, _):
        assert config.attributes["connection"].exec_driver_sql("SELECT pg_sleep(1.5), 1").one()[1] == 1

    monkeypatch.setattr(command, "upgrade", slow)
    with closing(Database(postgres.new_database(), timeout=1)) as database:
        with database.write() as connection:
            migrate(connection)
        with pytest.raises(Unavailable), database.read() as connection:
            connection.exec_driver_sql("SELECT pg_sleep(1.5)")


def test_no_migration_imports_the_application():
    """Later changes to the application must not change what a migration does."""
    files = list(Path(__file__).parents[2].glob("migrations/versions/*.py"))
    assert files
    assert [file.name for file in files if re.search(r"(from|import) alphaledger", file.read_text())] == []
