"""What a method is given at a look, and what it tells."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.post import Post
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Sums
from alphaledger.stats.arrays import Array, Mask

# A claim is withdrawn when the estimate leaves the running interval at this level. Were that the claim's
# own level, a higher one would narrow the interval and so remove wins.
DRIFT_LEVEL = 0.02


@dataclass(frozen=True)
class Panel:
    """The comparisons that one method judges, at one look. Arrays run over those comparisons."""

    setup: Setup
    grid: Grid
    sums: Sums
    time: Array  # Of the metric's latest post.
    share: Array  # Of the plan.
    reached: Mask  # The plan has ended.
    ended: Mask  # An earlier look was the last.
    watched: Mask  # Harm counts.
    trusted: Mask
    early: Mask  # The least run is not over.
    moving: bool  # Units' values may change from look to look.
    post: Post | None = None

    def only(self, grid: Grid) -> "Panel":
        if len(grid.index) == len(self.grid.index):
            return self
        arrays: dict[str, Any] = {
            name: held[grid.index] for name, held in vars(self).items() if isinstance(held, np.ndarray)
        }
        return replace(self, grid=grid, **arrays)


@dataclass(frozen=True)
class Evidence:
    """This look alone, for comparisons along the last axis. Unknown is NaN and unbounded is infinite."""

    means: Array  # (arm, comparison)
    estimate: Array
    error: Array
    saved: Array  # The share of the traffic that covariates save.
    ready: Mask  # There is enough data to judge.
    p: Array  # (test, comparison)
    # From levels shaped (test, comparison) to ends shaped (absolute or relative, low or high, comparison).
    intervals: Callable[[Array], Array]
    # The absolute ends at `DRIFT_LEVEL`.
    steady: Callable[[], Array]
    # For the outlook: the z of a primary's win or of a margin, and the z that it needs at the end, by when
    # its information will have grown by the given factor.
    forecast: Callable[[Array], Array]
    moving: Mask  # The target changes from look to look, so earlier looks say nothing about it.

    @staticmethod
    def gathered(parts: list[tuple[NDArray[np.intp], "Evidence"]]) -> "Evidence":
        """One for all comparisons, from those of some, each with their indices."""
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
    """A frozen dataclass of what the method remembers between looks. It is stored field by field."""

    @classmethod
    @abstractmethod
    def start(cls, setup: Setup, grid: Grid) -> Self: ...

    @abstractmethod
    def weigh(self, panel: Panel, counts: Mask, last: Mask) -> tuple[Self, Evidence]:
        """`counts` says where this look may give a win or clear a margin."""

    def last_look(self, panel: Panel) -> Mask:
        """Where this look uses the method up."""
        return np.asarray(panel.reached & panel.trusted & ~panel.ended)
