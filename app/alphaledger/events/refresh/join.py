"""Restate one experiment by running the warehouse's join on the mirror, one cohort at a time.

Totals add up over units. So those of a cohort whose windows have closed are kept, until a late event or
exposure touches it, and a refresh costs what the open windows cost, however long the experiment has run.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from math import ceil
from typing import Any, TypeVar

import ibis
import numpy as np
from duckdb import DuckDBPyConnection
from ibis import Table

from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.events.refresh import engine as refresh_engine
from alphaledger.events.refresh.engine import MirrorEngine, Tables, as_columns, as_rows, compiler, late_ids
from alphaledger.events.refresh.linking import note_links
from alphaledger.events.refresh.mirror import ChangedDays, Mirror
from alphaledger.schemas.population import Omitted
from alphaledger.schemas.restatement import Finding, Restatement
from alphaledger.stats.arrays import Array
from alphaledger.warehouse.engine import Row, shown
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.restatement import restate_join
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join

Answer = TypeVar("Answer")

NO_END = 1_000_000
DAY_SECONDS = 86400
# This many days close together, since planning a cohort's queries costs as much as a few more open days.
COHORT_DAYS = 4
QUERIES_KEPT = 500
# No query depends on these fields of a design.
LABELS = {"id", "description", "owner", "tags", "team"}


@dataclass
class Cohort:
    """The units first exposed from the day `start` until before the day `end`, both since 1970."""

    start: int
    end: int
    totals: dict[Hashable, Any] = field(default_factory=dict)


def regrouped(cohorts: list[Cohort], changed: set[int], closed_before: int) -> list[Cohort]:
    """Cover all days with cohorts, keeping those without a `changed` day. The last has the open windows."""
    closed_before = max(closed_before, 0)
    intact = [each for each in cohorts if not any(each.start <= day < each.end for day in changed)]
    kept = [cohort for cohort in intact if cohort.end <= closed_before]
    starts, ends = [cohort.start for cohort in kept], [cohort.end for cohort in kept]
    gaps = zip([0, *ends], [*starts, closed_before], strict=True)
    new = [each for each in intact if (each.start, each.end) == (closed_before, NO_END)]
    new = new or [Cohort(closed_before, NO_END)]
    for start, end in gaps:
        # Days that have changed once will again, and should not take their quiet neighbours with them.
        inside = [day for day in changed if start <= day < end] if cohorts else []
        cuts = {start, end, *([min(inside), max(inside) + 1] if inside else [])}
        new += [Cohort(*span) for span in pairwise(sorted(cuts))]
    return sorted([*kept, *new], key=lambda cohort: cohort.start)


@ibis.udf.scalar.builtin(name="getvariable")  # type: ignore[untyped-decorator]
def _variable(called: str) -> datetime: ...  # type: ignore[empty-body]


@lru_cache(maxsize=256)
def _compiled(design: str) -> dict[Hashable, str]:
    """Return this design's cache of SQL, since Ibis takes longer to compile a query than DuckDB to run it."""
    return {}


@dataclass(frozen=True)
class _CohortJoin(Join):
    engine: MirrorEngine
    cache: "IncrementalJoin"
    asked: set[Hashable] = field(default_factory=set)
    chosen: set[int] = field(default_factory=set)  # Cohorts whose exposures are in a temporary table.

    def totals(
        self, question: Hashable, query: Callable[[], Table], cutoffs: Sequence[datetime]
    ) -> list[Row]:
        return list(chain.from_iterable(self._answers(question, query, cutoffs, as_rows)))

    def counts(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        parts = self._answers(question, query, (), as_columns)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def overall(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        return as_columns(self.engine.run(self._sql(question, query), self.engine.tables.exposures, "true"))

    def cutoff(self, position: int, time: datetime, like: Expression) -> Expression:
        self._set(position, time)
        return _variable(f"cutoff_{position}")

    @property
    def until(self) -> datetime:
        """No upper limit is needed, since the mirror holds back rows from the future."""
        return datetime(9000, 1, 1, tzinfo=UTC)

    @cached_property
    def began(self) -> None:
        """No lower limit is needed, since a cohort's WITH clause leaves out the earlier events."""

    @cached_property
    def by_id(self) -> Join:
        return Join(self.scope, replace(self.engine, numbered=False))

    @cached_property
    def as_written(self) -> Join:
        events = {name: source.as_text for name, source in self.engine.tables.events.items()}
        return Join(self.scope, replace(self.engine, tables=replace(self.engine.tables, events=events)))

    @property
    def may_misspell(self) -> bool:
        tables = self.engine.tables
        query = f"SELECT 1 FROM {tables.exposures} SEMI JOIN alike ON unit = code LIMIT 1"
        return tables.mirror.has_alike_ids and bool(self.engine.cursor.execute(query).fetchall())

    def _set(self, position: int, time: datetime) -> None:
        self.engine.cursor.execute(
            f"SET VARIABLE cutoff_{position} = TIMESTAMP '{time:%Y-%m-%d %H:%M:%S.%f}'"
        )

    def _sql(self, question: Hashable, query: Callable[[], Table]) -> str:
        queries = self.cache.queries
        if (sql := queries.get(question)) is None:
            if len(queries) >= QUERIES_KEPT:
                queries.clear()
            sql = queries[question] = self.engine.sql(query())
        return sql

    def _answers(
        self,
        question: Hashable,
        query: Callable[[], Table],
        cutoffs: Sequence[datetime],
        fetch: Callable[[DuckDBPyConnection], Answer],
    ) -> list[Answer]:
        sql, parts = self._sql(question, query), []
        for position, time in enumerate(cutoffs, 1):
            self._set(position, time)
        days = [time.timestamp() / DAY_SECONDS for time in cutoffs]
        for cohort in self.cache.cohorts:
            # A cutoff that moves outside a cohort changes nothing in it.
            self.asked.add(key := (question, *(min(max(day, cohort.start), cohort.end) for day in days)))
            if key not in cohort.totals:
                cohort.totals[key] = fetch(self._of_cohort(cohort, sql))
            parts.append(cohort.totals[key])
        return parts

    def _of_cohort(self, cohort: Cohort, query: str) -> DuckDBPyConnection:
        table, own = f"cohort_{cohort.start}", self.engine.tables.exposures
        late = f"late_{cohort.start}" if self.engine.tables.mirror.has_links else ""
        if cohort.start not in self.chosen:
            self.chosen.add(cohort.start)
            start, end = _midnight(cohort.start), _midnight(cohort.end)
            within = f"SEMI JOIN (FROM {own} WHERE {start} <= time AND time < {end}) USING (unit)"
            early = "" if cohort.end == NO_END else within
            self.engine.cursor.execute(f"""
                CREATE TEMP TABLE {table} AS FROM (FROM {own} WHERE time >= {start}) {early}
                ANTI JOIN (FROM {own} WHERE time < {start}) USING (unit)
            """)
            if late:
                self.engine.cursor.execute(f"CREATE TEMP TABLE {late} AS {late_ids(table)}")
        since, until = cohort.start - self.cache.days_before, cohort.end + self.cache.days_after
        return self.engine.run(
            query, table, f"time >= {_midnight(since)} AND time < {_midnight(until)}", late
        )


def _midnight(day: int) -> str:
    return f"make_timestamp({day * DAY_SECONDS * 10**6})"


def _days(span: timedelta | None) -> int:
    return ceil(span.total_seconds() / DAY_SECONDS) if span else 0


class IncrementalJoin:
    """An experiment's cohorts and queries, which are kept between refreshes until its setup changes."""

    def __init__(self, mirror: Mirror, number: int, setup: Setup, time: datetime) -> None:
        self._number, self._setup, self._definitions = number, setup, refresh_engine.definitions(setup.design)
        scope = self._scope(time)
        events = refresh_engine.sources(self._definitions, scope)
        self.tables = Tables(mirror, f"exposures_{number}", refresh_engine.exposure_properties(scope), events)
        self.queries = _compiled(
            f"{setup.design.model_dump_json(exclude=LABELS)} {scope.starts} {scope.eligibility.digest}"
        )
        self.cohorts: list[Cohort] = []
        self._changed: set[int] = set()
        columns = scope.columns.values()
        # How far from a unit's first exposure an event can count.
        self.days_before = max(_days(column.reach) for column in columns)
        self.days_after = max(0 if each.before else _days(each.final_after) or NO_END for each in columns)

    def _scope(self, time: datetime) -> Scope:
        starts = {phase.phase: phase.started_at for phase in self._setup.phases[1:]}
        return Scope.of(self._definitions, self._setup.design, starts, time, self._setup.eligibility)

    def note(self, changes: ChangedDays) -> bool:
        """Mark the cohorts that these changes touch, and say whether they can change the results."""
        names = (source.extract.event for source in self.tables.events.values())
        days = {day for name in names for day in changes.events.get(name, ())}
        self._changed |= (exposed := changes.exposures.get(self._number, set()))
        for day in days:
            # Without a window, all units are one cohort, and any of its days will do.
            reach = 0 if self.days_after == NO_END else self.days_after
            self._changed.update(range(day - reach, day + self.days_before + 1))
        return bool(days or exposed)

    def restatement(self, time: datetime, deleted_through: datetime | None) -> Restatement:
        scope = self._scope(time)
        closed_before = int(scope.horizon.timestamp() // DAY_SECONDS) - self.days_after
        closed_before -= (closed_before + self._number) % COHORT_DAYS  # Not all experiments on the same day.
        self.cohorts, self._changed = regrouped(self.cohorts, self._changed, closed_before), set()
        with self.tables.mirror.database.cursor() as cursor:
            join = _CohortJoin(
                scope, MirrorEngine(compiler(), tables=self.tables, cursor=cursor, numbered=True), self
            )
            try:
                restatement = restate_join(join).restatement
            except Invalid:  # It names a unit by its number, so the join is repeated to name the id.
                restatement = restate_join(join.by_id).restatement
            note_links(join, join.engine, restatement)
            restatement.omitted += self._unseen_repeats(cursor)
            lost = self._lost_events(cursor, deleted_through) if deleted_through else []
        for cohort in self.cohorts:
            cohort.totals = {key: found for key, found in cohort.totals.items() if key in join.asked}
        for provenance in restatement.metrics.values():
            provenance.findings = [*lost, *provenance.findings]
        return restatement

    def _unseen_repeats(self, cursor: DuckDBPyConnection) -> Omitted:
        """Count the repeated exposures that the mirror has left out, which the join does not see."""
        [(kept,)] = cursor.execute(f"SELECT count(*) FROM {self.tables.exposures}").fetchall()
        return Omitted(repeated=max(0, self.tables.mirror.received[self._number] - kept))

    def _lost_events(self, cursor: DuckDBPyConnection, deleted_through: datetime) -> list[Finding]:
        """Flag units whose events retention has deleted. Intake refuses them, but can race with deletion."""
        if (starts := self._setup.eligibility.starts) and starts > deleted_through:
            return []
        [(units, example)] = cursor.execute(
            f"SELECT count(DISTINCT id), min(id) FROM (FROM {self.tables.exposures} WHERE time <= ?)"
            " JOIN ids ON sender = code",
            [deleted_through.replace(tzinfo=None)],
        ).fetchall()
        detail = (
            f"{units:,} units, such as {shown(example)}, were exposed by {deleted_through:%Y-%m-%d %H:%M}"
            " UTC, and retention has deleted events up to then. Erase those units, or register a new id"
        )
        return [Finding(check="stale_source", detail=detail)] if units else []
