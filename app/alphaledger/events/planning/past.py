"""A copy in DuckDB of the recent events, presented to the join as a test that ran on them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import ibis
import polars as pl
from ibis import Table
from sqlalchemy import Connection
from sqlglot import exp

from alphaledger.events import identities, store
from alphaledger.events.refresh.engine import EVENT, EXPOSURES
from alphaledger.events.refresh.sources import with_properties
from alphaledger.stats.arrays import Array, floats
from alphaledger.tables.events import LINKS
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.definitions import Definitions, Relation
from alphaledger.warehouse.join.scope import Kind

_NUMBERED = """
    CREATE TABLE ids AS
    WITH codes AS (
        SELECT id, (row_number() OVER ())::INTEGER AS code
        FROM (SELECT id FROM log UNION SELECT unit FROM links)
    )
    SELECT own.code, own.id, coalesce(person.code, own.code) AS unit, links.time AS linked
    FROM codes AS own LEFT JOIN links ON own.id = previous
    LEFT JOIN codes AS person ON person.id = links.unit;

    CREATE VIEW sent AS
    SELECT code AS sender, NULL::INTEGER AS device, unit, name, time, properties FROM log JOIN ids USING (id)
"""
# As in a real test, a unit's history holds only what was known to be its own when it entered.
_KNOWN = """
    events.time >= entries.time OR events.sender = entries.sender OR (
        coalesce(own.linked <= entries.time, true) AND coalesce(entered.linked <= entries.time, true)
    )
"""


@dataclass
class Past(Engine):
    """The events of some names. `enter` chooses the days on which units enter the test."""

    entry: str = field(kw_only=True)
    definitions: Definitions = field(kw_only=True)
    _views: dict[object, str] = field(default_factory=dict)

    @staticmethod
    def open(folder: Path) -> object:
        return ibis.duckdb.connect(folder / "past.duckdb", memory_limit="1GB", threads=2)

    def load(self, connection: Connection, starts: Mapping[str, datetime], end: datetime) -> None:
        """Copy each event's rows from its start on, and give each id the unit that it stands for."""
        through, database = store.state(connection).last, self.backend.con
        pages = store.rows_of_stream(connection, LINKS, through)
        links = pl.concat([identities.as_links(page) for page in [store.ROWS.to_frame(), *pages]])
        ignored = identities.placeholders(links)["placeholder"]
        database.register("links", _naive(identities.resolved(links)))
        database.execute("CREATE TABLE log (id VARCHAR, name VARCHAR, time TIMESTAMP, properties VARCHAR)")
        for name, start in starts.items():
            for page in store.events_named(connection, name, through, start, end):
                page = page.select(
                    identities.senders_of(page, ignored).alias("id"), "name", "time", "properties"
                )
                database.from_arrow(_naive(page)).insert_into("log")
        database.execute(_NUMBERED)
        database.execute("CREATE TABLE days (since TIMESTAMP, until TIMESTAMP)")

    def logged_since(self, names: Collection[str]) -> dict[str, datetime]:
        """Say when each of these events began to be logged, if it has. A few stray rows don't count."""
        query = "SELECT name, quantile_disc(time, 0.002) FROM log WHERE name IN ? GROUP BY name"
        found = self.backend.con.execute(query, [list(names)]).fetchall()
        return {name: time.replace(tzinfo=UTC) for name, time in found}

    def new_units(self, end: datetime, days: int, ends: int) -> Array:
        """Count the units that each further day adds, back from each of the `ends` last midnights."""
        query = """
            WITH visits AS (
                SELECT DISTINCT unit, date_diff('day', time, $end) AS ago FROM sent WHERE name = $entry
            )
            SELECT count(day) / $ends FROM range(1, $days + 1) AS wanted(step) LEFT JOIN (
                SELECT min(ago) - back AS day FROM visits JOIN range($ends) AS ends(back) ON ago > back
                GROUP BY unit, back
            ) ON day = step GROUP BY step ORDER BY step
        """
        values = {"end": end.replace(tzinfo=None), "entry": self.entry, "days": days, "ends": ends}
        [counts] = self.backend.con.execute(query, values).fetchnumpy().values()
        return floats(counts)

    def enter(self, since: datetime, until: datetime) -> None:
        days = [time.replace(tzinfo=None) for time in (since, until)]
        self.backend.con.execute("DELETE FROM days; INSERT INTO days VALUES (?, ?)", days)

    def read(self, relation: Relation, kinds: Mapping[str, Kind]) -> Table:
        own = {name: kind for name, kind in kinds.items() if name not in ("unit", "time")}
        if relation.table == EXPOSURES:
            del own["variant"]
        if (key := (relation.table, *own.items())) not in self._views:
            self._views[key] = self._view(str(relation.table), own, f"view_{len(self._views)}")
        return self.backend.table(self._views[key])

    def _view(self, table: str, kinds: Mapping[str, Kind], view: str) -> str:
        is_entry, event = table == EXPOSURES, table.removeprefix(EVENT)
        renamed = {} if is_entry else self.definitions.events[event].properties
        original = {new: name for name, new in renamed.items()}
        properties = tuple(
            (original.get(name, name), "text" if kind == "optional" else kind) for name, kind in kinds.items()
        )
        rows = with_properties("sent", properties, (), self.entry if is_entry else event)
        columns = "".join(
            f", events.property_{at} AS {exp.to_identifier(name, quoted=True).sql('duckdb')}"
            for at, name in enumerate(kinds)
        )
        if is_entry:
            entries = _entries(f"{view}_rows")
            query = f"SELECT unit, time, 'control' AS variant{columns} FROM ({entries}) AS events"
        else:
            entries = _entries(f"(FROM sent WHERE name = {exp.convert(self.entry).sql('duckdb')})")
            query = f"""
                SELECT events.unit, events.time{columns}
                FROM {view}_rows AS events JOIN ({entries}) AS entries USING (unit)
                JOIN ids AS own ON own.code = events.sender
                JOIN ids AS entered ON entered.code = entries.sender
                WHERE {_KNOWN}
            """
        self.backend.con.execute(f"CREATE TABLE {view}_rows AS {rows}; CREATE VIEW {view} AS {query}")
        return view


def _entries(table: str) -> str:
    """Write the query for each unit's first row in the chosen days."""
    return (
        f"SELECT DISTINCT ON (unit) * FROM {table}, days WHERE since <= time AND time < until ORDER BY time"
    )


def _naive(frame: pl.DataFrame) -> object:
    return frame.with_columns(pl.col("time").dt.replace_time_zone(None)).to_arrow()
