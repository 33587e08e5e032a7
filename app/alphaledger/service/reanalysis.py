"""Change an experiment under its lock, where the change may call for a replay of all its batches.

A short replay is done on the spot. For a long one the transaction is rolled back, the replay is done in
another process with no lock held, and the change is then made again, with only the newest batches to add.
"""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TypeVar

from sqlalchemy import Connection

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.analysis.packing import pack_state
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Unavailable
from alphaledger.schemas.changes import Action
from alphaledger.schemas.experiment import Experiment, Flag
from alphaledger.service import change_log, records, reuse
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.context import Service, now
from alphaledger.service.kept_rows import Counted, with_rows
from alphaledger.service.long_work import other_process
from alphaledger.service.records import StoredExperiment
from alphaledger.service.replay import Added, Replay, in_chunks, tallies_are_outdated, without_rows
from alphaledger.service.stored_posts import excludes_others
from alphaledger.store import batches, changes, looks
from alphaledger.store.batches import Tallied
from alphaledger.store.database import brief_waits
from alphaledger.store.experiments import ExperimentRow, HeadRow
from alphaledger.store.locks import Locked

Result = TypeVar("Result")
# Up to this many batches of a usual design are replayed under the lock, in about a tenth of a second.
SHORT = 40
# And up to this many rows are reduced again there.
SHORT_ROWS = 50_000
# A look costs twice as much with this many results.
RESULTS_A_LOOK = 200
CATCHING_UP_ROUNDS = 10
REPORT_SECONDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Edit:
    """The batches that joined with `joined`, as a transaction that has not committed has left them."""

    joined: int
    left: dict[int, Tallied]

    def applied(self, stored: Iterable[Tallied]) -> Iterator[Tallied]:
        for each in stored:
            if each.batch.joined != self.joined:
                yield each
            elif each.batch.number in self.left:
                yield self.left[each.batch.number]


@dataclass
class _Run:
    """A replay under way, and what it rests on."""

    record: StoredExperiment  # As it stood at the start.
    replay: Replay
    edit: _Edit | None
    history: int | None  # Where its looks go, if they are kept.
    retallies: bool
    through: int = 0  # It has every batch that had joined the totals by this one,
    reached: int = 0  # and of those that joined later, the ones up to here.
    reported: float = 0.0
    # Tallies under other exclusions replace the stored ones only together with the change itself.
    deferred: dict[int, bytes] = field(default_factory=dict)

    def next_chunk(self, connection: Connection, last: int) -> list[Counted] | None:
        """None once it has all that had joined by `last`."""
        stored: Iterable[Tallied] = batches.tallies(
            connection, self.record.number, self.through, last, self.reached
        )
        if self.edit:
            stored = self.edit.applied(stored)
        chunk = next(in_chunks(stored, batches.UNITS_AT_ONCE if self.retallies else math.inf), None)
        if chunk is None:
            self.through, self.reached = last, 0
            return None
        self.reached = chunk[-1].batch.number
        return (
            list(with_rows(connection, self.record.number, chunk)) if self.retallies else without_rows(chunk)
        )

    def keep(self, connection: Connection, added: Added) -> None:
        if excludes_others(self.replay.setup, self.record.setup):
            self.deferred |= added.tallies
        else:
            batches.set_tallies(connection, self.record.number, added.tallies)
        if self.history:
            looks.add(connection, self.record.number, self.history, added.looks)

    def rests_on(self, row: ExperimentRow | HeadRow) -> bool:
        """Whether no other replay has been stored since it began."""
        return (row.history, row.analysis_version) == (
            self.record.row.history,
            self.record.row.analysis_version,
        )


class _TooLong(Exception):
    def __init__(self, run: _Run) -> None:
        self.run = run


@dataclass
class Change:
    """An experiment that is locked in this transaction."""

    connection: Connection
    record: StoredExperiment
    caller: Caller
    _ready: _Run | None = None
    _short: int = SHORT

    def log(self, action: Action, before: change_log.Fields, after: change_log.Fields) -> None:
        change_log.write(self.connection, self.record.number, self.caller, action, before, after)

    def replayed(self, setup: Setup) -> Experiment:
        """The view that its batches give under this setup. Nothing is stored."""
        return self._run(setup, None, kept=False).replay.view

    def rebuild(self, setup: Setup, flag: Flag | None = None, edited: int | None = None) -> Experiment:
        """Analyse its batches again, and store the outcome and its history.

        `edited` is the `joined` of the batches that this transaction has changed, if any.
        """
        run = self._run(setup, edited, kept=True)
        batches.set_tallies(self.connection, self.record.number, run.deferred)
        return self._save(setup, run.replay, run.history, flag)

    def empty(self, setup: Setup, flag: Flag | None) -> Experiment:
        """Store it as it stands with no batch that counts."""
        return self._save(setup, Replay.start(setup, self.record), self._next_history(), flag)

    def _next_history(self) -> int:
        return max(looks.history_begun(datetime.now(UTC)), self.record.row.history + 1)

    def _save(self, setup: Setup, replay: Replay, history: int | None, flag: Flag | None) -> Experiment:
        health = replay.view.health + ([flag] if flag else [])
        view = replay.view.model_copy(update={"health": health, "updated_at": now()})
        return records.save(
            self.connection,
            self.record,
            reuse.screened(self.connection, self.record, setup, replay.state, view),
            setup=setup.model_dump_json(),
            state=pack_state(replay.state),
            analysis_version=ANALYSIS_VERSION,
            history=history,
        )

    def _run(self, setup: Setup, edited: int | None, kept: bool) -> _Run:
        row, run = self.record.row, self._ready
        if not (run and run.rests_on(row) and run.replay.adopt(setup)):
            edit = None
            if edited:
                left = batches.tallies(self.connection, row.number, edited - 1, edited)
                edit = _Edit(edited, {each.batch.number: each for each in left})
            history = self._next_history() if kept else None
            retallies = tallies_are_outdated(setup, self.record.setup, row.analysis_version)
            run = _Run(self.record, Replay.start(setup, self.record), edit, history, retallies)
            many = retallies and changes.kept_rows(self.connection, row.number) > SHORT_ROWS
            if many or _effort(run, row.batches) > self._short:
                raise _TooLong(run)
        while chunk := run.next_chunk(self.connection, row.batches):
            run.keep(self.connection, run.replay.add(chunk))
        return run


def change(service: Service, caller: Caller, id: str, work: Callable[[Change], Result]) -> Result:
    """The result of `work`, in one transaction. It may be called again, after all that it did is undone.

    An experiment that an earlier release analysed is analysed again first.
    """
    for _ in range(2):
        with suppress(_Outdated):
            return _change(service, caller, id, lambda locked: work(_current(locked)))
        bring_up_to_date(service, id)
    raise Locked(f'"{id}"')


def bring_up_to_date(service: Service, id: str, process: Executor | None = None) -> None:
    """With a `process`, even a short replay is done there."""

    def work(locked: Change) -> None:
        if records.is_outdated(locked.record.row):
            locked.rebuild(locked.record.setup)

    with service.database.apart():
        _change(service, OPERATOR, id, work, process)


class _Outdated(Exception):
    pass


def _current(locked: Change) -> Change:
    """During a rolling upgrade, the last look may have come from another release."""
    if locked.record.row.analysis_version > ANALYSIS_VERSION:
        raise Unavailable("a newer release has analysed this experiment; try again")
    if records.is_outdated(locked.record.row):
        raise _Outdated
    return locked


def _change(
    service: Service,
    caller: Caller,
    id: str,
    work: Callable[[Change], Result],
    process: Executor | None = None,
) -> Result:
    def attempt(ready: _Run | None) -> Result:
        with service.database.write() as connection:
            record = records.load(connection, caller, id, lock=True)
            return work(Change(connection, record, caller, ready, 0 if process else SHORT))

    try:
        return attempt(None)
    except _TooLong as long:
        run = long.run
    # Giving up on a lock would now throw away all the work, and few of these run at once.
    with service.long_work.place_for(f'"{id}"'), brief_waits(False):
        with nullcontext(process) if process else other_process() as executor:
            _run_beside(service, id, run, executor)
        try:
            return attempt(run)
        except _TooLong:  # Another change has come first.
            raise Locked(f'"{id}"') from None


def _run_beside(service: Service, id: str, run: _Run, process: Executor) -> None:
    """Until only a few batches are left, which came meanwhile."""
    # The next refresh may replace the latest batch, so that one is added under the lock.
    spared = run.record.setup.design.feeding.joins
    last, rounds = run.record.row.batches - spared, 1
    while True:
        if service.stopping.is_set():
            raise Unavailable("the service is stopping; try again")
        with service.database.read() as connection:
            head = records.head(connection, OPERATOR, id).row
            chunk = run.next_chunk(connection, last)
        if not run.rests_on(head):
            raise Locked(f'"{id}"')
        if chunk:
            added = process.submit(run.replay.add, chunk).result()
            run.replay = added.replay
            with service.database.apart(), service.database.write() as connection:
                _check_unchanged(connection, id, run, chunk, added)
                run.keep(connection, added)
            _report(id, run, last)
        elif _effort(run, head.batches - last) <= SHORT or rounds == CATCHING_UP_ROUNDS:
            return
        else:
            last, rounds = head.batches - spared, rounds + 1


def _check_unchanged(connection: Connection, id: str, run: _Run, chunk: list[Counted], added: Added) -> None:
    """New tallies must not overwrite those that another change has stored since the chunk was read."""
    if added.tallies:
        row = records.load(connection, OPERATOR, id, lock=True).row
        read = {each.tallied.batch.number: each.tallied.tally for each in chunk}
        if not run.rests_on(row) or changes.tallies_of(connection, row.number, read.keys()) != read:
            raise Locked(f'"{id}"')


def _effort(run: _Run, count: int) -> float:
    return count * (1 + len(run.record.view.results) / RESULTS_A_LOOK)


def _report(id: str, run: _Run, total: int) -> None:
    if time.monotonic() >= run.reported + REPORT_SECONDS:
        run.reported = time.monotonic()
        log.info('analysed %d of %d batches of "%s" again', run.reached, total, id)
