"""`alphaledger demo`: a throwaway server with a simulated company."""

import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Annotated

import typer

from alphaledger.cli.output import Json, emit

LOOPBACK = "127.0.0.1"


def _listening(port: int) -> socket.socket:
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    try:
        listener.bind((LOOPBACK, port))
    except OSError:
        listener.bind((LOOPBACK, 0))
    listener.listen()
    return listener


def _on_stop(handler: Callable[[int, FrameType | None], object]) -> None:
    """Being killed, or losing the terminal, must delete the data as Ctrl+C does. Windows has no SIGHUP."""
    for name in {"SIGINT", "SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), handler)


def _invitation(access: dict[str, str]) -> str:
    return (
        "A simulated company is ready. Open its dashboard:\n\n"
        f"  {access['link']}\n\n"
        "Buy something in its shop, and watch your own exposure and order arrive:\n\n"
        f"  {access['shop']}\n\n"
        "Or use the command line, in another terminal:\n\n"
        f"  export ALPHALEDGER_URL={access['url']} ALPHALEDGER_TOKEN={access['token']}\n"
        "  alphaledger list\n\n"
        "Ctrl+C stops the demo and deletes its data."
    )


def demo(
    port: Annotated[int, typer.Option(min=0, max=65535, help="If it is taken, a free one is used.")] = 8000,
    as_json: Json = False,
) -> None:
    """Run a throwaway server with a simulated company, and print a link to its dashboard."""
    import uvicorn

    from alphaledger.cli.demo.shop import open_shop
    from alphaledger.cli.demo.simulation import Simulation
    from alphaledger.events.refresh.supervision import folder_of
    from alphaledger.server.app import create_app
    from alphaledger.server.startup import start
    from alphaledger.settings import Settings

    _on_stop(signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="alphaledger-demo-") as folder,
        _listening(port) as listener,
    ):
        # The environment is ignored, since it may name a real database and a real admin token.
        app = create_app(Settings.model_construct(database_url=f"sqlite:///{folder}/demo.db"))
        app.state.simulated = True
        token = start(app.state.service) or ""
        simulation, stopping = Simulation(app.state.service), threading.Event()
        simulation.play_history()
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        access = {"url": url, "token": token, "link": f"{url}/#token={token}", "shop": f"{url}/shop"}
        app.include_router(open_shop(app.state.service, url))
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        # From here no signal raises: the event loop could swallow the exception, and run on.
        _on_stop(server.handle_exit)
        traffic = threading.Thread(target=simulation.run_live, args=[stopping])
        traffic.start()
        try:
            emit(access, as_json, lambda: _invitation(access))
            sys.stdout.flush()
            server.run([listener])
        finally:
            stopping.set()
            traffic.join()
            app.state.service.database.close()
            shutil.rmtree(folder_of(app.state.service.settings))  # The refresher keeps it for a restart.
