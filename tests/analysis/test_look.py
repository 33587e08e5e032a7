from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.results import results
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.sums import Details, PhaseStats
from alphaledger.schemas.design import Design
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from testkit.api import design
from testkit.simulations.experiments import (
    DESIGNS,
    START,
    Batch,
    Scenario,
    conversion,
    evenly,
    revenue,
    setup_of,
    standings,
    won,
)

PROPORTION = {"type": "proportion"}


def normal(n, *means, variance=1):
    """A batch of `n` units an arm, with the treatment's mean in each metric."""
    moments = Moments.summarized(n, [np.zeros(len(means)), means], variance)
    return Batch(0, moments)


def last(batches, **fields):
    setup = setup_of(Design(**design(**fields)))
    *_, standing = standings(setup, batches)
    return standing, results(setup, standing)


@pytest.mark.parametrize("kind", [*DESIGNS, "exact"])
@pytest.mark.parametrize(
    "metric",
    [
        PROPORTION,
        PROPORTION | {"better": "lower", "min_effect": {"absolute": 0.01}},
        PROPORTION | {"min_effect": {"relative": 0.1}},
        {"bounds": [0, 1], "better": "lower", "min_effect": {"relative": 0.1}},
    ],
)
def test_verdict_p_value_and_interval_agree_while_the_effect_moves(kind, metric):
    def arms(share):
        return conversion(0.1), conversion(0.1 + 0.09 * np.cos(5 * share) * (-1 if "better" in metric else 1))

    scenario, seen = Scenario(metric, arms, 12_000, (3, 2), looks=evenly(8)), set()
    setup = scenario.setup(kind, 0.025, 40)
    grid, batches = setup.grid, scenario.draw(np.random.default_rng(0), 40)
    for standing in standings(setup, batches, restate=kind == "snapshots"):
        for test in BETTER, WORSE:
            side = grid.side[test, 0]
            ends = standing.intervals[int(grid.relative[test, 0])]
            beyond = side * (ends[int(side < 0)] - grid.null[test]) > 0
            assert np.array_equal((standing.p[test] <= 0.025) & np.isfinite(ends).any(axis=0), beyond)
        low, high = standing.intervals[0]
        assert ((low <= standing.estimates[0]) & (standing.estimates[0] <= high)).all()
        seen |= {result.verdict for result in results(setup, standing)}
    assert {"better", "undecided"} <= seen


def test_a_win_stands_while_the_estimate_stays_in_its_interval():
    first, _ = last([normal(5000, 0.07)])
    later, (result,) = last([normal(5000, 0.07), normal(5000, -0.03)])
    assert result.verdict == "better"
    assert result.p_value == first.p[BETTER]
    assert later.intervals[0, 0] == first.intervals[0, 0]
    assert not later.drifted


def test_an_estimate_that_leaves_its_interval_restarts_it():
    standing, (result,) = last([normal(5000, 0.2), normal(5000, -0.2)])
    assert standing.drifted
    assert (result.verdict, result.p_value) == ("undecided", 1)


def test_a_mismatch_suspends_a_win_but_not_proven_harm():
    lopsided = Batch(0, Moments.summarized([[4000], [0]], 0, 1))
    assert last([normal(5000, 0.2), lopsided])[1][0].verdict == "undecided"
    assert last([normal(5000, -0.2), lopsided])[1][0].verdict == "worse"


@pytest.mark.parametrize("correction", ["by", "bh", "bonferroni"])
def test_secondary_metrics_are_corrected_together_with_matching_intervals(correction):
    effects = [0, 0.2, 0.085, -0.08, 0.076, 0.07, 0.065, 0.01]
    metrics = [{"name": str(at)} for at in range(len(effects))]
    _, (_, *found) = last([normal(5000, *effects)], metrics=metrics, correction=correction)
    p = np.array([result.p_value for result in found])
    adjusted = p * 7 if correction == "bonferroni" else false_discovery_control(p, method=correction)
    decided = [result.verdict != "undecided" for result in found]
    assert decided == list(adjusted <= 0.05)
    assert decided == [result.interval[0] * result.interval[1] > 0 for result in found]
    assert 1 < sum(decided) < 7


@pytest.mark.parametrize(("variance", "rises"), [(1, False), (1.4, False), (9, True)])
def test_the_planned_clock_follows_the_units_unless_the_variance_clearly_rises(variance, rises):
    standing, _ = last([normal(5000, 0), normal(5000, 0.3, variance=variance)], planned_units=20_000)
    spread = standing.evidence.error**2 * 5000
    expected = Planned(spread / 1.25 if rises else 1).p_value(0.15 / standing.evidence.error)
    assert standing.p[BETTER] == pytest.approx(expected, rel=1e-6, abs=0)


def delivered(scenario, pieces, copies=30):
    """Batches with these numbers of the control's and the treatment's units."""
    rng, batches = np.random.default_rng(0), []
    for sizes in pieces:
        moments = Moments.empty((2, copies))
        for at, arm in enumerate(scenario.arms):
            moments[at] = arm.moments(rng.multinomial(sizes[at], arm.shares, copies), 0)
        batches.append(Batch(0, moments))
    return batches


@pytest.mark.parametrize(
    "pieces", [[(5000, 0), (0, 5000)], [(0, 5000), (5000, 0)], [(0, 5000), (4600, 0), (400, 0)]]
)
def test_exact_makes_no_false_win_of_one_file_per_arm(pieces):
    same = Scenario(PROPORTION, (conversion(0.9),) * 2, 10_000)
    assert not won(same, delivered(same, pieces), "exact", 0.025).any()
    better = replace(same, arms=(conversion(0.8), conversion(0.9)))
    assert won(better, delivered(better, pieces), "exact", 0.025).all()


def test_exact_clears_no_harmful_margin_from_small_batches_sorted_by_arm():
    metric = PROPORTION | {"better": "higher", "margin": {"absolute": 0.5}}
    harmed = Scenario(metric, (conversion(0.7), conversion(0.2)), 600)
    assert not won(harmed, delivered(harmed, [(10, 0)] * 30 + [(0, 10)] * 30, 10), "exact", 0.025).any()


def test_exact_holds_through_a_ramp_up_while_the_base_rate_swings():
    def arms(share):
        return (conversion(0.5 + 0.45 * np.sin(20 * share)),) * 2

    scenario = Scenario(PROPORTION, arms, 3000, ramp={0.3: (9, 1)}, looks=evenly(20))
    assert won(scenario, scenario.draw(np.random.default_rng(0), 150), "exact", 0.1).mean() <= 0.1


def test_a_lifts_interval_covers_it_when_events_are_rare():
    scenario = Scenario(PROPORTION, (conversion(0.004), conversion(0.001)), 20_000, looks=evenly(20))
    looks = standings(scenario.setup("planned", 0.025, 2000), scenario.draw(np.random.default_rng(0), 2000))
    missed = np.any([standing.intervals[1] * [[1], [-1]] > [[-0.75], [0.75]] for standing in looks], axis=0)
    assert missed.mean(axis=1).max() <= 0.025


def test_a_safe_rollout_of_skewed_revenue_clears_a_margin_that_it_keeps():
    metric = {"better": "higher", "margin": {"relative": 0.1}}
    scenario = Scenario(metric, (revenue(0.05, 1),) * 2, 1_000_000, looks=evenly(5))
    *_, standing = standings(
        scenario.setup("planned", 0.025, 100), scenario.draw(np.random.default_rng(0), 100)
    )
    assert (standing.p[CLEARED] <= 0.025).all()


@pytest.mark.parametrize(("shift", "least", "most"), [(1, 0, 0.05), (1.5, 0.9, 1)])
def test_quantiles_hold_their_level_and_find_a_shift(shift, least, most):
    rng, copies = np.random.default_rng(0), 40
    scenario = Scenario({"type": "quantile", "quantile": 0.9}, (), 4000)
    setup = scenario.setup("mixture", 0.025, copies)
    state, wins = State.start(setup), np.zeros(copies, dtype=bool)
    for _ in range(5):
        values = rng.lognormal(0, 0.7, (copies, 2, 400)) * [[1], [shift]]
        moments = Moments.summarized(np.full((2, copies), 400), 0, 0)
        histograms = {at: list(map(Histogram.of, pair)) for at, pair in enumerate(values)}
        standing = advance(
            setup,
            state,
            BatchStats.of(PhaseStats(moments.n, moments, Details(histograms))),
            BatchStamp(1, START),
        )
        state, wins = standing.state, wins | (standing.p[BETTER] <= 0.025)
    assert least <= wins.mean() <= most
    assert np.array_equal(standing.p[BETTER] <= 0.025, standing.intervals[0, 0] > 0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", DESIGNS)
@pytest.mark.parametrize("scale", ["absolute", "relative"])
def test_extreme_and_degenerate_columns_give_p_values_that_are_numbers(kind, scale):
    rng, copies = np.random.default_rng(0), 600
    sizes = rng.choice([0, 1e-200, 1e-90, 1e-30, 1, -1, 1e30, 1e100], (4, 1, copies, 1))
    scenario = Scenario({"better": "lower", "margin": {scale: 0.1}}, (), 240)
    batches = []
    for _ in range(3):
        varies = rng.random((4, 2, copies, 40)) < rng.choice([0, 0.02, 0.5, 1], (4, 2, copies, 1))
        batches.append(Batch(0, Moments.of(*sizes * varies)))
    for standing in standings(scenario.setup(kind, 0.025, copies), batches):
        assert ((standing.p >= 0) & (standing.p <= 1)).all()
        assert (standing.intervals[:, 0] <= standing.intervals[:, 1]).all()
