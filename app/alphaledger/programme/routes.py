"""Routes for a ledger's report, its imported results, and readouts."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field
from starlette.requests import ClientDisconnect

from alphaledger.errors import Invalid
from alphaledger.http.dependencies import Admin, Context, Id, Reader, answer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.ingest.receiving import read_body
from alphaledger.programme import learning, reports
from alphaledger.reporting.programme_readout import programme_readout
from alphaledger.schemas.base import Page
from alphaledger.schemas.imports import ImportedResult, ImportFilter
from alphaledger.schemas.programme import Imported, ImportOptions, Period, Report
from alphaledger.tables.body import Body
from alphaledger.tables.read import MEDIA_TYPES, media_type_of

router = APIRouter(route_class=Route, tags=["programme"], responses=GUARDED | documented(404))
PeriodQuery = Annotated[Period, Query()]
EXAMPLE = [{"id": "old-banner", "estimate": 0.002, "standard_error": 0.003, "control_mean": 0.1}]
TABLE = {name: {"schema": {"type": "string", "format": "binary"}} for name in MEDIA_TYPES} | {
    "application/json": {"schema": {"type": "array", "items": {"type": "object"}}, "example": EXAMPLE}
}


class Markdown(Response):
    media_type = "text/markdown"


class ImportQuery(ImportOptions):
    file: str | None = Field(
        None, max_length=1000, description="The file's name, in place of a `Content-Type`"
    )


class Csv(Response):
    media_type = "text/csv"


async def _table(request: Request, _: Admin) -> Body:
    request.scope["intake"].limit = learning.IMPORT_LIMITS.bytes
    try:
        await request.body()  # Kept on the request, since an Idempotency-Key needs it too.
    except ClientDisconnect:
        raise Invalid("the body was cut off") from None
    return await read_body(request)


@router.get("/ledgers/{name}/report", response_model=Report, openapi_extra=needs("read"))
def get_report(service: Context, caller: Reader, name: Id, period: PeriodQuery) -> Response:
    """Summarize the experiments that were finalized in a period, in total and by team."""
    return answer(reports.ledger_report(service, caller, name, period))


@router.get("/ledgers/{name}/report/export", response_class=Csv, openapi_extra=needs("read"))
def export_report(service: Context, caller: Reader, name: Id, period: PeriodQuery) -> str:
    """Get the report's table as a CSV file: all tests, each team and each quarter."""
    return reports.as_csv(reports.ledger_report(service, caller, name, period))


@router.get("/ledgers/{name}/readout", response_class=Markdown, openapi_extra=needs("read"))
def get_ledger_readout(service: Context, caller: Reader, name: Id, period: PeriodQuery) -> str:
    """Get the report in plain words, as Markdown."""
    return programme_readout(reports.ledger_report(service, caller, name, period))


@router.get("/experiments/{id}/readout", response_class=Markdown, openapi_extra=needs("read"))
def get_readout(service: Context, caller: Reader, id: Id) -> str:
    """Get the decision, its reasons and the results in plain words, as Markdown."""
    return reports.experiment_readout(service, caller, id)


@router.post(
    "/ledgers/{name}/imports",
    responses=WITH_BODY,
    openapi_extra=needs("admin") | {"requestBody": {"required": True, "content": TABLE}},
)
def import_results(
    service: Context,
    caller: Admin,
    name: Id,
    options: Annotated[ImportQuery, Query()],
    body: Annotated[Body, Depends(_table)],
) -> Imported:
    """Import past results, in any table format, for the ledger's prior. They spend and earn no alpha."""
    if options.file:
        body = replace(body, media_type=media_type_of(Path(options.file)))
    return learning.import_results(service, caller, name, body, options)


@router.get("/ledgers/{name}/imports", openapi_extra=needs("read"))
def list_imports(
    service: Context, caller: Reader, name: Id, wanted: Annotated[ImportFilter, Query()]
) -> Page[ImportedResult]:
    """List or search the imported results, the latest first."""
    return learning.list_imports(service, caller, name, wanted)


@router.delete("/ledgers/{name}/imports", status_code=204, openapi_extra=needs("admin"))
def forget_imports(service: Context, caller: Admin, name: Id) -> None:
    """Delete the imported results. Experiments that are already registered keep their prior."""
    learning.forget_imports(service, caller, name)
