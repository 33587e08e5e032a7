"""Seeded simulations through the real analysis, with the truth exactly on the null."""

from dataclasses import replace

import numpy as np
import pytest

from testkit.simulations.calibration import kinds_for, scenarios
from testkit.simulations.experiments import DESIGNS, PEEKS, SNAPSHOTS, Scenario, conversion, win_rates, won

SCENARIOS = scenarios()
LEVEL = 0.025


def within_level(scenario, kinds, runs=2000):
    rates = win_rates(scenario, kinds, [LEVEL], runs)
    return rates.max() <= LEVEL + 2.5 * np.sqrt(LEVEL / runs)


@pytest.mark.parametrize("split", ["50/50", "95/5", "5/95"])
@pytest.mark.parametrize("data", ["proportion, 0.1%", "mean, revenue"])
def test_an_a_a_test_stays_within_its_level_under_every_boundary(data, split):
    scenario = SCENARIOS[f"no effect: {data}, {split}"]
    assert within_level(scenario, kinds_for(scenario))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "no effect: arrivals slowing down",
        "no effect: daily, a ramp of the split",
        "no effect: missed days, the last among them",
        "no effect: corrected posts, half a day's units late",
        "no effect: a team that posts on to twice the plan",
        "false harm: proportion, 10%, 50/50",
    ],
)
def test_a_dated_plan_stays_within_its_level_on_both_feeds(name):
    assert within_level(SCENARIOS[name], ["dated", "dated snapshots"])


def test_spending_uses_its_whole_level_when_the_data_is_plain():
    scenario = replace(SCENARIOS["no effect: proportion, 10%, 50/50"], looks=PEEKS[10::5])
    assert win_rates(scenario, ["spending"], [LEVEL], 10_000) == pytest.approx(LEVEL, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "proportion, 0.1%, relative min_effect, higher, 50/50",
        "proportion, 0.1%, absolute margin, lower, 50/50",
        "mean, tenfold rare events, absolute margin, higher, 5/95",
        "mean, tenfold rare failures, absolute margin, higher, 95/5",
        "ratio, 99.9% events, relative margin, higher, 95/5",
        "proportion with CUPED, 99.9%, absolute margin, higher, 95/5",
        "mean, heavy tail, absolute margin, lower, 70/30",
        "mean, a score of 100 that drops to 50, absolute margin, higher, 95/5",
        "mean, a score of 100 that drops to 50, absolute margin, lower, 5/95",
        "mean, a rating of 5 that drops to 4, relative margin, higher, 95/5",
        "no effect: proportion, ramp-up in a season, higher",
    ],
)
def test_hard_cases_stay_within_the_level(name):
    assert within_level(SCENARIOS[name], ["spending"])


def test_a_late_sale_does_not_break_the_planned_boundary():
    assert within_level(SCENARIOS["no effect: mean, a late sale"], ["planned"], runs=8000)


def test_snapshots_of_a_cohort_that_keeps_accruing_stay_within_the_level():
    assert within_level(SCENARIOS["no effect: mean, accruing (revenue), one cohort"], SNAPSHOTS, 1000)


@pytest.mark.parametrize("harm", [False, True])
@pytest.mark.parametrize("kind", DESIGNS)
def test_the_simulations_shortcut_misses_no_win(kind, harm):
    arms = conversion(0.1), conversion(0.092 if harm else 0.108)
    scenario = Scenario({"type": "proportion"}, arms, 20_000, looks=PEEKS[::4], harm=harm, runs_on=harm)
    every = won(scenario, scenario.draw(np.random.default_rng(0), 200), kind, LEVEL).mean()
    assert 0.1 < every == win_rates(scenario, [kind], [LEVEL], 200)
