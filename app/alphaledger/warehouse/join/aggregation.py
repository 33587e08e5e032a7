"""Build and run the queries for every metric's summaries, and refuse data that can't be summarized."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product

import ibis
from ibis import Table

from alphaledger.errors import Invalid, Unavailable
from alphaledger.schemas.population import Omitted
from alphaledger.schemas.restatement import PhaseSummary
from alphaledger.warehouse.checks.invalid_values import SetAside
from alphaledger.warehouse.engine import Row, shown
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.moments import NOT_FINITE, Group, Measure
from alphaledger.warehouse.join.slices import LabelProfile, Slicing, sliced
from alphaledger.warehouse.join.units import Join, UnitStatus, counted

METRICS_PER_QUERY = 45
COLUMNS_PER_QUERY = 1600  # Postgres allows 1,664.
_NO_TIME = (
    "empty or not an ISO 8601 time (2026-03-31 14:00:00, with an offset such as +01:00 and no zone name)"
)


@dataclass(frozen=True)
class UnitCounts:
    """How many units the assignments hold."""

    counted: int
    waiting: int
    """The counted units whose window is still open for some metric."""
    mixed: int
    left_out: int
    omitted: Omitted
    exposed_before: dict[datetime, int]
    """For each checkpoint, the units first exposed before it, whether counted or left out."""
    ineligible_before: dict[datetime, int]
    """The same count for units that are excluded or outside the plan's dates."""

    @property
    def units(self) -> int:
        """All the units that were exposed, whatever became of them."""
        return self.counted + self.left_out + self.omitted.ineligible


@dataclass(frozen=True)
class Aggregates:
    summaries: list[PhaseSummary]
    census: UnitCounts
    seen: dict[str, Counter[int]]
    """The number of units that have an event, by column and arm."""
    invalid: dict[str, Counter[int]]
    """The number of units that have an invalid event, by column and arm."""
    set_aside: dict[str, SetAside]
    """By metric, the units that fail its checks. Only the events feed has any; elsewhere they are refused."""


class Aggregation:
    """Units are grouped by `age`, the number of cutoffs that they have passed. So one query serves metrics
    with any windows: each adds up the ages that are closed for it, and those that are open.
    """

    def __init__(self, join: Join, profile: LabelProfile, checkpoints: Sequence[datetime] = ()) -> None:
        self.join, self.scope, self.engine = join, join.scope, join.engine
        self.reported, self.checkpoints = profile.reported, checkpoints
        metrics = self.scope.design.metrics
        cutoffs = [self.scope.cutoff(metric) for metric in metrics]
        self.cutoffs = sorted(set(filter(None, cutoffs)), reverse=True)
        ages = [self.cutoffs.index(cutoff) + 1 if cutoff else 0 for cutoff in cutoffs]
        self.measures = [
            Measure(metric, f"metric_{i}", join, profile.covariates[metric.name], age)
            for i, (metric, age) in enumerate(zip(metrics, ages, strict=True))
        ]
        size = min(METRICS_PER_QUERY, COLUMNS_PER_QUERY // max(measure.width for measure in self.measures))
        self.parts = [self.measures[start : start + size] for start in range(0, len(self.measures), size)]

    def queries(self) -> list[Table]:
        quantiles = [measure for measure in self.measures if measure.metric.type == "quantile"]
        return [*map(self._moments, self.parts), *map(self._histogram, quantiles)]

    def run(self) -> Aggregates:
        answers = [self._answer(part) for part in self.parts]
        summaries: list[PhaseSummary] = []
        seen: dict[str, Counter[int]] = {}
        invalid: dict[str, Counter[int]] = {}
        set_aside: dict[str, SetAside] = {}
        for part, answer in zip(self.parts, answers, strict=True):
            _require_unchanged(_sizes(answers[0]), _sizes(answer))
            groups, slicings = _groups(answer), self._slicings(part)
            for measure in part:
                summaries += self._summaries(measure, groups, slicings)
                if (check := _first_fault(answer, measure)) is not None:
                    set_aside[measure.metric.name] = self._set_aside(measure, groups, check)
            for name in {name for measure in part for name in self.scope.needs(measure.metric)}:
                if self.scope.columns[name].has_events:
                    seen[name], invalid[name], field = Counter(), Counter(), self.join.field(name)
                    for (_, arm), rows in groups.items():
                        seen[name][arm] += sum(row[f"{field}_seen"] for row in _first_slicing(rows))
                        invalid[name][arm] += sum(
                            row.get(f"{field}_invalid", 0) for row in _first_slicing(rows)
                        )
        ordered = {name: seen[name] for name in self.scope.columns if name in seen}
        return Aggregates(summaries, self._census(_first_slicing(answers[0])), ordered, invalid, set_aside)

    def _set_aside(self, measure: Measure, groups: Mapping[Group, Sequence[Row]], check: int) -> SetAside:
        name, problem, _ = self._checks(self._units([measure]), [measure])[check]
        found = SetAside(f'"{name}" {problem}', Counter(), Counter())
        for (_, arm), rows in groups.items():
            found.units[arm] += sum(row[f"{measure.key}_faults"] for row in _first_slicing(rows))
            found.exposed[arm] += sum(row["units"] for row in _first_slicing(rows))
        return found

    def _census(self, rows: Sequence[Row]) -> UnitCounts:
        def total(field: str, *statuses: UnitStatus) -> int:
            return sum(int(row[field]) for row in rows if row["unit_status"] in statuses)

        kept = [row for row in rows if row["unit_status"] == UnitStatus.COUNTED]
        eligible = UnitStatus.COUNTED, UnitStatus.LEFT_OUT
        others = UnitStatus.BEFORE_START, UnitStatus.AFTER_END, UnitStatus.EXCLUDED
        times = list(enumerate(self.checkpoints))
        return UnitCounts(
            counted=total("units", UnitStatus.COUNTED),
            waiting=sum(row["units"] for row in kept if row["age"] < len(self.cutoffs)),
            mixed=total("mixed_units", *eligible),
            left_out=total("units", UnitStatus.LEFT_OUT),
            omitted=Omitted(
                nameless=total("all_exposures", UnitStatus.NAMELESS),
                repeated=total("all_exposures", *eligible, *others) - total("units", *eligible, *others),
                before_start=total("units", UnitStatus.BEFORE_START),
                after_end=total("units", UnitStatus.AFTER_END),
                excluded=total("units", UnitStatus.EXCLUDED),
            ),
            exposed_before={time: total(f"before_{i}", *eligible) for i, time in times},
            ineligible_before={time: total(f"before_{i}", *others) for i, time in times},
        )

    def _summaries(
        self, measure: Measure, groups: Mapping[Group, Sequence[Row]], slicings: Sequence[Slicing]
    ) -> Iterator[PhaseSummary]:
        histogram: dict[tuple[Group, bool], list[Row]] = defaultdict(list)
        is_quantile = measure.metric.type == "quantile"
        if is_quantile and groups:
            for row in self._totals("histogram", [measure], lambda: self._histogram(measure)):
                histogram[(int(row["phase"]), row["arm"]), bool(row["closed"])].append(row)
        for (group, ages), closed in product(sorted(groups.items()), (True, False)):
            rows = [row for row in ages if (row["age"] >= measure.closing_age) == closed]
            buckets, state = histogram[group, closed], {"open": None if closed else True}
            if is_quantile:
                _require_unchanged(
                    measure.count(_first_slicing(rows)),
                    sum(bucket["count"] for bucket in _first_slicing(buckets)),
                )
            slices, slices_buckets = _slices(rows, slicings), _slices(buckets, slicings)
            if rows and not self.scope.design.columns.cluster:
                whole = measure.summary(group, _first_slicing(rows), _first_slicing(buckets))
                yield PhaseSummary(**whole | measure.regression(group, _first_slicing(rows), slices) | state)
            for slicing in self.reported:
                is_cluster = slicing.kind == "cluster"
                # Open windows are only used to detect overall harm, so they are not split by segment.
                if is_cluster or (closed and slicing.kind != "whole"):
                    for value, own in sorted(slices[slicing].items()):
                        if is_cluster and not value:  # These units have been set aside.
                            continue
                        name = {"cluster": value} if is_cluster else {"segment": {slicing.name: value}}
                        part = measure.summary(group, own, slices_buckets[slicing].get(value, []))
                        yield PhaseSummary(**part | name | state)

    def _slicings(self, measures: Iterable[Measure]) -> list[Slicing]:
        levels = (
            covariate.slicing for measure in measures for covariate in measure.listed if covariate.levels
        )
        return list(dict.fromkeys([*self.reported, *levels]))

    def _units(self, measures: Sequence[Measure]) -> Table:
        labels = [name for slicing in self.reported for name in slicing.labels]
        labels += [name for measure in measures for name in measure.metric.regressors]
        units = self.join.units([name for measure in measures for name in measure.names], labels)
        first = units["first"]
        ages = [(first < self.join.cutoff(age, time, first), age) for age, time in enumerate(self.cutoffs, 1)]
        return units.mutate(age=ibis.cases(*ages[::-1], else_=0) if ages else 0)

    def _checks(self, units: Table, measures: Sequence[Measure]) -> list[tuple[str, str, ibis.Value]]:
        """List the checks on a unit, each as its column, its message and the test that finds it."""
        checks = [
            (name, f'has an event whose "{column.time}" is {_NO_TIME}', units[flag])
            for name, column in self.scope.columns.items()
            if (flag := f"{self.join.field(name)}_undated") in units.columns
            and not self.scope.design.feeding.joins  # Its intake refuses such events.
        ]
        if cluster := self.scope.design.columns.cluster:
            checks.append(
                (cluster, "is empty; every unit needs a cluster", units[self.join.label(cluster)] == "")
            )
        return checks + [check for measure in measures for check in measure.checks(units)]

    def _checked(self, measures: Sequence[Measure]) -> Table:
        """Add the values, and the number of the first check that each unit fails.

        Anybody with an app's token can send such a unit to the events feed, so there it must not stop the
        query, and each metric counts its own.
        """
        units = self._units(measures)
        added = {name: value for measure in measures for name, value in measure.values(units).items()}
        for together in [[each] for each in measures] if self.scope.design.feeding.joins else [measures]:
            tests = [(test, i) for i, (_, _, test) in enumerate(self._checks(units, together))]
            added[f"{together[0].key}_fault"] = ibis.cases(*tests)
        return units.mutate(**added)

    def _moments(self, measures: Sequence[Measure]) -> Table:
        """Build the query of moments, with a row per slice, unit status, phase, arm and age."""
        table = sliced(self.join, self._checked(measures), self._slicings(measures))
        first, faults = table["first"], [name for name in table.columns if name.endswith("_fault")]
        return table.group_by("slicing", "slice", "unit_status", "phase", "arm", "age").aggregate(
            units=table.count(),
            mixed_units=table.count(where=table.mixed),
            all_exposures=table.exposures.sum(),
            **{name: table[name].min() for name in faults},
            **{f"{name}s": table[name].count() for name in faults},
            **{
                f"before_{i}": table.count(where=first < cells.instant(time, first))
                for i, time in enumerate(self.checkpoints)
            },
            **{name: table[name].count() for name in table.columns if name.endswith(("_seen", "_invalid"))},
            **{name: value for measure in measures for name, value in measure.aggregates(table).items()},
        )

    def _histogram(self, measure: Measure) -> Table:
        units = counted(self._units([measure]))
        return measure.histogram(units, lambda table: sliced(self.join, table, self.reported))

    def _totals(self, kind: str, measures: Sequence[Measure], query: Callable[[], Table]) -> list[Row]:
        states = tuple(
            (each.key, each.closing_age, repr(each.centres), each.metric.limits, each.listed)
            for each in measures
        )
        question = kind, states, self.reported, len(self.cutoffs), *self.checkpoints
        return self.join.totals(question, query, self.cutoffs)

    def _answer(self, measures: Sequence[Measure]) -> list[Row]:
        rows = self._validated_moments(measures)
        if sum(measure.centre(_groups(_first_slicing(rows))) for measure in measures):
            rows = self._validated_moments(measures)
        return rows

    def _validated_moments(self, measures: Sequence[Measure]) -> list[Row]:
        answer = self._totals("moments", measures, lambda: self._moments(measures))
        rows = _first_slicing(answer)
        if wrong := [row["unit_status"] for row in rows if row["unit_status"] >= UnitStatus.UNDATED]:
            count = sum(row["units"] for row in rows if row["unit_status"] == min(wrong))
            raise Invalid(
                f"assignments: {self._assignment_error(UnitStatus(min(wrong)))} (units affected: {count:,})"
            )
        if not self.scope.design.feeding.joins and (check := _first_fault(rows, measures[0])) is not None:
            table = counted(self._checked(measures))
            unit = self.engine.example(table.filter(table[f"{measures[0].key}_fault"] == check).unit)
            name, problem, _ = self._checks(self._units(measures), measures)[check]
            cause = self._unreadable(name) if problem == NOT_FINITE else ""
            raise Invalid(f'unit {unit}, column "{name}" {problem}{cause}')
        return answer

    def _unreadable(self, name: str) -> str:
        """Quote an example of a column's non-numeric text for a message, if it has any."""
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

    def _assignment_error(self, status: UnitStatus) -> str:
        spec, variants = self.scope.assignments, self.scope.design.variants
        units, rows = self.join.assigned(), self.join.exposures()
        unit = self.engine.example(units.filter(units.unit_status == status.value).unit)
        if status == UnitStatus.UNDATED:
            return f'unit {unit} has a row whose "{spec.time}" is {_NO_TIME}'
        if status == UnitStatus.UNKNOWN_PHASE:
            return f'unit {unit} has a "{spec.phase}" that is not a phase of the experiment'
        if status == UnitStatus.REPEATED:
            name = self.scope.in_assignments[0]
            return f'unit {unit} has several rows, but "{name}" is read from this table, so it needs one'
        stray = rows.filter(rows.unit.notnull(), rows.variant.fill_null("").notin(variants))
        return (
            f'{self.engine.example(stray.variant.fill_null(""))} in column "{spec.variant}" is not a variant '
            f'({", ".join(variants)}); leave such rows out with "where"'
        )


def _groups(rows: Iterable[Row]) -> dict[Group, list[Row]]:
    """Group the counted units' rows by phase and arm, in an order that does not depend on the engine."""
    groups: dict[Group, list[Row]] = defaultdict(list)
    kept = (row for row in rows if row["unit_status"] == UnitStatus.COUNTED)
    for row in sorted(kept, key=lambda row: (row["age"], row["slice"])):
        groups[int(row["phase"]), row["arm"]].append(row)
    return groups


def _first_fault(rows: Iterable[Row], measure: Measure) -> int | None:
    failed = (row.get(f"{measure.key}_fault") for row in rows if row["unit_status"] == UnitStatus.COUNTED)
    return min((check for check in failed if check is not None), default=None)


def _first_slicing(rows: Iterable[Row]) -> list[Row]:
    """Keep the rows of the first slicing, which together hold each unit exactly once."""
    return [row for row in rows if row["slicing"] == 0]


def _slices(rows: Sequence[Row], slicings: Sequence[Slicing]) -> dict[Slicing, dict[str, list[Row]]]:
    slices: dict[Slicing, dict[str, list[Row]]] = defaultdict(dict)
    for row in rows:
        slicing = slicings[row["slicing"]]
        slices[slicing].setdefault(slicing.value(row), []).append(row)
    return slices


def _sizes(rows: Iterable[Row]) -> Counter[tuple[Group, int]]:
    sizes: Counter[tuple[Group, int]] = Counter()
    for group, own in _groups(_first_slicing(rows)).items():
        for row in own:
            sizes[group, row["age"]] += row["units"]
    return sizes


def _require_unchanged(first: object, second: object) -> None:
    if first != second:
        raise Unavailable("the tables changed between two queries, so nothing was sent; run it again")
