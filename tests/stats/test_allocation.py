import numpy as np
import pytest

from alphaledger.stats import Histogram, Moments, allocate_by_mean, allocate_by_quantile
from testkit.simulations.allocation import LEVEL, bandit_p_value, identify, phases, programme


def one_phase(means, n=1000):
    return Moments.summarized(n, np.array(means, float)[:, None], 1)


def test_ten_evenly_spaced_arms_need_under_half_the_units_of_equal_allocation():
    rng, rates = np.random.default_rng(0), 0.1 + 0.01 * np.arange(10)
    adaptive, equal = (
        np.mean([identify(rng, rates, adaptive=choice) for _ in range(12)], 0) for choice in (True, False)
    )
    assert adaptive[0] < equal[0] / 2
    assert adaptive[1] == 1


def test_a_best_arm_is_rarely_dropped_while_the_base_rate_moves():
    rng = np.random.default_rng(1)
    runs = (phases(rng, np.full(4, 0.2), limit=10, season=0.1) for _ in range(80))
    assert np.mean([any(proposal.beaten[1] for _, proposal in run) for run in runs]) <= LEVEL


def test_the_verdict_against_control_keeps_its_level_under_adaptive_weights():
    rng = np.random.default_rng(2)
    p = [bandit_p_value(rng, np.full(4, 0.2), 0.2, limit=8, season=0.1)[0] for _ in range(80)]
    assert np.mean(np.array(p) <= 0.2) <= 0.2


def test_a_sequence_of_bandit_experiments_controls_false_discoveries():
    rng = np.random.default_rng(3)
    false, wins, real = np.transpose([programme(rng, 15, 0.3) for _ in range(8)])
    assert np.mean(false / np.maximum(wins, 1)) <= 0.05
    assert wins.sum() > real.sum() / 2


@pytest.mark.parametrize("sign", [1, -1])
def test_beaten_arms_are_dropped_while_the_control_and_live_arms_keep_a_floor(sign):
    moments = one_phase(sign * np.array([0, 0.1, 0.37, 0.48, 0.5]))
    proposal = allocate_by_mean(moments, [1] * 5, 0.05, higher_is_better=sign > 0)
    assert proposal.beaten.tolist() == [True, True, False, False, False]
    assert (proposal.leader, proposal.best) == (4, None)
    control, dropped, trailing, close, leader = proposal.weights
    assert dropped == 0
    assert 0.05 <= trailing < control < close == leader
    assert proposal.weights.sum() == pytest.approx(1)


def test_the_last_arm_standing_is_named_and_a_dropped_arm_stays_out():
    proposal = allocate_by_mean(one_phase([0, 1, 9]), [0.5, 0.5, 0], 0.05)
    assert (proposal.best, proposal.weights.tolist()) == (1, [0.5, 0.5, 0])
    proposal = allocate_by_mean(one_phase([1, 0, 0]), [1, 1, 1], 0.05)
    assert (proposal.best, proposal.weights.tolist()) == (0, [1, 0, 0])


@pytest.mark.parametrize("n", [0, 1, 29])
def test_weights_stay_equal_until_there_is_a_look(n):
    proposal = allocate_by_mean(one_phase([0, 5, 9], n), [1, 1, 1], 0.05)
    assert proposal.weights == pytest.approx([1 / 3] * 3)
    assert proposal.best is None


def test_arms_are_compared_within_phases():
    moments = Moments.summarized([[5000, 500], [500, 5000], [2000, 2000]], [0, 3], 1)
    assert not allocate_by_mean(moments, [1, 1, 1], 0.05).beaten.any()


def test_the_best_arm_by_quantile_is_found_among_cauchy_arms():
    rng, centres = np.random.default_rng(4), [0, -0.3, 0.2, 0.5]
    histograms, weights = [[] for _ in centres], [np.ones(4) / 4]
    for _ in range(30):
        for arm, centre, n in zip(histograms, centres, rng.multinomial(1000, weights[-1]), strict=True):
            arm.append(Histogram.of(centre + rng.standard_cauchy(n)))
        proposal = allocate_by_quantile(histograms, weights, 0.5, 0.05, higher_is_better=False)
        if proposal.best is not None:
            break
        weights.append(proposal.weights)
    assert proposal.best == 1
    assert weights[-1][3] == 0


def test_tied_ratings_keep_their_arms_level():
    proposal = allocate_by_quantile([[Histogram.of([4] * 2000)]] * 3, [1, 1, 1], 0.5, 0.05)
    assert proposal.weights == pytest.approx([1 / 3] * 3)
    assert proposal.best is None


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="one weight for each"):
        allocate_by_mean(one_phase([0, 1]), [1], 0.05)
    with pytest.raises(ValueError, match="level must be"):
        allocate_by_mean(one_phase([0, 1]), [1, 1], 5)
