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
from typing import Any, NamedTuple, TypeVar

import ibis
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection
from ibis import Table

from alphaledger.analysis.setup import Setup
from alphaledger.events.refresh import engine as refresh_engine
from alphaledger.events.refresh.engine import MirrorEngine, Tables, as_columns, as_rows, compiler, late_ids
from alphaledger.events.refresh.linking import note_links
from alphaledger.events.refresh.mirror import MirrorState
from alphaledger.events.refresh.sources import Source, literal
from alphaledger.schemas.population import Omitted
from alphaledger.schemas.restatement import Finding, Restatement
from alphaledger.stats.arrays import Array
from alphaledger.tables.events import EARLIEST, EVENTS, LINKS
from alphaledger.warehouse.engine import Row, shown
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.restatement import restate_join
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join, Scan

Answer = TypeVar("Answer")

NO_END = 1_000_000
DAY_SECONDS = 86400
# This many days close together, since planning a cohort's queries costs as much as a few more open days.
COHORT_DAYS = 4
QUERIES_KEPT = 500
ASSIGNED = "assigned_units"
# No query depends on these fields of a design.
LABELS = {"id", "description", "owner", "tags", "team"}


@dataclass
class Cohort:
    """The units first exposed from the day `start` until before the day `end`, both since 1970."""

    start: int
    end: int
    totals: dict[Hashable, Any] = field(default_factory=dict)
    id: object = field(default_factory=object)  # It tells the cohort from an earlier one of the same days.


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


@dataclass
class Queries:
    """A design's SQL, which is kept since Ibis takes longer to compile a query than DuckDB to run it."""

    answering: dict[Hashable, str] = field(default_factory=dict)
    steps: dict[str, str] = field(default_factory=dict)


@lru_cache(maxsize=256)
def _shared_queries(design: str) -> Queries:
    return Queries()


class Progress(NamedTuple):
    """What a restart goes on from: the closed cohorts as of one `version` of the mirror, and the SQL."""

    version: int
    cohorts: list[Cohort]
    queries: Queries


class _History(NamedTuple):
    """The history of the units first exposed from the day `start` until before the day `end`."""

    start: int
    end: int
    rows: pa.Table


@dataclass(frozen=True)
class _CohortJoin(Join):
    engine: MirrorEngine
    cache: "IncrementalJoin"
    asked: set[Hashable] = field(default_factory=set)
    made: set[str] = field(default_factory=set)  # The temporary tables so far.

    def totals(
        self, question: Hashable, query: Callable[[], Table], cutoffs: Sequence[datetime]
    ) -> list[Row]:
        return list(chain.from_iterable(self._answers(question, query, cutoffs, as_rows)))

    def counts(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        parts = self._answers(question, query, (), as_columns)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def overall(self, question: Hashable, query: Callable[[], Table]) -> dict[str, Array]:
        return as_columns(self.engine.run(self._sql(question, query)))

    def scans(self, names: Sequence[str]) -> Sequence[Scan]:
        past = [name for name in names if self.scope.columns[name].before]
        return [*self.scope.scans(name for name in names if name not in past), *self.scope.scans(past)]

    def per_unit(self, units: Table, scan: Scan) -> Table:
        totals = super().per_unit(units, scan)
        if self.engine.prefix or not all(column.before for column in scan.values()):
            return totals
        return self._as_step("history_" + "_".join(map(self.field, scan)), totals)

    def assigned(self, names: Sequence[str] = (), one_in: int = 1, labels: Sequence[str] = ()) -> Table:
        if names or labels:
            return super().assigned(names, one_in, labels)
        units = self._as_step(ASSIGNED, super().assigned())
        return units.filter(units.unit % one_in == 0) if one_in > 1 else units

    def _as_step(self, name: str, query: Table) -> Table:
        """Put a table's name in place of a query, so that each cohort computes it only once."""
        if name not in self.engine.steps:
            self.engine.steps[name] = self.engine.sql(query)
        return ibis.table(query.schema(), name)

    def cutoff(self, position: int, time: datetime, like: Expression) -> Expression:
        self._set(position, time)
        return _variable(f"cutoff_{position}")

    @property
    def until(self) -> datetime:
        """No upper limit is needed, since the engine leaves out rows from the future."""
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
        return tables.state.has_alike_ids and bool(self.engine.cursor.execute(query).fetchall())

    def _set(self, position: int, time: datetime) -> None:
        self.engine.cursor.execute(f"SET VARIABLE cutoff_{position} = {literal(time)}")

    def _sql(self, question: Hashable, query: Callable[[], Table]) -> str:
        queries = self.cache.queries.answering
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
        late = f"late_{cohort.start}" if self.engine.tables.state.has_links else ""
        if table not in self.made:
            self.made.add(table)
            start, end = _midnight(cohort.start), _midnight(cohort.end)
            within = f"SEMI JOIN (FROM {own} WHERE {start} <= time AND time < {end}) USING (unit)"
            early = "" if cohort.end == NO_END else within
            properties = "properties" if self.engine.tables.exposure_properties else "NULL AS properties"
            self.engine.cursor.execute(f"""
                CREATE TEMP TABLE {table} AS SELECT sender, device, unit, time, variant, {properties}
                FROM (FROM {own} WHERE time >= {start}) {early}
                ANTI JOIN (FROM {own} WHERE time < {start}) USING (unit)
            """)
            if late:
                self.engine.cursor.execute(f"CREATE TEMP TABLE {late} AS {late_ids(table)}")
        steps = {name: f"{name}_{table}" for name in self.engine.steps_in(query)}
        for name in (name for name in steps if steps[name] not in self.made):
            self.made.add(steps[name])
            if name == ASSIGNED:
                units = self.engine.bound(self.engine.steps[name], table, "true")
                self.engine.cursor.execute(f"CREATE TEMP TABLE {steps[name]} AS {units}")
            else:
                self.engine.cursor.register(steps[name], self._history(name, cohort, table, late))
        span = _between(cohort.start - self.cache.days_joined_before, cohort.end + self.cache.days_after)
        return self.engine.cursor.execute(self.engine.bound(query, table, span, late, steps))

    def _history(self, name: str, cohort: Cohort, table: str, late: str) -> pa.Table:
        """Compute the history of those of a cohort's units for which it is not known yet."""
        known, parts = self.cache.histories.get(name), []
        end = known.end if known and known.start <= cohort.start else cohort.start
        early = f"JOIN (FROM {table} WHERE time < {_midnight(end)}) USING (unit)"
        if known and end > cohort.start:
            self.engine.cursor.register("known", known.rows)
            parts.append(self.engine.cursor.sql(f"FROM known SEMI {early}").to_arrow_table())
        if end < cohort.end or not parts:
            span = _between(max(end, cohort.start) - self.cache.days_before, cohort.end + 1)
            query = self.engine.bound(self.engine.steps[name], f"(FROM {table} ANTI {early})", span, late)
            parts.append(self.engine.cursor.sql(query).to_arrow_table())
        rows = pa.concat_tables(parts)
        if cohort.end == NO_END:
            self.cache.histories[name] = _History(cohort.start, NO_END, rows)
        return rows


def _between(start: int, end: int) -> str:
    return f"time >= {_midnight(start)} AND time < {_midnight(end)}"


def _midnight(day: int) -> str:
    return f"make_timestamp({day * DAY_SECONDS * 10**6})"


def _days(span: timedelta | None) -> int:
    return ceil(span.total_seconds() / DAY_SECONDS) if span else 0


class IncrementalJoin:
    """An experiment's cohorts and queries, which are kept between refreshes until its setup changes."""

    def __init__(self, number: int, setup: Setup, time: datetime) -> None:
        self._number, self.setup, self._definitions = number, setup, refresh_engine.definitions(setup.design)
        scope = self.scope(time)
        self._events = refresh_engine.sources(self._definitions, scope)
        self._exposure_properties = refresh_engine.exposure_properties(scope)
        self.queries = _shared_queries(
            f"{setup.design.model_dump_json(exclude=LABELS)} {scope.starts} {scope.eligibility.digest}"
        )
        self.cohorts, self.histories = list[Cohort](), dict[str, _History]()
        self.version = 0  # That of the mirror, as of which the cohorts and histories are right.
        self._strays_before: datetime | None = None
        columns = scope.columns.values()
        # How far from a unit's first exposure an event can count. Only a funnel's history is not kept.
        self.days_before = max(_days(each.reach) for each in columns)
        self.days_joined_before = max(
            _days(each.reach) * (not each.before or bool(each.after)) for each in columns
        )
        self.days_after = max(0 if each.before else _days(each.final_after) or NO_END for each in columns)

    def scope(self, time: datetime) -> Scope:
        starts = {phase.phase: phase.started_at for phase in self.setup.phases[1:]}
        return Scope.of(self._definitions, self.setup.design, starts, time, self.setup.eligibility)

    def needs(self, first_exposure: datetime) -> list[Source]:
        events = (source.need(first_exposure) for source in self._events.values())
        return [Source(LINKS), Source(self._number), *events]

    def is_behind(self, state: MirrorState) -> bool:
        return state.version > self.version and any(self._changed_days(state))

    def _changed_days(self, state: MirrorState) -> tuple[set[int], set[int]]:
        """Return the days of the events, and of the exposures, that have changed since the last refresh."""
        events = (state.days_changed((EVENTS, each.event), self.version) for each in self._events.values())
        return set[int]().union(*events), state.days_changed((self._number, ""), self.version)

    def progress(self) -> Progress:
        queries = Queries(self.queries.answering.copy(), self.queries.steps.copy())
        return Progress(self.version, [] if self._strays_before else self.cohorts[:-1], queries)

    def resume(self, progress: Progress) -> None:
        self.version, self.cohorts = progress.version, progress.cohorts
        self.queries.steps.update(progress.queries.steps)
        self.queries.answering.update(progress.queries.answering)

    def engine(
        self, cursor: DuckDBPyConnection, state: MirrorState, time: datetime, first_exposure: datetime
    ) -> MirrorEngine:
        """Return an engine on a snapshot of the mirror, and forget whatever has changed in it."""
        has_strays = not self.setup.design.starts and state.earliest.get(self._number, time) < first_exposure
        if (strays_before := first_exposure if has_strays else None) != self._strays_before:
            self._strays_before, self.cohorts, self.histories = strays_before, [], {}
        events, changed = self._changed_days(state)
        for name, (start, end, rows) in self.histories.items():
            touching = [day for day in events if day >= start - self.days_before]
            self.histories[name] = _History(
                start, min([end, *touching, *(d for d in changed if d >= start)]), rows
            )
        for day in events:
            # Without a window, all units are one cohort, and any of its days will do.
            reach = 0 if self.days_after == NO_END else self.days_after
            changed.update(range(day - reach, day + self.days_before + 1))
        closed_before = int(self.scope(time).horizon.timestamp() // DAY_SECONDS) - self.days_after
        closed_before -= (closed_before + self._number) % COHORT_DAYS  # Not all experiments on the same day.
        self.cohorts, self.version = regrouped(self.cohorts, changed, closed_before), state.version
        tables = Tables(
            state,
            time,
            self._number,
            first_exposure,
            strays_before or EARLIEST,
            self._exposure_properties,
            self._events,
        )
        return MirrorEngine(compiler(), tables=tables, cursor=cursor, numbered=True, steps=self.queries.steps)

    def restatement(self, engine: MirrorEngine, deleted_through: datetime | None) -> Restatement:
        join = _CohortJoin(self.scope(engine.tables.time), engine, self)
        restatement = restate_join(join).restatement
        note_links(join, engine, restatement)
        restatement.omitted += _unseen(engine)
        lost = self._lost_events(engine, deleted_through) if deleted_through else []
        for cohort in self.cohorts:
            cohort.totals = {key: found for key, found in cohort.totals.items() if key in join.asked}
        for provenance in restatement.metrics.values():
            provenance.findings = [*lost, *provenance.findings]
        return restatement

    def _lost_events(self, engine: MirrorEngine, deleted_through: datetime) -> list[Finding]:
        """Flag units whose events retention has deleted. Intake refuses them, but can race with deletion."""
        if (starts := self.setup.eligibility.starts) and starts > deleted_through:
            return []
        [(units, example)] = engine.cursor.execute(
            f"SELECT count(DISTINCT id), min(id) FROM {engine.tables.exposures} JOIN ids ON sender = code"
            f" WHERE time <= {literal(deleted_through)}"
        ).fetchall()
        detail = (
            f"{units:,} units, such as {shown(example)}, were exposed by {deleted_through:%Y-%m-%d %H:%M}"
            " UTC, and retention has deleted events up to then. Erase those units, or register a new id"
        )
        return [Finding(check="stale_source", detail=detail)] if units else []


def _unseen(engine: MirrorEngine) -> Omitted:
    """Count the exposures that the engine keeps from the join: repeats, and those with a wrong time."""
    tables = engine.tables
    [(strays, repeats)] = engine.cursor.execute(f"""
        SELECT count(*) FILTER (time < {literal(tables.strays_before)}),
               count(*) - (SELECT count(*) FROM {tables.exposures})
        FROM {Source(tables.number).table} WHERE time <= {literal(tables.time)}
    """).fetchall()
    return Omitted(before_start=strays, repeated=repeats - strays)
