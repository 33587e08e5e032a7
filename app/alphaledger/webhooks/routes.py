"""Routes that set up, change, test and remove webhooks."""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any

from fastapi import APIRouter
from sqlalchemy import Connection, RowMapping

from alphaledger.audit import trail
from alphaledger.context import now
from alphaledger.errors import NotFound
from alphaledger.http.dependencies import Admin, Context, Id, Pages, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.ledgers.service import load_ledger
from alphaledger.schemas.base import Page
from alphaledger.schemas.webhook import IssuedWebhook, Message, NewWebhook, Webhook, WebhookChange
from alphaledger.webhooks import store
from alphaledger.webhooks.announcements import announce_test
from alphaledger.webhooks.delivery import look_up, require_allowed

LOOK_UP_SECONDS = 2
OLD_SECRET_KEPT = timedelta(hours=24)
# The audit trail records these fields of a webhook.
SETTINGS = {"name", "host", "format", "events", "ledgers", "disabled"}

router = APIRouter(route_class=Route, tags=["webhooks"], responses=GUARDED | documented(404))


@router.post("/webhooks", status_code=201, responses=WITH_BODY, openapi_extra=needs("admin"))
def create_webhook(service: Context, caller: Admin, request: NewWebhook) -> IssuedWebhook:
    """Send events to a URL, signed as Standard Webhooks."""
    caller.reach_all()
    host = request.url.host or ""
    # A name that doesn't resolve yet, or not in time, is still checked at each delivery.
    with suppress(OSError, UnicodeError):
        require_allowed(host, look_up(host).result(LOOK_UP_SECONDS), service.settings.webhooks_allow_private)
    id, stated = secrets.token_hex(8), request.model_dump_json()
    with service.database.write() as connection:
        for name in request.ledgers or ():
            load_ledger(connection, name, named_in_body=True)
        store.add(connection, id=id, request=stated, secret=_new_secret(), disabled=False, created_at=now())
        row = _find(connection, id)
        trail.record(connection, caller, f"webhooks/{id}", "create", {}, _settings(row))
    return IssuedWebhook.model_validate(_fields(row))


@router.get("/webhooks", openapi_extra=needs("admin"))
def list_webhooks(service: Context, caller: Admin, paging: Pages) -> Page[Webhook]:
    """List the webhooks, oldest first."""
    caller.reach_all()
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging)
    return Page[Webhook](items=[Webhook.model_validate(_fields(row)) for row in rows], next=cursor)


@router.patch("/webhooks/{id}", responses=WITH_BODY, openapi_extra=needs("admin"))
def change_webhook(service: Context, caller: Admin, id: Id, change: WebhookChange) -> Webhook:
    """Rename, disable or enable a webhook."""
    caller.reach_all()
    with service.database.write() as connection:
        before = _locked(connection, id)
        if "name" in change.model_fields_set:
            renamed = _request(before).model_copy(update={"name": change.name})
            store.update(connection, id, request=renamed.model_dump_json())
        if change.disabled:
            store.disable(connection, id, "an admin disabled the webhook")
        elif change.disabled is False and before["disabled"]:
            store.update(connection, id, disabled=False, failing_since=None, error=None, paused_until=None)
        after = _find(connection, id)
        trail.record(connection, caller, f"webhooks/{id}", "amend", _settings(before), _settings(after))
    return Webhook.model_validate(_fields(after))


@router.post("/webhooks/{id}/secret", openapi_extra=needs("admin"))
def rotate_secret(service: Context, caller: Admin, id: Id) -> IssuedWebhook:
    """Make a new signing secret. For 24 hours, messages are signed with the one before it too."""
    caller.reach_all()
    with service.database.write() as connection:
        old, until = _locked(connection, id)["secret"], now() + OLD_SECRET_KEPT
        store.update(connection, id, secret=_new_secret(), old_secret=old, old_secret_until=until)
        trail.record(connection, caller, f"webhooks/{id}", "amend", {}, {"secret": "new"})
        return IssuedWebhook.model_validate(_fields(_find(connection, id)))


@router.post("/webhooks/{id}/test", status_code=202, openapi_extra=needs("admin"))
def send_test_message(service: Context, caller: Admin, id: Id) -> Message:
    """Try once to send a test message, even to a disabled webhook. The list of messages gives the outcome."""
    caller.reach_all()
    with service.database.write() as connection:
        return _message(announce_test(connection, id, _request(_locked(connection, id))) | {"error": None})


@router.delete("/webhooks/{id}", status_code=204, openapi_extra=needs("admin"))
def remove_webhook(service: Context, caller: Admin, id: Id) -> None:
    """Delete a webhook and its unsent messages."""
    caller.reach_all()
    with service.database.write() as connection:
        row = _locked(connection, id)
        store.remove(connection, id)
        trail.record(connection, caller, f"webhooks/{id}", "delete", _settings(row), {})


@router.get("/webhooks/{id}/messages", openapi_extra=needs("admin"))
def list_messages(service: Context, caller: Admin, id: Id, paging: Pages) -> Page[Message]:
    """List the messages of the last 30 days, newest first, with the outcome of each."""
    caller.reach_all()
    with service.database.read() as connection:
        _find(connection, id)
        rows, cursor = store.messages(connection, id, paging)
    return Page[Message](items=list(map(_message, rows)), next=cursor)


def _new_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"


def _find(connection: Connection, id: str) -> RowMapping:
    if not (row := store.find(connection, id)):
        raise NotFound(f'there is no webhook with the id "{id}"')
    return row


def _locked(connection: Connection, id: str) -> RowMapping:
    store.lock(connection, id)
    return _find(connection, id)


def _request(row: RowMapping) -> NewWebhook:
    return NewWebhook.model_validate_json(row["request"])


def _fields(row: RowMapping) -> dict[str, Any]:
    request, due = _request(row), row["next_attempt"]
    next_attempt = due and max(due, row["paused_until"] or due)
    return {**row, **dict(request), "host": request.url.host, "next_attempt": next_attempt}


def _settings(row: RowMapping) -> dict[str, Any]:
    return {name: value for name, value in _fields(row).items() if name in SETTINGS}


def _message(row: Mapping[Any, Any]) -> Message:
    status = "pending" if row["due"] else "failed" if row["error"] else "delivered"
    return Message.model_validate({**row, "status": status})
