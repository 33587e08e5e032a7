"""How many units had been exposed by each time. Times are in seconds since 1970."""

from dataclasses import dataclass, field

import numpy as np

HOUR, DAY, WEEK = 3600.0, 86400.0, 7 * 86400.0
MOST_POINTS = 128
# Batches closer together than this share of the run so far make one point.
RESOLUTION = 0.002


@dataclass(frozen=True)
class Enrolment:
    """The enrolment curve: a point for each batch, thinned. The first point is the start, with no units."""

    times: list[float] = field(default_factory=list)
    units: list[float] = field(default_factory=list)
    dated: bool = False  # The latest time is the sender's, and not just when its batch came.
    # The time and the units before the last batch that changed them, and the largest steps until then.
    time_before: float = 0.0
    units_before: float = 0.0
    usual_gap: float = 0.0
    usual_units: float = 0.0

    @property
    def now(self) -> float:
        return self.times[-1]

    @property
    def total(self) -> float:
        return self.units[-1]

    def with_point(self, time: float, units: float, dated: bool, starts: float | None) -> "Enrolment":
        """Add a point. Unless it `starts` earlier, the curve begins a day before the first batch."""
        if not self.times:
            began = starts if starts is not None and starts < time else time - DAY
            return Enrolment([began, time], [0.0, units], dated, began)
        # The sender's dates and the times of arrival don't mix, and the dates take precedence.
        if dated and not self.dated:
            return Enrolment().with_point(time, units, dated, starts)
        time = max(time, self.now) if dated == self.dated else self.now
        if (time, units) == (self.now, self.total):
            return self
        merges = time == self.now or (
            len(self.times) > 2 and time - self.times[-2] < RESOLUTION * (time - self.times[0])
        )
        kept = len(self.times) - merges
        times, counts = [*self.times[:kept], time], [*self.units[:kept], units]
        if len(times) > MOST_POINTS:
            del times[2 : MOST_POINTS // 2 : 2], counts[2 : MOST_POINTS // 2 : 2]
        gap, step = self.now - self.time_before, self.total - self.units_before
        usual = max(self.usual_gap, gap), max(self.usual_units, step)
        return Enrolment(times, counts, self.dated, self.now, self.total, *usual)

    def by(self, time: float) -> float:
        return float(np.interp(time, self.times, self.units))

    def when(self, units: float) -> float:
        return float(np.interp(units, np.maximum.accumulate(self.units), self.times))

    def rate(self) -> float | None:
        """Return the units per second over the last week, or None if the batches all came at once."""
        since = max(self.now - WEEK, self.times[0 if self.dated else 1])
        if self.now - since < (1 if self.dated else HOUR):
            return None
        return max(self.total - self.by(since), 0) / (self.now - since)
