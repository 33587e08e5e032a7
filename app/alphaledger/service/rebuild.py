"""Analyse an experiment's batches again, as a change of design, a void or an upgrade calls for."""

import logging
import math
import time
from collections.abc import Collection, Mapping
from contextlib import nullcontext

from alphaledger.analysis.setup import Setup
from alphaledger.errors import Unavailable
from alphaledger.schemas.experiment import Flag
from alphaledger.service import reuse
from alphaledger.service.change import Change
from alphaledger.service.kept_rows import with_rows
from alphaledger.service.long_work import other_process
from alphaledger.service.replay import Replay, in_chunks, tallies_are_outdated, without_rows
from alphaledger.service.snapshot import Snapshot
from alphaledger.store import batches, changes
from alphaledger.store.looks import LookRow

# Up to this many batches of a usual design are replayed in the request's thread, in about 0.1 seconds.
SHORT = 40
# The same holds for this many rows that must be reduced again.
SHORT_ROWS = 50_000
# A look costs twice as much with this many results.
RESULTS_A_LOOK = 200
REPORT_SECONDS = 5

log = logging.getLogger(__name__)


def reanalysed(
    snapshot: Snapshot,
    setup: Setup,
    flag: Flag | None = None,
    voided: Collection[int] = (),
    tallies: Mapping[int, bytes] | None = None,
) -> Change:
    """Give the results and the history of looks that the batches yield under this setup.

    The batches in `voided` are left out, and `tallies` take the place of those that are stored.
    """
    record, connection, tallies = snapshot.record, snapshot.connection, dict(tallies or {})
    from_rows = tallies_are_outdated(setup, record.setup, record.row.analysis_version)
    stored = (
        each._replace(tally=tallies.get(each.batch.number, each.tally))
        for each in batches.tallies(connection, record.number, 0, record.row.batches)
        if each.batch.number not in voided
    )
    replay, looks, reported = Replay.start(setup, record), list[LookRow](), 0.0
    with other_process() if _is_long(snapshot, from_rows) else nullcontext() as process:
        for chunk in in_chunks(stored, batches.UNITS_AT_ONCE if from_rows else math.inf):
            if process and snapshot.service.stopping.is_set():
                raise Unavailable("the service is stopping; try again")
            counted = list(with_rows(connection, record.number, chunk)) if from_rows else without_rows(chunk)
            added = process.submit(replay.add, counted).result() if process else replay.add(counted)
            replay = added.replay
            looks += added.looks
            tallies |= added.tallies
            if process and time.monotonic() >= reported + REPORT_SECONDS:
                reported = time.monotonic()
                _report(snapshot, chunk[-1].batch.number)
    health = replay.view.health + ([flag] if flag else [])
    view = replay.view.model_copy(update={"health": health, "updated_at": snapshot.time})
    return Change(
        view=reuse.screened(connection, record, setup, replay.state, view, voided=voided),
        setup=setup,
        state=replay.state,
        looks=looks,
        looks_kept=0,
        tallies=tallies,
    )


def _is_long(snapshot: Snapshot, from_rows: bool) -> bool:
    """Say whether the replay belongs in another process, where it does not slow this one's requests."""
    record = snapshot.record
    if record.row.batches * (1 + len(record.view.results) / RESULTS_A_LOOK) > SHORT:
        return True
    return from_rows and changes.kept_rows(snapshot.connection, record.number) > SHORT_ROWS


def _report(snapshot: Snapshot, done: int) -> None:
    log.info('analysed %d of %d batches of "%s" again', done, snapshot.record.row.batches, snapshot.view.id)
