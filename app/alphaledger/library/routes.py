"""Routes for the library of metrics."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response

from alphaledger.http.dependencies import Context, Reader, Writer, answer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.http.writes import IfMatch, etags
from alphaledger.library import service as library_service
from alphaledger.schemas.base import Identifier, Page
from alphaledger.schemas.metrics.library import (
    ApplyOptions,
    Changes,
    Definition,
    EntryFilter,
    Library,
    LibraryEntry,
    LibraryFilter,
)

router = APIRouter(route_class=Route, tags=["library"], responses=GUARDED)
Name = Annotated[Identifier, Path()]


@router.put(
    "/library/{name}",
    status_code=201,
    response_model=LibraryEntry,
    responses=WITH_BODY
    | documented(412)
    | {200: {"model": LibraryEntry, "description": "The name was there already"}},
    openapi_extra=needs("write"),
)
def define_metric(
    service: Context, caller: Writer, name: Name, definition: Definition, if_match: IfMatch = ""
) -> Response:
    """Store a definition. One that differs from the latest is a new version, and changes no experiment."""
    versions = etags(if_match) if if_match.strip() else None
    entry, created = library_service.put(service, caller, name, definition, versions)
    return _with_etag(entry, 201 if created else 200)


@router.post("/library", responses=WITH_BODY, openapi_extra=needs("write"))
def apply_library(
    service: Context, caller: Writer, request: Library, options: Annotated[ApplyOptions, Query()]
) -> Changes:
    """Store many definitions, all or none, and say what changed."""
    return library_service.apply(service, caller, request.metrics, options.dry_run)


@router.get("/library", openapi_extra=needs("read"))
def list_definitions(
    service: Context, caller: Reader, wanted: Annotated[LibraryFilter, Query()]
) -> Page[LibraryEntry]:
    """List the latest version of each definition, in the order in which they were added."""
    return library_service.listing(service, caller, wanted)


@router.get(
    "/library/{name}", response_model=LibraryEntry, responses=documented(404), openapi_extra=needs("read")
)
def get_definition(
    service: Context, caller: Reader, name: Name, wanted: Annotated[EntryFilter, Query()]
) -> Response:
    """Get a definition, with the experiments that use it among those that the token reaches."""
    return _with_etag(library_service.entry(service, caller, name, wanted.version))


def _with_etag(entry: LibraryEntry, status: int = 200) -> Response:
    return answer(entry, status, {"ETag": f'"{entry.version}"'})
