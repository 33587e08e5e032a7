"""Tests for sample ratio mismatch."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, gammaln, xlogy

from alphaledger.stats.arrays import Array, divide, floats

THRESHOLD = 1000.0
# A loose prior finds gross errors early and a tight one finds small errors in large samples.
CONCENTRATIONS = np.array([20.0, 2000.0])[:, None, None]


def mismatch_log_e_values(counts: Array, weights: Array) -> Array:
    """Return ln e against assignment by `weights` (phase, arm), for counts shaped (..., phase, arm).

    e is the mean over k of B(k·w + n)/(B(k·w)·Π wⁿ), B the multivariate beta function (Lindon and
    Malek, 2022), over the arms with weight; phases multiply. A sound experiment ever reaches
    e = 1000 with probability at most 0.001.
    """
    live = weights > 0
    share = np.where(live, weights / weights.sum(axis=1, keepdims=True), 1.0)
    n = (counts * live)[..., None, :, :]
    prior = CONCENTRATIONS * share
    arms = (gammaln(prior + n) - gammaln(prior) - n * np.log(share)).sum(axis=-1)
    whole = CONCENTRATIONS[..., 0]
    log_e = arms + gammaln(whole) - gammaln(whole + n.sum(axis=-1))
    return floats((np.logaddexp(log_e[..., 0, :], log_e[..., 1, :]) - np.log(2)).sum(axis=-1))


def mismatch_log_e_value(counts: ArrayLike, weights: ArrayLike) -> float:
    """Return ln e for one experiment, whose counts and weights are shaped (phase, arm) or (arm,)."""
    return float(mismatch_log_e_values(np.atleast_2d(floats(counts)), np.atleast_2d(floats(weights))))


def mismatched(counts: ArrayLike, weights: ArrayLike) -> bool:
    return bool(mismatch_log_e_value(counts, weights) >= np.log(THRESHOLD))


def split_p_values(counts: Array, weights: Array) -> Array:
    """The G-test of counts shaped (..., phase, arm) against `weights`, for one look.

    Pearson's test would be far too quick to reject where an arm expects less than a unit.
    """
    counts = counts * (weights > 0)
    sizes = counts.sum(axis=-1, keepdims=True)
    expected = sizes * weights / weights.sum(axis=1, keepdims=True)
    statistic = 2 * xlogy(counts, divide(counts, expected)).sum(axis=(-1, -2))
    freedom = (((weights > 0).sum(axis=1) - 1) * (sizes[..., 0] > 0)).sum(axis=-1)
    return floats(chdtrc(np.maximum(freedom, 1), np.maximum(statistic, 0)))
