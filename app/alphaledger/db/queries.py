"""Building blocks that the queries of every subject share: typed rows, upserts and paging."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Column, ColumnElement, Connection, RowMapping, Select, Table, func, select
from sqlalchemy.dialects import postgresql, sqlite

from alphaledger.schemas.base import Paging


def select_shape(shape: type[NamedTuple], table: Table) -> Select[*tuple[Any, ...]]:
    """Select the columns that make a row fit `shape(*row)`."""
    return select(*(table.c[name] for name in shape._fields))


def upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


Rows = tuple[Sequence[RowMapping], str | None]
Texts = tuple[Sequence[str], str | None]
Shaped = TypeVar("Shaped")
PAGE_BYTES = 16 * 2**20


def page(
    connection: Connection, query: Select[*tuple[Any, ...]], paging: Paging, newest_first: bool = False
) -> Rows:
    """Give the rows of one page, and the cursor of the next."""
    number = query.selected_columns.number
    if paging.cursor:
        query = query.where(number < paging.cursor if newest_first else number > paging.cursor)
    query = query.order_by(number.desc() if newest_first else number).limit(paging.limit + 1)
    rows = connection.execute(query).mappings().all()
    return rows[: paging.limit], str(rows[-2]["number"]) if len(rows) > paging.limit else None


def shaped_page(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    shape: Callable[..., Shaped],
    paging: Paging,
    newest_first: bool = False,
) -> tuple[list[Shaped], str | None]:
    rows, cursor = page(connection, query, paging, newest_first)
    return [shape(*row.values()) for row in rows], cursor


def text_page(
    connection: Connection,
    text: Column[str],
    scope: Sequence[ColumnElement[bool]],
    paging: Paging,
    newest_first: bool = False,
) -> Texts:
    """Give a page of one text column. It ends early at `PAGE_BYTES`, since one view can have megabytes."""
    number = text.table.c.number
    # Postgres knows this size without reading the text. SQLite has had the function only since 3.43.
    size = func.length(text) if connection.dialect.name == "sqlite" else func.octet_length(text)
    rows, cursor = page(connection, select(number, size.label("size")).where(*scope), paging, newest_first)
    before = accumulate((row["size"] for row in rows), initial=0)
    kept = [row["number"] for row, held in zip(rows, before, strict=False) if held < PAGE_BYTES]
    query = select(text).where(*scope, number.in_(kept)).order_by(number.desc() if newest_first else number)
    return connection.scalars(query).all(), str(kept[-1]) if len(kept) < len(rows) else cursor


def chunks(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    shape: Callable[..., Shaped],
    size: int,
    after: int = 0,
) -> Iterator[list[Shaped]]:
    """Yield every page, so that a long table is read in bounded memory."""
    cursor: str | None = str(after)
    while cursor:
        rows, cursor = shaped_page(connection, query, shape, Paging(limit=size, cursor=int(cursor) or None))
        if rows:
            yield rows
