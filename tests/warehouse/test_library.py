"""Library definitions on every engine, against the same metrics worked out in plain Python."""

import math
import random
from collections import defaultdict
from datetime import timedelta
from itertools import permutations
from uuid import uuid4

import ibis
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from alphaledger.warehouse import sync
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START, TICK
from tests.warehouse.test_engines import clickhouse, folder, into_clickhouse, spark_url  # noqa: F401

WEEK = {"window": "7d"}
REVENUE = {"event": "order", "value": "total", "aggregate": "sum", **WEEK}
LIBRARY = {
    "bought": {"event": "order", **WEEK},
    "revenue": REVENUE | {"cap": 120, "cuped": "14d"},
    "orders": {"event": "order", "aggregate": "count", **WEEK},
    "pages": {"event": "view", "value": "page", "aggregate": "count_distinct", "window": "2d"},
    "per_order": REVENUE | {"denominator": "orders", "cuped": "7d", "cap": 100},
    "per_view": {
        "event": "cart",
        "aggregate": "count",
        "denominator": {"event": "view", "aggregate": "count"},
        **WEEK,
    },
    "p75": {"event": "view", "value": "ms", "aggregate": "mean", "quantile": 0.75, **WEEK},
    "day_3": {"event": "view", "delay": "3d", "window": "1d"},
    "middling": {"event": "order", "where": {"total": {"gt": 20, "lte": 60}}, "aggregate": "count", **WEEK},
    "away": {"event": "view", "where": {"page": {"not": "home"}, "ms": {"gte": 100, "lt": 400}}, **WEEK},
    "nowhere": {"event": "view", "where": {"page": ""}, "aggregate": "count", **WEEK},
    "checkout": {
        "steps": [{"event": "view", "where": {"page": "shoes"}}, "cart", "order"],
        "cuped": "14d",
        **WEEK,
    },
    "again": {"steps": ["view", "cart", "view"], "delay": "1d", "window": "6d"},
    "first_views": {"event": "view", "aggregate": "count", "once_per": "page", **WEEK},
    "regular": {"event": "order", "at_least": 3, **WEEK},
    "net": REVENUE | {"minus": {"event": "view", "value": "ms", "aggregate": "sum", "window": "2d"}},
    "early": REVENUE | {"delay": "-2d", "cuped": "5d"},
    "either": {
        "event": "view",
        "where": {"any_of": [{"page": {"contains": "HOE"}}, {"ms": {"gt": 250}}]},
        "aggregate": "count",
        **WEEK,
    },
}
SOURCE = {
    "assignments": {"table": "seen", "unit": "user_id", "variant": "arm", "time": "at"},
    "events": {
        "order": {"table": "sales", "unit": "buyer", "time": "at", "where": {"status": "paid"}}
        | {"properties": {"total": "amount"}},
        "*": {"table": "tracks", "unit": "user_id", "time": "at", "event": "name"},
    },
}


def world(units=400):
    """Few distinct times, so that steps often tie, and events often lie on the edge of a window."""
    rng, seen, events = random.Random(3), [], defaultdict(list)
    moments = [day * DAY - tick * TICK for day in (-14, -7, -2, 0, 1, 2, 3, 4, 7) for tick in (0, 1)]
    for unit in range(units):
        seen.append({"user_id": unit, "arm": rng.choice("ab"), "at": START + rng.random() * 5 * DAY})
        for _ in range(rng.choice([0, 4, 25, 40])):
            events[unit].append(
                {
                    "name": rng.choice(["view", "view", "cart", "order", "noise"]),
                    "age": rng.choice(moments),
                    "page": rng.choice(["home", "shoes", "shoes", None]),
                    "ms": rng.choice([None, 50, 100, 250, 400, rng.randrange(900)]),
                    "total": rng.choice([20.0, 60.0, rng.randrange(9000) / 100]),
                    "status": rng.choice(["paid", "paid", "void"]),
                }
            )
    return seen, events


def tables():
    seen, events = world()
    rows = [
        e | {"user_id": x["user_id"], "at": x["at"] + e["age"]} for x in seen for e in events[x["user_id"]]
    ]
    random.Random(4).shuffle(rows)
    sales = [
        {
            "buyer": str(e["user_id"]),
            "at": e["at"].replace(tzinfo=None),
            "amount": e["total"],
            "status": e["status"],
        }
        for e in rows
        if e["name"] == "order"
    ]
    tracks = [
        {key: e[key] for key in ("user_id", "at", "name", "page", "ms")} for e in rows if e["name"] != "order"
    ]
    return {
        name: pa.Table.from_pylist(x) for name, x in {"seen": seen, "sales": sales, "tracks": tracks}.items()
    }


def expected(exposure, events):
    def within(name, start, end):
        return [
            e
            for e in events
            if e["name"] == name
            and start * DAY <= e["age"] < end * DAY
            and (name != "order" or e["status"] == "paid")
        ]

    def spent(start, end):
        return sum(e["total"] for e in within("order", start, end))

    def checkout(*span):
        views = [e for e in within("view", *span) if e["page"] == "shoes"]
        carts, orders = within("cart", *span), within("order", *span)
        return any(v["age"] <= c["age"] <= o["age"] for v in views for c in carts for o in orders)

    views, orders = within("view", 0, 7), within("order", 0, 7)
    times = [e["ms"] for e in views if e["ms"] is not None]
    values = {
        "bought": bool(orders),
        "revenue": spent(0, 7),
        "revenue_before_14d": min(spent(-14, 0), 240),
        "orders": len(orders),
        "pages": len({e["page"] for e in within("view", 0, 2)} - {None}),
        "per_order": spent(0, 7),
        "per_order_before_7d": spent(-7, 0),
        "orders_before_7d": len(within("order", -7, 0)),
        "per_view": len(within("cart", 0, 7)),
        "per_view_denominator": len(views),
        "day_3": bool(within("view", 3, 4)),
        "middling": sum(20 < e["total"] <= 60 for e in orders),
        "away": any(e["page"] != "home" and 100 <= (e["ms"] or 0) < 400 for e in views),
        "nowhere": sum(e["page"] is None for e in views),
        "first_views": len({e["page"] for e in views} - {None, *(e["page"] for e in within("view", -7, 0))})
        + sum(e["page"] is None for e in views),
        "regular": len(orders) >= 3,
        "net": spent(0, 7) - sum(e["ms"] or 0 for e in within("view", 0, 2)),
        "early": spent(-2, 5),
        "early_before_5d": spent(-7, -2),
        "either": sum(e["page"] == "shoes" or (e["ms"] or 0) > 250 for e in views),
        "checkout": checkout(0, 7),
        "checkout_before_14d": math.log1p(len(within("order", -14, 0))),
        "again": any(
            timedelta(0) <= c["age"] - a["age"] and c["age"] <= b["age"] and a["age"] < b["age"]
            for a, b in permutations(within("view", 1, 7), 2)
            for c in within("cart", 1, 7)
        ),
    }
    row = {"unit": str(exposure["user_id"]), "variant": exposure["arm"]}
    return (
        row
        | {name: float(x) for name, x in values.items()}
        | {"p75": sum(times) / len(times) if times else None}
    )


def expected_rows():
    seen, events = world()
    return [expected(exposure, events[exposure["user_id"]]) for exposure in seen]


@pytest.fixture(params=["parquet", "csv", "postgres", "spark", "clickhouse"])
def place(request, tmp_path):
    """Puts tables on each engine, and gives their source there, with any open backend."""
    engine, get = request.param, request.getfixturevalue
    suffix = {"postgres": "", "clickhouse": "", "csv": ".csv"}.get(engine, ".parquet")

    def moved(relation):
        return relation | {"table": relation["table"] + suffix} if "table" in relation else relation

    def place(source, tables):
        backend, fields = get("clickhouse")() if engine == "clickhouse" else None, {"folder": tmp_path}
        if engine in ("postgres", "spark"):
            fields["connection"] = get("spark_url") if engine == "spark" else get("postgres").new_database()
        for name, table in tables.items():
            pyarrow.parquet.write_table(table, tmp_path / f"{name}.parquet")
            pyarrow.csv.write_csv(table, tmp_path / f"{name}.csv")
            if engine == "clickhouse":
                into_clickhouse(backend.con, name, tmp_path / f"{name}.parquet")
            elif engine == "postgres":
                database = ibis.connect(fields["connection"])
                database.create_table(name, table)
                database.raw_sql("ANALYZE").close()
                database.disconnect()
        for part in source.keys() & {"events", "metrics"}:
            fields[part] = {name: moved(relation) for name, relation in source[part].items()}
        return fields | {"assignments": moved(source["assignments"])}, backend

    return place


def test_every_kind_of_definition_gives_what_its_rows_give(client, place):
    (source, backend), tag = place(SOURCE, tables()), uuid4().hex[:8]
    library = {f"{tag}.{name}": fields | {"column": name} for name, fields in LIBRARY.items()}
    library[f"{tag}.per_order"]["denominator"] = f"{tag}.orders"
    client.library.apply({"metrics": library})
    synced, posted = (
        shop.register(client, [{"use": name} for name in library], variants=["a", "b"]) for _ in "12"
    )
    report = sync(source | {"experiment": synced}, client, connection=backend)
    shop.assert_same(report.experiment, client.ingest(posted, expected_rows()).experiment)
    assert report.eventless == []
    assert all(result.control_mean not in (None, 0, 1) for result in report.experiment.results)
