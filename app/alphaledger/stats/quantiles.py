"""Sequential comparison of two arms' quantiles, from histograms.

If x is an arm's p-quantile, then at most a share p of its values fall below x and at most 1 − p above it,
ties or not. One-sided beta-binomial mixtures test those counts. A claim about two quantiles is tested by the
product of the arms' e-values, at the pair of values that suits the claim best (after Howard and Ramdas,
"Sequential estimation of quantiles with applications to A/B testing and best-arm identification", 2022). A
bucket counts as evidence only if all of it lies beyond x, so the sketch never narrows an interval.

Nothing is assumed of the distributions' shape. The proof takes each arm's quantile to be the same at all
times.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, floats, require_between
from alphaledger.stats.boundaries.uniform import BetaBinomial
from alphaledger.stats.histogram import Histogram

# Tightest near 4,000 units an arm.
PRIOR_UNITS = 400.0


def _balance(weights: Array, counts: Array) -> tuple[Array, float]:
    """Return unit weights by (phase, arm) that give both arms the same mix of phases, and ln(share).

    Thinning each phase to one control:treatment ratio does that, and a count with weights of at most 1 is
    still sub-binomial. Any ratio fixed in advance is valid, so the level is shared among three: the first
    phase's, 1:1, and one between. The most informative is used, and its e-value is scaled by its share.
    """
    odds = weights[:, 0] / weights[:, 1]
    ratios = odds[0] ** np.array([1, 0.5, 0])
    shares = np.ones(3) if np.isclose(odds[0], 1) else np.array([0.7, 0.1, 0.2])
    unit_weights = np.minimum(1, np.stack([ratios[:, None] / odds, odds / ratios[:, None]], -1))
    sizes = (unit_weights * counts).sum(1)
    # ln e has to reach about 8, so a share s costs about (8 − ln s)/8 times the units.
    best = np.argmax(sizes.prod(1) / (sizes.sum(1) + 1) / (8 - np.log(shares)))
    return unit_weights[best], float(np.log(shares[best]))


@dataclass(frozen=True)
class _Side:
    """The evidence that the treatment's quantile is higher, against each candidate pair (x, y).

    Both kinds of evidence are step functions, so the listed values are the only ones that need trying.
    """

    x: Array  # the control's quantile
    against_x: Array  # ln e from control values below x
    y: Array  # the treatment's quantile, rising
    against_y: Array  # ln e from treatment values above y, falling

    @classmethod
    def of(cls, control: Histogram, treatment: Histogram, quantile: float, price: float) -> Self:
        def evidence(count: Array, n: float, share: float) -> Array:
            return BetaBinomial(share, PRIOR_UNITS).log_e(count - n * share, n * share * (1 - share))

        # A lift bends at 0, and tends to +100% as x falls. So a metric that has shown no negative value is
        # taken to have a quantile of 0 or more, which matters only to claims of more than +100%.
        signed = min(control.low[0], treatment.low[0]) < 0
        x = np.append(control.high, [np.inf, 0.0, -np.inf if signed else 0.0])
        below = np.append(0, np.cumsum(control.count))
        above = np.append(np.cumsum(treatment.count[::-1])[::-1], 0)
        against_x = evidence(below, below[-1], quantile)[np.searchsorted(control.high, x)]
        against_y = np.minimum.accumulate(evidence(above, above[0], 1 - quantile))
        return cls(x, against_x + price, np.append(-np.inf, treatment.low), against_y)

    def log_e(self, null: float, relative: bool) -> float:
        with np.errstate(invalid="ignore", over="ignore"):
            y = self.x * (1 + null * np.sign(self.x)) if relative else self.x + null
            y = np.where(np.isnan(y), 0, y)
            if null:
                # A difference of exactly `null`, such as 0.3 − 0.2, must not be rejected through rounding.
                y = np.where(np.isfinite(y), y + 4 * np.spacing(np.maximum(abs(y), abs(self.x))), y)
        return float(np.min(self.against_x + self.against_y[np.searchsorted(self.y, y, "right") - 1]))

    def least(self, threshold: float, relative: bool) -> float:
        """The least effect among the pairs that are not rejected."""
        first = np.searchsorted(-self.against_y, self.against_x - threshold, "right")
        possible = first < len(self.y)
        x, y = self.x[possible], self.y[first[possible]]
        with np.errstate(all="ignore"):
            effect = np.where(np.isinf(x), y / abs(x) - np.sign(x), (y - x) / abs(x)) if relative else y - x
        return float(np.min(np.where(np.isnan(effect), -np.inf, effect)))


@dataclass(frozen=True)
class QuantileComparison:
    """The treatment's `quantile` minus the control's. Unknown is NaN and unbounded is ±inf."""

    control: Histogram
    treatment: Histogram
    quantile: float
    price: float = 0.0  # Added to ln e, to pay for the choice of weights in `_balance`.

    def __post_init__(self) -> None:
        require_between("quantile", self.quantile, 0, 1)

    @classmethod
    def of(
        cls, control: Sequence[Histogram], treatment: Sequence[Histogram], weights: ArrayLike, quantile: float
    ) -> Self:
        """Build from each phase's histograms and its (control, treatment) assignment `weights`.

        Phases are weighted alike in both arms, so a ramp-up during a busy hour makes no false difference.
        Phases in which either arm has no weight are left out.
        """
        weights = floats(weights)
        if not weights.shape == (len(control), 2) == (len(treatment), 2) or not np.all(weights >= 0):
            raise ValueError("give each phase two histograms and two weights of 0 or more")
        shared = np.flatnonzero((weights > 0).all(1)).tolist()
        if not shared:
            return cls(Histogram(), Histogram(), quantile)
        arms = [control[k] for k in shared], [treatment[k] for k in shared]
        counts = np.array([[part.n for part in arm] for arm in arms]).T
        unit_weights, price = _balance(weights[shared], counts)
        return cls(
            Histogram.pooled(arms[0], unit_weights[:, 0]),
            Histogram.pooled(arms[1], unit_weights[:, 1]),
            quantile,
            price,
        )

    @cached_property
    def quantiles(self) -> tuple[float, float]:
        """The control's and the treatment's sample quantiles."""
        return float(self.control.quantile(self.quantile)), float(self.treatment.quantile(self.quantile))

    @property
    def estimate(self) -> float:
        return self.quantiles[1] - self.quantiles[0]

    @property
    def lift(self) -> float:
        """The estimate relative to the size of the control's quantile."""
        return self.estimate / abs(self.quantiles[0]) if self.quantiles[0] else np.nan

    @cached_property
    def _higher(self) -> _Side:
        return _Side.of(self.control, self.treatment, self.quantile, self.price)

    @cached_property
    def _lower(self) -> _Side:
        return _Side.of(-self.control, -self.treatment, 1 - self.quantile, self.price)

    def p_value(self, null: float = 0.0, side: int = 1, relative: bool = False) -> float:
        """min(1, 1/e) at this look, for a difference (or lift) above (`side` 1) or below (−1) `null`."""
        if np.isnan(self.estimate):
            return 1.0
        log_e = (self._higher if side > 0 else self._lower).log_e(side * null, relative)
        return float(np.exp(-max(log_e, 0)))

    def interval(self, level: float, relative: bool = False) -> tuple[float, float]:
        """The differences (or lifts) that neither side rejects at `level`, ends included."""
        threshold = -float(np.log(require_between("level", level, 0, 1)))
        if np.isnan(self.lift if relative else self.estimate):
            return np.nan, np.nan
        return self._higher.least(threshold, relative), 0.0 - self._lower.least(threshold, relative)
