import numpy as np
import pytest

from alphaledger.stats import Mixture, matched_prior_information

LEVEL = 0.005
TIMES = np.linspace(0.05, 1, 20)[:, None]


def experiments(rng, count, size, spread):
    """z and information at twenty looks, with a third of the effects null."""
    information = TIMES * size * rng.lognormal(0, 0.5, count)
    effect = rng.normal(0, spread, count) * (rng.random(count) < 2 / 3)
    noise = np.cumsum(rng.normal(0, np.sqrt(information[0]), information.shape), 0)
    return (effect * information + noise) / np.sqrt(information), information


def crossings(z, information, prior):
    return Mixture(information / prior).p_value(abs(z)) <= LEVEL


def history(z, information):
    """What each showed when it stopped under the default mixture."""
    crossed = crossings(z, information, 500)
    end = np.where(crossed.any(0), crossed.argmax(0), len(z) - 1), np.arange(z.shape[1])
    return z[end] / np.sqrt(information[end]), information[end], end[0] < len(z) - 1


@pytest.mark.parametrize("count", [20, 1000])
@pytest.mark.parametrize(("size", "spread"), [(200, 0.2), (1e6, 0.002), (1e5, 0.02)])
def test_the_fit_beats_the_default_and_nears_the_best_in_hindsight(count, size, spread):
    rng = np.random.default_rng(0)
    fitted = matched_prior_information(*history(*experiments(rng, count, size, spread)), LEVEL)
    future = experiments(rng, 4000, size, spread)

    def power(prior):
        return crossings(*future, prior).any(0).mean()

    assert power(fitted) > power(500)
    assert power(fitted) > 0.97 * max(map(power, size * np.geomspace(0.005, 1, 12)))


def test_experiments_that_stopped_early_count_as_the_longer_ones_they_would_have_been():
    information = np.repeat([1e3, 1e5], [60, 20])
    estimates = np.where(information < 1e4, 0.11, 0.005)
    short = matched_prior_information(estimates, information, False, LEVEL)
    censored = matched_prior_information(estimates, information, information < 1e4, LEVEL)
    assert short < 300 < 3000 < censored


def test_the_fit_scales_with_the_experiments():
    estimates, information, stopped = history(*experiments(np.random.default_rng(1), 200, 1e4, 0.03))
    fitted = matched_prior_information(estimates, information, stopped, LEVEL)
    scaled = matched_prior_information(-estimates / np.e, information * np.e**2, stopped, LEVEL)
    assert scaled == pytest.approx(fitted * np.e**2)


def test_fewer_than_twenty_usable_results_give_the_default():
    assert matched_prior_information([], [], [], LEVEL) == 500
    assert matched_prior_information([0.1] * 20 + [np.nan], [0] + [100] * 20, False, LEVEL) == 500


@pytest.mark.parametrize(("estimate", "stopped"), [(0, False), (1e6, True)])
def test_extreme_histories_still_give_a_prior_near_their_size(estimate, stopped):
    assert 20 < matched_prior_information([estimate] * 30, 2000, stopped, [1e-9, 0.025]) < 2000
