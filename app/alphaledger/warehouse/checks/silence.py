"""Whether events are missing or repeated, judged from their counts by hour. No engine is involved.

Evidence is −log of a chance. If N events fall at random into time that is R long, or into a further r, the
chance that none falls into r is (R / (R + r))^N. That needs no estimate of the rate, so it holds for a few
events too (the conditional test of two Poisson rates; Przyborowski and Wilenski, 1940). Time is measured
in hours of units' open windows. A unit's events weigh 1 together, so that one busy unit proves nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import lgamma
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alphaledger.stats.arrays import Array, divide

Mask = NDArray[np.bool_]

ENOUGH = 14.0
"""The evidence that rules out chance: about one in a million, since a table has many gaps to test."""
SUSPECT = 6.0
"""Evidence at which a silence that covers most of the windows is in doubt: about one in 400."""
SHORTEST = 3
"""The shortest silence, in hours, that hourly counts can locate."""
DAY, WEEK = 24, 168
LONG_WEEKEND = 4 * DAY
# Hour 0 of 1970 began a Thursday. Any country's weekend lies between Friday 00:00 and Monday 08:00 UTC.
WEEKEND = range(DAY, 4 * DAY + 8)
# An hour of the week counts as seen once far more than this many events were expected in it.
UNSEEN = 0.05


def age_classes(window: int) -> list[int]:
    """Return the bounds of the age classes: ranges of hours since exposure with a constant event rate."""
    bounds = [0, 1, 2, 4, 8, 16, DAY]
    while bounds[-1] <= window:
        bounds.append(bounds[-1] + DAY * max(1, bounds[-1] // (6 * DAY)))
    return [bound for bound in bounds if bound <= window] + [window + 1]


@dataclass(frozen=True)
class Span:
    """A range of hours, counted from 1970, that excludes its `end`."""

    start: int
    end: int
    events: float
    """The number of events that were expected in it, or that were duplicated."""
    doubtful: bool = False
    """Whether it may be chance, or the first night or weekend that has been seen."""


@dataclass(frozen=True)
class Activity:
    start: int
    """The first hour of every array, since 1970."""
    exposed: Array
    """The number of units first exposed in each hour."""
    events: Array
    """The weighted events, by hour and age class."""
    ages: list[int]
    """The bounds of those classes."""
    judged: Mask
    """The hours in which a silence would matter."""
    busy: Mask
    """The hours that have any event."""
    loaded: int
    """How many of the hours should be fully loaded. Events in later hours still inform the rate."""

    @cached_property
    def at_risk(self) -> Array:
        """The number of units that could have had an event, by hour and age class."""
        return self._at_risk(np.arange(len(self.exposed)), 0, len(self.exposed))

    @cached_property
    def ends_day(self) -> Mask:
        """The hours in which an event with a bare date counts."""
        return np.asarray((self.start + np.arange(len(self.exposed))) % DAY == DAY - 1)

    def _at_risk(self, hours: NDArray[Any], earliest: Any, latest: Any) -> Array:
        """Count the units at risk that were exposed from `earliest` to `latest`, which may vary by class."""
        before = np.concatenate([[0], self.exposed.cumsum()])
        low = np.maximum(hours[:, None] - np.array(self.ages[1:]) + 1, earliest)
        high = np.minimum(hours[:, None] - np.array(self.ages[:-1]), latest) + 1
        counts = before[np.clip(high, 0, len(before) - 1)] - before[np.clip(low, 0, len(before) - 1)]
        return np.asarray(np.maximum(counts, 0))

    def at_risk_in(self, start: int, end: int, rates: Array) -> Array:
        """Count the units at risk in these hours, except the first and last, given `rates` by age class.

        A unit that spent only part of a class there may have been past the ages at which events really come.
        It counts as far as the classes on both sides show that they come at every age.
        """
        hours, (low, high) = np.arange(start, end), np.array([self.ages[:-1], self.ages[1:]])
        whole = self._at_risk(hours, start + 1 - low, end - 1 - high)
        partial = (self.at_risk[start:end] - whole) * ((hours > start) & (hours < end - 1))[:, None]
        around = np.concatenate([[0], rates, [0]])
        level = divide(np.minimum(rates, np.minimum(around[:-2], around[2:])), rates)
        if self.busy.sum() > 1 and not self.busy[~self.ends_day].any():
            # With bare dates, the events of the oldest class may be those of one hour's units alone.
            whole = whole * divide(np.minimum(rates, around[2:]), rates)
        return np.asarray((whole + partial * level) * self.judged[start:end, None])

    @cached_property
    def without_bursts(self) -> Array:
        """The events without bursts, so that an unusually busy hour or day does not set the usual rate."""
        seen, expected = self.events.sum(axis=1), self._expected(self.events)
        if not seen.any():
            return self.events
        bursts = seen > 10 + 10 * expected * np.quantile(
            divide(seen, expected)[seen > 0], 0.3, method="lower"
        )
        # Many such hours are the rule, and the others are the stragglers of a table that has stopped.
        events = (
            self.events * ~bursts[:, None]
            if bursts.sum() <= max(2, 0.05 * (expected > 0).sum())
            else self.events
        )
        day = (self.start + np.arange(len(seen))) // DAY - self.start // DAY
        seen, expected = (
            np.bincount(day, counts).astype(float) for counts in (events.sum(axis=1), self._expected(events))
        )
        if (seen > 0).sum() < 3:
            return events
        limit = 3 + 3 * expected * np.median(divide(seen, expected)[seen > 0])
        return np.asarray(events * np.minimum(1, divide(limit, seen))[day, None])

    def _expected(self, events: Array) -> Array:
        """Return the events expected in each hour, if each age class had a constant rate."""
        return self.at_risk @ divide(events.sum(axis=0), self.at_risk.sum(axis=0))


def silences(activity: Activity, others: Array | None = None, table: Mask | None = None) -> Iterator[Span]:
    """Yield the spans without events that are implausible at the rate seen at other times.

    `others` has, by hour, the events of the other variants. While those go on, it is no night or weekend.
    `table` has the hours with a row of any kind. If it resumes after a weekend, the silence may be one.
    """
    for start, resumes in _candidate_gaps(activity):
        end = min(resumes, activity.loaded)
        # With hardly an event in the other variants either, nothing points to this one.
        if end - start < SHORTEST or (others is not None and others[start:end].sum() < SUSPECT):
            continue
        by_age, outside = activity.without_bursts.sum(axis=0), activity.at_risk.copy()
        outside[start:resumes] = 0
        rates = divide(by_age, outside.sum(axis=0))
        inside = activity.at_risk_in(start, end, rates)
        expected, missed = outside @ rates, inside @ rates
        needed = SUSPECT if missed.sum() > expected.sum() else ENOUGH
        level = _evidence(by_age, outside.sum(axis=0), inside.sum(axis=0))
        if level < needed or _seasonal_evidence(activity, start, expected, missed, False) < needed:
            continue
        is_open = others is not None and others[start:end].mean() > 0.75 * others[activity.busy].mean()
        table_resumes = table is not None and table[start + DAY : start + LONG_WEEKEND].any()
        may_be_closed = (end - start < LONG_WEEKEND or bool(table_resumes)) and not is_open
        doubtful = min(level, _seasonal_evidence(activity, start, expected, missed, may_be_closed)) < ENOUGH
        yield Span(activity.start + start, activity.start + end, float(missed.sum()), doubtful)


def _candidate_gaps(activity: Activity) -> list[list[int]]:
    """Shortlist the gaps that could be implausible, using an upper bound on their evidence.

    A rare event leaves thousands of gaps in a year, and judging one takes a pass over every hour.
    """
    gaps = np.array(_runs(~activity.busy), dtype=int).reshape(-1, 2)
    if not len(gaps := gaps[gaps[:, 1] - gaps[:, 0] >= SHORTEST]):
        return []
    so_far = np.vstack([np.zeros(len(activity.ages) - 1), activity.at_risk.cumsum(axis=0)])
    inside = so_far[gaps[:, 1]] - so_far[gaps[:, 0]]
    share, by_age = divide(inside, so_far[-1] - inside), activity.without_bursts.sum(axis=0)
    needed = np.where(share @ by_age >= 0.99 * ((share > 0) @ by_age), SUSPECT, ENOUGH)
    return list(gaps[np.log1p(share) @ by_age >= 0.99 * needed].tolist())


def _seasonal_evidence(
    activity: Activity, start: int, expected: Array, missed: Array, may_be_closed: bool
) -> float:
    """Compare the silence with the same hours of other weeks, or where there are none, of other days.

    `expected` and `missed` are each hour's events at a constant rate, outside the silence and inside it.
    Hours that have never been seen may be a night or a weekend, unless the silence is too long for either.
    """
    hours = activity.start + np.arange(len(expected))
    silent, events = hours[start : start + len(missed)], activity.without_bursts.sum(axis=1)
    # Some days are slow, and a silence within one has no other day to make up for it.
    missed, evidence = missed / 2 if len(missed) < DAY else missed, []
    for period in WEEK, DAY:
        seen, usual = (np.bincount(hours % period, counts, period) for counts in (events, expected))
        evidence.append(_evidence(seen, usual, np.bincount(silent % period, missed, period)))
        missed = missed * UNSEEN / (UNSEEN + usual[silent % period])
        if may_be_closed:
            missed = missed * ~np.isin(silent % WEEK, WEEKEND)
    if not may_be_closed:
        evidence.append(_evidence(events.sum(), expected.sum(), missed.sum()))
    return max(evidence)


def absent(arm: Activity, others: Activity) -> bool:
    """Whether the other variants have too many events for this one to have none by chance."""
    events, outside = others.events.sum(axis=0), others.at_risk.sum(axis=0)
    inside = arm.at_risk_in(0, arm.loaded, divide(events, outside))
    return _evidence(events, outside, inside.sum(axis=0)) >= ENOUGH


def only_dates(activity: Activity) -> bool:
    """Whether the events are all in the last hour of a day, as bare dates are, and not by chance."""
    last = activity.ends_day
    if activity.busy[~last].any():
        return False
    at_risk = activity.at_risk
    return _evidence(activity.events.sum(), at_risk[last].sum(), at_risk[~last].sum()) >= ENOUGH


def repeats(
    start: int, events: Array, doubled: Array, all_events: float, all_doubled: float
) -> Iterator[Span]:
    """Yield the spans in which every event is duplicated, though few are at other times.

    `events` and `doubled` are by hour. With D of all N events doubled, the chance that n given ones all are
    is C(D, n) / C(N, n). Tables whose rows come in pairs anyway, such as lines of orders, give no evidence.
    """
    hours = events.nonzero()[0]
    for first, last in _runs(np.isclose(doubled[hours], events[hours])):
        n = events[hours[first:last]].sum()
        is_unusual = all_doubled - n < 0.8 * (all_events - n)
        if is_unusual and _log_ordered(all_events, n) - _log_ordered(all_doubled, n) >= 1.5 * ENOUGH:
            yield Span(start + int(hours[first]), start + int(hours[last - 1]) + 1, float(n))


def _log_ordered(total: float, n: float) -> float:
    return lgamma(total + 1) - lgamma(total - n + 1)


def _evidence(events: Any, outside: Any, inside: Any) -> float:
    return float(np.sum(events * np.log1p(divide(inside, outside))))


def _runs(mask: Mask) -> list[list[int]]:
    """Return the start and end of each run of true values."""
    return list(np.diff(np.concatenate([[0], mask, [0]])).nonzero()[0].reshape(-1, 2).tolist())
