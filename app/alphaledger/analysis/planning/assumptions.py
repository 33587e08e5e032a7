"""The planner's model of one test: data that follows its baseline and an assumed effect exactly."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from alphaledger.analysis.grid import BETTER, CLEARED
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.methods.normal import NormalMethod
from alphaledger.analysis.planning.growth import Growth, Proportional
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.plan import Baseline
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.comparison import MIN_UNITS, compare
from alphaledger.stats.exact import ExactComparison, exact_sums
from alphaledger.stats.histogram import BUCKETS_PER_E, Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.quantiles import QuantileComparison

# The largest standard deviation of a quantile metric's logarithm. Wider values exceed a histogram's range.
WIDEST_SPREAD = 4.0
# The most buckets modelled near a quantile. Where there are more, they are too narrow for rounding to matter.
MOST_BUCKETS = 500


@dataclass(frozen=True)
class Looks:
    units: Array  # Over all variants, at each look.
    shares: Array  # The share of the plan that is complete.
    counts: Mask  # The minimum duration has passed.


@dataclass(frozen=True)
class Assumption(ABC):
    """A primary's win or a guardrail's margin, in the treatment with the least traffic."""

    metric: Metric
    at: int  # The comparison's place in the grid.
    level: float
    weights: Array  # The control's and the treatment's shares of all traffic.
    control: float  # Its mean, or its quantile.
    null: float  # What the improvement has to exceed: a minimum effect, or minus a margin.
    relative: bool  # The null is a share of the control's value.
    improvement: float  # In the metric's units.
    # By a test's units, how many units like the baseline's they are worth.
    worth: Growth = field(default=Proportional(), kw_only=True)

    @property
    def test(self) -> int:
        return CLEARED if self.metric.margin else BETTER

    @property
    def values(self) -> Array:
        return np.array([self.control, self.control + self.metric.sign * self.improvement])

    @property
    def gap(self) -> float:
        return self.improvement - self.null

    @property
    def deviation(self) -> float:
        """The standard error of the tested difference, at a total sample size of 1."""
        scale = 1 + self.metric.sign * self.null / self.control if self.relative else 1
        return math.sqrt((self.variances * [scale**2, 1] / self.weights).sum())

    @property
    def room(self) -> float:
        """The largest improvement that there could be."""
        return self.distance_to_bound(self.metric.sign)

    def distance_to_bound(self, direction: float) -> float:
        span = self.metric.span
        return abs(span[direction > 0] - self.control) if span else math.inf

    def improved(self, by: float) -> Self:
        return replace(self, improvement=by)

    def drift(self, units: Array) -> Array:
        """The expected z."""
        return np.asarray(self.gap * np.sqrt(self.worth.at(units)) / self.deviation)

    def thresholds(self, setup: Setup, looks: Looks) -> Array:
        """How many standard errors above its expectation the estimate has to be, at each look."""
        looks = replace(looks, units=self.worth.at(looks.units))
        short = np.where(looks.counts, self._shortfall(setup, looks), np.inf)
        return np.asarray(short * np.sqrt(looks.units) / self.deviation)

    @property
    @abstractmethod
    def variances(self) -> Array:
        """The variances of the control's and the treatment's estimates, with one unit each."""

    @abstractmethod
    def _shortfall(self, setup: Setup, looks: Looks) -> Array:
        """By how much the expected estimate falls short of the boundary."""

    @property
    def _scale(self) -> float:
        return abs(self.control) if self.relative else 1.0

    def _short_of(self, ends: Array) -> Array:
        """Return the shortfall from interval ends on the null's scale, shaped (low or high, look)."""
        end = self.metric.sign * ends[int(self.metric.sign < 0)] * self._scale
        return np.asarray(np.nan_to_num(self.null - end, nan=np.inf, posinf=np.inf))


@dataclass(frozen=True)
class MeanAssumption(Assumption):
    variance: float  # The control's.
    scales: bool = True  # The effect multiplies the values, rather than adding to them.

    @property
    def variances(self) -> Array:
        values = self.values
        if self.metric.type == "proportion":
            return np.asarray(values * (1 - values) * self.variance / (self.control * (1 - self.control)))
        is_total = self.metric.type == "mean" and self.metric.events and self.metric.events.is_total
        if self.scales and self.control and (is_total or self.variance > self.control**2):
            # A total rises k-fold by more events (k times the variance) or by larger ones (k² times).
            return np.asarray(self.variance * np.maximum(values / self.control, 1) ** 1.5)
        return np.full(2, self.variance)

    def _shortfall(self, setup: Setup, looks: Looks) -> Array:
        method = METHODS[setup.method or "mixture"]
        if not issubclass(method, NormalMethod):
            return self._exact(setup, looks)
        arms = Moments.summarized(
            (self.weights[:, None] * looks.units)[:, None],
            self.values[:, None, None],
            self.variances[:, None, None],
        )
        binary = setup.grid.binary[self.at] and not self.metric.covariate
        comparison, sign = compare(arms, binary), self.metric.sign
        z = sign * comparison.z(sign * self.null / self._scale, self.relative, self.test == CLEARED)
        critical = method.criticals(setup, self.level, looks.shares, comparison.information, looks.counts)
        return np.where(comparison.ready & (z > 0), divide(critical * self.gap, z) - self.gap, np.inf)

    def _exact(self, setup: Setup, looks: Looks) -> Array:
        weights, span, treatment = setup.weights[0], np.array(self.metric.span), setup.grid.treatment[self.at]
        treated = (np.arange(len(weights)) > 0).astype(int)
        first = looks.units[0]
        batch = Moments.summarized(first * weights, self.values[treated], self.variances[treated])
        opening = exact_sums(batch, Moments.empty(batch.n.shape), weights, span)
        later = exact_sums(batch, batch, weights, span)
        sums = opening + later * (looks.units / first - 1)[:, None, None, None]
        ends = ExactComparison.of(sums, weights, span).interval(self.level, self.relative)
        return self._short_of(np.array(ends)[..., treatment - 1])


@dataclass(frozen=True)
class QuantileAssumption(Assumption):
    """Near the quantile the values are taken to be log-normal, and the effect to scale them all."""

    spread: float  # The standard deviation of their logarithm.

    @property
    def _z(self) -> float:
        return float(ndtri(self.metric.quantile or 0))

    def distance_to_bound(self, direction: float) -> float:
        return min(super().distance_to_bound(direction), self.control * (1000 if direction > 0 else 0.999))

    @property
    def variances(self) -> Array:
        """q(1 − q)/f², with f the density at the quantile (Bahadur, 1966)."""
        share = self.metric.quantile or 0
        density = math.exp(-(self._z**2) / 2) / (math.sqrt(2 * math.pi) * self.spread * self.values)
        return np.asarray(share * (1 - share) / density**2)

    def _shortfall(self, setup: Setup, looks: Looks) -> Array:
        ends = np.full((2, len(looks.units)), np.nan)
        for look in np.flatnonzero(looks.counts & (looks.units * self.weights.min() >= MIN_UNITS)):
            control, treatment = map(self._histogram, self.values, looks.units[look] * self.weights)
            comparison = QuantileComparison(control, treatment, self.metric.quantile or 0)
            ends[:, look] = comparison.interval(self.level, self.relative)
        return self._short_of(ends)

    def _histogram(self, quantile: float, units: float) -> Histogram:
        """The service's own buckets near the quantile, and one for each tail, whose shape can't matter."""
        share = self.metric.quantile or 0
        reach = 12 * math.sqrt(share * (1 - share) / units)
        near = ndtri(np.clip([share - reach, share + reach], 1e-9, 1 - 1e-9))
        centre = math.log(quantile) - self.spread * self._z
        low, high = (centre + self.spread * near) * BUCKETS_PER_E
        step = max(math.ceil((high - low) / MOST_BUCKETS), 1)
        edges = (np.arange(math.floor(low) - 2, math.ceil(high) + 2, step) + 0.5) / BUCKETS_PER_E
        below = ndtr((edges - centre) / self.spread)
        below[0], below[-1] = 0, 1
        return Histogram(np.exp(edges[:-1]), np.exp(edges[1:]) * (1 - 1e-9), units * np.diff(below))


def assume(setup: Setup, index: int, baseline: Baseline, path: str) -> Assumption:
    """Build the assumption of no effect on a metric. `path` names its baseline in the request."""
    if setup.design.columns.cluster:
        raise Invalid(
            "with clusters, the size depends on how much the clusters differ. Plan with each cluster as one"
            " unit: name no cluster column, and give the mean and variance of the clusters' averages"
        )
    grid, metric = setup.grid, setup.design.metrics[index]
    at = int(np.where(grid.metric == index, grid.information_share, np.inf).argmin())
    here = CLEARED if metric.margin else BETTER, at
    of_kind = _quantile_and_spread if metric.type == "quantile" else _mean_and_variance
    try:
        control, width = of_kind(metric, baseline)
    except ValueError as fault:
        raise Invalid(str(fault), field=path) from None
    if metric.span and not metric.span[0] < control < metric.span[1]:
        raise Invalid(f'the value of "{metric.name}" must lie inside {list(metric.span)}', field=path)
    if (relative := bool(grid.relative[here])) and not control:
        raise Invalid("a relative margin or min_effect needs a mean that isn't 0", field=path)
    null = metric.sign * float(grid.null[here]) * (abs(control) if relative else 1)
    kind = QuantileAssumption if metric.type == "quantile" else MeanAssumption
    weights = setup.weights[0, grid.arms[:, at]]
    return kind(metric, at, float(grid.levels[here]), weights, control, null, relative, 0.0, width)


def _mean_and_variance(metric: Metric, baseline: Baseline) -> tuple[float, float]:
    if baseline.mean is None or baseline.quantiles:
        raise ValueError(f'"{metric.name}" is no quantile, so give its "mean", and no "quantiles"')
    if metric.type == "proportion" and not (metric.covariate and baseline.variance):
        return baseline.mean, baseline.mean * (1 - baseline.mean)
    if not baseline.variance:
        raise ValueError('give the "variance" of one unit\'s value')
    return baseline.mean, baseline.variance


def _quantile_and_spread(metric: Metric, baseline: Baseline) -> tuple[float, float]:
    """Fit a log-normal to the two nearest quantiles given, or else to the mean and variance."""
    z = float(ndtri(metric.quantile or 0))
    if baseline.quantiles:
        points = sorted((float(ndtri(share)), math.log(x)) for share, x in baseline.quantiles.items())
        if (np.diff(points, axis=0) <= 0).any():
            raise ValueError('the values of "quantiles" must rise with their shares')
        (near, value), (far, other) = sorted(points, key=lambda point: abs(point[0] - z))[:2]
        spread = (other - value) / (far - near)
        centre = value - spread * near
    elif baseline.mean and 1e-15 <= baseline.mean <= 1e15 and baseline.variance:
        spread = math.sqrt(math.log1p(baseline.variance / baseline.mean**2))
        centre = math.log(baseline.mean) - spread**2 / 2
    else:
        raise ValueError(
            f'"{metric.name}" is a quantile, so give two "quantiles" near it, such as'
            ' {"0.9": 700, "0.95": 900}; or a "mean" above 0 and a "variance"'
        )
    if not 1e-6 < spread < WIDEST_SPREAD:
        raise ValueError(f'the values of "{metric.name}" are too alike, or too far apart, to plan for')
    return math.exp(centre + spread * z), spread
