"""One level divided between two boundaries, and the boundary of a single look."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from alphaledger.stats.arrays import Array, Mask, floats
from alphaledger.stats.boundary import Boundary

# A fifth costs a test at the end 4 to 7% more units, and a watch from the start at most half as many again.
WATCH_SHARE = 0.2


@dataclass(frozen=True)
class SingleLook:
    """The fixed-horizon z-test, where this is the look that it `takes`."""

    takes: Mask

    def critical(self, level: ArrayLike) -> Array:
        return np.where(self.takes, -ndtri(level), np.inf)

    def p_value(self, z: ArrayLike) -> Array:
        return np.where(self.takes, ndtr(-floats(z)), 1.0)


@dataclass(frozen=True)
class Divided:
    """p = min(p_main/0.8, p_watch/0.2), which by Bonferroni's inequality holds under any correlation.

    Where `main` is `alone`, because no look has come before, it has the whole level.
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
