"""Bring a database up to this release's tables."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from psycopg import errors
from sqlalchemy import Connection, exc, func, select

from alphaledger import __version__
from alphaledger.db.database import Database
from alphaledger.db.safeguards import without_timeout
from alphaledger.errors import Conflict, Forbidden, NotFound

START_LOCK = 0x616C706861
Step = Callable[[Connection], None]


def configuration(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "alphaledger.migrations:.")
    return config


@cache
def _scripts() -> ScriptDirectory:
    return ScriptDirectory.from_config(configuration())


def migrate(connection: Connection, then: Step | None = None) -> None:
    """Migrate within a write transaction. Other processes that are starting wait until it ends.

    `then` runs after the migrations, if there were any.
    """
    if connection.dialect.name != "postgresql":
        return _upgrade(connection, then)
    connection.execute(select(func.pg_advisory_xact_lock(START_LOCK)))
    role, schema = connection.execute(select(func.current_user(), func.current_schema())).one()
    try:
        # Rewriting a large table may take longer than any request's statement is allowed to.
        with without_timeout(connection):
            _upgrade(connection, then)
    except exc.ProgrammingError as error:
        # A role that may use no schema has no current one.
        if not isinstance(error.orig, errors.InsufficientPrivilege | errors.InvalidSchemaName):
            raise
        quote = connection.dialect.identifier_preparer.quote
        raise Forbidden(
            f"the database role {quote(role)} can't set up the tables ({error.orig.diag.message_primary})."
            f" As the database's owner, run: GRANT USAGE, CREATE ON SCHEMA {quote(schema or 'public')}"
            f" TO {quote(role)}; if another role made the tables, also REASSIGN OWNED BY it TO {quote(role)}"
        ) from None


def _upgrade(connection: Connection, then: Step | None) -> None:
    current = MigrationContext.configure(connection).get_current_revision()
    known = {script.revision for script in _scripts().walk_revisions()}
    if current and current not in known:
        raise Conflict(
            f"the database is at revision {current}, newer than alphaledger {__version__}; upgrade it"
        )
    if current != _scripts().get_current_head():
        command.upgrade(configuration(connection), "head")
        if then:
            then(connection)


def require_current(database: Database) -> None:
    """Refuse a database that is missing or at another revision, for commands that must not migrate it."""
    name = database.engine.url.database or ""
    if database.embedded and not Path(name).exists():
        raise NotFound(f"there is no database {name}; set DATABASE_URL")
    with database.read() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
    head = _scripts().get_current_head()
    if current != head:
        raise Conflict(
            f"the database is at revision {current or 'none'} and this release at {head};"
            " use the release that serves it, or run `alphaledger serve` once to migrate it"
        )
