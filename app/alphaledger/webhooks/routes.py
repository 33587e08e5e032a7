"""Routes that set up, list and remove webhooks."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from fastapi import APIRouter

from alphaledger.context import now
from alphaledger.errors import NotFound
from alphaledger.http.dependencies import Admin, Context, Id, Pages, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.ledgers.service import load_ledger
from alphaledger.schemas.base import Page
from alphaledger.schemas.webhook import IssuedWebhook, Message, NewWebhook, Webhook
from alphaledger.webhooks import store
from alphaledger.webhooks.delivery import look_up, require_allowed

LOOK_UP_SECONDS = 2

router = APIRouter(route_class=Route, tags=["webhooks"], responses=GUARDED | documented(404))


@router.post("/webhooks", status_code=201, responses=WITH_BODY, openapi_extra=needs("admin"))
def create_webhook(service: Context, caller: Admin, request: NewWebhook) -> IssuedWebhook:
    """Send events to a URL, signed as Standard Webhooks."""
    caller.reach_all()
    host = request.url.host or ""
    # A name that doesn't resolve yet, or not in time, is still checked at each delivery.
    with suppress(OSError, UnicodeError):
        require_allowed(host, look_up(host).result(LOOK_UP_SECONDS), service.settings.webhooks_allow_private)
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


@router.get("/webhooks", openapi_extra=needs("admin"))
def list_webhooks(service: Context, caller: Admin, paging: Pages) -> Page[Webhook]:
    """List the webhooks, oldest first."""
    caller.reach_all()
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging)
    return Page[Webhook](items=[Webhook.model_validate(_fields(row)) for row in rows], next=cursor)


@router.delete("/webhooks/{id}", status_code=204, openapi_extra=needs("admin"))
def remove_webhook(service: Context, caller: Admin, id: Id) -> None:
    """Delete a webhook and its unsent messages."""
    caller.reach_all()
    with service.database.write() as connection:
        if not store.remove(connection, id):
            raise _unknown(id)


@router.get("/webhooks/{id}/messages", openapi_extra=needs("admin"))
def list_messages(service: Context, caller: Admin, id: Id, paging: Pages) -> Page[Message]:
    """List the messages of the last 30 days, newest first, with the outcome of each."""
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


def _fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    request = NewWebhook.model_validate_json(row["request"])
    return {**row, **dict(request), "host": request.url.host}


def _unknown(id: str) -> NotFound:
    return NotFound(f'there is no webhook with the id "{id}"')
