"""Detect data loads that stopped, left a gap or ran twice, and report them as findings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from math import ceil

import numpy as np

from alphaledger.analysis.totals.silence import closed_hours
from alphaledger.errors import Invalid
from alphaledger.schemas.restatement import Finding
from alphaledger.stats.arrays import Array
from alphaledger.warehouse.checks.hourly import Counts, HourlyCounts, opening_hour
from alphaledger.warehouse.checks.silence import (
    DAY,
    LONG_WEEKEND,
    SHORTEST,
    WEEK,
    Activity,
    Mask,
    Span,
    absent,
    age_classes,
    only_dates,
    repeats,
    silences,
)
from alphaledger.warehouse.join.definitions import BoundColumn
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Scan

SAMPLE = 10_000
"""A sample keeps at least this many units with events in each arm. More would reveal nothing new."""
SCREEN = 1_000
"""A first sample keeps this many. Its counts are scaled up, so it suspects what the larger one would find."""
# Primes, so that a sample has no pattern in common with ids or with an assignment by `id % n`.
_ONE_IN = (7, 13, 23, 47, 97, 199, 401, 809, 1601, 3203, 6421)
HISTORY = 4 * WEEK
"""Hours before the first exposure from which a table's own rate is learned."""
LONGEST = 400 * DAY
_HOUR = timedelta(hours=1)


def looks_back(column: BoundColumn) -> timedelta:
    """Return how long before the first exposure a column or its checks may read its table."""
    return max(column.reach, _HOUR * (HISTORY + 1 - min(opening_hour(column), 0)))


def checked_scans(scope: Scope) -> list[Scan]:
    """Group the columns by table and delay. Pre-exposure ones are left out: their gaps affect all arms."""
    delays: dict[int, list[str]] = defaultdict(list)
    for name, column in scope.columns.items():
        if not column.before:
            delays[opening_hour(column)].append(name)
    return [scan for names in delays.values() for scan in scope.scans(names)]


def scan_ages(scan: Scan) -> list[int]:
    return age_classes(max(map(_window, scan.values())))


def _window(column: BoundColumn) -> int:
    if not column.final_after:
        return LONGEST
    return min(ceil(column.final_after / _HOUR) - opening_hour(column), LONGEST)


@dataclass(frozen=True)
class Timeline:
    """The range of hours, counted from 1970, in which a column's events are checked."""

    start: int
    end: int
    loaded: int
    """The first hour whose rows may not have arrived yet."""
    window: int
    exposed: Array
    """The number of units whose window opens, by arm and hour."""
    judged: Mask
    """False on the days that the user lists as `trusted`."""
    closed: Mask
    """True on the company's closed days, when a silence is expected but a repeated load is not."""

    def counts(self, rows: Counts, name: str, classes: int = 1) -> Array:
        """Arrange one column of a query's result as an array by arm, hour and age class."""
        counts = np.zeros((*self.exposed.shape, classes))
        inside = (self.start <= rows["hour"]) & (rows["hour"] < self.end) & (rows[name] != 0)
        zero = np.zeros(len(inside))
        places = rows.get("arm", zero), rows["hour"] - self.start, rows.get("age", zero)
        np.add.at(counts, tuple(place[inside].astype(int) for place in places), rows[name][inside])
        return counts

    def activity(self, events: Array, ages: list[int], arms: Sequence[int]) -> Activity:
        own = events[arms].sum(axis=0)
        exposed = self.exposed[arms].sum(axis=0)
        # Events in any arm show that the company was open after all.
        judged = self.judged & (~self.closed | events.any(axis=(0, 2)))
        return Activity(self.start, exposed, own, ages, judged, own.any(axis=1), self.loaded - self.start)


@dataclass
class ActivityCheck:
    scope: Scope
    counts: HourlyCounts
    seen: Mapping[str, Counter[int]]
    """The number of units that have an event, by column and arm."""
    doubts: dict[str, datetime] = field(default_factory=dict)
    """Filled by `findings`: by column, the start of a recent silence that may be chance or a weekend."""
    _exposures: dict[int, Counts] = field(default_factory=dict)

    def findings(self) -> dict[str, list[Finding]]:
        """Return each column's findings."""
        scope = self.scope
        found: dict[str, list[Finding]] = {}
        for scan in checked_scans(scope):
            found |= self._check_scan(scan)
        for name, column in scope.columns.items():
            if column.window and not column.has_events:
                found[name] = list(self._check_assignments(name))
        return found

    @property
    def _arms(self) -> list[int]:
        return list(range(len(self.scope.design.variants)))

    def _check_scan(self, scan: Scan) -> dict[str, list[Finding]]:
        """Check ever larger samples. One can only raise a suspicion: what is reported holds for all units."""
        screen, sample = self._one_in(scan, SCREEN), self._one_in(scan, SAMPLE)
        if screen > sample:
            trial = replace(self, doubts={})
            if not (any(trial._check_events(scan, screen, screen / sample).values()) or trial.doubts):
                return {name: [] for name in scan}
        found = self._check_events(scan, sample)
        return self._check_events(scan, 1) if sample > 1 and any(found.values()) else found

    def _one_in(self, scan: Scan, kept: int) -> int:
        fewest = min(min(self.seen[name].values()) for name in scan)
        one_in = max((prime for prime in _ONE_IN if fewest >= prime * kept), default=1)
        return one_in if one_in > 1 and self.counts.can_sample else 1

    def _timeline(self, name: str, one_in: int, until: datetime, history: int = 1) -> Timeline | None:
        """Build a column's timeline, or return None if no hour can be checked yet."""
        if one_in not in self._exposures:
            self._exposures[one_in] = self.counts.exposures(one_in)
        delay, window = opening_hour(self.scope.columns[name]), _window(self.scope.columns[name])
        rows = self._exposures[one_in] | {"hour": self._exposures[one_in]["hour"] + delay}
        if not (hours := rows["hour"].astype(int).tolist()):
            return None
        end = min(_hour(self.scope.now) + 1, max(hours) + window + LONG_WEEKEND)
        if last := self.scope.counts_until(name):
            end = min(end, _hour(last) + 1)
            until = min(until, last)
        if (loaded := min(_hour(until), end)) <= max(min(hours), end - LONGEST):
            return None
        start = max(min(hours) - history, end - LONGEST)
        days = np.arange(start, end).astype("datetime64[h]").astype("datetime64[D]").astype(str)
        judged = ~np.isin(days, self.scope.columns[name].trusted)
        closed = closed_hours(self.scope.eligibility.closed_days, start, end)
        timeline = Timeline(
            start, end, loaded, window, np.zeros((len(self._arms), end - start)), judged, closed
        )
        return replace(timeline, exposed=timeline.counts(rows, "units")[..., 0])

    def _check_events(self, scan: Scan, one_in: int, scale: float = 1) -> dict[str, list[Finding]]:
        horizon = self.scope.horizon
        timelines = {name: line for name in scan if (line := self._timeline(name, one_in, horizon))}
        if not timelines:
            return {}
        rows = self.counts.events(scan, one_in, scan_ages(scan))
        for counts in rows.values():
            counts |= {kind: scale * counts[kind] for kind in ("events", "doubled") if kind in counts}
        return {name: self._check_column(name, line, rows[name], one_in) for name, line in timelines.items()}

    def _check_column(self, name: str, timeline: Timeline, rows: Counts, one_in: int) -> list[Finding]:
        ages = age_classes(timeline.window)
        events = timeline.counts(rows, "events", len(ages) - 1)
        everyone = timeline.activity(events, ages, self._arms)
        if timeline.window < DAY and only_dates(everyone):
            raise Invalid(
                f"metrics.{name}: its events have dates without a time of day, so a window under a day "
                'misses most of them; give a "time" column with times, or a window of 1d or more'
            )
        found = [*self._silent(name, timeline, events, ages), *self._absent(name, timeline, events, ages)]
        silent = (~everyone.busy & everyone.at_risk.any(axis=1))[: everyone.loaded]
        # A sample has short gaps that the table lacks, and they are not worth reading all of it for.
        if not found and _has_gap(silent, SHORTEST if one_in == 1 else DAY):
            found += self._check_table(name, one_in)
        if self.scope.columns[name].counts_copies:
            doubled = timeline.counts(rows, "doubled", len(ages) - 1)
            found += self._repeated(name, timeline, events.sum(axis=2), doubled.sum(axis=2))
        return found

    def _untrusted(self, name: str) -> Iterator[tuple[int, str, list[int]]]:
        """Yield the arm, the name and the other arms of each variant that is not `trusted`."""
        for arm, variant in enumerate(self.scope.design.variants):
            if variant not in self.scope.columns[name].trusted:
                yield arm, variant, [other for other in self._arms if other != arm]

    def _silent(self, name: str, timeline: Timeline, events: Array, ages: list[int]) -> Iterator[Finding]:
        for_arms = [(v, [arm], events[others].sum(axis=(0, 2))) for arm, v, others in self._untrusted(name)]
        for variant, arms, others in [(None, self._arms, None), *for_arms]:
            activity = timeline.activity(events, ages, arms)
            # The whole table is read only if there is something for it to explain.
            if not any(silences(activity, others)):
                continue
            longer = np.pad(timeline.exposed, [(0, 0), (HISTORY, 0)])
            history = replace(timeline, start=timeline.start - HISTORY, exposed=longer)
            rows = history.counts(self.counts.table(name, _time(history.start)), "rows").sum(axis=(0, 2))
            spans = list(silences(activity, others, rows[HISTORY:] > 0))
            if span := _worst(spans):
                yield self._silence_finding(
                    name, span, f'in "{variant}"' if variant else "for these units", variant
                )
                if not variant:
                    return
            for span in spans:
                if span.doubtful and self._is_unsettled(span, rows[: span.start - history.start]):
                    self.doubts[name] = min(_time(span.start), self.doubts.get(name, self.scope.horizon))

    def _is_unsettled(self, span: Span, before: Array) -> bool:
        """Whether neither the table's history nor the following week explains a silence yet."""
        length, week = min(span.end - span.start, LONG_WEEKEND), before[-WEEK:]
        was_closed = before[:-WEEK].any() and week[:length].mean() < 0.2 * week.mean()
        return not was_closed and _hour(self.scope.horizon) < span.end + WEEK

    def _absent(self, name: str, timeline: Timeline, events: Array, ages: list[int]) -> Iterator[Finding]:
        """Report a variant with no events. Secondary metrics are exempt: a variant may lack the feature."""
        if all(
            m.role == "secondary" for m in self.scope.design.metrics if name in self.scope.with_steps(m.slots)
        ):
            return
        for arm, variant, others in self._untrusted(name):
            own, rest = (timeline.activity(events, ages, arms) for arms in ([arm], others))
            if not self.seen[name][arm] and absent(own, rest):
                detail = (
                    f'"{name}" has no event at all in "{variant}", and has one for '
                    f"{self.seen[name].total():,} units of the other variants. Check that its events are "
                    f"logged. If it really has none, list the variant under {self.scope.trusted_at(name)}"
                )
                yield Finding(check="stale_source", variant=variant, detail=detail)

    def _repeated(self, name: str, timeline: Timeline, events: Array, doubled: Array) -> Iterator[Finding]:
        events, doubled = events * timeline.judged, doubled * timeline.judged
        groups = [(None, self._arms), *((variant, [arm]) for arm, variant, _ in self._untrusted(name))]
        for variant, arms in groups:
            own = events[arms].sum(axis=0), doubled[arms].sum(axis=0)
            if span := _worst(repeats(timeline.start, *own, events.sum(), doubled.sum())):
                whose = f' in "{variant}"' if variant else ""
                detail = (
                    f'Every event of "{name}"{whose} {_period(span)} appears '
                    "twice or more, with the same unit and time, unlike the rest. A load probably ran twice: "
                    f"delete the copies. If they are real, list the {'variant' if variant else 'days'} under "
                    f"{self.scope.trusted_at(name)}"
                )
                yield Finding(check="repeated_events", variant=variant, detail=detail)
                return

    def _check_table(self, name: str, one_in: int) -> Iterator[Finding]:
        """Look for a stopped load in the whole table, when the units' own events are too sparse."""
        timeline = self._timeline(name, one_in, self.scope.horizon, HISTORY + 1)
        assert timeline
        since = _time(timeline.start)
        rows = timeline.counts(self.counts.table(name, since), "rows")[0]
        busy, ages = rows.any(axis=1), [0, timeline.window + 1]
        in_windows = (
            timeline.activity(np.zeros((*timeline.exposed.shape, 1)), ages, self._arms).at_risk[:, 0] > 0
        )
        table = Activity(
            timeline.start,
            1.0 * (busy.cumsum() > 0),
            rows,
            [0, 1],
            timeline.judged & ~timeline.closed & in_windows,
            busy,
            timeline.loaded - timeline.start,
        )
        if not _worst(silences(table)):
            return
        # The units' own events end when the experiment's traffic does, so only other people's show a stop.
        people = self.counts.people(name, since, with_units=not self.seen[name].total())
        if span := _worst(silences(replace(table, events=timeline.counts(people, "people")[0]))):
            yield self._silence_finding(name, span, "for anybody")

    def _check_assignments(self, name: str) -> Iterator[Finding]:
        """Detect an assignments table that is no longer refreshed, so its latest units stay at 0."""
        scope = self.scope
        if timeline := self._timeline(name, 1, scope.horizon - (scope.columns[name].window or timedelta(0))):
            values = timeline.counts(self.counts.values(name), "units")
            if span := _worst(silences(timeline.activity(values, [0, 1], self._arms))):
                detail = (
                    f'"{name}" is 0 or empty for every unit exposed {_period(span)}, '
                    f"where the other units' rate gives about {span.events:,.0f} a value. "
                    "Bring the assignments up to date. If those values are right, list the days under "
                    f"{self.scope.trusted_at(name)}"
                )
                yield Finding(check="stale_source", detail=detail)

    def _silence_finding(self, name: str, span: Span, whose: str, variant: str | None = None) -> Finding:
        is_current = span.end == _hour(self.scope.horizon)
        detail = (
            f'"{name}" has no event {whose} {_period(span)}, where its '
            f"rate at other times gives {span.events:,.0f} or more. Load the missing events"
            + (', or raise "lateness" if they take this long to arrive' if is_current else "")
            + f". If there really were none, list those days under {self.scope.trusted_at(name)}"
            + ("" if variant else ", or among the company's closed days")
        )
        return Finding(check="stale_source", variant=variant, detail=detail)


def _has_gap(silent: Mask, hours: int) -> bool:
    return bool((np.convolve(silent, np.ones(hours)) == hours).any())


def _worst(spans: Iterable[Span]) -> Span | None:
    return max((span for span in spans if not span.doubtful), key=lambda span: span.events, default=None)


def _hour(time: datetime) -> int:
    return int(time.timestamp() // 3600)


def _time(hour: int) -> datetime:
    return datetime.fromtimestamp(hour * 3600, UTC)


def _period(span: Span) -> str:
    return f"from {_time(span.start):%Y-%m-%d %H:%M} UTC to {_time(span.end):%Y-%m-%d %H:%M} UTC"
