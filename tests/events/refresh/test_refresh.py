"""Results that follow the log."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import ibis
import numpy as np
import polars as pl
import pytest

from alphaledger.events.refresh import join
from alphaledger.events.refresh.join import NO_END, Cohort
from alphaledger.events.refresh.rounds import LEASE
from alphaledger.experiments.write import rebuild
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.history import with_default_history
from alphaledger.schemas.population import Eligibility
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join import slices
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.restatement import restate
from alphaledger.warehouse.join.scope import Scope
from testkit.api import design, ok, refused
from tests.events.feed import (
    BOUGHT,
    DAY,
    HOUR,
    MINUTE,
    REVENUE,
    START,
    Feed,
    event,
    exposure,
    flags,
    on_sqlite,
    result,
    shop,
    sums,
)

ORDERS = {"event": "order", "value": "total", "aggregate": "sum", "window": "2d"}
VARIED = [
    {"name": "revenue", "cap": 150, "covariate": "earlier", "events": ORDERS | {"cuped": "2d"}},
    {
        "name": "big",
        "type": "proportion",
        "events": {"event": "order", "where": {"total": {"gte": 50}, "time": "noon"}, "window": "1d"},
    },
    {"name": "kinds", "events": ORDERS | {"value": 'it\'s "a/b"', "aggregate": "count_distinct"}},
    {
        "name": "basket",
        "type": "ratio",
        "denominator": "visits",
        "events": ORDERS | {"denominator": {"event": "visit", "aggregate": "count", "window": "2d"}},
    },
    {"name": "p80", "type": "quantile", "quantile": 0.8, "events": ORDERS},
    {"name": "back", "type": "proportion", "events": {"event": "visit", "delay": "1d", "window": "1d"}},
    {"name": "funnel", "type": "proportion", "events": {"steps": ["visit", "order"], "window": "36h"}},
]
CRASHES = {
    "name": "crashed",
    "type": "proportion",
    "role": "guardrail",
    "better": "lower",
    "margin": {"absolute": 0.1},
}
CRASHES["events"] = {"event": "crash", "window": "1d"}


def test_events_become_results_and_a_gate(feed):
    feed.register()
    exposures, events = feed.fill()
    view = feed.refreshed()
    by_arm = [[each["total"] for each in events if int(each["unit"][1:]) % 2 == arm] for arm in (0, 1)]
    assert (view["units"], view["lateness"], view["health"]) == (len(exposures), "1h", [])
    assert (sums(view), sums(view, "revenue")) == (list(map(len, by_arm)), list(map(sum, by_arm)))
    assert feed.gate() == "pass"


def messy_days(draw, days):
    """Messages in the order of their arrival: some days late, some twice, some of units in both variants."""
    messages = []
    for number in range(150 * days):
        unit, first, arm = f"u{number}", START + draw.random() * days * DAY, draw.randrange(2)
        for later in [0 * DAY, *(draw.random() * 4 * DAY for _ in range(draw.randrange(3)))]:
            variant = ("control", "treatment")[arm ^ (draw.random() < 0.01)]
            seen = exposure(unit, variant, first + later) | {"country": draw.choice(["DE", "FR"])}
            messages.append(("exposures", seen))
        for _ in range(draw.randrange(8)):
            time, name = first + draw.uniform(-3, 4) * DAY, draw.choice(["order", "visit"])
            properties = {"total": draw.randrange(100), 'it\'s "a/b"': draw.choice("xyz")}
            messages += [
                ("events", event(unit, name, time, id=str(len(messages)), **properties))
            ] * draw.choice([1, 2])
    delays = (draw.choice([0] * 60 + [-0.2, 1, 5]) * draw.random() * DAY for _ in messages)
    return sorted(
        (
            (row["time"] + delay, *each)
            for each, delay in zip(messages, delays, strict=True)
            for row in each[1:]
        ),
        key=lambda m: m[0],
    )


def from_a_warehouse(fields, exposures, events, starts, time):
    """What `sync` would send from the same rows, with a table for each event."""
    backend, rows = (
        ibis.duckdb.connect(),
        pl.DataFrame(events).unique("id").with_columns(noon=pl.lit(None, pl.String)),
    )
    backend.con.from_arrow(pl.DataFrame(exposures).to_arrow()).create("exposures")
    tables = {}
    for name in "order", "visit":
        backend.con.from_arrow(rows.filter(pl.col("event") == name).to_arrow()).create(f"{name}s")
        tables[name] = {"table": f"{name}s", "unit": "unit", "time": "time", "properties": {"time": "noon"}}
    assignments = {"table": "exposures", "unit": "unit", "variant": "variant", "time": "time"}
    definitions = Definitions(assignments=assignments, events=tables, lateness="1h")
    stored = with_default_history(Design(**fields), Design(**fields), None)
    scope = Scope.of(definitions, stored, starts, time, Eligibility(starts=START))
    return restate(Engine(backend), scope).restatement


def comparable(restatement):
    def flat(value):
        if isinstance(value, dict):
            return flat(list(value.values()))
        return [leaf for each in value for leaf in flat(each)] if isinstance(value, list) else [value]

    for provenance in restatement.metrics.values():
        provenance.definition, provenance.follow_up = {}, None
        provenance.findings = [
            each.model_copy(update={"detail": each.detail[:30]}) for each in provenance.findings
        ]
    return flat(restatement.model_dump(mode="json"))


@on_sqlite
def test_day_after_day_the_totals_are_those_that_a_warehouse_gives_from_scratch(feed, clock, monkeypatch):
    computed, real = [], join.IncrementalJoin.restatement
    monkeypatch.setattr(
        join.IncrementalJoin, "restatement", lambda *a: computed.append(real(*a)) or computed[-1]
    )
    clock.time, starts = START, {2: START + 3.3 * DAY}
    stated = {"metrics": VARIED, "starts": START.isoformat(), "segments": ["country"]}
    feed.register(**stated)
    ok(feed.http.post("/experiments/test/phases", json={"weights": [1, 1], "starts": starts[2].isoformat()}))
    waiting, sent = messy_days(random.Random(3), days=8), {"exposures": [], "events": []}
    for step in range(1, 13):
        clock.time = START + step * 1.1 * DAY
        for kind, send in ("events", feed.events), ("exposures", feed.expose):
            if rows := [row for at, own, row in waiting if own == kind and at <= clock.time]:
                send(rows)
                sent[kind] += rows
        waiting = [each for each in waiting if each[0] > clock.time]
        if step == 9:
            ok(feed.http.delete("/units/u5"))
            sent = {kind: [row for row in rows if row["unit"] != "u5"] for kind, rows in sent.items()}
        view = feed.refreshed()
        assert len(computed) == step, flags(view)
        if step % 3 == 0:
            fields = design(feed="events", **stated)
            expected = from_a_warehouse(fields, *sent.values(), starts, clock.time)
            assert comparable(computed[-1]) == [
                pytest.approx(x, rel=1e-9, abs=1e-9) if isinstance(x, float) else x
                for x in comparable(expected)
            ]
    assert expected.mixed > 0


@on_sqlite
def test_a_new_day_is_joined_to_the_open_windows_alone(feed, clock, monkeypatch):
    feed.register()
    feed.fill(start=START - 20 * DAY, span=23 * DAY - HOUR)
    feed.refreshed()
    joined, real = set(), join._CohortJoin._of_cohort
    monkeypatch.setattr(join._CohortJoin, "_of_cohort", lambda *a: joined.add(a[1].start) or real(*a))
    clock.time += DAY
    feed.fill(units=100, first=5000, start=clock.time - DAY - HOUR, span=DAY)
    assert feed.refreshed()["units"] == 2100
    assert min(joined) >= clock.time.timestamp() // 86400 - 4 - join.COHORT_DAYS


def test_a_late_day_splits_off_its_own_cohort_and_spares_the_others():
    def spans(found):
        return [(each.start, each.end, bool(each.totals)) for each in found]

    held = [Cohort(start, end, {"known": 1}) for start, end in [(0, 50), (50, 51), (51, NO_END)]]
    assert spans(join.regrouped([], {3, 40}, 50)) == [(0, 50, False), (50, NO_END, False)]
    assert spans(join.regrouped(held, {52}, 52)) == [
        (0, 50, True),
        (50, 51, True),
        (51, 52, False),
        (52, NO_END, False),
    ]
    assert spans(join.regrouped(held, {20}, 51))[:4] == [
        (0, 20, False),
        (20, 21, False),
        (21, 50, False),
        (50, 51, True),
    ]


def test_windows_close_as_time_passes_with_no_new_event(feed, clock):
    clock.time = START + 2 * HOUR
    feed.register()
    feed.fill(span=HOUR)
    assert (result(feed.refreshed())["units"], feed.gate()) == (0, "wait")
    clock.time = START + DAY + 2 * HOUR
    assert (result(feed.unasked())["units"], feed.gate()) == (1000, "pass")


@on_sqlite
def test_a_metric_without_a_window_keeps_counting_and_a_future_event_waits_for_its_time(feed, clock):
    feed.register(metrics=[{"name": "orders", "events": {"event": "order", "aggregate": "count"}}])
    feed.expose([exposure("a"), exposure("b", "treatment")])
    feed.events([event("a"), event("b", time=clock.time + timedelta(seconds=5))])
    assert sums(feed.refreshed(), "orders") == [1, 0]
    clock.time += timedelta(seconds=5)
    assert sums(feed.unasked(), "orders") == [1, 1]


def test_the_gate_waits_and_every_view_says_so_while_refreshing_is_behind(feed, clock):
    feed.register()
    feed.fill()
    etag = feed.refreshed() and feed.http.get("/experiments/test").headers["ETag"]
    clock.time += timedelta(seconds=50)
    feed.unasked()  # Nothing is new, so it only confirms the results.
    clock.time += timedelta(seconds=50)
    assert feed.gate() == "pass"
    assert feed.http.get("/experiments/test", headers={"If-None-Match": etag}).status_code == 304
    clock.time += timedelta(seconds=11)
    assert "fallen behind" in feed.get("/gate")["reasons"][0]
    assert feed.http.post("/experiments/test/gate").status_code == 412
    polled = ok(feed.http.get("/experiments/test", headers={"If-None-Match": etag}), 200)
    listed = [
        ok(feed.http.get("/experiments", params={"brief": brief}))["items"][0] for brief in (True, False)
    ]
    for view in polled, *listed:
        assert (view["gates"]["treatment"]["verdict"], view["outlook"]["treatment"]["advice"]) == (
            "wait",
            "continue",
        )
        assert [(flag["check"], flag["blocks"]) for flag in view["health"]] == [("stale_source", True)]
    for path in "finalize", "finalize/preview":
        refused(feed.http.post(f"/experiments/test/{path}"), 409, "fallen behind")
    assert (feed.refreshed()["health"], feed.gate()) == ([], "pass")


@on_sqlite
def test_proven_harm_still_fails_and_an_invalid_end_is_possible_while_refreshing_is_behind(feed, clock):
    feed.register()
    feed.fill(rates=(0.4, 0.2))
    feed.refreshed()
    clock.time += HOUR
    assert feed.gate() == "fail"
    assert feed.finalize(invalid="Tracking was broken")["decision"] == "invalid"
    assert feed.get()["health"] == []


@on_sqlite
def test_a_definition_whose_event_never_comes_says_so_and_is_no_row_of_zeros(feed):
    feed.register(metrics=[BOUGHT, CRASHES])
    feed.fill()
    view = feed.refreshed()
    assert 'never had an event "crash"' in flags(view)
    assert '"trusted.crashed" in the design' in flags(view)
    assert (result(view, "crashed")["mean"], feed.gate()) == (None, "wait")
    trusted = {"crashed": ["control", "treatment"]}
    ok(feed.http.patch("/experiments/test", json={"trusted": trusted, "reason": "Nothing has crashed"}))
    view = feed.refreshed()
    assert ([flag["check"] for flag in view["health"]], result(view, "crashed")["mean"]) == (["override"], 0)


@on_sqlite
def test_ids_that_almost_match_block_the_gate(feed):
    feed.register(metrics=[BOUGHT, CRASHES])
    feed.fill()
    crashed = [f"{'uU'[number % 2]}{number}" for number in range(2000) if number % 10 < 2]
    feed.events([event(unit, "crash", START + DAY) for unit in crashed])
    assert 'such as "U1" for "u1"' in flags(feed.refreshed())
    assert feed.gate() == "wait"


@on_sqlite
def test_an_event_that_stops_coming_blocks_the_gate_until_it_is_loaded(feed, clock):
    clock.time = START + 12 * DAY
    feed.register(metrics=[BOUGHT, CRASHES])
    exposures, _ = feed.fill(units=6000, span=10 * DAY)
    chosen = [each for number, each in enumerate(exposures) if number % 10 in (0, 1, 3, 5, 7)]
    crashes = [event(each["unit"], "crash", each["time"] + MINUTE) for each in chosen]
    feed.events([each for each in crashes if each["time"] < START + 2 * DAY])
    assert '"crashed" has no event' in flags(feed.refreshed())
    feed.events([each for each in crashes if each["time"] >= START + 2 * DAY])
    assert (feed.refreshed()["health"], feed.gate()) == ([], "fail")


def test_a_refresh_that_fails_says_why_blocks_its_gate_and_spares_the_others(feed, monkeypatch):
    feed.register(metrics=[BOUGHT], columns={"cluster": "store"})
    feed.register("other", metrics=[BOUGHT])
    exposures, events = shop()
    feed.events(events)
    for id in "test", "other":
        feed.expose([each | {"store": f"s{n % 200}"} for n, each in enumerate(exposures)], id)
    feed.expose([exposure("extra") | {"store": "one too many"}])
    monkeypatch.setattr(slices, "MOST_CLUSTERS", 200)
    assert f"The last refresh failed: {slices.TOO_MANY_CLUSTERS}" in flags(feed.refreshed())
    assert (feed.gate(), feed.gate("other")) == ("wait", "pass")
    ok(feed.http.delete("/units/extra"))
    assert "failed" not in flags(feed.refreshed())
    assert feed.gate() == "pass"


def test_frequent_refreshes_replace_one_another(feed, clock):
    feed.register()
    feed.fill()
    for step in range(24):
        clock.time += timedelta(seconds=30)
        feed.expose([exposure(f"late{step}", ("control", "treatment")[step % 2])])
        assert feed.refreshed()["units"] == 2001 + step
    looks = feed.get("/history")["items"]
    assert [(look["look"], look["units"]) for look in looks] == [(1, 2001), (2, 2011), (3, 2021), (4, 2024)]
    assert len(feed.get("/batches")["items"]) == 4


@on_sqlite
def test_a_look_stays_once_anything_else_has_changed_the_experiment_or_the_refresher_is_new(feed, clock):
    feed.register()
    feed.fill()
    changes = [
        lambda: ok(feed.http.patch("/experiments/test", json={"owner": "Dana"})),
        lambda: ok(feed.http.post("/experiments/test/phases", json={"weights": [1, 1]})),
        lambda: ok(feed.http.post("/experiments/test/batches/1/void", json={"reason": "A trial"})),
        feed.restart,
    ]
    for change in changes:
        for _ in range(2):
            clock.time += MINUTE
            feed.refreshed()
        change()
    clock.time += MINUTE
    view = feed.refreshed()
    assert (view["owner"], len(view["phases"]), len(feed.get("/batches")["items"])) == ("Dana", 2, 6)


@on_sqlite
def test_a_cap_at_a_quantile_is_pinned_and_stays(feed, clock):
    feed.register(metrics=[REVENUE | {"cap": {"quantile": 0.9}}])
    _, events = feed.fill()
    feed.refreshed()
    cap = np.quantile([each["total"] for each in events] + [0] * (2000 - len(events)), 0.9)
    feed.events([event("u1", time=START + DAY, total=1e6)])
    view = feed.refreshed()
    assert (view["metrics"][0]["cap"]["value"], feed.gate()) == (pytest.approx(cap), "pass")
    assert sum(sums(view, "revenue")) == pytest.approx(
        sum(min(each["total"], cap) for each in events), abs=cap
    )


def test_a_long_history_is_analysed_again_and_the_next_refresh_catches_up(feed, clock, monkeypatch):
    monkeypatch.setattr(rebuild, "SHORT", 2)
    feed.register()
    feed.fill()
    for step in HOUR, HOUR, HOUR, HOUR, MINUTE:
        clock.time += step
        feed.refreshed()
    real = rebuild._report

    def refreshed_meanwhile(*arguments):
        real(*arguments)
        with ThreadPoolExecutor() as pool:  # Apart from this request's transaction.
            pool.submit(feed.expose, [exposure("late")]).result()
            pool.submit(feed.refresher.round).result()

    monkeypatch.setattr(rebuild, "_report", refreshed_meanwhile)
    assert ok(feed.http.patch("/experiments/test", json={"futility": 0.1}))["units"] == 2000
    assert feed.refreshed()["units"] == 2001


@on_sqlite
def test_a_refresher_that_has_fallen_behind_another_overwrites_nothing(feed, clock, monkeypatch):
    feed.register()
    feed.fill()
    other, real = (
        Feed(feed.http, feed.service, feed.folder / ".." / "other"),
        join.IncrementalJoin.restatement,
    )

    def overtaken(*arguments):
        monkeypatch.setattr(join.IncrementalJoin, "restatement", real)
        feed.expose([exposure("late")])
        clock.time += LEASE
        assert other.refreshed()["units"] == 2001
        return real(*arguments)

    monkeypatch.setattr(join.IncrementalJoin, "restatement", overtaken)
    assert feed.refreshed()["units"] == 2001


@on_sqlite
def test_an_experiment_finalizes_itself_and_a_later_one_finds_the_events_from_before_it(feed):
    feed.register(auto_finalize=True)
    feed.fill()
    old_exposures, old_events = shop(start=START - 90 * DAY, first=5000)
    feed.events(old_events)
    assert feed.refreshed()["decision"] == "win"
    feed.register("earlier")
    feed.expose(old_exposures, "earlier")
    assert sum(sums(feed.refreshed("earlier"))) == len(old_events)
