"""Queries on batches.

Every batch has its own statistics (the column `tally`) and its own rows. Batches that share a look, such as
the parts of an upload, have the number of the last of them as `joined`. It is null while an upload is open.
A batch is live unless it has been voided.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from alphaledger.db.queries import chunks, select_shape, shaped_page
from alphaledger.db.schema import batches
from alphaledger.schemas.base import Paging

Kind = Literal["observations", "summaries", "restatement"]
CHUNK = 64
UNITS_AT_ONCE = 1 << 20
NUMBERS_AT_ONCE = 1000


class BatchRow(NamedTuple):
    number: int
    kind: Kind
    key: str | None
    digest: str
    upload: str | None
    joined: int | None
    phase: int
    phases: int
    as_of: datetime | None
    until: datetime | None
    rows: int
    skipped: int
    voided: str | None
    created_at: datetime


class StoredBatch(NamedTuple):
    batch: BatchRow
    tally: bytes
    """Its packed `BatchStats`."""


class Blobs(NamedTuple):
    """A batch's unit ids and its other columns, each as an Arrow stream."""

    number: int
    units: bytes | None
    data: bytes


class _Size(NamedTuple):
    number: int
    rows: int


c = batches.c
_ROWS = select_shape(BatchRow, batches)
_OWN = c.experiment == bindparam("owner")
_LIVE = _ROWS.where(_OWN, c.voided.is_(None))
_BY = {name: _LIVE.where(c[name] == bindparam("value")).limit(1) for name in ("digest", "upload")}
_WITH_KEYS = _LIVE.where(c.key.in_(bindparam("keys", expanding=True)))
_SIZES = select(c.number, c.rows)
_BLOBS = select_shape(Blobs, batches)
_INSERT = batches.insert()


def add(
    connection: Connection, experiment: int, added: Sequence[StoredBatch], with_rows: Sequence[Blobs] = ()
) -> None:
    """Store these batches, and the rows of those that have any."""
    rows = {blobs.number: blobs._asdict() for blobs in with_rows}
    common = {"experiment": experiment, "units": None, "data": None}
    values = [
        common | batch._asdict() | {"tally": tally} | rows.get(batch.number, {}) for batch, tally in added
    ]
    connection.execute(_INSERT, values)


def live_by(
    connection: Connection, experiment: int, column: Literal["digest", "upload"], value: str
) -> BatchRow | None:
    """Find a batch that is not voided and has this value."""
    row = connection.execute(_BY[column], {"owner": experiment, "value": value}).first()
    return BatchRow(*row) if row else None


def live_with_keys(connection: Connection, experiment: int, keys: Sequence[str]) -> list[BatchRow]:
    return [BatchRow(*row) for row in connection.execute(_WITH_KEYS, {"owner": experiment, "keys": keys})]


def _in_slices(numbers: Collection[int]) -> Iterator[list[int]]:
    ordered = sorted(numbers)
    return (ordered[at : at + NUMBERS_AT_ONCE] for at in range(0, len(ordered), NUMBERS_AT_ONCE))


def find(connection: Connection, experiment: int, number: int) -> BatchRow | None:
    row = connection.execute(_ROWS.where(c.experiment == experiment, c.number == number)).first()
    return BatchRow(*row) if row else None


def any_stored(connection: Connection, experiment: int) -> bool:
    return connection.scalar(select(c.number).where(c.experiment == experiment).limit(1)) is not None


def _open(experiment: int, upload: str | None = None) -> ColumnElement[bool]:
    named = c.upload.is_not(None) if upload is None else c.upload == upload
    return (c.experiment == experiment) & named & c.joined.is_(None)


def open_upload(connection: Connection, experiment: int) -> str | None:
    upload: str | None = connection.scalar(select(c.upload).where(_open(experiment)).limit(1))
    return upload


def open_parts(connection: Connection, experiment: int, upload: str) -> int:
    return connection.scalar(select(func.count()).where(_open(experiment, upload))) or 0


def stats_of_open_parts(connection: Connection, experiment: int, upload: str) -> Sequence[bytes]:
    return connection.scalars(select(c.tally).where(_open(experiment, upload)).order_by(c.number)).all()


def close_upload(connection: Connection, experiment: int, upload: str, last: int) -> None:
    connection.execute(batches.update().where(_open(experiment, upload)).values(joined=last))


def discard_upload(connection: Connection, experiment: int, upload: str) -> None:
    connection.execute(batches.delete().where(_open(experiment, upload)))


def void(connection: Connection, experiment: int, batch: BatchRow, reason: str) -> None:
    """Void a batch, together with the other parts of its upload."""
    which = c.upload.is_not(None) & (c.joined == batch.joined) if batch.upload else c.number == batch.number
    connection.execute(batches.update().where(c.experiment == experiment, which).values(voided=reason))


def set_stats(connection: Connection, experiment: int, tallies: dict[int, bytes]) -> None:
    change = batches.update().where(c.experiment == experiment, c.number == bindparam("batch"))
    if tallies:
        connection.execute(change, [{"batch": number, "tally": tally} for number, tally in tallies.items()])


def complete_with_rows(connection: Connection, experiment: int, phase: int) -> Sequence[int]:
    """Give the numbers of a phase's batches that still have their rows, except those of open uploads."""
    wanted = c.experiment == experiment, c.phase == phase, c.joined.is_not(None), c.data.is_not(None)
    return connection.scalars(select(c.number).where(*wanted)).all()


def delete_rows(connection: Connection, experiment: int, numbers: Collection[int]) -> None:
    """Delete the rows of these batches. Their statistics stay."""
    change = batches.update().where(c.experiment == experiment).values(units=None, data=None)
    for some in _in_slices(numbers):
        connection.execute(change.where(c.number.in_(some)))


def listing(connection: Connection, experiment: int, paging: Paging) -> tuple[list[BatchRow], str | None]:
    return shaped_page(connection, _ROWS.where(c.experiment == experiment), BatchRow, paging)


def live_batches(
    connection: Connection, experiment: int, after: int = 0, through: int | None = None
) -> Iterator[StoredBatch]:
    """Give the batches that are not voided, in the order of their arrival.

    With `through`, give only those that joined the totals with a batch later than `after`, up to that one.
    """
    query = _ROWS.add_columns(c.tally).where(c.experiment == experiment, c.voided.is_(None))
    if through is not None:
        query = query.where(c.joined > after, c.joined <= through, c.number <= through)
    for chunk in chunks(connection, query, lambda *row: StoredBatch(BatchRow(*row[:-1]), row[-1]), CHUNK, 0):
        yield from chunk


def unit_chunks(
    connection: Connection, experiment: int, after: int, through: int, upload: str | None
) -> Iterator[list[tuple[int, bytes]]]:
    """Give the unit ids of these batches, or of one upload among them, about a million at a time."""
    wanted = [c.experiment == experiment, c.number <= through, c.units.is_not(None)]
    wanted += [c.upload == upload] if upload else []
    for sizes in chunks(connection, _SIZES.where(*wanted), _Size, NUMBERS_AT_ONCE, after):
        for numbers in _by_size(sizes):
            query = select(c.number, c.units).where(*wanted, c.number.between(numbers[0], numbers[-1]))
            yield [(number, units) for number, units in connection.execute(query)]


def blobs(connection: Connection, experiment: int, number: int) -> Blobs | None:
    query = _BLOBS.where(c.experiment == experiment, c.number == number, c.data.is_not(None))
    row = connection.execute(query).first()
    return Blobs(*row) if row else None


def blob_chunks(connection: Connection, experiment: int, wanted: Collection[int]) -> Iterator[list[Blobs]]:
    """Give the rows of these batches, about a million at a time, unless they are voided or deleted."""
    held = c.experiment == experiment, c.voided.is_(None), c.data.is_not(None)
    for some in _in_slices(wanted):
        sizes = connection.execute(_SIZES.where(*held, c.number.in_(some)).order_by(c.number))
        for numbers in _by_size([_Size(*row) for row in sizes]):
            query = _BLOBS.where(*held, c.number.in_(numbers)).order_by(c.number)
            yield [Blobs(*row) for row in connection.execute(query)]


def _by_size(sizes: list[_Size]) -> Iterator[list[int]]:
    ends = accumulate(size.rows for size in sizes)
    for _, group in groupby(zip(ends, sizes, strict=True), lambda pair: pair[0] // UNITS_AT_ONCE):
        yield [size.number for _, size in group]
