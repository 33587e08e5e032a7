"""The posts of stored batches, which may be older than the design's metrics."""

from dataclasses import replace
from itertools import compress

import polars as pl

from alphaledger.analysis.serialization import unpack_batch_stats
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.analysis.totals.rearranging import overlaid, rearranged
from alphaledger.errors import Conflict, Invalid
from alphaledger.ingest.preparation import stats_of_rows
from alphaledger.ingest.store import StoredBatch
from alphaledger.tables.reduce.rows import check_stored, declared_columns


def as_stored(setup: Setup, tallied: StoredBatch) -> BatchStats:
    """With the keys of its metrics. The `setup` is the one that is stored."""
    post = unpack_batch_stats(tallied.tally)
    return post if post.keys else replace(post, keys=setup.keys_of_batch(tallied.batch.number))


def of_rows(setup: Setup, rows: pl.DataFrame, phase: int) -> BatchStats:
    """With the metrics whose columns these rows hold."""
    post = replace(stats_of_rows(setup, rows, phase), keys=setup.keys)
    held = list(compress(setup.keys, post.closed[phase].present))
    return replace(rearranged(post, held), unknown=[])


def reduced_again(setup: Setup, post: BatchStats, rows: pl.DataFrame, tallied: StoredBatch) -> BatchStats:
    """It keeps what it had of other metrics, since it is stored before the change that may yet fail."""
    metrics = zip(setup.keys, setup.design.metrics, strict=True)
    try:
        check_stored(rows, [metric for key, metric in metrics if key not in post.keys])
        return overlaid(post, of_rows(setup, rows, tallied.batch.phase - 1))
    except Invalid as error:
        raise Conflict(f"the rows of batch {tallied.batch.number} do not fit this change: {error}") from None


def excludes_others(setup: Setup, stored: Setup) -> bool:
    """Whether the stored rows were reduced under other exclusions."""
    new, old = setup.eligibility, stored.eligibility
    return (new.exclude, new.exclusions) != (old.exclude, old.exclusions)


def rows_may_add(setup: Setup, stored: Setup) -> bool:
    """Whether it has a new metric or segment on columns that have been read before."""
    design, old = setup.design, stored.design
    metrics = (m for key, m in zip(setup.keys, design.metrics, strict=True) if key not in stored.keys)
    needs = [{*filter(None, metric.slots), *metric.regressors} for metric in metrics]
    needs += [{name} for name in design.segments if name not in old.segments]
    read = {column.name for column in declared_columns(old)}.union(*(each.columns for each in stored.layouts))
    return any(columns <= read for columns in needs)
