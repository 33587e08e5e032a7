"""Comparisons in which whole clusters, such as stores, were randomized and have rows in several phases."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, divide, floats
from alphaledger.stats.comparison import Comparison, compare, phase_weights
from alphaledger.stats.delta import ROUNDING, adjust
from alphaledger.stats.moments import Moments


def compare_clusters(arms: Moments, rows: Array, totals: Array, binary: ArrayLike = False) -> Comparison:
    """Compare arms whose units are clusters. A cluster may keep its arm between phases, or change it.

    `rows` counts the rows of each (cluster, arm, phase, comparison), `totals` sums their four slots, and
    `arms` holds the moments of those totals. Phases are weighted by their rows, as they are without clusters.

    `compare` takes the phases to be independent, which they are not if they share clusters. Its variance is
    therefore scaled to the cluster-robust one (Liang and Zeger, 1986), in which a cluster's residuals are
    added over its phases before they are squared. After a long pilot in a few clusters the estimate rests on
    those few, so the degrees of freedom follow Kish's effective sample size.
    """
    sizes = rows.sum(axis=0)
    separate, weight = compare(arms, binary, sizes), phase_weights(sizes)
    # With Bessel's correction, the residuals' squares add up to Welch's variance.
    residuals = weight * _residuals(totals, adjust(arms).slope) * np.sqrt(divide(arms.n, arms.n - 1))
    control, treatment = residuals.sum(axis=2).swapaxes(0, 1)
    robust = np.maximum(((treatment - control) ** 2).sum(axis=0), ROUNDING * separate.welch)
    shares = (weight * divide(rows > 0, arms.n)).sum(axis=2)
    units = floats((shares > 0).sum(axis=0))

    # Where no value varies, the residuals say nothing, and a cluster's phases count as copies of each other.
    varies, repeats = separate.welch > 0, divide(separate.units, units).max(axis=0)
    design_effect = np.where(varies, divide(robust, separate.welch), repeats)
    scale, strata = divide(separate.variance, separate.welch), separate.strata.copy()
    strata[-1] *= design_effect[separate.binary]
    # A cluster that changes its arm makes the two means covary.
    covariance = (control * treatment).sum(axis=0) * scale
    parts = np.array([control**2, treatment**2]).sum(axis=1) * scale - covariance
    return replace(
        separate,
        units=units,
        effective_units=divide(1, (shares**2).sum(axis=0)),
        information=np.minimum(separate.information, divide(units.prod(axis=0), units.sum(axis=0))),
        welch=separate.welch * design_effect,
        variance=separate.variance * design_effect,
        arm_variance=np.where(varies, parts, separate.arm_variance * design_effect),
        lift_variance=separate.lift_variance * repeats + covariance,
        strata=strata,
    )


def _residuals(totals: Array, slope: Array) -> Array:
    """Return each cluster's share of the error in its arm's mean, per phase, by the delta method."""
    top, bottom = totals[..., 0::2], totals[..., 1::2]
    whole = bottom.sum(axis=0)
    errors = divide(top - divide(top.sum(axis=0), whole) * bottom, whole)
    return floats(errors[..., 0] - slope * errors[..., 1])
