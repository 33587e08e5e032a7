"""Scan a table once for many experiments, by copying the rows and columns that they need.

A copy is a temporary table in the same engine. It changes no result, so an experiment that it does not suit
reads the table itself, and so do all of them in a session that may not make one.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, reduce
from operator import and_, or_

from ibis import Table

from alphaledger.errors import Invalid
from alphaledger.warehouse.checks.activity import looks_back
from alphaledger.warehouse.checks.hourly import all_visits, rows_by_hour
from alphaledger.warehouse.engine import Engine, Extract, extract_key
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.definitions import Relation
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join, Scan


@dataclass(frozen=True)
class Need:
    """What one experiment reads of one table."""

    table: Table
    columns: list[str]
    rows: Expression
    """A test of the rows that can count, or None if any can."""

    @classmethod
    def of(cls, join: Join, relations: Sequence[Relation]) -> "Need":
        table, columns = join.table(relations[0]), []
        for name, kind in join.scope.kinds(relations[0]).items():
            if kind != "optional" or name.lower() in map(str.lower, table.columns):
                columns.append(cells.column(table, name).get_name())
        tests = [cells.matches(table, relation, unreadable_passes=True) for relation in relations]
        return cls(
            table, columns, reduce(or_, (reduce(and_, each) for each in tests)) if all(tests) else None
        )


@dataclass
class Extracts:
    """The copies that the experiments of one run share."""

    sql: list[str] = field(default_factory=list)
    """The queries that read the original tables."""
    notes: list[str] = field(default_factory=list)
    _scopes: dict[str, Scope] = field(default_factory=dict)
    _extracts: dict[Hashable, Extract] = field(default_factory=dict)

    def engine_for(self, scope: Scope, engine: Engine) -> Engine:
        """Return an engine that reads the copies, unless the experiment has changed since they were made."""
        planned = self._scopes.get(scope.design.id)
        is_same = planned and (planned.columns, planned.eligibility) == (scope.columns, scope.eligibility)
        return replace(engine, extracts=self._extracts) if is_same else engine

    def make(self, engine: Engine, scopes: Sequence[Scope], *, dry_run: bool) -> None:
        """Copy each table that several of these experiments read. A dry run's copies of events are empty."""
        needs: dict[Hashable, list[Need]] = defaultdict(list)
        for scope in scopes:
            with suppress(Invalid):  # It fails again when its turn comes, and says why.
                for key, need in _needs(Join(scope, engine)).items():
                    needs[key].append(need)
                self._scopes[scope.design.id] = scope
        try:
            self._copy_all(engine, {key: each for key, each in needs.items() if len(each) > 1}, dry_run)
        except Invalid as error:
            self.notes.append(f"Each experiment scans the tables by itself, since {error}")

    def _copy_all(self, engine: Engine, needs: dict[Hashable, list[Need]], dry_run: bool) -> None:
        readers: dict[Hashable, list[tuple[Join, Scan]]] = defaultdict(list)
        for scope in self._scopes.values():
            if (key := extract_key(scope.assignments)) in needs and key not in self._extracts:
                query = _needed(needs[key], [])
                self._extracts[key] = Extract(engine.copy(query))
                self._show(engine, "Once, into a temporary table: the assignments.", query)
            join = Join(scope, replace(engine, extracts=dict(self._extracts)))
            for scan in scope.scans(scope.columns):
                if (key := extract_key(next(iter(scan.values())))) in needs:
                    readers[key].append((join, scan))
        for key, scans in readers.items():
            self._extracts[key] = self._copy_events(engine, needs[key], scans, dry_run)

    def _copy_events(
        self, engine: Engine, needs: Sequence[Need], readers: Sequence[tuple[Join, Scan]], dry_run: bool
    ) -> Extract:
        def copy(query: Table) -> Table:
            return engine.copy(query.limit(0) if dry_run else query)

        times = (join.since(looks_back(column)) for join, scan in readers for column in scan.values())
        since, (join, scan) = min(filter(None, times)), readers[0]
        name, column = next(iter(scan.items()))
        query = _needed(needs, cells.between(needs[0].table, column, since, join.until))
        rows = copy(query)
        self._show(engine, "Once, into a temporary table: the events that can count.", query)
        if any(need.rows is None for need in needs):
            return Extract(rows)
        visits = all_visits(join, name, since)
        hours, distinct = rows_by_hour(visits), visits.distinct()
        self._show(engine, "At most once, if some events have a gap.", hours)
        self._show(engine, "At most once, into a temporary table, if a check suspects a fault.", distinct)
        return Extract(rows, cache(lambda: engine.rows(hours)), cache(lambda: copy(distinct)))

    def _show(self, engine: Engine, when: str, query: Table) -> None:
        self.sql.append(f"-- {when}\n{engine.sql(query)}")


def _needs(join: Join) -> dict[Hashable, Need]:
    """Return what an experiment reads of each table. A CSV file is left out, since it is copied anyway."""
    scope = join.scope
    groups: list[list[Relation]] = [[scope.assignments]]
    groups += [[*scan.values()] for scan in scope.scans(scope.columns)]
    return {
        extract_key(relations[0]): Need.of(join, relations)
        for relations in groups
        if not join.engine.is_text_file(relations[0])
    }


def _needed(needs: Sequence[Need], bounds: Sequence[Expression]) -> Table:
    table, tests = needs[0].table, [need.rows for need in needs]
    if all(test is not None for test in tests):
        bounds = [*bounds, reduce(or_, {test.op(): test for test in tests}.values())]
    columns = dict.fromkeys(name for need in needs for name in need.columns)
    return (table.filter(*bounds) if bounds else table).select(*columns)
