"""What lasts, and interactions, from raw events to the gate."""

import ibis
import numpy as np
import polars as pl
import pytest
from scipy.stats import sem

from alphaledger.schemas.design import Design
from alphaledger.schemas.population import Eligibility
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.restatement import restate
from alphaledger.warehouse.join.scope import Scope
from testkit.api import VARIANTS, design, ok
from tests.events.feed import DAY, REVENUE, START, on_sqlite, result

BOUGHT = {
    "name": "bought",
    "type": "proportion",
    "events": {"event": "order", "window": "7d"},
    "covariate": None,
}
DAYS = "days_since_exposure"


def table(units, days, **columns):
    offsets = pl.Series(np.round(days * 86400e6), dtype=pl.Int64).cast(pl.Duration("us"))
    return pl.DataFrame({"unit": units, "time": offsets + START} | columns)


def exposures(entered, arms):
    return table(np.arange(len(arms)), entered, variant=np.array(VARIANTS)[1 * arms])


def shop(lift_by_day, size=6000, rate=0.05, once=False):
    """Units enter over four days, and may order on each of their next days."""
    rng = np.random.default_rng(24)
    entered, arms = rng.uniform(0, 4, size), np.arange(size) % 2 == 1
    ordered = rng.random((size, len(lift_by_day))) < rate * (1 + np.outer(arms, lift_by_day))
    ordered &= ordered.cumsum(axis=1) == 1 if once else True
    unit, day = ordered.nonzero()
    orders = table(unit, entered[unit] + day + rng.random(len(day)), event=["order"] * len(day))
    return exposures(entered, arms), orders, ordered


def analysed(feed, clock, lift_by_day, **options):
    exposed, orders, ordered = shop(lift_by_day, **options)
    clock.time = START + 18.1 * DAY
    feed.register(metrics=[BOUGHT], starts=START.isoformat(), duration="28d", min_duration="1d")
    feed.events(orders.filter(pl.col("time") < clock.time).write_csv())
    feed.expose(exposed.write_csv())
    return feed.refreshed(), ordered


@on_sqlite
def test_a_gain_that_is_gone_is_no_pass_unless_an_admin_says_so(feed, clock):
    view, ordered = analysed(feed, clock, [1.0] * 4 + [0] * 15)
    assert result(view)["verdict"] == "better"
    assert (feed.gate(), view["headline"]["title"]) == ("wait", "Don't ship: the gain fades")
    assert "gain_in_doubt" in [badge["name"] for badge in view["headline"]["badges"]]
    assert "No gain is shown to remain" in view["gates"]["treatment"]["reasons"][0]
    assert result(view)["relative"]["estimate"] > 0.4
    assert abs(result(view)["expected"]["relative"]) < 0.08
    found = feed.get("/segments", by=DAYS)
    assert [each["differs"] for each in found["differences"]] == [True]
    assert [item["value"] for item in found["items"]] == ["0-1", "2-3", "4-6", "7-13"]
    for item in found["items"]:
        start, last = map(int, item["value"].split("-"))
        bought = ordered[:, start : last + 1].any(axis=1)
        assert (item["control_mean"], item["mean"]) == pytest.approx(
            (bought[::2].mean(), bought[1::2].mean())
        )
    assert "exposure: 7-13" in feed.http.get("/experiments/test/readout").text
    ok(feed.http.post("/experiments/test/overrides", json={"check": "fading", "reason": "A welcome offer"}))
    assert feed.refreshed()["gates"]["treatment"]["verdict"] == "pass"
    ok(feed.waited("/experiments/test/finalize"))
    [gain] = ok(feed.http.get("/ledgers/default/report"))["gains"]
    assert gain["observed"]["relative"] == pytest.approx(found["items"][-1]["relative"]["estimate"])
    assert abs(gain["expected"]["relative"]) < 0.08


@on_sqlite
def test_a_gain_that_shrinks_passes_with_the_later_lift_to_expect(feed, clock):
    view, _ = analysed(feed, clock, [2.0] * 4 + [0.5] * 15)
    assert feed.gate() == "pass"
    assert [(flag["check"], flag["blocks"]) for flag in view["health"]] == [("fading", False)]
    expected = result(view)["expected"]
    assert expected["relative"] == pytest.approx((1 - 0.925**7) / (1 - 0.95**7) - 1, abs=0.1)
    assert "days 7-13" in expected["reason"]


@pytest.mark.parametrize("once", [False, True])
@on_sqlite
def test_a_steady_gain_passes_even_if_users_convert_only_once(feed, clock, once):
    view, _ = analysed(feed, clock, [1.0] * 19, rate=0.1, once=once)
    assert (feed.gate(), view["health"]) == ("pass", [])
    assert (
        result(view)["expected"]["reason"] == f"This speaks for each unit's first {7 if once else 14} days."
    )


@on_sqlite
def test_a_few_huge_orders_do_not_hide_that_a_gain_is_gone(feed, clock):
    exposed, orders, _ = shop([1.0] * 7 + [0] * 12)
    total = np.full(orders.height, 20.0)
    late = orders.join(exposed, on="unit", maintain_order="left").select(
        pl.col("time") - pl.col("time_right")
    )
    total[np.flatnonzero((late["time"] > 8 * DAY).to_numpy())[::400]] = 6000
    clock.time = START + 18.1 * DAY
    revenue = REVENUE | {"events": REVENUE["events"] | {"window": "7d"}}
    feed.register(metrics=[revenue], starts=START.isoformat(), duration="28d", min_duration="1d")
    feed.events(orders.with_columns(total=total).filter(pl.col("time") < clock.time).write_csv())
    feed.expose(exposed.write_csv())
    view = feed.refreshed()
    assert result(view, "revenue")["verdict"] == "better"
    assert view["headline"]["title"] == "Don't ship: the gain fades"


@on_sqlite
def test_clusters_are_followed_up_with_the_uncertainty_of_clusters(feed, clock):
    rng, store = np.random.default_rng(24), np.arange(6000) % 100
    entered, arms, other = rng.uniform(0, 1, len(store)), store % 2 == 1, rng.random(len(store)) < 0.5
    rate = rng.gamma(8, 0.01, 100)[store, None] * (1 + 3 * np.outer(arms & ~other, np.arange(8) < 2))
    unit, day = (ordered := rng.random(rate.shape) < rate).nonzero()
    clock.time = START + 8.1 * DAY
    orders = table(unit, entered[unit] + day + rng.random(len(day)), event=["order"] * len(day))
    feed.events(orders.filter(pl.col("time") < clock.time).write_csv())
    metrics = [{"name": "orders", "events": {"event": "order", "aggregate": "count", "window": "2d"}}]
    feed.register("other", metrics=metrics)
    feed.register(metrics=metrics, columns={"cluster": "store"})
    feed.expose(exposures(entered, other).write_csv(), "other")
    feed.expose(exposures(entered, arms).with_columns(store=store).write_csv())
    view = feed.refreshed()
    assert [(f["check"], f["blocks"]) for f in view["health"]] == [("fading", True), ("interaction", False)]
    last, means = feed.get("/segments", by=DAYS)["items"][-1], np.bincount(store, ordered[:, 4:7].sum(1)) / 60
    assert (last["value"], last["units"]) == ("4-6", 3000)
    assert last["estimate"] == pytest.approx(means[1::2].mean() - means[::2].mean())
    assert last["standard_error"] == pytest.approx(np.hypot(sem(means[::2]), sem(means[1::2])))


def test_a_warehouse_follows_up_a_primary_that_is_ahead_until_the_plan_has_ended():
    exposed, orders, _ = shop([1.0] * 19, size=1000)
    backend = ibis.duckdb.connect(threads=1)
    for name, rows in ("seen", exposed), ("orders", orders):
        backend.con.register(name, rows.to_arrow())
    place = {"unit": "unit", "time": "time"}
    source = Definitions(
        assignments=place | {"table": "seen", "variant": "variant"},
        events={"order": place | {"table": "orders"}},
    )

    def periods(better, ends):
        fields = Design(**design(metrics=[BOUGHT | {"better": better}]))
        scope = Scope.of(source, fields, {}, START + 40 * DAY, Eligibility(ends=START + ends * DAY))
        found = restate(Engine(backend), scope).restatement.metrics["bought"].follow_up
        return found and [period.end for period in found.periods]

    assert periods("higher", ends=4) == [2, 4, 7]
    assert periods("lower", ends=4) is None


@on_sqlite
def test_two_experiments_that_undo_each_other_say_so_and_only_one_ships(feed, clock):
    rng, size = np.random.default_rng(24), 20_000
    entered, (first, second, idle) = rng.uniform(0, 1, size), rng.random((3, size)) < 0.5
    bought = np.flatnonzero(rng.random(size) < np.array([0.2, 0.32, 0.27])[1 * first + second])
    feed.events(table(bought, entered[bought] + 0.1, event=["order"] * len(bought)).write_csv())
    metric = BOUGHT | {"events": {"event": "order", "window": "1d"}}
    for delay, (id, arms) in enumerate({"first": first, "second": second, "idle": idle}.items()):
        feed.register(id, metrics=[metric])
        feed.expose(exposures(entered + delay / 100, arms).write_csv(), id)
    feed.refreshed("first")
    for id, other in ("first", "second"), ("second", "first"):
        gate, items = feed.get("/gate", id), feed.get("/interactions", id)["items"]
        assert gate["verdict"] == "pass"
        assert f'"{other}" undo each other' in gate["reasons"][-1]
        assert [(each["experiment"], each["undoes"]) for each in items] == [(other, True), ("idle", False)]
        assert items[0]["effect_of"] == "second"
        rates = [np.isin(np.flatnonzero(first & own), bought).mean() for own in (~second, second)]
        assert items[0]["together"]["estimate"] == pytest.approx(rates[1] - rates[0])
    ok(feed.waited("/experiments/first/finalize"))
    view = feed.unasked("second")
    assert view["headline"]["title"] == "Don't ship: another launch undoes the gain"
    assert view["headline"]["next_step"].startswith("Choose between “treatment” and the launch that")
    assert (feed.gate("second"), view["outlook"]["treatment"]["advice"]) == ("wait", "stop")
    assert ok(feed.waited("/experiments/second/finalize"))["decision"] == "inconclusive"


@on_sqlite
def test_one_value_outside_the_bounds_hides_no_interaction(feed, clock):
    rng, size = np.random.default_rng(24), 8000
    entered, (ours, theirs) = rng.uniform(0, 1, size), rng.random((2, size)) < 0.5
    bought = np.flatnonzero(rng.random(size) < 0.2 + 0.4 * (ours & ~theirs))
    totals = np.where(bought == bought[ours[bought]][0], 1e9, 10.0)
    feed.events(table(bought, entered[bought] + 0.1, event=["order"] * len(bought), total=totals).write_csv())
    metric = REVENUE | {"events": REVENUE["events"] | {"window": "1d"}, "bounds": [0, 50], "covariate": None}
    for id, arms in ("ours", ours), ("theirs", theirs):
        feed.register(id, metrics=[metric])
        feed.expose(exposures(entered, arms).write_csv(), id)
    feed.refreshed("ours")
    assert [each["undoes"] for each in feed.get("/interactions", "ours")["items"]] == [True]


@on_sqlite
def test_of_two_that_undo_each_other_neither_finalizes_itself_until_one_has_ended(feed, clock):
    rng, size = np.random.default_rng(24), 12_000
    entered, (first, second) = np.sort(rng.uniform(0, 1, size)), rng.random((2, size)) < 0.5
    bought = np.flatnonzero(rng.random(size) < np.array([0.2, 0.36, 0.3])[1 * first + second])
    feed.events(table(bought, entered[bought] + 0.1, event=["order"] * len(bought)).write_csv())
    metric, ids = BOUGHT | {"events": {"event": "order", "window": "1d"}}, ("first", "second")
    for id, arms in zip(ids, (first, second), strict=True):
        feed.register(id, metrics=[metric], auto_finalize=True)
        feed.expose(exposures(entered, arms).write_csv(), id)
    feed.refreshed("first")
    for view in (feed.get(id=id) for id in ids):
        assert (view["status"], view["gates"]["treatment"]["verdict"]) == ("running", "pass")
        assert "not finalized automatically" in view["gates"]["treatment"]["reasons"][-1]
    ok(feed.waited("/experiments/first/finalize"))
    assert [feed.unasked(id)["shipped"] for id in ids] == ["treatment", None]
    assert feed.get(id="second")["status"] == "finalized"


@on_sqlite
def test_a_follow_up_of_far_fewer_units_is_not_relied_on(feed, clock):
    rng, size = np.random.default_rng(24), 4000
    entered, (ours, theirs) = rng.uniform(0, 0.02, size), rng.random((2, size)) < 0.5
    bought = np.flatnonzero(rng.random(size) < 0.2 + 0.4 * (ours & ~theirs))
    clock.time = START + 1.0005 * DAY
    feed.events(table(bought, entered[bought] + 0.1, event=["order"] * len(bought)).write_csv())
    metric = BOUGHT | {"events": {"event": "order", "window": "1d"}}
    for id, arms in ("test", ours), ("other", theirs):
        feed.register(id, metrics=[metric], lateness="0s")
        feed.expose(exposures(entered, arms).write_csv(), id)
    assert feed.refreshed()["health"] == []
    clock.time = START + 1.03 * DAY
    assert [flag["check"] for flag in feed.unasked()["health"]] == ["interaction"]


@on_sqlite
def test_another_ledgers_experiment_is_not_named_to_a_token_without_it(feed):
    rng, size = np.random.default_rng(24), 4000
    entered, (ours, theirs) = rng.uniform(0, 1, size), rng.random((2, size)) < 0.5
    bought = np.flatnonzero(rng.random(size) < 0.2 + 0.4 * (ours & ~theirs))
    feed.events(table(bought, entered[bought] + 0.1, event=["order"] * len(bought)).write_csv())
    metric = BOUGHT | {"events": {"event": "order", "window": "1d"}}
    for id, ledger, arms in ("test", "default", ours), ("secret", None, theirs):
        feed.register(id, metrics=[metric], ledger=ledger)
        feed.expose(exposures(entered, arms).write_csv(), id)
    assert [flag["check"] for flag in feed.refreshed()["health"]] == ["interaction"]
    tied = feed.token("read", ledgers=["default"])
    assert "secret" not in feed.http.get("/experiments/test", headers=tied).text
    assert ok(feed.http.get("/experiments/test/interactions", headers=tied))["items"] == []
    assert [each["experiment"] for each in feed.get("/interactions")["items"]] == ["secret"]
