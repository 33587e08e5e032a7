"""The job of refreshing one experiment: when it is due, what it does, and what it keeps for a restart."""

import logging
import pickle
import time
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection, InterruptException, OutOfMemoryException
from sqlalchemy import Connection

from alphaledger.assignment.stopping import stop_if_due
from alphaledger.context import Service, now
from alphaledger.errors import Invalid, Unavailable
from alphaledger.events import privacy
from alphaledger.events.refresh import losses, store
from alphaledger.events.refresh.follow_up import FollowUps, ended_neighbours
from alphaledger.events.refresh.history import LookHistory, Refreshed
from alphaledger.events.refresh.join import IncrementalJoin
from alphaledger.events.refresh.loads import is_loading
from alphaledger.events.refresh.mirror import MirrorState
from alphaledger.events.refresh.sources import Source
from alphaledger.events.refresh.store import FollowedRow
from alphaledger.events.required_events import first_exposure
from alphaledger.experiments import records
from alphaledger.experiments.finalize import finalize_if_settled
from alphaledger.experiments.quantile_limits import pin_if_ready
from alphaledger.experiments.write.change import Change
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.restatement import Restatement

SHORTEST_PAUSE, LONGEST_PAUSE = timedelta(minutes=1), timedelta(hours=1)
"""Windows close as time passes, so an experiment is refreshed after a pause even if nothing has come."""
PAUSE_SHARE = 0.02
"""Of the shortest window, while any is open."""
LIGHTER = "Funnels, segments and many metrics cost the most; register a lighter design, or"
TOO_SLOW = f"it takes too long to stay current. {LIGHTER} raise ALPHALEDGER_REFRESH_LAG_SECONDS"
PROBLEMS: dict[type[Exception], str] = {
    InterruptException: TOO_SLOW,
    OutOfMemoryException: f"it ran out of memory. {LIGHTER} raise ALPHALEDGER_REFRESHER_MEMORY_BYTES",
}
UNEXPECTED = "the service could not compute the results; the cause is in its log"

log = logging.getLogger(__name__)


class Moment(NamedTuple):
    """What a round has found. The mirror holds all that was acknowledged before it `began`."""

    began: datetime
    time: datetime
    mirror: MirrorState
    deleted_through: datetime | None
    refusals: object  # It changes whenever rows are refused.


class _Outcome(NamedTuple):
    """The last refresh that this process has recorded."""

    row: FollowedRow
    moment: Moment
    due_at: datetime
    is_loading: bool = False


class RefreshJob:
    """It lasts until the experiment's setup changes. Only one thread at a time may `run` it."""

    def __init__(self, service: Service, row: FollowedRow, folder: Path, history: LookHistory) -> None:
        self._service, self.row, self.number = service, row, row.refresh.experiment
        self._file, self._saved = folder / str(self.number), object()
        self.history = history
        self._follow_ups = FollowUps((row.refresh.answered, row.refresh.loaded))
        self._last: _Outcome | None = None
        self._first_exposure, self._first_found_at = now(), object()
        self.needs: list[Source] = []
        self.seconds = 0.0  # How long its last run took.

    @cached_property
    def _join(self) -> IncrementalJoin:
        return IncrementalJoin(self.number, records.parsed_setup(self.row.setup), now())

    def find_needs(self, connection: Connection, mirror: MirrorState, running: list[int]) -> None:
        """Work out which rows the mirror has to hold, from when the experiment began and which have ended."""
        try:
            join = self._join
        except Exception:  # The run meets the same error, and records it.
            return
        earliest = mirror.earliest.get(self.number)
        # Whether early exposures are strays depends on how many follow them.
        changes = earliest != self._first_exposure and mirror.changed.get((self.number, ""))
        if self._first_found_at != (earliest, changes, running):
            self._first_exposure = first_exposure(connection, self.number, join.setup)
            self._first_found_at = earliest, changes, running
            ended = ended_neighbours(connection, self.number, self._first_exposure)
            self.needs = [*join.needs(self._first_exposure), *ended]
            if self._follow_ups.awaits(ended):
                self._last = None

    @property
    def order(self) -> tuple[bool, datetime]:
        """Jobs that a caller waits for go first, and then those with the oldest results."""
        return self.row.refresh.asked <= self.row.refresh.answered, self.row.refresh.current_at

    def is_due(self, moment: Moment) -> bool:
        if self._last is None:
            return True
        last, stored, then = self._last, self.row.refresh, self._last.row.refresh
        return (
            stored.asked > stored.answered
            or moment.time >= last.due_at
            or bool(self.needs and self._join.is_behind(moment.mirror))
            # A new history means that its batches were analysed again, and the last may have been voided.
            or self.row.history != last.row.history
            or (last.is_loading and stored.loaded != then.loaded)
            or (moment.refusals != last.moment.refusals and moment.time >= last.moment.time + SHORTEST_PAUSE)
            # Another replica has failed at it, or the database was restored.
            or stored.problem != then.problem
            or stored.current_at < then.current_at
        )

    def run(self, row: FollowedRow, moment: Moment, cursor: DuckDBPyConnection) -> None:
        """Refresh from a snapshot of the mirror, or record why that failed. `Unavailable` leaves it due."""
        self._last, started = None, time.monotonic()
        try:
            with cursor:
                self._refresh(row, moment, cursor)
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, Invalid):
                log.exception('"%s" could not be refreshed', row.id)
            problem = str(error) if isinstance(error, Invalid) else PROBLEMS.get(type(error), UNEXPECTED)
            failed = _answered(row, moment, row.refresh.current_at, problem)
            with self._service.database.write() as connection:
                if not _is_superseded(connection, row, moment):
                    store.record(connection, failed.refresh)
                    self._last = _Outcome(failed, moment, moment.time + SHORTEST_PAUSE)
        self.seconds = time.monotonic() - started

    def _refresh(self, row: FollowedRow, moment: Moment, cursor: DuckDBPyConnection) -> None:
        join, key = self._join, (moment.mirror.name, row.setup)
        if not join.version:
            # A machine that loses power may leave the file empty or cut short.
            with suppress(FileNotFoundError, EOFError, pickle.UnpicklingError):
                saved_key, progress, follow_ups = pickle.loads(self._file.read_bytes())
                if saved_key == key:
                    join.resume(progress)
                    self._follow_ups = follow_ups
        engine = join.engine(cursor, moment.mirror, moment.time, self._first_exposure)
        loading = is_loading(engine, join.setup.design, row.refresh.loaded)
        try:
            restatement = join.restatement(engine, moment.deleted_through)
            losses.charge(self._service, join.setup, engine, restatement)
            restatement = privacy.readable(self._service, join.setup.design, restatement)
            if loading:
                self._follow_ups.expire()
            else:
                request = row.refresh.asked, row.refresh.loaded
                self._follow_ups.add(self._service, join.scope(moment.time), engine, restatement, request)
        finally:
            self._save(key)
        if view := self._store(row, moment, restatement, loading):
            if not loading:  # A cap stays for good, so it is not taken from part of a load.
                view = stop_if_due(self._service, pin_if_ready(self._service, view))
                finalize_if_settled(self._service, view)
            pause = SHORTEST_PAUSE if loading else self._pause(restatement)
            self._last = _Outcome(_answered(row, moment, moment.began), moment, moment.time + pause, loading)

    def _save(self, key: object) -> None:
        """Write the progress to a file, unless it has the same parts as the last time."""
        progress = self._join.progress()
        cohorts = [(each.id, len(each.totals)) for each in progress.cohorts]
        contents = cohorts, len(progress.queries.answering), replace(self._follow_ups)
        if contents != self._saved:
            (new := self._file.with_suffix(".new")).write_bytes(
                pickle.dumps((key, progress, self._follow_ups))
            )
            new.replace(self._file)
            self._saved = contents

    def _pause(self, restatement: Restatement) -> timedelta:
        """Say how long the results will do if nothing comes. The last look is taken when it is due."""
        design, pauses = self._join.setup.design, [LONGEST_PAUSE]
        waiting = {row.metric for row in restatement.rows if row.open}
        for metric in design.metrics:
            if metric.name in waiting:
                pauses.append(PAUSE_SHARE * (metric.window or LONGEST_PAUSE))
            if end := restatement.metrics[metric.name].through:
                pauses.append(end + (design.lateness or timedelta(0)) - restatement.as_of)
        return max(SHORTEST_PAUSE, min(pause for pause in pauses if pause > timedelta(0)))

    def _store(
        self, row: FollowedRow, moment: Moment, restatement: Restatement, loading: bool
    ) -> Experiment | None:
        """Commit a refresh. Return None if the experiment has changed meanwhile; it then stays due."""
        done = _answered(row, moment, moment.began).refresh

        def decide(snapshot: Snapshot) -> Change:
            if snapshot.record.row.setup != row.setup or _is_superseded(snapshot.connection, row, moment):
                return Change()
            change = self.history.decide(snapshot, restatement, loading)
            return change.preceded_by(writes=[lambda connection, _: store.record(connection, done)])

        # It does not wait, so that one locked experiment holds up no other.
        written = write(self._service, OPERATOR, row.id, decide, patient=False)
        if not isinstance(written.change, Refreshed):
            return None
        self.history = replace(written.change.history, stored_view=written.text)
        return written.view


def _answered(
    row: FollowedRow, moment: Moment, current_at: datetime, problem: str | None = None
) -> FollowedRow:
    done = row.refresh._replace(through=moment.mirror.through, answered=row.refresh.asked)
    return row._replace(refresh=done._replace(current_at=current_at, problem=problem))


def _is_superseded(connection: Connection, row: FollowedRow, moment: Moment) -> bool:
    """Say whether another replica has stored later results since `row` was read, or a backup was restored."""
    stored, mirror = store.find(connection, row.refresh.experiment), moment.mirror
    return (
        stored is None
        or stored.through > mirror.through
        or stored.current_at > max(row.refresh.current_at, moment.began)
        or store.position_of(connection, mirror.name) < mirror.through
    )
