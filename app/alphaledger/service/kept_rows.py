"""The rows of stored batches. Those of a group are kept as one table, which says whose each row is."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import polars as pl
from sqlalchemy import Connection

from alphaledger.store import batches
from alphaledger.store.batches import SHARED, Blobs, Tallied
from alphaledger.tables.repeats import in_common
from alphaledger.tables.rows import from_blob

# A design's names never start with a space. As stored, it is how far before its holder a row's batch came.
BATCH = " batch"


def marked(frame: pl.DataFrame, sizes: list[int]) -> pl.DataFrame:
    """The rows of consecutive batches of these sizes, for the last of them to hold."""
    if len(sizes) == 1:
        return frame
    return frame.hstack([pl.Series(BATCH, np.repeat(np.arange(len(sizes), dtype=np.uint8)[::-1], sizes))])


def unpacked(held: list[Blobs]) -> pl.DataFrame:
    """The rows as they were read, each with the number of its batch, in the columns that all have."""
    tables = [from_blob(blobs.data) for blobs in held]
    holders = np.repeat([blobs.number for blobs in held], [table.height for table in tables])
    # Each phase has an enum of its own, so only neighbours of one kind can be joined before the cast.
    kinds = groupby(tables, lambda table: (table.columns, table.dtypes))
    plain = [pl.concat(alike).cast({pl.selectors.enum(): pl.String}) for _, alike in kinds]
    if any(BATCH in table.columns for table in plain):
        alone = pl.lit(0, pl.UInt8).alias(BATCH)
        plain = [table if BATCH in table.columns else table.with_columns(alone) for table in plain]
    frame = in_common(plain)
    before = frame.drop_in_place(BATCH).to_numpy() if BATCH in frame.columns else 0
    units = [from_blob(blobs.units) for blobs in held if blobs.units]
    return (pl.concat(units).hstack(frame) if units else frame).hstack([pl.Series(BATCH, holders - before)])


@dataclass(frozen=True)
class Counted:
    """A stored tally, and the batches whose rows it counts: its own, and any before it that share it."""

    tallied: Tallied
    sizes: dict[int, int]  # By batch.
    rows: pl.DataFrame | None  # None for summaries, and once they are deleted.


def with_rows(connection: Connection, experiment: int, stored: Iterable[Tallied]) -> Iterator[Counted]:
    sizes, holder, held = dict[int, int](), 0, None
    for batch, tally in stored:
        sizes[batch.number] = batch.rows
        if tally == SHARED:
            continue
        if batch.holder != holder:
            holder, found = (
                batch.holder,
                next(batches.blob_chunks(connection, experiment, [batch.holder]), None),
            )
            held = unpacked(found) if found else None
        rows = None if held is None else held.filter(held[BATCH].is_in(list(sizes)))
        yield Counted(Tallied(batch, tally), sizes, rows)
        sizes = {}
