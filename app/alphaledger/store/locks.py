"""A lock that somebody else holds."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from sqlalchemy import exc

from alphaledger.errors import Unavailable

SQLITE_FILE = "the database"


class Locked(Unavailable):
    """Nothing was stored, and the same call may succeed as soon as `subject` is free."""

    def __init__(self, subject: str) -> None:
        super().__init__(f"{subject} is busy with another change; try again shortly")
        self.subject = subject


@contextmanager
def waiting_for(subject: str) -> Iterator[None]:
    """Says what the statements inside were waiting for, should they give up on a lock."""
    try:
        yield
    except exc.OperationalError as error:
        if isinstance(error.orig, psycopg.errors.LockNotAvailable | psycopg.errors.DeadlockDetected):
            raise Locked(subject) from None
        # The low byte is the primary result code.
        if isinstance(error.orig, sqlite3.Error) and error.orig.sqlite_errorcode & 255 == sqlite3.SQLITE_BUSY:
            raise Locked(SQLITE_FILE) from None
        raise
