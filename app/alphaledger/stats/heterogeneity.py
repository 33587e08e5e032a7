"""Whether several independent estimates share one true effect, valid at any number of looks."""

import numpy as np

from alphaledger.stats.arrays import Array, divide, floats

# The information at which a segment's own effect is as uncertain as the prior spread between segments.
# One suits gross differences in small samples, and the other slight ones in large samples.
PRIOR_INFORMATION = np.array([100.0, 5000.0])


def cochran_q(estimates: Array, precisions: Array) -> Array:
    """Q = Σ w·(θ − θ̄)², along the first axis, with θ̄ the mean under the weights w (Cochran, 1954)."""
    centre = divide((precisions * estimates).sum(axis=0), precisions.sum(axis=0))
    return floats((precisions * (estimates - centre) ** 2).sum(axis=0))


def difference_p_value(estimates: Array, precisions: Array, unit_variance: Array) -> Array:
    """Test that the segments (first axis) share one effect, with p = 1/e. A precision of 0 omits one.

    e is the likelihood ratio of effects that are N(θ, τ²) against all equal to θ, with a flat prior on θ
    in both, averaged over τ² = `unit_variance`/`PRIOR_INFORMATION`. With v = w/(1 + τ²w), it is
    exp((Q_w − Q_v)/2)·√(Π(v/w)·Σw/Σv). It is the mixture of Robbins (1970) on the contrasts between the
    segments, so by the central limit theorem it ever reaches 1/α with probability at most α.
    """
    estimates, log_e = np.where(precisions > 0, estimates, 0.0), []
    for information in PRIOR_INFORMATION:
        inflation = unit_variance / information * precisions
        shrunk = precisions / (1 + inflation)
        scale = np.log(np.maximum(divide(precisions.sum(axis=0), shrunk.sum(axis=0)), 1))
        gain = cochran_q(estimates, precisions) - cochran_q(estimates, shrunk)
        log_e.append((gain + scale - np.log1p(inflation).sum(axis=0)) / 2)
    return floats(np.exp(-np.maximum(np.logaddexp(*log_e) - np.log(2), 0)))
