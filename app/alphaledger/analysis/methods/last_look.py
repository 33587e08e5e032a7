"""The `last_look` method, for restated totals: one test at the end, and a mixture before it.

Spending needs the correlation between looks, which is unknown once earlier units' values can change.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.grid import Grid
from alphaledger.analysis.methods.evidence import Panel
from alphaledger.analysis.methods.mixture import MixtureMethod, prior_information
from alphaledger.analysis.methods.normal import Boundaries, NormalMethod, Observed
from alphaledger.analysis.setup import Setup
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.comparison import Comparison
from alphaledger.stats.divided import WATCH_SHARE, Divided, SingleLook
from alphaledger.stats.mixture import Mixture


@dataclass(frozen=True)
class LastLookMethod(NormalMethod):
    ended_at: Array  # The time of the last look; 0 before it.
    peeked: Mask  # An earlier look could have given a win.
    watched: Mask  # An earlier look could have shown harm.

    @classmethod
    def start(cls, setup: Setup, grid: Grid) -> Self:
        return cls(Observed.nothing(grid), np.zeros(len(grid.index)), *np.zeros((2, len(grid.index)), bool))

    def last_look(self, panel: Panel) -> Mask:
        """A snapshot with the same time corrects the last look, and so takes its place."""
        corrected: Mask = panel.reached & panel.trusted & (panel.time == self.ended_at)
        return super().last_look(panel) | corrected

    def boundaries(
        self, panel: Panel, now: Comparison, seen: Observed, counts: Mask, last: Mask
    ) -> tuple[Self, Boundaries]:
        test = SingleLook(last & counts)
        mixture = Mixture(seen.information / prior_information(panel.setup, panel.grid))
        before = ~last & ~panel.ended
        method = replace(
            self,
            ended_at=np.where(last, panel.time, self.ended_at),
            peeked=self.peeked | (counts & before),
            watched=self.watched | (now.ready & panel.watched & before),
        )
        win = Divided(test, mixture, test.takes & ~self.peeked)
        return method, Boundaries(win, test, test.takes & ~self.watched)

    @classmethod
    def final_critical(cls, setup: Setup, grid: Grid, levels: Array, information: Array) -> Array:
        return np.asarray(-ndtri(levels * (1 - WATCH_SHARE)))

    @classmethod
    def criticals(cls, setup: Setup, level: float, shares: Array, information: Array, counts: Mask) -> Array:
        before = MixtureMethod.criticals(setup, level * WATCH_SHARE, shares, information, counts)
        last = level * (1 - WATCH_SHARE * counts[:-1].any())
        return np.append(before[:-1], min(before[-1], -ndtri(last)))
