"""The `planned` method: it spends most of its level near the planned size, and never runs out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import LookInput
from alphaledger.analysis.methods.normal import Boundaries, InformationSoFar, NormalMethod
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.comparison import Comparison

# At this share of the plan the variance per unit counts as known. A rise by this factor is more than noise.
SETTLED, CLEAR_RISE = 0.4, 1.25


def _share(setup: Setup, grid: Grid, information: Array) -> Array:
    return information / ((setup.target or 0) * grid.information_share)


@dataclass(frozen=True)
class PlannedMethod(NormalMethod):
    settled_spread: Array  # The variance per unit; 0 until it is known.

    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        return cls(InformationSoFar.nothing(grid), np.zeros(len(grid.index)))

    def boundaries(
        self, inputs: LookInput, now: Comparison, seen: InformationSoFar, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]:
        t, known = _share(inputs.setup, inputs.grid, now.information), self.settled_spread
        # A late sale makes looks far less alike than their sizes suggest, just where the boundary is lowest.
        # So once the variance per unit is known, a clear rise in it moves t on as well.
        spread = now.variance * now.information
        settles = (known == 0) & now.ready & inputs.trusted & (t >= SETTLED)
        boundary = Planned(t * np.maximum(divide(spread, known) / CLEAR_RISE, 1))
        return replace(self, settled_spread=np.where(settles, spread, known)), Boundaries(boundary, boundary)

    @classmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        return Planned(_share(setup, grid, information)).critical(levels)

    @classmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        return Planned(shares * counts).critical(level)
