"""Routes that send, list and void batches."""

from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, ValidationError

from alphaledger.experiments.present import reading
from alphaledger.experiments.write.commit import write
from alphaledger.http.dependencies import Admin, Context, Id, Pages, Reader, Secret, Writer, needs
from alphaledger.http.problems import GUARDED, WITH_BODY, documented
from alphaledger.http.route import Route
from alphaledger.http.writes import Key
from alphaledger.ingest import voids
from alphaledger.ingest.receiving import receive
from alphaledger.schemas.base import Page, Serial, explain
from alphaledger.schemas.data import Batch, BatchParams, Receipt, Summary, Voiding
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.restatement import Restatement
from alphaledger.tables.read import MEDIA_TYPES

router = APIRouter(route_class=Route, tags=["data"], responses=GUARDED | documented(404))

ROWS = [
    {"unit": "u1", "variant": "control", "purchased": 0, "latency": 212},
    {"unit": "u2", "variant": "one_page", "purchased": 1, "latency": 198},
]
SUMMARIES = [
    {"variant": "control", "metric": "purchased", "n": 1000, "successes": 101},
    {"variant": "one_page", "metric": "purchased", "n": 1000, "successes": 118},
]


def _params(request: Request) -> BatchParams:
    """Validate the query in one call. FastAPI's `Query()` inspects each field's type for every request."""
    try:
        return BatchParams.model_validate(dict(request.query_params))
    except ValidationError as error:
        raise explain(error.errors()) from None


QUERY = [
    {"name": name, "in": "query", "required": False, "schema": schema, "description": schema["description"]}
    for name, schema in BatchParams.model_json_schema()["properties"].items()
]


def table_content(row_schema: dict[str, Any], example: list[dict[str, Any]]) -> dict[str, Any]:
    """Describe, for OpenAPI, a body that may be a table in any of the accepted formats."""
    content: dict[str, Any] = {
        name: {"schema": {"type": "string", "format": "binary"}} for name in MEDIA_TYPES
    }
    content["application/json"] = {"schema": {"type": "array", "items": row_schema}, "example": example}
    return content


def _batch_route(content: dict[str, Any], query: list[dict[str, Any]]) -> dict[str, Any]:
    """Give the options of a route that takes a batch. Its body is streamed, so FastAPI can't describe it."""
    body = {"required": True, "content": content}
    return {
        "status_code": 201,
        "response_model": Receipt,
        "responses": WITH_BODY | {200: {"model": Receipt, "description": "A retry; nothing changed"}},
        "openapi_extra": needs("write") | {"requestBody": body, "parameters": query},
    }


def _inlined(model: type[BaseModel]) -> dict[str, Any]:
    """Give a model's schema without references, since FastAPI knows nothing of a streamed body."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")

    def filled(part: Any) -> Any:
        if isinstance(part, dict) and "$ref" in part:
            return filled(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):
            return {name: filled(value) for name, value in part.items()}
        return list(map(filled, part)) if isinstance(part, list) else part

    return dict(filled(schema))


@router.post("/experiments/{id}/observations", **_batch_route(table_content({"type": "object"}, ROWS), QUERY))
async def post_observations(request: Request, secret: Secret, id: Id, key: Key = None) -> Response:
    """One row a unit, in the format that `Content-Type` names, gzipped if `Content-Encoding` says so."""
    return await receive(request, secret, id, "observations", _params(request), key)


@router.post(
    "/experiments/{id}/summaries", **_batch_route(table_content(_inlined(Summary), SUMMARIES), QUERY)
)
async def post_summaries(request: Request, secret: Secret, id: Id, key: Key = None) -> Response:
    """One row for each variant and metric. The design must state its `feed`."""
    return await receive(request, secret, id, "summaries", _params(request), key)


@router.post(
    "/experiments/{id}/restatements",
    **_batch_route({"application/json": {"schema": _inlined(Restatement)}}, []),
)
async def post_restatement(request: Request, secret: Secret, id: Id, key: Key = None) -> Response:
    """All totals, computed afresh from exposures and events. It is what `alphaledger sync` sends."""
    return await receive(request, secret, id, "restatement", BatchParams(), key)


@router.get("/experiments/{id}/batches", openapi_extra=needs("read"))
def list_batches(service: Context, caller: Reader, id: Id, paging: Pages) -> Page[Batch]:
    """Oldest first."""
    return reading.batch_page(service, caller, id, paging)


@router.post("/experiments/{id}/batches/{batch}/void", responses=WITH_BODY, openapi_extra=needs("admin"))
def void_batch(
    service: Context, caller: Admin, id: Id, batch: Annotated[Serial, Path()], request: Voiding
) -> Experiment:
    """Free the batch's units and key, analyse the rest again, and leave a lasting `voided` flag."""
    return write(service, caller, id, voids.void_batch, batch, request.reason).view


@router.delete("/experiments/{id}/uploads/{upload}", status_code=204, openapi_extra=needs("write"))
def discard_upload(service: Context, caller: Writer, id: Id, upload: Id) -> None:
    """Delete the parts of an upload that was never completed."""
    write(service, caller, id, voids.discard, upload)
