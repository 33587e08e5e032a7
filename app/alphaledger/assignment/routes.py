"""Routes for assignment: the two that the SDKs call, and those that control or explain what is served."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from alphaledger.assignment import service as assignment_service
from alphaledger.assignment import tracking
from alphaledger.assignment.payloads import Payloads
from alphaledger.context import now
from alphaledger.errors import Unauthenticated
from alphaledger.events import routes as event_routes
from alphaledger.events.intake import EventRequest
from alphaledger.events.segment_routes import KEY_IN_BODY_BYTES
from alphaledger.experiments.write.commit import write
from alphaledger.http.dependencies import Context, Id, Reader, Writer, needs
from alphaledger.http.problems import GUARDED, documented
from alphaledger.http.route import Route
from alphaledger.ingest.receiving import read_body
from alphaledger.schemas.assignment import UnitAssignment
from alphaledger.schemas.events import EventReceipt
from alphaledger.schemas.experiment import Experiment
from alphaledger.tables.body import Body
from alphaledger.tables.events import LONGEST_UNIT

# SDKs add parameters of their own to a URL, so their routes don't refuse unknown ones.
sdk_router = APIRouter(tags=["assignment"], responses=GUARDED)
router = APIRouter(route_class=Route, tags=["assignment"], responses=GUARDED | documented(404, 409))

KEY = {"required": True, "schema": {"type": "string"}, "description": "A token with the scope `events`"}
ORDER = {"event_name": "order", "device_id": "u1", "properties_json": {"total": 34.5}}
EVENTS = {"schema": {"type": "array", "items": {"type": "object"}}, "example": [ORDER]}


@sdk_router.get(
    "/api/features/{key}",
    response_model=dict[str, object],
    responses={304: {"description": "Unchanged since that ETag"}},
    openapi_extra=needs("events") | {"parameters": [KEY | {"name": "key", "in": "path"}]},
)
async def get_features(request: Request) -> Response:
    """The payload for GrowthBook's SDKs, with a feature for each assigned experiment."""
    payloads: Payloads = request.app.state.payloads
    payload = await payloads.get(request.path_params["key"])
    return payload.unchanged if payload.etag in request.headers.get("if-none-match", "") else payload.whole


@sdk_router.post(
    "/track",
    responses=documented(413, 415, 422, 429),
    openapi_extra=needs("events")
    | {
        "parameters": [KEY | {"name": "client_key", "in": "query"}],
        "requestBody": {"required": True, "content": {"text/plain": EVENTS, "application/json": EVENTS}},
    },
)
async def track(request: Request) -> EventReceipt:
    """Exposures and events from GrowthBook's tracking plugin. `GET /events` lists any that were refused."""
    received, intake = now(), event_routes.body_intake(request)
    if not (key := request.query_params.get("client_key")):
        raise Unauthenticated('send a token as "client_key" in the query')
    intake.limit = intake.unchecked = KEY_IN_BODY_BYTES
    intake.advice = "; send smaller batches"
    sent = await read_body(request)
    body = Body(sent.data, "application/json", sent.gzipped)
    read, salvage = partial(tracking.read, received), partial(tracking.salvage, received)
    added = await event_routes.store(request, EventRequest(key, body, read, salvage, "/track"))
    return EventReceipt(stored=added.stored, skipped=added.skipped)


@router.get("/experiments/{id}/assignment", openapi_extra=needs("read"))
def get_assignment(
    service: Context,
    caller: Reader,
    id: Id,
    unit: Annotated[str | None, Query(min_length=1, max_length=LONGEST_UNIT)] = None,
) -> UnitAssignment:
    """A unit's variant, and why. Without a unit: what is served, and the lines to paste into an app."""
    return assignment_service.look_up(service, caller, id, unit)


@router.post("/experiments/{id}/pause", openapi_extra=needs("write", owners_only=False))
def pause_experiment(service: Context, caller: Writer, id: Id) -> Experiment:
    """Give everybody the control, whether it is running or rolled out."""
    return write(service, caller, id, assignment_service.set_paused, True).view


@router.post("/experiments/{id}/resume", openapi_extra=needs("write"))
def resume_experiment(service: Context, caller: Writer, id: Id) -> Experiment:
    """End a pause. Every unit gets the variant that it had."""
    return write(service, caller, id, assignment_service.set_paused, False).view


@router.post("/experiments/{id}/rollback", openapi_extra=needs("write", owners_only=False))
def roll_back_launch(service: Context, caller: Writer, id: Id) -> Experiment:
    """Take back the launch of a finalized experiment. Its decision stands."""
    return write(service, caller, id, assignment_service.roll_back).view
