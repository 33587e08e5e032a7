"""Array types, and division that says what an empty denominator gives."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]


def floats(values: ArrayLike) -> Array:
    return np.asarray(values, dtype=np.float64)


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """Return the quotient, or 0 where the denominator is 0."""
    below = floats(denominator)
    return floats(numerator) / np.where(below == 0, np.inf, below)
