import numpy as np
import pytest
from scipy import stats
from scipy.stats import chi2, power_divergence

from alphaledger.stats.mismatch import mismatch_log_e_value, mismatched, split_p_values


def test_the_e_value_is_a_dirichlet_multinomial_likelihood_ratio():
    counts, shares = [530, 260, 210], np.array([0.5, 0.3, 0.2])
    mixed = np.mean([stats.dirichlet_multinomial.pmf(counts, k * shares, 1000) for k in (20, 2000)])
    expected = np.log(mixed / stats.multinomial.pmf(counts, 1000, shares))
    assert mismatch_log_e_value(counts, [5, 3, 2]) == pytest.approx(expected)


def test_phases_multiply_and_an_arm_without_weight_is_left_out():
    apart = mismatch_log_e_value([880, 120], [9, 1]) + mismatch_log_e_value([30, 40, 50], [1, 1, 1])
    assert mismatch_log_e_value([[880, 120, 0], [30, 40, 50]], [[9, 1, 0], [1, 1, 1]]) == pytest.approx(apart)


@pytest.mark.parametrize("share", [0.5, 0.05])
def test_sound_assignment_is_flagged_less_than_once_in_a_thousand_at_any_unit(share):
    """Exactly: the distribution of the count among paths that were never flagged."""
    unflagged, low, high = np.ones(1), 0, 0
    for n in range(1, 3001):
        unflagged, high = np.convolve(unflagged, [1 - share, share]), high + 1
        while mismatched([n - low, low], [1 - share, share]):
            unflagged[low], low = 0, low + 1
        while mismatched([n - high, high], [1 - share, share]):
            unflagged[high], high = 0, high - 1
    assert 0.0002 < 1 - unflagged.sum() <= 0.001


def test_a_loss_of_two_percent_of_one_arm_shows_in_half_a_million_units():
    assert mismatched([250_000, 245_000], [1, 1])


def test_the_split_test_is_the_g_test_summed_over_phases():
    counts, weights = np.array([[900.0, 120, 0], [480, 530, 1010]]), np.array([[9.0, 1, 0], [1, 1, 2]])
    first = power_divergence([900, 120], [918, 102], lambda_=0).statistic
    second = power_divergence([480, 530, 1010], [505, 505, 1010], lambda_=0).statistic
    assert split_p_values(counts, weights) == pytest.approx(chi2.sf(first + second, 3))
