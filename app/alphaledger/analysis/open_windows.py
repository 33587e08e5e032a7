"""The watch for harm over all units so far, whether or not their windows have closed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.grid import WORSE, Grid
from alphaledger.analysis.methods.evidence import Panel
from alphaledger.analysis.methods.normal import Observed, comparisons, watch
from alphaledger.analysis.methods.quantile import QuantileMethod
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.divided import WATCH_SHARE
from alphaledger.stats.student import Student


@dataclass(frozen=True)
class OpenWatch:
    """Values so far are not the final ones, so only the latest look is judged, and it gives no interval."""

    observed: Observed
    estimate: Array
    p: Array  # Of harm, allowing for the watch's share of the level.

    @classmethod
    def start(cls, grid: Grid) -> Self:
        return cls(Observed.nothing(grid), np.full(len(grid.index), np.nan), np.ones(len(grid.index)))

    def after(self, panel: Panel, has_open: Mask) -> "OpenWatch":
        """`panel` holds every comparison, and the sums of open and closed windows together."""
        grid, now = panel.grid, comparisons(panel.sums, panel.grid)
        looks = has_open & panel.watched & ~grid.secondary
        few = self.observed.few(panel.setup, now)
        ready = now.ready_with(few)
        observed = self.observed.after(panel, now, looks & ready)
        z = np.where(ready, grid.side[WORSE] * now.z(), 0.0)
        p = Student(watch(observed.information, few), now.freedom(few)).p_value(z)
        estimate = np.where(now.defined & (now.information > 0), now.estimate, np.nan)
        if quantiles := panel.setup.panels.get("quantile"):
            _, evidence = QuantileMethod().weigh(replace(panel, grid=quantiles), looks, looks)
            p[quantiles.index] = np.where(evidence.ready, evidence.p[WORSE], 1)
            estimate[quantiles.index] = evidence.estimate
        return OpenWatch(observed, estimate, np.where(looks, np.minimum(p / WATCH_SHARE, 1), 1))
