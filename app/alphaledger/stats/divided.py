"""One level divided between two boundaries, and the boundary of a single look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from alphaledger.stats.arrays import Array, Mask, floats
from alphaledger.stats.boundary import Boundary

# The share of the level for early monitoring. Against having the whole level, the final test then needs
# 4 to 7% more units, and the monitoring boundary at most 50% more.
WATCH_SHARE = 0.2


@dataclass(frozen=True)
class SingleLook:
    """The fixed-horizon z-test. It can reject only where `takes` marks this as its one look."""

    takes: Mask

    def critical(self, level: ArrayLike) -> Array:
        return np.where(self.takes, -ndtri(level), np.inf)

    def p_value(self, z: ArrayLike) -> Array:
        return np.where(self.takes, ndtr(-floats(z)), 1.0)


@dataclass(frozen=True)
class Divided:
    """Split a level between a `main` boundary and a `watch` boundary that monitors from the start.

    p = min(p_main/0.8, p_watch/0.2), which by Bonferroni's inequality holds under any correlation. Where
    `alone` is set, there was no earlier look, so `main` gets the whole level.
    """

    main: Boundary
    watch: Boundary
    alone: Mask | bool = False

    def critical(self, level: ArrayLike) -> Array:
        main = self.main.critical(floats(level) * np.where(self.alone, 1, 1 - WATCH_SHARE))
        return np.where(self.alone, main, np.minimum(main, self.watch.critical(floats(level) * WATCH_SHARE)))

    def p_value(self, z: ArrayLike) -> Array:
        main = self.main.p_value(z)
        either = np.minimum(main / (1 - WATCH_SHARE), self.watch.p_value(z) / WATCH_SHARE)
        return np.where(self.alone, main, np.minimum(either, 1))
