"""Which hours lie in the company's closed days."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from alphaledger.schemas.population import WEEKDAYS, ClosedDays
from alphaledger.stats.arrays import Mask

HOUR = 3600
LONGEST_SPAN = 400 * 24 * HOUR


def closed_hours(closed: ClosedDays, start: int, end: int) -> Mask:
    """For each hour from `start` until before `end`, both counted from 1970, whether its middle is closed."""
    if not (closed.days or closed.weekdays):
        return np.zeros(end - start, dtype=bool)
    zone, listed = ZoneInfo(closed.time_zone), set(closed.days)
    days = (datetime.fromtimestamp((hour + 0.5) * HOUR, zone).date() for hour in range(start, end))
    return np.array([day in listed or WEEKDAYS[day.weekday()] in closed.weekdays for day in days], dtype=bool)


def open_share(closed: ClosedDays, start: float, end: float) -> float:
    """The share of a span that is not closed. Its limits are in seconds since 1970."""
    first = int(max(start, end - LONGEST_SPAN, 0) // HOUR)
    # A batch that is dated 23:59:59 ends the day, so the next one does not begin in that day.
    first += (first + 1) * HOUR - start <= 1
    return 1 - float(closed_hours(closed, first, max(first + 1, int(-(-end // HOUR)))).mean())
