"""The route by which an admin lifts a block."""

from fastapi import APIRouter

from alphaledger.api.dependencies import Admin, Context, Id, needs
from alphaledger.api.problems import GUARDED, WITH_BODY, documented
from alphaledger.api.routes import Route
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.overrides import NewOverride
from alphaledger.service import overrides
from alphaledger.service.commit import write

router = APIRouter(route_class=Route, tags=["experiments"], responses=GUARDED | documented(404))


@router.post("/experiments/{id}/overrides", responses=WITH_BODY, openapi_extra=needs("admin"))
def override_block(service: Context, caller: Admin, id: Id, request: NewOverride) -> Experiment:
    """Lift the block of a health check. Who did it, and why, stays in the gate's reasons and the report."""
    return write(service, caller, id, overrides.lift, request).view
