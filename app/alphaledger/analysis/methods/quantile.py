"""Quantile metrics, from histograms."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import Evidence, LookInput, Method, evidence_of
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.comparison import MIN_UNITS
from alphaledger.stats.quantiles import QuantileComparison


@dataclass(frozen=True)
class QuantileMethod(Method):
    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        return cls()

    def weigh(self, inputs: LookInput, counts: Mask, last: Mask) -> tuple[Self, Evidence]:
        setup, grid, sums = inputs.setup, inputs.grid, inputs.sums
        comparisons = [
            QuantileComparison.of(
                sums.histograms_of(metric, 0),
                sums.histograms_of(metric, variant),
                setup.weights[:, [0, variant]],
                setup.design.metrics[metric].quantile or 0,
            )
            for metric, variant in zip(grid.metric, grid.treatment, strict=True)
        ]
        tests = zip(comparisons, grid.null.T, grid.side.T, grid.relative.T, strict=True)
        p = [list(map(each.p_value, nulls, sides, relative)) for each, nulls, sides, relative in tests]

        def intervals(level: Array) -> Array:
            pairs = zip(comparisons, level, strict=True)
            return np.stack([[c.interval(at), c.interval(at, relative=True)] for c, at in pairs], axis=-1)

        return self, evidence_of(
            grid,
            means=np.transpose([comparison.quantiles for comparison in comparisons]),
            estimate=np.array([comparison.estimate for comparison in comparisons]),
            ready=np.array([min(c.control.n, c.treatment.n) >= MIN_UNITS for c in comparisons]),
            p=np.transpose(p),
            at=intervals,
            moving=inputs.moving,
        )
