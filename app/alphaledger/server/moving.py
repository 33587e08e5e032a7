"""Move an installation from SQLite to Postgres."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Row, Table, func, inspect, select

from alphaledger.context import Service
from alphaledger.db.database import Database
from alphaledger.db.migrate import migrate, require_current
from alphaledger.db.schema import metadata
from alphaledger.errors import Conflict, Invalid, NotFound

CHUNK_ROWS = 1000
CHUNK_BYTES = 16 * 2**20


def _require_empty(connection: Connection) -> None:
    present = inspect(connection).get_table_names()
    for table in metadata.sorted_tables:
        if table.name in present and connection.scalar(select(1).select_from(table).limit(1)):
            raise Conflict(
                f'the target holds data already, in the table "{table.name}";'
                " name a new database, on which no server has started"
            )


def _chunks(rows: Iterable[Row[*tuple[Any, ...]]]) -> Iterator[list[Row[*tuple[Any, ...]]]]:
    chunk, size = [], 0
    for row in rows:
        chunk.append(row)
        size += sum(len(value) for value in row if isinstance(value, bytes | str))
        if len(chunk) == CHUNK_ROWS or size > CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _copy(source: Connection, postgres: Connection, table: Table) -> int:
    """Copy a table, check that Postgres reads each row back unchanged, and return the number of rows."""
    count = 0
    for chunk in _chunks(source.execute(select(table))):
        stored = postgres.execute(table.insert().returning(*table.c), [row._asdict() for row in chunk])
        if set(stored) != set(chunk):
            raise Conflict(f'a row of "{table.name}" changed on its way into Postgres; nothing was moved')
        count += len(chunk)
    if (serial := table.autoincrement_column) is not None:
        sequence = func.pg_get_serial_sequence(table.name, serial.name)
        postgres.execute(select(func.setval(sequence, func.coalesce(func.max(serial), 0) + 1, False)))
    return count


def move(file: Path, target: Service) -> dict[str, int]:
    """Copy the file in one transaction, and leave it unchanged. Return each table's number of rows."""
    _require_unused(file)
    url = URL.create("sqlite", database=str(file)).render_as_string()
    with closing(Database(url)) as source:
        require_current(source)
        # The file's write lock is held too, in case a server is started on it meanwhile.
        with source.write() as reading, target.database.write() as writing:
            _require_empty(writing)
            migrate(writing)
            return {table.name: _copy(reading, writing, table) for table in metadata.sorted_tables}


def _require_unused(file: Path) -> None:
    """Refuse a file in use: what its server accepted after the copy would be lost, and alpha spent twice."""
    if not file.is_file():
        raise NotFound(f"there is no database {file}")
    with closing(sqlite3.connect(file, timeout=0)) as connection:
        try:
            connection.executescript("PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Conflict(f"{file} is in use; stop its server first") from None
            raise Invalid(f"{file}: {error}") from None
