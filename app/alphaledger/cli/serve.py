"""`alphaledger serve`: migrate the database, and run the service."""

import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from alphaledger.errors import Conflict, Invalid, Unavailable

if TYPE_CHECKING:
    from fastapi import FastAPI

    from alphaledger.context import Service

# Longer than load balancers keep a connection idle (often 60 seconds), so that they close it first.
KEEP_ALIVE_SECONDS = 75
# A worker that does not answer its parent for this long is replaced. A busy one can take a while.
WORKER_SECONDS = 60


def local_service(existing: bool = False) -> "Service":
    """Open the database that the environment names. If `existing`, it must be migrated already."""
    from pydantic import ValidationError

    from alphaledger.context import Service
    from alphaledger.db.migrate import require_current
    from alphaledger.schemas.base import explain
    from alphaledger.settings import Settings

    try:
        # A migration, or waiting for another replica's, may take far longer than a request.
        service = Service.of(Settings().model_copy(update={"database_timeout_seconds": 0}))
        if existing:
            require_current(service.database)
        with service.database.read():
            return service
    except ValidationError as error:
        raise Invalid(f"an ALPHALEDGER_ setting is wrong: {explain(error.errors())}") from None
    except Unavailable as error:
        cause = " ".join(str(getattr(error.__cause__, "orig", error.__cause__ or error)).split())
        raise Unavailable(f"can't open the database that DATABASE_URL names: {cause}") from None


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # "::" means every address, those of IPv4 too.
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise Conflict(f"can't listen on {host} port {port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def worker() -> "FastAPI":
    """Build one process's application. The process stops if its parent is killed, and frees the port."""
    from alphaledger.server.app import create_app

    if parent := multiprocessing.parent_process():

        def follow() -> None:
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

        threading.Thread(target=follow, daemon=True).start()
    app = create_app()
    # A full collection walks every object of the libraries while all requests wait,
    # and one wide view makes tens of thousands of objects.
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)
    # Beside a busy thread, a gate waits this long for the interpreter after each of its reads and writes.
    sys.setswitchinterval(0.0005)
    return app


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8000,
    workers: Annotated[int, typer.Option(min=1, help="Processes; about one for each core.")] = 1,
) -> None:
    """Migrate the database that DATABASE_URL names (default: ./alphaledger.db), and run the service."""
    from alphaledger.server.starting import require_temporary_folder

    require_temporary_folder()
    # The port comes first: a start that can't serve must not migrate, or replace the admin token.
    with _listen(host, port) as listener:
        _serve(listener, workers)


def _serve(listener: socket.socket, workers: int) -> None:
    import logging.config

    import uvicorn
    from uvicorn.supervisors import Multiprocess

    from alphaledger import logs
    from alphaledger.server.starting import answering_probes
    from alphaledger.server.startup import start

    service = local_service()
    logging.config.dictConfig(logs.configuration("warning"))
    # A container's first process ignores any signal that it has no handler for. The migration is rolled back.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with answering_probes(listener):
        token = start(service)
    if token:
        print(f"Admin token (shown this once): {token}", flush=True)
    service.database.close()
    config = uvicorn.Config(
        f"{__name__}:worker",
        factory=True,
        workers=workers,
        ws="none",
        access_log=False,
        log_config=logs.configuration(service.settings.log_level),
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=service.settings.shutdown_seconds,
        timeout_worker_healthcheck=WORKER_SECONDS,
    )
    host, port = listener.getsockname()[:2]
    logging.getLogger(__name__).info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    if workers == 1:
        server = uvicorn.Server(config)
        # Uvicorn raises the signal again once it has stopped, so a clean stop would look like a crash.
        signal.signal(signal.SIGTERM, server.handle_exit)
        return server.run([listener])

    class Supervisor(Multiprocess):
        def terminate_all(self) -> None:
            # While any process holds the port open, new connections are queued there and never answered.
            listener.close()
            super().terminate_all()

    with tempfile.TemporaryDirectory(prefix="alphaledger-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        Supervisor(config, [listener]).run()
