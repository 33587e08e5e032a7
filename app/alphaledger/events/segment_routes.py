"""Routes for Segment's tracking protocol."""

import json
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool

from alphaledger.context import now
from alphaledger.errors import Refusal, Unauthenticated
from alphaledger.events import routes, segment
from alphaledger.events.intake import APP_BYTES, EventRequest
from alphaledger.http.dependencies import answer, bearer, needs
from alphaledger.http.problems import GUARDED, documented, refusal
from alphaledger.ingest.receiving import read_body
from alphaledger.tables.body import Body

# Trackers add parameters of their own to a URL, so these routes don't refuse unknown ones.
router = APIRouter(prefix="/v1", tags=["segment"], responses=GUARDED | documented(413, 415, 429))

KEY_IN_BODY_BYTES = 2**19
"""Segment's limit on a batch. So much is read for a `writeKey`, before any token has been checked."""
# The token is in the request, never in a cookie, so any page may send it.
ANY_ORIGIN = {"Access-Control-Allow-Origin": "*", "Access-Control-Expose-Headers": "Retry-After"}
PREFLIGHT = ANY_ORIGIN | {
    "Access-Control-Allow-Methods": "POST",
    "Access-Control-Allow-Headers": "Authorization, *",
    "Access-Control-Max-Age": "86400",
}
# analytics.js and the mobile libraries use these short paths.
OTHER_NAMES = {name[0]: name for name in ("batch", *segment.TYPES)} | {"import": "batch"}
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
        try:
            await _receive(request, name)
        except Refusal as error:
            # RudderStack's library retries any refusal that lacks a `code` or a `message`.
            response = refusal(request, error)
            document = json.loads(bytes(response.body))
            document["message"] = document["detail"]
            headers = {key: value for key, value in response.headers.items() if key != "content-length"}
            return Response(json.dumps(document), error.status, headers | ANY_ORIGIN)
        return answer('{"success":true}', headers=ANY_ORIGIN)

    return endpoint


async def _receive(request: Request, name: str) -> None:
    received, intake = now(), routes.body_intake(request)
    secret = await bearer(request) if "authorization" in request.headers else None
    if secret:
        intake.limit = min(APP_BYTES, request.app.state.service.settings.max_body_bytes)
    else:
        intake.limit = intake.unchecked = KEY_IN_BODY_BYTES
        intake.advice = ", unless the token is in a header"
    sent = await read_body(request)
    # Browsers label it text/plain, which spares them a preflight.
    body = Body(sent.data, "application/json", sent.gzipped)
    secret = secret or segment.write_key(await run_in_threadpool(segment.parsed, body, KEY_IN_BODY_BYTES))
    if not secret:
        raise Unauthenticated('send a token, as the user name of Basic auth or as "writeKey" in the body')
    read, salvage = partial(segment.read, name, received), partial(segment.salvage, name, received)
    await routes.store(request, EventRequest(secret, body, read, salvage, f"/v1/{name}"))


async def _preflight() -> Response:
    return Response(status_code=204, headers=PREFLIGHT)


for _name in "batch", *segment.TYPES:
    _content = {"schema": {"type": "object"}, "example": EXAMPLES.get(_name, {"userId": "u1"})}
    router.add_api_route(
        f"/{_name}",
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
for _path, _name in OTHER_NAMES.items():
    router.add_api_route(
        f"/{_path}",
        _endpoint(_name),
        methods=["POST"],
        include_in_schema=False,
        openapi_extra=needs("events"),
    )
for _path in "batch", *segment.TYPES, *OTHER_NAMES:
    router.add_api_route(f"/{_path}", _preflight, methods=["OPTIONS"], include_in_schema=False)
