"""Routes for data: send it, list it, take it back."""

import io
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Request, Response
from pydantic import BaseModel
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from alphaledger.api.dependencies import Admin, Context, Id, Pages, Reader, Secret, Writer, answer, needs
from alphaledger.api.limits import SMALL
from alphaledger.api.problems import GUARDED, WITH_BODY, documented
from alphaledger.errors import Invalid, Unsupported
from alphaledger.schemas.base import Page, Serial
from alphaledger.schemas.data import Batch, Delivery, Receipt, Summary, Voiding
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.explain import checked
from alphaledger.schemas.restatement import Restatement
from alphaledger.service import correction, ingest, reading
from alphaledger.service.access import authenticate
from alphaledger.service.parcel import Kind
from alphaledger.tables.body import Body
from alphaledger.tables.read import MEDIA_TYPES

router = APIRouter(tags=["data"], responses=GUARDED | documented(404))


async def _delivery(request: Request) -> Delivery:
    """FastAPI would inspect the model's fields again on every request, at half the cost of a look."""
    return checked(Delivery, dict(request.query_params))


Where = Annotated[Delivery, Depends(_delivery)]
Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Makes a retry safe: it is 200 and changes nothing",
    ),
]
ROWS = [
    {"unit": "u1", "variant": "control", "purchased": 0, "latency": 212},
    {"unit": "u2", "variant": "one_page", "purchased": 1, "latency": 198},
]
SUMMARIES = [
    {"variant": "control", "metric": "purchased", "n": 1000, "successes": 101},
    {"variant": "one_page", "metric": "purchased", "n": 1000, "successes": 118},
]


def _table(row_schema: dict[str, Any], example: list[dict[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {
        name: {"schema": {"type": "string", "format": "binary"}} for name in MEDIA_TYPES
    }
    content["application/json"] = {"schema": {"type": "array", "items": row_schema}, "example": example}
    parameters = [
        {"name": name, "in": "query", "required": False, "schema": schema}
        | {field: schema[field] for field in schema.keys() & {"description"}}
        for name, schema in Delivery.model_json_schema()["properties"].items()
    ]
    return _posting(content, parameters)


def _posting(content: dict[str, Any], parameters: list[dict[str, Any]]) -> dict[str, Any]:
    body = {"required": True, "content": content}
    return {
        "status_code": 201,
        "response_model": Receipt,
        "responses": WITH_BODY | {200: {"model": Receipt, "description": "A retry; nothing changed"}},
        "openapi_extra": needs("write") | {"parameters": parameters, "requestBody": body},
    }


def _inlined(model: type[BaseModel]) -> dict[str, Any]:
    """Without references, as FastAPI does not collect the models of a body that is read by hand."""
    schema = model.model_json_schema()
    definitions = schema.pop("$defs")

    def filled(part: Any) -> Any:
        if isinstance(part, dict) and "$ref" in part:
            return filled(definitions[part["$ref"].rpartition("/")[2]])
        if isinstance(part, dict):
            return {name: filled(value) for name, value in part.items()}
        return list(map(filled, part)) if isinstance(part, list) else part

    return dict(filled(schema))


async def _receive(
    service: Context,
    secret: str,
    id: str,
    kind: Kind,
    request: Request,
    delivery: Delivery,
    key: str | None,
) -> Response:
    # The ingest checks the token too, but a stranger must not get to fill the memory first.
    if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > SMALL:
        await run_in_threadpool(authenticate, service, secret, "write")
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise Unsupported(f'Content-Encoding "{encoding}" is not read; use gzip or none')
    data = io.BytesIO()
    try:
        # Joining the chunks afterwards would double the memory, and stall every other request meanwhile.
        async for chunk in request.stream():
            data.write(chunk)
    except ClientDisconnect:
        raise Invalid("the body was cut off") from None
    body = Body(data.getvalue(), request.headers.get("content-type", ""), gzipped="gzip" in encoding)
    # The key is a structured-field string, whose quotes are not part of it.
    submission = ingest.Submission(kind, body, delivery, (key or "").strip().strip('"') or None)
    receipt, created = await run_in_threadpool(ingest.post, service, secret, id, submission)
    return answer(receipt, 201 if created else 200)


@router.post("/experiments/{id}/observations", **_table({"type": "object"}, ROWS))
async def post_observations(
    service: Context, secret: Secret, id: Id, request: Request, delivery: Where, key: Key = None
) -> Response:
    """One row a unit, in the format that `Content-Type` names, gzipped if `Content-Encoding` says so."""
    return await _receive(service, secret, id, "observations", request, delivery, key)


@router.post("/experiments/{id}/summaries", **_table(_inlined(Summary), SUMMARIES))
async def post_summaries(
    service: Context, secret: Secret, id: Id, request: Request, delivery: Where, key: Key = None
) -> Response:
    """One row for each variant and metric. The design must state its `feed`."""
    return await _receive(service, secret, id, "summaries", request, delivery, key)


@router.post(
    "/experiments/{id}/restatements", **_posting({"application/json": {"schema": _inlined(Restatement)}}, [])
)
async def post_restatement(
    service: Context, secret: Secret, id: Id, request: Request, key: Key = None
) -> Response:
    """All totals, computed afresh from exposures and events. It is what `alphaledger sync` sends."""
    return await _receive(service, secret, id, "restatement", request, Delivery(), key)


@router.get("/experiments/{id}/batches", openapi_extra=needs("read"))
def list_batches(service: Context, caller: Reader, id: Id, paging: Pages) -> Page[Batch]:
    """Oldest first."""
    return reading.batch_page(service, caller, id, paging)


@router.post("/experiments/{id}/batches/{batch}/void", responses=WITH_BODY, openapi_extra=needs("admin"))
def void_batch(
    service: Context, caller: Admin, id: Id, batch: Annotated[Serial, Path()], request: Voiding
) -> Experiment:
    """Free the batch's units and key, analyse the rest again, and leave a lasting `voided` flag."""
    return correction.void(service, caller, id, batch, request)


@router.delete("/experiments/{id}/uploads/{upload}", status_code=204, openapi_extra=needs("write"))
def discard_upload(service: Context, caller: Writer, id: Id, upload: Id) -> None:
    """Delete the parts of an upload that was never completed."""
    correction.discard_upload(service, caller, id, upload)
