"""Routes for who counts: the company's exclusions and closed days, and each experiment's rules."""

from functools import partial

from fastapi import APIRouter, Response

from alphaledger.http.dependencies import Admin, Context, Id, Reader, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.http.writes import IfMatch, Writes, etags
from alphaledger.population import service as population_service
from alphaledger.schemas.population import ClosedDays, Eligibility, Exclusions, NewExclusions

router = APIRouter(route_class=Route, tags=["population"], responses=GUARDED)


@router.get("/exclusions", openapi_extra=needs("read"))
def get_exclusions(service: Context, caller: Reader, response: Response) -> Exclusions:
    """The filter and the units that count in no experiment. They are not shown to a token tied to ledgers."""
    caller.reach_all()
    exclusions = population_service.company_rules(service).exclusions
    response.headers["ETag"] = f'"{population_service.etag(exclusions)}"'
    return exclusions


@router.put("/exclusions", responses=WITH_BODY | documented(412), openapi_extra=needs("admin"))
async def set_exclusions(
    service: Context, writes: Writes, caller: Admin, request: NewExclusions, if_match: IfMatch = ""
) -> Exclusions:
    """Replace them, also in every running experiment, whose log records it. A retry is safe."""
    exclusions = Exclusions(where=request.where, units=request.units)
    work = partial(
        population_service.replace, service, caller, "exclusions", exclusions, request.reason, etags(if_match)
    )
    await writes.run("the company's rules", work, is_edit=True)
    return exclusions


@router.get("/closed-days", openapi_extra=needs("read"))
def get_closed_days(service: Context, caller: Reader, response: Response) -> ClosedDays:
    """The days on which an absence of events is no fault."""
    days = population_service.company_rules(service).closed_days
    response.headers["ETag"] = f'"{population_service.etag(days)}"'
    return days


@router.put("/closed-days", responses=WITH_BODY | documented(412), openapi_extra=needs("admin"))
async def set_closed_days(
    service: Context, writes: Writes, caller: Admin, request: ClosedDays, if_match: IfMatch = ""
) -> ClosedDays:
    """Replace them, also in every running experiment, whose log records it. A retry is safe."""
    work = partial(population_service.replace, service, caller, "closed_days", request, None, etags(if_match))
    await writes.run("the company's rules", work, is_edit=True)
    return request


@router.get("/experiments/{id}/eligibility", responses=documented(404), openapi_extra=needs("read"))
def get_eligibility(service: Context, caller: Reader, id: Id) -> Eligibility:
    """The dates and exclusions that decide who counts in it. Once it is finalized, they no longer change."""
    return population_service.eligibility(service, caller, id)
