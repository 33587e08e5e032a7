"""Queries on batches."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, bindparam, func, select

from alphaledger.schemas.base import Paging
from alphaledger.store.paging import Rows, chunks, page
from alphaledger.store.schema import batches

c = batches.c
CHUNK = 64
UNITS_AT_ONCE = 1 << 20
_FACTS = select(*(column for column in c if column.name not in ("tally", "units", "data")))
_OWN = c.experiment == bindparam("owner")
_LIVE = _FACTS.where(_OWN, c.voided.is_(None))
_BY = {name: _LIVE.where(c[name] == bindparam("value")).limit(1) for name in ("key", "digest", "upload")}
_BLOBS = select(c.units, c.data).where(
    _OWN, c.number == bindparam("batch"), c.voided.is_(None), c.data.is_not(None)
)
_INSERT = batches.insert()


def add(connection: Connection, **values: Any) -> None:
    connection.execute(_INSERT, values)


def live_by(connection: Connection, experiment: int, column: str, value: str) -> RowMapping | None:
    """A batch that is not voided and has this `key`, `digest` or `upload`."""
    return connection.execute(_BY[column], {"owner": experiment, "value": value}).mappings().first()


def find(connection: Connection, experiment: int, number: int) -> RowMapping | None:
    return connection.execute(_FACTS.where(c.experiment == experiment, c.number == number)).mappings().first()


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


def close_upload(connection: Connection, experiment: int, upload: str, last: int) -> Sequence[bytes]:
    """The tallies of its earlier parts, in order."""
    parts = connection.scalars(select(c.tally).where(_open(experiment, upload)).order_by(c.number)).all()
    connection.execute(batches.update().where(_open(experiment, upload)).values(joined=last))
    return parts


def discard_upload(connection: Connection, experiment: int, upload: str) -> bool:
    return connection.execute(batches.delete().where(_open(experiment, upload))).rowcount > 0


def void(connection: Connection, experiment: int, joined: int, reason: str) -> None:
    connection.execute(
        batches.update().where(c.experiment == experiment, c.joined == joined).values(voided=reason)
    )


def listing(connection: Connection, experiment: int, paging: Paging) -> Rows:
    return page(connection, _FACTS.where(c.experiment == experiment), paging)


def tallies(connection: Connection, experiment: int) -> Iterator[RowMapping]:
    """Every batch that is not voided, in the order of arrival, with its tally."""
    query = _FACTS.add_columns(c.tally).where(c.experiment == experiment, c.voided.is_(None))
    for chunk in chunks(connection, query, CHUNK):
        yield from chunk


def unit_chunks(
    connection: Connection, experiment: int, after: int, upload: str | None
) -> Iterator[Sequence[RowMapping]]:
    """The unit ids of later batches, of one upload if it is given, about a million at a time."""
    wanted = [c.experiment == experiment, c.voided.is_(None), c.units.is_not(None)]
    wanted += [c.upload == upload] if upload else []
    for sizes in chunks(connection, select(c.number, c.rows).where(*wanted), 1000, after):
        ends = accumulate(batch["rows"] for batch in sizes)
        for _, group in groupby(zip(ends, sizes, strict=True), lambda pair: pair[0] // UNITS_AT_ONCE):
            numbers = [batch["number"] for _, batch in group]
            query = select(c.number, c.units).where(*wanted, c.number.between(numbers[0], numbers[-1]))
            yield connection.execute(query.order_by(c.number)).mappings().all()


def blobs(connection: Connection, experiment: int, number: int) -> RowMapping | None:
    """A batch's `units` and `data`, unless it is voided or they were deleted."""
    return connection.execute(_BLOBS, {"owner": experiment, "batch": number}).mappings().first()


def set_tally(connection: Connection, experiment: int, number: int, tally: bytes) -> None:
    connection.execute(
        batches.update().where(c.experiment == experiment, c.number == number).values(tally=tally)
    )
