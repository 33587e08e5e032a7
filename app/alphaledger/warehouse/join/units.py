"""The join: assignments and events to one row per unit, as one expression for every engine."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import cached_property, reduce
from operator import and_, or_

import ibis
import numpy as np
from ibis import Table

from alphaledger.errors import Invalid
from alphaledger.schemas.metrics.counting import EMPTY_WITHOUT_EVENTS, Where, renamed
from alphaledger.schemas.population import filtered_columns
from alphaledger.stats.arrays import Array
from alphaledger.warehouse.engine import Engine, Row
from alphaledger.warehouse.join import cells, reading
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.definitions import BoundColumn, Relation
from alphaledger.warehouse.join.scope import Scope

EXCLUDED = "alphaledger_excluded"
Scan = Mapping[str, BoundColumn]
"""The columns that come from one table of events, by name."""


class UnitStatus(IntEnum):
    """Whether a unit is counted, and if not, why. Any value from `UNDATED` on refuses the run."""

    COUNTED = 0
    LEFT_OUT = 1
    """Seen in two variants, and which came first is unknown."""
    NAMELESS = 2
    BEFORE_START = 3
    AFTER_END = 4
    EXCLUDED = 5
    UNDATED = 6
    UNKNOWN_VARIANT = 7
    UNKNOWN_PHASE = 8
    REPEATED = 9


def with_exclusion(table: Table, scope: Scope) -> Table:
    """Add the column `EXCLUDED` if there are exclusions. It is 1 where one of them matches, and else 0.

    `alphaledger.tables.reduce.exclusion` applies the same rule to batches of rows.
    """
    rules, tests = scope.eligibility, []
    if not rules.excludes:
        return table
    names = {scope.assignments.unit: scope.exposed_id}
    own, shared = (dict(renamed(where, names)) for where in (rules.exclude, rules.exclusions.where))
    if own:
        tests.append(matching(table, own))
    if columns := filtered_columns(shared):
        present = {name.lower() for name in table.columns}
        table = table.mutate(**{name: ibis.null("string") for name in columns if name.lower() not in present})
        is_described = reduce(or_, (cells.label(cells.column(table, name)) != "" for name in columns))
        tests.append(is_described & matching(table, shared))
    if rules.exclusions.units:
        tests.append(cells.text(cells.column(table, scope.exposed_id)).isin(rules.exclusions.units))
    return table.mutate(**{EXCLUDED: reduce(or_, tests).fill_null(False).ifelse(1, 0)})


def matching(table: Table, where: Where) -> Expression:
    """Test rows against a filter. An unreadable cell does not match, so a typo excludes no unit."""
    return reduce(and_, cells.matches(table, Relation(where=where), unreadable_passes=False))


@contextmanager
def _about(part: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(f"{part}: {error}") from None


def _all(conditions: Sequence[Expression]) -> Expression:
    return reduce(and_, conditions) if conditions else None


@dataclass(frozen=True)
class Join:
    """Builds the join's queries. The events refresher overrides the methods before `field`, to cache results
    and to replace ids with numbers.
    """

    scope: Scope
    engine: Engine
    _counted: dict[Hashable, dict[str, Array]] = dataclasses.field(default_factory=dict, kw_only=True)

    def totals(
        self, question: Hashable, query: Callable[[], Table], cutoffs: Sequence[datetime]
    ) -> list[Row]:
        """Run a query whose results add up over units, so that a group may come as several rows.

        The design and the `question` must settle the query, but for the times that it takes from `cutoff`.
        """
        return self.engine.rows(query())

    def counts(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        """Run a query as `totals` does, but without cutoffs, and return an array for each column."""
        if question not in self._counted:
            self._counted[question] = self.overall(question, query)
        return self._counted[question]

    def overall(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        """As `counts`, for a query that does not add up over units."""
        return as_numbers(table := query(), self.engine.rows(table))

    def cutoff(self, position: int, time: datetime, like: Expression) -> Expression:
        return cells.instant(time, like)

    @property
    def until(self) -> datetime:
        """The time after which rows are ignored."""
        return self.scope.now

    @property
    def by_id(self) -> "Join":
        """The same join, with units' ids as they are written."""
        return self

    @property
    def as_written(self) -> "Join":
        """The same join, with the text of every event's cells as it was sent."""
        return self

    @property
    def may_misspell(self) -> bool:
        """False if it is known that no id resembles a unit's."""
        return True

    def scans(self, names: Sequence[str]) -> Sequence[Scan]:
        """Group the named columns of events by the pass that `per_unit` makes over them."""
        return self.scope.scans(names)

    def field(self, name: str) -> str:
        """Return the SQL name of a design's column, which can't collide with any other name."""
        return f"value_{list(self.scope.columns).index(name)}"

    def label(self, name: str) -> str:
        """Return the SQL name of the same column as text."""
        return f"label_{list(self.scope.columns).index(name)}"

    def table(self, relation: Relation) -> Table:
        return self.engine.read(relation, self.scope.kinds(relation))

    @cached_property
    def began(self) -> datetime | None:
        """The hour in which units began to count. As a constant it lets an engine skip earlier events."""
        found = self.counts("began", lambda: cells.hour(self.exposures().time.min()).name("hour").as_table())
        first = 3600 * found["hour"][0] or self.scope.now.timestamp()
        starts = self.scope.eligibility.starts
        return datetime.fromtimestamp(max(first, starts.timestamp() if starts else first) // 3600 * 3600, UTC)

    def since(self, reach: timedelta) -> datetime | None:
        """Return the time this long before the first exposure."""
        return self.began and self.began - reach

    def units(self, names: Sequence[str], labels: Sequence[str] = ()) -> Table:
        """The rows of `assigned`, with the `field` of each named column. A column of events adds
        `<field>_seen`, null for a unit without events, and `<field>_undated`, true if that table has events
        of the unit without a time. It may add `<field>_invalid`, null for a unit whose events are all valid.
        Each of `labels` adds its `label`.
        """
        computed = [name for name in labels if self.scope.columns[name].has_events]
        names = self.scope.with_steps([*names, *computed])
        assigned = joined = self.assigned(
            [name for name in names if not self.scope.columns[name].has_events],
            labels=[name for name in labels if name not in computed],
        )
        kept = {name: assigned[name] for name in assigned.columns}
        for position, scan in enumerate(self.scans(names)):
            totals = self.per_unit(counted(assigned), scan).rename({f"unit_{position}": "unit"})
            joined = joined.left_join(totals, assigned.unit == totals[f"unit_{position}"])
            for name, column in scan.items():
                field = self.field(name)
                value = totals[field].cast("float64")
                kept[field] = value if column.aggregate in EMPTY_WITHOUT_EVENTS else value.fill_null(0)
                if column.at_least:
                    kept[field] = (kept[field] >= column.at_least).ifelse(cells.real(1), cells.real(0))
                kept[f"{field}_seen"] = totals[field]
                kept |= {flag: totals[flag] for flag in totals.columns if flag.startswith(f"{field}_")}
        for name in names:
            if minus := self.scope.columns[name].minus:
                kept[self.field(name)] -= kept[self.field(minus)]
            if self.scope.columns[name].after:
                field = self.field(name)
                finished = self._finished(counted(assigned), name).rename({f"unit_{field}": "unit"})
                joined = joined.left_join(finished, assigned.unit == finished[f"unit_{field}"])
                kept[field] = finished[f"{field}_finished"].cast("float64").fill_null(0)
        kept |= {self.label(name): cells.label(kept[self.field(name)]) for name in computed}
        return joined.select(**kept)

    def exposures(self, names: Sequence[str] = (), labels: Sequence[str] = ()) -> Table:
        """The rows of the assignments up to now, under fixed names."""
        spec, now = self.scope.assignments, self.until
        with _about("assignments"):
            table = with_exclusion(self.table(spec), self.scope)
            time = cells.time(cells.column(table, spec.time)) if spec.time else None
            conditions = cells.matches(table, spec)
            if time is not None:
                conditions.append((time <= cells.instant(now, time)) | time.isnull())
            fields = {
                "unit": cells.identifier(cells.column(table, spec.unit)),
                "variant": cells.text(cells.column(table, spec.variant)),
                "time": cells.instant(now) if time is None else time,
            }
            if self.scope.eligibility.excludes:
                fields["excluded"] = table[EXCLUDED]
            if spec.phase:
                fields["phase"] = cells.number(cells.column(table, spec.phase))
        for name in dict.fromkeys([*names, *labels]):
            with _about(f'column "{name}" has no events under "metrics", so it is read from the assignments'):
                value = cells.column(table, self.scope.columns[name].value or name)
                fields |= {self.field(name): cells.number(value)} if name in names else {}
                fields |= {self.label(name): cells.label(value)} if name in labels else {}
        return (table.filter(*conditions) if conditions else table).select(**fields)

    def assigned(self, names: Sequence[str] = (), one_in: int = 1, labels: Sequence[str] = ()) -> Table:
        """Build one row per unit from the assignments alone. `one_in` takes a sample.

        The columns are `unit`, `unit_status`, `phase`, `arm`, `mixed`, `first` (the first exposure's time),
        `exposures`, and the values of `names` and `labels` at the first exposure.
        """
        scope, rows = self.scope, self.exposures(names, labels)
        if one_in > 1:
            key = rows.unit if cells.is_whole(rows.unit) else rows.unit.hash()
            rows = rows.filter(key % one_in == 0)
        arms = range(len(scope.design.variants))
        # Numbers are grouped faster than names.
        rows = rows.mutate(arm=rows.variant.cases(*zip(scope.design.variants, arms, strict=True), else_=-1))
        values = [*map(self.field, names), *map(self.label, dict.fromkeys(labels))]
        marks = ["excluded"] if scope.eligibility.excludes else []
        if (values or marks) and scope.assignments.time:
            is_first = rows.time == rows.time.min().over(group_by=rows.unit)
            rows = rows.mutate(
                **{name: is_first.ifelse(rows[name], ibis.null(rows[name].type())) for name in values + marks}
            )
        opens, ends = (
            (scope.eligibility.starts, scope.eligibility.ends) if scope.assignments.time else (None, None)
        )
        # After the plan's end the winner may be launched, so what a unit sees then is no second variant.
        in_plan = (rows.time < cells.instant(ends, rows.time)) | rows.time.isnull() if ends else None
        units = rows.group_by("unit").aggregate(
            first=rows.time.min(),
            exposures=rows.count(),
            dated=rows.time.count(),
            in_plan=rows.time.count(where=in_plan),
            low_arm=rows.arm.min(where=in_plan),
            high_arm=rows.arm.max(where=in_plan),
            **{name: rows[name].max() for name in marks},
            **{f"first_{arm}": (rows.arm == arm).ifelse(rows.time, ibis.null()).min() for arm in arms},
            **{name: rows[name].min() for name in values},
            # Phases are numbered in order, so the least is that of the first exposure.
            **({"phase": rows.phase.fill_null(0).min()} if "phase" in rows.columns else {}),
        )
        first, mixed = units["first"], units.low_arm != units.high_arm
        if "phase" in units.columns:
            phase = units.phase
        else:
            starts = [
                (first >= cells.instant(at, first), phase) for phase, at in sorted(scope.starts.items())
            ]
            phase = ibis.cases(*starts[::-1], else_=1) if starts else ibis.literal(1)
        began_in = [(units[f"first_{arm}"] == first, arm) for arm in arms]
        arm = ibis.cases(*began_in, else_=-1)
        if dropped := scope.eligibility.dropped:  # Their units have been handed to other arms on purpose.
            mixed &= arm.notin(list(dropped))
        undated = units.dated < units.exposures
        rules = [(units.unit.isnull(), UnitStatus.NAMELESS), (undated & ~mixed, UnitStatus.UNDATED)]
        if opens:
            rules.append((first < cells.instant(opens, first), UnitStatus.BEFORE_START))
        if ends:
            rules.append((first >= cells.instant(ends, first), UnitStatus.AFTER_END))
        for stopped, at in dropped.items():
            rules.append(((arm == stopped) & (first >= cells.instant(at, first)), UnitStatus.AFTER_END))
        if marks:
            rules.append((units.excluded > 0, UnitStatus.EXCLUDED))
        rules.append((units.low_arm < 0, UnitStatus.UNKNOWN_VARIANT))
        if scope.assignments.phase:
            rules.append((phase.notin(scope.phases), UnitStatus.UNKNOWN_PHASE))
        if scope.in_assignments:
            rules.append(((units.in_plan > 1) & ~mixed, UnitStatus.REPEATED))
        # As in a file, a unit's first variant is unknown after a tie, or if one of its rows has no time.
        is_tie = arm != ibis.cases(*began_in[::-1], else_=-1)
        rules.append((mixed & (is_tie | undated), UnitStatus.LEFT_OUT))
        status = ibis.cases(*((test, kind.value) for test, kind in rules), else_=UnitStatus.COUNTED.value)
        return units.select(
            "unit", "first", "exposures", *values, phase=phase, arm=arm, mixed=mixed, unit_status=status
        )

    def events(self, scan: Scan, since: datetime | None) -> Table:
        """The rows of a table from `since` until now, and those without a time: `owner`, `time`, and for each
        column its `reading.event_fields`.
        """
        spec = next(iter(scan.values()))
        with _about(_subject(next(iter(scan)), spec)):
            table = self.table(spec)
            owner = cells.identifier(cells.column(table, spec.unit))
            fields = {"owner": owner, "time": cells.time(cells.column(table, spec.time), day_ends=True)}
            bounds = cells.between(table, spec, since, self.until)
        for name, column in scan.items():
            with _about(_subject(name, column)):
                fields |= reading.event_fields(table, column, self.field(name))
        return table.filter(*bounds).select(**fields)

    def recent(self, scan: Scan) -> Table:
        """The `events` that could count for some unit."""
        reach = max(column.reach for column in scan.values())
        events = self.events(scan, self.since(reach))
        if all(column.conditions for column in scan.values()):
            return events.filter(reduce(or_, (events[f"{self.field(name)}_where"] for name in scan)))
        return events

    def pairs(self, units: Table, scan: Scan) -> Table:
        """The events that count for a column of the scan, or have no time, each beside its unit."""
        events = self.recent(scan)
        pairs = events.join(units, same_id(events.owner, units.unit)).select(*events.columns, *units.columns)
        for name, column in scan.items():
            if column.once_per:
                pairs = reading.without_repeats(pairs, column, self.field(name))
        return pairs.filter(reduce(or_, (self.inside(pairs, name) for name in scan)) | pairs.time.isnull())

    def inside(self, pairs: Table, name: str) -> Expression:
        """Whether an event counts for a column."""
        inside = reading.in_window(pairs, self.scope.columns[name], self.field(name))
        end = self.scope.counts_until(name)
        return inside & (pairs.time < cells.instant(end, pairs.time)) if end else inside

    def per_unit(self, units: Table, scan: Scan) -> Table:
        """Aggregate the events of each unit that has any."""
        pairs, totals = self.pairs(units.select("unit", "first"), scan), {}
        for name, column in scan.items():
            field = self.field(name)
            where = self.inside(pairs, name) if len(scan) > 1 else None
            usable = [*([] if where is None else [where]), *reading.validity(pairs, field)]
            value = pairs[field] if column.value else pairs.time
            totals[field] = reading.aggregated(value, _all(usable) if usable else None, column)
            totals[f"{field}_undated"] = pairs.time.isnull().any()
            # An invalid event from before the exposure is passed over: no covariate can favour an arm.
            if (invalid := f"{field}_invalid") in pairs.columns and not column.before:
                totals[invalid] = pairs[invalid].count(where=where).nullif(0)
        return pairs.group_by("unit").aggregate(**totals)

    def _finished(self, units: Table, name: str) -> Table:
        """Select the units that took every step of a funnel in order.

        Taking each step at its earliest chance finds an order wherever there is one. Two steps may have the
        same time, since a table may know only the second or the day, unless they are the same event.
        """
        steps = [(step, self.scope.columns[step]) for step in self.scope.with_steps([name])]
        reached = units.select("unit", "first")
        for position, (step, column) in enumerate(steps):
            pairs = self.pairs(reached, {step: column})
            tests = [pairs.time.notnull(), *reading.validity(pairs, self.field(step))]
            for earlier, (_, other) in enumerate(steps[:position]):
                taken = pairs[f"step_{earlier}"]
                time, taken = cells.alike(pairs.time, taken), cells.alike(taken, pairs.time)
                tests.append(time > taken if other.event == column.event else time >= taken)
            pairs = pairs.filter(*tests)
            reached = pairs.group_by(*reached.columns).aggregate(**{f"step_{position}": pairs.time.min()})
        return reached.select("unit", **{f"{self.field(name)}_finished": cells.real(1)})


def _subject(name: str, column: BoundColumn) -> str:
    return f'the event "{column.event}" of "{name}"' if column.event else f"metrics.{name}"


def as_numbers(table: Table, rows: Sequence[Row]) -> dict[str, Array]:
    """Convert rows to an array for each column, with 0 for NULL."""
    return {name: np.array([row[name] or 0 for row in rows], dtype=float) for name in table.columns}


def counted(units: Table) -> Table:
    # For `==`, Postgres would guess at 1 row in 200, and choose a slower plan.
    return units.filter(units.unit_status <= UnitStatus.COUNTED.value)


def same_id(one: Expression, other: Expression) -> Expression:
    """Compare two ids, as text unless both are integers."""
    if cells.is_whole(one) and cells.is_whole(other):
        return one == other
    return one.cast("string") == other.cast("string")
