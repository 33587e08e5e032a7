"""Routes for Segment's tracking protocol."""

import re
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from alphaledger.context import now
from alphaledger.errors import Unauthenticated, Unavailable
from alphaledger.events import erasure, routes, segment
from alphaledger.events.intake import EventRequest
from alphaledger.http.dependencies import answer, bearer, needs
from alphaledger.http.prefix import forwarded_prefix
from alphaledger.http.problems import GUARDED, SEGMENT_TAG, documented
from alphaledger.ingest.receiving import read_body
from alphaledger.people.access import authenticate
from alphaledger.tables.body import Body

# Trackers add parameters of their own to a URL, so these routes don't refuse unknown ones.
router = APIRouter(tags=[SEGMENT_TAG], responses=GUARDED | documented(413, 415, 429))

KEY_IN_BODY_BYTES = 2**19
"""Segment's limit on a batch. So much is read for a `writeKey`, before any token has been checked."""
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
# analytics.js and the mobile libraries use these short paths.
OTHER_PATHS = {f"/v1/{name[0]}": name for name in ("batch", *segment.TYPES)}
OTHER_PATHS |= {"/v1/import": "batch", "/beacon/v1/batch": "batch"}
TRACK = {"type": "track", "userId": "u1", "event": "order", "properties": {"total": 34.5}}
EXAMPLES = {
    "batch": {"batch": [TRACK]},
    "track": TRACK,
    "identify": {"userId": "u1", "anonymousId": "507f191e"},
    "alias": {"userId": "u1", "previousId": "507f191e"},
}


class Taken(BaseModel):
    """Messages that were refused are listed by `GET /events`; they don't cost their batch."""

    success: Literal[True]


def _endpoint(name: str) -> Callable[[Request], Coroutine[Any, Any, Response]]:
    async def endpoint(request: Request) -> Response:
        await _receive(request, name)
        return answer('{"success":true}')

    return endpoint


async def _receive(request: Request, name: str) -> None:
    service, received, intake = request.app.state.service, now(), routes.body_intake(request)
    # Every library retries a 503. All discard a batch on 422, and RudderStack's on 408 too.
    intake.too_slow = Unavailable
    secret = await bearer(request) if "authorization" in request.headers else None
    if secret:
        intake.limit = min(segment.BATCH_BYTES, service.settings.max_body_bytes)
        intake.advice = "; send smaller batches"
    else:
        intake.limit = intake.unchecked = KEY_IN_BODY_BYTES
        intake.advice = ", unless the token is in a header"
    sent = await read_body(request)
    # Browsers label it text/plain, which spares them a preflight.
    body = Body(sent.data, "application/json", sent.gzipped)
    # A browser's beacon can't have headers, so RudderStack puts its key in the query.
    secret = secret or request.query_params.get("writeKey")
    secret = secret or segment.write_key(await run_in_threadpool(segment.parsed, body, KEY_IN_BODY_BYTES))
    if not secret:
        raise Unauthenticated('send a token, as the user name of Basic auth or as "writeKey" in the body')
    to_erase: set[str] = set()
    read = partial(segment.read, name, received, erase=to_erase.add)
    salvage = partial(segment.salvage, name, received)
    incoming = EventRequest(secret, body, read, salvage, f"/v1/{name}", app_bytes=segment.BATCH_BYTES)
    await routes.store(request, incoming)
    for user in to_erase:
        caller = await run_in_threadpool(authenticate, service, secret, "admin")
        await run_in_threadpool(erasure.erase, service, caller, user)


@router.get("/v1/projects/{key}/settings", include_in_schema=False)
async def segment_settings(request: Request, key: str) -> Response:
    """Tell Segment's libraries for browsers and apps to send everything here, and nothing to Segment.

    The key is not checked, since after any error the libraries for apps would send it to Segment's host.
    """
    protocol, _, address = _own_url(request).partition("://")
    destination = {"apiKey": key, "apiHost": f"{address}/v1", "protocol": protocol}
    # Without a sample rate of 0, the libraries report their own errors to Segment.
    settings = {"integrations": {"Segment.io": destination}, "metrics": {"sampleRate": 0}}
    return JSONResponse(settings, headers={"Cache-Control": "private, max-age=300"})


@router.get("/sourceConfig", include_in_schema=False)
@router.get("/sourceConfig/", include_in_schema=False)
async def rudderstack_settings() -> Response:
    """Tell RudderStack's libraries that their source is enabled. They are given its address themselves."""
    source = {"id": "alphaledger", "name": "alphaledger", "enabled": True, "config": {}, "destinations": []}
    return JSONResponse({"source": source})


def _own_url(request: Request) -> str:
    """Return the public URL, or else the one that the caller used. Only loopback goes without HTTPS."""
    if stated := request.app.state.service.settings.public_url:
        return str(stated).rstrip("/")
    named = request.headers.get("x-forwarded-host") or request.headers.get("host", "")
    host = named.partition(",")[0].strip()
    protocol = request.scope["scheme"] if _LOOPBACK.fullmatch(host) else "https"
    return f"{protocol}://{host}{forwarded_prefix(request.scope)}"


for _name in "batch", *segment.TYPES:
    _content = {"schema": {"type": "object"}, "example": EXAMPLES.get(_name, {"userId": "u1"})}
    router.add_api_route(
        f"/v1/{_name}",
        _endpoint(_name),
        methods=["POST"],
        name=f"segment_{_name}",
        description="One message, an array of them, or `{batch: [...]}`. The token is the write key.",
        response_model=Taken,
        openapi_extra=needs("events")
        | {
            "requestBody": {"required": True, "content": {"application/json": _content}},
            "security": [{bearer.scheme_name: []}],
        },
    )
for _path, _name in OTHER_PATHS.items():
    router.add_api_route(
        _path, _endpoint(_name), methods=["POST"], include_in_schema=False, openapi_extra=needs("events")
    )
