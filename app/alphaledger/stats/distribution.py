"""Inference on one histogram's quantiles, and the two-sided test that two histograms share one.

All assume independent draws from a fixed distribution, of any shape. The formulas are from Howard and Ramdas,
"Sequential estimation of quantiles with applications to A/B testing and best-arm identification" (2022).
"""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from alphaledger.stats.arrays import Array, floats, require_between
from alphaledger.stats.boundaries.uniform import BetaBinomial
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.quantiles import PRIOR_UNITS
from alphaledger.stats.roots import crossing

_SLOPE = 0.85


@lru_cache
def _band_constant(level: float) -> float:
    """The least C for which some η gives 4·exp(−γC)·(1 + 1/((γ − 1)·ln η)) ≤ 2·level.

    Here γ = (2/η)·(A − √(2(η − 1)/C))², which must exceed 1.
    """
    spacing = 1 + np.geomspace(1e-4, 2 * _SLOPE**2 - 1, 20_000)

    def spare(constant: Array) -> Array:
        rate = 2 / spacing * np.maximum(_SLOPE - np.sqrt(2 * (spacing - 1) / constant), 0) ** 2
        error = np.log(4 + 4 / ((rate - 1) * np.log(spacing))) - rate * constant
        return floats(np.log(2 * level) - np.min(error, where=rate > 1, initial=np.inf))

    return float(crossing(spare, 1.0, 1000.0))


def band_radius(n: ArrayLike, level: float, start: float = 30) -> Array:
    """Bound the error of the empirical distribution function, at every value and every n ≥ `start`.

    It is A·√((ln(1 + ln(n/start)) + C)/n) with A = 0.85, and fails with probability at most 2·level.
    """
    constant = _band_constant(float(require_between("level", level, 0, 0.5)))
    counted = np.maximum(n, require_between("start", start))
    radius = _SLOPE * np.sqrt((np.log1p(np.log(counted / start)) + constant) / counted)
    return np.where(np.less(n, start), np.inf, radius)


def quantile_band(histogram: Histogram, quantiles: ArrayLike, level: float) -> tuple[Array, Array]:
    """Return bounds that hold for all quantiles and looks at once, with probability ≥ 1 − 2·level."""
    quantiles, n = require_between("quantiles", quantiles, 0, 1), histogram.n
    radius = np.minimum(band_radius(n, level), 1)
    return _ends(histogram, n * (quantiles - radius), n * (quantiles + radius))


def quantile_interval(histogram: Histogram, quantile: ArrayLike, level: float) -> tuple[Array, Array]:
    """Return a confidence sequence for one prespecified quantile. In a tail it is tighter than the band."""
    quantile, n = require_between("quantile", quantile, 0, 1), histogram.n
    fewest, most = (
        n * quantile + sign * BetaBinomial(share, PRIOR_UNITS).bound(n * share * (1 - share), level)
        for sign, share in ((-1, 1 - quantile), (1, quantile))
    )
    return _ends(histogram, fewest, most)


def _ends(histogram: Histogram, fewest: Array, most: Array) -> tuple[Array, Array]:
    """The values with at least `fewest` observations at or below them, and at most `most` below."""
    # The slack keeps a rank of 0 or n, which means no bound, from being rounded into one.
    return (
        histogram.order_statistic(np.ceil(fewest - 1e-6))[0],
        histogram.order_statistic(np.floor(most + 1e-6) + 1)[1],
    )


def same_quantile_p_value(
    a: Histogram, b: Histogram, quantile: float, prior_units: float = PRIOR_UNITS
) -> float:
    """The two-sided always-valid p-value, at this look, for the null that both share this quantile."""
    mixture = BetaBinomial(quantile, prior_units, sides=2)
    x = np.concatenate([a.low, a.high, b.low, b.high, [np.inf]])

    def log_e(arm: Histogram) -> Array:
        # Ties leave a range of counts open. ln e is convex in the count: take the one nearest its minimum.
        units = arm.n + prior_units
        mildest = crossing(
            lambda k: special.digamma(k) - special.digamma(units - k) - special.logit(quantile), 0.0, units
        )
        counts = np.append(0, np.cumsum(arm.count))
        below = counts[np.searchsorted(arm.high, x)], counts[np.searchsorted(arm.low, x, "right")]
        excess = np.clip(mildest - prior_units * quantile, *below) - arm.n * quantile
        return mixture.log_e(excess, arm.n * quantile * (1 - quantile))

    return float(np.exp(-max(np.min(log_e(a) + log_e(b)), 0)))
