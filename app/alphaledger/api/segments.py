"""Routes for who a treatment worked for, and how treatments compare."""

from typing import Annotated

from fastapi import APIRouter, Query

from alphaledger.api.dependencies import Context, Id, Reader, needs
from alphaledger.api.problems import GUARDED, documented
from alphaledger.api.routes import Route
from alphaledger.schemas.segments import ComparisonFilter, Comparisons, SegmentFilter, Segments
from alphaledger.service import segments

router = APIRouter(tags=["experiments"], responses=GUARDED | documented(404, 409), route_class=Route)


@router.get("/experiments/{id}/segments", openapi_extra=needs("read"))
def get_segments(
    service: Context, caller: Reader, id: Id, wanted: Annotated[SegmentFilter, Query()]
) -> Segments:
    """Each metric by each segment column and by `week`, corrected as one family. They never open the gate."""
    return segments.by_segment(service, caller, id, wanted)


@router.get("/experiments/{id}/comparisons", openapi_extra=needs("read"))
def get_comparisons(
    service: Context, caller: Reader, id: Id, wanted: Annotated[ComparisonFilter, Query()]
) -> Comparisons:
    """Each treatment against each other one, corrected as one family. They never open the gate."""
    return segments.between_treatments(service, caller, id, wanted)
