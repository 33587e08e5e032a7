"""Started by a server, which writes its settings to standard input and closes that to end it."""

import logging.config
import os
import pickle
import shutil
import sys
import tempfile
import threading
from pathlib import Path

from alphaledger.api import logs
from alphaledger.service.context import Service
from alphaledger.settings import Settings

NICENESS = 5


def _follow_server(folder: Path) -> None:
    """Each refresh is one transaction, so it can end at any moment."""
    sys.stdin.buffer.read()
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def main() -> None:
    settings: Settings = pickle.load(sys.stdin.buffer)
    logging.config.dictConfig(logs.configuration(settings.log_level))
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    # DuckDB makes the folder if it ever needs one, so that a process which is killed seldom leaves any.
    folder = Path(tempfile.gettempdir(), f"alphaledger-refresher-{os.urandom(8).hex()}")
    os.umask(0o077)
    threading.Thread(target=_follow_server, args=[folder], daemon=True).start()
    from alphaledger.refresher.rounds import Refresher

    Refresher(Service.of(settings), folder).run()


if __name__ == "__main__":
    main()
