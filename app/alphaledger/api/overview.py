"""Routes for many experiments at a glance."""

from fastapi import APIRouter, Response

from alphaledger.api.dependencies import Context, Id, Reader, needs, stored_page
from alphaledger.api.problems import GUARDED, documented
from alphaledger.api.routes import Route
from alphaledger.schemas.base import Identifier, Page
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.headline import BadgeCounts
from alphaledger.service import overview

router = APIRouter(route_class=Route, tags=["experiments"], responses=GUARDED)


@router.get("/badges", openapi_extra=needs("read"))
def count_badges(service: Context, caller: Reader, ledger: Identifier | None = None) -> BadgeCounts:
    """What each badge means, and how many experiments have it. `GET /experiments?badge=` lists them."""
    return overview.badge_counts(service, caller, ledger)


@router.get(
    "/ledgers/{name}/wins",
    response_model=Page[Experiment],
    responses=documented(404),
    openapi_extra=needs("read"),
)
def list_latest_wins(service: Context, caller: Reader, name: Id) -> Response:
    """The last ten, by the time of the win, in brief. A safe rollout is no win."""
    return stored_page((overview.latest_wins(service, caller, name), None))
