"""Given an `entry`, the planner measures its figures on the stored events."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from alphaledger import Client
from alphaledger.analysis.planning.planner import plan
from alphaledger.analysis.setup import Terms
from alphaledger.events.planning import service
from alphaledger.schemas.plan import Measured, PlanRequest
from testkit import forked
from testkit.api import ok
from testkit.simulations.experiments import setup_of
from tests.events.feed import BOUGHT, DAY, HOUR, REVENUE, START, event, on_sqlite

END = START + 3 * DAY
REFUNDS = {"name": "refunds", "role": "guardrail", "better": "lower", "margin": {"absolute": 0.02}}
ASKED = {"variants": ["a", "b"], "feed": "events", "lateness": "0", "ledger": None, "entry": "visit"}


@pytest.fixture
def ask(feed, monkeypatch):
    """Plan in this process, which has the libraries loaded already."""
    monkeypatch.setattr(service._WORKERS, "run", lambda call, budget: call())
    return lambda **fields: feed.http.post("/plan", json=ASKED | {"duration": "14d"} | fields)


def shop(end=END, days=15, people=1500):
    """People visit at rates of their own, and two in five visits lead to an order within the hour."""
    rng = np.random.default_rng(7)
    who = np.repeat(np.arange(people), rng.poisson(days * rng.gamma(0.6, 0.5, people)))
    times = [end - float(ago) * DAY for ago in np.r_[0, rng.uniform(0, days, len(who) - 1)]]
    visits = pl.DataFrame({"unit": who.astype(str), "event": "visit", "time": times, "total": None})
    orders = visits.with_columns(
        event=pl.lit("order"), time=pl.col("time") + HOUR, total=rng.gamma(9, 1 + who % 9).round(2)
    )
    return visits, orders.filter(rng.random(len(who)) < 0.4)


def rows(*frames):
    return pl.concat(frames, how="vertical_relaxed").write_csv()


@on_sqlite
def test_the_figures_are_those_of_the_last_week_of_units(feed, ask):
    visits, orders = shop()
    feed.events(rows(visits, orders))
    guardrail = BOUGHT | {"role": "guardrail", "better": "higher", "margin": {"relative": 0.5}}
    unsent = REFUNDS | {"type": "proportion", "events": {"event": "refund", "window": "1d"}}
    median = REVENUE | {"name": "p90", "type": "quantile", "quantile": 0.9}
    median |= {"role": "guardrail", "better": "higher", "margin": {"relative": 0.5}}
    returned = guardrail | {"name": "returned", "events": {"event": "visit", "window": "1d"}}
    funnel = guardrail | {"name": "funnel", "events": {"steps": ["visit", "order"], "window": "1d"}}
    answer = ok(ask(metrics=[REVENUE, guardrail, unsent, median, returned, funnel]))
    entered = visits.filter(pl.col("time").is_between(END - 8 * DAY, END - DAY, closed="left"))
    pairs = entered.group_by("unit").agg(first=pl.min("time")).join(orders, on="unit", how="left")
    age = pl.col("time") - pl.col("first")
    value, history = (
        pairs.group_by("unit")
        .agg(
            value=pl.col("total").filter(age.is_between(0 * DAY, DAY, closed="left")).sum(),
            history=pl.col("total").filter(age < 0 * DAY).sum(),
        )
        .drop("unit")
        .to_numpy()
        .T
    )
    found, explained = answer["measured"]["metrics"], np.corrcoef(value, history)[0, 1] ** 2
    assert found["revenue"]["baseline"]["mean"] == pytest.approx(value.mean())
    assert found["revenue"]["baseline"]["variance"] == pytest.approx(value.var() * (1 - explained), rel=0.01)
    assert found["revenue"]["history_saves"] == pytest.approx(explained, abs=0.005)
    assert (explained > 0.05, found["revenue"]["cap"]) == (True, None)
    assert found["bought"]["baseline"]["mean"] == pytest.approx((value > 0).mean())
    assert found["funnel"]["baseline"]["mean"] == pytest.approx((value > 0).mean())
    assert 0.2 < found["returned"]["baseline"]["mean"] < 0.5
    assert found["p90"]["baseline"]["quantiles"]["0.9"] == pytest.approx(np.quantile(value, 0.9))
    assert 'This leaves out the margin of "refunds"' in " ".join(answer["advice"])
    arrivals = np.cumsum(answer["measured"]["new_units"])
    for days in 1, 7:
        spans = ((END - (back + days) * DAY, END - back * DAY) for back in range(7))
        within = (visits.filter(pl.col("time").is_between(*span, closed="left")) for span in spans)
        assert arrivals[days - 1] == pytest.approx(np.mean([each["unit"].n_unique() for each in within]))
    assert arrivals[6] < answer["units"] < 14 * arrivals[0] / 3


@on_sqlite
def test_huge_orders_bring_a_cap_and_a_later_sign_in_reveals_no_history(feed, ask):
    """Visits are anonymous. Each buyer signs in at checkout, and has an old order under the user's id."""
    rng, messages = np.random.default_rng(1), []
    for person in range(600):
        time = END - (9 * person / 600) * DAY
        sent = [("visit", {"anonymousId": f"a{person}"}, time, {"bot": person % 5 == 0})]
        if person % 2:
            total = {"total": 9000 if person == 301 else float(rng.integers(20, 60))}
            sent.append(("order", {"anonymousId": f"a{person}", "userId": f"u{person}"}, time + HOUR, total))
            sent.append(("order", {"userId": f"u{person}"}, time - 3 * DAY, total))
        messages += [
            ids | {"type": "track", "event": name, "timestamp": at.isoformat(), "properties": properties}
            for name, ids, at, properties in sent
        ]
    ok(feed.http.post("/v1/batch", json={"batch": messages}))
    refused = ask(metrics=[REVENUE], exclude={"bot": True}, effect={"relative": 0.001}).json()
    assert (refused["code"], refused["field"]) == ("cannot_plan", "effect")
    assert "even in a year only about" in refused["detail"]
    assert 'With "cap": 59, the same relative lift takes 99% fewer units' in refused["detail"]
    ramped = ask(
        metrics=[REVENUE], exclude={"bot": True}, effect={"relative": 0.001}, assignment={"traffic": 0.1}
    )
    assert 'at a "traffic" of 0.1' in ramped.json()["detail"]
    assert 'at a "traffic"' not in refused["detail"]
    assert '"audience"' in ask(metrics=[REVENUE], assignment={"audience": {"country": "FR"}}).json()["detail"]
    assert 'did you mean "visit"?' in ask(metrics=[REVENUE], entry="Visits").json()["detail"]
    assert "did you mean" not in ask(metrics=[REVENUE], entry="signed up").json()["detail"]
    measured = ok(ask(metrics=[REVENUE], exclude={"bot": True}, effect={"relative": 2}))["measured"]
    assert measured["metrics"]["revenue"]["history_saves"] == 0
    assert measured["metrics"]["revenue"]["baseline"]["mean"] > 20
    assert measured["new_units"][0] == pytest.approx(0.8 * 600 / 9, rel=0.03)


@on_sqlite
def test_what_cannot_be_measured_is_refused_with_its_cause(feed, ask):
    feed.events([event(f"u{i}", name, END - i * HOUR) for i in range(100) for name in ("visit", "order")])
    for fields, words in [
        ({"entry": "vist"}, 'no event "vist" has been sent'),
        ({"metrics": [{"name": "x", "events": {"event": "order"}}]}, 'needs "events" with a "window"'),
        (
            {"metrics": [{"name": "x", "events": {"event": "sale", "window": "1d"}}]},
            'no event "sale" has come',
        ),
        ({"units_per_day": 100}, "give one or the other"),
        ({}, "it takes 8 whole days of events"),
    ]:
        refusal = ask(**{"metrics": [BOUGHT]} | fields).json()
        assert (refusal["status"], refusal["field"], words in refusal["detail"]) == (422, "entry", True), (
            refusal
        )


def planned(new_units, by_week=(), **fields):
    baseline = {"mean": 10, "variance": 90}
    metrics = {"x": {"baseline": baseline, "by_week": by_week}}
    measured = Measured(entry="visit", since=START, until=END, new_units=new_units, metrics=metrics)
    fields = {"variants": ["a", "b"], "feed": "batches", "metrics": [{"name": "x"}]} | fields
    request = PlanRequest(entry="visit", **fields)
    steady = PlanRequest(baseline=baseline, units_per_day=new_units[0], **fields)
    setup = setup_of(request, Terms(level=0.025))
    return plan(setup, request, measured), plan(setup, steady)


def test_steady_arrivals_give_the_usual_plan_and_falling_ones_take_longer():
    asked = {"effect": {"relative": 0.04}, "duration": "28d"}
    measured, steady = planned([1000] * 14, **asked)
    assert (measured.days, measured.power) == (steady.days, pytest.approx(steady.power, abs=0.001))
    assert measured.stated.expected.with_effect.days == pytest.approx(
        steady.stated.expected.with_effect.days, abs=0.1
    )
    falling, _ = planned(np.diff(1000 * np.arange(15) ** 0.7).tolist(), **asked)
    assert falling.days == pytest.approx((falling.units / 1000) ** (1 / 0.7), abs=1)
    assert falling.units == pytest.approx(steady.units, rel=0.05)


def test_a_design_without_a_plan_is_offered_a_duration_and_no_days_that_add_nothing():
    """After two weeks, the new units are all zeros and add no information."""
    shares = [min(1, 2 / week) for week in range(1, 9)]
    by_week = [{"mean": 10 * share, "variance": 90 * share} for share in shares]
    measured, steady = planned([1000] * 56, by_week, effect={"relative": 0.045})
    assert (steady.method, measured.method) == ("mixture", "spending")
    assert 'That takes a "duration"' in " ".join(measured.advice)
    assert (steady.recommended.duration.days, measured.recommended.duration.days) == (28, 21)


def test_the_command_has_a_worker_read_the_events(server, tmp_path):
    visits, orders = shop(datetime.now(UTC) - timedelta(days=1), people=400)
    with Client(server.url, server.token) as client:
        named = pl.concat([visits, orders], how="vertical_relaxed")
        client.events.send(named.with_columns(event="planned " + pl.col("event")))
    design = tmp_path / "design.yaml"
    design.write_text(
        "{id: planned, variants: [a, b], feed: events, ledger: null,"
        " metrics: [{name: bought, type: proportion, events: {event: planned order, window: 1d}}]}"
    )
    options = ["--entry", "planned visit", "--relative", "0.6"]
    printed = forked.run(["plan", str(design), *options], server.environment).stdout
    assert 'Going by "planned visit"' in printed
    assert "mean of bought" in printed
    assert 'Register a generous limit: "duration"' in printed
