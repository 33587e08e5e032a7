import numpy as np
import polars as pl
import pytest
import tea_tasting as tt
from scipy import optimize, stats

from alphaledger.stats.comparison import compare, score_variance
from alphaledger.stats.moments import Moments


def compared(*phases, binary=False):
    """Each phase is the control's and the treatment's moments."""
    arms = Moments.empty((2, len(phases), 1))
    for phase, pair in enumerate(phases):
        arms[0, phase, 0], arms[1, phase, 0] = pair
    return compare(arms, binary)


def counted(n, events):
    return Moments.summarized(n, events / n, events * (n - events) / n / (n - 1))


@pytest.mark.parametrize(("sizes", "spread"), [((900, 100), 3), ((900, 100), 0.3), ((400, 400), 2)])
def test_z_is_the_smaller_of_welchs_and_students(sizes, spread):
    rng = np.random.default_rng(0)
    control, treatment = rng.normal(0, 1, sizes[0]), rng.normal(1, spread, sizes[1])
    expected = min(stats.ttest_ind(treatment, control, equal_var=same).statistic for same in (True, False))
    assert compared((Moments.of(control), Moments.of(treatment))).z() == pytest.approx(expected)


@pytest.mark.parametrize(
    "columns",
    [
        ("revenue", None, None, None),
        ("orders", "sessions", None, None),
        ("revenue", None, "revenue_covariate", None),
        ("orders", "sessions", "orders_covariate", "sessions_covariate"),
    ],
)
def test_estimates_and_standard_errors_are_tea_tastings(columns):
    table = pl.from_arrow(tt.make_users_data(rng=1, n_users=20_000, covariates=True))
    theirs = tt.Experiment(metric=tt.RatioOfMeans(*columns)).analyze(table)["metric"]
    arms = [table.filter(variant=arm) for arm in (0, 1)]
    ours = compared([Moments.of(*(arm[name] if name else None for name in columns)) for arm in arms])
    # Its CUPED slope comes from both arms together, ours from within them.
    tolerance = 2e-3 if columns[2] else 1e-9
    assert ours.estimate == pytest.approx(theirs.effect_size, rel=tolerance)
    assert ours.means[:, 0] == pytest.approx([theirs.control, theirs.treatment], rel=tolerance)
    assert np.sqrt(ours.welch) == pytest.approx(theirs.effect_size / theirs.statistic, rel=tolerance)
    assert ours.variance == pytest.approx(ours.welch, rel=5e-3)
    lift = theirs.rel_effect_size_ci_lower, theirs.rel_effect_size_ci_upper
    assert ours.lift_interval(np.array([1.96]))[:, 0] == pytest.approx(lift, abs=1e-3)


def test_cuped_is_the_regression_on_arm_and_covariate():
    rng = np.random.default_rng(0)
    arm, before = rng.random(600) < 0.3, rng.normal(5, 2, 600)
    value = 0.7 * before + 0.4 * arm + rng.normal(size=600)
    fit = np.linalg.lstsq(np.column_stack([np.ones(600), arm, before]), value)[0]
    pair = [Moments.of(value[side], covariate=before[side]) for side in (~arm, arm)]
    assert compared(pair).estimate == pytest.approx(fit[1])


def test_a_ratios_pooled_variance_is_that_of_the_residuals_at_one_common_ratio():
    rng = np.random.default_rng(3)
    sessions = rng.zipf(2.5, 2000).astype(float)
    clicks = rng.binomial(sessions.astype(int), 0.3 / np.sqrt(sessions))
    arms = slice(0, 1900), slice(1900, None)
    residual = clicks - clicks.sum() / sessions.sum() * sessions
    spread = sum(residual[arm].var() * len(residual[arm]) for arm in arms) / 1998
    pooled = sum(spread / sessions[arm].mean() / sessions[arm].sum() for arm in arms)
    ours = compared([Moments.of(clicks[arm], sessions[arm]) for arm in arms])
    assert ours.welch < pooled
    assert ours.variance == pytest.approx(pooled)


@pytest.mark.parametrize("null", [-0.3, -0.002, 0, 0.001, 0.2])
@pytest.mark.parametrize(("k_c", "k_t"), [(0, 0), (3, 0), (120, 55), (400, 149)])
def test_the_score_variance_is_at_the_most_likely_rates(k_c, k_t, null):
    def surprise(rate):
        return -stats.binom.logpmf(k_c, 400, rate) - stats.binom.logpmf(k_t, 150, rate + null)

    bounds = max(0, -null), min(1, 1 - null)
    rate = optimize.minimize_scalar(surprise, bounds=bounds, options={"xatol": 1e-13}).x
    expected = (rate * (1 - rate) / 400 + (rate + null) * (1 - rate - null) / 150) * 550 / 549
    found = score_variance(*np.array([400, k_c / 400, 150, k_t / 150, null]))
    assert found == pytest.approx(expected, rel=1e-4, abs=1e-11)


def test_two_arms_without_events_have_wilsons_limit_on_each_side():
    comparison = compared((counted(20, 0), counted(10, 0)), binary=True)
    assert comparison.interval(np.array([1.96]))[:, 0] == pytest.approx(
        [-1 / (1 + 20 * 29 / 30 / 1.96**2), 1 / (1 + 10 * 29 / 30 / 1.96**2)], rel=1e-5
    )


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_end_where_z_reaches_the_critical_value(binary, sign):
    rng, critical = np.random.default_rng(0), np.full(400, 2.8)
    n = rng.integers(300, 30_000, (2, 2, 400))
    rate = rng.binomial(n, 10 ** rng.uniform(-2, -0.05, 400) * rng.uniform(0.3, 1, (2, 1, 400))) / n
    arms = Moments.summarized(n, rate * (1 if binary else sign), rate * (1 - rate) * n / (n - 1))
    comparison, expected = compare(arms, binary), np.stack([critical, -critical])
    assert comparison.z(comparison.interval(critical)) == pytest.approx(expected, rel=1e-5)
    lifts = comparison.lift_interval(critical)
    bounded = np.isfinite(lifts) & (lifts > -1)
    assert bounded.mean() > 0.7
    found = comparison.z(np.where(bounded, lifts, 0), relative=True)
    assert found[bounded] == pytest.approx(expected[bounded], rel=1e-6)


@pytest.mark.parametrize(("k_c", "k_t", "ratio"), [(10, 60, 2), (60, 10, 0.5), (40, 0, 0.2)])
def test_a_lift_of_rare_events_is_tested_as_a_ratio_of_poisson_rates(k_c, k_t, ratio):
    share = ratio / (1 + ratio)
    score = (k_t - share * (k_c + k_t)) / np.sqrt((k_c + k_t) * share * (1 - share))
    comparison = compared((counted(10**7, k_c), counted(10**7, k_t)), binary=True)
    assert comparison.z(ratio - 1, relative=True) == pytest.approx(score, rel=1e-4)


def test_a_treatment_without_events_has_a_lift_in_doubt():
    low, high = compared((counted(5000, 40), counted(5000, 0)), binary=True).lift_interval(np.array([3.0]))
    assert low == pytest.approx(-1)
    assert high == pytest.approx(9 / 40 - 1, abs=0.01)  # The Poisson score limit is z²/events.


def test_phases_are_weighted_by_their_information():
    first = Moments.summarized(9000, 0.1, 1), Moments.summarized(1000, 0.2, 1)
    second = Moments.summarized(200, 5, 1), Moments.summarized(200, 5.6, 1)
    comparison = compared(first, second)
    assert comparison.information == pytest.approx(900 + 100)
    assert comparison.estimate == pytest.approx(0.9 * 0.1 + 0.1 * 0.6)
    assert comparison.variance == pytest.approx(1 / 1000)


def test_rare_failures_weigh_on_a_margin_as_rare_successes_do():
    rare = compared((counted(19_000, 19), counted(1000, 0))).z(0.001, margin=True)
    common = compared((counted(19_000, 18_981), counted(1000, 1000))).z(-0.001, margin=True)
    assert common == pytest.approx(-rare)
    assert rare == pytest.approx(-0.002 / np.sqrt(0.001 / 1000 + 0.001 / 1000), rel=0.01)


def test_a_margin_on_a_share_in_percent_is_as_hard_to_clear_as_on_the_fraction():
    successes = np.arange(95_000) >= 10, np.ones(5000)
    fraction, percent = (compared([Moments.of(unit * arm) for arm in successes]) for unit in (1, 100))
    assert percent.z(-0.1, margin=True) == pytest.approx(fraction.z(-0.001, margin=True))
    assert percent.z(-0.1, margin=True) < percent.z(-0.1) / 3
