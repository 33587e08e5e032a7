"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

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
from alphaledger.api.signposts import Signposts
from alphaledger.events import refused, supervision, upkeep
from alphaledger.events.intake import Intake
from alphaledger.jobs.periodic import Job, running
from alphaledger.service import announcements, courier, finalization, retention, upgrade
from alphaledger.service.context import Service
from alphaledger.settings import Settings

DESCRIPTION = (
    "A/B tests that stay valid however often anyone looks, under a ledger that keeps the false discovery"
    " rate across all of them under a target. Errors are RFC 9457 problem documents."
)


def _jobs(service: Service) -> list[Job]:
    """List what every process does beside answering requests. Any number of them may do so at once."""
    sender, refresher = courier.Courier(service), supervision.Supervisor(service)
    return [
        Job("sending webhooks", sender.send_due, courier.POLL_SECONDS, busy_seconds=0, finish=sender.finish),
        Job("running the refresher", refresher.check, supervision.CHECK_SECONDS, finish=refresher.stop),
        Job("announcing stale results", partial(announcements.announce_holds, service), 5),
        Job("analysing outdated experiments", partial(upgrade.analyse_outdated, service), 60),
        Job("finalizing settled experiments", partial(finalization.finalize_settled, service), 60),
        Job("merging small chunks of events", partial(upkeep.merge_small_chunks, service), 120),
        Job("deleting expired events", partial(upkeep.delete_expired, service), 600),
        Job("deleting refused rows", partial(refused.delete_unneeded, service), 600),
        Job("deleting what is past its retention", partial(retention.sweep, service), 600),
    ]


def create_app(settings: Settings | None = None) -> FastAPI:
    """The database must have been made ready by `service.startup.start`."""
    service = Service.of(settings or Settings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with running(_jobs(service), service.stopping):
            yield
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
    app.state.events = Intake(service)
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
