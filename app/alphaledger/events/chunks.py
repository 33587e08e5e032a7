"""Queries on the log of events, which is kept in chunks of many rows."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, or_, select

from alphaledger.db.database import waiting_for
from alphaledger.db.queries import select_shape, upsert
from alphaledger.db.schema import chunks, event_log, experiments

Kind = Literal["events", "exposures", "links", "erasure"]
HEADS_AT_ONCE = 2000
ROWS_AT_ONCE = 500_000


class ChunkHeader(NamedTuple):
    number: int
    first: int  # The lowest number of the chunks that were merged into it.
    kind: Kind
    experiment: int | None
    rows: int
    earliest: datetime
    latest: datetime
    received_at: datetime


class Chunk(NamedTuple):
    head: ChunkHeader
    names: str = ""
    ids: bytes = b""
    units: bytes = b""
    data: bytes = b""


class LogRow(NamedTuple):
    last: int
    deleted_through: datetime | None


Part = Literal["names", "ids", "units", "data"]

c = chunks.c
_HEADS = select_shape(ChunkHeader, chunks)
_INSERT = chunks.insert()
_LOG = select_shape(LogRow, event_log)
_RESERVE = event_log.update().values(last=event_log.c.last + bindparam("count")).returning(event_log.c.last)


def log(connection: Connection) -> LogRow:
    return LogRow(*connection.execute(_LOG).first() or (0, None))


def reserve(connection: Connection, count: int) -> int:
    """Lock the log, and return the number after which `count` chunks may be added."""
    with waiting_for("the log of events"):
        if (last := connection.scalar(_RESERVE, {"count": count})) is None:
            connection.execute(upsert(connection, event_log).values(id=1, last=0).on_conflict_do_nothing())
            last = connection.execute(_RESERVE, {"count": count}).scalar_one()
    return int(last) - count


def add(connection: Connection, added: Sequence[Chunk]) -> None:
    if added:
        connection.execute(_INSERT, list(map(_values, added)))


def _values(chunk: Chunk) -> dict[str, Any]:
    values = chunk._asdict()
    return {**values.pop("head")._asdict(), **values}


def heads(connection: Connection, after: int = 0, *wanted: ColumnElement[bool]) -> Iterator[ChunkHeader]:
    while rows := connection.execute(
        _HEADS.where(c.number > after, *wanted).order_by(c.number).limit(HEADS_AT_ONCE)
    ).all():
        yield from (ChunkHeader(*row) for row in rows)
        after = rows[-1].number
        if len(rows) < HEADS_AT_ONCE:
            return


def pages(found: Iterable[ChunkHeader]) -> Iterator[list[ChunkHeader]]:
    """Group chunks into pages that are small enough to read at once."""
    page, rows = list[ChunkHeader](), 0
    for head in found:
        page.append(head)
        rows += head.rows
        if rows >= ROWS_AT_ONCE or len(page) == HEADS_AT_ONCE:
            yield page
            page, rows = [], 0
    if page:
        yield page


def read(
    connection: Connection, page: Sequence[ChunkHeader], *parts: Part, lock: bool = False
) -> list[Chunk]:
    """Read the given parts of those chunks that still exist. The other parts are left empty."""
    query = _HEADS.add_columns(*(c[part] for part in parts))
    query = query.where(c.number.in_([head.number for head in page])).order_by(c.number)
    size = len(ChunkHeader._fields)
    with waiting_for("the log of events"):
        rows = connection.execute(query.with_for_update() if lock else query).all()
    return [Chunk(ChunkHeader(*row[:size]), **dict(zip(parts, row[size:], strict=True))) for row in rows]


def rewrite(connection: Connection, chunk: Chunk) -> None:
    """Update the chunk in place, so that a transaction which waits for its lock gets the new row."""
    _overwrite_freed_pages(connection)
    connection.execute(chunks.update().where(c.number == chunk.head.number).values(_values(chunk)))


def delete(connection: Connection, gone: Sequence[ChunkHeader]) -> None:
    _overwrite_freed_pages(connection)
    connection.execute(chunks.delete().where(c.number.in_([head.number for head in gone])))


def _overwrite_freed_pages(connection: Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete=ON")


def of_kinds(
    connection: Connection, kinds: Collection[Kind], after: int = 0, before: int | None = None
) -> Iterator[ChunkHeader]:
    return heads(connection, after, c.kind.in_(kinds), *([c.number < before] if before else []))


def small(connection: Connection, rows: int, received_before: datetime) -> Iterator[ChunkHeader]:
    """List the chunks under this size that came before this time, and every erasure mark."""
    return heads(connection, 0, c.rows < rows, (c.received_at < received_before) | (c.kind == "erasure"))


def names(connection: Connection, experiments: Collection[int]) -> Iterator[tuple[ChunkHeader, str]]:
    """List the names in each chunk of events, of links, or of these experiments' exposures."""
    wanted = c.kind.in_(["events", "links"]) | c.experiment.in_(experiments)
    for row in connection.execute(_HEADS.add_columns(c.names).where(wanted).order_by(c.number)):
        yield ChunkHeader(*row[:-1]), row[-1]


def before_the_latest(connection: Connection, rows: int) -> int:
    """Return the number after which the chunks of events and links hold about this many rows."""
    later = func.sum(c.rows).over(order_by=c.number.desc()).label("later")
    counted = select(c.number, later).where(c.kind != "exposures").subquery()
    return connection.scalar(select(func.max(counted.c.number)).where(counted.c.later > rows)) or 0


def is_merged_across(connection: Connection, number: int) -> bool:
    """Say whether a later chunk has taken in rows from the chunks up to this number."""
    return (
        connection.scalar(select(c.number).where(c.number > number, c.first <= number).limit(1)) is not None
    )


def overlapping(
    connection: Connection, through: int, earliest: datetime, latest: datetime
) -> list[ChunkHeader]:
    return list(heads(connection, 0, c.number <= through, c.earliest <= latest, c.latest >= earliest))


def first_exposures(connection: Connection, after: int = 0) -> dict[int, datetime]:
    """Return each experiment's earliest exposure in the chunks after this number."""
    query = select(c.experiment, func.min(c.earliest)).where(c.number > after, c.kind == "exposures")
    return dict(connection.execute(query.group_by(c.experiment)).all())


def expired(connection: Connection, received_before: datetime, needed_from: datetime) -> list[ChunkHeader]:
    """List the old events that nothing needs, and the exposures of experiments that ended as long ago."""
    ended = select(experiments.c.number).where(experiments.c.finalized_at < received_before)
    unneeded = (c.kind == "events") & (c.latest < needed_from)
    return list(heads(connection, 0, c.received_at < received_before, or_(unneeded, c.experiment.in_(ended))))


def note_deleted(connection: Connection, through: datetime) -> None:
    held = event_log.c.deleted_through
    connection.execute(
        event_log.update().where(or_(held.is_(None), held < through)).values(deleted_through=through)
    )
