"""What a win or a margin has to survive besides chance: bias from links, and dilution by mixed units."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from alphaledger.analysis.claims import ABSOLUTE, RELATIVE
from alphaledger.analysis.grid import BETTER, CLEARED, WORSE, Grid
from alphaledger.analysis.health.split import undiluted_share
from alphaledger.analysis.methods.evidence import Evidence
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals import Totals
from alphaledger.stats.arrays import Array, divide

SMALLEST_LEVEL = 1e-12


@dataclass(frozen=True)
class Allowances:
    """Arrays run over the comparisons. The test for harm gets no allowance, which could hide some."""

    planned: Grid
    undiluted: float
    bias: Array  # The most that links may have moved the effect to the better side.
    noise: Array
    control: Array  # The size of the control's mean, wherever there is a bias or noise.

    @classmethod
    def of(cls, setup: Setup, totals: Totals) -> Self:
        grid, variants = setup.grid, setup.design.variants
        bias, noise, control = np.zeros((3, len(grid.index)))
        origins = totals.origins if totals.restated else None
        if origins and any(origin.link_bias for origin in origins):
            control = np.abs(np.nan_to_num(comparisons(totals.weighed, grid).means[0]))
            for at in grid.index:
                if found := origins[grid.metric[at]].link_bias.get(variants[grid.treatment[at]]):
                    bias[at] = found.high if grid.side[BETTER, at] > 0 else -found.low
                    noise[at] = found.noise
        return cls(grid, undiluted_share(totals), bias, noise, control)

    @property
    def grid(self) -> Grid:
        """The comparisons, with the nulls that this look has to reject."""
        grid = self.planned
        if self.undiluted == 1 and not self.control.any() and not self.bias.any():
            return grid
        shift = grid.side * self._shift(grid.levels)
        shift[WORSE] = 0
        null = grid.null.copy()
        null[CLEARED] *= self.undiluted
        return replace(grid, null=null + np.where(grid.relative, divide(shift, self.control), shift))

    def widened(self, evidence: Evidence) -> Evidence:
        """Return the evidence with intervals that agree with the test for a win."""
        if not (self.bias.any() or self.noise.any()):
            return evidence

        def intervals(levels: Array) -> Array:
            shift = self.planned.side[BETTER] * self._shift(levels[BETTER])
            ends, moved = evidence.intervals(levels).copy(), self.planned.by_end(shift, np.zeros_like(shift))
            ends[ABSOLUTE] -= moved
            ends[RELATIVE] -= divide(moved, self.control)
            return ends

        return replace(evidence, intervals=intervals)

    def _shift(self, levels: Array) -> Array:
        """The added noise counts √(2·log(1/level)) times, which is near a sequential critical value."""
        critical = np.sqrt(-2 * np.log(np.clip(levels, SMALLEST_LEVEL, 1)))
        return np.asarray(np.maximum(self.bias + critical * self.noise, 0))
