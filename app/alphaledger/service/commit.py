"""The one way to change an experiment: lock it, take a snapshot, decide, and commit.

A `decide(snapshot, request)` function refuses the request or returns a `Change`, and writes nothing. So a
preview is the same function without the commit.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

from sqlalchemy import Connection

from alphaledger.analysis.look import ANALYSIS_VERSION
from alphaledger.analysis.outcomes import encode, outcome
from alphaledger.analysis.packing import pack_state
from alphaledger.errors import Unavailable
from alphaledger.schemas.experiment import Experiment
from alphaledger.service import change_log, records
from alphaledger.service.access import Caller
from alphaledger.service.announcements import announce
from alphaledger.service.change import Change
from alphaledger.service.context import Service
from alphaledger.service.rebuild import reanalysed
from alphaledger.service.records import StoredExperiment
from alphaledger.service.snapshot import Snapshot
from alphaledger.store import batches, experiments, looks, programme

Request = TypeVar("Request")
Decided = TypeVar("Decided", bound=Change)
Decide = Callable[[Snapshot, Request], Decided]


@dataclass(frozen=True)
class Written(Generic[Decided]):
    change: Decided
    view: Experiment
    """The experiment as it now is, whether or not it changed."""
    text: str
    """The view as JSON."""


def write(
    service: Service,
    caller: Caller,
    id: str,
    decide: Decide[Request, Decided],
    request: Request,
    patient: bool = True,
) -> Written[Decided]:
    """Carry out a request. Unless it is `patient`, it raises `Locked` rather than wait for its locks."""
    database = service.database
    with database.transaction(patient):
        experiments.lock(database, id)
        with database.read() as connection:
            snapshot = _snapshot(service, connection, caller, id)
            is_outdated = records.is_outdated(snapshot.record.row)
            change = reanalysed(snapshot, snapshot.setup) if is_outdated else decide(snapshot, request)
        text = snapshot.record.row.view
        if change != Change():
            with database.write() as connection:
                text = commit(connection, caller, snapshot.record, change)
    if is_outdated:  # An earlier release had analysed it, so that came first.
        return write(service, caller, id, decide, request, patient)
    return Written(cast(Decided, change), change.view or snapshot.view, text)


def preview(
    service: Service, caller: Caller, id: str, decide: Decide[Request, Decided], request: Request
) -> Decided:
    """Give the change that `write` would commit now, or raise its refusal."""
    with service.database.snapshot() as connection:
        snapshot = replace(_snapshot(service, connection, caller, id), is_preview=True)
        if records.is_outdated(snapshot.record.row):
            current = reanalysed(snapshot, snapshot.setup)
            assert current.state and current.view  # noqa: PT018
            snapshot.record = snapshot.record.changed(snapshot.setup, current.state, current.view)
        return decide(snapshot, request)


def _snapshot(service: Service, connection: Connection, caller: Caller, id: str) -> Snapshot:
    record = records.load(connection, caller, id)
    if record.row.analysis_version > ANALYSIS_VERSION:
        raise Unavailable("a newer release has analysed this experiment; try again")
    return Snapshot(service=service, connection=connection, caller=caller, record=record)


def commit(connection: Connection, caller: Caller, record: StoredExperiment | None, change: Change) -> str:
    """Store a change with its log entries and webhook messages, and return the experiment's JSON.

    There is no `record` of an experiment that the change registers.
    """
    columns: dict[str, Any] = dict(change.columns)
    history = record.row.history if record else 0
    if change.setup:
        columns["setup"] = change.setup.model_dump_json()
    if change.state:
        columns |= {"state": pack_state(change.state), "analysis_version": ANALYSIS_VERSION}
    if change.view:
        columns |= records.view_columns(change.view)
    if change.looks_kept == 0:
        columns["history"] = history = history + 1
    number = record.number if record else experiments.add(connection, **columns)
    if record and columns:
        experiments.update(connection, number, **columns)
    for store in change.writes:
        store(connection, number)
    batches.set_tallies(connection, number, dict(change.tallies))
    if change.looks_kept is not None:
        looks.delete_after(connection, number, change.looks_kept)
    looks.add(connection, number, history, change.looks)
    for line in change.log:
        change_log.write(connection, number, caller, line.action, line.before, line.after)
    if record and change.view:
        if change.view.finalized_at and change.view.ledger:
            programme.set_outcome(connection, number, encode(outcome(change.view)))
        announce(connection, records.as_announced(record.view), change.view)
    return str(columns["view"] if change.view or not record else record.row.view)
