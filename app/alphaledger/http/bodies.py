"""Limit request bodies: each one's size and time, the bytes held at once, and how many are unpacked."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alphaledger.context import Service
from alphaledger.errors import Invalid, Refusal, TooLarge, Unavailable
from alphaledger.http.dependencies import bearer
from alphaledger.jobs.processes import requester
from alphaledger.people.access import Caller, authenticate

# A body up to this size may be read before its token is checked.
SMALL = 256 * 1024
# A body up to this size takes less memory than its connection, and is never refused for lack of it.
TINY = 16 * 1024
BUSY = "the service is busy with other batches; try again shortly"


class BodyLimit:
    """Middleware that gives each request an `IncomingBody`. The limits apply when a route reads it."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self.app, self.service, self.settings = app, service, service.settings
        # Bytes of bodies that are arriving or are yet to be parsed, by whether they are larger than `SMALL`.
        # Each kind has a budget of its own, so that neither can shut the other out.
        self.held = {True: 0, False: 0}
        self.set_aside = 0  # Bytes of parsed bodies that wait in the write queue.
        self.turns = asyncio.Semaphore(self.settings.concurrent_bodies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await self.app(scope, receive, send)
        headers = dict(scope["headers"])
        requester.set(hash(headers.get(b"authorization")))
        declared = int(headers.get(b"content-length", 0))
        intake = scope["intake"] = IncomingBody(
            self, scope, receive, declared, self.settings.max_document_bytes
        )
        try:
            await self.app(scope, intake.receive, send)
        finally:
            intake.release()


@dataclass(slots=True)
class IncomingBody:
    """One body on its way in. A route that takes large bodies increases `limit` before it reads."""

    shared: BodyLimit
    scope: Scope
    source: Receive
    declared: int
    limit: int
    advice: str = ""  # Ends the error for a body past the limit.
    unchecked: int = SMALL  # So much may be read before the token is checked.
    too_slow: type[Refusal] = Invalid  # It is raised for a body that stops arriving.
    received: int = 0
    _is_large: bool = field(default=False, init=False)
    _held: int = field(default=0, init=False)
    _set_aside: int = field(default=0, init=False)
    _caller: Caller | None = field(default=None, init=False)
    _deadline: float | None = field(default=None, init=False)

    async def receive(self) -> Message:
        settings, clock = self.shared.settings, asyncio.get_running_loop().time
        if self._deadline is None:
            await self._admit(self.declared)
            self._deadline = clock() + settings.body_timeout_seconds
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self.source()
        except TimeoutError:
            raise self.too_slow(
                f"the body stopped arriving, or came slower than {settings.least_body_rate:,} bytes a second"
            ) from None
        size = len(message.get("body", b""))
        self.received += size
        await self._admit(self.received)
        # Each byte extends the deadline at the minimum rate, but never past one timeout from now.
        self._deadline = min(
            self._deadline + size / settings.least_body_rate, clock() + settings.body_timeout_seconds
        )
        # Only bytes that have come are counted, so that declaring a size takes nothing from others.
        self._hold(self.received)
        return message

    async def _admit(self, size: int) -> None:
        if size > self.limit:
            raise TooLarge(f"the body is larger than the limit of {self.limit:,} bytes{self.advice}")
        if size > self.unchecked:
            await self.caller()
        if size > SMALL and not self._is_large:
            self._hold(0)
            self._is_large = True
        if size > TINY:
            budget = self.shared.settings.max_buffered_bytes / (1 if self._is_large else 2)
            others = self.shared.held[self._is_large] - self._held
            if others and others + size > budget:
                self.release()
                raise Unavailable(BUSY)

    def _hold(self, size: int) -> None:
        self.shared.held[self._is_large] += size - self._held
        self._held = size

    async def caller(self) -> Caller:
        """Check the token once, for the route's scope, so that no stranger can fill the memory."""
        if self._caller is None:
            secret = await bearer(HTTPConnection(self.scope))
            scope = (self.scope["route"].openapi_extra or {}).get("x-scope", "read")
            self._caller = await run_in_threadpool(authenticate, self.shared.service, secret, scope)
        return self._caller

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for one of the few turns to parse a body."""
        try:
            async with asyncio.timeout(self.shared.settings.body_timeout_seconds):
                await self.shared.turns.acquire()
        except TimeoutError:
            raise Unavailable(BUSY) from None
        try:
            yield
        finally:
            self.shared.turns.release()

    def set_aside(self, size: int, is_first: bool) -> None:
        """Count the body against the budget for those in the write queue, or refuse it if that is spent.

        The first in its experiment's queue may exceed it, so that a locked experiment shuts out no other.
        """
        self.release()
        others, limit = self.shared.set_aside, self.shared.settings.max_buffered_bytes
        if others > limit or (others and not is_first and others + size > limit / 2):
            raise Unavailable(BUSY)
        self.shared.set_aside, self._set_aside = others + size, size

    def release(self) -> None:
        self._hold(0)
        self.shared.set_aside -= self._set_aside
        self._set_aside = 0


class DocumentRequest(Request):
    async def json(self) -> Any:
        """Refuse a document with too many values: three bytes of input can cost kilobytes of error."""
        document, limit = await super().json(), self.app.state.service.settings.max_document_values
        values = [document]
        for value in values:
            if isinstance(value, dict | list):
                values += value.values() if isinstance(value, dict) else value
            if len(values) > limit:
                raise Invalid(f"the body holds more than the limit of {limit:,} values")
        return document
