"""Queries on webhooks and their outbox."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, select

from alphaledger.db.queries import Rows, page
from alphaledger.db.schema import outbox, webhooks
from alphaledger.schemas.base import Paging
from alphaledger.schemas.webhook import NewWebhook

c = outbox.c


@dataclass(frozen=True)
class Endpoint:
    id: str
    request: NewWebhook = field(repr=False)
    secret: str = field(repr=False)


@dataclass(frozen=True)
class OutboxMessage:
    """A message that this process has claimed."""

    endpoint: Endpoint
    number: int
    id: str
    body: str
    attempt: int  # The first is 1.


def add(connection: Connection, **values: Any) -> None:
    connection.execute(webhooks.insert(), values)


def exists(connection: Connection, id: str) -> bool:
    return connection.scalar(select(webhooks.c.id).where(webhooks.c.id == id)) is not None


def remove(connection: Connection, id: str) -> bool:
    return connection.execute(webhooks.delete().where(webhooks.c.id == id)).rowcount > 0


def listing(connection: Connection, paging: Paging) -> Rows:
    return page(connection, select(webhooks), paging)


def enabled(connection: Connection) -> Sequence[RowMapping]:
    """List the enabled webhooks, and keep them from being deleted until the transaction ends."""
    query = select(webhooks.c.id, webhooks.c.request).where(~webhooks.c.disabled)
    return connection.execute(query.with_for_update(read=True, key_share=True)).mappings().all()


def disable(connection: Connection, id: str, error: str | None) -> None:
    connection.execute(webhooks.update().where(webhooks.c.id == id).values(disabled=True))
    connection.execute(
        outbox.update().where(c.webhook == id, c.due.is_not(None)).values(due=None, error=error)
    )


def enqueue(connection: Connection, messages: list[dict[str, Any]]) -> None:
    if messages:
        connection.execute(outbox.insert(), messages)


def _due(now: datetime) -> ColumnElement[bool]:
    """Match due messages, in order for each experiment, so that a late "pass" never follows a "fail"."""
    earlier = outbox.alias()
    waiting = select(earlier.c.number).where(
        earlier.c.webhook == c.webhook,
        earlier.c.experiment == c.experiment,
        earlier.c.number < c.number,
        earlier.c.due.is_not(None),
    )
    return (c.due <= now) & ~waiting.exists()


def _not_paused_at(time: datetime) -> ColumnElement[bool]:
    return webhooks.c.paused_until.is_(None) | (webhooks.c.paused_until <= time)


def ready(connection: Connection, now: datetime, excluded: list[str]) -> Sequence[str]:
    """List the ids of the webhooks that have a message due and are not paused."""
    due = select(c.number).where(c.webhook == webhooks.c.id, _due(now))
    free = select(webhooks.c.id).where(_not_paused_at(now), webhooks.c.id.not_in(excluded))
    return connection.scalars(free.where(due.exists())).all()


def lock_endpoints(connection: Connection, ids: Sequence[str], now: datetime) -> list[Endpoint]:
    """Lock the webhooks that are not paused or locked by another replica. Messages can still be added."""
    query = select(webhooks).where(webhooks.c.id.in_(ids), _not_paused_at(now))
    rows = connection.execute(query.with_for_update(key_share=True, skip_locked=True))
    return [Endpoint(row.id, NewWebhook.model_validate_json(row.request), row.secret) for row in rows]


def claim(
    connection: Connection, endpoint: Endpoint, now: datetime, until: datetime, limit: int
) -> list[OutboxMessage]:
    """Claim the most overdue messages of a locked endpoint. They come due again at `until`."""
    due = select(c.number).where(c.webhook == endpoint.id, _due(now)).order_by(c.due, c.number).limit(limit)
    taken = outbox.update().where(c.number.in_(connection.scalars(due).all()), c.due.is_not(None))
    rows = connection.execute(
        taken.values(due=until, attempts=c.attempts + 1).returning(c.number, c.id, c.body, c.attempts)
    )
    return [OutboxMessage(endpoint, row.number, row.id, row.body, row.attempts) for row in rows]


def pause(connection: Connection, id: str, until: datetime) -> None:
    """Pause a webhook until this time, unless it is paused for longer already."""
    connection.execute(
        webhooks.update().where(webhooks.c.id == id, _not_paused_at(until)).values(paused_until=until)
    )


def resume(connection: Connection, id: str) -> None:
    connection.execute(webhooks.update().where(webhooks.c.id == id).values(paused_until=None))


def settle(connection: Connection, message: OutboxMessage, retry: datetime | None, error: str | None) -> None:
    connection.execute(
        outbox.update().where(c.number == message.number, c.due.is_not(None)).values(due=retry, error=error)
    )


def prune(connection: Connection, before: datetime) -> None:
    connection.execute(outbox.delete().where(c.created_at < before, c.due.is_(None)))


def messages(connection: Connection, id: str, paging: Paging) -> Rows:
    return page(connection, select(outbox).where(c.webhook == id), paging, newest_first=True)
