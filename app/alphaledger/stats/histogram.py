"""A mergeable sketch of a distribution, in memory that does not grow with the rows.

A value x other than 0 falls in the bucket (sign(x), floor(256·ln|x| + 0.5)); 0 has a bucket of its own.
In SQL: `GROUP BY SIGN(x), FLOOR(256 * LN(ABS(NULLIF(x, 0))) + 0.5)`, selecting MIN(x), MAX(x), COUNT(x).

Buckets are 0.39% wide. Their edges, ±exp((k + 0.5)/256), are transcendental, so no round number sits on one.
Each bucket keeps its least and greatest value: ratings and whole numbers up to 256 stay exact, and whoever
reads the sketch can round outward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alphaledger.stats.arrays import Array, Mask, floats

BUCKETS_PER_E = 256
# Magnitudes outside this range share the end buckets, which bounds a histogram at 42,443 buckets.
SMALLEST, LARGEST = 1e-18, 1e18
# Another engine's logarithm may differ from NumPy's in its last digits.
_EDGE_TOLERANCE = 1e-11


def _bucket(values: Array) -> Array:
    """Bucket numbers, in the order of the values."""
    step = np.floor(BUCKETS_PER_E * np.log(np.clip(np.abs(values), SMALLEST, LARGEST)) + 0.5)
    return np.asarray(np.sign(values) * (step + 2**14))


@dataclass(frozen=True, eq=False)
class Histogram:
    """The occupied buckets in rising order: `count[i]` values lie in [`low[i]`, `high[i]`].

    `Histogram()` is empty, and `a + b` is the histogram of both samples together. Counts are whole
    numbers, except after `pooled` with weights.
    """

    low: Array = field(default_factory=lambda: np.empty(0))
    high: Array = field(default_factory=lambda: np.empty(0))
    count: NDArray[Any] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of(cls, values: ArrayLike) -> Self:
        """The histogram of finite values."""
        ordered = np.sort(floats(values), axis=None)
        if not ordered.size:
            return cls()
        if not np.isfinite(ordered[[0, -1]]).all():
            raise ValueError("a histogram's values must be finite numbers")
        starts = _run_starts(_bucket(ordered))
        ends = np.append(starts[1:], ordered.size)
        # Adding 0 turns -0.0 into 0.0.
        return cls(ordered[starts] + 0.0, ordered[ends - 1] + 0.0, ends - starts)

    @classmethod
    def from_buckets(cls, low: ArrayLike, high: ArrayLike, count: ArrayLike) -> Self:
        """The histogram of groups given as least value, greatest value and count.

        Groups may come in any order and may share a bucket; one that spans buckets is refused.
        """
        low, high, count = (floats(column) for column in (low, high, count))
        if low.ndim != 1 or not low.shape == high.shape == count.shape:
            raise ValueError("a histogram's low, high and count must be lists of the same length")

        def refuse(bad: Mask, problem: str) -> None:
            if bad.any():
                i = bad.argmax()
                raise ValueError(f"bucket {i + 1} (low {low[i]}, high {high[i]}, count {count[i]}) {problem}")

        refuse(~(np.isfinite(low) & np.isfinite(high) & np.isfinite(count)), "must hold finite numbers")
        refuse((count < 0) | (count != np.floor(count)), "needs a whole count of 0 or more")
        refuse(np.cumsum(np.minimum(count, 2**53)) >= 2**53, "takes the total count past 2^53")
        refuse(low > high, "has low above high")
        refuse((count == 1) & (low < high), "has one value, so low and high must be equal")
        refuse(
            _bucket(low + _EDGE_TOLERANCE * np.abs(low)) < _bucket(high - _EDGE_TOLERANCE * np.abs(high)),
            f"spans several buckets; group by sign(x) and floor({BUCKETS_PER_E}·ln|x| + 0.5)",
        )
        occupied = count > 0
        return cls._merged(low[occupied] + 0.0, high[occupied] + 0.0, count[occupied].astype(np.int64))

    @classmethod
    def _merged(cls, low: Array, high: Array, count: NDArray[Any]) -> Self:
        bucket = _bucket(low + (high - low) / 2)
        order = np.argsort(bucket, kind="stable")
        starts = _run_starts(bucket[order])
        return cls(
            np.minimum.reduceat(low[order], starts),
            np.maximum.reduceat(high[order], starts),
            np.add.reduceat(count[order], starts),
        )

    @property
    def n(self) -> int:
        """The number of values."""
        return int(self.count.sum())

    @classmethod
    def pooled(cls, parts: Sequence[Self], weights: ArrayLike = 1) -> Self:
        """The histogram of one or more `parts` together, each value counting for its part's weight."""
        per_part = np.broadcast_to(weights, len(parts))
        return cls._merged(
            np.concatenate([part.low for part in parts]),
            np.concatenate([part.high for part in parts]),
            np.concatenate([part.count * weight for part, weight in zip(parts, per_part, strict=True)]),
        )

    def __add__(self, other: Self) -> Self:
        return self.pooled([self, other])

    def __neg__(self) -> Self:
        return type(self)(-self.high[::-1], -self.low[::-1], self.count[::-1])

    def quantile(self, quantiles: ArrayLike) -> Array:
        """The least value with that share at or below it, to within half a bucket; NaN if there are none."""
        if not self.count.size:
            return np.full(np.shape(quantiles), np.nan)
        # The slack keeps 0.07·100 = 7.000000000000001 at rank 7.
        low, high = self.order_statistic(np.asarray(quantiles) * self.count.sum() * (1 - 1e-12))
        return low + (high - low) / 2

    def order_statistic(self, rank: ArrayLike) -> tuple[Array, Array]:
        """Ends between which the `rank`-th smallest value lies: -inf below rank 1, inf above rank n."""
        at = np.searchsorted(np.append(0, np.cumsum(self.count)), np.asarray(rank))
        low, high = (np.concatenate([[-np.inf], end, [np.inf]])[at] for end in (self.low, self.high))
        return low, high


def _run_starts(ordered: Array) -> NDArray[np.int64]:
    return np.flatnonzero(np.diff(ordered, prepend=-np.inf))
