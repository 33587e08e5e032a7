"""Queue the requests that change something, honour their `Idempotency-Key`, and audit them."""

import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Header, Request, Response
from pydantic import BaseModel, Field

from alphaledger.audit import trail
from alphaledger.context import Service
from alphaledger.experiments.store import rows
from alphaledger.http.dependencies import answer, bearer
from alphaledger.http.idempotency import Answer, KeyedWrite, once
from alphaledger.http.queue import WriteQueue
from alphaledger.ledgers import store as ledger_store

NAMED_SUBJECTS = "experiments", "ledgers", "library", "tokens", "webhooks"
KEY_HEADER = "Idempotency-Key"
KEY_MEANING = "Makes a retry safe: it changes nothing, and is 200 where the first answer was 201"
KeyText = Annotated[str, Field(max_length=255)]
Key = Annotated[KeyText | None, Header(alias=KEY_HEADER, description=KEY_MEANING)]
IfMatch = Annotated[str, Header(description="An ETag; 412 if what the request rests on has changed since")]


async def _queue(request: Request) -> WriteQueue:
    queue: WriteQueue = request.app.state.writes
    return queue


Writes = Annotated[WriteQueue, Depends(_queue)]


def bare_key(header: str | None) -> str | None:
    """Strip the quotes that the header has as an RFC 8941 string."""
    return (header or "").strip().strip('"') or None


def etags(if_match: str) -> list[str]:
    """Read an `If-Match` header. Weak tags count, since a proxy that compresses weakens them."""
    tags = [tag.strip().removeprefix("W/").strip('"') for tag in if_match.split(",")]
    return [] if if_match.strip() in ("", "*") else tags


def as_write(endpoint: Callable[..., BaseModel | Response | None], status: int) -> Callable[..., Any]:
    """Run `endpoint` in its subject's queue, and only once for each `Idempotency-Key`.

    It runs in one transaction, which can't commit without an entry in the audit trail.
    """

    async def write(
        whole_request: Request, writes: Writes, idempotency_key: Key = None, **arguments: Any
    ) -> Response:
        service: Service = whole_request.app.state.service
        key = bare_key(idempotency_key)
        keyed = await _keyed(whole_request, key) if key else None

        def carry_out() -> Answer:
            with trail.ensured(service.database, arguments["caller"], *_for_the_trail(whole_request)):
                result = endpoint(**arguments)
            if not isinstance(result, Response):
                result = Response(status_code=status) if result is None else answer(result, status)
            return Answer(result.status_code, dict(result.headers), bytes(result.body))

        def attempt() -> Response:
            given, new = once(service, keyed, carry_out) if keyed else (carry_out(), True)
            if new:
                return Response(given.body, given.status, given.headers)
            headers = given.headers | {"Idempotent-Replayed": "true"}
            return Response(given.body, 200 if given.status == 201 else given.status, headers)

        response = await writes.run(_subject(whole_request, arguments), attempt, is_edit=True)
        whole_request.app.state.payloads.expire()
        return response

    # FastAPI reads what to pass, and what to document, from the signature.
    own, added = inspect.signature(endpoint), list(inspect.signature(write).parameters.values())[:-1]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.parameters.values(), *added)]
    write.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    write.__name__, write.__doc__ = endpoint.__name__, endpoint.__doc__
    return write


def _subject(request: Request, arguments: dict[str, Any]) -> str:
    """Name what the request is most likely to wait for."""
    path: str = request.scope["route"].path_format
    if path.startswith("/experiments/{id}"):
        return rows.subject(arguments["id"])
    if path.startswith("/ledgers/{name}"):
        return ledger_store.subject(arguments["name"])
    if design := arguments.get("design"):
        return ledger_store.subject(design.ledger) if design.ledger else rows.subject(design.id)
    return "/".join(path.split("/")[:2])


def _for_the_trail(request: Request) -> tuple[str, str]:
    """Name the request's subject and its route. Other parts of its path may hold a unit's id."""
    path: str = request.scope["route"].path_format
    kind, *rest = path.split("/")[1:]
    name = rest[0].format_map(request.path_params) if rest and kind in NAMED_SUBJECTS else None
    return f"{kind}/{name}" if name else kind, f"{request.method} {path}"


async def _keyed(request: Request, key: str) -> KeyedWrite:
    body = b"" if request.method == "DELETE" else await request.body()
    # A retry may write the same document with its fields in another order.
    with suppress(ValueError, RecursionError):
        body = json.dumps(json.loads(body), sort_keys=True).encode()
    content = json.dumps(sorted(request.query_params.multi_items())).encode() + body
    route = request.scope["route"].path_format.format_map(request.path_params)
    return KeyedWrite(
        await bearer(request), f"{request.method} {route}", key, hashlib.sha256(content).hexdigest()
    )
