"""How many units a design needs, under its own boundary."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.grid import BETTER, CLEARED
from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.methods.normal import NormalMethod
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_COUNT
from alphaledger.schemas.metric import Metric
from alphaledger.schemas.plan import Plan, PlanRequest, PowerPoint
from alphaledger.stats.arrays import Array, divide
from alphaledger.stats.comparison import compare
from alphaledger.stats.exact import ExactComparison, exact_sums
from alphaledger.stats.moments import Moments
from alphaledger.stats.power import crossing_chance
from alphaledger.stats.roots import crossing

CURVE = 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.25, 1.5, 2.0


@dataclass(frozen=True)
class _Scenario:
    """One test of one comparison, on data that turns out as expected. Arrays run over the variants."""

    setup: Setup
    metric: Metric
    at: int  # The comparison's place in the grid.
    test: int
    means: Array
    variances: Array
    fractions: Array  # Of the units, at each look.

    @property
    def level(self) -> float:
        return float(self.setup.grid.levels[self.test, self.at])

    @property
    def gap(self) -> float:
        """How far the true effect lies beyond the null."""
        grid, here = self.setup.grid, (self.test, self.at)
        null = grid.null[here] * (abs(self.means[0]) if grid.relative[here] else 1)
        return float(grid.side[here] * (self.means[1] - self.means[0] - null))

    @property
    def deviation(self) -> float:
        """The standard deviation of what is tested, with one unit in all."""
        grid, here = self.setup.grid, (self.test, self.at)
        scale = 1 + grid.null[here] * np.sign(self.means[0]) * grid.relative[here]
        arms = grid.arms[:, self.at]
        return math.sqrt((self.variances[arms] * [scale**2, 1] / self.setup.weights[0, arms]).sum())

    def power(self, units: float) -> float:
        sizes = units * self.fractions
        moments = Moments.summarized(sizes[:, None] * self.setup.weights[0], self.means, self.variances)
        shortfall = self._exact(moments) if self.setup.method == "exact" else self._normal(moments)
        return crossing_chance(shortfall * np.sqrt(sizes) / self.deviation, self.fractions)

    def _normal(self, moments: Moments) -> Array:
        """By how much the expected estimate falls short of the boundary, at each look."""
        grid, here = self.setup.grid, (self.test, self.at)
        looks = np.arange(len(self.fractions))[None, None]
        comparison = compare(moments[looks, grid.arms[:, self.at, None, None]], grid.binary[self.at])
        z = grid.side[here] * comparison.z(grid.null[here], grid.relative[here], self.test == CLEARED)
        method = METHODS[self.setup.method or "mixture"]
        assert issubclass(method, NormalMethod)
        counts = np.ones(len(self.fractions), dtype=bool)
        critical = method.criticals(self.setup, self.level, self.fractions, comparison.information, counts)
        return np.where(comparison.ready & (z > 0), divide(critical * self.gap, z) - self.gap, np.inf)

    def _exact(self, moments: Moments) -> Array:
        grid, here, weights = self.setup.grid, (self.test, self.at), self.setup.weights[0]
        batch, span = moments[0], np.array(self.metric.span)
        opening = exact_sums(batch, Moments.empty(batch.n.shape), weights, span)
        later = exact_sums(batch, batch, weights, span)
        sums = opening + later * np.arange(len(self.fractions))[:, None, None, None]
        ends = ExactComparison.of(sums, weights, span).interval(self.level, bool(grid.relative[here]))
        end = ends[int(grid.side[here] < 0)][:, grid.arms[1, self.at] - 1]
        scale = abs(self.means[0]) if grid.relative[here] else 1
        return np.asarray(np.nan_to_num(grid.side[here] * (grid.null[here] - end) * scale, nan=np.inf))


def plan(setup: Setup, request: PlanRequest) -> Plan:
    """The units at which the boundary is crossed, at some look, with the requested power."""
    scenario = _scenario(setup, request)
    root = float((ndtri(request.power) - ndtri(scenario.level)) * scenario.deviation) / scenario.gap
    if not abs(root) < math.sqrt(LARGEST_COUNT) / 10:
        raise Invalid("no realistic number of units could detect so small an effect")
    least = math.log(max(root**2 / 4, 2))
    found = crossing(lambda x: np.array(scenario.power(math.exp(x)) - request.power), least, least + 16)
    units = math.ceil(math.exp(found))
    return Plan(
        alpha=setup.terms.level,
        method=setup.method or "mixture",
        units=units,
        power=scenario.power(units),
        days=math.ceil(units / request.units_per_day) if request.units_per_day else None,
        fixed_horizon_units=math.ceil(root**2),
        curve=[PowerPoint(units=n, power=scenario.power(n)) for n in (math.ceil(units * k) for k in CURVE)],
    )


def _scenario(setup: Setup, request: PlanRequest) -> _Scenario:
    """The first primary, or else the first margin, in the treatment with the least traffic."""
    if not setup.design.feeding.analysed:
        raise Invalid("an external experiment has no metrics to plan for")
    grid = setup.grid
    test, candidates = (BETTER, grid.primary) if grid.primary.any() else (CLEARED, grid.has_margin)
    index = grid.metric[candidates][0]
    at = int(np.where(grid.metric == index, grid.information_share, np.inf).argmin())
    metric, baseline = setup.design.metrics[index], request.baseline
    if metric.type == "quantile":
        raise Invalid(f'"{metric.name}" is a quantile, whose power does not follow from a mean and variance')
    means = np.full(len(setup.design.variants), baseline.mean)
    means[1:] += _effect(request, metric, needed=test == BETTER)
    if metric.span and not ((metric.span[0] < means) & (means < metric.span[1])).all():
        raise Invalid(f"baseline: with and without the effect, the mean must lie inside {list(metric.span)}")
    if metric.type == "proportion":
        variances = means * (1 - means)
        variances *= (baseline.variance or variances[0]) / variances[0] if metric.covariate else 1
    elif baseline.variance:
        variances = np.full(len(means), baseline.variance)
        if request.effect and request.effect.relative and baseline.variance > baseline.mean**2 > 0:
            # Skewed values rise k-fold by more events (k times the variance) or by larger ones (k² times).
            variances *= np.maximum(means / baseline.mean, 1) ** 1.5
    else:
        raise Invalid('baseline: give the "variance" of one unit\'s value')
    fractions = np.arange(1, request.looks + 1) / request.looks
    scenario = _Scenario(setup, metric, at, test, means, variances, fractions)
    if scenario.gap <= 0:
        raise Invalid(
            "effect: it must be above 0, and above any min_effect (a relative one needs a mean that isn't 0)"
        )
    return scenario


def _effect(request: PlanRequest, metric: Metric, needed: bool) -> float:
    effect = request.effect
    if effect is None and not needed:
        return 0.0
    if effect is None or (effect.relative is None) == (effect.absolute is None):
        raise Invalid('effect: give either "relative" or "absolute"')
    size = (effect.relative or 0) * abs(request.baseline.mean) + (effect.absolute or 0)
    if size < 0 and metric.better == "higher":
        raise Invalid(f'effect: higher is better for "{metric.name}", so plan for a rise')
    return metric.sign * abs(size)
