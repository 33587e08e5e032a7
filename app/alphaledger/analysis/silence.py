"""Runs of units without a single event, which is how a load that has stopped looks in the totals."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from alphaledger.analysis.sums import Sums
from alphaledger.stats.arrays import Array, Mask, divide

# A run is implausible if its chance at the metric's own rate is below exp(-50). That is far beyond chance,
# so that a rate which falls to a fifth at weekends is still safe.
SURPRISE = 50.0


@dataclass(frozen=True)
class Silence:
    """Arrays are shaped (variant, metric)."""

    units: Array  # With a value.
    squares: Array  # The values' sum of squares, which only an event raises.
    quiet: Array  # Units since the last event.
    expected: Array  # The events that those should have had, where that is implausibly many; else 0.
    lost: Array  # Units of earlier implausible runs, whose zeros are still in the totals.

    @classmethod
    def none(cls, variants: int, metrics: int) -> Self:
        return cls(*np.zeros((5, variants, metrics)))

    def after(self, sums: Sums, restated: bool) -> "Silence":
        """Totals that are `restated` get their late events, so there a run that ends leaves nothing."""
        n, mean = sums.moments.n, sums.moments.mean[..., 0]
        units, squares = n.sum(axis=0), (sums.moments.comoment[..., 0, 0] + n * mean**2).sum(axis=0)
        same: Mask = np.abs(squares - self.squares) <= 1e-12 * squares
        quiet = np.maximum(self.quiet + units - self.units, 0) * same
        lost = self.lost if restated else self.lost + self.quiet * (~same & (self.expected > 0))
        expected = quiet
        if quiet.any():
            # For 0s and 1s this is the number of events; for amounts, of equal ones that would vary as much.
            events, loud = divide((n * mean).sum(axis=0) ** 2, squares), np.maximum(units - quiet, 1)
            expected = events * quiet / loud * (events * np.log1p(quiet / loud) >= SURPRISE)
        return Silence(units, squares, quiet, expected, lost)
