"""A round: read what is new in the log, refresh the experiments that it concerns, and confirm the rest."""

import contextvars
import logging
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, event

from alphaledger.context import Service, now
from alphaledger.errors import Invalid, Unavailable
from alphaledger.events import store as event_store
from alphaledger.events.refresh import losses, store
from alphaledger.events.refresh.history import LookHistory, Refreshed
from alphaledger.events.refresh.join import IncrementalJoin
from alphaledger.events.refresh.loads import LateRows
from alphaledger.events.refresh.mirror import ChangedDays, Mirror
from alphaledger.events.refresh.store import FollowedRow, RefreshRow
from alphaledger.events.required_events import first_exposure, needed_before_exposure
from alphaledger.events.store import LogState
from alphaledger.experiments import records
from alphaledger.experiments.finalize import finalize_if_settled
from alphaledger.experiments.quantile_limits import pin_if_ready
from alphaledger.experiments.write.change import Change
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.restatement import Restatement
from alphaledger.warehouse.checks.activity import HISTORY

TICK = timedelta(minutes=1)
"""Windows close as time passes, so an experiment is refreshed this often even with no new event."""
AT_ONCE = min(4, os.cpu_count() or 1)
# The mirror is built again once it holds this much that nothing needs.
SURPLUS = timedelta(days=30)
NEVER = datetime.min.replace(tzinfo=UTC)
UNEXPECTED = "the service could not compute the results; the cause is in its log"

log = logging.getLogger(__name__)


@dataclass
class _Experiment:
    row: FollowedRow
    join: IncrementalJoin | None = None
    history: LookHistory = field(default_factory=LookHistory)
    refreshed_at: datetime | None = None  # None while it has changes that are not in its results.
    is_loading: bool = False  # At its latest refresh, past rows were still arriving.

    def is_due(self, time: datetime) -> bool:
        return self.is_asked or self.refreshed_at is None or time - self.refreshed_at >= TICK

    @property
    def is_asked(self) -> bool:
        return self.row.refresh.asked > self.row.refresh.answered


class Refresher:
    def __init__(self, service: Service, folder: Path) -> None:
        """DuckDB writes to `folder` what does not fit in its memory."""
        self._service, self._folder = service, folder
        self._mirror: Mirror | None = None
        self._experiments: dict[int, _Experiment] = {}
        self._first_exposures: dict[int, datetime] = {}
        self._late_rows = LateRows()
        self._time = NEVER
        self._must_rebuild = False
        event.listen(service.database.engine, "invalidate", self._on_lost_connection)

    def _on_lost_connection(self, *_: object) -> None:
        """Build the mirror again, since the database may return without its latest chunks."""
        self._must_rebuild = True

    def round(self) -> None:
        # Taken before the log is read, so all that was acknowledged before this time is in what is read.
        began = now()
        with self._service.database.snapshot() as connection:
            log_state, rows = event_store.state(connection), store.followed(connection)
            self._time = max(self._time, now())
            changes = self._read(connection, log_state.last, rows)
            designs = [records.parsed_setup(row.setup).design for row in rows]
            self._late_rows.follow(connection, log_state.last, designs, self._time)
        self._note(rows, changes)
        due = {number: each for number, each in self._experiments.items() if each.is_due(self._time)}
        self._confirm_unchanged(self._experiments.keys() - due.keys(), log_state.last, began)
        with ThreadPoolExecutor(AT_ONCE) as pool:
            jobs = [
                pool.submit(contextvars.copy_context().run, self._refresh, each, log_state, began)
                for each in sorted(due.values(), key=lambda each: not each.is_asked)
            ]
        for job in jobs:
            with suppress(Unavailable):  # It is still due at the next round.
                job.result()

    def _read(self, connection: Connection, last: int, rows: list[FollowedRow]) -> ChangedDays:
        mirror, self._mirror = self._mirror, None  # A mirror that fails half way is not used again.
        if self._must_rebuild or (mirror and not mirror.can_follow(connection, last)):
            mirror, self._must_rebuild = None, False
        since = self._needed_since(connection, rows)
        numbers = [row.refresh.experiment for row in rows]
        if not (mirror and mirror.since <= since < mirror.since + SURPLUS):
            for each in self._experiments.values():
                each.join = None
            memory = self._service.settings.refresher_memory_bytes
            mirror = Mirror(since - timedelta(days=1), memory, self._folder)
        changes, self._mirror = mirror.follow(connection, last, numbers, self._time), mirror
        return changes

    def _needed_since(self, connection: Connection, rows: list[FollowedRow]) -> datetime:
        """Return from when events are needed. The checks on a source learn its rate from the weeks before."""
        setups = {row.refresh.experiment: records.parsed_setup(row.setup) for row in rows}
        firsts = self._first_exposures = {
            n: first_exposure(connection, n, each) for n, each in setups.items()
        }
        needs = (
            firsts.get(row.refresh.experiment, self._time)
            - max(timedelta(hours=HISTORY + 1), needed_before_exposure(records.parsed_setup(row.setup)))
            for row in rows
        )
        return min(needs, default=self._time)

    def _note(self, rows: list[FollowedRow], changes: ChangedDays) -> None:
        known, self._experiments = self._experiments, {}
        for row in rows:
            each = known.get(row.refresh.experiment) or _Experiment(row)
            if row.setup != each.row.setup:
                each.join = None
            # A new history means that its batches were analysed again, and the last may have been voided.
            if not each.join or each.join.note(changes) or row.history != each.row.history:
                each.refreshed_at = None
            if each.is_loading and row.refresh.loaded != each.row.refresh.loaded:
                each.refreshed_at = None
            each.row = row
            self._experiments[row.refresh.experiment] = each
        assert self._mirror
        kept = [each.join for each in self._experiments.values() if each.join]
        if len(kept) == len(rows):
            self._mirror.drop_extracts(
                {source.extract for each in kept for source in each.tables.events.values()}
            )

    def _confirm_unchanged(self, numbers: set[int], through: int, time: datetime) -> None:
        stale_soon = time - timedelta(seconds=self._service.settings.refresh_lag_seconds / 10)
        rows = (self._experiments[number].row.refresh for number in numbers)
        if any(row.current_at < stale_soon and not row.problem for row in rows):
            with self._service.database.write() as connection:
                store.confirm(connection, numbers, through, time)

    def _refresh(self, each: _Experiment, log_state: LogState, began: datetime) -> None:
        done = each.row.refresh._replace(through=log_state.last, answered=each.row.refresh.asked)
        try:
            assert self._mirror
            setup = records.parsed_setup(each.row.setup)
            each.join = each.join or IncrementalJoin(self._mirror, done.experiment, setup, self._time)
            restatement = each.join.restatement(self._time, log_state.deleted_through)
            losses.charge(self._service, setup, each.join.tables, restatement)
            each.is_loading = self._is_loading(done, setup.design)
            view = self._store(each, restatement, done._replace(current_at=began, problem=None))
        except Unavailable:
            raise
        except Exception as error:
            if not isinstance(error, Invalid):
                log.exception('"%s" could not be refreshed', each.row.id)
            problem = str(error) if isinstance(error, Invalid) else UNEXPECTED
            with self._service.database.write() as connection:
                store.record(connection, done._replace(problem=problem))
            each.refreshed_at = self._time
            return
        if view:
            each.refreshed_at = self._time
        if view and not each.is_loading:  # A cap stays for good, so it is not taken from part of a load.
            finalize_if_settled(self._service, pin_if_ready(self._service, view))

    def _is_loading(self, row: RefreshRow, design: DesignFields) -> bool:
        assert self._mirror
        began = self._first_exposures.get(row.experiment, self._time)
        with self._service.database.read() as connection:
            return self._late_rows.are_a_load(connection, self._mirror, row, design, began)

    def _store(self, each: _Experiment, restatement: Restatement, done: RefreshRow) -> Experiment | None:
        """Commit a refresh. Return None if the experiment has changed meanwhile; it then stays due."""

        def decide(snapshot: Snapshot) -> Change:
            stored = store.find(snapshot.connection, done.experiment)
            if not stored or snapshot.record.row.setup != each.row.setup or stored.through > done.through:
                return Change()
            change = each.history.decide(snapshot, restatement, each.is_loading)
            return change.preceded_by(writes=[lambda connection, _: store.record(connection, done)])

        # It does not wait, so that one locked experiment holds up no other.
        written = write(self._service, OPERATOR, each.row.id, decide, patient=False)
        if not isinstance(written.change, Refreshed):
            return None
        each.history = replace(written.change.history, stored_view=written.text)
        return written.view
