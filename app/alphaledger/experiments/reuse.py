"""Check that the same data is tested only once on a ledger, and that a rerun has new data.

A "try" is an experiment that has had data. Data is recognized by fingerprints: one of the totals, and a
sample of the rows that is chosen by the hashes of their unit ids.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np
import polars as pl
from msgspec import msgpack
from sqlalchemy import Connection
from xxhash import xxh3_64_intdigest

from alphaledger.analysis.conclusion import Conclusion, conclude, held_for_reuse, reuse_flag
from alphaledger.analysis.look import State
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.stakes import is_staked
from alphaledger.analysis.totals.batch import BatchStats
from alphaledger.analysis.totals.fingerprints import (
    SAMPLED_METRICS,
    SAMPLED_UNITS,
    RowSample,
    TotalsFingerprint,
    deciding_first,
)
from alphaledger.analysis.totals.rearranging import rearranged
from alphaledger.analysis.totals.running import IN_STEP
from alphaledger.analysis.totals.sums import Sums
from alphaledger.context import now
from alphaledger.errors import Conflict
from alphaledger.events import store as event_store
from alphaledger.experiments import records
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import fingerprints
from alphaledger.experiments.store import rows as store_rows
from alphaledger.experiments.store.fingerprints import TryRow
from alphaledger.ingest import store as batch_store
from alphaledger.ingest import stored_stats
from alphaledger.ingest.store import Blobs
from alphaledger.ingest.stored_rows import unpacked
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment, Finalization, Flag

# Older experiments are recognized by their totals alone, since a sample has up to 43 kB.
LATEST_SAMPLES = 300
# The most units of other experiments whose rows are read while a lock is held.
SAMPLED_UNDER_A_LOCK = 2_000_000
# A gate that keeps passing is checked again when one look brings this share of new units.
GROWTH = 0.2


def earlier_runs(connection: Connection, design: Design) -> list[str]:
    """List the experiment that a design follows, the one that this follows in turn, and so on."""
    ids = list[str]()
    while design.follows and design.follows not in ids and store_rows.head(connection, design.follows):
        ids.append(design.follows)
        design = records.head(connection, OPERATOR, design.follows).setup.design
    return ids


@dataclass(frozen=True)
class Samples:
    """Samples of the rows. Taking one reads every row, so a finalize does it before locking the ledger."""

    own: RowSample | None
    of_earlier_runs: dict[str, RowSample | None]

    @classmethod
    def taken(
        cls,
        connection: Connection,
        record: StoredExperiment,
        arriving: Sequence[Blobs] = (),
        voided: Collection[int] = (),
    ) -> "Samples":
        earlier = {
            run.view.id: _stored_or_new_sample(connection, run) for run in _earlier_runs(connection, record)
        }
        return cls(_sample(connection, record, arriving, voided), earlier)


def is_at_stake(record: StoredExperiment, conclusion: Conclusion) -> bool:
    """Say whether finalizing would give the ledger a discovery from data that the service holds."""
    return bool(conclusion.discovery and record.draw and record.setup.design.feeding.analysed)


def unless_reused(
    connection: Connection,
    record: StoredExperiment,
    request: Finalization,
    found: Conclusion,
    samples: Samples,
) -> Conclusion:
    """Return the conclusion, or an invalid one if the data has been tested before."""
    flag = reuse_flag(record.view)
    if reason := flag.detail if flag else _reason(connection, record, samples):
        # Its results stay at the level that they were judged at, which a randomized policy may have raised.
        view = found.view.model_copy(update={"reported": None})
        return conclude(record.setup, view, request.model_copy(update={"invalid": reason}), None)
    return found


def screened(
    connection: Connection,
    record: StoredExperiment,
    setup: Setup,
    state: State,
    view: Experiment,
    arriving: Sequence[Blobs] = (),
    voided: Collection[int] = (),
) -> Experiment:
    """Return the `view` that is about to be stored, with its gate blocked if its data was tested before.

    The flag stays as more data comes. The check runs again only after an override of it, or a void.
    The same change is about to store the rows that are `arriving`, and to void the batches in `voided`.
    """
    was = record.view
    is_excused = any(each.check == "reused_data" for each in setup.overrides[len(was.overrides) :])
    voids, earlier_voids = (sum(flag.check == "voided" for flag in each.health) for each in (view, was))
    if (flag := reuse_flag(was)) and not is_excused and voids == earlier_voids:
        return held_for_reuse(view, flag)
    passes, passed = (any(gate.launch for gate in each.gates.values()) for each in (view, was))
    is_news = not passed or view.units >= (1 + GROWTH) * was.units
    if not (passes and is_news and record.draw):
        return view
    current = record.changed(setup, state, view)
    reason = _reason(connection, current, Samples.taken(connection, current, arriving, voided), voided)
    return held_for_reuse(view, Flag(check="reused_data", detail=reason, blocks=True)) if reason else view


def _reason(
    connection: Connection, record: StoredExperiment, samples: Samples, voided: Collection[int] = ()
) -> str | None:
    """Say why the experiment's data can't give a discovery, or return None if it can."""
    own, ledger = _totals(connection, record, voided), record.row.ledger
    excused = any(override.check == "reused_data" for override in record.setup.overrides)
    for run in [] if excused else _earlier_runs(connection, record):
        theirs = samples.of_earlier_runs.get(run.view.id)
        if own.recurs_in(_totals(connection, run), rerun=True) or _samples_match(samples.own, theirs):
            return f'its data is that of "{run.view.id}", which it follows; a rerun needs new data'
    tries = [each for each in _earlier_tries(connection, record) if each.is_discovery or not excused]
    if not (match := next(_with_same_data(connection, record, own, samples.own, tries), None)):
        return None
    if match.is_discovery:
        return f'its data is that of "{match.id}", and the same rows give a ledger only one discovery'
    if match.ledger == ledger:
        return (
            f'its data is that of "{match.id}", and the same data gets one try on a ledger.'
            " Run it again on new data"
        )
    return (
        "its data was analysed before it was registered, in a rehearsal or on another ledger, so it"
        ' gets no "stake" or "importance". Run it again on new data'
    )


def _earlier_tries(connection: Connection, record: StoredExperiment) -> list[TryRow]:
    """List the ledger's discoveries, and its experiments that had data before this one did.

    For a staked experiment, also list all others that had data before its level was drawn.
    """
    ledger, drawn_at = record.row.ledger, record.view.started_at
    assert ledger
    assert drawn_at
    found = list(fingerprints.tries(connection, ledger, everywhere=is_staked(record.setup.design)))
    own = next((each.first_data_at for each in found if each.number == record.number), now())
    return [
        each
        for each in found
        if each.is_discovery or each.first_data_at < (own if each.ledger == ledger else drawn_at)
    ]


def _with_same_data(
    connection: Connection,
    record: StoredExperiment,
    totals: TotalsFingerprint,
    sample: RowSample | None,
    tries: list[TryRow],
) -> Iterator[TryRow]:
    """Yield the tries that had this data. The cheap comparisons come first.

    A try that is running, or that an earlier release finalized, has no stored fingerprint. Reading its rows
    takes time, so only those nearest in size are read, up to a limit.
    """
    unsampled = []
    for at, each in enumerate(tries):
        is_recent = at < LATEST_SAMPLES or each.is_discovery
        if each.totals:
            theirs = msgpack.decode(each.totals, type=TotalsFingerprint)
        elif is_recent:
            other = records.load(connection, OPERATOR, each.id)
            theirs = _totals(connection, other)
            unsampled.append((abs(other.view.units - record.view.units), other.view.units, each))
        else:
            continue
        kept = (
            fingerprints.sample_of(connection, each.number) if sample and each.totals and is_recent else None
        )
        if totals.recurs_in(theirs, rerun=False) or (
            kept and _samples_match(sample, RowSample.unpacked(kept))
        ):
            yield each
    left = max(SAMPLED_UNDER_A_LOCK, 2 * record.view.units)
    for _, units, each in sorted(unsampled) if sample else []:
        if units <= left:
            left -= units
            if _samples_match(sample, _sample(connection, records.load(connection, OPERATOR, each.id))):
                yield each


def keep(connection: Connection, record: StoredExperiment, samples: Samples) -> None:
    """Store a finalized experiment's data fingerprint, which survives row retention."""
    if record.view.units:
        own = samples.own
        totals = msgpack.encode(_totals(connection, record))
        fingerprints.add(connection, record.number, totals, own.packed() if own else None)


def check_first_batch(
    connection: Connection,
    record: StoredExperiment,
    stats: BatchStats,
    units: bytes | None = None,
    data: bytes | None = None,
) -> None:
    """Refuse a rerun's first batch if it is the original's data, while the sender can still fix that."""
    setup = record.setup
    if not setup.design.follows or record.view.units:
        return
    empty = Sums.empty(len(setup.phases), len(setup.design.variants), len(setup.design.metrics))
    sums = empty.replacing(stats.closed)
    own, exposed = (
        TotalsFingerprint.of(setup.design, sums, stats.origins),
        (sums + empty.replacing(stats.open)).units,
    )
    sample = None
    if units and data and not stats.is_empty:
        rows = unpacked([Blobs(0, units, data)])
        sample = _sample_of(rows.select(_sampled_columns(setup)), setup.design.variants, False)
    for run in _earlier_runs(connection, record):
        theirs = _totals(connection, run)
        one_source = own.assignments and own.assignments == theirs.assignments
        if one_source and exposed.sum(axis=(0, 1)).max() >= IN_STEP * run.view.units > 0:
            raise Conflict(
                f'these are the exposures of "{run.view.id}", which this experiment follows. A rerun needs'
                ' new ones: select them in the source\'s assignments, with "experiment" or "where"'
            )
        their_sample = (
            _stored_or_new_sample(connection, run, run.view.units <= SAMPLED_UNDER_A_LOCK) if sample else None
        )
        if own.recurs_in(theirs, rerun=True) or _samples_match(sample, their_sample):
            raise Conflict(
                f'this is the data of "{run.view.id}", which this experiment follows; a rerun needs new data'
            )


def _stored_or_new_sample(
    connection: Connection, record: StoredExperiment, take: bool = True
) -> RowSample | None:
    if kept := fingerprints.sample_of(connection, record.number):
        return RowSample.unpacked(kept)
    return _sample(connection, record) if take else None


def _earlier_runs(connection: Connection, record: StoredExperiment) -> list[StoredExperiment]:
    return [records.load(connection, OPERATOR, id) for id in earlier_runs(connection, record.setup.design)]


def _totals(
    connection: Connection, record: StoredExperiment, voided: Collection[int] = ()
) -> TotalsFingerprint:
    """Fingerprint the totals and the first batch, since a copy may pass before it has all the data."""
    setup, totals = record.setup, record.state.totals
    if not setup.design.feeding.analysed:
        return TotalsFingerprint([], {})
    whole = TotalsFingerprint.of(setup.design, totals.closed, totals.origins)
    first = next(batch_store.live_batches(connection, record.number, 0, 1), None)
    if first is None or first.batch.number in voided:
        return whole
    stats = rearranged(stored_stats.as_stored(setup, first), setup.keys)
    sums = Sums.empty(*totals.extended(len(setup.phases)).closed.units.shape).replacing(stats.closed)
    return TotalsFingerprint(
        whole.pairs + TotalsFingerprint.of(setup.design, sums, None).pairs, whole.assignments
    )


def _samples_match(first: RowSample | None, second: RowSample | None) -> bool:
    return bool(first and second and first.recurs_in(second))


def _sample(
    connection: Connection,
    record: StoredExperiment,
    arriving: Sequence[Blobs] = (),
    voided: Collection[int] = (),
) -> RowSample | None:
    design = record.setup.design
    if design.feeding.joins:
        tables = _exposures(connection, record.number)
    elif design.feeding.analysed and design.columns.unit:
        tables = _rows(connection, record, arriving, voided)
    else:
        return None
    parts = [_sample_of(table, design.variants, design.feeding.joins) for table in tables if table.height]
    return reduce(RowSample.least, parts) if parts else None


def _sample_of(table: pl.DataFrame, variants: list[str], of_exposures: bool) -> RowSample:
    """Sample a table of units, variants and values. XXH3 gives the same hashes in all its versions."""
    ids = table.to_series(0).cast(pl.Binary).to_list()
    hashes = np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, len(ids))
    distinct = pl.Series(hashes).unique().bottom_k(SAMPLED_UNITS).to_numpy()
    chosen = np.flatnonzero(hashes <= distinct.max())
    _, labels, *columns = table[chosen]
    arms = labels.cast(pl.String).cast(pl.Enum(variants)).to_physical().to_numpy().astype(np.uint16)
    values = np.array([column.to_physical().cast(pl.Float64).to_numpy() for column in columns])
    return RowSample(hashes[chosen], arms, values, of_exposures).least()


def _sampled_columns(setup: Setup) -> list[str]:
    design = setup.design
    first, *others = (design.metrics[at] for at in deciding_first(design))
    names = dict.fromkeys(str(m.column) for m in [first, *(m for m in others if m.name not in setup.revised)])
    return [str(design.columns.unit), design.columns.variant, *list(names)[:SAMPLED_METRICS]]


def _rows(
    connection: Connection, record: StoredExperiment, arriving: Sequence[Blobs], voided: Collection[int]
) -> Iterator[pl.DataFrame]:
    wanted = _sampled_columns(record.setup)
    stored = batch_store.live_batches(connection, record.number)
    live = [each.batch.number for each in stored if each.batch.number not in voided]
    for blobs in filter(None, chain([arriving], batch_store.blob_chunks(connection, record.number, live))):
        rows = unpacked(blobs)
        if set(wanted) <= set(rows.columns):
            yield rows.select(wanted)


def _exposures(connection: Connection, experiment: int) -> Iterator[pl.DataFrame]:
    for rows in event_store.rows_of_stream(connection, experiment, event_store.state(connection).last):
        yield rows.select("unit", "name", "time")
