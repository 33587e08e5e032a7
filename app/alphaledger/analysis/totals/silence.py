"""Runs of units without a single event, outside the company's closed days: how a stopped load looks."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np

from alphaledger.analysis.totals.enrolment import DAY, HOUR
from alphaledger.analysis.totals.sums import Sums
from alphaledger.schemas.population import WEEKDAYS, ClosedDays
from alphaledger.stats.arrays import Array, Mask, divide

LONGEST_SPAN = 400 * DAY
# Thresholds for a run's surprise, which is -ln of its chance at the metric's own rate. The second is so far
# beyond chance that a rate which falls to a fifth at weekends does not reach it.
DOUBTFUL, IMPLAUSIBLE = 10.0, 50.0


def closed_hours(closed: ClosedDays, start: int, end: int) -> Mask:
    """Mark the closed hours from `start` until before `end`, which are in hours since 1970."""
    if not (closed.days or closed.weekdays):
        return np.zeros(end - start, dtype=bool)
    zone, listed = ZoneInfo(closed.time_zone), set(closed.days)
    days = (datetime.fromtimestamp((hour + 0.5) * HOUR, zone).date() for hour in range(start, end))
    return np.array([day in listed or WEEKDAYS[day.weekday()] in closed.weekdays for day in days], dtype=bool)


def open_share(closed: ClosedDays, start: float, end: float) -> float:
    """Return the share of a span that is not closed. Its ends are in seconds since 1970."""
    first = int(max(start, end - LONGEST_SPAN, 0) // HOUR)
    # A batch that is dated 23:59:59 ends the day, so the next one does not begin in that day.
    first += (first + 1) * HOUR - start <= 1
    return 1 - float(closed_hours(closed, first, max(first + 1, int(-(-end // HOUR)))).mean())


@dataclass(frozen=True)
class Silence:
    """Arrays are shaped (variant, metric)."""

    units: Array  # The units that have a value.
    total: Array  # The sum of the values.
    squares: Array  # Their sum of squares, which only an event raises.
    quiet: Array  # Units since the last event.
    surprise: Array  # -ln of the chance of so long a run.
    lost: Array  # Units of earlier implausible runs, whose zeros are still in the totals.
    mean_before: Array  # The size of the mean before those runs.

    @classmethod
    def none(cls, variants: int, metrics: int) -> Self:
        return cls(*np.zeros((7, variants, metrics)))

    @property
    def events(self) -> Array:
        """The number of events. For amounts it is the number of equal ones that would vary as much."""
        return divide(self.total**2, self.squares)

    def after(self, sums: Sums, restated: bool, open_shares: Array | float = 1.0) -> "Silence":
        """New units lengthen a run only by `open_shares`, the share of their time that was not closed."""
        n, mean = sums.moments.n, sums.moments.mean[..., 0]
        units, total = n.sum(axis=0), (n * mean).sum(axis=0)
        squares = (sums.moments.comoment[..., 0, 0] + n * mean**2).sum(axis=0)
        same: Mask = np.abs(squares - self.squares) <= 1e-12 * squares
        quiet = np.maximum(self.quiet + (units - self.units) * open_shares, 0) * same
        surprise, lost, before = quiet, self.lost, self.mean_before
        if quiet.any():
            own = divide(total**2, squares) * np.log1p(quiet / np.maximum(units - quiet, 1))
            # A load that stops does so for every arm, and together they show it sooner.
            surprise = np.where(((quiet > 0) | (units == 0)).all(axis=0), own.sum(axis=0) * (quiet > 0), own)
        if (ends := ~same & (self.surprise >= IMPLAUSIBLE)).any():
            lost = lost + self.quiet * ends
            before = np.where(ends, np.abs(divide(self.total, self.units - lost)), before)
        if restated and lost.any():
            # The late events have come if at least half of them are in this restatement, or in the totals.
            at_once = np.abs(total - self.total) >= before * (units - self.units + lost / 2)
            lost = lost * ~(at_once | (np.abs(total) >= before * (units - lost / 2)))
        return Silence(units, total, squares, quiet, surprise, lost, before)
