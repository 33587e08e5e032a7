"""Queries on ledgers and their entries."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, bindparam, select

from alphaledger.db.database import Database
from alphaledger.db.queries import chunks, select_shape, shaped_page
from alphaledger.db.schema import entries, experiments, ledgers
from alphaledger.schemas.base import Paging
from alphaledger.schemas.ledger import EntryPaging

EntryKind = Literal["register", "finalize", "invalidate"]


class LedgerRow(NamedTuple):
    number: int
    name: str
    rules: str
    state: bytes
    entries: int
    created_at: datetime
    review: bool


class EntryRow(NamedTuple):
    number: int
    kind: EntryKind
    experiment: str
    alpha: float
    stake: int | None
    importance: float | None
    team: str | None
    lag: int | None
    p_value: float | None
    discovery: bool | None
    uniform: float | None
    wealth_before: float
    wealth_after: float
    created_at: datetime


_LEDGERS = select_shape(LedgerRow, ledgers)
_ENTRIES = select_shape(EntryRow, entries)
_FIND = _LEDGERS.where(ledgers.c.name == bindparam("ledger"))
_LOCK = _FIND.with_only_columns(ledgers.c.number).with_for_update(key_share=True)
_UPDATE = ledgers.update().where(ledgers.c.name == bindparam("ledger"))


def subject(name: str) -> str:
    """Name a ledger's lock and its queue of writers."""
    return f'the ledger "{name}"'


def lock(database: Database, name: str) -> None:
    database.lock(subject(name), _LOCK.params(ledger=name))


def writing(database: Database, name: str) -> AbstractContextManager[Connection]:
    return database.writing(subject(name), _LOCK.params(ledger=name))


def find(connection: Connection, name: str) -> LedgerRow | None:
    row = connection.execute(_FIND, {"ledger": name}).first()
    return LedgerRow(*row) if row else None


def add(connection: Connection, **values: Any) -> None:
    connection.execute(ledgers.insert(), values)


def update(connection: Connection, name: str, **values: Any) -> None:
    connection.execute(_UPDATE, {"ledger": name, **values})


def names(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(ledgers.c.name).order_by(ledgers.c.number)).all()


def drafts(connection: Connection, name: str) -> Sequence[str]:
    e = experiments.c
    return connection.scalars(select(e.id).where(e.ledger == name, e.status == "draft").order_by(e.id)).all()


def listing(
    connection: Connection, paging: Paging, only: Collection[str] | None
) -> tuple[list[LedgerRow], str | None]:
    query = _LEDGERS if only is None else _LEDGERS.where(ledgers.c.name.in_(only))
    return shaped_page(connection, query, LedgerRow, paging)


def append(connection: Connection, **values: Any) -> None:
    connection.execute(entries.insert(), values)


def entry_page(connection: Connection, name: str, paging: EntryPaging) -> tuple[list[EntryRow], str | None]:
    query = _ENTRIES.where(entries.c.ledger == name)
    return shaped_page(connection, query, EntryRow, paging, paging.newest_first)


def every_entry(connection: Connection, name: str) -> Iterator[EntryRow]:
    for chunk in chunks(connection, _ENTRIES.where(entries.c.ledger == name), EntryRow, 1000):
        yield from chunk
