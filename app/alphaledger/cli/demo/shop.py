"""The demo's shop: one page that GrowthBook's Python SDK assigns and tracks, as a real app would."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from string import Template

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse
from growthbook import GrowthBook
from growthbook.plugins import growthbook_tracking_plugin

from alphaledger.context import Service
from alphaledger.events import store
from alphaledger.experiments import register
from alphaledger.http.dependencies import Id
from alphaledger.people import service as token_service
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.schemas.token import NewToken
from alphaledger.tables.events import EVENTS

EXPERIMENT, USUAL_LABEL = "buy-button", "Submit order"
DESIGN = {
    "id": EXPERIMENT,
    "description": "Plainer words on the shop's button. Its only users are those who visit the shop",
    "team": "Checkout",
    "variants": ["control", "plain_words"],
    "feed": "events",
    "lateness": "5s",
    "assignment": {"values": {"control": USUAL_LABEL, "plain_words": "Buy now, return free"}},
    "metrics": [{"name": "ordered", "type": "proportion", "events": {"event": "order", "window": "2m"}}],
}
PAGE = Template((files("alphaledger.cli.demo") / "shop.html").read_text("utf-8"))
RECEIVED = (
    '<!doctype html><meta http-equiv="refresh" content="1; url=/shop/{visitor}/received">'
    '<title>Received</title><link rel="stylesheet" href="/assets/css/theme.css"><ol>{items}</ol>'
)


def open_shop(service: Service, url: str) -> APIRouter:
    """Register the shop's experiment, and return the routes of its pages. `url` is the service's own."""
    register.register(service, OPERATOR, Design.model_validate(DESIGN))
    key = token_service.issue(service, OPERATOR, NewToken(name="shop", scope="events")).token
    router = APIRouter(prefix="/shop", include_in_schema=False, default_response_class=HTMLResponse)

    @contextmanager
    def sdk_for(visitor: str) -> Iterator[GrowthBook]:
        plugin = growthbook_tracking_plugin(ingestor_host=url)
        sdk = GrowthBook(
            api_host=url, client_key=key, cache_ttl=1, attributes={"id": visitor}, plugins=[plugin]
        )
        try:
            yield sdk
        finally:
            sdk.destroy()  # This sends what it has tracked.

    @router.get("")
    def new_visitor() -> RedirectResponse:
        return RedirectResponse(f"/shop/guest-{secrets.token_hex(4)}", 303)

    @router.get("/{id}")
    def product_page(id: Id) -> str:
        with sdk_for(id) as sdk:
            label = sdk.get_feature_value(EXPERIMENT, USUAL_LABEL)
        return PAGE.substitute(visitor=id, label=escape(label), experiment=EXPERIMENT)

    @router.post("/{id}")
    def order(id: Id) -> str:
        with sdk_for(id) as sdk:
            sdk.log_event("order", {"total": 34.5})
        return received(id)

    @router.get("/{id}/received")
    def received(id: Id) -> str:
        with service.database.snapshot() as connection:
            pages = list(store.rows_of_units(connection, [id], store.state(connection).last))
        rows = (row for page in pages for row in page.select("time", "stream", "name").iter_rows())
        items = (
            f"<li>{time:%H:%M:%S} UTC: your {'' if stream == EVENTS else 'exposure to '}{escape(name)}</li>"
            for time, stream, name in sorted(rows)
        )
        return RECEIVED.format(visitor=id, items="".join(items))

    return router
