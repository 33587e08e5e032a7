"""A copy in DuckDB of the rows that running experiments need, in a file that outlasts a restart."""

import pickle
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import polars as pl

from alphaledger.events.identities import anonymous_ids
from alphaledger.events.refresh import ids
from alphaledger.events.refresh.sources import FRESH, Source, Subject, literal, selection
from alphaledger.tables.events import EVENTS, LINKS

DAY = "epoch_us(time) // 86400000000"
"""Whole days since 1970, in SQL."""
SURPLUS = timedelta(days=30)
"""An event's table is replaced once it begins this much earlier than it has to."""


@dataclass
class MirrorState:
    """What is known of the tables. It is committed together with them, and never changed afterwards."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    through: int = 0  # The position in the log that the tables have followed.
    version: int = 0  # It counts the commits.
    sources: set[Source] = field(default_factory=set)
    unfilled: dict[Source, int] = field(default_factory=dict)  # New tables lack the rows up to a position.
    changed: dict[Subject, dict[int, int]] = field(default_factory=dict)  # The last version to touch a day.
    future: dict[Source, datetime] = field(default_factory=dict)  # The first time that is still to come.
    earliest: dict[int, datetime] = field(default_factory=dict)  # Of each experiment's exposures.
    has_links: bool = False
    has_alike_ids: bool = False

    def serving(self, wanted: Source) -> Source | None:
        """Return a complete table that has all of these rows and properties."""
        candidates = [wanted] if wanted in self.sources and wanted not in self.unfilled else self.sources
        return next((each for each in candidates if each.covers(wanted) and each not in self.unfilled), None)

    def days_changed(self, subject: Subject, after: int) -> set[int]:
        return {day for day, version in self.changed.get(subject, {}).items() if version > after}


class Mirror:
    """One thread changes it, while others read snapshots of it."""

    def __init__(self, file: Path, memory: int) -> None:
        config = {"memory_limit": f"{memory}B", "autoinstall_known_extensions": False}
        self.database = duckdb.connect(file, config=config)  # type: ignore[arg-type]
        self._run = self.database.execute
        self._run("CREATE TABLE IF NOT EXISTS state (pickled BLOB)")
        self._run(FRESH)
        saved = self._run("FROM state").fetchone()
        self.state: MirrorState = pickle.loads(saved[0]) if saved else MirrorState()
        self._changes = self.state
        if not saved:
            self.clear()
        self.drop(self.state.unfilled)

    def snapshot(self) -> duckdb.DuckDBPyConnection:
        """Return a cursor that sees the tables as `state` describes them now, until it is closed."""
        cursor = self.database.cursor()
        cursor.begin().execute("SELECT 1 FROM state").fetchall()
        return cursor

    @contextmanager
    def _changing(self) -> Iterator[MirrorState]:
        self._changes = pickle.loads(pickle.dumps(self.state))
        self._changes.version += 1
        self.database.begin()
        try:
            yield self._changes
            self._run("DELETE FROM state; INSERT INTO state VALUES (?)", [pickle.dumps(self._changes)])
        except BaseException:
            self.database.rollback()
            raise
        self.database.commit()
        self.state = self._changes

    def clear(self) -> None:
        """Start again with no rows, under a new name."""
        with self._changing() as state:
            for source in state.sources:
                self._run(f"DROP TABLE {source.table}")
            self._run(ids.TABLES)
            self._changes = MirrorState()

    def keep(self, needs: Iterable[Source]) -> None:
        """Have one table for each subject that meets all these needs. New tables are `unfilled`."""
        merged: dict[Subject, Source] = {}
        for need in needs:
            other = merged.get(need.subject, need)
            properties = tuple(sorted({*need.properties, *other.properties}))
            merged[need.subject] = replace(need, properties=properties, since=min(need.since, other.since))
        held, unfilled = self.state.sources, self.state.unfilled
        kept = [need for need in merged.values() if need in held and need not in unfilled]
        for need in {*merged.values()} - {*kept}:
            own = [each for each in held if each.subject == need.subject]
            fitting = (each for each in own if each.covers(need) and need.since - each.since < SURPLUS)
            kept.append(best := next(fitting, need))
            if best not in held or best in unfilled:  # Meanwhile the old table serves whom it can.
                kept += [each for each in own if each not in unfilled]
        self.drop(held - {*kept})
        if new := [source for source in kept if source not in held]:
            with self._changing() as state:
                for source in new:
                    self._run(f"CREATE TABLE {source.table} AS {selection(source)} LIMIT 0")
                    state.sources.add(source)
                    state.unfilled[source] = state.through

    def drop(self, sources: Collection[Source]) -> None:
        if not sources:
            return
        with self._changing() as state:
            for source in sources:
                self._run(f"DROP TABLE {source.table}")
                state.sources.remove(source)
                state.unfilled.pop(source, None)
                state.future.pop(source, None)
            subjects = {source.subject for source in state.sources}
            state.changed = {subject: days for subject, days in state.changed.items() if subject in subjects}
            ids.forget_unused(self.database, "SELECT code FROM ids", [each.table for each in state.sources])

    def fill(self, source: Source, rows: pl.DataFrame | None, time: datetime) -> None:
        """Add older rows to a new table. None says that there are no more."""
        with self._changing() as state:
            if rows is None:
                del state.unfilled[source]
            else:
                self._add(rows, [source], time)

    def follow(self, rows: pl.DataFrame | None, through: int, time: datetime) -> None:
        """Add the rows that the log has gained up to this position."""
        with self._changing() as state:
            state.through = through
            for source in self._add(rows, state.sources, time) if rows is not None else ():
                self._note(source, f"position > {self.state.through}")

    def admit(self, time: datetime) -> None:
        """Note the rows that were dated ahead, and whose time has now come."""
        if not (due := {source: first for source, first in self.state.future.items() if first <= time}):
            return
        with self._changing() as state:
            for source, first in due.items():
                self._note(source, f"time BETWEEN {literal(first)} AND {literal(time)}")
                query = f"SELECT min(time) FROM {source.table} WHERE time > {literal(time)}"
                [(later,)] = self._run(query).fetchall()
                del state.future[source]
                if later:
                    state.future[source] = later.replace(tzinfo=UTC)

    def erase(self, erased: pl.DataFrame) -> None:
        """Delete the rows at these positions, and the ids that then have none."""
        subjects = set(erased.select("stream", _event_name()).unique().iter_rows())
        with self._changing() as state:
            self.database.register("erased", erased.select("position").to_arrow())
            self._run("CREATE OR REPLACE TEMP TABLE erased_ids (code INTEGER)")
            gone = "position IN (FROM erased)"
            for source in (each for each in state.sources if each.subject in subjects):
                rows = f"FROM {source.table} WHERE {gone}"
                self._run(f"INSERT INTO erased_ids SELECT DISTINCT unnest([sender, device]) {rows}")
                self._note(source, gone)
                self._run(f"DELETE {rows}")
            self.database.unregister("erased")
            if (LINKS, "") in subjects:
                self._relink("FROM erased_ids")
            ids.forget_unused(self.database, "FROM erased_ids", [each.table for each in state.sources])
        # This empties the write-ahead log. Beside a long job it fails, and DuckDB does it later by itself.
        with suppress(duckdb.TransactionException):
            self._run("CHECKPOINT")

    def positions(self, source: Source, before: datetime) -> pl.DataFrame:
        """Return the `position` of each of a table's rows from before this time."""
        query = f"SELECT position FROM {source.table} WHERE time < {literal(before)}"
        return pl.DataFrame(self.database.sql(query).to_arrow_table())

    def _add(self, rows: pl.DataFrame, sources: Collection[Source], time: datetime) -> list[Source]:
        """Insert the rows into those of the tables that take them, and return these."""
        # An erasure finds ids by their rows, so a row that no table takes must not leave its id here.
        starts = {each.event: each.since for each in sorted(sources, key=lambda each: each.since)[::-1]}
        since = pl.col("name").replace_strict(starts, default=None, return_dtype=rows["time"].dtype)
        rows = rows.filter((pl.col("stream") != EVENTS) | (pl.col("time") >= since))
        state, is_link = self._changes, rows["stream"] == LINKS
        spans = rows.group_by("stream", _event_name()).agg(
            earliest=pl.min("time"), future=pl.col("time").filter(pl.col("time") > time).min()
        )
        found = {(stream, name): times for stream, name, *times in spans.iter_rows()}
        sources = [source for source in sources if source.subject in found]
        rows = rows.with_columns(
            pl.col("time", "received_at").dt.replace_time_zone(None),
            anonymous=rows["name"].zip_with(is_link, anonymous_ids(rows)),
        )
        self.database.register("incoming", rows.sort("stream", maintain_order=True).to_arrow())
        state.has_alike_ids |= ids.number(self.database)
        if is_link.any():
            self._run(f"{ids.as_fresh(links=True)}; INSERT INTO links {selection(Source(LINKS))}")
            self._relink("SELECT DISTINCT unnest([sender, device]) AS code FROM fresh")
        self._run(ids.as_fresh(links=False))
        self.database.unregister("incoming")
        for source in (source for source in sources if source.stream != LINKS):
            earliest, future = found[source.subject]
            if future:
                state.future[source] = min(future, state.future.get(source, future))
            if source.stream != EVENTS:
                state.earliest[source.stream] = min(earliest, state.earliest.get(source.stream, earliest))
            self._run(f"INSERT INTO {source.table} {selection(source, finds_repeats=True)}")
        self._run(FRESH)
        return sources

    def _relink(self, ends: str) -> None:
        """Give every id and every row the unit that the links now say. Those at these `ends` have changed."""
        state = self._changes
        state.has_links = bool(self._run("FROM links LIMIT 1").fetchall())
        if not ids.resolve(self.database, ends):
            return
        has_placeholder = self._run("FROM moved WHERE new_unit IS NULL LIMIT 1").fetchall()
        for source in (each for each in state.sources if each.stream != LINKS):
            table, condition = source.table, "sender IN (SELECT sender FROM moved)"
            if source.stream != EVENTS:
                condition += " OR unit IN (SELECT unnest([old_unit, new_unit]) FROM moved)"
            if self._note(source, condition):
                self._run(
                    f"UPDATE {table} SET unit = new_unit FROM moved WHERE {table}.sender = moved.sender"
                )
                if has_placeholder:  # Its rows go to their anonymous ids.
                    self._run(
                        f"UPDATE {table} SET sender = device, unit = ids.unit FROM ids"
                        f" WHERE {table}.unit IS NULL AND device = code"
                    )
                    self._note(source, "sender = device")

    def _note(self, source: Source, condition: str) -> bool:
        """Mark the days of these events, or of all exposures of these rows' units. Say if there are any."""
        if source.stream == LINKS:
            return False
        rows = f"(FROM {source.table} WHERE {condition}) AS touched"
        if source.stream != EVENTS:
            same = "touched.unit IS NOT DISTINCT FROM own.unit AND NOT touched.repeated"
            rows = f"{source.table} AS own SEMI JOIN {rows} ON {same}"
        days = [day for (day,) in self._run(f"SELECT DISTINCT {DAY} FROM {rows}").fetchall()]
        self._changes.changed.setdefault(source.subject, {}).update(
            dict.fromkeys(days, self._changes.version)
        )
        return bool(days)


def _event_name() -> pl.Expr:
    return pl.when(stream=EVENTS).then("name").otherwise(pl.lit("")).alias("name")
