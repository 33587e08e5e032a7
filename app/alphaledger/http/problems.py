"""Render every error as an RFC 9457 problem document."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from alphaledger.errors import Refusal, TooFrequent, Unavailable, refusal_for
from alphaledger.schemas.base import Problem, explain

MEDIA_TYPE = "application/problem+json"
SCHEMA_REFERENCE = "#/components/schemas/{model}"
SEGMENT_TAG = "segment"
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
EXAMPLES = {
    400: "There was an error parsing the body",
    401: "this token is unknown or was revoked",
    403: 'this needs the scope "write", and the token has "read"',
    404: 'there is no experiment "checkout"',
    409: '"checkout" is finalized, so it takes no more data; to run it again, register a new id',
    412: '"checkout" has changed since you read it; read it again, and decide on that',
    413: "the body is larger than 134,217,728 bytes",
    415: 'Content-Encoding "br" is not read; use gzip or none',
    422: "the table has no header",
    429: 'a token with the scope "events" may send 10,000 events a second',
    503: "the database is not available; try again shortly",
}

log = logging.getLogger(__name__)


def problem_document(error: Refusal) -> dict[str, Any]:
    document = Problem(
        title=HTTPStatus(error.status).phrase,
        status=error.status,
        detail=error.worded_for("http"),
        code=error.code,
        field=error.field,
        row=error.row,
        errors=error.errors,
    )
    return document.model_dump(exclude_none=True)


def _response(error: Refusal, headers: Mapping[str, str] | None, with_message: bool = False) -> Response:
    document = problem_document(error)
    if with_message:
        document["message"] = document["detail"]
    # The gate script reads the document with grep, and expects no space after a colon.
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    # A name quoted from a request may hold half a surrogate pair, which has no UTF-8.
    body = text.encode(errors="replace")
    return Response(body, error.status, headers or HEADERS.get(error.status), MEDIA_TYPE)


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return the response for an error that was not raised as a refusal."""
    return _response(refusal_for(status, detail), headers)


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return these errors as OpenAPI responses."""
    return {
        status: {
            "description": HTTPStatus(status).phrase,
            "content": {
                MEDIA_TYPE: {
                    "schema": {"$ref": SCHEMA_REFERENCE.format(model="Problem")},
                    "example": problem_document(refusal_for(status, EXAMPLES[status])),
                }
            },
        }
        for status in statuses
    }


GUARDED = documented(401, 403, 422, 503)
WITH_BODY = documented(400, 409, 413, 415)


def refusal(request: Request, error: Refusal) -> Response:
    if isinstance(error, Unavailable) and error.__cause__:
        # The driver's first line names hosts and states; values from rows come on later lines.
        cause = str(getattr(error.__cause__, "orig", error.__cause__)).partition("\n")[0]
        log.warning(
            "the database is not available: %s", cause, extra={"request_id": request.scope["request_id"]}
        )
    headers = {"Retry-After": str(error.seconds)} if isinstance(error, TooFrequent) else None
    # RudderStack's Python library retries any refusal that lacks a `code` or a `message`.
    speaks_segment = "route" in request.scope and SEGMENT_TAG in request.scope["route"].tags
    return _response(error, headers, with_message=speaks_segment)


def install(app: FastAPI) -> None:
    @app.exception_handler(Refusal)
    async def refused(request: Request, error: Refusal) -> Response:
        return refusal(request, error)

    @app.exception_handler(HTTPException)
    async def unrouted(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever goes wrong while it reads a body.
        if isinstance(error.__cause__, Refusal):
            return await refused(request, error.__cause__)
        if isinstance(error.__cause__, RecursionError):
            return problem(422, "the body is nested too deeply")
        return problem(error.status_code, error.detail, error.headers)

    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return problem(415, 'send the body as JSON, with "Content-Type: application/json"')
        # A location starts with "body", "query" or "path".
        errors = [
            {**each, "loc": each["loc"][1:] or each["loc"] * (each["type"] != "value_error")}
            for each in error.errors()
        ]
        return refusal(request, explain(errors))

    def openapi_with_problem() -> dict[str, Any]:
        """FastAPI lists only the models of JSON responses, and a problem has a media type of its own."""
        document, schema = FastAPI.openapi(app), Problem.model_json_schema(ref_template=SCHEMA_REFERENCE)
        document["components"]["schemas"] |= schema.pop("$defs") | {"Problem": schema}
        return document

    app.openapi = openapi_with_problem  # type: ignore[method-assign]
