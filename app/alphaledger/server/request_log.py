"""Give every request an id, a line in the log and a place in the metrics."""

import itertools
import logging
import re
import secrets
import sys
import time
from contextlib import suppress
from http import HTTPMethod
from json.encoder import encode_basestring_ascii
from typing import Any

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from alphaledger.http.problems import problem

METHODS = frozenset(method.value for method in HTTPMethod)
VALID_REQUEST_ID = re.compile(rb"[A-Za-z0-9._:-]{1,128}")

log = logging.getLogger("alphaledger.requests")


class RequestLog:
    def __init__(self, app: ASGIApp, durations: Histogram) -> None:
        self.app, self._durations = app, durations
        self._ids = map(f"{secrets.token_hex(6)}-{{}}".format, itertools.count(1))
        self._series: dict[tuple[str, str, int], Any] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 0
        given = dict(scope["headers"]).get(b"x-request-id")
        id = scope["request_id"] = (
            given.decode() if given and VALID_REQUEST_ID.fullmatch(given) else next(self._ids)
        )

        def send_with_id(message: Message) -> Any:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", id.encode())]
            return send(message)

        try:
            await self.app(scope, receive, send_with_id)
        except Exception:
            log.exception("the request failed", extra={"request_id": id})
            if not status:
                detail = f"the service failed; the cause is in its log, under the request id {id}"
                await problem(500, detail)(scope, receive, send_with_id)
        finally:
            self._record(scope, status or 500, time.perf_counter() - started)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Route templates are logged, since they are few, and a path may hold a token pasted by mistake.
        route = scope["route"].path if "route" in scope else "unmatched"
        key = (scope["method"] if scope["method"] in METHODS else "OTHER"), route, status
        if key not in self._series:
            self._series[key] = self._durations.labels(*key)
        self._series[key].observe(seconds)
        if log.isEnabledFor(logging.WARNING if status >= 500 else logging.INFO):
            is_known = route.startswith("/experiments/{id}") and status not in (401, 403, 404, 405)
            experiment = encode_basestring_ascii(scope["path_params"]["id"][:128]) if is_known else "null"
            # Through `logging`, this line would cost several times as much as the rest of the class.
            with suppress(OSError):
                sys.stderr.write(
                    f'{{"time":{time.time():.3f},"level":"{"warning" if status >= 500 else "info"}",'
                    f'"logger":"alphaledger.requests","message":"request","request_id":"{scope["request_id"]}",'
                    f'"method":"{key[0]}","route":"{route}","experiment":{experiment},'
                    f'"status":{status},"seconds":{seconds:.6f}}}\n'
                )
