"""The design-based confidence sequence for the running average treatment effect of a bounded metric.

Each unit's outcome under every arm is taken as fixed; only the assignment is random. A unit assigned with
probabilities p contributes ŷ + 1{in the arm}·(y − ŷ)/p to each arm's total (Horvitz-Thompson), where ŷ is
predicted from earlier batches. The error of those totals is bounded by the empirical-Bernstein
gamma-exponential mixture (Howard, Ramdas, McAuliffe and Sekhon, 2021).

A batch must be chosen without regard to its units' arms: one file per arm is not a batch.

Arms run along the last axis of moments and weights, control first. Results have one entry per treatment.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, floats, probabilities, require_between
from alphaledger.stats.boundaries.uniform import GammaExponential
from alphaledger.stats.moments import Moments
from alphaledger.stats.roots import crossing

# With too few earlier units to predict from, one poor guess would inflate the variance for good. So sums are
# kept under each of these guesses, as fractions of the range, and their e-values are averaged.
OPENING_GUESSES = np.array([0, 0.01, 0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95, 1])
_OPENING_UNITS = 20
_VALUE, _COVARIATE = 0, 2
# Bounds are checked on means, which may have been rounded.
_ROUNDING = 1e-6


def _low_and_width(bounds: ArrayLike) -> tuple[Array, Array]:
    """Return the lower bound and the range's width, each with an axis added for the arms."""
    ends = floats(bounds)
    return ends[..., :1], require_between("the width of bounds", ends[..., 1:] - ends[..., :1])


def exact_sums(batch: Moments, earlier: Moments, weights: ArrayLike, bounds: ArrayLike) -> Array:
    """Return one batch's addition to the running sums, shaped (..., treatments, 10, 5).

    `batch` and `earlier` (all batches before it, phases together) have shape (..., arms). `weights` are those
    of the batch's phase. Values, and the covariate if there is one, must lie within `bounds` (low, high).
    """
    low, width = _low_and_width(bounds)
    level, slope = _predictions(earlier, low, width)
    opening = (earlier.n.sum(-1) < _OPENING_UNITS)[..., None, None]
    level = np.where(opening, OPENING_GUESSES, level[..., None])
    return predicted_sums(batch, weights, bounds, level, np.where(opening, 0.0, slope[..., None]))


def _scaled(moments: Moments, low: Array, width: Array) -> tuple[Array, ...]:
    """n, ȳ, x̄ and the centred sums of yy, xy and xx, on a scale where the bounds are 0 and 1."""
    y, x = (np.where(moments.n > 0, (moments.mean[..., i] - low) / width, 0) for i in (_VALUE, _COVARIATE))
    slots = (_VALUE, _VALUE), (_VALUE, _COVARIATE), (_COVARIATE, _COVARIATE)
    return moments.n, y, x, *(moments.comoment[..., i, j] / width / width for i, j in slots)


def _predictions(earlier: Moments, low: Array, width: Array) -> tuple[Array, Array]:
    """Return each arm's intercept and slope on the covariate, flattened to predict within the bounds."""
    n, y, x, _, xy, xx = _scaled(earlier, low, width)

    def pooled(total: Array, count: Array) -> Array:
        return floats(total.sum(-1, keepdims=True) / np.maximum(count.sum(-1, keepdims=True), 1e-100))

    slope, centre = pooled(xy, xx), pooled(n * x, n)
    # One unit's worth of the overall mean stands in for an arm not yet seen.
    mean = np.clip((n * (y - slope * (x - centre)) + pooled(n * y, n)) / (n + 1), 0, 1)
    centre = np.clip(centre, 1e-12, 1 - 1e-12)
    falling = np.minimum((1 - mean) / centre, mean / (1 - centre))
    rising = np.minimum(mean / centre, (1 - mean) / (1 - centre))
    slope = np.clip(slope, -falling, rising)
    return mean - slope * centre, slope


def predicted_sums(
    batch: Moments, weights: ArrayLike, bounds: ArrayLike, level: Array, slope: Array
) -> Array:
    """`exact_sums` with predictions of your own, made before the batch was assigned.

    The prediction is `level` + `slope`·covariate, on a scale where the bounds are 0 and 1, and must stay
    within them. Both have shape (..., arms, guesses). The result's last axis holds the units, the control's
    and the treatment's estimated totals, and their two sums of squared weighted residuals.
    """
    n, y, x, yy, xy, xx = (column[..., None] for column in _scaled(batch, *_low_and_width(bounds)))
    share = probabilities(weights)[..., None]
    if np.any((share == 0) & (n > 0)):
        raise ValueError("a batch has units in an arm whose weight is 0")
    if np.any(np.abs(y - 0.5) > 0.5 + _ROUNDING):
        raise ValueError("values lie outside the bounds")
    if np.any((np.abs(x - 0.5) > 0.5 + _ROUNDING) & ((slope != 0) | (xx > 0))):
        raise ValueError("the covariate lies outside the bounds")
    if np.any(np.abs([level - 0.5, level + slope - 0.5]) > 0.5 + _ROUNDING):
        raise ValueError("predictions lie outside the bounds")
    inverse = 1 / np.where(share > 0, share, np.inf)
    units, residual = n.sum(-2, keepdims=True), y - level - slope * x
    total = units * level + slope * (n * x).sum(-2, keepdims=True) + inverse * n * residual
    squares = inverse**2 * (np.maximum(yy - 2 * slope * xy + slope**2 * xx, 0) + n * residual**2)
    columns = units, total[..., :1, :], total[..., 1:, :], squares[..., :1, :], squares[..., 1:, :]
    compared = (share[..., :1, :] > 0) & (share[..., 1:, :] > 0)
    return floats(np.stack(np.broadcast_arrays(*columns), -1) * compared[..., None])


@dataclass(frozen=True)
class ExactComparison:
    """Each treatment against the control, over the units of all phases in which both had weight.

    The target moves as units arrive, so judge the current look alone: no running intersection or minimum.
    """

    sums: Array
    low: Array
    width: Array
    # Assignment probabilities of (control, treatment): in their first phase together, and the least so far.
    first: Array
    least: Array
    # The mixture's ρ/c². It is tightest when the sum of squared residuals is about 100·c².
    shape: float = 10.0

    @classmethod
    def of(cls, sums: ArrayLike, weights: ArrayLike, bounds: ArrayLike) -> Self:
        """Build from the accumulated `exact_sums` and every phase's `weights`, shaped (phases, ..., arms)."""
        share = probabilities(np.atleast_2d(floats(weights)))
        pairs = np.stack(np.broadcast_arrays(share[..., :1], share[..., 1:]), -1)
        compared = (pairs > 0).all(-1, keepdims=True)
        pairs = np.where(compared, pairs, 1.0)
        first = np.take_along_axis(pairs, compared.argmax(0)[None], 0)[0]
        return cls(floats(sums), *_low_and_width(bounds), first, pairs.min(0))

    @property
    def units(self) -> Array:
        """How many units, of all arms, the averages run over."""
        return self.sums[..., 0, 0]

    def _averages(self) -> tuple[Array, Array]:
        """Both arms' estimates on the scale of 0 to 1, under the opening guess that fitted best."""
        best = (self.sums[..., 3] + self.sums[..., 4]).argmin(-1)[..., None, None]
        row = np.take_along_axis(self.sums, best, -2)[..., 0, :]
        units = np.where(self.units > 0, self.units, np.nan)
        return row[..., 1] / units, row[..., 2] / units

    @property
    def means(self) -> tuple[Array, Array]:
        """The estimated average outcomes, had every unit been in the control, and in the treatment."""
        control, treatment = (self.low + self.width * np.clip(mean, 0, 1) for mean in self._averages())
        return control, treatment

    @property
    def estimate(self) -> Array:
        """The average effect; NaN without units."""
        control, treatment = self._averages()
        return self.width * np.clip(treatment - control, -1, 1)

    @property
    def lift(self) -> Array:
        """The effect over the control's mean; NaN if that is 0, or if the bounds allow negative values."""
        control = self.means[0]
        return self.estimate / np.where((control > 0) & (self.low >= 0), control, np.nan)

    def _log_e(self, control: ArrayLike, treatment: ArrayLike, null: Array) -> Array:
        """Return ln e against `control`·μ_c + `treatment`·μ_t ≤ `null`, on the scale of 0 to 1."""
        a, b = floats(control)[..., None], floats(treatment)[..., None]
        units, total_a, total_b, squares_a, squares_b = np.moveaxis(self.sums, -1, 0)
        first, scale = (
            np.maximum(abs(a) / p[..., :1], abs(b) / p[..., 1:]) for p in (self.first, self.least)
        )
        log_e = GammaExponential(self.shape * scale**2, scale).log_e(
            a * total_a + b * total_b - units * null[..., None], a * a * squares_a + b * b * squares_b
        )
        # The prior on λ was fixed by the first phase. When a smaller probability raises the scale by 1/r,
        # that prior is still at least r·exp(−(1 − r)/(2(shape − 1)(1 + r))) times the new scale's, and ψ
        # only grows with the scale: so this is a lower bound on the same supermartingale.
        r = first / scale
        log_e += np.log(r) - (1 - r) / (2 * (self.shape - 1) * (1 + r))
        return floats(np.logaddexp.reduce(log_e, -1) - np.log(log_e.shape[-1]))

    def _log_e_of_ratio(self, part: Array, side: ArrayLike) -> Array:
        """Return ln e against μ_t/μ_c = part/(1 − part). That form maps every ratio into [0, 1]."""
        side = floats(side)
        return self._log_e(-side * part, side * (1 - part), side * (2 * part - 1) * self.low / self.width)

    def p_value(self, null: ArrayLike = 0.0, side: ArrayLike = 1, relative: bool = False) -> Array:
        """Return min(1, 1/e) for an effect above (`side` 1) or below (−1) `null`.

        A `relative` null is a lift over the control's average. It needs bounds that start at 0 or above;
        otherwise p is 1.
        """
        null, side = floats(null), floats(side)
        if relative:
            ratio = np.maximum(1 + null, 0)
            log_e = np.where(self.low >= 0, self._log_e_of_ratio(ratio / (1 + ratio), side), 0)
        else:
            log_e = self._log_e(-side, side, side * null / self.width)
        return floats(np.exp(-np.maximum(log_e, 0)))

    def interval(self, level: ArrayLike, relative: bool = False) -> tuple[Array, Array]:
        """The nulls that neither side rejects at `level`; NaN without units.

        A `relative` interval is proven for each fixed lift, and so covers a lift that does not drift.
        """
        threshold = -np.log(require_between("level", level, 0, 1))
        centre = self.lift if relative else self.estimate / self.width
        side = np.reshape([1.0, -1.0], (2,) + (1,) * np.broadcast(centre, threshold).ndim)
        if relative:
            start = 1 - 1 / (1 + np.maximum(1 + np.nan_to_num(centre), 0))
            part = crossing(lambda x: self._log_e_of_ratio(x, side) - threshold, start, (1 - side) / 2)
            with np.errstate(divide="ignore"):
                ends = np.where(np.isnan(centre), np.nan, part / (1 - part) - 1)
        else:
            ends = self.width * crossing(
                lambda x: self._log_e(-side, side, side * x) - threshold, centre, -side
            )
        return ends[0], ends[1]
