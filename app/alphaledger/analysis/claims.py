"""The claims that the looks so far have established, and how a new look is combined with them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alphaledger.analysis.grid import CLEARED, Grid
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.comparison import ENDS

ABSOLUTE, RELATIVE = 0, 1
UNBOUNDED = ENDS * np.inf


@dataclass(frozen=True)
class Claims:
    """Running p-values and intervals. Comparisons run along the last axis."""

    p: Array  # (test, comparison)
    intervals: Array  # (absolute or relative, low or high, comparison)
    steady: Array  # (low or high, comparison), at `DRIFT_LEVEL`.

    @classmethod
    def none(cls, size: int) -> Self:
        return cls(np.ones((3, size)), UNBOUNDED + np.zeros((2, 2, size)), UNBOUNDED + np.zeros(size))

    def where(self, chosen: Mask, other: "Claims") -> "Claims":
        """Take these claims where `chosen` is set, and the other's elsewhere."""
        return Claims(
            np.where(chosen, self.p, other.p),
            np.where(chosen, self.intervals, other.intervals),
            np.where(chosen, self.steady, other.steady),
        )


def join(
    grid: Grid, before: Claims, now: Claims, joins: Mask, estimates: Array, control: Array
) -> tuple[Claims, Mask]:
    """Intersect intervals and take the least p-value at each end that `joins`, and mark any drift.

    A claim is withdrawn if the estimate leaves the steady interval at the claim's end, or falls back to
    the claim's null. Neither depends on the level, so a claim that stands at one level stands at any higher.
    """
    estimate, above = estimates[ABSOLUTE], grid.side > 0
    outside = joins & (ENDS * estimates[:, None] > ENDS * before.intervals)
    left = joins & (ENDS * estimate > ENDS * before.steady)
    kept, tests, drifted = joins, np.where(above, joins[0], joins[1]), np.zeros(len(estimate), dtype=bool)
    claimed = tests & (before.p <= grid.levels)
    claimed[CLEARED] &= grid.has_margin
    null = grid.null * np.where(grid.relative, np.abs(control), 1)
    withdrawn = claimed & (np.where(above, left[0], left[1]) | (grid.side * (estimate - null) <= 0))
    if outside.any() or withdrawn.any():
        restarts = _at_ends(above, withdrawn) | (outside[ABSOLUTE] & ~_at_ends(above, claimed))
        kept = joins & ~restarts
        tests = np.where(claimed, ~withdrawn, np.where(above, kept[0], kept[1]))
        drifted = restarts.any(axis=0)
        # A lift moves with the control's mean as well, so its interval may have to start again by itself.
        kept = np.stack([kept, kept & (~outside[RELATIVE] | _at_ends(above, claimed & grid.relative))])
    intervals = np.where(kept, _tighter(before.intervals, now.intervals), now.intervals)
    # A claim can outlast the estimate's leaving its own interval, which then ends at the estimate.
    intervals = np.where(kept & outside, estimates[:, None], intervals)
    # A lift has the sign of its effect, whichever looks each was bounded at.
    signed = np.isfinite(intervals[RELATIVE]) & (intervals[ABSOLUTE] * ENDS < 0)
    intervals[RELATIVE][signed & (intervals[RELATIVE] * ENDS > 0)] = 0.0
    steady = np.where(joins & ~left, _tighter(before.steady, now.steady), now.steady)
    return Claims(np.where(tests, np.minimum(before.p, now.p), now.p), intervals, steady), drifted


def _tighter(first: Array, second: Array) -> Array:
    return np.asarray(ENDS * np.minimum(ENDS * first, ENDS * second))


def _at_ends(above: Mask, tests: Mask) -> Mask:
    """Mark the interval ends that any of the `tests` rests on, shaped (low or high, comparison)."""
    return np.stack([(tests & above).any(axis=0), (tests & ~above).any(axis=0)])
