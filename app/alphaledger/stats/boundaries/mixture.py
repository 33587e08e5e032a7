"""The one-sided normal mixture boundary (mSPRT)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr

from alphaledger.stats.arrays import Array, floats

DEFAULT_PRIOR_INFORMATION = 500.0
# The prior for a few large units, such as stores, where only an effect of about one sd can be detected.
FEW_PRIOR_INFORMATION = 2.0
# With a plan, the prior's information is this share of the planned information.
PLAN_SHARE = 0.1
LOG_2 = np.log(2)


@dataclass(frozen=True)
class Mixture:
    """The likelihood ratio mixed over a half-normal prior on the effect (Robbins, 1970).

    With x = I/I₀ and w = z·√(x/(1 + x)), e = 2·Φ(w)·exp(w²/2)/√(1 + x) is a martingale when z is a
    standardised Brownian motion, which the central limit theorem makes it for large samples.
    A prior N(0, τ²) on the effect in standard deviations has I₀ = 1/τ².
    """

    x: ArrayLike

    def log_e_value(self, z: ArrayLike) -> Array:
        x = floats(self.x)
        w = floats(z) * np.sqrt(x / (1 + x))
        return floats(LOG_2 + log_ndtr(w) + w * w / 2 - np.log1p(x) / 2)

    def p_value(self, z: ArrayLike) -> Array:
        # Far below 0 the two large terms of ln e cancel, and p is 1 anyway.
        return np.exp(-np.maximum(self.log_e_value(np.maximum(z, 0)), 0))

    def critical(self, level: ArrayLike) -> Array:
        x = floats(self.x)
        target = np.log1p(x) / 2 - np.log(level) - LOG_2
        # Newton's method on the convex ln Φ(w) + w²/2. At usual levels the first guess is nearly right.
        w = np.sqrt(2 * np.maximum(target - log_ndtr(np.sqrt(2 * np.maximum(target, 0))), 0))
        for _ in range(20):
            rise = log_ndtr(w) + w * w / 2
            step = (rise - target) / (w + np.exp(-rise) / np.sqrt(2 * np.pi))
            w = w - step
            if not (np.abs(step) > 1e-5).any():
                break
        with np.errstate(divide="ignore"):
            return floats(w * np.sqrt(1 + 1 / x))
