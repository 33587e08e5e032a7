"""The outlook and the planner, once a ledger has a history."""

import numpy as np
import pytest
from pytest import approx

from alphaledger.analysis.outlook.learned_odds import LearnedOdds, loses_hope
from alphaledger.stats.prior import Fit, Sample
from testkit.api import GUARDRAIL, design, ok
from tests.programme.test_programme import N, arms, importing, past


def sparse(count=300):
    """One in ten is real, at three standard errors of the plans below."""
    rng = np.random.default_rng(0)
    estimates = rng.normal(0.015 * (np.arange(count) % 10 == 0), 0.005).tolist()
    return [row | {"estimate": each} for row, each in zip(past(0, count, 0.005), estimates, strict=True)]


def outlook(api, id, z, share=0.25, **fields):
    error = 0.005 / np.sqrt(share)
    api.register(id, max_units=round(2 * N / share), **fields)
    return api.send(arms(z * error, error=error), id)["outlook"]["treatment"]


def test_a_short_history_leaves_the_advice_as_it_is(api):
    ok(api.http.post("/ledgers", json={"name": "short"}))
    ok(importing(api, sparse(19), "short"))
    new, short = (outlook(api, ledger, 1, ledger=ledger) for ledger in ("default", "short"))
    assert (new["chance_to_win"], new["reason"]) == (short["chance_to_win"], short["reason"])


def test_where_few_tests_win_the_chance_is_lower_and_a_flat_start_is_given_up_sooner(api):
    before = [outlook(api, "a", 1), outlook(api, "b", -1, 0.12)]
    ok(importing(api, sparse()))
    hopeful, flat = outlook(api, "c", 1), outlook(api, "d", -1, 0.12)
    assert 0.02 < hopeful["chance_to_win"] < before[0]["chance_to_win"] / 2
    assert "history" in hopeful["reason"]
    assert [each["advice"] for each in (*before, hopeful, flat)] == ["continue"] * 3 + ["stop"]
    assert outlook(api, "early", -1.5, 0.05)["advice"] == "continue"
    assert outlook(api, "never", -1, 0.12, futility=None)["advice"] == "continue"
    assert outlook(api, "holdout", -1, 0.12, holdout_of=[])["advice"] == "continue"
    lower = outlook(api, "lower", -1, metrics=[{"name": "value", "better": "lower"}])
    assert lower["chance_to_win"] == approx(hopeful["chance_to_win"], rel=0.25)
    minimum = outlook(api, "minimum", 1, metrics=[{"name": "value", "min_effect": {"relative": 0.01}}])
    assert minimum["chance_to_win"] < hopeful["chance_to_win"] / 3


def test_a_ledger_that_never_won_does_not_give_up_on_every_test(api):
    ok(importing(api, past(0, 500, 0.005)))
    found = outlook(api, "test", 0.8)
    assert found["chance_to_win"] < 0.02
    assert found["advice"] == "continue"


def test_a_hopeless_margin_still_stops_a_promising_primary(api):
    ok(importing(api, sparse()))
    metrics = [{"name": "value"}, GUARDRAIL | {"margin": {"relative": 0.001}}]
    api.register(max_units=4 * N, metrics=metrics)
    view = api.send(arms(0.02) + arms(0.005, metric="errors"))
    assert view["outlook"]["treatment"]["advice"] == "stop"


@pytest.mark.parametrize("real", [0.02, 0.1, 0.5])
def test_giving_up_loses_under_a_fifth_of_the_wins_and_saves_most_of_the_traffic(real):
    rng, shares, critical = np.random.default_rng(0), np.arange(1, 11) / 10, 2.9
    drifts = (rng.random(6000) < real) * np.abs(rng.normal(3, 1, 6000))
    z = (drifts[:, None] * shares + rng.normal(0, np.sqrt(0.1), (6000, 10)).cumsum(axis=1)) / np.sqrt(shares)
    prior, share = Fit.of(Sample.of(z[:1000, -1] / 100, 0.01)).prior, np.tile(shares[:-1], 5000)
    error, early = 0.01 / np.sqrt(share), z[1000:, :-1].ravel()
    odds = LearnedOdds.of(prior, early * error, error, early, critical, share)
    stops, won = loses_hope(*odds, share, 0.02).reshape(5000, -1), z[1000:, -1] > critical
    assert stops[won].any(axis=1).mean() < 0.2
    assert shares[np.c_[stops, np.ones(5000)].argmax(axis=1)][drifts[1000:] == 0].mean() < 0.4


def test_the_planner_says_what_effects_the_ledger_really_sees(api):
    def plan(effect, **fields):
        request = {"baseline": {"mean": 10, "variance": 100}, "effect": {"relative": effect}}
        return ok(api.http.post("/plan", json=design(max_units=1, units_per_day=1e4) | request | fields))

    before = plan(0.015)
    assert before["usual_effects"]["chance_of_effect"] is None
    assert "20 past experiments" in before["usual_effects"]["reason"]
    assert f"what takes {before['days']} days at this level" in before["alpha_reason"]
    ok(importing(api, sparse(1000)))
    modest, bold = plan(0.015), plan(0.1)
    assert modest["units"] == before["units"]
    assert modest["usual_effects"]["chance_of_effect"] == approx(0.05, abs=0.025)
    assert modest["usual_effects"]["chance_to_win"] == approx(0.08, abs=0.025)
    assert modest["usual_effects"]["usual_win"] == approx(0.015, rel=0.3)
    assert bold["usual_effects"]["chance_of_effect"] < 0.002
    assert "1,000 past experiments on this ledger, under 1% of changes" in " ".join(bold["advice"])
    assert modest["expected"]["without_effect"]["units"] < 0.9 * before["expected"]["without_effect"]["units"]
    assert 0.65 < modest["expected"]["power"] < before["expected"]["power"]
    assert plan(0.015, ledger=None)["usual_effects"]["learned_from"] == 0
