"""The same rows never earn a ledger two discoveries, and a rerun needs new ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl
from msgspec import msgpack
from sqlalchemy import Connection
from xxhash import xxh3_64_intdigest

from alphaledger.analysis.conclusion import Conclusion, conclude
from alphaledger.analysis.post import Post
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Sums
from alphaledger.analysis.totals import IN_STEP
from alphaledger.analysis.traces import SAMPLED_METRICS, SAMPLED_UNITS, Sample, TotalsTrace, deciding_first
from alphaledger.errors import Conflict
from alphaledger.schemas.experiment import Finalization
from alphaledger.service import records
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.kept_rows import BATCH, unpacked
from alphaledger.service.records import StoredExperiment
from alphaledger.service.reruns import earlier_runs
from alphaledger.store import batches, chunks, traces
from alphaledger.store.batches import Blobs
from alphaledger.tables.rows import from_blob

# A sample has up to 43 kB. Older discoveries are recognized by their totals alone.
LATEST_SAMPLES = 300
SAMPLED_UNDER_A_LOCK = 2_000_000  # Units.


@dataclass(frozen=True)
class Samples:
    """Taking one reads every row, so it is done before any lock."""

    own: Sample | None
    of_earlier_runs: dict[str, Sample | None]

    @classmethod
    def taken(cls, connection: Connection, record: StoredExperiment) -> "Samples":
        earlier = {run.view.id: _kept_or_taken(connection, run) for run in _earlier_runs(connection, record)}
        return cls(_sample(connection, record), earlier)


def samples_if_needed(connection: Connection, caller: Caller, id: str) -> Samples | None:
    """If finalizing it now looks like a discovery."""
    record = records.load(connection, caller, id)
    found = any(r.role == "primary" and r.verdict != "undecided" for r in record.view.results)
    return (
        Samples.taken(connection, record)
        if found and record.draw and record.row.status == "running"
        else None
    )


def is_at_stake(record: StoredExperiment, conclusion: Conclusion) -> bool:
    """Whether it would give its ledger a discovery from data that the service holds."""
    return bool(conclusion.discovery and record.draw and record.setup.design.feeding.analysed)


def unless_reused(
    connection: Connection,
    record: StoredExperiment,
    request: Finalization,
    found: Conclusion,
    samples: Samples,
) -> Conclusion:
    if reason := _reason(connection, record, samples):
        # Its results stay at the level that they were judged at, which a randomized policy may have raised.
        view = found.view.model_copy(update={"reported": None})
        return conclude(record.setup, view, request.model_copy(update={"invalid": reason}), None)
    return found


def _reason(connection: Connection, record: StoredExperiment, samples: Samples) -> str | None:
    """Why its data can't give a discovery, if that is so."""
    own, ledger = _totals(record), record.row.ledger
    for run in _earlier_runs(connection, record):
        theirs = samples.of_earlier_runs.get(run.view.id)
        if own.recurs_in(_totals(run), rerun=True) or _alike(samples.own, theirs):
            return f'its data is that of "{run.view.id}", which it follows; a rerun needs new data'
    for id, totals, sample in traces.of_discoveries(connection, ledger, LATEST_SAMPLES) if ledger else ():
        # An earlier release kept no trace.
        other = (
            msgpack.decode(totals, type=TotalsTrace)
            if totals
            else _totals(records.load(connection, OPERATOR, id))
        )
        if own.recurs_in(other, rerun=False) or _alike(
            samples.own, Sample.unpacked(sample) if sample else None
        ):
            return f'its data is that of "{id}", and the same rows give a ledger only one discovery'
    return None


def keep(connection: Connection, record: StoredExperiment, samples: Samples) -> None:
    """Of a discovery. It outlasts the rows."""
    traces.add(
        connection,
        record.number,
        msgpack.encode(_totals(record)),
        samples.own.packed() if samples.own else None,
    )


def check_first_post(
    connection: Connection,
    record: StoredExperiment,
    post: Post,
    units: bytes | None = None,
    data: bytes | None = None,
) -> None:
    """Tell a rerun at once that it is being fed its original's data, while that can still be mended."""
    setup = record.setup
    if not setup.design.follows or record.view.units:
        return
    nobody = Sums.empty(len(setup.phases), len(setup.design.variants), len(setup.design.metrics))
    sums = nobody.replacing(post.closed)
    own, exposed = (
        TotalsTrace.of(setup.design, sums, post.origins),
        (sums + nobody.replacing(post.open)).units,
    )
    sample = None
    if units and data and not post.is_empty:
        rows = unpacked([Blobs(0, units, data)])
        sample = _sample_of(rows.select(_sampled_columns(setup)), setup.design.variants, False)
    for run in _earlier_runs(connection, record):
        theirs = _totals(run)
        one_source = own.assignments and own.assignments == theirs.assignments
        if one_source and exposed.sum(axis=(0, 1)).max() >= IN_STEP * run.view.units > 0:
            raise Conflict(
                f'these are the exposures of "{run.view.id}", which this experiment follows. A rerun needs'
                ' new ones: select them in the source\'s assignments, with "experiment" or "where"'
            )
        quick = _kept_or_taken(connection, run, run.view.units <= SAMPLED_UNDER_A_LOCK) if sample else None
        if own.recurs_in(theirs, rerun=True) or _alike(sample, quick):
            raise Conflict(
                f'this is the data of "{run.view.id}", which this experiment follows; a rerun needs new data'
            )


def _kept_or_taken(connection: Connection, record: StoredExperiment, take: bool = True) -> Sample | None:
    if kept := traces.sample_of(connection, record.number):
        return Sample.unpacked(kept)
    return _sample(connection, record) if take else None


def _earlier_runs(connection: Connection, record: StoredExperiment) -> list[StoredExperiment]:
    return [records.load(connection, OPERATOR, id) for id in earlier_runs(connection, record.setup.design)]


def _totals(record: StoredExperiment) -> TotalsTrace:
    if not record.setup.design.feeding.analysed:
        return TotalsTrace([], {})
    totals = record.state.totals
    return TotalsTrace.of(record.setup.design, totals.closed, totals.origins)


def _alike(first: Sample | None, second: Sample | None) -> bool:
    return bool(first and second and first.recurs_in(second))


def _sample(connection: Connection, record: StoredExperiment) -> Sample | None:
    design = record.setup.design
    if design.feeding.joins:
        tables = _exposures(connection, record.number)
    elif design.feeding.analysed and design.columns.unit:
        tables = _rows(connection, record)
    else:
        return None
    parts = [_sample_of(table, design.variants, design.feeding.joins) for table in tables if table.height]
    return reduce(Sample.least, parts) if parts else None


def _sample_of(table: pl.DataFrame, variants: list[str], of_exposures: bool) -> Sample:
    """Its columns are the unit, the variant and the values. XXH3 is the same in all its versions."""
    ids = table.to_series(0).cast(pl.Binary).to_list()
    hashes = np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))
    distinct = pl.Series(hashes).unique().bottom_k(SAMPLED_UNITS).to_numpy()
    chosen = np.flatnonzero(hashes <= distinct.max())
    _, labels, *columns = table[chosen]
    arms = labels.cast(pl.String).cast(pl.Enum(variants)).to_physical().to_numpy().astype(np.uint16)
    values = np.array([column.to_physical().cast(pl.Float64).to_numpy() for column in columns])
    return Sample(hashes[chosen], arms, values, of_exposures).least()


def _sampled_columns(setup: Setup) -> list[str]:
    design = setup.design
    first, *others = (design.metrics[at] for at in deciding_first(design))
    names = dict.fromkeys(str(m.column) for m in [first, *(m for m in others if m.name not in setup.revised)])
    return [str(design.columns.unit), design.columns.variant, *list(names)[:SAMPLED_METRICS]]


def _rows(connection: Connection, record: StoredExperiment) -> Iterator[pl.DataFrame]:
    wanted = _sampled_columns(record.setup)
    live = [each.batch for each in batches.tallies(connection, record.number)]
    for held in batches.blob_chunks(connection, record.number, {batch.holder for batch in live}):
        rows = unpacked(held)
        if set(wanted) <= set(rows.columns):
            yield rows.filter(rows[BATCH].is_in([batch.number for batch in live])).select(wanted)


def _exposures(connection: Connection, experiment: int) -> Iterator[pl.DataFrame]:
    for page in chunks.pages(chunks.heads(connection, 0, chunks.c.experiment == experiment)):
        if held := chunks.read(connection, page, "units", "data"):
            yield pl.concat(
                from_blob(each.units).hstack(from_blob(each.data)["name", "time"]) for each in held
            )
