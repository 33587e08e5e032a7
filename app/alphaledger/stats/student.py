"""A boundary for few units, whose variance is itself uncertain."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from alphaledger.stats.arrays import Array, floats
from alphaledger.stats.boundary import Boundary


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
