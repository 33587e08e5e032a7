"""Take in a batch over HTTP: read its body, and pass it through the experiment's write queue."""

import io
from dataclasses import dataclass, replace
from functools import partial

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from alphaledger.context import Service
from alphaledger.errors import Invalid, Refusal, Unsupported
from alphaledger.experiments import records
from alphaledger.experiments.store import rows
from alphaledger.http.bodies import SMALL, IncomingBody
from alphaledger.http.dependencies import answer
from alphaledger.http.queue import WriteQueue
from alphaledger.http.writes import bare_key
from alphaledger.ingest import service as batch_service
from alphaledger.ingest.preparation import Prepared, Submission
from alphaledger.ingest.service import Outcome, Stored
from alphaledger.ingest.store import Kind
from alphaledger.people.access import Caller, authenticate
from alphaledger.schemas.data import BatchParams
from alphaledger.tables.body import Body

PLAIN_TEXT = "text/", "application/json", "application/x-ndjson"


async def receive(
    request: Request, secret: str, id: str, kind: Kind, params: BatchParams, key: str | None
) -> Response:
    """Store the batch in the request's body, and answer with its receipt."""
    service: Service = request.app.state.service
    writes: WriteQueue = request.app.state.writes
    intake: IncomingBody = request.scope["intake"]
    intake.limit = service.settings.max_body_bytes
    intake.advice = "; send it in parts, with ?upload=ID&more=true"
    body = await read_body(request)
    submission = Submission(kind, body, params, bare_key(key))
    # A few kilobytes of gzip, Parquet or Arrow may unpack to the limit, so only plain text counts as small.
    if len(body.data) <= SMALL and not body.gzipped and body.media_type.startswith(PLAIN_TEXT):
        stored = await writes.run_together(
            rows.subject(id), _SmallBatches(service, id), (secret, submission), len(body.data)
        )
    else:
        stored = await _store_large(service, writes, intake, id, submission)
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


@dataclass(frozen=True)
class _SmallBatches:
    """Stores the small batches that have waited together for one experiment, each sent with its token."""

    service: Service
    id: str

    def __call__(self, sent: list[tuple[str, Submission]]) -> list[Outcome]:
        callers = {secret: self._caller(secret) for secret in {secret for secret, _ in sent}}
        allowed = [
            replace(submission, sender=sender)
            for secret, submission in sent
            if isinstance(sender := callers[secret], Caller)
        ]
        outcomes = list[Outcome]()
        if caller := next((each for each in callers.values() if isinstance(each, Caller)), None):
            parsed = batch_service.parse(self.service, caller, self.id, allowed)
            outcomes = batch_service.store(self.service, caller, self.id, parsed)
        return [
            refusal if isinstance(refusal := callers[secret], Refusal) else outcomes.pop(0)
            for secret, _ in sent
        ]

    def _caller(self, secret: str) -> Caller | Refusal:
        """Check that the token may write to this experiment."""
        try:
            caller = authenticate(self.service, secret, "write")
            if caller.ledgers is not None:
                with self.service.database.read() as connection:
                    records.head(connection, caller, self.id)
        except Refusal as refusal:
            return refusal
        return caller


async def _store_large(
    service: Service, writes: WriteQueue, intake: IncomingBody, id: str, submission: Submission
) -> Stored:
    """Parse the body before it queues, so that the experiment's other writers do not wait for that."""
    caller = await intake.caller()
    async with intake.turn():
        (outcome,) = await run_in_threadpool(batch_service.parse, service, caller, id, [submission])
    if isinstance(outcome, Prepared):
        subject = rows.subject(id)
        intake.set_aside(intake.received + outcome.memory, is_first=not writes.is_busy(subject))
        (outcome,) = await writes.run(subject, partial(batch_service.store, service, caller, id, [outcome]))
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
