"""The base of the methods that rest on the central limit theorem, which differ only in their boundaries."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.grid import BETTER, CLEARED, IS_MARGIN, WORSE, Grid
from alphaledger.analysis.methods.evidence import DRIFT_LEVEL, Evidence, LookInput, Method
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.randomized import compared
from alphaledger.analysis.totals.sums import Sums
from alphaledger.stats.arrays import Array, Mask, divide, floats
from alphaledger.stats.boundaries.boundary import Boundary, Divided, Student
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, FEW_PRIOR_INFORMATION, Mixture
from alphaledger.stats.comparison import ENDS, FEW_UNITS, MIN_UNITS, Comparison

SMALL_PLAN = 400  # Units.


def comparisons(sums: Sums, grid: Grid) -> Comparison:
    return compared(sums, grid.arms, grid.metric, grid.binary)


def watch(information: Array, few: Mask) -> Mixture:
    """Return the mixture boundary that monitors for harm from the first units on."""
    return Mixture(information / np.where(few, FEW_PRIOR_INFORMATION, DEFAULT_PRIOR_INFORMATION))


@dataclass(frozen=True)
class InformationSoFar:
    """The information and variance that earlier looks observed."""

    first_spread: Array  # The variance per unit at the first look.
    information: Array  # See `after`. It is 0 until the first look.
    variance_gaps: Array  # Sums over the looks; see `event`.
    mean_gaps: Array
    first_units: Array  # The smaller arm's, when both first had any.

    @classmethod
    def nothing(cls, grid: Grid) -> Self:
        return cls(*np.zeros((5, len(grid.index))))

    def few(self, setup: Setup, now: Comparison) -> Mask:
        """Mark small experiments: clustered, planned small, or begun with only a few units in an arm."""
        if setup.design.columns.cluster or setup.target:
            small = bool(setup.design.columns.cluster) or (setup.target or 0) <= SMALL_PLAN
            return np.full(len(self.first_units), small)
        first = np.where(self.first_units > 0, self.first_units, now.units.min(axis=0))
        return np.asarray((first >= FEW_UNITS) & (first < MIN_UNITS))

    def after(self, inputs: LookInput, now: Comparison, looks: Mask) -> "InformationSoFar":
        """Add a look. Restated totals can gain variance without units, which also counts as information.

        The mean of a cluster gets more precise as it gains rows, so there a fall in variance counts too.
        """
        spread = np.where(looks, now.variance * now.information, 0.0)
        first = np.where(self.first_spread > 0, self.first_spread, spread)
        information = now.information * looks
        if inputs.moving:
            change = np.where(first > 0, divide(spread, first), 1)
            change = np.maximum(change, divide(1, change)) if inputs.setup.design.columns.cluster else change
            information = np.maximum(self.information, information * change)
        weight = np.sqrt(now.information) * looks
        return InformationSoFar(
            first,
            np.where(looks, information, self.information),
            self.variance_gaps + weight * np.sign(now.estimate) * now.variance_gap,
            self.mean_gaps + weight * np.abs(now.estimate),
            np.where(self.first_units > 0, self.first_units, now.units.min(axis=0)),
        )

    def event(self, grid: Grid, now: Comparison) -> Array:
        """Estimate the size of a rare event, such as a score that drops from 100 to 50.

        Harm may be more bad events, or fewer good ones, which a small control may then lack.
        Each event adds its size to the mean and its square to the variance, so the size is the gap
        between the arms' variances over that between their means. A treatment may also change the variance
        alone, so the size is limited to twice the mean: enough for a drop to 0 or to the opposite sign.
        """
        size = np.abs(divide(self.variance_gaps, self.mean_gaps))
        return np.where(grid.has_margin, np.minimum(size, 2 * np.abs(np.nan_to_num(now.means[0]))), 0.0)


@dataclass(frozen=True)
class Boundaries:
    win: Boundary
    # The boundary that shares the harm level with `watch`; None if `win` detects harm as early as that does.
    harm: Boundary | None
    whole_level: Mask | bool = False  # This is the only look, so no level is set aside for `watch`.


@dataclass(frozen=True)
class NormalMethod(Method):
    observed: InformationSoFar

    @abstractmethod
    def boundaries(
        self, inputs: LookInput, now: Comparison, seen: InformationSoFar, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]: ...

    @classmethod
    @abstractmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        """Return the critical z at the end of the plan, if the information is then `information`."""

    @classmethod
    @abstractmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        """Return, for the planner, one comparison's critical z at each of these shares of the plan."""

    def weigh(self, inputs: LookInput, counts: Mask, last: Mask) -> tuple[Self, Evidence]:
        grid, now = inputs.grid, comparisons(inputs.sums, inputs.grid)
        few = self.observed.few(inputs.setup, now)
        ready = now.ready_with(few)
        seen = self.observed.after(inputs, now, ready & inputs.watched)
        method, found = self.boundaries(inputs, now, seen, counts & ready, last)
        win, harm = found.win, found.win
        if found.harm is not None and not grid.secondary.all():
            # A secondary is tested for a difference either way, so both its sides have the same boundary.
            harm = Divided(found.harm, watch(seen.information, few), found.whole_level | grid.secondary)
        if few.any():
            win, harm = Student(win, now.freedom(few)), Student(harm, now.freedom(few))
        if grid.has_margin.any():
            now = now.with_events(seen.event(grid, now))
        z = np.where(ready, grid.side * now.z(grid.null, grid.relative, IS_MARGIN), 0.0)
        p = win.p_value(z)
        if harm is not win:
            p[WORSE] = harm.p_value(z[WORSE])

        def by_end(win_level: Array | float, harm_level: Array | float) -> Array:
            critical = win.critical(win_level)
            same = harm is win and np.array_equal(win_level, harm_level)
            return grid.by_end(critical, critical if same else harm.critical(harm_level))

        def intervals(levels: Array) -> Array:
            criticals = by_end(levels[BETTER], levels[WORSE])
            bounded = ready & np.isfinite(criticals)
            criticals = np.where(bounded, criticals, 1.0)
            ends = now.interval(criticals), now.lift_interval(criticals)
            return floats(np.where(bounded, ends, ENDS * np.inf))

        def steady() -> Array:
            if grid.secondary.all():  # Secondaries' intervals are not intersected across looks.
                return floats(ENDS * np.full(len(ready), np.inf))
            criticals = by_end(DRIFT_LEVEL, DRIFT_LEVEL)
            bounded = ready & np.isfinite(criticals)
            ends = now.estimate + ENDS * now.reach(np.where(bounded, criticals, 1.0))
            return floats(np.where(bounded, ends, ENDS * np.inf))

        def forecast(growth: Array) -> Array:
            levels = np.where(grid.primary, grid.levels[BETTER], grid.levels[CLEARED])
            final = self.final_critical(inputs.setup, grid, levels, np.maximum(seen.information, 1) * growth)
            return np.array([np.where(grid.primary, z[BETTER], z[CLEARED]), final])

        evidence = Evidence(
            means=now.means,
            estimate=np.where(now.defined & (now.information > 0), now.estimate, np.nan),
            error=np.where(ready, np.sqrt(now.variance), np.nan),
            saved=now.saved,
            ready=ready,
            p=p,
            intervals=intervals,
            steady=steady,
            forecast=forecast,
            moving=np.full(len(ready), inputs.moving),
        )
        return replace(method, observed=seen), evidence
