"""Pass events through the write queue. Small requests that wait together share a commit."""

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from alphaledger.api.limits import Intake as BodyIntake
from alphaledger.api.posting import PLAIN_TEXT
from alphaledger.api.queue import WriteQueue
from alphaledger.errors import Refusal
from alphaledger.events.intake import Intake, Offer
from alphaledger.events.log import Added
from alphaledger.service.access import authenticate

SUBJECT = "the log of events"
SMALL_BYTES = 64 * 1024


async def store(request: Request, offer: Offer) -> Added:
    writes: WriteQueue = request.app.state.writes
    events: Intake = request.app.state.events
    body, intake = offer.body, body_intake(request)
    if len(body.data) <= SMALL_BYTES and not body.gzipped and body.media_type.startswith(PLAIN_TEXT):
        return await writes.run_together(SUBJECT, events.take, offer, len(body.data))
    # A few kilobytes may unpack to the limit, so a stranger gets no turn.
    await run_in_threadpool(authenticate, request.app.state.service, offer.secret, "events")
    # The body is parsed before it queues, so that other senders do not wait for that.
    async with intake.turn():
        [parsed] = await run_in_threadpool(events.parse, [offer])
    if isinstance(parsed, Refusal):
        raise parsed
    intake.set_aside(intake.received + parsed.memory, is_first=not writes.is_busy(SUBJECT))
    return await writes.run_together(SUBJECT, events.store, parsed, parsed.memory)


def body_intake(request: Request) -> BodyIntake:
    intake: BodyIntake = request.scope["intake"]
    return intake
