"""Queries on tokens. For speed, the busiest routes read their experiment in the same query as their token."""

from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, case, exists, select

from alphaledger.db.queries import select_shape, shaped_page
from alphaledger.db.schema import batches, experiments, refreshes, tokens
from alphaledger.experiments.store.holds import FRESHNESS, FreshnessRow
from alphaledger.experiments.store.rows import HeadRow
from alphaledger.schemas.base import Paging
from alphaledger.schemas.token import Scope


class GrantRow(NamedTuple):
    name: str
    scope: Scope
    ledgers: str | None


class TokenRow(NamedTuple):
    number: int
    id: str
    name: str
    scope: Scope
    ledgers: str | None
    created_at: datetime


class ViewRow(NamedTuple):
    freshness: FreshnessRow
    ledger: str | None
    etag: str
    view: str  # Empty if the caller holds that ETag.


class GatesRow(NamedTuple):
    freshness: FreshnessRow
    ledger: str | None
    gates: str


Part = TypeVar("Part", ViewRow, GatesRow)

e = experiments.c
_BY_HASH = select_shape(GrantRow, tokens).where(tokens.c.hash == bindparam("hash"))
_JOINED = _BY_HASH.add_columns(e.number.label("found")).outerjoin_from(
    tokens, experiments, e.id == bindparam("id")
)
_KEY_IS_USED = exists().where(
    batches.c.experiment == e.number, batches.c.key == bindparam("key"), batches.c.voided.is_(None)
)
_PARTS = {
    ViewRow: (e.ledger, e.etag, case((e.etag != bindparam("etag"), e.view), else_="")),
    GatesRow: (e.ledger, e.gates),
}
_REFRESHED = _JOINED.outerjoin(refreshes, refreshes.c.experiment == e.number).add_columns(*FRESHNESS)
_WITH = {part: _REFRESHED.add_columns(*columns) for part, columns in _PARTS.items()}
_WITH_HEAD = _JOINED.add_columns(_KEY_IS_USED, *(e[name] for name in HeadRow._fields))


def by_hash(connection: Connection, digest: str) -> GrantRow | None:
    row = connection.execute(_BY_HASH, {"hash": digest}).first()
    return GrantRow(*row) if row else None


def with_experiment(
    connection: Connection, digest: str, experiment: str, part: type[Part], etag: str = ""
) -> tuple[GrantRow | None, Part | None]:
    """Read a token and a part of an experiment in one query."""
    row = connection.execute(_WITH[part], {"hash": digest, "id": experiment, "etag": etag}).first()
    if row is None:
        return None, None
    name, scope, ledgers, found, *fields = row
    freshness = FreshnessRow(*fields[: len(FRESHNESS)])
    return GrantRow(name, scope, ledgers), part(freshness, *fields[len(FRESHNESS) :]) if found else None


def with_head(
    connection: Connection, digest: str, experiment: str, key: str | None
) -> tuple[GrantRow | None, HeadRow | None, bool]:
    """Read a token, an experiment's head, and whether one of its batches has this key, in one query."""
    row = connection.execute(_WITH_HEAD, {"hash": digest, "id": experiment, "key": key}).first()
    if row is None:
        return None, None, False
    name, scope, ledgers, found, used, *fields = row
    return GrantRow(name, scope, ledgers), HeadRow(*fields) if found else None, bool(used)


def add(connection: Connection, **values: Any) -> None:
    connection.execute(tokens.insert(), values)


def remove(connection: Connection, id: str, unless_hash: str = "") -> bool:
    return (
        connection.execute(tokens.delete().where(tokens.c.id == id, tokens.c.hash != unless_hash)).rowcount
        > 0
    )


def any_admin(connection: Connection) -> bool:
    query = select(tokens.c.id).where(tokens.c.scope == "admin", tokens.c.ledgers.is_(None))
    return connection.scalar(query.limit(1)) is not None


def listing(connection: Connection, paging: Paging) -> tuple[list[TokenRow], str | None]:
    return shaped_page(connection, select_shape(TokenRow, tokens), TokenRow, paging)
