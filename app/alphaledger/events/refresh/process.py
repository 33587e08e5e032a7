"""What the refresher's worker process runs, until its server ends it."""

import asyncio
import logging.config
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

from alphaledger import logs
from alphaledger.context import Service
from alphaledger.errors import Unavailable
from alphaledger.events.refresh import store
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.jobs import periodic
from alphaledger.settings import Settings

POLL_SECONDS, REST_SECONDS, LONGEST_REST_SECONDS = 0.05, 1.0, 3.0

log = logging.getLogger(__name__)


class _Pace:
    """Rests between rounds, so that events gather and requests get the processor, unless a caller waits."""

    def __init__(self, service: Service, folder: Path) -> None:
        self._service, self._folder = service, folder
        self._refresher, self._rests_until = Refresher(service, folder), 0.0

    def round_if_due(self) -> None:
        if (started := time.monotonic()) < self._rests_until:
            with self._service.database.read() as connection:
                if not store.any_asked(connection):
                    return
        try:
            self._refresher.round()
        except Unavailable:
            raise
        except Exception:
            # What is held in memory may now be half updated, so the server must start another process.
            log.exception("the refresher failed")
            _end(self._folder)
        ended = time.monotonic()
        self._rests_until = ended + min(max(REST_SECONDS, ended - started), LONGEST_REST_SECONDS)


def serve(settings: Settings) -> None:
    logging.config.dictConfig(logs.configuration(settings.log_level))
    # DuckDB makes the folder if it ever needs one, so that a process which is killed seldom leaves any.
    folder = Path(tempfile.gettempdir(), f"alphaledger-refresher-{os.urandom(8).hex()}")
    os.umask(0o077)
    signal.signal(signal.SIGTERM, lambda *_: _end(folder))
    asyncio.run(_refresh(Service.of(settings), folder))


def _end(folder: Path) -> None:
    """End the process. Each refresh is one transaction, so that is safe at any moment."""
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


async def _refresh(service: Service, folder: Path) -> None:
    job = periodic.Job("refreshing", _Pace(service, folder).round_if_due, POLL_SECONDS)
    async with periodic.running([job], service.stopping):
        await asyncio.Future()
