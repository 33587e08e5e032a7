"""Harm is seen early under every plan, and a higher level never removes a win."""

import numpy as np
import pytest
from scipy.stats import norm

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE
from alphaledger.analysis.setup import Terms
from alphaledger.schemas.design import Design
from alphaledger.stats.moments import Moments
from testkit.api import GUARDRAIL, design, ok, summaries
from testkit.simulations.experiments import (
    START,
    Batch,
    Population,
    Scenario,
    conversion,
    evenly,
    setup_of,
    standings,
)

PLANS = [
    {"max_units": 1_000_000},
    {"planned_units": 1_000_000},
    {"planned_units": 1_000_000, "method": "mixture"},
    {"duration": "365d", "starts": START},
    {"max_units": 1_000_000, "feed": "snapshots"},
    {"duration": "365d", "starts": START, "feed": "snapshots"},
]


def looks(batches, copies, metric, level=0.0024, phases=(), **fields):
    plan = Design(**design(metrics=[{"name": "value"} | metric], **fields))
    plan.metrics *= copies
    setup = setup_of(plan, Terms(level=level * copies), phases)
    return standings(setup, batches, restate=fields.get("feed") == "snapshots")


@pytest.mark.parametrize("plan", PLANS)
@pytest.mark.parametrize(("rates", "better"), [((0.01, 0.03), "lower"), ((0.1, 0.05), "higher")])
def test_harm_takes_at_most_twice_the_units_of_a_design_with_no_plan(plan, rates, better):
    metric = {"type": "proportion", "better": better}
    scenario = Scenario(metric, tuple(map(conversion, rates)), 12_000, looks=evenly(12))
    batches = scenario.draw(np.random.default_rng(0), 200)

    def batches_until_seen(**fields):
        return np.mean([look.p[WORSE] > 0.0024 for look in looks(batches, 200, metric, **fields)]) * 12 + 1

    assert batches_until_seen(**plan) <= 1.5 * batches_until_seen() < 7


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_a_first_look_that_is_the_last_has_the_whole_level_on_both_sides(feed):
    batch = Batch(0, Moments.summarized(5000, [[0, 0], [0.05, -0.05]], 1))
    (look,) = looks([batch], 2, {}, max_units=10_000, feed=feed)
    assert [look.p[BETTER, 0], look.p[WORSE, 1]] == pytest.approx([norm.sf(2.5)] * 2, rel=0.01)


def test_an_evener_phase_than_planned_leaves_the_last_look_at_the_end(api):
    api.register(max_units=200_000, weights=[95, 5], metrics=[{"name": "value"}, GUARDRAIL])
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1]}))
    for effect in [0.0] * 5 + [0.03] * 5:
        both = summaries((10_000, 0, 1), (10_000, effect * 1.5, 1))
        view = api.send(both + summaries((10_000, 1, 1), (10_000, 1, 1), metric="errors"))
    assert (view["results"][0]["final"], api.gate()) == (True, "pass")
    api.send(summaries((2000, 1, 1), (2000, 10, 1), metric="errors"))
    assert api.gate() == "fail"


def test_a_harmful_rollout_is_a_loss(api):
    rollout = GUARDRAIL | {"type": "proportion", "margin": {"absolute": 0.01}}
    api.analyse(summaries((5000, 50), (5000, 500), metric="errors"), metrics=[rollout])
    assert api.finalize()["decision"] == "loss"


@pytest.mark.parametrize("plan", [{}, {"planned_units": 24_000}, {"max_units": 24_000}])
def test_a_higher_level_never_removes_a_win_while_the_effect_fades(plan):
    rng, copies = np.random.default_rng(0), 400
    early, late = rng.uniform(0.03, 0.2, copies), rng.uniform(-0.05, 0.05, copies)
    effects = [rng.normal(mean, 0.03) for mean in (early, early, late, late, late, late)]
    batches = [Batch(0, Moments.summarized(2000, [np.zeros(copies), effect], 1)) for effect in effects]
    wins = np.array(
        [
            [look.p[BETTER] <= level for look in looks(batches, copies, {}, level, **plan)]
            for level in (1e-4, 0.0024, 0.01, 0.05, 0.2)
        ]
    )
    assert (wins[:-1] <= wins[1:]).all()
    assert (wins[1, 1] & ~wins[1, -1]).any()


def test_finalizing_at_a_raised_level_agrees_with_a_gate_that_passes(api):
    ok(api.http.post("/ledgers", json={"name": "random", "policy": "ur_lond"}))
    for number, later in enumerate([0, 0.02, 0.03, 0.04]):
        api.analyse(summaries((2000, 0, 1), (2000, 0.18, 1)), id := f"e{number}", ledger="random")
        api.send(summaries((10_000, 0, 1), (10_000, later, 1)), id)
        passed = api.gate(id) == "pass"
        assert api.finalize(id)["decision"] == "win" or not passed
    assert passed


@pytest.mark.slow
@pytest.mark.parametrize(("top", "low"), [(100, 50), (5, 4), (1, 0.5), (-10, -15), (100, 150)])
def test_a_rare_drop_equal_to_the_margin_is_cleared_within_the_level_on_any_scale(top, low):
    arms = tuple(Population.of([1 - rate, rate], [top, low]) for rate in (0.001, 0.003))
    margin = {"absolute": 0.002 * abs(top - low)}
    metric = {"role": "guardrail", "better": "higher" if top > low else "lower", "margin": margin}
    scenario = Scenario(metric, arms, 40_000, (19, 1), looks=evenly(10))
    batches = scenario.draw(np.random.default_rng(0), 2000)
    *_, last = standings(scenario.setup("spending", 0.025, 2000), batches)
    assert (last.p[CLEARED] <= 0.025).mean() <= 0.03
