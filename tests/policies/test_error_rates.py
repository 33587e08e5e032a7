"""Each guarantee by seeded simulation, with two standard errors of room, beside what fails without it."""

import numpy as np
import pytest

from alphaledger.policies import fdp_bound, select
from testkit.simulations import error_rates


@pytest.mark.parametrize("scenario", error_rates.SCENARIOS, ids=lambda scenario: scenario.name)
def test_a_ledger_holds_its_rate_and_finds_effects(scenario):
    rates = error_rates.simulate(scenario, runs=60, count=100)
    assert rates.rate <= 0.05 + 2 * rates.error
    assert rates.power > 0.05


@pytest.mark.slow
def test_ten_thousand_tests_give_mostly_false_wins_only_without_a_ledger():
    naive, controlled = error_rates.many_tests(runs=10)
    assert naive.rate == pytest.approx(495 / 575, abs=0.02)
    assert controlled.rate <= 0.05 + 2 * controlled.error
    assert controlled.rate < 0.2


@pytest.mark.slow
def test_intervals_reported_when_large_all_miss_only_without_a_ledger():
    naive, controlled = error_rates.selected_intervals(runs=30, count=4000)
    assert naive.rate > 0.95
    assert controlled.rate <= 0.05 + 2 * controlled.error
    assert controlled.rate < 0.2


def test_the_after_the_fact_bound_holds_at_all_times_where_the_estimate_does_not():
    assert error_rates.bound_failures(fdp_bound, runs=300) <= 0.05
    assert error_rates.bound_failures(np.divide, runs=300) > 0.3


@pytest.mark.parametrize("name", error_rates.CONFORMAL)
def test_conformal_selection_holds_its_rate(name):
    method, options = error_rates.CONFORMAL[name]
    rates = error_rates.conformal(method, runs=150, **options)
    assert rates.rate <= 0.1 + 2 * rates.error
    assert rates.power > 0.01


def test_conformal_selection_fails_if_a_shift_is_ignored():
    assert error_rates.conformal(select, runs=50, shift=1, weighted=False).rate > 0.15
