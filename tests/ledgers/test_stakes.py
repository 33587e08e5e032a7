from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from testkit.api import design, ok, refused, rows, summaries

# It has p = 0.01 or so: too little for a new ledger's level, and enough with a stake of 5.
NEAR_MISS = summaries((20_013, 2001), (20_088, 2165))
PLAN = {"max_units": 40_000}


def near_miss_rows():
    draw = np.random.default_rng(3).normal
    control, treatment = (arm - arm.mean() for arm in (draw(size=2000), draw(size=2000)))
    return rows(value=(5 + control, 5.088 + treatment))


def ago(**span):
    return (datetime.now(UTC) - timedelta(**span)).isoformat()


def test_importance_needs_a_weighted_ledger(api):
    refused(api.http.post("/experiments", json=design(importance=0.1)), 422, '"weighted": true')
    assert (api.ledger()["registered"], "weighted" in api.ledger()["guarantee"]) == (0, False)
    ledger = ok(api.http.post("/ledgers", json={"name": "own", "weighted": True}))
    assert "importance-weighted" in ledger["guarantee"]
    assert api.register(ledger="own", importance=0.1)["alpha"] == pytest.approx(0.5 / 21)


@pytest.mark.parametrize("rules", [{"policy": "lond"}, {"memory": 0.9}])
def test_a_ledger_with_no_weighted_guarantee_cannot_be_weighted(api, rules):
    refused(api.http.post("/ledgers", json={"name": "own", "weighted": True} | rules), 422, "weighted")


def test_a_stake_is_refused_on_a_start_in_the_past(api):
    refused(api.http.post("/experiments", json=design(stake=5, starts=ago(hours=3))), 422, '"stake"')
    api.register("draft", stake=5, starts=ago(days=14), draft=True)
    refused(api.http.post("/experiments/draft/start"), 422, '"stake"')
    api.register(stake=5)
    refused(api.http.patch("/experiments/test", json={"starts": ago(days=14)}), 422, '"stake"')
    assert api.ledger()["registered"] == 1
    api.register("today", stake=5, starts=f"{datetime.now(UTC):%Y-%m-%d}")
    api.win("late", starts=ago(days=14))
    assert api.gate("late") == "pass"


def test_a_stake_is_refused_on_data_that_is_dated_before_it(api):
    api.register(stake=5, feed="snapshots")
    refused(api.response(NEAR_MISS, as_of=ago(days=2)), 422, '"stake"')
    api.send(NEAR_MISS, as_of=ago(days=0))


def test_a_staked_design_starts_at_its_registration_and_can_be_sent_again(api):
    starts = api.register(stake=5)["starts"]
    assert starts >= ago(minutes=1)
    assert ok(api.http.post("/experiments", json=design(stake=5)), 200)["starts"] == starts
    assert ok(api.http.patch("/experiments/test", json={"starts": None}))["starts"] == starts


def second_try(api, data, **fields):
    api.analyse(data, stake=5, **fields)
    assert api.get()["significant"]
    return api.get("/gate")


@pytest.mark.parametrize("ending", [{}, {"invalid": "Let me try again"}, None])
@pytest.mark.parametrize("as_rows", [False, True])
def test_the_same_data_gets_one_try_however_the_first_ended(api, ending, as_rows):
    data, plan = (near_miss_rows(), {"max_units": 3900}) if as_rows else (NEAR_MISS, PLAN)
    api.analyse(data, "first", **plan)
    assert api.gate("first") == "inconclusive"
    if ending is not None:
        api.finalize("first", **ending)
    gate = second_try(api, data[3:] if as_rows else data, **plan)
    assert (gate["verdict"], '"first"' in gate["reasons"][0]) == ("wait", True)
    assert api.get()["outlook"]["treatment"]["advice"] == "continue"
    assert (api.finalize()["decision"], api.ledger()["discoveries"]) == ("invalid", 0)


def test_a_second_try_is_known_before_it_has_been_sent_everything(api):
    week = summaries((20_013, 2001), (20_088, 2400))
    api.analyse(week, "first")
    api.send(summaries((20_101, 2410), (20_007, 1990)), "first")
    api.finalize("first")
    assert second_try(api, week)["verdict"] == "wait"


def test_more_data_or_a_new_metric_does_not_clear_a_second_try(api):
    api.analyse(NEAR_MISS, "first", **PLAN)
    second_try(api, NEAR_MISS, **PLAN)
    api.send(summaries((101, 9), (103, 14)))
    ok(api.http.patch("/experiments/test", json={"metrics": {"other": {}}}))
    ok(api.http.put("/exclusions", json={"units": ["staff"]}))
    assert api.gate() == "wait"


def test_a_copy_does_not_spoil_the_first_try(api):
    api.analyse(NEAR_MISS, "first")
    api.analyse(NEAR_MISS, "copy")
    api.finalize("copy")
    api.send(summaries((20_101, 2010), (20_007, 2400)), "first")
    assert (api.gate("first"), api.finalize("first")["decision"]) == ("pass", "win")


def test_a_rehearsal_cannot_be_followed_by_a_stake(api):
    clear = summaries((20_013, 2001), (20_088, 2400))
    api.analyse(clear, "rehearsal", ledger=None)
    assert "rehearsal" in second_try(api, clear)["reasons"][0]
    ok(api.http.post("/ledgers", json={"name": "other"}))
    api.analyse(clear, "plain", ledger="other")
    assert (api.gate(), api.gate("plain")) == ("wait", "pass")


def test_an_admin_may_allow_a_second_try_but_no_second_discovery(api):
    clear, body = summaries((20_013, 2001), (20_088, 2400)), {"check": "reused_data", "reason": "Wrong sign"}
    api.analyse(clear, "first", metrics=[{"name": "value", "better": "lower"}])
    api.finalize("first", invalid="Wrong sign")
    api.analyse(clear)
    ok(api.http.post("/experiments/test/overrides", json=body))
    assert (api.gate(), api.finalize()["decision"]) == ("pass", "win")
    api.analyse(clear, "third")
    refused(api.http.post("/experiments/third/overrides", json=body), 409, "only one discovery")


def test_voiding_the_copied_batch_clears_the_flag(api):
    api.analyse(summaries((20_013, 2001), (20_088, 2400)), "first")
    api.analyse(summaries((20_013, 2001), (20_088, 2400)))
    ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "The wrong file"}))
    api.send(summaries((20_111, 2001), (20_003, 2410)))
    assert api.gate() == "pass"
