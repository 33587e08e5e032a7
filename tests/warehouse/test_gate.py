"""Pipelines that would earn a wrong verdict if their tables were taken as they stand."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alphaledger.errors import Invalid
from alphaledger.warehouse import sync
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START

HOUR = DAY / 24
EVENTS = {"table": "events.parquet", "unit": "user", "time": "at"}


def guardrail(margin):
    return {
        "name": "x",
        "type": "proportion",
        "role": "guardrail",
        "better": "lower",
        "margin": {"absolute": margin},
    }


@pytest.fixture
def pipeline(client, tmp_path):
    """Registers a design, and gives a function that syncs it on some day with the rows given."""

    def pipeline(metric, columns=None, **design):
        source = {
            "experiment": shop.register(client, [metric], variants=["a", "b"], ledger="default", **design),
            "folder": tmp_path,
            "assignments": {"table": "units.parquet", "unit": "user", "variant": "arm", "time": "at"},
            "metrics": {"x": EVENTS | {"aggregate": "any", "window": "7d"}} if columns is None else columns,
        }

        def run(day, units, events=None):
            for name, rows, names in ("units", units, "user arm at x y"), ("events", events, "user at total"):
                if rows:
                    table = pa.table(dict(zip(names.split(), zip(*rows, strict=True), strict=False)))
                    pq.write_table(table, tmp_path / f"{name}.parquet")
            return sync(source, client, as_of=START + day * DAY).experiment

        return run

    return pipeline


def verdict(experiment):
    return experiment.gates["b"].verdict


def blocks(experiment):
    return [flag.check for flag in experiment.health if flag.blocks]


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_refunds_that_are_still_to_come_clear_no_margin_and_show_harm_early(pipeline, feed):
    rng = random.Random(1)
    units = [(i, "ab"[i % 2], START + rng.random() * DAY) for i in range(20_000)]
    refunds = [(i, at + rng.uniform(1, 13) * DAY) for i, _, at in units if rng.random() < (0.04, 0.07)[i % 2]]
    run = pipeline(guardrail(0.01), {"x": EVENTS | {"aggregate": "any", "window": "14d"}}, feed=feed)
    experiments = [run(day, units, refunds) for day in (1, 2, 3, 10, 17)]
    assert [verdict(experiment) for experiment in experiments[:2]] == ["wait", "wait"]
    assert [verdict(experiment) for experiment in experiments[3:]] == ["fail", "fail"]
    assert verdict(experiments[2]) != "pass"
    assert not any(map(blocks, experiments))


@pytest.mark.parametrize("spread", [0, 1], ids=["at once", "over the day"])
@pytest.mark.parametrize("second_day", [9, 13], ids=["Tuesday", "Saturday"])
def test_a_table_that_stopped_waits_and_fails_once_it_is_whole(pipeline, spread, second_day):
    rng = random.Random(2)
    days = [0.4] * 40 + [second_day + 0.6] * 1960
    units = [(i, "ab"[i % 2], START + (day + spread * rng.random()) * DAY) for i, day in enumerate(days)]
    crashes = [
        (i, at + HOUR + spread * rng.random() * 9 * HOUR) for i, _, at in units if i // 2 % 10 < (1, 4)[i % 2]
    ]
    run = pipeline(guardrail(0.05), {"x": EVENTS | {"aggregate": "any", "window": "1d"}})
    stale = run(20, units, [crash for crash in crashes if crash[1] < START + 2 * DAY])
    assert (verdict(stale), blocks(stale)) == ("wait", ["stale_source"])
    whole = run(21, units, crashes)
    assert (verdict(whole), blocks(whole)) == ("fail", [])


@pytest.mark.parametrize(
    ("unit", "event", "example"),
    [
        (lambda i: f"u{i}", lambda i: f"U{i}" if i % 2 else f"u{i}", '"U1" for "u1"'),
        (int, lambda i: f"{i}.0" if i % 7 else str(i), '"1.0" for "1"'),
        (lambda i: f"{i:06}", int, '"0" for "000000"'),
    ],
    ids=["case in one arm", "mostly 7.0", "leading zeros"],
)
def test_ids_that_almost_match_are_refused_at_first_and_block_later(pipeline, unit, event, example):
    units = [(unit(i), "ab"[i % 2], START) for i in range(2000)]
    crashed = [i for i in range(2000) if i // 2 % 10 == 0]
    run = pipeline(guardrail(0.1))
    with pytest.raises(Invalid, match=example):
        run(10, units, [(event(i), START + HOUR) for i in crashed])
    assert verdict(run(11, units, [(unit(i), START + HOUR) for i in crashed])) == "pass"
    blocked = run(12, units, [(event(i), START + HOUR) for i in crashed])
    assert (verdict(blocked), "unmatched_ids" in blocks(blocked)) == ("wait", True)


@pytest.mark.parametrize("history", [False, True])
def test_a_first_silent_weekend_keeps_windows_open_until_another_week_shows_it_to_be_usual(pipeline, history):
    units = [(i, "ab"[i % 2], START + DAY + i * DAY / 500) for i in range(9000)]
    times = [(i, at + HOUR / 2) for i, _, at in units if i % 5 == 0]
    times += [(-hour, START - hour * HOUR) for hour in range(1, 300 * history)]
    crashes = [(i, at) for i, at in times if at.weekday() < 5]
    run = pipeline(guardrail(0.05), {"x": EVENTS | {"aggregate": "any", "window": "1h"}})
    experiments = [run(day, units, crashes) for day in (9, 12, 18)]
    saturday, usual = START + 6 * DAY, [START + (day - 1) * DAY - HOUR for day in (9, 12, 18)]
    assert [e.results[0].covers for e in experiments] == (
        usual if history else [saturday - HOUR] * 2 + usual[2:]
    )
    assert not any(map(blocks, experiments))


def test_a_guardrail_whose_event_never_came_is_not_cleared(pipeline):
    run = pipeline(
        guardrail(0.05), {"x": EVENTS | {"aggregate": "any", "window": "1d", "where": {"total": 5}}}
    )
    units, events = [(i, "ab"[i % 2], START) for i in range(2000)], [(1, START, 1)]
    assert blocks(run(1, units, events)) == []
    experiment = run(10, units, events)
    assert (verdict(experiment), blocks(experiment)) == ("wait", ["stale_source"])
    assert experiment.results[0].mean is None


def test_a_window_of_hours_over_bare_dates_is_refused(pipeline):
    units = [(i, "ab"[i % 2], START + i * DAY / 500) for i in range(2000)]
    run = pipeline(guardrail(0.05), {"x": EVENTS | {"aggregate": "any", "window": "2h"}})
    with pytest.raises(Invalid, match="dates without a time of day"):
        run(10, units, [(i, at.date()) for i, _, at in units[::5]])


def test_units_without_a_covariate_are_kept(pipeline):
    rng = random.Random(3)
    units = [
        (
            i,
            "ab"[i % 2],
            START,
            rng.gauss(10 + (i % 2) * (1 if i % 4 > 1 else -6)),
            rng.random() if i % 4 > 1 else None,
        )
        for i in range(2000)
    ]
    experiment = pipeline({"name": "x", "covariate": "y", "missing": "skip"}, {})(5, units)
    assert (verdict(experiment), experiment.results[0].estimate) == ("fail", pytest.approx(-2.5, abs=0.15))


def test_values_that_are_empty_in_one_arm_block(pipeline):
    units = [(i, "ab"[i % 2], START, None if i % 2 and i < 600 else i) for i in range(2000)]
    experiment = pipeline({"name": "x", "missing": "skip"}, {})(5, units)
    assert (verdict(experiment), blocks(experiment)) == ("wait", ["missing_values"])


@pytest.mark.usefixtures("totals_only")
def test_a_cap_scales_both_sides_of_a_ratio(pipeline):
    units = [(i, "ab"[i % 2], START) for i in range(1000)]
    counts = [20 if i // 2 < (10, 60)[i % 2] else 1 for i in range(1000)]
    orders = [(i, START + HOUR, 20) for i, count in enumerate(counts) for _ in range(count)]
    columns = {
        "x": EVENTS | {"aggregate": "sum", "value": "total", "window": "1d"},
        "y": EVENTS | {"aggregate": "count", "window": "1d"},
    }
    experiment = pipeline({"name": "x", "type": "ratio", "denominator": "y", "cap": 100}, columns)(
        5, units, orders
    )
    assert (experiment.results[0].control_mean, experiment.results[0].mean) == pytest.approx((20, 20))
    assert verdict(experiment) != "fail"


@pytest.mark.parametrize(("later", "blocked"), [(DAY, []), (0 * DAY, ["multiple_exposure"])])
@pytest.mark.usefixtures("totals_only")
def test_units_in_two_variants_reach_the_health(pipeline, later, blocked):
    units = [(i, "ab"[i % 2], START) for i in range(2000)] + [
        (i, "b", START + later) for i in range(0, 72, 2)
    ]
    experiment = pipeline(guardrail(0.05))(10, units, [(i, START + HOUR) for i in range(0, 2000, 7)])
    assert [flag.check for flag in experiment.health] == ["multiple_exposure"]
    assert (blocks(experiment), experiment.units) == (blocked, 1964 if blocked else 2000)


def test_a_table_of_units_that_is_no_longer_refreshed_blocks(pipeline):
    def table(refreshed):
        return [
            (i, "ab"[i % 2], START + i * DAY / 200, int(i % 5 == 0 and i / 200 + 7 < refreshed))
            for i in range(2000)
        ]

    run = pipeline(guardrail(0.05), {"x": {"window": "7d"}})
    assert blocks(run(20, table(refreshed=10))) == ["stale_source"]
    assert blocks(run(21, table(refreshed=21))) == []


def test_a_few_misspelt_ids_or_an_absurd_value_are_counted_and_block_nothing(pipeline):
    units = [(f"u{i}", "ab"[i % 2], START) for i in range(6000)]
    orders = [(f"u{i}", START + HOUR, 20.0 + i % 7) for i in range(2434)]
    orders += [(f"U{i}", START + HOUR, 20.0) for i in range(1, 20, 2)] + [("u1", START + HOUR, 1e100)] * 2
    run = pipeline({"name": "x"}, {"x": EVENTS | {"aggregate": "sum", "value": "total", "window": "1d"}})
    experiment = run(5, units, orders)
    flags = {flag.check: flag.detail for flag in experiment.health}
    assert (blocks(experiment), experiment.results[0].mean) == ([], pytest.approx(9.33, abs=0.01))
    assert "10 ids" in flags["unmatched_ids"]
    assert "1 unit" in flags["invalid_values"]
