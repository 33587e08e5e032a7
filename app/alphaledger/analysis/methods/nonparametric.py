"""Evidence from the methods that have an interval at each level, and no standard error."""

from collections.abc import Callable

import numpy as np

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE, Grid
from alphaledger.analysis.methods.evidence import DRIFT_LEVEL, Evidence
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.mixture import PLAN_SHARE, Mixture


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
