"""Work on many rows at once, where Postgres and SQLite each have a way of their own."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import Any

import polars as pl
import psycopg
from sqlalchemy import ARRAY, ColumnElement, Connection, LargeBinary, Table, any_, cast, func, literal, select

from alphaledger.errors import Unavailable


def copy_into(connection: Connection, table: Table, parts: Iterable[pl.DataFrame]) -> None:
    """Insert frames that have all of the table's columns. Postgres stores one while the next is made."""
    names = table.columns.keys()
    if connection.dialect.name == "sqlite":
        for part in parts:
            insert = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
            connection.exec_driver_sql(insert, part.select(names).rows())
        return
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    try:
        with driver.cursor().copy(f"COPY {table.name} ({', '.join(names)}) FROM STDIN (FORMAT csv)") as copy:
            for part in parts:
                hexadecimal = ("\\x" + pl.col(pl.Binary).bin.encode("hex")).name.keep()
                part.select(names).with_columns(hexadecimal).write_csv(
                    text := BytesIO(), include_header=False
                )
                copy.write(text.getbuffer())
    except psycopg.OperationalError as error:
        connection.invalidate()
        raise Unavailable("the database is not available; try again shortly") from error


def among(connection: Connection, column: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[bool]:
    """Test whether a column holds one of thousands of values. Postgres takes them as a single parameter.

    The subquery hides their number from its planner, which would otherwise read up to a million rows.
    """
    if connection.dialect.name == "sqlite":
        return column.in_(values)
    kind = ARRAY(column.type)
    if isinstance(column.type, LargeBinary):  # The driver takes ten times as long to write this array.
        array = cast(literal("{" + ",".join(["\\\\x" + value.hex() for value in values]) + "}"), kind)
    else:
        array = cast(literal(list(values), kind), kind)
    return column == any_(cast(select(array).scalar_subquery(), kind))


def plan_afresh(connection: Connection) -> None:
    """Use no kept plan in this transaction. One made for a small table would read all of a large one."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")


def byte_length(connection: Connection, text: ColumnElement[str]) -> ColumnElement[int]:
    """Measure a text in bytes. SQLite has had `octet_length` only since 3.43."""
    if connection.dialect.name == "sqlite":
        return func.length(cast(text, LargeBinary))
    return func.octet_length(text)
