"""Find a batch's units among those that were stored before."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
from sqlalchemy import Connection

from alphaledger.context import Service
from alphaledger.experiments.records import ExperimentHead
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store
from alphaledger.ingest.preparation import Prepared
from alphaledger.ingest.stored_rows import unpacked
from alphaledger.tables.reduce.repeats import Hashes, Run, SeenCache, SeenUnits, hash_units, in_common
from alphaledger.tables.reduce.rows import from_blob

Scope = tuple[int, str | None]
"""An experiment's number, and an upload if only that upload's parts are searched."""


@dataclass(frozen=True)
class NewUnits:
    """The hashed unit ids of the batches in one commit, by batch number."""

    experiment: int
    hashes: Mapping[int, Hashes]

    @classmethod
    def of(cls, experiment: int, batches: Mapping[int, Prepared]) -> "NewUnits | None":
        hashes = {number: each.hashes for number, each in batches.items() if each.hashes is not None}
        restates = any(each.setup.design.feeding.restates for each in batches.values())
        return cls(experiment, hashes) if hashes and not restates else None


def remember(cache: SeenCache, new: NewUnits) -> None:
    """Cache the units that were just committed, so that the next batch need not read them back."""
    scope, run = (new.experiment, None), Run.merged([Run.of(each, at) for at, each in new.hashes.items()])
    seen = cache.get(scope)
    if seen.through == min(new.hashes) - 1 and seen.size + run.size <= cache.capacity:
        cache.put(scope, seen.adding(run))


def warm_cache(service: Service, connection: Connection, head: ExperimentHead) -> None:
    """Read the stored ids that this process lacks, so that few are left to read under the lock."""
    design = head.setup.design
    if design.columns.unit and not design.feeding.restates and head.row.status == "running":
        _cached(service.seen, connection, (head.number, None), head.row.batches)


def earlier_rows(snapshot: Snapshot, group: Sequence[Prepared]) -> pl.DataFrame | None:
    """Give the stored rows of these batches' units, or None if there are none."""
    hashes = [batch.hashes for batch in group if batch.hashes is not None]
    if not hashes:
        return None
    # Every snapshot has the same units again, so there only the parts of one upload must not overlap.
    restates, upload = snapshot.setup.design.feeding.restates, group[0].submission.params.upload
    if restates and not upload:
        return None
    service, connection, record = snapshot.service, snapshot.connection, snapshot.record
    scope, last = (record.number, upload if restates else None), record.row.batches
    if service.seen.get(scope).through > last and not snapshot.is_preview:
        service.forget()  # The database was restored from a backup.
    seen, wanted = _cached(service.seen, connection, scope, last), np.concatenate(hashes)
    runs = chain(seen.runs, _stored_runs(connection, scope, seen.through, last))
    suspects = {number for run in runs for number in run.batches_with(wanted)}
    if not suspects:
        return None
    # A hash only says where to look. The ids themselves decide.
    units = pl.concat(from_blob(each.blobs.units) for each in group if each.blobs and each.blobs.units)
    tables = map(unpacked, store.blob_chunks(connection, record.number, suspects))
    found = [rows.join(units, units.columns, "semi", maintain_order="left") for rows in tables]
    return in_common(found) if found else None


def _cached(cache: SeenCache, connection: Connection, scope: Scope, last: int) -> SeenUnits:
    """Add the units of the batches up to `last` to the cache, as far as they fit."""
    seen = cache.get(scope)
    for run in _stored_runs(connection, scope, seen.through, last):
        if seen.size + run.size > cache.capacity:
            break
        seen = seen.adding(run)
    else:
        seen = SeenUnits(seen.runs, max(seen.through, last))
    cache.put(scope, seen)
    return seen


def _stored_runs(connection: Connection, scope: Scope, after: int, last: int) -> Iterator[Run]:
    experiment, upload = scope
    for chunk in store.unit_chunks(connection, experiment, after, last, upload) if after < last else ():
        if chunk:
            yield Run.merged([Run.of(hash_units(from_blob(ids).to_series()), at) for at, ids in chunk])
