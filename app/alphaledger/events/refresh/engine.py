"""Present the mirror to the join as an engine, with a table for each event that a design reads.

Queries name tables that don't exist. A WITH clause then says which of the mirror's rows those are.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cache
from typing import Any

import ibis
import numpy as np
from duckdb import DuckDBPyConnection
from ibis import Table
from sqlglot import exp

from alphaledger.events.refresh.mirror import MirrorState
from alphaledger.events.refresh.sources import Properties, Source, literal, with_properties
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.duration import midnight
from alphaledger.schemas.metrics.counting import CURRENCY
from alphaledger.schemas.metrics.metric import event_columns
from alphaledger.stats.arrays import Array
from alphaledger.tables.events import EVENTS
from alphaledger.warehouse.checks.activity import looks_back
from alphaledger.warehouse.engine import Engine, Row
from alphaledger.warehouse.join.definitions import (
    Assignments,
    ColumnDefinition,
    Definitions,
    EventTable,
    Relation,
)
from alphaledger.warehouse.join.scope import Kind, Scope

EXPOSURES, EVENT = "exposures", "event "
"""The names of tables in a definition. Definitions are pinned, so these must not change."""
LATE, UNLINKED = "late_ids", "unlinked_"
"""The name in queries of the `late_ids` table, and the prefix of tables without those ids' events."""


@dataclass(frozen=True)
class EventSource:
    """One event's table, as the join's queries see it."""

    name: str  # Its name in queries.
    event: str
    properties: Properties
    columns: list[str]  # What queries call the properties.
    lookback: timedelta  # How long before the first exposure its events matter.

    @property
    def as_text(self) -> "EventSource":
        """The same table, with no property converted to a number."""
        return replace(self, properties=tuple((name, "text") for name, _ in self.properties))

    def need(self, first_exposure: datetime) -> Source:
        """Say what the mirror has to hold for it, in whole days so that this seldom changes."""
        since = midnight(first_exposure - self.lookback)
        return Source(EVENTS, self.event, (*self.properties, *self.as_text.properties), since)


def definitions(design: DesignFields) -> Definitions:
    """Write the warehouse definitions for a design, with a table for each event."""
    columns = event_columns(design.metrics)
    steps = [step for column in columns.values() for step in column.event_steps]
    used = {name for column in columns.values() for name in column.properties}
    # SQL takes names that differ only in case for the same, and an event's own `time` is not its time.
    renamed, taken = {}, {"unit", "time"}
    # The currency comes last, since the others' positions are pinned.
    for position, name in enumerate([*sorted(used), *({CURRENCY} - used)]):
        renamed[name] = f"{name} (property {position})" if name.lower() in taken else name
        taken.add(name.lower())
    trusted = defaultdict[str, list[str]](list)
    for metric in design.metrics:
        for name in metric.event_columns:
            trusted[name] += (design.trusted or {}).get(metric.name, [])
    return Definitions(
        assignments=Assignments(table=EXPOSURES, unit="unit", variant="variant", time="time"),
        events={
            step.event: EventTable(table=EVENT + step.event, unit="unit", time="time", properties=renamed)
            for step in steps
        },
        metrics={name: ColumnDefinition(trusted=entries) for name, entries in trusted.items()},
        lateness=design.lateness or timedelta(0),
    )


def sources(placed: Definitions, scope: Scope) -> dict[str, EventSource]:
    """Return the tables of events, by their names in the definitions."""
    found = {}
    for position, scan in enumerate(scope.scans(scope.columns)):
        column = next(iter(scan.values()))
        assert column.event
        original = {new: name for name, new in placed.events[column.event].properties.items()}
        kinds = _properties(scope.kinds(column), "unit", "time")
        found[str(column.table)] = EventSource(
            f"event_{position}",
            column.event,
            tuple((original[name], kind) for name, kind in kinds),
            [name for name, _ in kinds],
            max(map(looks_back, scan.values())),
        )
    return found


def exposure_properties(scope: Scope) -> Properties:
    return _properties(scope.kinds(scope.assignments), "unit", "variant", "time")


def _properties(kinds: dict[str, Kind], *fixed: str) -> Properties:
    """Leave out the fixed columns. In the mirror, a property that was never sent is empty text."""
    return tuple(
        (name, "text" if kinds[name] == "optional" else kinds[name])
        for name in sorted(kinds.keys() - {*fixed})
    )


@cache
def compiler() -> Any:
    return ibis.duckdb.connect(threads=1)


def late_ids(exposures: str) -> str:
    """Return a query for the ids that joined their `unit` only after its `first` exposure.

    `own` has the ids that this exposure carried. `variant` is set for an anonymous id that was `exposed`
    too, and so would have been a unit of that variant without the link.
    """
    return f"""
        WITH firsts AS (FROM {exposures} QUALIFY time = min(time) OVER (PARTITION BY unit)),
        entries AS (
            SELECT firsts.unit, time AS first, list(sender) || list(device) AS own,
                   bool_or(linked IS NULL OR linked <= time) AS signed_in
            FROM firsts JOIN ids ON sender = code GROUP BY ALL
        ),
        variants AS (
            SELECT coalesce(device, sender) AS code, arg_min(variant, time) AS variant, min(time) AS exposed
            FROM {exposures} GROUP BY ALL
        )
        SELECT code, unit, first, own, exposed, if(linked IS NULL, NULL, variant) AS variant
        FROM ids JOIN entries USING (unit) LEFT JOIN variants USING (code)
        WHERE NOT list_contains(own, code) AND NOT (signed_in AND coalesce(linked <= first, true))
    """


@dataclass(frozen=True)
class Tables:
    """The mirror's tables as one experiment reads them, without the rows from after `time`."""

    state: MirrorState
    time: datetime
    number: int
    first_exposure: datetime
    strays_before: datetime  # Earlier exposures have a wrong time, and are set aside.
    exposure_properties: Properties
    events: dict[str, EventSource]

    @property
    def exposures(self) -> str:
        dated = f"time BETWEEN {literal(self.strays_before)} AND {literal(self.time)}"
        return f"(FROM {Source(self.number).table} WHERE {dated} AND NOT repeated)"

    def rows_of(self, source: EventSource) -> str:
        """Return a query for an event's rows, with its properties as `property_0` and so on."""
        held = self.state.serving(source.need(self.first_exposure))
        assert held
        columns = "".join(
            f", property_{held.properties.index(each)} AS property_{position}"
            for position, each in enumerate(source.properties)
        )
        rows = f"FROM {held.table} WHERE time <= {literal(self.time)}"
        return f"(SELECT position, received_at, sender, device, unit, time{columns} {rows})"


@dataclass
class MirrorEngine(Engine):
    tables: Tables = field(kw_only=True)
    cursor: DuckDBPyConnection = field(kw_only=True)
    numbered: bool = field(kw_only=True)  # Units are their numbers, and not their ids.
    prefix: str = field(default="", kw_only=True)  # Of the tables of events: none, or `UNLINKED`.
    steps: dict[str, str] = field(default_factory=dict, kw_only=True)
    """The SQL of intermediate tables that several queries share, by their names."""

    def read(self, relation: Relation, kinds: Mapping[str, Kind]) -> Table:
        fixed = {"unit": "int32" if self.numbered else "string", "time": "timestamp(6)"}
        if relation.table == EXPOSURES:
            own = self.tables.exposure_properties
            return ibis.table(fixed | {"variant": "string"} | _types(dict(own), own), EXPOSURES)
        source = self.tables.events[str(relation.table)]
        columns = fixed | _types(source.columns, source.properties)
        return ibis.table(columns, self.prefix + source.name)

    def rows(self, query: Table) -> list[Row]:
        return as_rows(self.run(self.sql(query)))

    def run(self, query: str) -> DuckDBPyConnection:
        """Run a query over all of the experiment's units."""
        return self.cursor.execute(self.bound(query, self.tables.exposures, "true"))

    def bound(
        self, query: str, exposures: str, events_where: str, late: str = "", made: Mapping[str, str] = {}
    ) -> str:
        """Add the WITH clause. The ids in the table `late` add no events from before a unit's exposure.

        `made` names the tables that already hold some of the `steps`.
        """
        named = {name: f"FROM {made[name]}" for name in self.steps_in(query) if name in made}
        named |= {name: sql for name, sql in self.steps_in(query).items() if name not in made}
        own, inner = self.tables.exposure_properties, "".join(named.values())
        named = self.steps_in(inner) | named
        read = f"({with_properties('exposed', own, ('variant',))})" if own else "exposed"
        parts = [f"exposed AS NOT MATERIALIZED (FROM {exposures})"]
        parts.append(self._part(EXPOSURES, read, ", variant" + _renamed(dict(own)), "true"))
        for source in (each for each in self.tables.events.values() if f'{each.name}"' in query + inner):
            table = self.tables.rows_of(source)
            columns = _renamed(source.columns)
            if late:
                unlinked = (
                    f"FROM {table} LEFT JOIN (SELECT code, first, own FROM {late}) ON sender = code"
                    " WHERE code IS NULL OR list_contains(own, device)"
                )
                parts.append(self._part(UNLINKED + source.name, f"({unlinked})", columns, events_where))
                table = f"({unlinked} OR time >= first)"
            parts.append(self._part(source.name, table, columns, events_where))
        parts += [f"{LATE} AS (FROM {late})"] if late else []
        parts += [f"{name} AS ({sql})" for name, sql in named.items()]
        return f"WITH {', '.join(parts)} SELECT * FROM ({query})"

    def steps_in(self, query: str) -> dict[str, str]:
        return {name: sql for name, sql in self.steps.copy().items() if f'"{name}"' in query}

    def _part(self, name: str, table: str, others: str, where: str) -> str:
        unit = "unit" if self.numbered else "id"
        ids = "" if self.numbered else "JOIN (SELECT code, id FROM ids) ON unit = code"
        rows = f"SELECT {unit} AS unit, time{others} FROM {table} {ids} WHERE {where}"
        return f"{name} AS NOT MATERIALIZED ({rows})"


def as_rows(answer: DuckDBPyConnection) -> list[Row]:
    names = [column[0] for column in answer.description]
    return [dict(zip(names, row, strict=True)) for row in answer.fetchall()]


def as_columns(answer: DuckDBPyConnection) -> dict[str, Array]:
    """Fetch numeric columns, with 0 for NULL."""
    return {name: np.ma.filled(column, 0).astype(float) for name, column in answer.fetchnumpy().items()}


def _types(names: Iterable[str], properties: Properties) -> dict[str, str]:
    types = ("string" if kind == "text" else "float64" for _, kind in properties)
    return dict(zip(names, types, strict=True))


def _renamed(names: Iterable[str]) -> str:
    quoted = (exp.to_identifier(name, quoted=True).sql("duckdb") for name in names)
    return "".join(f", property_{position} AS {name}" for position, name in enumerate(quoted))
