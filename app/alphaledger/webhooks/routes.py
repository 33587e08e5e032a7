"""Routes for webhooks."""

from fastapi import APIRouter

from alphaledger.http.dependencies import Admin, Context, Id, Pages, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.schemas.base import Page
from alphaledger.schemas.webhook import IssuedWebhook, Message, NewWebhook, Webhook
from alphaledger.webhooks import service as webhook_service

router = APIRouter(route_class=Route, tags=["webhooks"], responses=GUARDED | documented(404))


@router.post("/webhooks", status_code=201, responses=WITH_BODY, openapi_extra=needs("admin"))
def create_webhook(service: Context, caller: Admin, request: NewWebhook) -> IssuedWebhook:
    """Send events to a URL, signed as Standard Webhooks."""
    return webhook_service.create(service, caller, request)


@router.get("/webhooks", openapi_extra=needs("admin"))
def list_webhooks(service: Context, caller: Admin, paging: Pages) -> Page[Webhook]:
    """Oldest first."""
    return webhook_service.listing(service, caller, paging)


@router.delete("/webhooks/{id}", status_code=204, openapi_extra=needs("admin"))
def remove_webhook(service: Context, caller: Admin, id: Id) -> None:
    """Its unsent messages go with it."""
    webhook_service.remove(service, caller, id)


@router.get("/webhooks/{id}/messages", openapi_extra=needs("admin"))
def list_messages(service: Context, caller: Admin, id: Id, paging: Pages) -> Page[Message]:
    """Those of the last 30 days, newest first, with the outcome of each."""
    return webhook_service.messages(service, caller, id, paging)
