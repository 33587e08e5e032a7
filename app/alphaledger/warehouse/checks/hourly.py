"""Exposures and events counted by hour in the engine, for the checks on a table's loads."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import ibis
import ibis.expr.operations as ops
import numpy as np
from ibis import Table

from alphaledger.stats.arrays import Array
from alphaledger.warehouse.engine import Extract, extract_key
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.definitions import BoundColumn
from alphaledger.warehouse.join.units import Join, Scan, as_numbers, counted, same_id

Counts = dict[str, Array]
"""A query's result, as an array for each column. Several rows for the same hour are to be added up."""


def opening_hour(column: BoundColumn) -> int:
    """Return the whole hours from an exposure until its window opens. An event's age counts from then."""
    return (column.delay or timedelta(0)) // timedelta(hours=1)


def rows_by_hour(visits: Table) -> Table:
    return visits.group_by("hour").aggregate(rows=visits.count())


def all_visits(join: Join, name: str, since: datetime | None) -> Table:
    """Select the `owner` and `hour` of every row in a column's table, whatever its event."""
    events = join.events({name: join.scope.columns[name]}, since)
    return events.filter(events.time.notnull()).select("owner", hour=cells.hour(events.time))


@dataclass
class HourlyCounts:
    """Hours count from 1970. `one_in` samples one unit in so many, the same units in every query."""

    join: Join
    _answers: dict[Hashable, Counts] = field(default_factory=dict)

    @property
    def can_sample(self) -> bool:
        return cells.is_whole(self.join.exposures().unit) or self.join.engine.backend.has_operation(ops.Hash)

    def exposures(self, one_in: int) -> Counts:
        """Count `units` by `arm` and `hour` of first exposure."""
        return self.join.counts(("exposures", one_in), lambda: self._exposures(one_in))

    def _exposures(self, one_in: int) -> Table:
        units = counted(self.join.assigned(one_in=one_in))
        return units.group_by("arm", hour=cells.hour(units["first"])).aggregate(units=units.count())

    def values(self, name: str) -> Counts:
        """Count as `exposures` does, but only units whose value in this column is neither null nor 0."""
        units = counted(self.join.assigned([name]))
        units = units.filter(units[self.join.field(name)] != 0)
        return self._rows(
            units.group_by("arm", hour=cells.hour(units["first"])).aggregate(units=units.count())
        )

    def events(self, scan: Scan, one_in: int, ages: Sequence[int]) -> dict[str, Counts]:
        """Count each column's units with `events`, by `arm`, `hour` and `age` class. `doubled` counts those
        with at least twice as many rows as distinct times. Each unit has a total weight of 1.
        """
        found = self.join.counts(("events", *scan, one_in), lambda: self.events_query(scan, one_in, ages))
        places = {name: found[name] for name in ("arm", "hour", "age")}
        keys = {name: self.join.field(name) for name in scan}
        return {
            name: places
            | {kind: found[f"{key}_{kind}"] for kind in ("events", "doubled") if f"{key}_{kind}" in found}
            for name, key in keys.items()
        }

    def events_query(self, scan: Scan, one_in: int, ages: Sequence[int]) -> Table:
        units = counted(self.join.assigned(one_in=one_in)).select("unit", "first", "arm")
        pairs = self.join.pairs(units, scan)
        pairs = pairs.filter(pairs.time.notnull())
        keys = {name: self.join.field(name) for name in scan}
        counts: dict[str, Expression] = {}
        for name, key in keys.items():
            inside = self.join.inside(pairs, name)
            inside = inside & pairs[key].notnull() if scan[name].value else inside
            counts[f"{key}_rows"] = pairs.time.count(where=inside)
            if scan[name].counts_copies:
                counts[f"{key}_times"] = pairs.time.nunique(where=inside)
        hours = {"hour": cells.hour(pairs.time), "exposed": cells.hour(pairs["first"])}
        visits = pairs.group_by("unit", "arm", **hours).aggregate(**counts)
        age = visits.hour - visits.exposed - opening_hour(next(iter(scan.values())))
        classes = ibis.cases(*((age < bound, i) for i, bound in enumerate(ages[1:])), else_=len(ages) - 2)
        weights = {}
        for key in keys.values():
            active = (visits[f"{key}_rows"] > 0).ifelse(cells.real(1), cells.real(0))
            weights[f"{key}_weight"] = active / active.sum().over(group_by=visits.unit).nullif(0)
        visits, totals = visits.mutate(age=classes, **weights), {}
        for name, key in keys.items():
            totals[f"{key}_events"] = visits[f"{key}_weight"].sum()
            if scan[name].counts_copies:
                twice = visits[f"{key}_rows"] >= 2 * visits[f"{key}_times"]
                totals[f"{key}_doubled"] = visits[f"{key}_weight"].sum(where=twice)
        return visits.group_by("arm", "hour", "age").aggregate(**totals)

    def table(self, name: str, since: datetime) -> Counts:
        """Count all `rows` of a column's table by `hour`, whatever their unit or event."""
        if (extract := self._extract(name)) and extract.hours:
            rows = extract.hours()
            return {key: np.array([row[key] for row in rows], dtype=float) for key in ("hour", "rows")}
        if (question := ("table", self.join.scope.columns[name].scan, since)) not in self._answers:
            self._answers[question] = self.join.overall(
                question, lambda: rows_by_hour(self.visits(name, since))
            )
        return self._answers[question]

    def people(self, name: str, since: datetime, *, with_units: bool) -> Counts:
        """Count the `people` in a column's table by `hour`. Each person has a total weight of 1."""
        return self._rows(self.people_query(name, since, with_units=with_units))

    def people_query(self, name: str, since: datetime, *, with_units: bool) -> Table:
        events = self.visits(name, since)
        if not with_units:
            units = self.join.exposures().select("unit", assigned=ibis.literal(1)).distinct()
            events = events.left_join(units, same_id(events.owner, units.unit))
            # Where there is no match, ClickHouse fills in 0 and not NULL.
            events = events.filter(events.assigned.fill_null(0) == 0).select("owner", "hour")
        visits = events.distinct()
        visits = visits.mutate(weight=cells.real(1) / visits.hour.count().over(group_by=visits.owner))
        return visits.group_by("hour").aggregate(people=visits.weight.sum())

    def visits(self, name: str, since: datetime) -> Table:
        """Return `all_visits`, from a shared copy if there is one."""
        if (extract := self._extract(name)) and extract.visits:
            visits = extract.visits()
            return visits.filter(visits.hour >= int(since.timestamp() // 3600))
        return all_visits(self.join, name, since)

    def _extract(self, name: str) -> Extract | None:
        return self.join.engine.extracts.get(extract_key(self.join.scope.columns[name]))

    def _rows(self, query: Table) -> Counts:
        """Run a query once and cache it, since columns that share a table repeat the same queries."""
        key = self.join.engine.sql(query)
        if key not in self._answers:
            self._answers[key] = as_numbers(query, self.join.engine.rows(query))
        return self._answers[key]
