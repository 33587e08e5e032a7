"""The `last_look` method, for restated totals: one test at the end, and a mixture before it.

Spending needs the correlation between looks, which is unknown once earlier units' values can change.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import LookInput
from alphaledger.analysis.methods.mixture import prior_information
from alphaledger.analysis.methods.normal import Boundaries, InformationSoFar, NormalMethod
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask, divide
from alphaledger.stats.boundaries.boundary import WATCH_SHARE, Divided, SingleLook
from alphaledger.stats.boundaries.mixture import PLAN_SHARE, Mixture
from alphaledger.stats.comparison import Comparison


def _prior(setup: Setup, grid: Grid, seen: InformationSoFar, share: Array) -> Array:
    """Return the mixture's prior information, projected from traffic if the plan is a duration.

    The projection does not use the effect.
    """
    expected = divide(seen.information, share) * bool(setup.ends)
    return np.where(expected > 0, PLAN_SHARE * expected, prior_information(setup, grid))


@dataclass(frozen=True)
class LastLookMethod(NormalMethod):
    peeked: Mask  # An earlier look could have given a win.
    watched: Mask  # An earlier look could have shown harm.
    prior: Array  # The mixture's prior information; 0 until the first look that could give a win.

    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        none, never = np.zeros(len(grid.index)), np.zeros(len(grid.index), bool)
        return cls(InformationSoFar.nothing(grid), never, never, none)

    def boundaries(
        self, inputs: LookInput, now: Comparison, seen: InformationSoFar, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]:
        test = SingleLook(last & counts)
        prior = np.where(self.prior > 0, self.prior, _prior(inputs.setup, inputs.grid, seen, inputs.share))
        mixture = Mixture(seen.information / prior)
        before = ~last & ~inputs.ended
        method = replace(
            self,
            peeked=self.peeked | (counts & before),
            watched=self.watched | (now.ready & inputs.watched & before),
            prior=np.where(counts, prior, self.prior),
        )
        win = Divided(test, mixture, test.takes & ~self.peeked)
        return method, Boundaries(win, test, test.takes & ~self.watched)

    @classmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        return np.asarray(-ndtri(levels * (1 - WATCH_SHARE)))

    @classmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        first = counts.argmax()
        x = information / information[first] * shares[first] / PLAN_SHARE
        before = Mixture(x * counts).critical(level * WATCH_SHARE)
        last = level * (1 - WATCH_SHARE * counts[:-1].any())
        return np.append(before[:-1], min(before[-1], -ndtri(last)))
