"""The statistics of stored batches, which may have been computed under an earlier design."""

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


def as_stored(setup: Setup, stored: StoredBatch) -> BatchStats:
    """Unpack a batch's statistics, with the keys of its metrics. `setup` is the stored setup."""
    stats = unpack_batch_stats(stored.tally)
    return stats if stats.keys else replace(stats, keys=setup.keys_of_batch(stored.batch.number))


def of_rows(setup: Setup, rows: pl.DataFrame, phase: int) -> BatchStats:
    """Reduce stored rows, for the metrics whose columns they have."""
    stats = replace(stats_of_rows(setup, rows, phase), keys=setup.keys)
    held = list(compress(setup.keys, next(iter(stats.closed.values())).present))
    return replace(rearranged(stats, held), unknown=[])


def reduced_again(setup: Setup, stats: BatchStats, rows: pl.DataFrame, stored: StoredBatch) -> BatchStats:
    """Reduce a batch's rows under a new setup. Metrics that they can't give keep their statistics."""
    metrics = zip(setup.keys, setup.design.metrics, strict=True)
    try:
        check_stored(rows, [metric for key, metric in metrics if key not in stats.keys])
        return overlaid(stats, of_rows(setup, rows, stored.batch.phase - 1))
    except Invalid as error:
        raise Conflict(f"the rows of batch {stored.batch.number} do not fit this change: {error}") from None


def excludes_others(setup: Setup, stored: Setup) -> bool:
    """Say whether the stored rows were reduced under other exclusions."""
    new, old = setup.eligibility, stored.eligibility
    return (new.exclude, new.exclusions) != (old.exclude, old.exclusions)


def rows_may_add(setup: Setup, stored: Setup) -> bool:
    """Say whether the setup adds a metric or a segment that the stored columns can give."""
    design, old = setup.design, stored.design
    metrics = (m for key, m in zip(setup.keys, design.metrics, strict=True) if key not in stored.keys)
    needs = [{*filter(None, metric.slots), *metric.regressors} for metric in metrics]
    needs += [{name} for name in design.segments if name not in old.segments]
    read = {column.name for column in declared_columns(old)}.union(*(each.columns for each in stored.layouts))
    return any(columns <= read for columns in needs)
