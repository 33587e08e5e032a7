"""Set up, list and remove webhooks."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from alphaledger.context import Service, now
from alphaledger.errors import NotFound
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.webhook import IssuedWebhook, Message, NewWebhook, Webhook
from alphaledger.webhooks import store
from alphaledger.webhooks.delivery import allowed, look_up

LOOK_UP_SECONDS = 2


def _fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    request = NewWebhook.model_validate_json(row["request"])
    return {**row, **dict(request), "host": request.url.host}


def _unknown(id: str) -> NotFound:
    return NotFound(f'there is no webhook with the id "{id}"')


def create(service: Service, caller: Caller, request: NewWebhook) -> IssuedWebhook:
    caller.reach_all()
    host = request.url.host or ""
    # A name that doesn't resolve yet, or not in time, is still checked at each delivery.
    with suppress(OSError, UnicodeError):
        allowed(host, look_up(host).result(LOOK_UP_SECONDS), service.settings.webhooks_allow_private)
    row = {
        "id": secrets.token_hex(8),
        "request": request.model_dump_json(),
        "secret": f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}",
        "disabled": False,
        "created_at": now(),
    }
    with service.database.write() as connection:
        for name in request.ledgers or ():
            load_ledger(connection, name, named_in_body=True)
        store.add(connection, **row)
    return IssuedWebhook.model_validate(_fields(row))


def listing(service: Service, caller: Caller, paging: Paging) -> Page[Webhook]:
    caller.reach_all()
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging)
    return Page[Webhook](items=[Webhook.model_validate(_fields(row)) for row in rows], next=cursor)


def remove(service: Service, caller: Caller, id: str) -> None:
    caller.reach_all()
    with service.database.write() as connection:
        if not store.remove(connection, id):
            raise _unknown(id)


def messages(service: Service, caller: Caller, id: str, paging: Paging) -> Page[Message]:
    caller.reach_all()
    with service.database.read() as connection:
        if not store.exists(connection, id):
            raise _unknown(id)
        rows, cursor = store.messages(connection, id, paging)
    items = [
        Message.model_validate(
            {**row, "status": "pending" if row["due"] else "failed" if row["error"] else "delivered"}
        )
        for row in rows
    ]
    return Page[Message](items=items, next=cursor)
