from itertools import pairwise

import numpy as np
import pytest
from scipy import integrate, stats

from alphaledger.stats.boundaries.mixture import Mixture
from alphaledger.stats.boundaries.planned import Planned, crossing_probability
from alphaledger.stats.boundaries.power import crossing_chance
from alphaledger.stats.boundaries.spending import Spending


def spend(level, fractions, variances=None):
    """The boundary at each look."""
    boundary, looks = Spending.start([[level]]), []
    for fraction, variance in zip(fractions, variances or fractions, strict=True):
        looks.append(boundary := boundary.look(np.array([fraction]), np.array([variance])))
    return looks


def crossed(thresholds, variances):
    """The chance of crossing, from SciPy's multivariate normal."""
    correlation = np.sqrt(np.minimum.outer(variances, variances) / np.maximum.outer(variances, variances))
    return 1 - stats.multivariate_normal(cov=correlation, seed=0, abseps=2e-6).cdf(thresholds)


# From an independent solution of Fortet's equation, good to 0.2% in the level.
@pytest.mark.parametrize(
    ("level", "c"), [(0.05, 4.329), (0.025, 5.791), (0.0025, 10.664), (0.00025, 15.506), (1e-5, 22.216)]
)
def test_planned_has_the_reference_constants(level, c):
    assert Planned(1).critical(level) ** 2 == pytest.approx(c, abs=0.01)
    assert Planned(np.e).critical(level) ** 2 == pytest.approx(c + 3 * np.log(10), abs=0.01)


@pytest.mark.parametrize("c", [3, 17.3, 39, 60, 150])
def test_planned_rounds_toward_safety_inside_and_past_its_table(c):
    assert 1 <= Planned(1).p_value(np.sqrt(c)) / crossing_probability(c) < 1.15


def test_a_brownian_motion_watched_closely_crosses_planned_at_its_level():
    rng, step, runs = np.random.default_rng(0), 0.01, 20_000
    z, survives = rng.normal(size=runs), np.ones(runs)
    heights = Planned(np.exp(np.arange(-6, 6, step))).critical(0.05)
    for before, now in pairwise(heights):
        gap = np.maximum(before - z, 0)
        z = z * np.exp(-step / 2) + rng.normal(0, np.sqrt(-np.expm1(-step)), runs)
        # A Brownian bridge gives the chance of a crossing between two steps.
        survives *= -np.expm1(-2 * gap * np.maximum(now - z, 0) / step)
    assert 1 - survives.mean() == pytest.approx(0.05, abs=0.004)


def test_spending_has_the_reference_critical_values():
    # From an independent recursive integration.
    criticals = [look.critical(0.025)[0] for look in spend(0.025, [0.2, 0.4, 0.6, 0.8, 1])]
    assert criticals == pytest.approx([4.8769, 3.357, 2.6803, 2.2898, 2.031], abs=1e-3)


@pytest.mark.parametrize("variances", [[0.3, 0.35, 0.9, 1], [0.3, 0.35, 0.9, 4]])
@pytest.mark.parametrize("level", [0.025, 0.0025])
def test_spending_spends_its_level_on_uneven_looks_and_variances(level, variances):
    criticals = [look.critical(level)[0] for look in spend(level, [0.3, 0.35, 0.9, 1], variances)]
    assert crossed(criticals, variances) == pytest.approx(level, rel=0.01)


def test_a_p_value_between_the_followed_levels_is_that_of_its_own_boundary():
    fractions = [0.25, 0.5, 0.75, 1]
    for level in 0.05, 0.008, 1e-4:
        own = spend(level, fractions)[-1].critical(level)
        assert spend(0.025, fractions)[-1].p_value(own) == pytest.approx(level, rel=0.01)


def test_a_small_batch_is_no_look_unless_it_is_the_last():
    half, little = spend(0.025, [0.5])[0], np.array([0.505])
    assert half.look(little, little).critical(0.025) == np.inf
    assert half.look(little, little).p_value(50) == 1
    assert half.look(little, little, last=True).critical(0.025) == pytest.approx(1.96, abs=0.005)


def test_the_mixture_is_the_likelihood_ratio_averaged_over_a_half_normal_prior():
    def weighted(effect):
        return np.exp(effect * 2.5 * np.sqrt(4000) - effect**2 * 2000) * stats.halfnorm.pdf(
            effect, 0, 500**-0.5
        )

    assert Mixture(4000 / 500).log_e_value(2.5) == pytest.approx(np.log(integrate.quad(weighted, 0, 1)[0]))


def test_the_mixture_has_confseqs_one_sided_values():
    # From confseq's test suite: v = 100, tuned for v = 100 at 0.05; bounds are on the sum.
    mixture = Mixture(2 * np.log(10) + np.log1p(2 * np.log(10)))
    assert mixture.log_e_value(10 / np.sqrt(100)) == pytest.approx(-0.06502391, abs=1e-7)
    assert mixture.critical(0.05) * np.sqrt(100) == pytest.approx(27.66071, abs=1e-5)


@pytest.mark.parametrize("level", [0.2, 0.025, 0.003, 1e-9, 1e-30])
def test_the_p_value_at_the_critical_value_is_the_level(level):
    for boundary in Mixture([1e-3, 1, 1e6]), Planned([1e-3, 1, 50]), *spend(level, [0.4, 0.7, 1]):
        assert boundary.p_value(boundary.critical(level)) == pytest.approx(level, rel=1e-6, abs=0)


def test_power_is_the_multivariate_normal_probability():
    thresholds, information = np.array([2.0, 0.9, 0.1, -0.7]), np.array([0.2, 0.5, 0.6, 1])
    assert crossing_chance(thresholds, information) == pytest.approx(
        crossed(thresholds, information), abs=1e-3
    )
