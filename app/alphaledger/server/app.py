"""The ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI

from alphaledger import __version__
from alphaledger.assignment import routes as assignment_routes
from alphaledger.assignment.payloads import RELOAD_SECONDS, Payloads
from alphaledger.audit import routes as audit_routes
from alphaledger.context import Service
from alphaledger.events import privacy, refused, segment_routes, unknown_tokens
from alphaledger.events import routes as event_routes
from alphaledger.events.intake import Intake
from alphaledger.events.refresh import supervision
from alphaledger.events.retention import delete_expired
from alphaledger.experiments import finalize, preview_routes
from alphaledger.experiments import routes as experiment_routes
from alphaledger.experiments.present import rewording
from alphaledger.experiments.present import routes as present_routes
from alphaledger.experiments.write import upgrade
from alphaledger.http import problems
from alphaledger.http.bodies import BodyLimit
from alphaledger.http.cors import CrossOrigin
from alphaledger.http.queue import WriteQueue
from alphaledger.ingest import routes as batch_routes
from alphaledger.jobs.periodic import Job, running
from alphaledger.ledgers import routes as ledger_routes
from alphaledger.library import routes as library_routes
from alphaledger.people import routes as people_routes
from alphaledger.people import service as token_service
from alphaledger.population import routes as population_routes
from alphaledger.programme import routes as programme_routes
from alphaledger.review import routes as review_routes
from alphaledger.server import monitoring, pages, request_log, retention
from alphaledger.settings import Settings
from alphaledger.webhooks import announcements, dispatcher
from alphaledger.webhooks import routes as webhook_routes

DESCRIPTION = (
    "A/B tests that stay valid however often anyone looks, under a ledger that keeps the false discovery"
    " rate across all of them under a target. Errors are RFC 9457 problem documents."
)


def _jobs(service: Service, payloads: Payloads) -> list[Job]:
    """List the background jobs. Every process runs all of them, and they are safe to run concurrently."""
    sender, refresher = dispatcher.Dispatcher(service), supervision.Supervisor(service)
    save_uses = partial(token_service.save_uses, service)
    return [
        Job(
            "sending webhooks", sender.send_due, dispatcher.POLL_SECONDS, busy_seconds=0, finish=sender.finish
        ),
        Job("running the refresher", refresher.check, supervision.CHECK_SECONDS, finish=refresher.stop),
        Job("reloading the SDK payload", payloads.reload, RELOAD_SECONDS),
        Job("announcing stale results", partial(announcements.announce_holds, service), 5),
        Job("masking flags for tied tokens", partial(privacy.mask_stored, service, set()), 5),
        Job("analysing outdated experiments", partial(upgrade.analyse_outdated, service), 60),
        Job("finalizing settled experiments", partial(finalize.finalize_settled, service), 60),
        Job("rewording outdated headlines", partial(rewording.reword_outdated, service), 300),
        Job("deleting expired events", partial(delete_expired, service), 600),
        Job("deleting refused rows", partial(refused.delete_unneeded, service), 600),
        Job("saving tokens' last uses", save_uses, 60, finish=save_uses),
        Job("deleting what is past its retention", partial(retention.sweep, service), 600),
    ]


def create_app(settings: Settings | None = None) -> FastAPI:
    """Create the application. `startup.start` must have prepared its database."""
    service = Service.of(settings or Settings())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with running(_jobs(service, app.state.payloads), service.stopping):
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
    app.state.payloads = Payloads(service)
    app.state.durations = monitoring.request_durations()
    app.add_middleware(BodyLimit, service=service)
    app.add_middleware(pages.PrefixedLocation)
    app.add_middleware(pages.BrowserRedirects)
    app.add_middleware(request_log.RequestLog, durations=app.state.durations)
    app.add_middleware(CrossOrigin)
    problems.install(app)
    unknown_tokens.install(app)
    for router in (
        assignment_routes.sdk_router,
        batch_routes.router,
        experiment_routes.router,
        assignment_routes.router,
        preview_routes.router,
        present_routes.router,
        present_routes.overview_router,
        event_routes.router,
        segment_routes.router,
        ledger_routes.router,
        library_routes.router,
        population_routes.router,
        programme_routes.router,
        people_routes.router,
        review_routes.router,
        audit_routes.router,
        webhook_routes.router,
        monitoring.router,
        pages.router,
    ):
        app.include_router(router)
    return app
