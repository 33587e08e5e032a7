"""Continue, ship or stop, over HTTP."""

import json
from datetime import datetime

import numpy as np
import pytest
from pytest import approx
from scipy.stats import norm

from alphaledger.webhooks import dispatcher
from testkit.api import ok, rows, summaries
from testkit.dated import DAILY, Diary, day
from testkit.load import until
from testkit.receiver import Receiver

FEEDS = pytest.mark.parametrize("feed", ["batches", "snapshots"])
LATENCY = {"name": "latency", "role": "guardrail", "better": "lower", "margin": {"absolute": 0.01}}


def due(api):
    return [item["id"] for item in ok(api.http.get("/experiments", params={"due": True}))["items"]]


def test_there_is_an_outlook_before_any_data(api):
    outlook = Diary(api).view["outlook"]["treatment"]
    assert (outlook["advice"], outlook["chance_to_win"], outlook["days_left"]) == ("continue", None, 28)


def test_the_chance_is_the_predictive_power_and_the_rest_goes_by_the_rate(api):
    outlook = Diary(api, feed="snapshots").post(14, value=1.5)
    critical = norm.isf(0.8 * 0.05 / 21)
    assert outlook["chance_to_win"] == approx(norm.cdf((1.5 - critical * 0.5**0.5) / 0.5**0.5), rel=1e-3)
    assert (outlook["advice"], outlook["units_left"], outlook["days_left"]) == ("continue", 28 * DAILY, 14)
    assert datetime.fromisoformat(outlook["expected_end"]) == datetime.fromisoformat(day(28))


def test_a_plan_in_units_tells_the_days_left(api):
    diary = Diary(api, duration=..., feed="snapshots", max_units=40 * DAILY)
    diary.post(1, value=1)
    outlook = diary.post(8, value=2)
    assert (outlook["units_left"], outlook["days_left"]) == (24 * DAILY, 12)


@FEEDS
def test_a_hopeless_test_is_due_and_keeps_its_verdict_and_its_chance_to_win(api, feed):
    diary = Diary(api, feed=feed)
    assert diary.post(6, value=-2)["advice"] == "continue"
    assert due(api) == []
    assert (diary.post(7, value=-2)["advice"], diary.gate) == ("stop", "wait")
    assert "the advice is to stop" in api.get("/gate")["reasons"][-1]
    assert due(api) == ["test"]
    assert diary.post(20, value=2.5)["advice"] == "continue"
    assert due(api) == []
    assert diary.post(28, value=3.2)["advice"] == "ship"
    assert api.finalize()["outlook"] is None


def test_nothing_is_given_up_before_a_quarter_of_the_plan(api):
    diary = Diary(api, duration="56d")
    assert [diary.post(on, value=-2)["advice"] for on in (13, 14)] == ["continue", "stop"]


def test_futility_moves_the_line_and_null_removes_it(api):
    advice = [
        Diary(api, f"e{number}", futility=futility).post(14, value=z)["advice"]
        for number, (futility, z) in enumerate([(0.02, 1.2), (0.2, 1.2), (None, -2)])
    ]
    assert advice == ["continue", "stop", "continue"]


def test_a_margin_that_has_no_hope_stops_a_winning_primary(api):
    metrics = [{"name": "value"}, LATENCY]
    good, bad = (
        Diary(api, id, metrics=metrics).post(14, value=9, latency=z) for id, z in (("a", 0), ("b", 1.8))
    )
    assert (good["advice"], bad["advice"]) == ("continue", "stop")
    assert 0.2 < good["chance_to_win"] < 0.5
    assert '"latency"' in bad["reason"]


def test_ruling_out_the_minimum_effect_stops_it_however_much_is_left(api):
    diary = Diary(api, duration="100d", metrics=[{"name": "value", "min_effect": {"absolute": 0.1}}])
    outlook = diary.post(7, value=1)
    assert outlook["advice"] == "stop"
    assert "minimum effect" in outlook["reason"]


def test_it_says_which_treatment_to_drop_and_finalizes_once_none_goes_on(api):
    diary = Diary(api, variants=["a", "b", "c"], auto_finalize=True)
    diary.post(14, value=(2.5, -1))
    assert {name: each["advice"] for name, each in diary.view["outlook"].items()} == {
        "b": "continue",
        "c": "stop",
    }
    assert (diary.view["status"], due(api)) == ("running", [])
    diary.post(21, value=(5, -1))
    assert diary.view["decision"] == api.get()["decision"] == "win"


def test_giving_up_keeps_the_draw(api):
    diary = Diary(api, auto_finalize=True)
    diary.post(14, value=0)
    assert diary.view["decision"] == "inconclusive"
    assert api.ledger()["spent"] == approx(0.05 / 21)


def test_broken_data_is_mended_and_not_given_up_on(api):
    Diary(api, auto_finalize=True)
    view = api.send(summaries((10_000, 0, 1), (7000, 0, 1)), as_of=day(14))
    outlook = view["outlook"]["treatment"]
    assert (view["status"], outlook["advice"], outlook["chance_to_win"]) == ("running", "continue", None)


def test_a_design_with_no_plan_gets_weeks_before_it_gives_up_and_hears_of_a_duration(api):
    diary = Diary(api, duration=..., feed="snapshots")
    outlooks = [diary.post(on, units=50_000 * on, value=z) for on, z in ((1, 0), (13, -1), (14, 1), (15, -1))]
    assert [each["advice"] for each in outlooks] == ["continue", "continue", "continue", "stop"]
    assert outlooks[2]["days_left"] == 42
    assert 'With a "duration"' in outlooks[0]["reason"]


def test_a_backfill_with_no_plan_gives_up_only_when_it_is_large(api):
    for units, advice in (50_000, "continue"), (200_000, "stop"):
        api.register(f"e{units}")
        view = api.send(summaries((units, 0, 1), (units, 0, 1)), f"e{units}")
        assert view["outlook"]["treatment"]["advice"] == advice


def test_a_near_miss_at_a_plan_that_may_run_on_is_not_given_up(api):
    for field, advice in ("planned_units", "continue"), ("max_units", "stop"):
        diary = Diary(api, field, duration=..., feed="snapshots", **{field: 56 * DAILY})
        assert diary.post(27.5, value=2.4)["advice"] == advice


def test_the_small_start_of_a_ramp_is_no_quarter_of_the_plan(api):
    Diary(api)
    ok(api.http.post("/experiments/test/phases", json={"weights": [99, 1], "starts": day(0)}))
    view = api.send(summaries((99_000, 0, 1), (1000, -0.03, 1)), as_of=day(10))
    assert view["outlook"]["treatment"]["advice"] == "continue"


def test_a_rise_in_traffic_counts_at_once(api):
    diary = Diary(api)
    diary.post(7, units=1400, value=1)
    outlook = diary.post(8, units=1400 + DAILY, value=-1)
    assert (outlook["advice"], outlook["units_left"]) == ("continue", 40 * DAILY)


@pytest.mark.parametrize(
    "fields",
    [
        {"metrics": [{"name": "value", "type": "quantile", "quantile": 0.5}]},
        {"metrics": [{"name": "value", "bounds": [0, 2]}], "method": "exact"},
    ],
)
def test_methods_without_a_standard_error_have_an_outlook_too(api, fields):
    values = np.linspace(0.5, 1.5, 5000)
    for id, shift, advice in ("idle", 0, "stop"), ("promising", 0.018, "continue"):
        Diary(api, id, **fields)
        view = api.send(rows(value=[values, values + shift]), id, as_of=day(14))
        assert view["outlook"]["treatment"]["advice"] == advice


@pytest.mark.parametrize("settings", [{"webhooks_allow_private": True}])
def test_a_webhook_hears_once_that_the_advice_changed(api, monkeypatch):
    monkeypatch.setattr(dispatcher, "POLL_SECONDS", 0.02)
    with Receiver() as receiver:
        hook = ok(api.http.post("/webhooks", json={"url": receiver.url, "events": ["outlook.changed"]}))
        diary = Diary(api)
        for on in 3, 14, 15:
            diary.post(on, value=0)
        until(lambda: receiver.heard)
        assert len(ok(api.http.get(f"/webhooks/{hook['id']}/messages"))["items"]) == 1
        data = json.loads(receiver.heard[0].body)["data"]
    assert (data["previous"], data["outlook"]["advice"]) == ("continue", "stop")
