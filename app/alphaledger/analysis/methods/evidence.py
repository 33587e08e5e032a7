"""The interface of an analysis method: its input at a look, and the evidence that it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE, Grid
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.analysis.totals.sums import Sums
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.boundaries.mixture import PLAN_SHARE, Mixture

# A claim is withdrawn when the estimate leaves the running interval at this level. Were that the claim's
# own level, a higher one would narrow the interval and so remove wins.
DRIFT_LEVEL = 0.02


@dataclass(frozen=True)
class LookInput:
    """The comparisons that one method judges, at one look. Arrays run over those comparisons."""

    setup: Setup
    grid: Grid
    sums: Sums
    time: Array  # The time of the metric's latest batch.
    share: Array  # The share of the plan that is complete.
    reached: Mask  # The planned size or duration has been reached.
    ended: Mask  # An earlier look was the last.
    watched: Mask  # This look may detect harm.
    trusted: Mask  # The health checks allow a pass.
    early: Mask  # The minimum duration has not passed.
    moving: bool  # Units' values may change from look to look.
    batch: BatchStats | None = None

    def only(self, grid: Grid) -> "LookInput":
        if len(grid.index) == len(self.grid.index):
            return self
        arrays: dict[str, Any] = {
            name: held[grid.index] for name, held in vars(self).items() if isinstance(held, np.ndarray)
        }
        return replace(self, grid=grid, **arrays)


@dataclass(frozen=True)
class Evidence:
    """The evidence at one look, per comparison (last axis). Unknown is NaN and unbounded is infinite."""

    means: Array  # (arm, comparison)
    estimate: Array
    error: Array
    saved: Array  # The share of the traffic that covariates save.
    ready: Mask  # There is enough data to judge.
    p: Array  # (test, comparison)
    # From levels shaped (test, comparison) to ends shaped (absolute or relative, low or high, comparison).
    intervals: Callable[[Array], Array]
    # The interval for the difference at `DRIFT_LEVEL`, which is used to detect drift between looks.
    steady: Callable[[], Array]
    # For the outlook: the z of a primary's win or of a margin, and the z that it needs at the end, by when
    # its information will have grown by the given factor.
    forecast: Callable[[Array], Array]
    moving: Mask  # The target changes from look to look, so earlier looks say nothing about it.

    @staticmethod
    def gathered(parts: list[tuple[NDArray[np.intp], "Evidence"]]) -> "Evidence":
        """Combine the evidence of several methods, each given with the indices of its comparisons."""
        if len(parts) == 1:
            return parts[0][1]
        order = np.argsort(np.concatenate([at for at, _ in parts]))

        def each(find: Callable[[NDArray[np.intp], Evidence], Any]) -> Any:
            return np.concatenate([find(at, part) for at, part in parts], axis=-1)[..., order]

        return Evidence(
            means=each(lambda _, part: part.means),
            estimate=each(lambda _, part: part.estimate),
            error=each(lambda _, part: part.error),
            saved=each(lambda _, part: part.saved),
            ready=each(lambda _, part: part.ready),
            p=each(lambda _, part: part.p),
            intervals=lambda levels: each(lambda at, part: part.intervals(levels[:, at])),
            steady=lambda: each(lambda _, part: part.steady()),
            forecast=lambda growth: each(lambda at, part: part.forecast(growth[at])),
            moving=each(lambda _, part: part.moving),
        )


class Method(ABC):
    """An analysis method: a frozen dataclass of its state between looks, stored field by field."""

    @classmethod
    @abstractmethod
    def start(cls, setup: Setup, grid: Grid) -> Self: ...

    @abstractmethod
    def weigh(self, inputs: LookInput, counts: Mask, last: Mask) -> tuple[Self, Evidence]:
        """Return the new state and the evidence. `counts` marks where this look may pass a test."""

    def last_look(self, inputs: LookInput) -> Mask:
        """Mark the comparisons for which this is the plan's final look."""
        return np.asarray(inputs.reached & inputs.trusted & ~inputs.ended)


def evidence_of(
    grid: Grid,
    means: Array,
    estimate: Array,
    ready: Mask,
    p: Array,
    at: Callable[[Array], Array],
    moving: bool,
) -> Evidence:
    """Build evidence from `at`, which maps a level to the absolute and relative intervals."""
    found: dict[bytes, Array] = {}

    def both_ends(level: Array) -> Array:
        if level.tobytes() not in found:
            found[level.tobytes()] = at(level)
        return found[level.tobytes()]

    def forecast(_: Array) -> Array:
        """The interval is read as that of a mixture near its best, which gives a standard error."""
        level, test = grid.levels[BETTER], np.where(grid.primary, BETTER, CLEARED)[None]
        null, relative, side, tested = (
            np.take_along_axis(by_test, test, 0)[0]
            for by_test in (grid.null, grid.relative, grid.side, grid.levels)
        )
        low, high = both_ends(level)[0]
        mixture = Mixture(1 / PLAN_SHARE)
        gap = side * (estimate - null * np.where(relative, np.abs(means[0]), 1))
        return np.array([2 * mixture.critical(level) * divide(gap, high - low), mixture.critical(tested)])

    return Evidence(
        means=means,
        estimate=estimate,
        error=np.full(len(ready), np.nan),
        saved=np.full(len(ready), np.nan),
        ready=ready,
        p=p,
        intervals=lambda levels: grid.by_end(both_ends(levels[BETTER]), both_ends(levels[WORSE])),
        steady=lambda: both_ends(np.full(len(ready), DRIFT_LEVEL))[0],
        forecast=forecast,
        moving=np.full(len(ready), moving),
    )
