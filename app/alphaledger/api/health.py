"""Routes for probes. They need no token and hold no data."""

from fastapi import APIRouter

from alphaledger.api.dependencies import Context
from alphaledger.api.problems import documented
from alphaledger.api.routes import Route
from alphaledger.service import reading

router = APIRouter(route_class=Route, tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", responses=documented(503))
def ready(service: Context) -> dict[str, str]:
    """The database is reachable."""
    reading.ping(service)
    return {"status": "ok"}
