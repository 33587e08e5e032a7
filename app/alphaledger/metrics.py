"""The counters that a worker keeps for Prometheus. `server/monitoring.py` serves them."""

from prometheus_client import CollectorRegistry, Counter

REGISTRY = CollectorRegistry()

ROWS = Counter(
    "alphaledger_event_rows",
    "Rows of the events feed that were stored, or skipped as copies",
    ["kind", "outcome"],
    registry=REGISTRY,
)
REFUSALS = Counter(
    "alphaledger_event_refusals",
    "Whole requests, and single messages of a batch, that the events feed refused",
    ["code", "extent"],
    registry=REGISTRY,
)
