import numpy as np
import pytest
from scipy import stats

from alphaledger.stats.boundaries.uniform import BetaBinomial
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.quantiles import PRIOR_UNITS, QuantileComparison


def compared(control, treatment, quantile=0.5):
    return QuantileComparison(Histogram.of(control), Histogram.of(treatment), quantile)


def stars(rng, n, shares):
    return rng.choice([1, 2, 3, 4, 5], n, p=shares)


@pytest.mark.parametrize(
    ("draw", "quantile", "truth"),
    [
        (lambda rng, n, arm: rng.standard_cauchy(n) * (1 + arm), 0.9, stats.cauchy.ppf(0.9)),
        # The hardest ties: exactly half of each arm is at 3 stars or fewer, and at 4 or more.
        (lambda rng, n, arm: stars(rng, n, [0.1 + arm / 5, 0.1, 0.3 - arm / 5, 0.2, 0.3]), 0.5, 0),
    ],
    ids=["cauchy", "five stars"],
)
def test_the_interval_covers_at_all_looks(draw, quantile, truth):
    rng, level, missed = np.random.default_rng(1), 0.2, []
    for _ in range(100):
        arms, ends = [Histogram(), Histogram()], []
        for n in (1, 10, 100, 300, 600, 1000, 2000, 4000):
            arms = [seen + Histogram.of(draw(rng, n, arm)) for arm, seen in enumerate(arms)]
            ends.append(QuantileComparison(*arms, quantile).interval(level))
        missed.append([max(low for low, _ in ends) > truth, min(high for _, high in ends) < truth])
    assert np.mean(missed, 0).max() <= level
    assert np.median(np.diff(ends[-1])) <= 2.5


def test_the_p_value_is_the_worst_case_over_all_pairs_of_quantiles():
    rng = np.random.default_rng(2)
    control, treatment = rng.integers(0, 40, 900), rng.integers(5, 50, 500)
    x = np.arange(-5, 60, 0.25)[:, None]

    def log_e(count, n, share):
        return BetaBinomial(share, PRIOR_UNITS).log_e(count - n * share, n * share * (1 - share))

    for null in (0, 2, 2.5):
        total = log_e((control < x).sum(1), 900, 0.7) + log_e((treatment > x + null).sum(1), 500, 0.3)
        assert compared(control, treatment, 0.7).p_value(null) == pytest.approx(np.exp(-total.min()))


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize(("centre", "shift"), [(10, 1), (-10, 5), (10, 30), (-10, -30), (0.3, 0.1)])
def test_p_values_agree_with_intervals(centre, shift, relative):
    rng = np.random.default_rng(3)
    comparison = compared(rng.normal(centre, 1, 3000), rng.normal(centre + shift, 1, 2000))
    low, high = comparison.interval(0.01, relative)
    assert low < (shift / abs(centre) if relative else shift) < high
    for end, side in ((low, 1), (high, -1)):
        assert comparison.p_value(end, side, relative) > 0.01
        assert comparison.p_value(end - side * 1e-9, side, relative) <= 0.01


def test_the_sketch_never_narrows_an_interval():
    rng = np.random.default_rng(4)
    for _ in range(10):
        samples = np.sort(rng.normal(100, 3, (2, 2000)))
        exact = QuantileComparison(*(Histogram(s, s, np.ones(2000, int)) for s in samples), 0.9).interval(
            0.025
        )
        low, high = compared(*samples, 0.9).interval(0.025)
        assert exact[0] - 0.9 < low <= exact[0] < exact[1] <= high < exact[1] + 0.9


def test_a_latency_margin_is_cleared_and_a_regression_is_caught():
    control, treatment = np.random.default_rng(5).lognormal(5, 0.5, (2, 40_000))
    assert compared(control, treatment, 0.95).p_value(0.05, -1, relative=True) < 0.025
    assert compared(control, 1.05 * treatment, 0.95).p_value(0.05, -1, relative=True) > 0.025
    assert compared(control[:1000], 1.5 * treatment[:1000], 0.95).p_value() < 0.025


def test_ratings_give_whole_stars():
    rng = np.random.default_rng(6)
    three, four = [0.1, 0.2, 0.4, 0.2, 0.1], [0.05, 0.1, 0.15, 0.4, 0.3]
    assert compared(stars(rng, 3000, three), stars(rng, 3000, three)).interval(0.025) == (0, 0)
    comparison = compared(stars(rng, 3000, three), stars(rng, 3000, four))
    assert comparison.quantiles == (3, 4)
    assert comparison.interval(0.025) == (1, 1)


def test_a_harm_equal_to_the_margin_is_not_cleared_by_rounding():
    assert compared([0.2] * 1000, [0.3] * 1000).p_value(0.1, -1) == 1
    assert compared([0.7] * 1000, [0.8] * 1000).p_value(0.1, 1) == 1


def test_a_ramp_up_during_a_slow_period_makes_no_false_difference():
    rng, weights, smallest = np.random.default_rng(7), [[0.95, 0.05], [0.7, 0.3], [0.5, 0.5]], []
    for _ in range(40):
        arms = [
            [Histogram.of(rng.lognormal(5 + 0.3 * k, 0.5, int(8000 * w[arm]))) for k, w in enumerate(weights)]
            for arm in (0, 1)
        ]
        looks = [QuantileComparison.of(arms[0][:k], arms[1][:k], weights[:k], 0.9) for k in (1, 2, 3)]
        smallest.append(min(look.p_value(0, side) for look in looks for side in (1, -1)))
    assert np.mean(np.array(smallest) <= 0.05) <= 0.1
    assert abs(looks[-1].lift) < 0.05
    assert looks[-1].interval(0.025, relative=True)[1] < 0.15
    assert QuantileComparison(*map(Histogram.pooled, arms), 0.9).p_value() < 1e-9


def test_too_little_data_is_unknown_or_unbounded():
    empty = QuantileComparison.of([Histogram.of([1])], [Histogram()], [[1, 0]], 0.5)
    for comparison in (empty, compared([1, 2], [])):
        assert np.isnan([comparison.estimate, *comparison.interval(0.025)]).all()
        assert comparison.p_value() == 1
    assert compared([1], [5]).interval(0.025) == (-np.inf, np.inf)


def test_a_control_quantile_of_zero_has_a_difference_but_no_lift():
    comparison = compared([0] * 600, [1] * 600)
    assert comparison.interval(0.025) == (1, 1)
    assert np.isnan(comparison.interval(0.025, relative=True)).all()
    assert comparison.p_value(0.5, -1, relative=True) == 1


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match="quantile must be"):
        compared([1], [1], 95)
    with pytest.raises(ValueError, match="two weights"):
        QuantileComparison.of([Histogram()], [Histogram()], [1, 1], 0.5)
