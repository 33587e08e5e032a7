"""The log of who changed what. An entry is written in the same transaction as its change."""

from typing import Any

from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.db.queries import Texts
from alphaledger.experiments import records
from alphaledger.experiments.store import changes
from alphaledger.experiments.write.change import LogLine
from alphaledger.people.access import Caller
from alphaledger.schemas.base import Paging
from alphaledger.schemas.changes import LogEntry
from alphaledger.schemas.design import Design

Fields = dict[str, Any]


def write(connection: Connection, experiment: int, caller: Caller, line: LogLine) -> None:
    number = changes.next_number(connection, experiment)
    entry = LogEntry(number=number, at=now(), by=caller.name, **vars(line))
    changes.add(connection, experiment, number, entry.model_dump_json())


def listing(service: Service, caller: Caller, id: str, paging: Paging) -> Texts:
    with service.database.read() as connection:
        return changes.listing(connection, records.head(connection, caller, id).number, paging)


def last_edit(connection: Connection, record: records.StoredExperiment) -> str:
    """Tell somebody whose copy of the design is out of date who changed it last."""
    entries = map(LogEntry.model_validate_json, changes.newest_first(connection, record.number))
    edit = next((each for each in entries if each.action in ("amend", "start", "register")), None)
    what = "has changed since you read it"
    if edit:
        fields = f" ({', '.join(edit.after)})" if edit.action == "amend" else ""
        what += f': "{edit.by}" changed it at {edit.at:%Y-%m-%d %H:%M} UTC{fields}'
    return f'"{record.view.id}" {what}. Read it again, and then make your change'


def differing(before: Fields, after: Fields) -> tuple[Fields, Fields]:
    """Reduce both sides to the fields that differ."""
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return {name: before.get(name) for name in names}, {name: after.get(name) for name in names}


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
