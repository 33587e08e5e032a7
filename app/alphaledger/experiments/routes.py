"""Routes for an experiment's life: register, watch, amend, finalize."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, Header, Path, Query, Response

from alphaledger.events.refresh import waiting
from alphaledger.experiments import amend, change_log, finalize, overrides, phases, register
from alphaledger.experiments.present import reading
from alphaledger.experiments.write.commit import write
from alphaledger.http.dependencies import (
    Admin,
    Context,
    Id,
    Reader,
    Secret,
    Writer,
    answer,
    needs,
    stored_page,
)
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.http.writes import IfMatch, etags
from alphaledger.schemas.base import Name, Page, Paging, Serial
from alphaledger.schemas.breakdowns import (
    Allocation,
    ComparisonFilter,
    Comparisons,
    Quantiles,
    SegmentFilter,
    Segments,
)
from alphaledger.schemas.changes import LogEntry, NewOverride
from alphaledger.schemas.design import Design, NewPhase, PhaseCorrection
from alphaledger.schemas.experiment import Experiment, Finalization, Look, Phase
from alphaledger.schemas.filters import ExperimentFilter, HistoryFilter
from alphaledger.schemas.plan import Plan, PlanRequest

router = APIRouter(route_class=Route, tags=["experiments"], responses=GUARDED | documented(404))


class HistoryPaging(HistoryFilter):
    limit: Annotated[int, Query(ge=1, le=1000)] = reading.HISTORY_POINTS


@router.get(
    "/experiments/{id}",
    response_model=Experiment,
    responses={304: {"description": "Unchanged since that ETag"}},
    openapi_extra=needs("read"),
)
def get_experiment(
    service: Context, secret: Secret, id: Id, if_none_match: Annotated[str, Header()] = ""
) -> Response:
    """The design, results and verdicts. Poll it as often as you like."""
    known = if_none_match.removeprefix("W/").strip('"')
    view, etag = reading.view(service, secret, id, known if known.isalnum() else "")
    headers = {"ETag": f'"{etag}"', "Cache-Control": "private, no-cache"}
    if etag in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    return answer(view, headers=headers)


@router.post(
    "/experiments",
    status_code=201,
    response_model=Experiment,
    responses=WITH_BODY | {200: {"model": Experiment, "description": "Registered before; nothing is drawn"}},
    openapi_extra=needs("write"),
)
def register_experiment(service: Context, caller: Writer, design: Design) -> Response:
    """Register a design and draw its level from its ledger, unless it is a draft."""
    view, created = register.register(service, caller, design)
    return answer(view, 201 if created else 200, {"Location": f"/experiments/{view.id}"})


@router.get("/experiments", response_model=Page[Experiment], openapi_extra=needs("read"))
def list_experiments(
    service: Context, caller: Reader, wanted: Annotated[ExperimentFilter, Query()]
) -> Response:
    """Newest first."""
    return stored_page(reading.listing(service, caller, wanted))


@router.patch("/experiments/{id}", responses=WITH_BODY | documented(412), openapi_extra=needs("write"))
def amend_experiment(
    service: Context,
    caller: Writer,
    id: Id,
    changes: Annotated[dict[str, Any], Body(examples=[{"owner": "Dana", "tags": ["checkout"]}])],
    if_match: IfMatch = "",
) -> Experiment:
    """Replace fields of the design. `metrics` may also be a mapping from a name to what changes, where
    null removes one. After a counted look, nothing changes that could turn a loss into a win."""
    return write(service, caller, id, amend.amend, changes, etags(if_match)).view


@router.post("/experiments/{id}/start", responses=documented(409), openapi_extra=needs("write"))
def start_experiment(service: Context, caller: Writer, id: Id) -> Experiment:
    """Start a draft, and draw its level. One that has started is left as it is."""
    return write(service, caller, id, register.start).view


@router.delete("/experiments/{id}", status_code=204, responses=documented(409), openapi_extra=needs("write"))
def delete_draft(service: Context, caller: Writer, id: Id) -> None:
    """Delete a draft. An experiment that has started stays."""
    write(service, caller, id, register.delete)


@router.get("/experiments/{id}/log", response_model=Page[LogEntry], openapi_extra=needs("read"))
def get_log(service: Context, caller: Reader, id: Id, paging: Annotated[Paging, Query()]) -> Response:
    """Who changed what, oldest first."""
    return stored_page(change_log.listing(service, caller, id, paging))


async def _refreshed(
    service: Context, caller: Writer, id: Id, request: Finalization | None = None, if_match: IfMatch = ""
) -> None:
    await waiting.before_finalizing(service, caller, id, request or Finalization(), etags(if_match))


@router.post(
    "/experiments/{id}/finalize",
    responses=WITH_BODY | documented(412),
    dependencies=[Depends(_refreshed)],
    openapi_extra=needs("write"),
)
def finalize_experiment(
    service: Context, caller: Writer, id: Id, request: Finalization | None = None, if_match: IfMatch = ""
) -> Experiment:
    """Decide, and credit the ledger once. An admin may send `invalid` later."""
    return write(service, caller, id, finalize.finalize, request or Finalization(), etags(if_match)).view


@router.post("/experiments/{id}/phases", status_code=201, responses=WITH_BODY, openapi_extra=needs("write"))
def start_phase(service: Context, caller: Writer, id: Id, request: NewPhase) -> Phase:
    """Start a new allocation. Before any data, the first one posted replaces the design's weights."""
    return write(service, caller, id, phases.start, request).view.phases[-1]


@router.patch("/experiments/{id}/phases/{phase}", responses=WITH_BODY, openapi_extra=needs("write"))
def correct_phase(
    service: Context, caller: Writer, id: Id, phase: Annotated[Serial, Path()], request: PhaseCorrection
) -> Phase:
    """Change a phase's weights or start, until it has data."""
    return write(service, caller, id, phases.correct, phase, request).view.phases[phase - 1]


@router.get("/experiments/{id}/history", response_model=Page[Look], openapi_extra=needs("read"))
def get_history(
    service: Context, caller: Reader, id: Id, paging: Annotated[HistoryPaging, Query()]
) -> Response:
    """One item a look, thinned evenly to 500."""
    return stored_page(reading.history(service, caller, id, paging))


@router.get("/experiments/{id}/allocation", responses=documented(409), openapi_extra=needs("read"))
def get_allocation(service: Context, caller: Reader, id: Id) -> Allocation:
    """Propose the next phase's weights, and name the best arm once it is identified."""
    return reading.allocation(service, caller, id)


@router.get("/experiments/{id}/quantiles", openapi_extra=needs("read"))
def get_quantiles(service: Context, caller: Reader, id: Id, metric: Name | None = None) -> Quantiles:
    """Each variant's band, which holds for all quantiles and looks at once."""
    return reading.quantiles(service, caller, id, metric)


@router.get("/experiments/{id}/segments", responses=documented(409), openapi_extra=needs("read"))
def get_segments(
    service: Context, caller: Reader, id: Id, wanted: Annotated[SegmentFilter, Query()]
) -> Segments:
    """Each metric by each segment column and by `week`, corrected as one family. They never open the gate."""
    return reading.by_segment(service, caller, id, wanted)


@router.get("/experiments/{id}/comparisons", responses=documented(409), openapi_extra=needs("read"))
def get_comparisons(
    service: Context, caller: Reader, id: Id, wanted: Annotated[ComparisonFilter, Query()]
) -> Comparisons:
    """Each treatment against each other one, corrected as one family. They never open the gate."""
    return reading.between_treatments(service, caller, id, wanted)


@router.post("/plan", responses=WITH_BODY, openapi_extra=needs("read"))
def plan_experiment(service: Context, caller: Reader, request: PlanRequest) -> Plan:
    """The level that a design would draw and the units that it needs. Draws nothing."""
    return register.plan(service, caller, request)


@router.post("/experiments/{id}/overrides", responses=WITH_BODY, openapi_extra=needs("admin"))
def override_block(service: Context, caller: Admin, id: Id, request: NewOverride) -> Experiment:
    """Lift the block of a health check. Who did it, and why, stays in the gate's reasons and the report."""
    return write(service, caller, id, overrides.lift, request).view
