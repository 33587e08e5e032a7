"""Open connections so that the service recovers from a database outage as soon as the database does."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg
from sqlalchemy import Connection, Engine, event, exc
from sqlalchemy.engine import ExceptionContext

from alphaledger.errors import Unavailable

PAUSE_SECONDS = 1
CANCEL_SECONDS = 0.25


def safeguard(engine: Engine, timeout: float) -> None:
    """Install the handlers on an engine. `timeout` is how many seconds a statement may take."""
    if engine.dialect.name == "sqlite":
        event.listen(
            engine, "do_connect", lambda _, __, paths, options: _open_file(paths[0], timeout, options)
        )
    else:
        event.listen(engine, "do_connect", PostgresConnector(timeout).connect)
        event.listen(engine, "checkout", _replace_if_stale)
        event.listen(engine, "handle_error", _lost)


def _open_file(path: str, timeout: float, options: dict[str, Any]) -> sqlite3.Connection:
    # It will hold webhook secrets and users' rows. SQLite gives its -wal and -shm files the same mode.
    with suppress(OSError):  # It exists, or else SQLite is about to say why it can't.
        Path(path).resolve().touch(0o600, exist_ok=False)
    connection: sqlite3.Connection = sqlite3.connect(path, timeout, **options)
    deadline = time.monotonic() + timeout
    while True:
        try:
            # With secure_delete, what is erased does not stay in the file's unused space.
            for pragma in "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON":
                connection.execute(f"PRAGMA {pragma}")
            return connection
        except sqlite3.OperationalError as error:
            # When two processes switch a new file at once, SQLite refuses one and does not wait.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


class TimedConnection(psycopg.Connection[Any]):
    """A connection that gives up on a frozen server, which no timeout of TCP or Postgres covers."""

    seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.seconds)
        except psycopg.OperationalError as error:
            if error.sqlstate is None:  # Not an answer of the server's, so its state is unknown.
                # A statement that waits for a lock would not notice that its client has left.
                with suppress(psycopg.Error):
                    self.cancel_safe(timeout=CANCEL_SECONDS)
                self.pgconn.finish()
            raise


@contextmanager
def without_timeout(connection: Connection) -> Iterator[None]:
    driver = connection.connection.driver_connection
    assert isinstance(driver, TimedConnection)
    seconds, driver.seconds = driver.seconds, None
    try:
        yield
    finally:
        driver.seconds = seconds


class PostgresConnector:
    def __init__(self, timeout: float) -> None:
        self.timeout, self._paused_until = timeout, 0.0

    def connect(
        self, _: object, __: object, arguments: list[str], options: dict[str, Any]
    ) -> TimedConnection:
        # Without the pause, every queued request would wait out a timeout of its own.
        if time.monotonic() < self._paused_until:
            raise psycopg.OperationalError("the last attempt to connect timed out")
        try:
            connection = TimedConnection.connect(
                *arguments, **{"keepalives_idle": 60, **options, "autocommit": True}
            )
        except psycopg.errors.ConnectionTimeout:
            self._paused_until = time.monotonic() + PAUSE_SECONDS
            raise
        connection.seconds = self.timeout
        # A pooler greets its client with a process id of its own making. It may send each transaction
        # to another server process, which lacks the statements that were prepared in the last.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
            connection.prepare_threshold = None
        return connection


def is_stale(connection: psycopg.BaseConnection[Any]) -> bool:
    """Say whether the server has closed this idle connection. It costs no round trip."""
    try:
        connection.pgconn.consume_input()  # The server's last message,
        connection.pgconn.consume_input()  # and the end of the stream.
    except psycopg.OperationalError:
        return True
    return False


def _replace_if_stale(connection: psycopg.Connection[Any], _: object, __: object) -> None:
    if is_stale(connection):
        raise exc.InvalidatePoolError


def _lost(context: ExceptionContext) -> None:
    # After a failover the old primary may come back as a standby; the new one is a reconnection away.
    if isinstance(context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
        context.is_disconnect = True
    if context.is_disconnect and isinstance(context.original_exception, psycopg.Error):
        raise Unavailable("the database is not available; try again shortly")
