"""Routes that read the audit trail."""

import csv
import io
import json
from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse

from alphaledger.audit import store
from alphaledger.client.text import for_a_spreadsheet
from alphaledger.context import Service
from alphaledger.http.dependencies import Admin, Context, needs
from alphaledger.http.problems import GUARDED
from alphaledger.http.route import Route
from alphaledger.schemas.base import Page
from alphaledger.schemas.changes import AuditEntry, AuditFilter, AuditPaging

router = APIRouter(route_class=Route, tags=["audit"], responses=GUARDED)
COLUMNS = "number", "at", "by", "person", "token", "subject", "action", "before", "after"


class Csv(StreamingResponse):
    media_type = "text/csv"


@router.get("/audit", openapi_extra=needs("admin"))
def list_audit_entries(
    service: Context, caller: Admin, wanted: Annotated[AuditPaging, Query()]
) -> Page[AuditEntry]:
    """Every write but events, oldest first unless `newest_first`."""
    caller.reach_all()
    with service.database.read() as connection:
        items, cursor = store.listing(connection, wanted)
    return Page[AuditEntry](items=items, next=cursor)


@router.get("/audit/export", response_class=Csv, status_code=200, openapi_extra=needs("admin"))
def export_audit_entries(service: Context, caller: Admin, wanted: Annotated[AuditFilter, Query()]) -> Csv:
    """All the entries that match, as one CSV file. `before` and `after` are JSON."""
    caller.reach_all()
    return Csv(_lines(service, wanted), headers={"Content-Disposition": 'attachment; filename="audit.csv"'})


def _lines(service: Service, wanted: AuditFilter) -> Iterator[str]:
    """Yield the file a page at a time, so that a slow reader holds no connection."""
    # Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
    yield f"\ufeff{','.join(COLUMNS)}\n"
    paging: AuditPaging | None = AuditPaging(**dict(wanted), limit=1000)
    while paging:
        with service.database.read() as connection:
            entries, cursor = store.listing(connection, paging)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_cells, entries))
        yield text.getvalue()
        paging = paging.model_copy(update={"cursor": int(cursor)}) if cursor else None


def _cells(entry: AuditEntry) -> list[object]:
    fields = entry.model_dump(mode="json")
    fields |= {side: json.dumps(fields[side], ensure_ascii=False) for side in ("before", "after")}
    return [for_a_spreadsheet(fields[name]) for name in COLUMNS]
