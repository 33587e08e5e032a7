"""Rows to a chunk, and back."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import polars as pl

from alphaledger.events.chunks import Chunk, ChunkHeader, Kind
from alphaledger.tables.events import EARLIEST, EVENTS, LINKS
from alphaledger.tables.reduce.rows import from_blob, to_blob

KINDS: dict[int, Kind] = {EVENTS: "events", LINKS: "links"}
DATA = "name", "time", "properties"
FEW_ROWS = 300

Names = dict[str, tuple[int, int]]
"""For each name, its rows, and the latest of their times in microseconds since 1970."""


def new_head(number: int, stream: int, received: datetime) -> ChunkHeader:
    """`pack` fills in the rest."""
    experiment = None if stream in KINDS else stream
    return ChunkHeader(
        number, number, KINDS.get(stream, "exposures"), experiment, 0, received, received, received
    )


def pack(head: ChunkHeader, rows: pl.DataFrame, ids: bytes) -> Chunk:
    """One that erasure has emptied keeps its ids, so that a copy which comes later is still skipped."""
    times = rows["time"].to_physical()
    if rows.height:
        head = head._replace(earliest=time_of(times.min()), latest=time_of(times.max()))
    # A link's name is somebody's id.
    names = {} if head.kind == "links" else _names(rows["name"], times)
    units, data = rows["unit"].to_frame(), pl.DataFrame([rows[name] for name in DATA])
    return Chunk(head._replace(rows=rows.height), json.dumps(names), ids, to_blob(units), to_blob(data))


def unpack(chunks: Sequence[Chunk]) -> pl.DataFrame:
    return pl.concat(from_blob(chunk.units).hstack(from_blob(chunk.data)) for chunk in chunks)


def erasure_mark(number: int, units: Sequence[str], time: datetime) -> Chunk:
    """It tells a process that has read these units' rows to drop them, without naming anybody."""
    digests = [sha256(unit.encode()).hexdigest() for unit in units]
    return Chunk(
        ChunkHeader(number, number, "erasure", None, 0, time, time, time), json.dumps(digests), b"", b"", b""
    )


def time_of(microseconds: object) -> datetime:
    assert isinstance(microseconds, int)
    return (EARLIEST + timedelta(microseconds=microseconds)).astimezone(UTC)


def _names(names: pl.Series, times: pl.Series) -> Names:
    if len(names) > FEW_ROWS:
        counts = pl.DataFrame([names, times]).group_by("name").agg(pl.len(), pl.col("time").max())
        return {name: (count, latest) for name, count, latest in counts.iter_rows()}
    found: Names = {}
    for name, time in zip(names.to_list(), times.to_list(), strict=True):
        count, latest = found.get(name, (0, time))
        found[name] = count + 1, max(latest, time)
    return found
