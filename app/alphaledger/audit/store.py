"""Queries on the audit trail."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select

from alphaledger.db.queries import page
from alphaledger.db.schema import audit
from alphaledger.schemas.base import Paging
from alphaledger.schemas.changes import AuditEntry, AuditPaging, LogEntry

c = audit.c
_INSERT = audit.insert()


def add(connection: Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    connection.execute(_INSERT, rows)


def listing(connection: Connection, wanted: AuditPaging) -> tuple[list[AuditEntry], str | None]:
    conditions: list[ColumnElement[bool]] = []
    if wanted.by:
        conditions.append(c.by == wanted.by)
    if wanted.subject and "/" in wanted.subject:
        conditions.append(c.subject == wanted.subject)
    elif wanted.subject:
        of_kind = c.subject.startswith(f"{wanted.subject}/", autoescape=True)
        conditions.append(or_(c.subject.in_([wanted.subject, f"experiments/{wanted.subject}"]), of_kind))
    if wanted.action:
        conditions.append(c.action == wanted.action)
    if wanted.since:
        conditions.append(c.at >= wanted.since)
    if wanted.until:
        conditions.append(c.at < wanted.until)
    rows, cursor = page(connection, select(audit).where(*conditions), wanted, wanted.newest_first)
    return [AuditEntry.model_validate(_fields(row)) for row in rows], cursor


def _log(subject: str) -> Select[*tuple[Any, ...]]:
    """Select a subject's entries, numbered from 1, without those of a deleted namesake."""
    own = c.subject == subject, c.batch.is_(None)
    deleted = select(func.coalesce(func.max(c.number), 0)).where(*own, c.action == "delete")
    position = func.row_number().over(order_by=c.number).label("number")
    entries = select(position, c.at, c.by, c.action, c.before, c.after)
    return select(entries.where(*own, c.number > deleted.correlate(None).scalar_subquery()).subquery())


def log_page(connection: Connection, subject: str, paging: Paging) -> tuple[list[LogEntry], str | None]:
    rows, cursor = page(connection, _log(subject), paging)
    return [LogEntry.model_validate(_fields(row)) for row in rows], cursor


def whole_log(connection: Connection, subject: str) -> list[LogEntry]:
    rows = connection.execute(_log(subject).order_by("number")).mappings()
    return [LogEntry.model_validate(_fields(row)) for row in rows]


def senders(connection: Connection, subject: str, batches: Sequence[int]) -> dict[int, dict[str, str | None]]:
    """Give each batch's sender and file name. Those from before there was a trail are left out."""
    rows = connection.execute(
        select(c.batch, c.by, c.after).where(c.subject == subject, c.batch.in_(batches))
    )
    return {batch: {"by": by, "name": json.loads(after).get("name")} for batch, by, after in rows}


def _fields(row: Mapping[Any, Any]) -> dict[str, Any]:
    return {**row, "before": json.loads(row["before"]), "after": json.loads(row["after"])}
