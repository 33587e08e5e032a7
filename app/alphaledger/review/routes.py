"""Routes for the review of a draft."""

from typing import Annotated, Any

from fastapi import APIRouter, Body

from alphaledger.experiments.write.commit import write
from alphaledger.http.dependencies import Context, Id, Reader, Writer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.http.writes import IfMatch, etags
from alphaledger.review import service as review_service
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.review import ReviewSheet

router = APIRouter(route_class=Route, tags=["review"], responses=GUARDED | documented(404, 409))
EXAMPLE = {"baseline": {"mean": 0.1}, "effect": {"relative": 0.1}, "units_per_day": 5000}


@router.get("/experiments/{id}/review", openapi_extra=needs("read"))
def get_review(service: Context, caller: Reader, id: Id) -> ReviewSheet:
    """A draft's hypothesis, power and stake, and whatever is unusual about it."""
    return review_service.sheet(service, caller, id)


@router.put("/experiments/{id}/assumptions", responses=WITH_BODY, openapi_extra=needs("write"))
def set_assumptions(
    service: Context, caller: Writer, id: Id, assumptions: Annotated[dict[str, Any], Body(examples=[EXAMPLE])]
) -> ReviewSheet:
    """Give the fields that `POST /plan` takes beyond a design, so that the reviewer sees its power."""
    return review_service.set_assumptions(service, caller, id, assumptions)


@router.post(
    "/experiments/{id}/approve", responses=documented(412), openapi_extra=needs("write", owners_only=False)
)
def approve_draft(service: Context, caller: Writer, id: Id, if_match: IfMatch = "") -> Experiment:
    """Approve somebody else's draft, so that it can start. An edit that matters undoes the approval."""
    return write(service, caller, id, review_service.approve, etags(if_match)).view
