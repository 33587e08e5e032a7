"""Queries on ledgers and their entries."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, select

from alphaledger.schemas.base import Paging
from alphaledger.schemas.ledger import EntryPaging
from alphaledger.store.locks import waiting_for
from alphaledger.store.paging import Rows, chunks, page
from alphaledger.store.schema import entries, ledgers

_FIND = select(ledgers).where(ledgers.c.name == bindparam("ledger"))
_LOCK = _FIND.with_for_update(key_share=True)
_UPDATE = ledgers.update().where(ledgers.c.name == bindparam("ledger"))


def find(connection: Connection, name: str, lock: bool = False) -> RowMapping | None:
    with waiting_for(f'the ledger "{name}"'):
        return connection.execute(_LOCK if lock else _FIND, {"ledger": name}).mappings().first()


def add(connection: Connection, **values: Any) -> None:
    connection.execute(ledgers.insert(), values)


def update(connection: Connection, name: str, **values: Any) -> None:
    connection.execute(_UPDATE, {"ledger": name, **values})


def names(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(ledgers.c.name).order_by(ledgers.c.number)).all()


def listing(connection: Connection, paging: Paging, only: Collection[str] | None) -> Rows:
    query = select(ledgers)
    return page(connection, query if only is None else query.where(ledgers.c.name.in_(only)), paging)


def append(connection: Connection, **values: Any) -> None:
    connection.execute(entries.insert(), values)


def entry_page(connection: Connection, name: str, paging: EntryPaging) -> Rows:
    return page(connection, select(entries).where(entries.c.ledger == name), paging, paging.newest_first)


def every_entry(connection: Connection, name: str) -> Iterator[RowMapping]:
    for chunk in chunks(connection, select(entries).where(entries.c.ledger == name), 1000):
        yield from chunk
