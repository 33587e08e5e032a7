import numpy as np
import pytest
from scipy.stats import norm

from alphaledger.stats.boundaries.power import chance_at_the_end
from alphaledger.stats.lift import LogLift
from alphaledger.stats.prior import CAUTIOUS, MEANS, VARIANCES, Fit, Prior, Sample
from testkit.simulations.worth import accuracy

LOPSIDED = Prior(
    CAUTIOUS.weights * np.where(MEANS > 0, 0.2, 1) / (CAUTIOUS.weights @ np.where(MEANS > 0, 0.2, 1))
)


def drawn(prior, rng, count):
    component = rng.choice(len(MEANS), count, p=prior.weights)
    return rng.normal(MEANS[component], np.sqrt(VARIANCES[component]))


@pytest.mark.parametrize("prior", [CAUTIOUS, LOPSIDED])
@pytest.mark.parametrize(
    ("estimate", "error"),
    [(0.095, 0.03), (0.0, 0.01), (-0.02, 0.01), (0.4, 0.02), (0.004, 0.001), (0.3, 0.3)],
)
def test_a_posterior_agrees_with_numerical_integration(prior, estimate, error):
    effects = np.linspace(estimate - 7 * error, estimate + 7 * error, 100_001)
    density = norm.pdf(effects[:, None], MEANS, np.sqrt(VARIANCES)) @ prior.weights
    density *= norm.pdf(estimate, effects, error)
    density /= density.sum()
    after, mean = prior.given(estimate, error), effects @ density
    assert after.mean[0] == pytest.approx(mean, abs=1e-4 * error)
    assert after.variance[0] == pytest.approx((effects - mean) ** 2 @ density, rel=1e-3)
    assert after.chance_above_zero[0] == pytest.approx(density[effects > 0].sum(), abs=0.02)
    assert np.interp(after.interval(0), effects, density.cumsum()) == pytest.approx([0.05, 0.95], abs=0.006)


def test_the_default_takes_no_side_and_lets_clear_data_speak():
    assert CAUTIOUS.given(0, 0.01).chance_above_zero[0] == pytest.approx(0.5)
    assert 0.3 * 0.095 < CAUTIOUS.given(0.095, 0.03).mean[0] < 0.75 * 0.095
    for estimate in 0.002, 0.05, 0.7, -3:
        assert CAUTIOUS.given(estimate, abs(estimate) / 20).mean[0] == pytest.approx(estimate, rel=0.02)


def test_a_long_history_of_nothing_does_not_hide_a_clear_effect():
    estimates = np.random.default_rng(0).normal(0, 0.01, 1000)
    prior = Fit.of(Sample.of(estimates, 0.01)).prior
    assert abs(prior.given(0.025, 0.01).mean[0]) < 0.003
    assert prior.given(0.1, 0.01).mean[0] == pytest.approx(0.1, rel=0.1)


def test_no_history_gives_the_default():
    assert Fit.of(Sample.of([], [])).prior.weights == pytest.approx(CAUTIOUS.weights)


def test_the_fit_finds_a_lopsided_prior():
    rng = np.random.default_rng(1)
    effects = np.where(rng.random(4000) < 0.2, 0.02, -0.06) * rng.lognormal(0, 0.3, 4000)
    prior = Fit.of(Sample.of(rng.normal(effects, 0.01), 0.01)).prior
    for size in -0.06, -0.03, 0.01:
        assert prior.chance_above(size) == pytest.approx((effects > size).mean(), abs=0.04)


def test_a_metric_leans_on_its_ledger_until_it_has_a_history_of_its_own():
    rng = np.random.default_rng(2)
    estimates = np.append(rng.normal(0, 0.02, 400), rng.normal(rng.normal(0, 0.1, 100), 0.02))
    sample = Sample.of(estimates, 0.02)

    def expected(own):
        return (
            Fit.of(sample[np.arange(400 + own)])
            .narrowed(sample[400 + np.arange(own)])
            .prior.given(0.05, 0.02)
        )

    assert expected(5).mean[0] > 2 * expected(0).mean[0]
    assert expected(0).mean[0] < 0.01
    assert expected(100).mean[0] == pytest.approx(0.05 * 0.1**2 / (0.1**2 + 0.02**2), rel=0.15)


def test_a_ledgers_only_metric_is_not_counted_twice():
    sample = Sample.of(np.random.default_rng(3).normal(0, 0.03, 30), 0.02)
    fit = Fit.of(sample)
    assert np.trace(fit.narrowed(sample).precision) < np.trace(fit.precision)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_the_chances_of_a_win_agree_with_simulation(share):
    rng, final_error, critical = np.random.default_rng(4), 0.01, 2.5
    effects = drawn(LOPSIDED, rng, 400_000)
    so_far = rng.normal(effects * share / final_error, np.sqrt(share))
    won = so_far + rng.normal(effects * (1 - share) / final_error, np.sqrt(1 - share)) > critical
    assert LOPSIDED.power(final_error, critical) == pytest.approx(won.mean(), rel=0.03)
    assert LOPSIDED.mean_of_wins(final_error, critical) == pytest.approx(effects[won].mean(), rel=0.05)
    error, near = final_error / np.sqrt(share), np.abs(so_far / np.sqrt(share) - 2) < 0.1
    chance = LOPSIDED.chance_at_the_end(2 * error, error, 2, critical, share)[0]
    assert chance == pytest.approx(won[near].mean(), abs=0.02)
    assert chance < chance_at_the_end(2, critical, share)


def test_a_total_allows_for_the_error_in_its_prior():
    estimates = np.random.default_rng(5).normal(0, 0.015, 500)
    effects = Fit.of(Sample.of(estimates, 0.01)).effects(estimates[estimates > 0.02], 0.01)
    assert effects.total().error > 1.05 * np.sqrt(effects.variances.sum())
    assert effects.total(scales=-2).interval == pytest.approx(-2 * np.flip(effects.total().interval))


@pytest.mark.parametrize("kind", ["sparse", "heavy-tailed", "lopsided"])
@pytest.mark.parametrize(("tests", "runs", "bias"), [(40, 150, 0.2), (500, 40, 0.1)])
def test_winners_of_a_programme_that_stops_early_are_worth_what_is_expected(kind, tests, runs, bias):
    found = accuracy(kind, tests, runs)
    assert abs(found.bias) < bias < found.observed_bias
    assert found.coverage >= 0.85
    assert found.error < found.observed_error


@pytest.mark.parametrize("estimate", [0, 1e-300, 50, -50])
@pytest.mark.parametrize("error", [1e-12, 1e9])
def test_extreme_results_give_finite_answers(estimate, error):
    fit = Fit.of(Sample.of([estimate] * 30, error))
    after = fit.prior.given(estimate, error)
    assert np.isfinite([*after.interval(0), *after.mean, *fit.effects(estimate, error).total()]).all()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("control", "difference"), [(10, 2), (10, -2), (-10, 2), (-10, -2), (10, 0)])
def test_a_log_lift_keeps_the_z_the_lift_and_the_difference(control, difference, sign):
    lift = LogLift.of(control, difference, 0.5, sign)
    assert abs(lift.estimate) == pytest.approx(abs(np.log((control + difference) / control)))
    assert lift.estimate / lift.error == pytest.approx(sign * difference / 0.5)
    assert lift.relative(lift.estimate) == pytest.approx(difference / abs(control))
    assert lift.estimate * lift.scale == pytest.approx(difference)
