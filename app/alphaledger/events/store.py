"""Queries on the table of events, exposures and links.

A row never changes. Its position is given under a lock that lasts until the commit, so whoever has read
`LogState.last` knows that no row will appear at or below it. Readers yield frames of bounded size.
"""

import secrets
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import polars as pl
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Select,
    Text,
    bindparam,
    case,
    cast,
    func,
    literal_column,
    or_,
    select,
    tuple_,
)
from xxhash import xxh3_64_intdigest

from alphaledger.db.bulk import among, byte_length, copy_into, plan_afresh
from alphaledger.db.database import waiting_for
from alphaledger.db.queries import select_shape, upsert
from alphaledger.db.schema import erased_events, event_log, event_names, events
from alphaledger.tables.events import EARLIEST, EVENTS, LINKS
from alphaledger.tables.spellings import TIME

KEYS_ONLY = -2
"""The stream of rows that hold only a key, so that a copy of an erased or migrated row is still skipped."""
PAGE_ROWS, PAGE_BYTES = 50_000, 32 * 2**20
VALUES_AT_ONCE = 10_000
MICROSECOND = timedelta(microseconds=1)
SEPARATOR = "\x1f"
ROWS = pl.Schema(
    {"position": pl.Int64(), "stream": pl.Int32(), "unit": pl.String(), "name": pl.String(), "time": TIME}
    | {"properties": pl.String(), "received_at": TIME}
)


class LogState(NamedTuple):
    last: int
    deleted_through: datetime | None


class Reservation(NamedTuple):
    first: int
    salt: int


class NameCount(NamedTuple):
    """The stored rows of one event, of one variant's exposures, or of the links, whose name is empty."""

    stream: int
    name: str
    rows: int
    latest: datetime
    received_at: datetime


c, n = events.c, event_names.c
# A partial index is only used if its condition is written out, and not passed as a parameter.
_IS_EVENT, _IS_NO_EVENT = c.stream == literal_column(str(EVENTS)), c.stream != literal_column(str(EVENTS))
_STATE = select_shape(LogState, event_log)
_COUNTS = select_shape(NameCount, event_names)
_RESERVE = (
    event_log.update()
    .values(last=event_log.c.last + bindparam("count"))
    .returning(event_log.c.last, event_log.c.salt)
)
_STORED_NAME = case((c.stream == LINKS, ""), else_=c.name).label("name")
_COUNTED_NAME = pl.when(pl.col("stream") == LINKS).then(pl.lit("")).otherwise("name").alias("name")


def state(connection: Connection) -> LogState:
    return LogState(*connection.execute(_STATE).first() or (0, None))


def rows_after(
    connection: Connection,
    after: int,
    through: int,
    names: Collection[str] | None = None,
    streams: Collection[int] | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield rows in the order of their positions: all, or those of these events and of these streams."""
    wanted = c.stream != KEYS_ONLY
    if names is not None or streams is not None:
        is_named = (c.stream == EVENTS) & c.name.in_(storable(names or ()))
        wanted = is_named | c.stream.in_(streams or ())
    return _pages(connection, [c.position], wanted, c.position > after, c.position <= through)


def events_named(
    connection: Connection,
    name: str,
    through: int,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield one event's rows from `start` until before `end`, in the order of their times."""
    return _pages(connection, [c.time, c.position], *_series(EVENTS, name, start, end), _until(through))


def rows_of_stream(
    connection: Connection,
    stream: int,
    through: int,
    start: datetime | None = None,
    end: datetime | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the links, or an experiment's exposures, in the order of their times."""
    return _pages(connection, [c.time, c.position], *_series(stream, None, start, end), _until(through))


def rows_of_units(connection: Connection, units: Collection[str], through: int) -> Iterator[pl.DataFrame]:
    """Yield the events, exposures and links whose `unit` is one of these."""
    return _rows_naming(connection, c.unit_hash, "unit", units, _until(through))


def links_of(connection: Connection, ids: Collection[str], through: int) -> Iterator[pl.DataFrame]:
    """Yield the links that have one of these ids at either end, each once."""
    yield from _rows_naming(connection, c.unit_hash, "unit", ids, c.stream + 0 == LINKS, _until(through))
    for rows in _rows_naming(connection, c.previous_hash, "name", ids, _until(through)):
        if (others := rows.filter(~pl.col("unit").is_in(storable(ids).implode()))).height:
            yield others


def erased_after(connection: Connection, after: int, through: int) -> pl.DataFrame:
    """Return the former `position`, the `stream` and the `name` of the rows erased in this range."""
    e = erased_events.c
    query = select(e.former, e.stream, e.name).where(e.position > after, e.position <= through)
    schema = {name: ROWS[name] for name in ("position", "stream", "name")}
    return pl.DataFrame(list(map(tuple, connection.execute(query))), schema, orient="row")


def name_counts(connection: Connection) -> list[NameCount]:
    return _counts(connection, _COUNTS)


def listed_counts(
    connection: Connection, names: Collection[str], streams: Collection[int], commonest: int
) -> list[NameCount]:
    """List the counts of these events, of these other streams, and of so many of the commonest events."""
    asked = _COUNTS.where(or_((n.stream == EVENTS) & n.name.in_(storable(names)), n.stream.in_(streams)))
    common = _COUNTS.where(n.stream == EVENTS).order_by(n.rows.desc(), n.name).limit(commonest)
    return list({*_counts(connection, asked), *_counts(connection, common)})


def known_names(connection: Connection, names: Collection[str]) -> set[str]:
    """Return those of these events that have stored rows."""
    stored = dict(zip(storable(names), names, strict=True))
    query = select(n.name).where(n.stream == EVENTS, among(connection, n.name, list(stored)))
    return {stored[name] for name in connection.scalars(query)}


def count_names(connection: Connection, most: int) -> int:
    """Count the events that have stored rows, up to `most`."""
    held = select(n.name).where(n.stream == EVENTS).limit(most).subquery()
    return connection.execute(select(func.count()).select_from(held)).scalar_one()


def count_since(connection: Connection, stream: int, name: str | None, time: datetime) -> int:
    """Count one event's rows, or all rows of another stream, from this time on."""
    return connection.execute(select(func.count()).where(*_series(stream, name, time))).scalar_one()


def earliest_time(connection: Connection, stream: int, start: datetime, skipped: int = 0) -> datetime | None:
    """Return the time of an experiment's first exposure from `start` on, after skipping so many."""
    query = select(c.time).where(*_series(stream, None, start)).order_by(c.time).offset(skipped).limit(1)
    found = connection.scalar(query)
    return None if found is None else EARLIEST + found * MICROSECOND


def stream_size(connection: Connection, stream: int) -> int:
    return int(connection.scalar(select(func.sum(n.rows)).where(n.stream == stream)) or 0)


def miscounted(connection: Connection) -> list[tuple[int, str]]:
    """List the streams and names whose stored count differs from their rows."""
    rows = select(c.stream, _STORED_NAME).where(c.stream != KEYS_ONLY).subquery()
    actual = connection.execute(select(*rows.c, func.count()).group_by(*rows.c))
    stored = connection.execute(select(n.stream, n.name, n.rows))
    return sorted({(row.stream, row.name) for row in set(actual) ^ set(stored)})


def storable(texts: Collection[str] | pl.Series) -> pl.Series:
    """Replace NUL, which Postgres refuses, and the readers' separator by their Unicode symbols."""
    series = texts if isinstance(texts, pl.Series) else pl.Series(list(texts), dtype=pl.String)
    return series.str.replace_many(["\0", SEPARATOR], ["␀", "␟"])


def reserve(connection: Connection, count: int) -> Reservation:
    """Lock the log until the commit, and take so many positions. Not all of them have to be used."""
    plan_afresh(connection)
    with waiting_for("the log of events"):
        if (row := connection.execute(_RESERVE, {"count": count}).first()) is None:
            first = upsert(connection, event_log).values(id=1, last=0, salt=secrets.randbits(63))
            connection.execute(first.on_conflict_do_nothing())
            row = connection.execute(_RESERVE, {"count": count}).one()
    return Reservation(row.last - count + 1, row.salt)


def known_keys(connection: Connection, keys: Sequence[bytes]) -> set[bytes]:
    found: set[bytes] = set()
    for start in range(0, len(keys), VALUES_AT_ONCE):
        some = among(connection, c.key, keys[start : start + VALUES_AT_ONCE])
        found.update(connection.scalars(select(c.key).where(some)))
    return found


def add(connection: Connection, rows: pl.DataFrame, first: int) -> None:
    """Store rows at the reserved positions from `first` on. They have the columns of `ROWS`, and a `key`."""
    position = pl.int_range(first, first + rows.height, eager=True).alias("position")
    rows = rows.with_columns(position, storable(rows["unit"]), storable(rows["name"]))
    copy_into(connection, events, map(_as_stored, rows.iter_slices(VALUES_AT_ONCE)))
    counts = (
        rows.filter(pl.col("stream") != KEYS_ONLY)
        .group_by("stream", _COUNTED_NAME)
        .agg(pl.max("received_at"), rows=pl.len(), latest=pl.max("time"))
    )
    if counts.height:
        insert = upsert(connection, event_names)
        new = insert.excluded
        latest = case((new.latest > n.latest, new.latest), else_=n.latest)
        changes = {"rows": n.rows + new.rows, "latest": latest, "received_at": new.received_at}
        connection.execute(
            insert.on_conflict_do_update(event_names.primary_key, set_=changes), counts.to_dicts()
        )


def erase(connection: Connection, positions: Sequence[int], time: datetime) -> list[int]:
    """Delete these rows, tell the readers, and return the positions of those that were still there.

    The keys of events and exposures stay, without their rows. A link's key is made from its ids, so it goes.
    """
    first = reserve(connection, len(positions)).first
    if not (gone := _delete(connection, positions)):
        return []
    notices = [
        {"position": position, "former": row.position, "stream": row.stream, "name": row.name}
        for position, row in enumerate(gone, first)
    ]
    connection.execute(erased_events.insert(), notices)
    blank = {"stream": KEYS_ONLY, "unit": "", "name": "", "time": _micros(time), "received_at": _micros(time)}
    keys = sorted(row.key for row in gone if row.key and row.stream != LINKS)
    if keys:
        kept = [blank | {"position": position, "key": key} for position, key in enumerate(keys, first)]
        connection.execute(events.insert(), kept)
    return [row.position for row in gone]


def forget_keys(connection: Connection, keys: Sequence[bytes]) -> None:
    connection.execute(events.delete().where(among(connection, c.key, keys), c.stream == KEYS_ONLY))


def expired_positions(
    connection: Connection, stream: int, name: str | None, before: datetime | None, received_before: datetime
) -> Sequence[int]:
    """List some of the rows of one event, or of another stream, that happened and came before these times."""
    wanted = *_series(stream, name, None, before), c.received_at < _micros(received_before)
    return connection.scalars(select(c.position).where(*wanted).order_by(c.time).limit(VALUES_AT_ONCE)).all()


def expire(connection: Connection, positions: Sequence[int]) -> None:
    """Delete rows that are past their retention, and record up to when events may be missing."""
    reserve(connection, 0)
    gone = _delete(connection, positions)
    if times := [row.time for row in gone if row.stream == EVENTS]:
        held, through = event_log.c.deleted_through, EARLIEST + max(times) * MICROSECOND
        later = event_log.update().where(or_(held.is_(None), held < through))
        connection.execute(later.values(deleted_through=through))


def _delete(connection: Connection, positions: Sequence[int]) -> Sequence[Any]:
    """Delete rows, and lower their names' counts."""
    query = events.delete().where(among(connection, c.position, positions))
    gone = connection.execute(query.returning(c.position, c.stream, _STORED_NAME, c.time, c.key)).all()
    for (stream, counted), rows in Counter((row.stream, row.name) for row in gone).items():
        own = n.stream == stream, n.name == counted
        connection.execute(event_names.update().where(*own).values(rows=n.rows - rows))
        connection.execute(event_names.delete().where(*own, n.rows == 0))
    return gone


def _as_stored(rows: pl.DataFrame) -> pl.DataFrame:
    links = (rows["stream"] == LINKS).arg_true()
    previous = pl.repeat(None, rows.height, dtype=pl.Int64, eager=True)
    return rows.select(*ROWS, "key").with_columns(
        pl.col(TIME).to_physical(),
        unit_hash=_hashes(rows["unit"]),
        previous_hash=previous.scatter(links, _hashes(rows["name"][links])) if len(links) else previous,
    )


def _hashes(ids: pl.Series) -> pl.Series:
    """Hash ids for an index, whose entries are limited in size. XXH3 is the same in all its versions."""
    hashes = pl.Series(list(map(xxh3_64_intdigest, ids.cast(pl.Binary).to_list())), dtype=pl.UInt64)
    return hashes.reinterpret(signed=True)


def _micros(time: datetime) -> int:
    return (time - EARLIEST) // MICROSECOND


def _counts(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[NameCount]:
    return [NameCount(*row) for row in connection.execute(query)]


def _until(through: int) -> ColumnElement[bool]:
    """Adding 0 keeps a planner that lacks statistics from reading this column's whole index."""
    return c.position + 0 <= through


def _series(
    stream: int, name: str | None, start: datetime | None = None, end: datetime | None = None
) -> list[ColumnElement[bool]]:
    """Select one event, or a whole other stream, between two times, in a way that an index answers."""
    if stream == EVENTS:
        wanted = [_IS_EVENT, c.name == storable([name or ""])[0]]
    else:
        wanted = [_IS_NO_EVENT, c.stream == stream]
    if start:
        wanted.append(c.time >= _micros(start))
    if end:
        wanted.append(c.time < _micros(end))
    return wanted


def _rows_naming(
    connection: Connection,
    index: Column[int],
    column: str,
    ids: Collection[str],
    *wanted: ColumnElement[bool],
) -> Iterator[pl.DataFrame]:
    distinct = storable(ids).unique()
    for start in range(0, len(distinct), VALUES_AT_ONCE):
        some = distinct.slice(start, VALUES_AT_ONCE)
        is_found = among(connection, index, _hashes(some).to_list())
        for rows in _pages(connection, [index, c.position], is_found, *wanted):
            if (own := rows.filter(pl.col(column).is_in(some.implode()))).height:
                yield own


def _pages(
    connection: Connection, order: list[Column[int]], *wanted: ColumnElement[bool]
) -> Iterator[pl.DataFrame]:
    """Read rows a page at a time. The database joins each column into one text, which is quick to split."""
    names = list(dict.fromkeys([*ROWS, *(column.name for column in order)]))
    query = everything = select(*(c[name] for name in names)).where(*wanted).order_by(*order)
    while True:
        limit, count = _page_size(connection, query)
        page = query.limit(limit).subquery()
        texts = (func.aggregate_strings(func.coalesce(cast(each, Text), ""), SEPARATOR) for each in page.c)
        joined = connection.execute(select(*texts)).one() if count else None
        if not joined or joined[0] is None:
            return
        cells = pl.DataFrame(dict(zip(names, ([text or ""] for text in joined), strict=True)))
        rows = cells.select(pl.all().str.split(SEPARATOR)).explode(names)
        rows = rows.with_columns(
            pl.exclude("unit", "name", "properties").cast(pl.Int64), pl.col("properties").replace("", None)
        )
        yield rows.select(*ROWS).cast(ROWS)
        if count < limit:
            return
        query = everything.where(tuple_(*order) > tuple_(*(rows[column.name][-1] for column in order)))


def _page_size(connection: Connection, query: Select[*tuple[Any, ...]]) -> tuple[int, int]:
    """Return a limit under which the query's rows fit in a page, and how many rows it then gives."""
    limit = PAGE_ROWS
    while True:
        page = query.limit(limit).subquery()
        sizes = (func.sum(byte_length(connection, page.c[name])) for name in ("unit", "name", "properties"))
        count, *held = connection.execute(select(func.count(), *sizes)).one()
        if count <= 1 or (size := sum(filter(None, held))) <= PAGE_BYTES:
            return limit, count
        limit = max(1, count * PAGE_BYTES // size * 3 // 4)
