"""The `spending` method: Lan-DeMets alpha spending over a plan in units or in days."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from alphaledger.analysis.grid import BETTER, CLEARED, WORSE, Grid
from alphaledger.analysis.methods.evidence import LookInput
from alphaledger.analysis.methods.normal import Boundaries, InformationSoFar, NormalMethod
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.boundary import WATCH_SHARE
from alphaledger.stats.boundaries.spending import LOOK_STEP, Spending
from alphaledger.stats.comparison import Comparison


@dataclass(frozen=True)
class SpendingMethod(NormalMethod):
    boundary: Spending  # Without the last look, which a correction may take again.
    alone: Mask  # The final look was the only one.

    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        levels = grid.levels[BETTER], grid.levels[WORSE] * (1 - WATCH_SHARE), grid.levels[CLEARED]
        boundary = Spending.start(np.stack(levels, axis=1))
        return cls(InformationSoFar.nothing(grid), boundary, np.zeros(len(grid.index), bool))

    def boundaries(
        self, inputs: LookInput, now: Comparison, seen: InformationSoFar, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]:
        share = inputs.share
        if inputs.setup.target:
            # A ramp brings less information than its units suggest, and an evener split than planned more.
            share = np.minimum(share, now.information / (inputs.setup.target * inputs.grid.information_share))
        # Keep some of the level for the last look, which may wait for the minimum duration or a phase.
        share = np.minimum(share, 1 - LOOK_STEP)
        variance = now.information**2 * now.variance
        kept = self.boundary.look(share, variance, counts & ~last)
        boundary = self.boundary.look(share, variance, counts, last) if last.any() else kept
        alone = last & counts & (self.alone | (self.observed.information == 0))
        return replace(self, boundary=kept, alone=self.alone | alone), Boundaries(boundary, boundary, alone)

    @classmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        return Spending.last_critical(levels)

    @classmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        known = (information / max(information[-1], 1e-300)).round(9)
        return np.array(_criticals(level, *(tuple(each.tolist()) for each in (shares, known, counts))))


@lru_cache(maxsize=64)
def _criticals(
    level: float, shares: tuple[float, ...], information: tuple[float, ...], counts: tuple[bool, ...]
) -> tuple[float, ...]:
    """Cached, since the planner tries many sizes and the boundary is the same for all."""
    boundary, criticals = Spending.start([[level]], ladder=np.empty(0)), []
    for share, known, looks in zip(shares, information, counts, strict=True):
        boundary = boundary.look(np.array([share]), np.array([known]), looks, last=share >= 1)
        criticals.append(float(boundary.criticals[0, 0]))
    return tuple(criticals)
