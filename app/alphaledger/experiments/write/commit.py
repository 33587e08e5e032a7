"""The one way to change an experiment: lock it, take a snapshot, decide, and commit.

A `decide(snapshot, request)` function refuses the request or returns a `Change`, and writes nothing. So a
preview is the same function without the commit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, TypeVarTuple

from sqlalchemy import Connection

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.analysis.programme.outcomes import encode, outcome
from alphaledger.analysis.serialization import pack_state
from alphaledger.assignment import store as feature_store
from alphaledger.audit import trail
from alphaledger.context import Service
from alphaledger.errors import Unavailable
from alphaledger.experiments import change_log, records
from alphaledger.experiments.present import presenter
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import looks, rows
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import BaseSnapshot, Snapshot
from alphaledger.ingest import store as batch_store
from alphaledger.library import store as library_store
from alphaledger.people.access import Caller
from alphaledger.programme import store as programme_store
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment
from alphaledger.webhooks.announcements import announce_change

Request = TypeVarTuple("Request")
Result = TypeVar("Result")
Decided = TypeVar("Decided", bound=Change)


@dataclass(frozen=True)
class Written(Generic[Decided]):
    change: Decided
    view: Experiment
    """The experiment as readers are now shown it, whether or not it changed."""
    text: str
    """The view as JSON."""


def write(
    service: Service,
    caller: Caller,
    id: str,
    decide: Callable[[Snapshot, *Request], Decided],
    *request: *Request,
    patient: bool = True,
) -> Written[Decided]:
    """Carry out a request. Unless it is `patient`, it raises `Locked` rather than wait for its locks."""
    database = service.database
    with database.transaction(patient):
        records.lock(service, caller, id)
        with database.read() as connection:
            snapshot, upgrade = _snapshot(service, connection, caller, id)
            change = decide(snapshot, *request)
        is_empty = change == Change()
        if is_empty:
            trail.nothing_changed()
        with database.read() if is_empty and not upgrade else database.write() as connection:
            record = snapshot.record
            if upgrade:
                commit(connection, snapshot, records.load(connection, caller, id), upgrade)
                record = records.load(connection, caller, id)
            return commit(connection, snapshot, record, change)


def preview(
    service: Service,
    caller: Caller,
    id: str,
    decide: Callable[[Snapshot, *Request], Result],
    *request: *Request,
) -> Result:
    """Decide as `write` would now, without a lock or a commit."""
    with service.database.snapshot() as connection:
        snapshot, _ = _snapshot(service, connection, caller, id)
        return decide(replace(snapshot, is_preview=True), *request)


def _snapshot(
    service: Service, connection: Connection, caller: Caller, id: str
) -> tuple[Snapshot, Change | None]:
    """Take a snapshot. If an earlier release analysed the experiment, return its new analysis too."""
    record = records.load(connection, caller, id)
    if record.row.analysis_version > ANALYSIS_VERSION:
        raise Unavailable("a newer release has analysed this experiment; try again")
    snapshot = Snapshot(service=service, connection=connection, caller=caller, record=record)
    if not records.is_outdated(record.row):
        return snapshot, None
    upgrade = reanalysed(snapshot, record.setup)
    return replace(snapshot, record=record.changed(record.setup, upgrade.state, upgrade.view)), upgrade


def commit(
    connection: Connection, snapshot: BaseSnapshot, record: StoredExperiment | None, change: Decided
) -> Written[Decided]:
    """Store a change with its log entries and webhook messages, in the connection's transaction.

    `record` is the experiment before the change, or None if the change registers it.
    """
    columns: dict[str, Any] = dict(change.columns)
    if change.setup:
        columns["setup"] = change.setup.model_dump_json()
    if change.state:
        columns |= {"state": pack_state(change.state), "analysis_version": ANALYSIS_VERSION}
    if change.view:
        columns |= records.view_columns(change.view)
    number = record.number if record else rows.add(connection, **columns)
    if record and columns:
        rows.update(connection, number, **columns)
    if change.setup:
        _index(connection, number, record.setup.design if record else None, change.setup.design)
    for store in change.writes:
        store(connection, number)
    batch_store.set_stats(connection, number, dict(change.batch_stats))
    if change.looks_kept is not None:
        looks.delete_after(connection, number, change.looks_kept)
    looks.add(connection, number, change.looks)
    if lines := [*change.log, *_new_overrides(record, change)]:
        setup = change.setup or (record and record.setup)
        assert setup
        change_log.write(connection, snapshot.caller, setup.design, lines)
    if change.view:
        feature_store.publish(connection, record.view if record else None, change.view)
    if change.view and change.view.finalized_at and change.view.ledger:
        programme_store.set_outcome(connection, number, encode(outcome(change.view)))
    settings = snapshot.service.settings
    if record is None:
        assert change.view
        if change.view.review:
            announce_change(
                connection, settings, change.view.model_copy(update={"review": None}), change.view
            )
        return Written(change, change.view, columns["view"])
    if change.view:
        view, text = change.view, columns["view"]
        shown = announce_change(connection, settings, record.view, view)
    else:
        view, text = record.view, record.row.view
        shown = presenter.shown(connection, settings, view) if view.status == "running" else view
    return Written(change, shown, text if shown is view else shown.model_dump_json())


def _index(connection: Connection, number: int, old: Design | None, design: Design) -> None:
    """Keep the tables that lists are filtered by in step with the design."""
    if not old or design.metrics != old.metrics:
        library_store.set_metrics(connection, number, design.metrics)
    if design.tags != (old.tags if old else []):
        rows.set_tags(connection, number, design.tags)


def _new_overrides(record: StoredExperiment | None, change: Change) -> list[LogLine]:
    """Make a log entry for each override that the change adds, so that none goes unrecorded."""
    added = change.setup.overrides[len(record.setup.overrides) :] if record and change.setup else []
    fields = {"action", "check", "reason"}
    return [LogLine("override", {}, each.model_dump(include=fields, exclude_none=True)) for each in added]
