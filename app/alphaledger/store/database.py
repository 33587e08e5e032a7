"""Connections and transactions."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from sqlalchemy import Connection, create_engine, exc

from alphaledger.errors import Unavailable
from alphaledger.store.address import address
from alphaledger.store.locks import SQLITE_FILE, Locked, waiting_for
from alphaledger.store.safeguards import safeguard

# Long enough to keep a place in Postgres' own queue behind an ordinary write, so that nobody starves.
BRIEF_WAIT_SECONDS = 0.05
# Both databases count a wait in milliseconds, and Postgres reads 0 as "for ever".
NO_WAIT_SECONDS = 0.001
UNLIMITED_SECONDS = 5 * 86_400


@dataclass
class _Pending:
    """The transaction of a `one_commit` block, once a write has opened it."""

    ending: ExitStack
    connection: Connection | None = None


_pending: ContextVar[_Pending | None] = ContextVar("pending", default=None)
_brief: ContextVar[bool] = ContextVar("brief", default=False)


@contextmanager
def brief_waits(brief: bool = True) -> Iterator[None]:
    """Writes inside raise `Locked` almost at once, for a caller that can wait without a thread."""
    outer = _brief.set(brief)
    try:
        yield
    finally:
        _brief.reset(outer)


class Database:
    """Statements commit by themselves, so that a read is one round trip; `write` is a transaction.

    `timeout` is the seconds that a statement may take; 0 is without limit.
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
        # Only this many connections ever wait briefly; a write that finds no place does not wait at all.
        self._places = threading.Semaphore(max(1, min(8, connections // 4)))

    @contextmanager
    def read(self) -> Iterator[Connection]:
        pending = _pending.get()
        if pending and pending.connection:
            yield pending.connection
            return
        try:
            with self.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            raise Unavailable("the database is not available; try again shortly") from error

    @contextmanager
    def write(self) -> Iterator[Connection]:
        if (pending := _pending.get()) is None:
            with self._writing() as connection:
                yield connection
            return
        pending.connection = pending.connection or pending.ending.enter_context(self._writing())
        with pending.ending.pop_all() as ending:  # An error rolls it back here, even if the caller goes on.
            try:
                yield pending.connection
            except BaseException:
                pending.connection = None
                raise
            pending.ending.push(ending.pop_all())

    @contextmanager
    def one_commit(self) -> Iterator[None]:
        """The writes inside are one transaction, from the first of them to the end of the block."""
        with ExitStack() as ending:
            ending.callback(_pending.reset, _pending.set(_Pending(ending.enter_context(ExitStack()))))
            yield

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Writes inside commit by themselves, also in a `one_commit` block that has not yet written."""
        outer = _pending.set(None)
        try:
            yield
        finally:
            _pending.reset(outer)

    def snapshot(self) -> AbstractContextManager[Connection]:
        """Reads that all see one moment, without holding up writers."""
        return self._transaction(
            "BEGIN" if self.embedded else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with ExitStack() as held:
            wait = self.lock_seconds
            if _brief.get():
                wait = NO_WAIT_SECONDS
                if self._places.acquire(blocking=False):
                    held.callback(self._places.release)
                    wait = BRIEF_WAIT_SECONDS
            yield held.enter_context(self._on_sqlite(wait) if self.embedded else self._on_postgres(wait))

    def _on_postgres(self, wait: float) -> AbstractContextManager[Connection]:
        # LOCAL, since behind PgBouncer a session's settings stay with a connection that others get next.
        # The second one frees the locks of a replica that has frozen.
        return self._transaction(
            f"BEGIN; SET LOCAL lock_timeout = {max(1, wait * 1000):.0f};"
            f" SET LOCAL idle_in_transaction_session_timeout = {self._timeout * 4000:.0f}"
        )

    @contextmanager
    def _on_sqlite(self, wait: float) -> Iterator[Connection]:
        deadline = time.monotonic() + wait
        if not self._writer.acquire(timeout=wait):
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
