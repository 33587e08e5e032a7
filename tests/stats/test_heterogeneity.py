import numpy as np
import pytest
from scipy.stats import multivariate_normal

from alphaledger.stats.heterogeneity import PRIOR_INFORMATION, cochran_q, difference_p_value
from testkit.simulations.segments import ever_differs


def test_q_of_two_estimates_is_the_square_of_their_z():
    estimates, errors = np.array([0.01108, 0.07311]), np.array([0.00442, 0.00461])
    assert cochran_q(estimates, errors**-2) == pytest.approx(0.06203**2 / (errors**2).sum())


def test_the_e_value_is_the_likelihood_ratio_of_the_contrasts():
    estimates, variances = np.array([0.1, 0.25, -0.05, 9]), np.array([0.002, 0.004, 0.003, np.inf])
    contrasts = np.array([[1, -1, 0], [1, 0, -1]])

    def density(spread):
        return multivariate_normal(cov=contrasts @ np.diag(variances[:3] + spread) @ contrasts.T).pdf(
            contrasts @ estimates[:3]
        )

    e = np.mean([density(2 / information) for information in PRIOR_INFORMATION]) / density(0)
    assert e > 2
    assert difference_p_value(estimates, 1 / variances, np.array(2.0)) == pytest.approx(1 / e)


def test_a_common_effect_ever_differs_at_no_more_than_the_level():
    sizes = np.array([400, 100, 30, 10])[:, None, None] * np.arange(1, 201)
    sums = (
        np.random.default_rng(0)
        .normal(0.3 * sizes[..., :1], np.sqrt(sizes[..., :1]), (4, 2000, 200))
        .cumsum(axis=-1)
    )
    p = difference_p_value(sums / sizes, sizes + 0.0 * sums, np.array(1.0))
    assert 0.005 < (p <= 0.05).any(axis=1).mean() <= 0.05


def test_five_columns_of_a_a_data_seldom_show_anything():
    rng = np.random.default_rng(0)
    assert np.mean([ever_differs(rng, "conversions of 2%", looks=4) for _ in range(40)], axis=0).max() <= 0.05
