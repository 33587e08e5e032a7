"""Take in a batch over HTTP.

The request is read by hand: for a batch of ten rows, FastAPI's parameters and dependencies would cost
more than all the rest.
"""

import io
from contextlib import nullcontext
from functools import lru_cache, partial

from fastapi import Request, Response
from pydantic import BaseModel, Field
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect

from alphaledger.api.dependencies import answer, bearer
from alphaledger.api.limits import SMALL, Intake
from alphaledger.api.waiting import in_thread, until_unlocked
from alphaledger.api.writes import KEY_HEADER, KeyText, bare_key
from alphaledger.errors import Invalid, Unsupported
from alphaledger.schemas.base import Identifier
from alphaledger.schemas.data import Delivery
from alphaledger.schemas.explain import checked
from alphaledger.service.context import Service
from alphaledger.service.groups import Member
from alphaledger.service.ingest import Ingest, Stored
from alphaledger.service.preparation import Submission
from alphaledger.store.batches import Kind
from alphaledger.store.locks import Locked
from alphaledger.tables.body import Body

PLAIN_TEXT = "text/", "application/json", "application/x-ndjson"


class Addressed(BaseModel):
    id: Identifier
    key: KeyText | None = Field(None, alias=KEY_HEADER)


@lru_cache(maxsize=256)
def _delivery(query: bytes) -> Delivery:
    return checked(Delivery, dict(QueryParams(query)))


async def receive(request: Request, kind: Kind) -> Response:
    service: Service = request.app.state.service
    intake: Intake = request.scope["intake"]
    secret = await bearer(request)
    to = checked(Addressed, request.path_params | {KEY_HEADER: request.headers.get(KEY_HEADER)})
    delivery = _delivery(request.scope["query_string"])
    intake.limit, intake.advice = (
        service.settings.max_body_bytes,
        "; send it in parts, with ?upload=ID&more=true",
    )
    body = await read_body(request)
    submission = Submission(kind, body, delivery, bare_key(to.key))
    # A few kilobytes of gzip, Parquet or Arrow may unpack to the limit.
    if len(body.data) <= SMALL and not body.gzipped and body.media_type.startswith(PLAIN_TEXT):
        stored: Stored = await request.app.state.small_batches.store(to.id, Member(secret, submission))
    else:
        ingest = await in_thread(partial(Ingest.by_token, service, secret, to.id, [submission]))
        stored = await until_unlocked(service.database, partial(_store_large, intake, ingest))
    batch = stored.batch
    receipt = (
        f'{{"batch":{batch.number},"rows":{batch.rows},"skipped":{batch.skipped},"experiment":{stored.view}}}'
    )
    return answer(receipt, 201 if stored.new else 200)


async def read_body(request: Request) -> Body:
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
    return Body(data.getvalue(), request.headers.get("content-type", ""), gzipped="gzip" in encoding)


async def _store_large(intake: Intake, ingest: Ingest) -> Stored:
    """It needs a turn only to be unpacked, not while it waits for a lock."""
    try:
        async with nullcontext() if ingest.prepared else intake.turn():
            return (await in_thread(ingest.store))[0]
    except Locked:
        intake.set_aside(intake.received + (ingest.prepared.memory if ingest.prepared else 0))
        raise
