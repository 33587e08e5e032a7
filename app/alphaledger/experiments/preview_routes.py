"""Routes that say what a change would do, and whether the caller may make it."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request
from starlette.concurrency import run_in_threadpool

from alphaledger.events.refresh import waiting
from alphaledger.experiments import finalize
from alphaledger.experiments.write.commit import preview
from alphaledger.http.dependencies import Context, Id, Reader, Writer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.ingest import file_preview
from alphaledger.ingest.receiving import read_body
from alphaledger.people import directory
from alphaledger.schemas.data import BatchParams
from alphaledger.schemas.experiment import Finalization
from alphaledger.schemas.previews import Access, FilePreview, FinalizationPreview
from alphaledger.tables.read import MEDIA_TYPES, media_type_of

router = APIRouter(route_class=Route, responses=GUARDED)
FILE = {
    "required": True,
    "content": {name: {"schema": {"type": "string", "format": "binary"}} for name in MEDIA_TYPES},
}


@router.get("/me", tags=["people"], openapi_extra=needs("read"))
def get_access(service: Context, caller: Reader) -> Access:
    """Who the caller is, and what they may do."""
    with service.database.read() as connection:
        teams = directory.teams_of(connection, caller)
    return Access(
        name=caller.name,
        person=caller.is_person,
        teams=teams,
        token=caller.token,
        scope=caller.scope,
        ledgers=None if caller.ledgers is None else sorted(caller.ledgers),
        max_body_bytes=service.settings.max_body_bytes,
    )


async def _refreshed(service: Context, caller: Writer, id: Id) -> None:
    await waiting.refreshed(service, caller, id, strict=False, ends_load=False)


@router.post(
    "/experiments/{id}/finalize/preview",
    dependencies=[Depends(_refreshed)],
    tags=["experiments"],
    responses=WITH_BODY | documented(404),
    openapi_extra=needs("write", stores=False),
)
def preview_finalization(
    service: Context, caller: Writer, id: Id, request: Finalization | None = None
) -> FinalizationPreview:
    """What finalizing with this body would record now, with every event that was acknowledged."""
    return preview(service, caller, id, finalize.preview_finalization, request or Finalization())


@router.post(
    "/experiments/{id}/preview",
    tags=["data"],
    responses=WITH_BODY | documented(404),
    openapi_extra=needs("write", stores=False) | {"requestBody": FILE},
)
async def preview_file(
    service: Context, caller: Writer, id: Id, request: Request, to: Annotated[BatchParams, Query()]
) -> FilePreview:
    """A file's columns, and its errors by row. Nothing is stored. `name` replaces a `Content-Type`."""
    intake = request.scope["intake"]
    intake.limit = service.settings.max_body_bytes
    body = await read_body(request)
    if to.name:
        body = replace(body, media_type=media_type_of(Path(to.name)))
    async with intake.turn():
        return await run_in_threadpool(file_preview.preview, service, caller, id, body, to)
