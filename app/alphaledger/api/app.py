"""The ASGI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from alphaledger import __version__
from alphaledger.api import (
    data,
    events,
    experiments,
    gate,
    health,
    ledgers,
    library,
    metrics,
    overrides,
    overview,
    pages,
    population,
    previews,
    problems,
    programme,
    segment,
    segments,
    tokens,
    webhooks,
)
from alphaledger.api.limits import BodyLimit
from alphaledger.api.observer import Observer
from alphaledger.api.prefix import PrefixedLocation
from alphaledger.api.queue import WriteQueue
from alphaledger.api.sending import EventQueue
from alphaledger.api.signposts import Signposts
from alphaledger.api.small_batches import SmallBatches
from alphaledger.events import supervision, upkeep
from alphaledger.service import chores, courier
from alphaledger.service.context import Service
from alphaledger.settings import Settings

DESCRIPTION = (
    "A/B tests that stay valid however often anyone looks, under a ledger that keeps the false discovery"
    " rate across all of them under a target. Errors are RFC 9457 problem documents."
)


def create_app(settings: Settings | None = None) -> FastAPI:
    """The database must have been made ready by `service.startup.start`."""
    service = Service.of(settings or Settings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stopping = asyncio.Event()
        running = asyncio.gather(
            courier.run(service, stopping),
            chores.run(service, stopping, upkeep.CHORES),
            supervision.run(service, stopping),
        )
        yield
        stopping.set()
        await running
        service.database.close()

    app = FastAPI(
        title="alphaledger",
        version=__version__,
        description=DESCRIPTION,
        lifespan=lifespan,
        # FastAPI's own pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        openapi_url=None,  # `pages` serves it, with a proxy's prefix.
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redirect_slashes=False,
        # It would export exceptions' messages, which may quote users' data.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    app.state.writes = WriteQueue(service)
    app.state.small_batches = SmallBatches(service)
    app.state.event_queue = EventQueue(service)
    app.state.durations = metrics.request_durations()
    app.add_middleware(BodyLimit, service=service)
    app.add_middleware(PrefixedLocation)
    app.add_middleware(Signposts)
    app.add_middleware(Observer, durations=app.state.durations)
    problems.install(app)
    for module in (
        data,
        experiments,
        overrides,
        gate,
        events,
        segment,
        segments,
        ledgers,
        library,
        population,
        programme,
        tokens,
        webhooks,
        health,
        metrics,
        pages,
    ):
        app.include_router(module.router)
    for module in overview, previews:
        app.include_router(module.router)
    return app
