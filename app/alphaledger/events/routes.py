"""Routes for events and exposures: send them, see what has arrived, refresh, and erase."""

import re
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor

from alphaledger.errors import Invalid, Refusal
from alphaledger.events import arrivals, erasure, refused
from alphaledger.events.intake import (
    APP_BYTES,
    REQUEST_BYTES,
    EventRequest,
    Intake,
    RowIds,
    is_app,
    read_events,
    read_exposures,
)
from alphaledger.events.log import AppendResult
from alphaledger.events.refresh import waiting
from alphaledger.experiments.present import reading
from alphaledger.http.bodies import IncomingBody
from alphaledger.http.dependencies import Admin, Context, Id, Reader, Secret, Writer, answer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.queue import WriteQueue
from alphaledger.http.route import Route
from alphaledger.http.writes import Key, bare_key
from alphaledger.ingest.receiving import PLAIN_TEXT, read_body
from alphaledger.ingest.routes import table_content
from alphaledger.people.access import authenticate
from alphaledger.schemas.events import ROW_IDS_HEADER, Arrivals, Erasure, EventReceipt
from alphaledger.schemas.experiment import Experiment
from alphaledger.tables.events import LONGEST_UNIT

router = APIRouter(route_class=Route, tags=["events"], responses=GUARDED)

SUBJECT = "the log of events"
SMALL_BYTES = 64 * 1024
EVENTS = [{"unit": "u1", "event": "order", "time": "2026-03-02T10:15:00Z", "id": "order-71", "total": 34.5}]
EXPOSURES = [{"unit": "u1", "variant": "one_page", "time": "2026-03-02T10:00:00Z"}]
ROW_IDS_FORM = r"^([A-Za-z0-9_-]{1,100}):([0-9]{1,15})$"
# `_row_ids` checks the pattern, since its refusal is easier to act on than a regular expression.
RowIdsHeader = Annotated[
    str | None,
    Header(
        alias=ROW_IDS_HEADER,
        description="`TABLE:N` names a table that is sent in parts, and the rows of it that precede this"
        " part. Events without an `id` are then known by their place in it",
        json_schema_extra={"pattern": ROW_IDS_FORM},
    ),
]


async def store(request: Request, incoming: EventRequest) -> AppendResult:
    """Queue the request for the log. Small ones that wait together are parsed and committed together."""
    writes: WriteQueue = request.app.state.writes
    events: Intake = request.app.state.events
    body, intake = incoming.body, body_intake(request)
    if len(body.data) <= SMALL_BYTES and not body.gzipped and body.media_type.startswith(PLAIN_TEXT):
        intake.set_aside(intake.received, is_first=not writes.is_busy(SUBJECT))
        return await writes.run_together(SUBJECT, events.take, incoming, len(body.data))
    # A few kilobytes may unpack to the limit, so the token is checked before it gets a turn.
    await run_in_threadpool(authenticate, request.app.state.service, incoming.secret, "events")
    # The body is parsed before it queues, so that other senders do not wait for that.
    async with intake.turn():
        [parsed] = await run_in_threadpool(events.parse, [incoming])
    if isinstance(parsed, Refusal):
        raise parsed
    intake.set_aside(intake.received + parsed.memory, is_first=not writes.is_busy(SUBJECT))
    return await writes.run_together(SUBJECT, events.store, parsed, parsed.memory)


def body_intake(request: Request) -> IncomingBody:
    intake: IncomingBody = request.scope["intake"]
    return intake


def _table_route(example: list[dict[str, Any]], *refusals: int) -> dict[str, Any]:
    """Give the options of a route that takes a table. Its body is streamed, so FastAPI can't describe it."""
    body = {"required": True, "content": table_content({"type": "object"}, example)}
    nothing_new = {"model": EventReceipt, "description": "Every row had been stored before"}
    return {
        "status_code": 201,
        "response_model": EventReceipt,
        "responses": WITH_BODY | documented(429, *refusals) | {200: nothing_new},
        "openapi_extra": needs("events") | {"requestBody": body},
    }


def _row_ids(written: str | None) -> RowIds | None:
    if written is None:
        return None
    if not (parts := re.fullmatch(ROW_IDS_FORM, written)):
        raise Invalid(f"{ROW_IDS_HEADER}: give a table's name and a number of rows, such as orders-march:0")
    return RowIds(parts[1], int(parts[2]))


async def _receive(
    request: Request, secret: str, key: str | None, experiment: str | None, row_ids: RowIds | None = None
) -> Response:
    """Take in events, or the exposures of this experiment."""
    service, intake = request.app.state.service, body_intake(request)
    intake.limit, intake.advice = min(service.settings.max_body_bytes, REQUEST_BYTES), "; send it in parts"
    may_be_large = intake.declared > APP_BYTES or "transfer-encoding" in request.headers
    if may_be_large and is_app(await run_in_threadpool(authenticate, service, secret, "events")):
        intake.limit = min(intake.limit, APP_BYTES)
    incoming = EventRequest(
        secret,
        await read_body(request),
        partial(read_exposures, experiment) if experiment else read_events,
        partial(refused.of_table, experiment),
        f"/experiments/{experiment}/exposures" if experiment else "/events",
        bare_key(key),
        row_ids,
    )
    added = await store(request, incoming)
    return answer(EventReceipt(stored=added.stored, skipped=added.skipped), 201 if added.stored else 200)


@router.post("/events", **_table_route(EVENTS))
async def post_events(
    request: Request, secret: Secret, row_ids: RowIdsHeader = None, key: Key = None
) -> Response:
    """A table of `unit`, `event`, `time`, an optional `id`, and properties. Every experiment shares them."""
    return await _receive(request, secret, key, None, _row_ids(row_ids))


@router.post("/experiments/{id}/exposures", **_table_route(EXPOSURES, 404))
async def post_exposures(request: Request, secret: Secret, id: Id, key: Key = None) -> Response:
    """A table of `unit`, `variant` and `time`. A unit may come any number of times; its first counts."""
    return await _receive(request, secret, key, id)


@router.get("/events", openapi_extra=needs("read"))
def list_arrivals(service: Context, caller: Reader) -> Arrivals:
    """Events and exposures by name, with their counts and last times, and why any were refused."""
    return arrivals.arrivals(service, caller)


@router.post(
    "/experiments/{id}/refresh",
    response_model=Experiment,
    responses=documented(404, 409),
    openapi_extra=needs("write"),
)
async def refresh_experiment(service: Context, caller: Writer, secret: Secret, id: Id) -> Response:
    """The experiment, once it holds all that was acknowledged before this call."""
    await waiting.refreshed(service, caller, id)
    return answer((await run_in_threadpool(reading.view, service, secret, id, ""))[0])


class _AnyText(PathConvertor):
    regex = "(?s:.*)"  # An id may hold slashes and line breaks.


register_url_convertor("text", _AnyText())


@router.delete("/units/{id:text}", openapi_extra=needs("admin"))
async def erase_unit(
    service: Context, caller: Admin, id: Annotated[str, Path(min_length=1, max_length=LONGEST_UNIT)]
) -> Erasure:
    """Erase a unit and the anonymous ids that are linked to it, on every feed, and say what remains."""
    return await run_in_threadpool(erasure.erase, service, caller, id)
