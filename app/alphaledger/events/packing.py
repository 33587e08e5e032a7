"""Pack rows into a chunk, and unpack them."""

import json
from collections.abc import Sequence
from datetime import datetime, timedelta
from hashlib import sha256

import polars as pl

from alphaledger.events.chunks import Chunk, ChunkHeader, Kind
from alphaledger.tables.events import EARLIEST, EVENTS, LINKS
from alphaledger.tables.reduce.rows import from_blob, to_blob

KINDS: dict[int, Kind] = {EVENTS: "events", LINKS: "links"}
DATA = "name", "time", "properties"
FEW_ROWS = 300

Names = dict[str, tuple[int, int]]
"""Each name's number of rows, and the latest of their times in microseconds since 1970."""


def new_head(number: int, stream: int, received: datetime) -> ChunkHeader:
    """Start a chunk's header. `pack` fills in its size and its span of time."""
    kind, experiment = KINDS.get(stream, "exposures"), None if stream in KINDS else stream
    return ChunkHeader(number, number, kind, experiment, 0, received, received, received)


def pack(head: ChunkHeader, rows: pl.DataFrame, ids: bytes) -> Chunk:
    """Pack rows with their ids. Erased rows keep their ids, so that a later duplicate is still skipped."""
    times = rows["time"].to_physical()
    if rows.height:
        head = head._replace(earliest=time_of(times.min()), latest=time_of(times.max()))
    # A link's name is a person's id, so it is not listed.
    names = {} if head.kind == "links" else _names(rows["name"], times)
    units, data = rows["unit"].to_frame(), pl.DataFrame([rows[name] for name in DATA])
    return Chunk(head._replace(rows=rows.height), json.dumps(names), ids, to_blob(units), to_blob(data))


def unpack(chunks: Sequence[Chunk]) -> pl.DataFrame:
    return pl.concat(from_blob(chunk.units).hstack(from_blob(chunk.data)) for chunk in chunks)


def erasure_mark(number: int, units: Sequence[str], time: datetime) -> Chunk:
    """Make the chunk that tells a refresher to drop these units' rows. It holds only hashes of their ids."""
    digests = [sha256(unit.encode()).hexdigest() for unit in units]
    return Chunk(ChunkHeader(number, number, "erasure", None, 0, time, time, time), json.dumps(digests))


def time_of(microseconds: object) -> datetime:
    assert isinstance(microseconds, int)
    return EARLIEST + timedelta(microseconds=microseconds)


def _names(names: pl.Series, times: pl.Series) -> Names:
    if len(names) > FEW_ROWS:
        counts = pl.DataFrame([names, times]).group_by("name").agg(pl.len(), pl.col("time").max())
        return {name: (count, latest) for name, count, latest in counts.iter_rows()}
    found: Names = {}
    for name, time in zip(names.to_list(), times.to_list(), strict=True):
        count, latest = found.get(name, (0, time))
        found[name] = count + 1, max(latest, time)
    return found
