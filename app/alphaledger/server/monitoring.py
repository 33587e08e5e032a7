"""The routes for health probes and for Prometheus."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from sqlalchemy import Connection, func, select

from alphaledger import metrics
from alphaledger.db.schema import experiments, outbox, webhooks
from alphaledger.events.refresh import store as refresh_store
from alphaledger.http.dependencies import Context, Reader, needs
from alphaledger.http.problems import documented
from alphaledger.http.route import Route
from alphaledger.ledgers import store as ledger_store
from alphaledger.ledgers.service import load_ledger
from alphaledger.server.starting import require_temporary_folder

# It names the folder where workers pool their counts. prometheus_client reads it when it is first imported.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
LEDGER_GAUGES = {
    "wealth": "Alpha not yet drawn",
    "next_alpha": "The level that the next experiment would draw",
    "discoveries": "Discoveries credited",
}

router = APIRouter(route_class=Route, tags=["health"])


@router.get("/healthz")
async def alive() -> dict[str, str]:
    """The process is alive."""
    return {"status": "ok"}


@router.get("/readyz", responses=documented(503))
def ready(service: Context) -> dict[str, str]:
    """The database is reachable, and the temporary folder is writable."""
    require_temporary_folder()
    with service.database.read() as connection:
        connection.execute(select(1))
    return {"status": "ok"}


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    responses=documented(401, 403, 503),
    openapi_extra=needs("read"),
)
def get_metrics(service: Context, caller: Reader, request: Request) -> Response:
    """Get the metrics in Prometheus' text format. The token must reach every ledger."""
    caller.reach_all()
    if SHARED_FOLDER in os.environ:
        counted = list(MultiProcessCollector(None).collect())  # type: ignore[no-untyped-call]
    else:
        counted = [*request.app.state.durations.collect(), *metrics.REGISTRY.collect()]
    with service.database.read() as connection:
        stored = [*_gauges(connection), *_refresh_gauges(connection), *_webhook_gauges(connection)]
    return Response(generate_latest(_Scrape([*counted, *stored])), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def request_durations() -> Histogram:
    return Histogram(
        "alphaledger_request_seconds",
        "Requests answered, by their time",
        ["method", "route", "status"],
        buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
        registry=None,
    )


@dataclass(frozen=True)
class _Scrape:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _gauges(connection: Connection) -> Iterator[Metric]:
    gauge = GaugeMetricFamily(
        "alphaledger_experiments", "Running, or by decision", labels=["ledger", "state"]
    )
    group = experiments.c.ledger, experiments.c.decision
    counts = select(*group, func.count()).where(experiments.c.status != "draft").group_by(*group)
    for name, decision, count in connection.execute(counts):
        gauge.add_metric([name or "", decision or "running"], count)
    yield gauge
    ledgers = [load_ledger(connection, name).view() for name in ledger_store.names(connection)]
    for field, meaning in LEDGER_GAUGES.items():
        gauge = GaugeMetricFamily(f"alphaledger_ledger_{field}", meaning, labels=["ledger"])
        for ledger in ledgers:
            if (value := getattr(ledger, field)) is not None:
                gauge.add_metric([ledger.name], value)
        yield gauge


def _refresh_gauges(connection: Connection) -> list[Metric]:
    labels = ["experiment"]
    behind = GaugeMetricFamily("alphaledger_refresh_lag_seconds", "The age of the results", labels=labels)
    failed = GaugeMetricFamily("alphaledger_refresh_failed", "1 if the last refresh failed", labels=labels)
    for lag in refresh_store.lags(connection):
        behind.add_metric([lag.experiment], lag.seconds)
        failed.add_metric([lag.experiment], int(lag.failed))
    return [behind, failed]


def _webhook_gauges(connection: Connection) -> Iterator[Metric]:
    gauge = GaugeMetricFamily("alphaledger_webhooks", "Webhooks by their state", labels=["state"])
    # A webhook that was disabled while it was failing is dead. One that an admin merely paused is not.
    states = {(False, False): "active", (False, True): "failing", (True, True): "dead", (True, False): "off"}
    found = list(map(tuple, connection.execute(select(webhooks.c.disabled, webhooks.c.error.is_not(None)))))
    for key, state in states.items():
        gauge.add_metric([state], found.count(key))
    yield gauge
    pending = connection.scalar(select(func.count()).where(outbox.c.due.is_not(None)))
    yield GaugeMetricFamily("alphaledger_webhook_messages_pending", "Not yet delivered", pending)
