"""Analyse an experiment's batches again, as a change of design, a void or an upgrade calls for."""

import logging
import math
import time
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from alphaledger.analysis.setup import Setup
from alphaledger.errors import Unavailable
from alphaledger.experiments import reuse
from alphaledger.experiments.records import is_outdated
from alphaledger.experiments.store import changes
from alphaledger.experiments.store.looks import LookRow
from alphaledger.experiments.write.change import Analysed
from alphaledger.experiments.write.replay import Replay, in_chunks, needs_new_reduction, without_rows
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ingest import store as batch_store
from alphaledger.ingest.stored_rows import with_rows
from alphaledger.jobs.processes import Pool
from alphaledger.schemas.experiment import Flag

# Up to this many batches of a usual design are replayed in the request's thread, in about 0.1 seconds.
SHORT = 40
# The same holds for this many rows that must be reduced again.
SHORT_ROWS = 50_000
# A look with this many results takes twice as long as a look with few.
RESULTS_A_LOOK = 200
REPORT_SECONDS = 5

_WORKERS = Pool("replay", size=3, niceness=10)
log = logging.getLogger(__name__)


def reanalysed(
    snapshot: Snapshot, setup: Setup, flag: Flag | None = None, voided: Collection[int] = ()
) -> Analysed:
    """Give the results and the history of looks that the batches yield under this setup.

    The batches in `voided` are left out, and `flag` is added to the results.
    """
    change = replayed(snapshot, setup, voided)
    health = change.view.health + ([flag] if flag else [])
    view = change.view.model_copy(update={"health": health, "updated_at": snapshot.time})
    view = reuse.screened(snapshot.connection, snapshot.record, setup, change.state, view, voided=voided)
    return replace(change, view=view)


def replayed(snapshot: Snapshot, setup: Setup, voided: Collection[int] = ()) -> Analysed:
    """Replay the batches as `reanalysed` does, but without the check for reused data."""
    record, connection, batch_stats = snapshot.record, snapshot.connection, dict[int, bytes]()
    from_rows = needs_new_reduction(setup, record.setup, record.row.analysis_version)
    # The parts of an open upload come too, since their rows must be reduced by the same rules.
    live = batch_store.live_batches(connection, record.number)
    stored = (each for each in live if each.batch.number not in voided)
    replay, looks, reported = Replay.start(setup, record), list[LookRow](), 0.0
    is_long = _is_long(snapshot, from_rows)
    for chunk in in_chunks(stored, batch_store.UNITS_AT_ONCE if from_rows else math.inf):
        if is_long and snapshot.service.stopping.is_set():
            raise Unavailable("the service is stopping; try again")
        counted = list(with_rows(connection, record.number, chunk)) if from_rows else without_rows(chunk)
        added = _WORKERS.run(partial(replay.add, counted)) if is_long else replay.add(counted)
        replay = added.replay
        looks += added.looks
        batch_stats |= added.batch_stats
        if is_long and time.monotonic() >= reported + REPORT_SECONDS:
            reported = time.monotonic()
            _report(snapshot, chunk[-1].batch.number)
    return Analysed(
        view=replay.view,
        setup=setup,
        state=replay.state,
        columns={"history": record.row.history + 1},
        looks=looks,
        looks_kept=0,
        batch_stats=batch_stats,
    )


def _is_long(snapshot: Snapshot, from_rows: bool) -> bool:
    """Say whether the replay belongs in another process, where it does not slow this one's requests."""
    record = snapshot.record
    if is_outdated(record.row):  # An upgrade replays every running experiment, one after another.
        return True
    if record.row.batches * (1 + len(record.view.results) / RESULTS_A_LOOK) > SHORT:
        return True
    return from_rows and changes.kept_rows(snapshot.connection, record.number) > SHORT_ROWS


def _report(snapshot: Snapshot, done: int) -> None:
    log.info('analysed %d of %d batches of "%s" again', done, snapshot.record.row.batches, snapshot.view.id)
