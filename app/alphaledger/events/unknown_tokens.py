"""List among the refusals the events that came without a valid token, as after one was revoked."""

import time
from collections import Counter
from contextlib import suppress

from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool

from alphaledger.context import Service, now
from alphaledger.errors import Unauthenticated, Unavailable
from alphaledger.events import refusal_store
from alphaledger.http.problems import refusal

# Anybody can cause these, so a worker stores them at most this often. The next write has those in between.
SECONDS_BETWEEN_WRITES = 10
REASON = "the token is missing, unknown, expired or revoked; give the sender a valid one"


def install(app: FastAPI) -> None:
    unsaved, next_write = Counter[str](), 0.0

    @app.exception_handler(Unauthenticated)
    async def refused(request: Request, error: Unauthenticated) -> Response:
        nonlocal unsaved, next_write
        route = request.scope["route"]
        if request.method == "POST" and (route.openapi_extra or {}).get("x-scope") == "events":
            unsaved[f"{route.path}: {REASON}"] += 1
            if time.monotonic() >= next_write:
                reasons, unsaved, next_write = unsaved, Counter(), time.monotonic() + SECONDS_BETWEEN_WRITES
                await run_in_threadpool(_store, app.state.service, reasons)
        return refusal(request, error)


def _store(service: Service, reasons: Counter[str]) -> None:
    with suppress(Unavailable), service.database.write() as connection:
        refusal_store.add(connection, reasons, now())
