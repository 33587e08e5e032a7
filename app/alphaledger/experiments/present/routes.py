"""Routes that only read experiments: the gate, the counts of badges and the latest wins."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from alphaledger.experiments.present import reading
from alphaledger.http.dependencies import Context, Id, Reader, Secret, answer, needs, stored_page
from alphaledger.http.problems import GUARDED, documented
from alphaledger.http.route import Route
from alphaledger.schemas.base import Identifier, Name, Page, Request
from alphaledger.schemas.breakdowns import Interactions
from alphaledger.schemas.experiment import Experiment, Gate
from alphaledger.schemas.headline import BadgeCounts

router = APIRouter(route_class=Route, tags=["gate"], responses=GUARDED | documented(404, 409))
overview_router = APIRouter(route_class=Route, tags=["experiments"], responses=GUARDED)
FRESH = {"Cache-Control": "no-store"}


# These models refuse a misspelt parameter. Otherwise ?expct=fail would fire a rollback hook on a pass.
class GateQuery(Request):
    variant: Name | None = None


class Expectation(GateQuery):
    expect: Literal["pass", "fail", "any"] = "pass"


@router.get("/experiments/{id}/gate", response_model=Gate, openapi_extra=needs("gate"))
def get_gate(service: Context, secret: Secret, id: Id, asked: Annotated[GateQuery, Query()]) -> Response:
    """The verdict. `variant` is required when there are several treatments."""
    return answer(reading.gate(service, secret, id, asked.variant), headers=FRESH)


@router.post(
    "/experiments/{id}/gate",
    response_model=Gate,
    responses={412: {"model": Gate, "description": "The verdict is not the expected one"}},
    openapi_extra=needs("gate"),
)
def check_gate(service: Context, secret: Secret, id: Id, asked: Annotated[Expectation, Query()]) -> Response:
    """For callers that read only the status: 200 on the expected verdict. It ignores its body."""
    gate = reading.gate(service, secret, id, asked.variant)
    return answer(gate, 200 if asked.expect in (gate.verdict, "any") else 412, FRESH)


@overview_router.get(
    "/experiments/{id}/interactions", responses=documented(404, 409), openapi_extra=needs("read")
)
def get_interactions(service: Context, caller: Reader, id: Id) -> Interactions:
    """Whether the primaries' effects depend on the arms of other experiments on the events feed."""
    return reading.with_other_experiments(service, caller, id)


@overview_router.get("/badges", openapi_extra=needs("read"))
def count_badges(service: Context, caller: Reader, ledger: Identifier | None = None) -> BadgeCounts:
    """What each badge means, and how many experiments have it. `GET /experiments?badge=` lists them."""
    return reading.badge_counts(service, caller, ledger)


@overview_router.get(
    "/ledgers/{name}/wins",
    response_model=Page[Experiment],
    responses=documented(404),
    openapi_extra=needs("read"),
)
def list_latest_wins(service: Context, caller: Reader, name: Id) -> Response:
    """The last ten, by the time of the win, in brief. A safe rollout is no win."""
    return stored_page((reading.latest_wins(service, caller, name), None))
