"""Take in events over HTTP. Small requests queue, and those that wait together share a commit."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Request, Response
from starlette.concurrency import run_in_threadpool

from alphaledger.api.limits import Intake as BodyIntake
from alphaledger.api.posting import PLAIN_TEXT
from alphaledger.api.routes import Route
from alphaledger.errors import Refusal
from alphaledger.events.intake import Intake, Offer
from alphaledger.events.log import Added
from alphaledger.service.access import authenticate
from alphaledger.service.context import Service

QUEUED_BYTES = 64 * 1024
LARGEST_GROUP, GROUP_BYTES = 256, 2**19
_Waiter = tuple[Offer, asyncio.Future[Added]]


class SendingRoute(Route):
    """For an endpoint that takes the request alone. FastAPI's dependencies would add a tenth to an event."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        checked, endpoint = super().get_route_handler(), self.endpoint

        async def handle(request: Request) -> Response:
            response: Response = await (checked if request.scope["query_string"] else endpoint)(request)
            return response

        return handle


class EventQueue:
    def __init__(self, service: Service) -> None:
        self.intake = Intake(service)
        self._waiting = deque[_Waiter]()
        self._thread = ThreadPoolExecutor(1, "events")  # Of its own, so that no chore keeps events waiting.
        self._draining: asyncio.Task[None] | None = None

    async def store(self, offer: Offer) -> Added:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[Added] = loop.create_future()
        self._waiting.append((offer, outcome))
        self._draining = self._draining or loop.create_task(self._drain())
        return await outcome

    async def _drain(self) -> None:
        try:
            while self._waiting:
                group, size = list[_Waiter](), 0
                while self._waiting and len(group) < LARGEST_GROUP and size < GROUP_BYTES:
                    group.append(self._waiting.popleft())
                    size += len(group[-1][0].body.data)
                await self._answer(group)
        finally:
            self._draining = None

    async def _answer(self, group: list[_Waiter]) -> None:
        outcomes: list[Added | Exception]
        try:
            outcomes = list(
                await asyncio.wrap_future(
                    self._thread.submit(self.intake.take, [offer for offer, _ in group])
                )
            )
        except Exception as error:
            if isinstance(error, Refusal):  # Those behind it would wait as long again for the same database.
                group += [self._waiting.popleft() for _ in range(len(self._waiting))]
            outcomes = [error] * len(group)
        for (_, future), outcome in zip(group, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)


async def store(request: Request, offer: Offer) -> Added:
    queue: EventQueue = request.app.state.event_queue
    body, intake = offer.body, body_intake(request)
    if len(body.data) <= QUEUED_BYTES and not body.gzipped and body.media_type.startswith(PLAIN_TEXT):
        return await queue.store(offer)
    # A few kilobytes may unpack to the limit, so a stranger gets no turn.
    await run_in_threadpool(authenticate, request.app.state.service, offer.secret, "events")
    async with intake.turn():
        [outcome] = await run_in_threadpool(queue.intake.take, [offer])
    if isinstance(outcome, Refusal):
        raise outcome
    return outcome


def body_intake(request: Request) -> BodyIntake:
    intake: BodyIntake = request.scope["intake"]
    return intake
