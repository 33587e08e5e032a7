"""The `mixture` method (mSPRT): it needs no planned size, and stays valid however long a test runs."""

from dataclasses import dataclass
from typing import Self

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import LookInput
from alphaledger.analysis.methods.normal import Boundaries, InformationSoFar, NormalMethod, watch
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.boundaries.boundary import Boundary, Divided
from alphaledger.stats.boundaries.mixture import (
    DEFAULT_PRIOR_INFORMATION,
    FEW_PRIOR_INFORMATION,
    PLAN_SHARE,
    Mixture,
)
from alphaledger.stats.comparison import Comparison


def prior_information(setup: Setup, grid: Grid) -> Array | float:
    if setup.design.columns.cluster:  # A plan counts rows, and information counts clusters.
        return FEW_PRIOR_INFORMATION
    return PLAN_SHARE * setup.target * grid.information_share if setup.target else setup.prior_information


@dataclass(frozen=True)
class MixtureMethod(NormalMethod):
    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        return cls(InformationSoFar.nothing(grid))

    def boundaries(
        self, inputs: LookInput, now: Comparison, seen: InformationSoFar, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]:
        setup = inputs.setup
        mixture: Boundary = Mixture(seen.information / prior_information(setup, inputs.grid))
        if not (setup.target or setup.design.columns.cluster) and (few := seen.few(setup, now)).any():
            # It may stay small or go on to millions, and no one prior suits both.
            mixture = Divided(mixture, watch(seen.information, few), ~few)
        quick = not setup.target and setup.prior_information <= DEFAULT_PRIOR_INFORMATION
        return self, Boundaries(mixture, None if quick else mixture)

    @classmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        return Mixture(information / prior_information(setup, grid)).critical(levels)

    @classmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        x = shares / PLAN_SHARE if setup.target else information / setup.prior_information
        return Mixture(x * counts).critical(level)
