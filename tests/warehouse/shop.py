"""A shop's raw tables with the usual flaws, and the rows that they stand for, worked out in plain Python."""

import random
from collections import defaultdict
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import uuid4

import pyarrow as pa
import pytest

from alphaledger.client.documents import validated
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.warehouse import Source
from alphaledger.warehouse.engine import connect
from alphaledger.warehouse.join.restatement import restate
from alphaledger.warehouse.join.scope import Scope

START = datetime(2026, 3, 1, tzinfo=UTC)
DAY, TICK = timedelta(days=1), timedelta(microseconds=1)
# Quotes and a backslash must stay text, and trimming must not eat the letters of \f, \v or \t.
VARIANTS = ["off", 'it\'s \\ "new"; --v']
ORDERS = {"table": "orders", "unit": "customer", "time": "ordered at"}
VISITS = {"table": "visits", "unit": "user_id", "time": "at", "window": "3d"}
SOURCE = {
    "assignments": {
        "table": "exposures",
        "unit": "user_id",
        "variant": "arm",
        "time": "exposed_at",
        "where": {"test": "checkout"},
    },
    "metrics": {
        "revenue": {**ORDERS, "value": "total", "aggregate": "sum", "window": "7d"},
        "orders": {**ORDERS, "aggregate": "count", "window": "7d"},
        "paid": {**ORDERS, "aggregate": "any", "window": "1d", "where": {"status": ["paid", "o'paid"]}},
        "gifted": {**ORDERS, "value": "gift", "aggregate": "any", "window": "7d"},
        "statuses": {**ORDERS, "value": "status", "aggregate": "count_distinct", "window": "7d"},
        "past_revenue": {**ORDERS, "value": "total", "aggregate": "sum", "before": "14d"},
        "past_orders": {**ORDERS, "aggregate": "count", "before": "14d"},
        "past_largest": {**ORDERS, "value": "total", "aggregate": "max", "before": "14d"},
        "latency": {**VISITS, "value": "latency", "aggregate": "mean"},
        "bytes": {**VISITS, "value": "bytes", "aggregate": "sum"},
        "clock": {**VISITS, "value": "clock", "aggregate": "max"},
        "fee": {**VISITS, "value": "fee", "aggregate": "min"},
    },
}
# What does not depend on how many looks there were.
ESTIMATES = {"units", "control_units", "mean", "control_mean", "estimate", "standard_error"}
BASKET = {"type": "ratio", "column": "revenue", "denominator": "orders"}
METRICS = [
    {"name": "revenue", "cap": 150, "bounds": [-100, 150]},
    {"name": "adjusted", "column": "revenue", "covariate": "past_revenue"},
    {"name": "paid", "type": "proportion"},
    {"name": "gifted", "type": "proportion", "covariate": "past_orders"},
    {"name": "statuses"},
    {"name": "basket", **BASKET},
    {
        "name": "adjusted basket",
        **BASKET,
        "covariate": "past_revenue",
        "covariate_denominator": "past_orders",
    },
    {"name": "latency", "missing": "skip", "covariate": "past_orders"},
    {"name": "capped basket", **BASKET, "cap": 100},
    {"name": "with gaps", "column": "orders", "covariate": "past_largest"},
    {"name": "gaps as 0", "column": "orders", "covariate": "past_largest", "missing": "zero"},
    {
        "name": "basket with gaps",
        **BASKET,
        "covariate": "past_largest",
        "covariate_denominator": "past_orders",
    },
    {"name": "latency or 0", "column": "latency", "missing": "zero"},
    {"name": "p90", "column": "latency", "type": "quantile", "quantile": 0.9, "missing": "skip"},
    {"name": "median", "column": "revenue", "type": "quantile", "quantile": 0.6, "cap": 150},
    {"name": "bytes"},
    {"name": "clock", "missing": "skip"},
    {"name": "fee", "missing": "skip"},
]


def tables(units=600, seed=1):
    rng = random.Random(seed)
    exposures, orders, visits = [], [], []
    for unit in range(2**60, 2**60 + units):  # As doubles, these ids would collide.
        arm, first = rng.choice(VARIANTS), START + rng.random() * 20 * DAY
        exposures.append((unit, arm, first, "checkout"))
        exposures += [(unit, arm, first + rng.random() * DAY, "checkout") for _ in range(rng.randrange(3))]
        exposures.append((unit, "blue", first - DAY, "another"))
        if (chance := rng.random()) < 0.04:  # Some change variant later, and a few have both at once.
            exposures.append((unit, VARIANTS[arm == "off"], first + (chance > 0.007) * TICK, "checkout"))
        edges = [-14 * DAY - TICK, -14 * DAY, -TICK, 0 * DAY, DAY, 7 * DAY - TICK, 7 * DAY]
        for _ in range(rng.choice([0, 0, 1, 3, 8])):
            at = first + rng.choice([rng.choice(edges), rng.uniform(-16, 9) * DAY])
            total = None if rng.random() < 0.05 else Decimal(rng.randrange(-500, 12000)) / 100
            status = rng.choice(["paid", "o'paid", "open", None])
            orders.append((str(unit), at.replace(tzinfo=None), total, status, rng.random() < 0.3))
        for _ in range(rng.choice([0, 1, 2])):
            latency = None if rng.random() < 0.1 else rng.randrange(1, 4000) / 8
            size, clock = rng.randrange(2**62, 2**63), 1e9 + rng.randrange(3)
            visits.append((unit, first + rng.uniform(-1, 4) * DAY, latency, size, clock, 0.1))
    exposures.append((None, "off", START, "checkout"))
    orders += [(who, (START + DAY).replace(tzinfo=None), Decimal(9), "paid", True) for who in (None, "guest")]
    zoned, text, whole = pa.timestamp("us", "UTC"), pa.string(), pa.int64()
    return {
        "exposures": _table(
            rng, exposures, {"user_id": whole, "arm": text, "exposed_at": zoned, "test": text}
        ),
        "orders": _table(
            rng,
            orders,
            {
                "customer": text,
                "ordered at": pa.timestamp("us"),
                "total": pa.decimal128(10, 2),
                "status": text,
                "gift": pa.bool_(),
            },
        ),
        "visits": _table(
            rng,
            visits,
            {"user_id": whole, "at": zoned, "latency": pa.float32(), "bytes": whole}
            | {"clock": pa.float64(), "fee": pa.float64()},
        ),
    }


def _table(rng, rows, types):
    rng.shuffle(rows)
    return pa.table(list(zip(*rows, strict=True)), schema=pa.schema(types))


def rows(tables, now=START + 100 * DAY):
    """One row for each unit whose first variant is known, as the tables stood at `now`."""
    seen, orders, visits = (defaultdict(list) for _ in range(3))
    for row in tables["exposures"].to_pylist():
        if row["test"] == "checkout" and row["user_id"] and row["exposed_at"] <= now:
            seen[row["user_id"]].append(row)
    for row in tables["orders"].to_pylist():
        orders[row["customer"]].append(row | {"at": row["ordered at"].replace(tzinfo=UTC)})
    for row in tables["visits"].to_pylist():
        visits[row["user_id"]].append(row)
    units = []
    for unit, found in seen.items():
        first = min(row["exposed_at"] for row in found)
        if len(arms := {row["arm"] for row in found if row["exposed_at"] == first}) == 1:
            mixed = len({row["arm"] for row in found}) > 1
            units.append(
                _row(unit, arms.pop(), first, orders[str(unit)], visits[unit], now) | {"mixed": mixed}
            )
    return units


def _row(unit, variant, first, orders, visits, now):
    def within(events, start, end):
        return [e for e in events if first + start * DAY <= e["at"] < first + end * DAY and e["at"] <= now]

    week, past, visits = within(orders, 0, 7), within(orders, -14, 0), within(visits, 0, 3)
    latencies = [visit["latency"] for visit in visits if visit["latency"] is not None]
    return {
        "unit": str(unit),
        "variant": variant,
        "first": first,
        "revenue": float(sum(order["total"] or 0 for order in week)),
        "orders": len(week),
        "paid": int(any(order["status"] in ("paid", "o'paid") for order in within(orders, 0, 1))),
        "gifted": int(any(order["gift"] for order in week)),
        "statuses": len({order["status"] for order in week} - {None}),
        "past_revenue": float(sum(order["total"] or 0 for order in past)),
        "past_orders": len(past),
        "past_largest": max((float(o["total"]) for o in past if o["total"] is not None), default=None),
        "latency": sum(latencies) / len(latencies) if latencies else None,
        "bytes": float(sum(visit["bytes"] for visit in visits)),
        "clock": max((visit["clock"] for visit in visits), default=None),
        "fee": min((visit["fee"] for visit in visits), default=None),
    }


def design(metrics=METRICS, variants=VARIANTS, **fields):
    return Design(**{"id": "shop", "variants": variants, "metrics": metrics, "feed": "batches"} | fields)


def restated(fields, design, now=START + 100 * DAY, backend=None, segments=False):
    """What a run would send, without a service; by default only the rows of whole variants."""
    source = validated(Source, fields, experiment="shop")
    with connect(source.connection.get_secret_value(), source.folder, backend) as engine:
        found = restate(engine, Scope.of(source, design, {}, now))
    found.restatement.rows = [row for row in found.restatement.rows if segments or not row.segment]
    return found


def findings(restated):
    return [finding for metric in restated.restatement.metrics.values() for finding in metric.findings]


def source(id, metrics=METRICS, suffix=""):
    """The source for a design with these metrics; with `suffix`, over files."""
    used = {name for metric in metrics for name in Metric(**metric).slots}
    fields = deepcopy(SOURCE) | {"experiment": id}
    fields["metrics"] = {name: column for name, column in fields["metrics"].items() if name in used}
    for relation in fields["assignments"], *fields["metrics"].values():
        relation["table"] += suffix
    return fields


def register(client, metrics=METRICS, **design):
    fields = {"id": uuid4().hex, "ledger": None, "variants": VARIANTS, "metrics": metrics, "feed": "batches"}
    return client.register(fields | design).id


def assert_same(synced, posted, fields=None):
    """Two experiments have the same results, to 1e-9."""
    assert fields or synced.units == posted.units > 0
    for ours, theirs in zip(synced.results, posted.results, strict=True):
        assert theirs.estimate is not None
        ours, theirs = (
            dict(_leaves(result.model_dump(include=fields, exclude={"covers", "days_saved"})))
            for result in (ours, theirs)
        )
        close = {key: pytest.approx(x, rel=1e-9, abs=0) for key, x in theirs.items() if isinstance(x, float)}
        assert ours == theirs | close


def _leaves(value, path=()):
    if isinstance(value, dict | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value
