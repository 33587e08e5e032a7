"""Confidence sequences and always-valid p-values for the mean of one stream of values.

Time runs along the last axis, and every result has one entry per time. Each entry judges its own look; when
the mean is constant, their running intersection and running minimum are valid too.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, floats, require_between
from alphaledger.stats.boundaries.uniform import (
    BetaBinomial,
    GammaExponential,
    NormalMixture,
    UniformBoundary,
    tuned_prior,
)
from alphaledger.stats.roots import crossing

TUNED_UNITS = 1000.0


def _running_means(values: ArrayLike, bounds: tuple[float, float]) -> tuple[Array, Array, Array]:
    """The checked values, the counts 1, 2, … and the mean so far."""
    values = np.atleast_1d(floats(values))
    if not (np.isfinite(values) & (values >= bounds[0]) & (values <= bounds[1])).all():
        raise ValueError(f"values must be finite numbers from {bounds[0]:g} to {bounds[1]:g}")
    n, origin = np.arange(1.0, values.shape[-1] + 1), values[..., :1]
    return values, n, origin + np.cumsum(values - origin, -1) / n


def _ordered(low: ArrayLike, high: ArrayLike) -> tuple[Array, Array]:
    if not np.less_equal(low, high).all():
        raise ValueError("a null hypothesis needs low ≤ high")
    return floats(low), floats(high)


@dataclass(frozen=True)
class MeanSequence:
    """A confidence sequence for a mean: n·(`estimate` − true mean) stays within `boundary`."""

    n: Array
    estimate: Array
    variance: Array
    boundary: UniformBoundary
    bounds: tuple[float, float] = (-np.inf, np.inf)

    def interval(self, level: ArrayLike) -> tuple[Array, Array]:
        """Each end fails, at any time, with probability at most `level` (both: 2·level)."""
        radius = self.boundary.bound(self.variance, level) / self.n
        return np.maximum(self.estimate - radius, self.bounds[0]), np.minimum(
            self.estimate + radius, self.bounds[1]
        )

    def p_value(self, low: ArrayLike = -np.inf, high: ArrayLike = np.inf) -> Array:
        """Test that the mean lies in [low, high], which may be a point, a range or a half-line.

        It is the least total error at which the sequence misses the null.
        """
        low, high = _ordered(low, high)
        distance = np.maximum(np.maximum(self.estimate - high, low - self.estimate), 0)
        p = self.boundary.p_value(self.n * distance, self.variance)
        tails = np.where(np.isfinite(low) & np.isfinite(high), 2 / self.boundary.sides, 1)
        return floats(np.minimum(tails * p, 1))


def normal_sequence(
    values: ArrayLike, sd: float, boundary: UniformBoundary | None = None, tuned_units: float = TUNED_UNITS
) -> MeanSequence:
    """Build a sequence for normal values with a known `sd`, or sub-Gaussian ones with that scale.

    The default `boundary` is the one-sided normal mSPRT, tightest near `tuned_units`. `Sprt`, `Stitched` and
    the two-sided `NormalMixture` fit too; their parameters are on the scale of the sum's variance, n·sd².
    """
    _, n, estimate = _running_means(values, (-np.inf, np.inf))
    spread = require_between("sd", sd) ** 2
    return MeanSequence(n, estimate, n * spread, boundary or NormalMixture(tuned_prior(tuned_units * spread)))


def hoeffding_sequence(
    values: ArrayLike,
    bounds: tuple[float, float],
    boundary: UniformBoundary | None = None,
    tuned_units: float = TUNED_UNITS,
) -> MeanSequence:
    """Build a sequence for bounded values, sub-Gaussian with sd = (high − low)/2 by Hoeffding's lemma."""
    spread = require_between("the width of bounds", bounds[1] - bounds[0]) ** 2 / 4
    _, n, estimate = _running_means(values, bounds)
    boundary = boundary or NormalMixture(tuned_prior(tuned_units * spread))
    return MeanSequence(n, estimate, n * spread, boundary, bounds)


def subexponential_sequence(
    values: ArrayLike, sd: float, scale: float, tuned_units: float = TUNED_UNITS
) -> MeanSequence:
    """Build a sequence for values with sub-exponential tails of variance sd² and this `scale`."""
    _, n, estimate = _running_means(values, (-np.inf, np.inf))
    spread = require_between("sd", sd) ** 2
    return MeanSequence(n, estimate, n * spread, GammaExponential(tuned_prior(tuned_units * spread), scale))


def empirical_bernstein_sequence(
    values: ArrayLike, bounds: tuple[float, float], tuned_units: float = TUNED_UNITS
) -> MeanSequence:
    """Build a sequence for values within `bounds`, whose width follows their observed variance.

    v = Σ(x − mean of the values before x)², and the gamma-exponential mixture has scale high − low. If the
    mean drifts, this covers its running average. `tuned_units` supposes an sd of a tenth of the range.
    """
    width = require_between("the width of bounds", bounds[1] - bounds[0])
    values, n, estimate = _running_means(values, bounds)
    predicted = np.insert(estimate, 0, bounds[0] + width / 2, axis=-1)[..., :-1]
    boundary = GammaExponential(tuned_prior(tuned_units * (width / 10) ** 2), width)
    return MeanSequence(n, estimate, np.cumsum((values - predicted) ** 2, -1), boundary, bounds)


@dataclass(frozen=True)
class BernoulliSequence:
    """The two-sided beta-binomial sequence for a rate, from running counts of `successes` and `trials`."""

    successes: Array
    trials: Array
    tuned_units: float = TUNED_UNITS

    def __post_init__(self) -> None:
        if not np.all((self.successes >= 0) & (self.successes <= require_between("trials", self.trials))):
            raise ValueError("successes must be from 0 to the number of trials")

    @classmethod
    def of(cls, values: ArrayLike, tuned_units: float = TUNED_UNITS) -> Self:
        """Build from a stream of 0s and 1s, or of any values between."""
        values, n, _ = _running_means(values, (0, 1))
        return cls(np.cumsum(values, -1), n, tuned_units)

    @property
    def estimate(self) -> Array:
        return self.successes / self.trials

    def _log_e(self, rate: Array) -> Array:
        # The mixture is symmetric, and floats are finer near 0 than near 1.
        events = np.where(rate > 0.5, self.trials - self.successes, self.successes)
        rate = np.maximum(np.minimum(rate, 1 - rate), 1e-100)
        mixture = BetaBinomial(rate, max(float(tuned_prior(self.tuned_units)) - 1, 1e-3), sides=2)
        return mixture.log_e(events - self.trials * rate, self.trials * rate * (1 - rate))

    def interval(self, level: ArrayLike) -> tuple[Array, Array]:
        """The rates not rejected; at any time, the truth is missed with probability at most 2·level."""
        threshold = -np.log(2 * require_between("level", level, 0, 0.5))

        def end(limit: float) -> Array:
            return crossing(lambda rate: self._log_e(rate) - threshold, self.estimate, limit)

        return end(0.0), end(1.0)

    def p_value(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Array:
        """Test that the rate lies in [low, high]."""
        return floats(np.exp(-np.maximum(self._log_e(np.clip(self.estimate, *_ordered(low, high))), 0)))


def sprt_p_values(log_likelihood_ratios: ArrayLike) -> Array:
    """Wald's test of a simple null: 1/(greatest likelihood ratio so far), from each value's ln(f₁/f₀)."""
    evidence = np.maximum.accumulate(np.cumsum(floats(log_likelihood_ratios), -1), -1)
    return floats(np.exp(-np.maximum(evidence, 0)))
