"""Queries on webhooks and their outbox."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, Select, func, select

from alphaledger.db.queries import Rows, page
from alphaledger.db.schema import outbox, webhooks
from alphaledger.schemas.base import Paging
from alphaledger.schemas.webhook import TEST, NewWebhook

c = outbox.c


@dataclass(frozen=True)
class Endpoint:
    id: str
    request: NewWebhook = field(repr=False)
    secrets: list[str] = field(repr=False)  # There are two for a while after a rotation.


@dataclass(frozen=True)
class OutboxMessage:
    """A message that this process has claimed."""

    endpoint: Endpoint
    number: int
    id: str
    body: str
    attempt: int  # The first is 1.
    is_test: bool


def add(connection: Connection, **values: Any) -> None:
    connection.execute(webhooks.insert(), values)


def find(connection: Connection, id: str) -> RowMapping | None:
    return connection.execute(_with_next_attempt().where(webhooks.c.id == id)).mappings().first()


def update(connection: Connection, id: str, **values: Any) -> None:
    connection.execute(webhooks.update().where(webhooks.c.id == id).values(values))


def lock(connection: Connection, id: str) -> None:
    """Keep others from changing or deleting a webhook. Messages can still be added."""
    connection.execute(select(webhooks.c.id).where(webhooks.c.id == id).with_for_update(key_share=True))


def remove(connection: Connection, id: str) -> None:
    connection.execute(webhooks.delete().where(webhooks.c.id == id))


def listing(connection: Connection, paging: Paging) -> Rows:
    return page(connection, _with_next_attempt(), paging)


def _with_next_attempt() -> Select[*tuple[Any, ...]]:
    due = select(func.min(c.due)).where(c.webhook == webhooks.c.id, _is_next_of_its_experiment())
    return select(webhooks, due.scalar_subquery().label("next_attempt"))


def enabled(connection: Connection) -> Sequence[RowMapping]:
    """List the enabled webhooks, and keep them from being deleted until the transaction ends."""
    query = select(webhooks.c.id, webhooks.c.request).where(~webhooks.c.disabled)
    return connection.execute(query.with_for_update(read=True, key_share=True)).mappings().all()


def note_delivery(connection: Connection, id: str) -> None:
    failing = webhooks.update().where(webhooks.c.id == id, webhooks.c.error.is_not(None))
    connection.execute(failing.values(failing_since=None, error=None))


def note_failure(connection: Connection, id: str, error: str, now: datetime) -> datetime | None:
    """Record a failed attempt. Return since when the webhook has been failing, unless it was deleted."""
    this = webhooks.update().where(webhooks.c.id == id)
    connection.execute(this.where(webhooks.c.failing_since.is_(None)).values(failing_since=now))
    since: datetime | None = connection.scalar(this.values(error=error).returning(webhooks.c.failing_since))
    return since


def disable(connection: Connection, id: str, error: str | None) -> None:
    """Disable a webhook, and give up its pending messages with this error."""
    update(connection, id, disabled=True)
    connection.execute(
        outbox.update().where(c.webhook == id, c.due.is_not(None)).values(due=None, error=error)
    )


def new_message(webhook: str, type: str, experiment: str, body: str, time: datetime) -> dict[str, Any]:
    return {
        "id": f"msg_{secrets.token_hex(16)}",
        "webhook": webhook,
        "type": type,
        "experiment": experiment,
        "body": body,
        "attempts": 0,
        "due": time,
        "created_at": time,
    }


def enqueue(connection: Connection, messages: list[dict[str, Any]]) -> None:
    if messages:
        connection.execute(outbox.insert(), messages)


def _due(now: datetime) -> ColumnElement[bool]:
    return (c.due <= now) & _is_next_of_its_experiment()


def _is_next_of_its_experiment() -> ColumnElement[bool]:
    """Keep each experiment's messages in order, so that a late "pass" never follows a "fail"."""
    earlier = outbox.alias()
    waiting = select(earlier.c.number).where(
        earlier.c.webhook == c.webhook,
        earlier.c.experiment == c.experiment,
        earlier.c.number < c.number,
        earlier.c.due.is_not(None),
    )
    return ~waiting.exists()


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
    return [
        Endpoint(
            row.id,
            NewWebhook.model_validate_json(row.request),
            [row.secret, row.old_secret] if row.old_secret and row.old_secret_until > now else [row.secret],
        )
        for row in rows
    ]


def claim(
    connection: Connection, endpoint: Endpoint, now: datetime, until: datetime, limit: int
) -> list[OutboxMessage]:
    """Claim the most overdue messages of a locked endpoint. They come due again at `until`."""
    due = select(c.number).where(c.webhook == endpoint.id, _due(now)).order_by(c.due, c.number).limit(limit)
    taken = outbox.update().where(c.number.in_(connection.scalars(due).all()), c.due.is_not(None))
    rows = connection.execute(
        taken.values(due=until, attempts=c.attempts + 1).returning(c.number, c.id, c.body, c.attempts, c.type)
    )
    return [
        OutboxMessage(endpoint, row.number, row.id, row.body, row.attempts, row.type == TEST) for row in rows
    ]


def pause(connection: Connection, id: str, until: datetime) -> None:
    """Pause a webhook until this time, unless it is paused for longer already."""
    connection.execute(
        webhooks.update().where(webhooks.c.id == id, _not_paused_at(until)).values(paused_until=until)
    )


def resume(connection: Connection, id: str) -> None:
    update(connection, id, paused_until=None)


def settle(connection: Connection, message: OutboxMessage, retry: datetime | None, error: str | None) -> None:
    connection.execute(
        outbox.update().where(c.number == message.number, c.due.is_not(None)).values(due=retry, error=error)
    )


def prune(connection: Connection, before: datetime) -> None:
    connection.execute(outbox.delete().where(c.created_at < before, c.due.is_(None)))


def messages(connection: Connection, id: str, paging: Paging) -> Rows:
    return page(connection, select(outbox).where(c.webhook == id), paging, newest_first=True)
