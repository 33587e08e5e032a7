"""Check what a start needs, and answer health probes while it migrates the database."""

import logging
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from alphaledger.errors import Unavailable
from alphaledger.http.problems import problem

# Requests that come during a shorter start wait on the port, and are then served.
QUIET_SECONDS = 3
MIGRATING = "the service is migrating its database, or waiting for another replica to do so"

log = logging.getLogger(__name__)


def require_temporary_folder() -> None:
    try:
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(b"test")
    except OSError:
        raise Unavailable(
            "there is no writable temporary folder, which the service needs for large files, refreshes"
            " and metrics; mount one with free space at /tmp, or name one in TMPDIR"
        ) from None


async def _not_ready(scope: Scope, receive: Receive, send: Send) -> None:
    is_liveness = scope["path"] == "/healthz"
    response = JSONResponse({"status": "ok"}) if is_liveness else problem(503, MIGRATING)
    await response(scope, receive, send)


@contextmanager
def answering_probes(listener: socket.socket) -> Iterator[None]:
    """During the block, answer `/healthz` with 200 and everything else with 503."""
    config = uvicorn.Config(_not_ready, lifespan="off", ws="none", access_log=False, log_config=None)
    server = uvicorn.Server(config)

    def run() -> None:
        log.warning(MIGRATING)
        server.run([listener.dup()])  # The server closes the socket that it is given.

    thread = threading.Timer(QUIET_SECONDS, run)
    thread.start()
    try:
        yield
    finally:
        thread.cancel()
        server.should_exit = True
        thread.join()
