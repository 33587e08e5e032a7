"""The routes for probes and for Prometheus, and the counts that they report."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from sqlalchemy import Connection, func, select

from alphaledger.context import Service
from alphaledger.db.schema import experiments, outbox
from alphaledger.experiments.present import reading
from alphaledger.http.dependencies import Context, Reader, needs
from alphaledger.http.problems import documented
from alphaledger.http.route import Route
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.schemas.ledger import Ledger


def experiments_by_state(connection: Connection) -> dict[tuple[str, ...], int]:
    """By ledger, and by decision or else "running". Drafts are not counted."""
    group = experiments.c.ledger, experiments.c.decision
    rows = connection.execute(
        select(*group, func.count()).where(experiments.c.status != "draft").group_by(*group)
    )
    return {(ledger or "", decision or "running"): count for ledger, decision, count in rows}


def pending_messages(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(outbox.c.due.is_not(None))) or 0


@dataclass(frozen=True)
class InstallationCounts:
    ledgers: list[Ledger]
    experiments: dict[tuple[str, ...], int]
    pending_messages: int


def take(service: Service, caller: Caller) -> InstallationCounts:
    caller.reach_all()
    with service.database.read() as connection:
        return InstallationCounts(
            [load_ledger(connection, name).view() for name in ledger_store.names(connection)],
            experiments_by_state(connection),
            pending_messages(connection),
        )


router = APIRouter(route_class=Route, tags=["health"])

# Where workers pool their counts. prometheus_client reads it when it is first imported.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
LEDGER_GAUGES = {
    "wealth": "Alpha not yet drawn",
    "next_alpha": "The level that the next experiment would draw",
    "discoveries": "Discoveries credited",
}


def request_durations() -> Histogram:
    return Histogram(
        "alphaledger_request_seconds",
        "Requests answered, by their time",
        ["method", "route", "status"],
        buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
        registry=None,
    )


@dataclass(frozen=True)
class Scrape:
    requests: Iterable[Metric]
    stored: InstallationCounts

    def collect(self) -> Iterator[Metric]:
        yield from self.requests
        experiments = GaugeMetricFamily(
            "alphaledger_experiments", "Running, or by decision", labels=["ledger", "state"]
        )
        for labels, count in self.stored.experiments.items():
            experiments.add_metric(labels, count)
        yield experiments
        for name, meaning in LEDGER_GAUGES.items():
            gauge = GaugeMetricFamily(f"alphaledger_ledger_{name}", meaning, labels=["ledger"])
            for ledger in self.stored.ledgers:
                if (value := getattr(ledger, name)) is not None:
                    gauge.add_metric([ledger.name], value)
            yield gauge
        yield GaugeMetricFamily(
            "alphaledger_webhook_messages_pending", "Not yet delivered", self.stored.pending_messages
        )


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=documented(401, 403, 503),
    openapi_extra=needs("read"),
)
def get_metrics(service: Context, caller: Reader, request: Request) -> Response:
    """In Prometheus' text format. The token must reach every ledger."""
    shared = SHARED_FOLDER in os.environ
    requests = MultiProcessCollector(None) if shared else request.app.state.durations  # type: ignore[no-untyped-call]
    scrape = Scrape(requests.collect(), take(service, caller))
    return Response(generate_latest(scrape), media_type=CONTENT_TYPE_PLAIN_0_0_4)


probe_router = APIRouter(route_class=Route, tags=["health"])


@probe_router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@probe_router.get("/readyz", responses=documented(503))
def ready(service: Context) -> dict[str, str]:
    """The database is reachable."""
    reading.ping(service)
    return {"status": "ok"}
