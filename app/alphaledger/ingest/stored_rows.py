"""Read the rows of stored batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import polars as pl
from sqlalchemy import Connection

from alphaledger.ingest import store
from alphaledger.ingest.store import Blobs, StoredBatch
from alphaledger.tables.reduce.repeats import in_common
from alphaledger.tables.reduce.rows import from_blob


def unpacked(held: Sequence[Blobs]) -> pl.DataFrame:
    """Give the rows of these batches as they were read, in the columns that all of them have."""
    tables = (from_blob(blobs.data) for blobs in held)
    # Each phase has an enum of its own, so only neighbours of one schema can be joined before the cast.
    by_schema = groupby(tables, lambda table: (table.columns, table.dtypes))
    frame = in_common([pl.concat(alike).cast({pl.selectors.enum(): pl.String}) for _, alike in by_schema])
    units = [from_blob(blobs.units) for blobs in held if blobs.units]
    return pl.concat(units).hstack(frame) if units else frame


@dataclass(frozen=True)
class BatchWithRows:
    """A stored batch with its rows."""

    tallied: StoredBatch
    rows: pl.DataFrame | None
    """None for summaries, and once the rows are deleted."""


def with_rows(
    connection: Connection, experiment: int, stored: Iterable[StoredBatch]
) -> Iterator[BatchWithRows]:
    for each in stored:
        held = store.blobs(connection, experiment, each.batch.number)
        yield BatchWithRows(each, unpacked([held]) if held else None)
