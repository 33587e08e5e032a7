"""Connections, transactions and locks."""

import re
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
from filelock import FileLock, Timeout
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import URL, Connection, Executable, create_engine, exc, func, make_url, select
from xxhash import xxh3_64_intdigest

from alphaledger.db.safeguards import safeguard
from alphaledger.errors import Invalid, Unavailable

SQLITE_FILE = "the database"
UNLIMITED_SECONDS = 5 * 86_400
# How long background work waits for a lock. It outlasts an ordinary write.
BRIEF_WAIT_SECONDS = 0.1
FILE_LOCK_POLL_SECONDS = 0.005
_SEVERAL_HOSTS = re.compile(r"postgres(ql)?://([^@/]*@)?[^@/?]*,[^@/?]*([/?]|$)")


def address(text: str) -> URL:
    try:
        url = _by_libpq(text) if _SEVERAL_HOSTS.match(text) else make_url(text)
    except (exc.ArgumentError, ValueError, psycopg.ProgrammingError):
        url = URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        defaults = {"connect_timeout": "5", "client_encoding": "utf8"}
        if "," in ",".join(url.normalized_query.get("host", ())):
            # libpq would take the first host that answers, even if that is a standby.
            defaults["target_session_attrs"] = "read-write"
        return url.set(drivername="postgresql+psycopg", query=defaults | url.query)
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise Invalid("DATABASE_URL must be postgresql://user:password@host/name or sqlite:///file")


def _by_libpq(text: str) -> URL:
    """Parse a URL with several hosts. SQLAlchemy takes them only as parameters, each with its port."""
    given = {name: str(value) for name, value in conninfo_to_dict(text).items()}
    if "port" in given and "," not in given["port"]:
        given["port"] = ",".join(given["port"] for _ in given["host"].split(","))
    user, password, name = (given.pop(field, None) for field in ("user", "password", "dbname"))
    return URL.create("postgresql", user, password, database=name, query=given)


class Locked(Unavailable):
    """Nothing was stored, and the same call may succeed as soon as `subject` is free."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"{subject} is busy with another change; try again shortly")
        self.subject = subject


@contextmanager
def waiting_for(subject: str) -> Iterator[None]:
    """Turn a lock timeout or a deadlock inside the block into `Locked`, which names the subject."""
    try:
        yield
    except exc.OperationalError as error:
        if isinstance(error.orig, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            raise Locked(subject) from None
        # The low byte is the primary result code.
        if isinstance(error.orig, sqlite3.Error) and error.orig.sqlite_errorcode & 255 == sqlite3.SQLITE_BUSY:
            raise Locked(SQLITE_FILE) from None
        raise


def _delete_lock_file(path: str) -> None:
    """Delete the file while its lock is still held. `filelock` makes whoever waits for it open a new one."""
    with suppress(OSError):  # Windows deletes no open file, and there `filelock` does it afterwards.
        Path(path).unlink()


@dataclass
class _Transaction:
    """What a `transaction` block has taken so far. All of it is given up when the block ends."""

    resources: ExitStack
    lock_seconds: float
    connection: Connection | None = None
    locks: set[str] = field(default_factory=set)


class Database:
    """A pool of connections. Outside `write`, statements autocommit, so a read is one round trip.

    `timeout` is how many seconds a statement may take, and 0 means no limit.
    """

    def __init__(self, url: str, connections: int = 16, timeout: float = 30) -> None:
        where, self._timeout = address(url), timeout or UNLIMITED_SECONDS
        self.embedded = where.drivername == "sqlite"
        # A wait for a lock ends first, so that it is not taken for a database that has gone silent.
        self.lock_seconds = 0.9 * self._timeout
        self.engine = create_engine(
            where,
            isolation_level="AUTOCOMMIT",
            pool_size=connections,
            max_overflow=0,
            pool_timeout=self._timeout,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        safeguard(self.engine, self._timeout)
        # SQLite has one writer, and makes the others sleep and poll; a lock hands over at once.
        self._writer = threading.Lock()
        self._current = ContextVar[_Transaction | None]("transaction", default=None)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """Lend a connection. Inside a transaction that has begun to write, it sees those writes."""
        if (current := self._current.get()) and current.connection:
            yield current.connection
            return
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            raise Unavailable("the database is not available; try again shortly") from error

    @contextmanager
    def transaction(self, patient: bool = True) -> Iterator[_Transaction]:
        """The writes and locks inside last until the outermost such block ends, and commit together.

        Work that will be tried again anyway is not `patient`: it gives up on a lock almost at once.
        """
        if current := self._current.get():
            yield current
            return
        current = _Transaction(ExitStack(), self.lock_seconds if patient else BRIEF_WAIT_SECONDS)
        token = self._current.set(current)
        try:
            with current.resources:
                yield current
        finally:
            self._current.reset(token)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Lend a connection in a write transaction, which commits when the outermost block ends."""
        with self.transaction() as current:
            if current.connection is None:
                begin = self._on_sqlite() if self.embedded else self._on_postgres(current.lock_seconds)
                current.connection = current.resources.enter_context(begin)
            yield current.connection

    def lock(self, subject: str, row: Executable | None = None) -> None:
        """Wait for the lock on a subject, and hold it until the surrounding `transaction` ends.

        Lock experiments first, then a ledger, then the company's rules, and write last. Postgres locks the
        subject's `row`, or takes an advisory lock if it has none. SQLite has one writer for the whole
        database, so its locks are files beside it: a long decision then holds up only its own subject.
        """
        current = self._current.get()
        assert current, "a lock lasts as long as a transaction"
        if subject in current.locks:
            return
        key = xxh3_64_intdigest(subject.encode()) >> 1
        if self.embedded:
            file = FileLock(f"{Path(self.engine.url.database or '').resolve()}-locks/{key:x}")
            try:
                current.resources.enter_context(file.acquire(current.lock_seconds, FILE_LOCK_POLL_SECONDS))
            except Timeout:
                raise Locked(subject) from None
            current.resources.callback(_delete_lock_file, file.lock_file)
        else:
            with self.write() as connection, waiting_for(subject):
                connection.execute(select(func.pg_advisory_xact_lock(key)) if row is None else row)
        current.locks.add(subject)

    @contextmanager
    def writing(self, subject: str, row: Executable | None = None) -> Iterator[Connection]:
        """Lock a subject and begin to write, for a change that takes no time to decide."""
        with self.transaction():
            self.lock(subject, row)
            with self.write() as connection:
                yield connection

    def snapshot(self) -> AbstractContextManager[Connection]:
        """Lend a connection whose reads all see one moment, or that of the surrounding write transaction."""
        if (current := self._current.get()) and current.connection:
            return self.read()
        return self._transaction(
            "BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )

    def _on_postgres(self, wait: float) -> AbstractContextManager[Connection]:
        # The settings are LOCAL, since PgBouncer would pass a session's settings on to other clients.
        # The second one frees the locks of a replica that has frozen.
        return self._transaction(
            f"BEGIN; SET LOCAL lock_timeout = {max(1, wait * 1000):.0f};"
            f" SET LOCAL idle_in_transaction_session_timeout = {self._timeout * 4000:.0f}"
        )

    @contextmanager
    def _on_sqlite(self) -> Iterator[Connection]:
        deadline = time.monotonic() + self.lock_seconds
        if not self._writer.acquire(timeout=self.lock_seconds):
            raise Locked(SQLITE_FILE)
        try:
            with self._transaction() as connection:
                left = max(0, deadline - time.monotonic())
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {left * 1000:.0f}")
                try:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                finally:
                    connection.exec_driver_sql(f"PRAGMA busy_timeout = {self._timeout * 1000:.0f}")
                yield connection
        finally:
            self._writer.release()

    @contextmanager
    def _transaction(self, begin: str | None = None) -> Iterator[Connection]:
        # Both drivers' commit() and rollback() end a transaction that was begun by hand.
        with self.read() as connection, waiting_for("the database"), connection.begin():
            if begin:
                connection.exec_driver_sql(begin)
            yield connection

    def close(self) -> None:
        self.engine.dispose()
