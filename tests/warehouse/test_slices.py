"""Segments, weeks, clusters, listed covariates and limits: on every engine, the same as from rows."""

import random
from functools import cache

import ibis
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alphaledger.errors import Conflict, Invalid
from alphaledger.warehouse import sync
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START
from tests.warehouse.test_engines import clickhouse, folder, spark_url  # noqa: F401
from tests.warehouse.test_library import place  # noqa: F401

pytestmark = pytest.mark.usefixtures("totals_only")
ORDERS = {"table": "bills", "unit": "user", "time": "at"}
SOURCE = {
    "assignments": {"table": "people", "unit": "user", "variant": "arm", "time": "at"},
    "metrics": {
        "spend": ORDERS | {"value": "total", "aggregate": "sum", "window": "7d"},
        "orders": ORDERS | {"aggregate": "count", "window": "7d"},
        "bought": ORDERS | {"aggregate": "any", "window": "7d"},
        "largest": ORDERS | {"value": "total", "aggregate": "max", "window": "7d"},
        "past": ORDERS | {"value": "total", "aggregate": "mean", "before": "14d"},
        "known": ORDERS | {"aggregate": "any", "before": "14d"},
        "country": {"value": "land"},
    },
}
BASKET = {"type": "ratio", "column": "spend", "denominator": "orders"}
METRICS = [
    {"name": "spend", "covariate": ["past", "age", "country", "member"]},
    {"name": "bought", "type": "proportion", "covariate": ["country"]},
    {"name": "basket", **BASKET, "floor": -5, "cap": 150, "covariate": ["age", "country"]},
    {"name": "raised", **BASKET, "floor": 10},
    {"name": "largest", "missing": "skip", "covariate": "past"},
    {"name": "p75", "column": "spend", "type": "quantile", "quantile": 0.75},
]
SEGMENTS = ["country", "member", "tier", "city", "known"]


@cache
def world(units=1500):
    """The tables, and a row for each unit. Later exposures show labels that the treatment has changed."""
    rng, people, bills, rows = random.Random(5), [], [], []
    for unit in range(units):
        first, store = START + rng.random() * 20 * DAY * bool(unit), rng.randrange(40)
        labels = {
            "land": rng.choice(["DE", "DE", "Côte d'Ivoire", " US ", None]),
            "member": rng.choice([True, False, None]),
            "tier": rng.choice([1.0, 2.5]),
            "age": rng.choice([None, *range(20, 30)]),
            "city": "Rome" if rng.random() < 0.3 else f"town {unit}",
            "store": store,
        }
        people.append({"user": unit, "arm": "ab"[store % 2], "at": first} | labels)
        people.append(people[-1] | {"at": first + DAY, "land": "AA", "age": 1, "member": False})
        scale = 40 + 40 * (labels["land"] == "DE") + (labels["age"] or 0)
        own = [(rng.uniform(-14, 7), round(rng.uniform(-20, scale), 2)) for _ in range(rng.choice([0, 3, 9]))]
        bills += [{"user": unit, "at": first + age * DAY, "total": total} for age, total in own]
        week, past = ([total for age, total in own if (age >= 0) == later] for later in (True, False))
        rows.append(
            {"unit": unit, "variant": "ab"[store % 2], "first": first, "country": labels["land"]}
            | labels
            | {"spend": sum(week), "orders": len(week), "bought": int(bool(week)), "known": int(bool(past))}
            | {"largest": max(week, default=None), "past": sum(past) / len(past) if past else None}
        )
    rng.shuffle(people)
    return {"people": pa.Table.from_pylist(people), "bills": pa.Table.from_pylist(bills)}, rows


def fitted(source, experiment):
    used = {name for m in experiment.metrics for name in (*m.slots, *m.regressors)} | set(experiment.segments)
    columns = {name: column for name, column in source["metrics"].items() if name in used}
    return source | {"experiment": experiment.id, "metrics": columns}


def register(client, metrics, **design):
    return client.experiment(shop.register(client, metrics, variants=["a", "b"], **design))


def both(client, placed, metrics, **design):
    """One experiment that is synced, and one that is sent the rows."""
    (source, backend), synced, posted = placed, *(register(client, metrics, **design) for _ in "12")
    sync(fitted(source, synced), client, connection=backend)
    client.ingest(posted.id, world()[1])
    return client.experiment(synced.id), client.experiment(posted.id)


def segments(client, experiment, *by):
    items = client.segments(experiment.id, by=list(by)).items
    return {
        (x.by, x.value, x.metric): (x.control_units, x.units, x.estimate, x.standard_error) for x in items
    }


@pytest.fixture
def placed(place):  # noqa: F811
    return place(SOURCE, world()[0])


@pytest.fixture
def local(tmp_path):
    for name, table in world()[0].items():
        pq.write_table(table, tmp_path / f"{name}.parquet")
    metrics = {
        name: x | {"table": "bills.parquet"} if "table" in x else x for name, x in SOURCE["metrics"].items()
    }
    return {
        "folder": tmp_path,
        "assignments": SOURCE["assignments"] | {"table": "people.parquet"},
        "metrics": metrics,
    }


def test_segments_and_listed_covariates_equal_those_of_the_rows(client, placed):
    synced, posted = both(client, placed, METRICS, segments=SEGMENTS)
    shop.assert_same(synced, posted, shop.ESTIMATES)
    ours, theirs = (segments(client, each, *SEGMENTS) for each in (synced, posted))
    assert ours.keys() == theirs.keys()
    for key, found in theirs.items():
        assert ours[key] == tuple(x and pytest.approx(x, rel=1e-9) for x in found), key
    assert {value for _, value, _ in ours} == {
        *("DE", "Côte d'Ivoire", "US", "", "true", "false", "1", "2.5", "Rome", "other", "0")
    }


def test_limits_at_a_quantile_and_clusters_equal_those_of_the_rows(client, placed):
    metrics = [
        {"name": "spend", "cap": {"quantile": 0.99}, "floor": {"quantile": 0.02}},
        {"name": "basket", **BASKET},
    ]
    synced, posted = both(client, placed, metrics, columns={"cluster": "store"})
    expected = np.quantile([row["spend"] for row in world()[1]], [0.02, 0.99])
    assert synced.metrics[0].limits == pytest.approx(tuple(expected), rel=1e-12)
    shop.assert_same(synced, posted, shop.ESTIMATES)


def test_a_limit_waits_for_closed_windows_and_then_stays(client, local):
    metrics = [{"name": "spend", "cap": {"quantile": 0.99}}, {"name": "orders", "cap": {"quantile": 0.2}}]
    source, rows = fitted(local, register(client, metrics)), world()[1]
    caps = [
        [metric.limits[1] for metric in sync(source, client, as_of=START + day * DAY).experiment.metrics]
        for day in (9, 13, 40)
    ]
    closed = [row for row in rows if row["first"] < START + 5 * DAY]
    # A fifth of all units have no order, so that cap is taken among the others.
    expected = [
        np.quantile([row["spend"] for row in closed], 0.99),
        np.quantile([row["orders"] for row in closed if row["orders"]], 0.2),
    ]
    assert caps == [[None, None], pytest.approx(expected), pytest.approx(expected)]
    capped = np.mean([min(row["spend"], expected[0]) for row in rows if row["variant"] == "a"])
    assert client.experiment(source["experiment"]).results[0].control_mean == pytest.approx(capped)


@pytest.mark.parametrize("offset", [None, 3])
def test_each_week_holds_the_closed_units_that_were_first_exposed_in_it(client, local, offset):
    start = START + (offset or 0) * DAY
    experiment = register(client, [{"name": "spend"}], starts=offset and start)
    sync(fitted(local, experiment), client, as_of=START + 26 * DAY)
    weeks = {}
    for row in world()[1]:
        if row["first"] < START + 18 * DAY and (offset is None or row["first"] >= start):
            week = max((row["first"] - start) // (7 * DAY), 0) + 1
            weeks.setdefault(str(week), {"a": [], "b": []})[row["variant"]].append(row["spend"])
    assert {value: found[:3] for (_, value, _), found in segments(client, experiment, "week").items()} == {
        week: pytest.approx((len(x["a"]), len(x["b"]), np.mean(x["b"]) - np.mean(x["a"])))
        for week, x in weeks.items()
    }


def test_a_segment_that_is_added_later_covers_the_past_and_a_covariate_is_pinned(client, local):
    experiment = register(client, [{"name": "spend", "covariate": ["country", "past"]}])
    sync(fitted(local, experiment), client, as_of=START + 30 * DAY)
    source, grown = fitted(local, experiment), experiment.model_copy(update={"segments": ["tier"]})
    before, after = (shop.restated(source, each, segments=True).restatement for each in (experiment, grown))
    assert before.metrics == after.metrics
    assert sum(row.n for row in after.rows if "tier" in (row.segment or {})) == 1500
    source["metrics"]["country"] = {"value": "city"}
    with pytest.raises(Conflict, match="country"):
        sync(source, client)


def test_a_covariate_with_very_many_values_keeps_the_commonest(client, local):
    metrics = [{"name": "spend", "covariate": ["city", "country"]}]
    experiment = register(client, metrics)
    [row, *_] = shop.restated(fitted(local, experiment) | {"experiment": "shop"}, experiment).restatement.rows
    assert len(row.covariates) == 32 + 4
    assert {"city=Rome", "city=other", "country="} <= set(row.covariates)
    assert sync(fitted(local, experiment), client).experiment.results[0].standard_error > 0


@pytest.mark.parametrize(
    ("design", "columns", "words"),
    [
        ({"segments": ["planet"]}, {}, 'column "planet" .* no column "planet"'),
        ({"segments": ["known"]}, {"known": {"before": None, "window": "1d"}}, "fixed before exposure"),
        ({"columns": {"cluster": "land"}}, {}, 'column "land" is empty; every unit needs a cluster'),
    ],
)
def test_a_label_that_cannot_be_had_is_refused(client, local, design, columns, words):
    source = fitted(local, register(client, [{"name": "spend"}], **design))
    for name, changes in columns.items():
        source["metrics"][name] |= changes
    with pytest.raises(Invalid, match=words):
        sync(source, client)


def test_the_longest_list_of_covariates_works_on_postgres(client, postgres):
    rng, names = np.random.default_rng(1), [f"c{i}" for i in range(20)]
    cells = {name: rng.choice([None, "unknown", *"123456"], 900) for name in names}
    people = pa.table({"unit": range(900), "variant": ["a", "b"] * 450, "x": rng.normal(size=900)} | cells)
    backend = ibis.connect(postgres.new_database())
    backend.create_table("people", people)
    metrics = [{"name": "x", "covariate": names}]
    synced, posted = (register(client, metrics).id for _ in "12")
    source = {"experiment": synced, "assignments": {"table": "people", "unit": "unit", "variant": "variant"}}
    report = sync(source, client, connection=backend)
    backend.disconnect()
    shop.assert_same(report.experiment, client.ingest(posted, people).experiment, shop.ESTIMATES)
