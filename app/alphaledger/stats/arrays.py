"""Array types, checks on arguments, and division that says what an empty denominator gives."""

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


def require_between(name: str, values: ArrayLike, low: float = 0, high: float = np.inf) -> Array:
    """`values` as floats, or a ValueError unless all lie strictly between `low` and `high`."""
    values = floats(values)
    if not ((values > low) & (values < high)).all():
        raise ValueError(f"{name} must be above {low:g} and below {high:g}")
    return values


def require_not_negative(name: str, values: ArrayLike) -> Array:
    """`values` as floats, or a ValueError if any is below 0."""
    values = floats(values)
    if (values < 0).any():
        raise ValueError(f"{name} must be 0 or more")
    return values


def probabilities(weights: ArrayLike) -> Array:
    """`weights` scaled to sum to 1 along their last axis."""
    weights = floats(weights)
    total = weights.sum(-1, keepdims=True)
    if not (np.all(weights >= 0) and np.all(np.isfinite(total) & (total > 0))):
        raise ValueError("weights must be finite, 0 or more, and not all 0")
    return floats(weights / total)
