"""What rows, summaries and warehouses all end in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.stats.arrays import Array, divide, floats

SLOTS = 4
# What a slot holds when a metric has no such column: a denominator of 1, a covariate of 0.
ABSENT = np.array([0.0, 1.0, 0.0, 1.0])


@dataclass(frozen=True)
class Moments:
    """Count, means and centred sums of products of value, denominator, covariate and covariate denominator.

    The shapes are (...), (..., 4) and (..., 4, 4), so one value holds any number of samples.
    `a + b` merges samples (Chan, Golub and LeVeque, 1979); raw sums of squares would lose values
    such as 1e9 ± 1.
    """

    n: Array
    mean: Array
    comoment: Array

    @classmethod
    def empty(cls, shape: tuple[int, ...] = ()) -> "Moments":
        return cls(np.zeros(shape), np.zeros((*shape, SLOTS)) + ABSENT, np.zeros((*shape, SLOTS, SLOTS)))

    @classmethod
    def of(
        cls,
        value: ArrayLike,
        denominator: ArrayLike | None = None,
        covariate: ArrayLike | None = None,
        covariate_denominator: ArrayLike | None = None,
    ) -> "Moments":
        """The moments of columns whose last axis runs over units."""
        columns = value, denominator, covariate, covariate_denominator
        given = {slot: floats(column) for slot, column in enumerate(columns) if column is not None}
        *shape, n = given[0].shape
        result = cls.empty(tuple(shape))
        if n == 0:
            return result
        result.n[...] = n
        centred: dict[int, Array] = {}
        for slot, column in given.items():
            # Shifting by one of its own values keeps a constant column exactly constant.
            centred[slot] = column - column[..., :1]
            offset = centred[slot].sum(axis=-1, keepdims=True) / n
            centred[slot] -= offset
            result.mean[..., slot] = column[..., 0] + offset[..., 0]
            for other in centred:
                product = np.einsum("...i,...i", centred[slot], centred[other])
                result.comoment[..., slot, other] = result.comoment[..., other, slot] = product
        return result

    @classmethod
    def summarized(cls, n: ArrayLike, mean: ArrayLike, variance: ArrayLike) -> "Moments":
        """The moments of a plain metric from its count, mean and sample variance."""
        result = cls.empty(np.broadcast_shapes(np.shape(n), np.shape(mean), np.shape(variance)))
        result.n[...] = n
        result.mean[..., 0] = mean
        result.comoment[..., 0, 0] = floats(variance) * np.maximum(result.n - 1, 0)
        return result

    def __add__(self, other: "Moments") -> "Moments":
        n = self.n + other.n
        share = divide(other.n, n)
        gap = other.mean - self.mean
        between = gap[..., :, None] * gap[..., None, :] * (self.n * share)[..., None, None]
        mean = np.where(self.n[..., None] == 0, other.mean, self.mean + gap * share[..., None])
        return Moments(n, mean, self.comoment + other.comoment + between)

    def __getitem__(self, index: Any) -> "Moments":
        """Index the leading axes (without `...`)."""
        return Moments(self.n[index], self.mean[index], self.comoment[index])

    def __setitem__(self, index: Any, other: "Moments") -> None:
        self.n[index], self.mean[index], self.comoment[index] = other.n, other.mean, other.comoment

    def pooled(self) -> "Moments":
        """The samples along the first axis, merged."""
        return sum((self[index] for index in range(1, len(self.n))), self[0])
