"""Queries on tokens. For speed, the busiest routes read their experiment in the same query as their token."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, case, or_, select

from alphaledger.db.queries import select_shape, shaped_page
from alphaledger.db.schema import experiments, people, refreshes, tokens
from alphaledger.experiments.store.holds import FRESHNESS, FreshnessRow
from alphaledger.schemas.base import Paging
from alphaledger.schemas.token import Scope

# Tokens, people and groups change one request at a time.
LOCK = "the list of people and tokens"


class GrantRow(NamedTuple):
    id: str
    name: str
    scope: Scope
    ledgers: str | None
    expires: datetime | None
    is_session: bool
    owner: str | None
    owners_scope: Scope | None
    owners_ledgers: str | None


class TokenRow(NamedTuple):
    number: int
    id: str
    name: str
    scope: Scope
    ledgers: str | None
    owner: str | None
    is_session: bool
    expires: datetime | None
    last_used_at: datetime | None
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

t, e = tokens.c, experiments.c
_TOKENS = select_shape(TokenRow, tokens)
_BY_HASH = (
    select(
        t.id, t.name, t.scope, t.ledgers, t.expires, t.is_session, t.owner, people.c.scope, people.c.ledgers
    )
    .outerjoin_from(tokens, people, people.c.name == t.owner)
    .where(t.hash == bindparam("hash"))
)
_GRANT_WIDTH = len(GrantRow._fields)
_JOINED = _BY_HASH.add_columns(e.number.label("found")).outerjoin(experiments, e.id == bindparam("id"))
_PARTS = {
    ViewRow: (e.ledger, e.etag, case((e.etag != bindparam("etag"), e.view), else_="")),
    GatesRow: (e.ledger, e.gates),
}
_REFRESHED = _JOINED.outerjoin(refreshes, refreshes.c.experiment == e.number).add_columns(*FRESHNESS)
_WITH = {part: _REFRESHED.add_columns(*columns) for part, columns in _PARTS.items()}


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
    grant, (found, *fields) = GrantRow(*row[:_GRANT_WIDTH]), row[_GRANT_WIDTH:]
    freshness = FreshnessRow(*fields[: len(FRESHNESS)])
    return grant, part(freshness, *fields[len(FRESHNESS) :]) if found else None


def find(connection: Connection, id: str) -> TokenRow | None:
    row = connection.execute(_TOKENS.where(t.id == id)).first()
    return TokenRow(*row) if row else None


def owned_by(connection: Connection, person: str) -> list[TokenRow]:
    return [TokenRow(*row) for row in connection.execute(_TOKENS.where(t.owner == person))]


def add(connection: Connection, **values: Any) -> None:
    connection.execute(tokens.insert(), values)


def remove(connection: Connection, id: str) -> None:
    connection.execute(tokens.delete().where(t.id == id))


def any_admin(connection: Connection) -> bool:
    """Say whether there is an admin token that depends on no person, ledger or date."""
    lasting = t.owner.is_(None), t.ledgers.is_(None), t.expires.is_(None)
    return connection.scalar(select(t.id).where(t.scope == "admin", *lasting).limit(1)) is not None


def listing(connection: Connection, paging: Paging, owner: str | None) -> tuple[list[TokenRow], str | None]:
    query = _TOKENS.where(~t.is_session)
    return shaped_page(connection, query.where(t.owner == owner) if owner else query, TokenRow, paging)


def note_uses(connection: Connection, uses: Mapping[str, datetime]) -> None:
    is_later = or_(t.last_used_at.is_(None), t.last_used_at < bindparam("time"))
    update = (
        tokens.update().where(t.id == bindparam("token"), is_later).values(last_used_at=bindparam("time"))
    )
    connection.execute(update, [{"token": id, "time": time} for id, time in uses.items()])


def delete_sessions(connection: Connection, expired_before: datetime) -> None:
    connection.execute(tokens.delete().where(t.is_session, t.expires < expired_before))
