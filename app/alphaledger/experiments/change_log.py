"""An experiment's log, which is a view of the audit trail."""

from collections.abc import Sequence

from sqlalchemy import Connection

from alphaledger.audit import store, trail
from alphaledger.audit.trail import Fields as Fields
from alphaledger.audit.trail import LogLine
from alphaledger.audit.trail import differing as differing
from alphaledger.context import Service
from alphaledger.db.queries import Texts
from alphaledger.experiments import records
from alphaledger.people.access import Caller
from alphaledger.schemas.base import Paging
from alphaledger.schemas.changes import LogEntry
from alphaledger.schemas.design import Design

DESIGNING = "register", "amend", "start"


def subject(id: str) -> str:
    return f"experiments/{id}"


def write(connection: Connection, caller: Caller, design: Design, lines: Sequence[LogLine]) -> None:
    trail.record_all(connection, caller, subject(design.id), lines, id_columns(design))


def id_columns(design: Design) -> list[str | None]:
    """List the names under which the design's filters may hold units' ids."""
    return [design.columns.unit, design.assignment.by if design.assignment else None]


def listing(service: Service, caller: Caller, id: str, paging: Paging) -> Texts:
    with service.database.read() as connection:
        records.head(connection, caller, id)
        entries, cursor = store.log_page(connection, subject(id), paging)
    return [entry.model_dump_json() for entry in entries], cursor


def edits(connection: Connection, id: str) -> list[LogEntry]:
    """List the entries that made the design what it is, oldest first."""
    return [entry for entry in store.whole_log(connection, subject(id)) if entry.action in DESIGNING]


def last_edit(connection: Connection, record: records.StoredExperiment) -> str:
    """Tell somebody whose copy of the design is out of date who changed it last."""
    edit = next(reversed(edits(connection, record.view.id)), None)
    what = "has changed since you read it"
    if edit:
        fields = f" ({', '.join(edit.after)})" if edit.action == "amend" else ""
        what += f': "{edit.by}" changed it at {edit.at:%Y-%m-%d %H:%M} UTC{fields}'
    return f'"{record.view.id}" {what}. Read it again, and then make your change'


def between(old: Design, new: Design) -> tuple[Fields, Fields]:
    """Give the fields in which two designs differ. An added or removed metric is null on one side."""
    before, after = differing(_by_field(old), _by_field(new))
    for name in before:
        if name.startswith("metrics.") and before[name] and after[name]:
            before[name], after[name] = differing(before[name], after[name])
        elif name.startswith("metrics."):
            side = before if before[name] else after
            side[name] = {field: value for field, value in side[name].items() if value is not None}
    return before, after


def _by_field(design: Design) -> Fields:
    fields = design.model_dump(mode="json")
    metrics = {f"metrics.{metric['name']}": metric for metric in fields.pop("metrics")}
    return fields | metrics
