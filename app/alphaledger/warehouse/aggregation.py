"""The queries that give every metric's summaries, and the faults in the data that refuse a run."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from math import ceil

import ibis
from ibis import Table

from alphaledger.errors import Invalid, Unavailable
from alphaledger.schemas.restatement import PhaseSummary
from alphaledger.warehouse import cells
from alphaledger.warehouse.engine import Row, shown
from alphaledger.warehouse.moments import NOT_FINITE, Group, Measure
from alphaledger.warehouse.units import Join, Standing, counted

# A metric takes up to 35 columns of a query, and Postgres allows 1,664.
METRICS_PER_QUERY = 45
_NO_TIME = (
    "empty or not an ISO 8601 time (2026-03-31 14:00:00, with an offset such as +01:00 and no zone name)"
)
_INCOMPARABLE = 'has an event that its "where" can\'t compare by'


@dataclass(frozen=True)
class Census:
    """How many units the assignments hold."""

    counted: int
    waiting: int
    """Those of them whose window is still open for some metric."""
    mixed: int
    left_out: int
    nameless: int
    """Assignment rows without a unit."""
    exposed_before: dict[datetime, int]
    """For each time that was asked about, the units first exposed before it, counted or left out."""


@dataclass(frozen=True)
class Aggregates:
    summaries: list[PhaseSummary]
    census: Census
    seen: dict[str, Counter[int]]
    """By column of events and by arm, the units that have an event."""


class Aggregation:
    """Units are grouped by `age`, the number of cutoffs that they have passed. So one query serves metrics
    with any windows: each adds up the ages that are closed for it, and those that are open.
    """

    def __init__(self, join: Join, checkpoints: Sequence[datetime] = ()) -> None:
        self.join, self.scope, self.engine, self.checkpoints = join, join.scope, join.engine, checkpoints
        metrics = self.scope.design.metrics
        cutoffs = [self.scope.cutoff(metric) for metric in metrics]
        self.cutoffs = sorted(set(filter(None, cutoffs)), reverse=True)
        fields = {name: join.field(name) for name in self.scope.columns}
        self.measures = [
            Measure(
                metric, f"metric_{i}", fields, self.scope, self.cutoffs.index(cutoff) + 1 if cutoff else 0
            )
            for i, (metric, cutoff) in enumerate(zip(metrics, cutoffs, strict=True))
        ]
        # A funnel's steps take columns too: four weigh as much as a metric.
        widest = max(len(self.scope.with_steps(metric.slots)) for metric in metrics)
        size = METRICS_PER_QUERY // ceil(widest / 4)
        self.parts = [self.measures[start : start + size] for start in range(0, len(self.measures), size)]

    def queries(self) -> list[Table]:
        quantiles = [measure for measure in self.measures if measure.metric.type == "quantile"]
        return [*map(self._moments, self.parts), *map(self._histogram, quantiles)]

    def run(self) -> Aggregates:
        answers = [self._answer(part) for part in self.parts]
        summaries: list[PhaseSummary] = []
        seen: dict[str, Counter[int]] = {}
        for part, answer in zip(self.parts, answers, strict=True):
            _same(_sizes(answers[0]), _sizes(answer))
            groups = _groups(answer)
            for measure in part:
                summaries += self._summaries(measure, groups)
                for name in self.scope.with_steps(measure.names):
                    if self.scope.columns[name].has_events:
                        seen[name] = Counter()
                        for (_, arm), rows in groups.items():
                            seen[name][arm] += sum(row[f"{self.join.field(name)}_seen"] for row in rows)
        return Aggregates(summaries, self._census(answers[0]), seen)

    def _census(self, rows: Sequence[Row]) -> Census:
        kept, left_out, nameless = (
            [row for row in rows if row["standing"] == standing]
            for standing in (Standing.COUNTED, Standing.LEFT_OUT, Standing.NAMELESS)
        )
        return Census(
            counted=sum(row["units"] for row in kept),
            waiting=sum(row["units"] for row in kept if row["age"] < len(self.cutoffs)),
            mixed=sum(row["mixed_units"] for row in kept + left_out),
            left_out=sum(row["units"] for row in left_out),
            nameless=sum(row["most_exposures"] for row in nameless),
            exposed_before={
                time: sum(row[f"before_{i}"] for row in kept + left_out)
                for i, time in enumerate(self.checkpoints)
            },
        )

    def _summaries(self, measure: Measure, groups: Mapping[Group, Sequence[Row]]) -> list[PhaseSummary]:
        buckets: dict[tuple[Group, bool], list[Row]] = defaultdict(list)
        is_quantile = measure.metric.type == "quantile"
        if is_quantile and groups:
            for row in sorted(self.engine.rows(self._histogram(measure)), key=lambda row: row["low"]):
                buckets[(int(row["phase"]), row["arm"]), bool(row["closed"])].append(row)
        summaries = []
        for group, ages in sorted(groups.items()):
            for closed in True, False:
                rows = [row for row in ages if (row["age"] >= measure.closing_age) == closed]
                if is_quantile:
                    _same(measure.count(rows), sum(bucket["count"] for bucket in buckets[group, closed]))
                if rows:
                    summaries.append(measure.summary(group, rows, buckets[group, closed], closed))
        return summaries

    def _units(self, measures: Iterable[Measure]) -> Table:
        units = self.join.units(list(dict.fromkeys(name for measure in measures for name in measure.names)))
        first = units["first"]
        ages = [(first < cells.instant(cutoff, first), age) for age, cutoff in enumerate(self.cutoffs, 1)]
        return units.mutate(age=ibis.cases(*ages[::-1], else_=0) if ages else 0)

    def _faults(self, units: Table, measures: Sequence[Measure]) -> list[tuple[str, str, ibis.Value]]:
        """What may be wrong with a unit: the column, the problem, and the test for it."""
        faults = [
            (name, f'has an event whose "{column.time}" is {_NO_TIME}', units[flag])
            for name, column in self.scope.columns.items()
            if (flag := f"{self.join.field(name)}_undated") in units.columns
        ]
        faults += [
            (
                name,
                f"{_INCOMPARABLE} {' or '.join(map(shown, column.compared))}, which {NOT_FINITE}",
                units[flag],
            )
            for name, column in self.scope.columns.items()
            if (flag := f"{self.join.field(name)}_incomparable") in units.columns
        ]
        return faults + [fault for measure in measures for fault in measure.faults(units)]

    def _checked(self, measures: Sequence[Measure]) -> Table:
        units = self._units(measures)
        tests = [(test, i) for i, (_, _, test) in enumerate(self._faults(units, measures))]
        values = {name: value for measure in measures for name, value in measure.values(units).items()}
        return units.mutate(fault=ibis.cases(*tests), **values)

    def _moments(self, measures: Sequence[Measure]) -> Table:
        """A row per standing, phase, arm and age."""
        table = self._checked(measures)
        first = table["first"]
        return table.group_by("standing", "phase", "arm", "age").aggregate(
            units=table.count(),
            mixed_units=table.count(where=table.mixed),
            most_exposures=table.exposures.max(),
            first_fault=table.fault.min(),
            **{
                f"before_{i}": table.count(where=first < cells.instant(time, first))
                for i, time in enumerate(self.checkpoints)
            },
            **{name: table[name].count() for name in table.columns if name.endswith("_seen")},
            **{name: value for measure in measures for name, value in measure.aggregates(table).items()},
        )

    def _histogram(self, measure: Measure) -> Table:
        return measure.histogram(counted(self._units([measure])))

    def _answer(self, measures: Sequence[Measure]) -> list[Row]:
        rows = self._refusing_faults(measures)
        if sum(measure.centre(_groups(rows)) for measure in measures):
            rows = self._refusing_faults(measures)
        return rows

    def _refusing_faults(self, measures: Sequence[Measure]) -> list[Row]:
        rows = self.engine.rows(self._moments(measures))
        if wrong := [row["standing"] for row in rows if row["standing"] >= Standing.UNDATED]:
            count = sum(row["units"] for row in rows if row["standing"] == min(wrong))
            raise Invalid(
                f"assignments: {self._misassigned(Standing(min(wrong)))} (units affected: {count:,})"
            )
        faults = [row["first_fault"] for row in rows if row["standing"] == Standing.COUNTED]
        if (fault := min((fault for fault in faults if fault is not None), default=None)) is not None:
            table = counted(self._checked(measures))
            unit = self.engine.example(table.filter(table.fault == fault).unit)
            name, problem, _ = self._faults(self._units(measures), measures)[fault]
            cause = self._unreadable(name) if problem == NOT_FINITE else ""
            raise Invalid(f'unit {unit}, column "{name}" {problem}{cause}')
        return rows

    def _unreadable(self, name: str) -> str:
        """Where a column has text that is not a number, an example of it."""
        column = self.scope.columns[name]
        relation = column if column.has_events else self.scope.assignments
        table = self.join.table(relation)
        cell = cells.column(table, column.value or name)
        if cell.type().is_string():
            wrong = table.filter(*cells.matches(table, relation), ~cells.is_finite(cells.number(cell)))
            for row in self.engine.rows(wrong.select(example=cell.get_name()).limit(1)):
                place = f'"{relation.table}"' if relation.table else "its query"
                return f'; "{cell.get_name()}" in {place} holds {shown(row["example"])}'
        return ""

    def _misassigned(self, standing: Standing) -> str:
        spec, variants = self.scope.assignments, self.scope.design.variants
        units, rows = self.join.assigned(), self.join.exposures()
        unit = self.engine.example(units.filter(units.standing == standing.value).unit)
        if standing == Standing.UNDATED:
            return f'unit {unit} has a row whose "{spec.time}" is {_NO_TIME}'
        if standing == Standing.UNKNOWN_PHASE:
            return f'unit {unit} has a "{spec.phase}" that is not a phase of the experiment'
        if standing == Standing.REPEATED:
            name = next(name for name, column in self.scope.columns.items() if not column.has_events)
            return f'unit {unit} has several rows, but "{name}" is read from this table, so it needs one'
        stray = rows.filter(rows.unit.notnull(), rows.variant.fill_null("").notin(variants))
        return (
            f'{self.engine.example(stray.variant.fill_null(""))} in column "{spec.variant}" is not a variant '
            f'({", ".join(variants)}); leave such rows out with "where"'
        )


def _groups(rows: Iterable[Row]) -> dict[Group, list[Row]]:
    """The rows of the counted units, by age."""
    groups: dict[Group, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["age"]):
        if row["standing"] == Standing.COUNTED:
            groups[int(row["phase"]), row["arm"]].append(row)
    return groups


def _sizes(rows: Iterable[Row]) -> dict[tuple[Group, int], int]:
    return {(group, row["age"]): row["units"] for group, ages in _groups(rows).items() for row in ages}


def _same(first: object, second: object) -> None:
    if first != second:
        raise Unavailable("the tables changed between two queries, so nothing was sent; run it again")
