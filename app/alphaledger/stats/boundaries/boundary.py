"""What every boundary offers, and the boundaries that are built from others."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from alphaledger.stats.arrays import Array, Mask, floats

# The share of the level for early monitoring. Against having the whole level, the final test then needs
# 4 to 7% more units, and the monitoring boundary at most 50% more.
WATCH_SHARE = 0.2


class Boundary(Protocol):
    """A boundary at one look, for any number of comparisons along the last axis."""

    def critical(self, level: ArrayLike) -> Array:
        """Return the z that rejects at this level, or infinity if this look cannot reject."""

    def p_value(self, z: ArrayLike) -> Array:
        """Return the smallest level at which this z rejects."""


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


@dataclass(frozen=True)
class Student:
    """Wrap a boundary, replacing each critical z by the t with the same tail area (Pocock, 1977).

    With infinite `freedom` it is the boundary itself. It assumes that the arms' means are nearly normal,
    or that the arms are balanced, which cancels skew.
    """

    boundary: Boundary
    freedom: Array

    def critical(self, level: ArrayLike) -> Array:
        z = self.boundary.critical(level)
        tail = ndtr(-z)
        t = np.where(tail > 1e-60, -stdtrit(np.minimum(self.freedom, 1e9), np.maximum(tail, 1e-60)), np.inf)
        return np.where(np.isfinite(self.freedom), t, z)

    def p_value(self, z: ArrayLike) -> Array:
        tail = np.clip(stdtr(np.minimum(self.freedom, 1e9), -floats(z)), 1e-300, 1 - 1e-15)
        return self.boundary.p_value(np.where(np.isfinite(self.freedom), -ndtri(tail), z))
