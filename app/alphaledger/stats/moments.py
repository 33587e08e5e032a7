"""Mergeable moments: the sufficient statistics that rows, summaries and warehouses are reduced to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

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
    def grouped(cls, group: NDArray[np.intp], groups: int, columns: Sequence[Array | None]) -> "Moments":
        """The moments of each group, from every unit's group and its four slots."""
        result = cls.empty((groups,))
        result.n[...] = np.bincount(group, minlength=groups)
        centred: dict[int, Array] = {}
        for slot, column in enumerate(columns):
            if column is not None:
                mean = divide(np.bincount(group, column, groups), result.n)
                result.mean[:, slot] = np.where(result.n > 0, mean, ABSENT[slot])
                centred[slot] = column - mean[group]
                for other in centred:
                    product = np.bincount(group, centred[slot] * centred[other], groups)
                    result.comoment[:, slot, other] = result.comoment[:, other, slot] = product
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
        return Moments(*merged(self.n, self.mean, self.comoment, other.n, other.mean, other.comoment))

    def __getitem__(self, index: Any) -> "Moments":
        """Index the leading axes (without `...`)."""
        return Moments(self.n[index], self.mean[index], self.comoment[index])

    def __setitem__(self, index: Any, other: "Moments") -> None:
        self.n[index], self.mean[index], self.comoment[index] = other.n, other.mean, other.comoment

    def of_covariate(self) -> "Moments":
        """The covariate's moments, as if it were the metric."""
        result = Moments.empty(self.n.shape)
        result.n[...], result.mean[..., :2] = self.n, self.mean[..., 2:]
        result.comoment[..., :2, :2] = self.comoment[..., 2:, 2:]
        return result

    def pooled(self) -> "Moments":
        """Merge the samples along the first axis."""
        n = self.n.sum(axis=0)
        # Measured from the largest sample's mean, equal means stay exactly equal.
        origin = np.take_along_axis(self.mean, self.n.argmax(axis=0)[None, ..., None], 0)
        gaps = self.mean - origin
        shift = divide((self.n[..., None] * gaps).sum(axis=0), n[..., None])
        gaps = gaps - shift
        between = self.n[..., None, None] * gaps[..., :, None] * gaps[..., None, :]
        return Moments(n, origin[0] + shift, (self.comoment + between).sum(axis=0))


def merged(
    n: Array, mean: Array, comoment: Array, other_n: Array, other_mean: Array, other_comoment: Array
) -> tuple[Array, Array, Array]:
    """The count, means and centred sums of products of two samples together."""
    both = n + other_n
    share = divide(other_n, both)
    gap = other_mean - mean
    between = gap[..., :, None] * gap[..., None, :] * (n * share)[..., None, None]
    mean = np.where(n[..., None] == 0, other_mean, mean + gap * share[..., None])
    return both, mean, comoment + other_comoment + between
