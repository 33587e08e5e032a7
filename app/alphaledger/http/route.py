"""The rules that all routes of the API share. A router takes them with `route_class=Route`."""

import inspect
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.dependencies.utils import get_flat_params
from fastapi.params import Header, Path
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.concurrency import run_in_threadpool

from alphaledger.errors import Invalid
from alphaledger.http.bodies import DocumentRequest
from alphaledger.http.dependencies import bearer
from alphaledger.http.problems import documented
from alphaledger.http.writes import as_write
from alphaledger.people import ownership
from alphaledger.people.access import PERSONAL_PREFIX
from alphaledger.tables.columns import quoted


class Route(APIRoute):
    """A route that refuses unknown or repeated query parameters, and documents with too many values.

    A plain function that stores something is run `as_write`. One that is `async` reads its body itself, and
    so handles its own idempotency, queueing and audit. Either way, a person who changes an experiment is
    first checked against its owners. `needs` declares the exceptions.
    """

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        extra, status = options.get("openapi_extra") or {}, options.get("status_code") or 200
        responses = options["responses"] = documented(422) | (options.get("responses") or {})
        changes = "GET" not in options["methods"] and extra.get("x-scope") in ("write", "admin")
        self.owners_only = (
            changes and path.startswith("/experiments/{id}") and extra.get("x-owners-only", True)
        )
        if extra.get("x-stores", changes) and not inspect.iscoroutinefunction(endpoint):
            model = options.get("response_model") or inspect.signature(endpoint).return_annotation
            if status == 201:
                responses.setdefault(200, {"model": model, "description": "A retry; nothing changed"})
            endpoint = as_write(endpoint, status)
        super().__init__(path, endpoint, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, parameters = super().get_route_handler(), self._query_parameters()

        async def checked(request: Request) -> Response:
            if request.scope["query_string"]:
                _check_query(request, parameters)
            if self.owners_only:
                await _check_owner(request)
            return await handle(
                DocumentRequest(request.scope, request.receive) if self.body_field else request
            )

        return checked

    def _query_parameters(self) -> dict[str, bool]:
        """Map each query parameter to whether it may be repeated."""
        schemas = {
            field.alias: TypeAdapter[Any](field.field_info.annotation or Any).json_schema()
            for field in get_flat_params(self.dependant)
            if not isinstance(field.field_info, Path | Header)
        }
        by_hand = (self.openapi_extra or {}).get("parameters", ())
        schemas |= {each["name"]: each["schema"] for each in by_hand if each["in"] == "query"}
        return {
            name: any(kind.get("type") == "array" for kind in schema.get("anyOf", [schema]))
            for name, schema in schemas.items()
        }


async def _check_owner(request: Request) -> None:
    secret = await bearer(request)
    if secret.startswith(PERSONAL_PREFIX):
        await run_in_threadpool(
            ownership.require, request.app.state.service, secret, request.path_params["id"]
        )


def _check_query(request: Request, parameters: dict[str, bool]) -> None:
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in parameters:
            raise Invalid(
                f"unknown query parameter {quoted(name)}; this route takes {', '.join(parameters) or 'none'}"
            )
        if count > 1 and not parameters[name]:
            raise Invalid(f"the query parameter {quoted(name)} is given {count} times, and takes one value")
