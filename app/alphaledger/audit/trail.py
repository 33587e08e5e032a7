"""Add to the audit trail, in the transaction of the change itself.

Nothing can be taken out of the trail, so secrets and units' ids are kept from entering it.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json, to_jsonable_python
from sqlalchemy import Connection

from alphaledger.audit import store
from alphaledger.context import now
from alphaledger.db.database import Database
from alphaledger.people.access import Caller
from alphaledger.schemas.changes import Action

Fields = dict[str, Any]

HIDDEN = "(hidden)"
SECRETS = {"secret", "token", "url"}  # A webhook's URL can be its only credential.
LISTS_OF_UNITS = {"units", "force"}
FILTERS = {"where", "exclude", "audience"}
# A filter on a property with such a name may list units, so its values are hidden.
IDENTIFYING = re.compile(
    r"(?i:unit|user|customer|visitor|account|email|[gu]uid)s?$"
    r"|(?i:(^|[\W_])ids?$)|[a-z]I[dD]s?$|(?i:(user|anonymous|client)id$)"
)

_is_accounted_for = ContextVar("is_accounted_for", default=False)


@dataclass(frozen=True)
class LogLine:
    action: Action
    before: Fields
    after: Fields
    by: Caller | None = None
    """Who made it, if several callers share the commit."""


def record(
    connection: Connection, caller: Caller, subject: str, action: Action, before: Fields, after: Fields
) -> None:
    """Record one change to a subject, such as "ledgers/growth". An `amend` keeps only what differs."""
    if action == "amend":
        before, after = differing(before, after)
        if not after:
            return nothing_changed()
    record_all(connection, caller, subject, [LogLine(action, before, after)])


def record_all(
    connection: Connection,
    caller: Caller,
    subject: str,
    lines: Sequence[LogLine],
    id_columns: Collection[str | None] = (),
) -> None:
    """Record several changes to a subject in one statement. A filter on one of `id_columns` is hidden."""
    common = {"at": now(), "subject": subject}
    if rows := [common | _row(line, line.by or caller, id_columns) for line in lines]:
        store.add(connection, rows)
        _is_accounted_for.set(True)


def _row(line: LogLine, by: Caller, id_columns: Collection[str | None]) -> Fields:
    return {
        "by": by.name,
        "person": by.is_person,
        "token": by.token,
        "action": line.action,
        "batch": line.after["batch"] if line.action == "batch" else None,
        "before": to_json(_redacted(to_jsonable_python(line.before), id_columns)).decode(),
        "after": to_json(_redacted(to_jsonable_python(line.after), id_columns)).decode(),
    }


def nothing_changed() -> None:
    """Say that the current request needs no entry, as when it is a retry."""
    _is_accounted_for.set(True)


@contextmanager
def ensured(database: Database, caller: Caller, subject: str, route: str) -> Iterator[None]:
    """Run a request in one transaction, and record its route if it does not account for itself."""
    outer = _is_accounted_for.set(False)
    try:
        with database.transaction():
            yield
            if not _is_accounted_for.get():
                with database.write() as connection:
                    record(connection, caller, subject, "request", {}, {"route": route})
    finally:
        _is_accounted_for.reset(outer)


def differing(before: Fields, after: Fields) -> tuple[Fields, Fields]:
    """Reduce both sides to the fields that differ."""
    names = [name for name in before | after if before.get(name) != after.get(name)]
    return {name: before.get(name) for name in names}, {name: after.get(name) for name in names}


def _redacted(value: Any, id_columns: Collection[str | None], in_filter: bool = False) -> Any:
    if isinstance(value, list):
        return [_redacted(each, id_columns, in_filter) for each in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, each in value.items():
        field = name.rpartition(".")[2]
        if in_filter:
            is_hidden = name in id_columns or IDENTIFYING.search(name)
            kept[name] = HIDDEN if is_hidden else _redacted(each, id_columns, in_filter=True)
        elif field in LISTS_OF_UNITS and isinstance(each, list | dict):
            kept[name] = len(each)
        elif field in SECRETS and isinstance(each, str):
            kept[name] = HIDDEN
        else:
            kept[name] = _redacted(each, id_columns, in_filter=field in FILTERS)
    return kept
