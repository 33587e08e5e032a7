"""A copy of the log in DuckDB, shaped for the join.

Each id gets a whole number, which joins several times faster than text. `sender` is that of the id which a
row came with, `device` that of its anonymous id if it came with both, and `unit` that of the user whom it
stands for. In `ids`, `linked` says since when an id stands for another, and a placeholder has no unit.
"""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import duckdb
import ibis
import polars as pl
from sqlalchemy import Connection

from alphaledger.events import store as event_store
from alphaledger.events.identities import anonymous_ids, as_links, placeholders, resolved, senders_of
from alphaledger.tables.events import EVENTS, LINKS, SCHEMA, number_key, property_key
from alphaledger.warehouse.checks.ids import plain
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.scope import SENT_ID, Kind

Properties = tuple[tuple[str, Kind], ...]

DAY = "epoch_us(time) // 86400000000"
"""Whole days since 1970, in SQL."""
_TABLES = """
    CREATE TABLE received (stream INTEGER, sender INTEGER, exposures INTEGER);
    CREATE TABLE ids (code INTEGER, id VARCHAR, plain UBIGINT, unit INTEGER, linked TIMESTAMP);
    CREATE TABLE alike (code INTEGER);
    CREATE TABLE events (sender INTEGER, device INTEGER, name VARCHAR, time TIMESTAMP, properties VARCHAR);
"""
_NO_ROWS = pl.DataFrame(schema=SCHEMA).select("unit", "name", "time", "properties", "stream")


@dataclass
class ChangedDays:
    """The days, since 1970, in which something is different."""

    events: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    exposures: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))


@dataclass(frozen=True)
class Extract:
    """One event's rows, with these properties as the columns `property_0` and so on."""

    event: str
    properties: Properties


@ibis.udf.scalar.builtin(name="json_extract_string")  # type: ignore[untyped-decorator]
def _pointed_at(document: str, pointer: str) -> str: ...  # type: ignore[empty-body]


class Mirror:
    """It holds the chunks up to `through`: all exposures of some experiments, and events from `since` on."""

    def __init__(self, since: datetime, memory: int, folder: Path) -> None:
        config = {
            "memory_limit": f"{memory}B",
            "temp_directory": str(folder),
            "autoinstall_known_extensions": False,
        }
        self.database = duckdb.connect(config=config)  # type: ignore[arg-type]
        self.database.execute(_TABLES)
        self.since, self.through, self.has_alike_ids = since, 0, False
        self.received = Counter[int]()  # By experiment: its exposures, with the repeats that are not kept.
        self._codes = 0
        self._experiments: set[int] = set()
        self._extracts: dict[Extract, tuple[str, str]] = {}  # Its table, and the query that fills it.
        self._extracting = threading.Lock()
        self._links = self._applied_links = self._future = _NO_ROWS
        self.placeholders = placeholders(as_links(_NO_ROWS))
        new = ibis.table({"id": "string"}, "unknown")
        self._plain_ids = ibis.to_sql(new.mutate(plain=plain(new.id)), dialect="duckdb")

    @property
    def has_links(self) -> bool:
        return not self._links.is_empty()

    def can_follow(self, connection: Connection, last: int) -> bool:
        """Say no after a restore from backup, or after an erasure."""
        return self.through <= last and event_store.erased_after(connection, self.through, last).is_empty()

    def follow(
        self, connection: Connection, last: int, experiments: Collection[int], time: datetime
    ) -> ChangedDays:
        """Read on to the chunk `last`, in one snapshot. Rows from after `time` are held back."""
        changes = ChangedDays()
        self._keep(set(experiments))
        if (due := self._future["time"] <= time).any():
            rows, self._future = self._future.filter(due), self._future.filter(~due)
            self._add(rows, changes)
        for rows in event_store.rows_after(connection, self.through, last):
            wanted = rows.filter(pl.col("stream").is_in([EVENTS, LINKS, *self._experiments]))
            self._add(self._present(wanted.select(_NO_ROWS.columns), time), changes)
        self._relink(changes)
        self.through = last
        return changes

    def extract(self, wanted: Extract) -> str:
        """Return the name of the extract's table, which has `unit` and `time` too. Create it if necessary."""
        with self._extracting:
            if wanted not in self._extracts:
                table = f"extract_{sha256(repr(wanted).encode()).hexdigest()[:24]}"
                query = with_properties("arrived", wanted.properties, (), wanted.event)
                self.database.cursor().execute(
                    f"CREATE OR REPLACE TABLE {table} AS WITH arrived AS"
                    " (SELECT events.*, unit FROM events JOIN ids ON sender = code)"
                    f" SELECT * FROM ({query}) ORDER BY time"
                )
                self._extracts[wanted] = table, query
        return self._extracts[wanted][0]

    def drop_extracts(self, but: Collection[Extract]) -> None:
        for unused in self._extracts.keys() - but:
            self.database.execute(f"DROP TABLE {self._extracts.pop(unused)[0]}")

    def _keep(self, experiments: set[int]) -> None:
        for number in experiments - self._experiments:
            self.database.execute(
                f"CREATE TABLE exposures_{number}"
                " (sender INTEGER, device INTEGER, unit INTEGER, variant VARCHAR, time TIMESTAMP,"
                " properties VARCHAR)"
            )
        for number in self._experiments - experiments:
            self.database.execute(f"DROP TABLE exposures_{number}")
        self._experiments = experiments

    def _present(self, rows: pl.DataFrame, time: datetime) -> pl.DataFrame:
        is_future = (rows["time"] > time) & (rows["stream"] != LINKS)
        is_needed = (rows["time"] >= self.since) | (rows["stream"] != EVENTS)
        self._future = pl.concat([self._future, rows.filter(is_future)], rechunk=True)
        return rows.filter(is_needed & ~is_future)

    def _add(self, rows: pl.DataFrame, changes: ChangedDays) -> None:
        streams, run = set(rows["stream"].unique()), self.database.execute
        owners = senders_of(rows, self.placeholders["placeholder"])
        self._register("incoming", rows.with_columns(unit=owners, anonymous=anonymous_ids(rows)))
        self._number_new_ids()
        run(
            "CREATE OR REPLACE TEMP TABLE fresh AS"
            " SELECT stream, ids.code AS sender, devices.code AS device, ids.unit, name, time, properties"
            " FROM incoming JOIN ids ON incoming.unit = ids.id"
            " LEFT JOIN ids AS devices ON anonymous = devices.id"
        )
        self.database.unregister("incoming")
        if LINKS in streams:
            self._links = pl.concat([self._links, rows.filter(pl.col("stream") == LINKS)], rechunk=True)
        if EVENTS in streams:
            self._add_events(changes)
        if experiments := streams & self._experiments:
            self._add_exposures(experiments, changes)
            self.received.update(dict(rows["stream"].value_counts().iter_rows()))
            own = f"stream IN ({', '.join(map(str, experiments))})"
            run(f"INSERT INTO received SELECT stream, sender, count(*) FROM fresh WHERE {own} GROUP BY ALL")
        run("DROP TABLE fresh")

    def _register(self, name: str, rows: pl.DataFrame) -> None:
        self.database.register(name, rows.with_columns(pl.col("time").dt.replace_time_zone(None)).to_arrow())

    def _number_new_ids(self) -> None:
        run = self.database.execute
        [(added,)] = run(f"""
            INSERT INTO ids
            WITH named AS (SELECT unit AS id FROM incoming
                           UNION SELECT anonymous FROM incoming WHERE anonymous IS NOT NULL
                           UNION SELECT name FROM incoming WHERE stream = {LINKS}),
                 unknown AS (SELECT id FROM named ANTI JOIN ids USING (id))
            SELECT {self._codes} + row_number() OVER () AS code, id, hash(plain), code, NULL
            FROM ({self._plain_ids})
        """).fetchall()
        if added:
            [(alike,)] = run(f"""
                INSERT INTO alike SELECT code FROM ids
                WHERE plain IN (SELECT plain FROM ids WHERE code > {self._codes})
                QUALIFY count(*) OVER (PARTITION BY plain) > 1
            """).fetchall()
            self._codes += added
            self.has_alike_ids |= alike > 0

    def _add_events(self, changes: ChangedDays) -> None:
        run, arrived = self.database.execute, f"(SELECT * FROM fresh WHERE stream = {EVENTS})"
        run(f"INSERT INTO events SELECT sender, device, name, time, properties FROM {arrived}")
        days = dict(run(f"SELECT name, list(DISTINCT {DAY}) FROM {arrived} GROUP BY name").fetchall())
        for extract, (table, query) in self._extracts.items():
            if extract.event in days:
                run(f"INSERT INTO {table} WITH arrived AS {arrived} SELECT * FROM ({query})")
                changes.events[extract.event].update(days[extract.event])

    def _add_exposures(self, experiments: set[int], changes: ChangedDays) -> None:
        """Add exposures, but not a unit's later ones to the same variant, which change nothing."""
        run = self.database.execute
        run(f"""
            CREATE OR REPLACE TEMP TABLE exposed AS
            SELECT stream, sender, device, unit, name AS variant, min(time) AS time,
                   arg_min_null(properties, time) AS properties
            FROM fresh WHERE stream > {EVENTS} GROUP BY ALL ORDER BY stream
        """)
        for number in experiments:
            table = f"exposures_{number}"
            added = self.database.sql(f"""
                INSERT INTO {table}
                SELECT * EXCLUDE (stream) FROM (FROM exposed WHERE stream = {number}) AS new
                ANTI JOIN {table} AS old
                    ON old.sender = new.sender AND old.device IS NOT DISTINCT FROM new.device
                    AND old.variant = new.variant AND old.time <= new.time
                RETURNING unit
            """).to_arrow_table()
            if len(added):
                self.database.register("added", added)
                changes.exposures[number] |= self._days(table, "unit IN (FROM added)")
        run("DROP TABLE exposed")

    def _relink(self, changes: ChangedDays) -> None:
        """Give every id and every row the unit that the links now say."""
        if self._links is self._applied_links:
            return
        self._applied_links, links, run = self._links, as_links(self._links), self.database.execute
        self.placeholders = placeholders(links)
        unitless = self.placeholders.select(previous="placeholder").unique()
        self._register("ends", pl.concat([resolved(links), unitless], how="diagonal"))
        [(moved,)] = run("""
            CREATE OR REPLACE TEMP TABLE moved AS
            SELECT was.code AS sender, was.unit AS old_unit, ends.time AS since,
                   if(ends.previous IS NULL, was.code, whom.code) AS new_unit
            FROM ids AS was LEFT JOIN ends ON ends.previous = was.id
            LEFT JOIN ids AS whom ON ends.unit = whom.id
            WHERE new_unit IS DISTINCT FROM old_unit OR since IS DISTINCT FROM was.linked
        """).fetchall()
        self.database.unregister("ends")
        if moved:
            units = "SELECT unnest([old_unit, new_unit]) FROM moved"
            run("UPDATE ids SET unit = new_unit, linked = since FROM moved WHERE code = moved.sender")
            for table in self._touched("SELECT sender FROM moved", units, changes):
                run(f"UPDATE {table} SET unit = new_unit FROM moved WHERE {table}.sender = moved.sender")
            if run("FROM moved WHERE new_unit IS NULL LIMIT 1").fetchall():
                self._give_to_devices(changes)

    def _give_to_devices(self, changes: ChangedDays) -> None:
        """Move the rows of new placeholders to their anonymous ids. This is rare, so all is joined anew."""
        run, unitless = self.database.execute, "SELECT code FROM ids WHERE unit IS NULL"
        run(f"UPDATE events SET sender = device WHERE device IS NOT NULL AND sender IN ({unitless})")
        for table in self._touched("SELECT code FROM ids", "NULL", changes):
            run(
                f"UPDATE {table} SET sender = device, unit = ids.unit FROM ids"
                f" WHERE {table}.unit IS NULL AND device = code"
            )

    def _touched(self, senders: str, units: str, changes: ChangedDays) -> list[str]:
        """Note the days of these senders' rows and of these units' exposures, and return their tables."""
        tables, own = [], f"sender IN ({senders})"
        for extract, (table, _) in self._extracts.items():
            if days := self._days(table, own):
                changes.events[extract.event] |= days
                tables.append(table)
        for number in self._experiments:
            table = f"exposures_{number}"
            if days := self._days(table, f"{own} OR unit IN ({units})"):
                changes.exposures[number] |= days
                tables.append(table)
        return tables

    def _days(self, table: str, condition: str) -> set[int]:
        rows = self.database.execute(f"SELECT DISTINCT {DAY} FROM {table} WHERE {condition}").fetchall()
        return {day for (day,) in rows}


@lru_cache(maxsize=1024)
def with_properties(
    table: str, properties: Properties, kept: tuple[str, ...], event: str | None = None
) -> str:
    """Write a query for the ids, `time`, the columns `kept`, and the properties as `property_0` and so on.

    Numbers are read here once, as the join would read them in every query.
    """
    texts = dict.fromkeys(["name", "variant", "properties"], "string")
    codes = dict.fromkeys(["sender", "device", "unit"], "int32")
    rows = ibis.table(codes | {"time": "timestamp"} | texts, table)
    rows, columns = rows.filter(rows["name"] == event) if event else rows, {}
    if SENT_ID in dict(properties):
        ids = ibis.table({"code": "int32", "id": "string"}, "ids")
        rows = rows.join(ids, rows.sender == ids.code).select(*kept, *codes, "time", "properties", "id")
    for position, (name, kind) in enumerate(properties):
        key = property_key(name).replace("~", "~0").replace("/", "~1")
        text, number = (_pointed_at(rows["properties"], f"/{each}") for each in (key, number_key(key)))
        text = rows["id"] if name == SENT_ID else text
        columns[f"property_{position}"] = text if kind == "text" else cells.number(number.fill_null(text))
    return str(ibis.to_sql(rows.select(*kept, *codes, "time", **columns), dialect="duckdb"))
