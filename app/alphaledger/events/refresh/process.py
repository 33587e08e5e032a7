"""What the refresher's worker process runs, until its server ends it."""

import asyncio
import logging.config
import os
import shutil
import sys
import time
from math import inf
from pathlib import Path

import duckdb

from alphaledger import logs
from alphaledger.context import Service
from alphaledger.errors import Unavailable
from alphaledger.events.refresh import store
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.jobs import periodic
from alphaledger.settings import Settings

POLL_SECONDS, REST_SECONDS, ROUND_SECONDS = 0.25, 1.0, 3.0
# A quick job gives up the interpreter lock at every query, and must get it back at once from a slow one.
SWITCH_SECONDS, SWITCH_SECONDS_BESIDE_SLOW_JOBS = 1e-3, 2e-5

log = logging.getLogger(__name__)


class _Pace:
    """Rests between rounds, so that events gather and requests get the processor, unless a caller waits."""

    def __init__(self, service: Service, folder: Path) -> None:
        self._service, self._folder = service, folder
        self._refresher: Refresher | None = None
        self._rests_since = -inf
        self._position: int | None = None

    def round_if_due(self) -> bool:
        os.utime(self._folder)  # If it has been deleted, the supervisor starts another process.
        with self._service.database.read() as connection:
            position, is_asked = store.pulse(connection)
        # Without new rows, a round only has to renew the lease, confirm results and notice changed designs.
        idle = min(ROUND_SECONDS, self._service.settings.refresh_lag_seconds / 4)
        rest = idle if position == self._position else min(REST_SECONDS, idle)
        if time.monotonic() < self._rests_since + rest and not is_asked:
            return False
        try:
            self._refresher = self._refresher or Refresher(self._service, self._folder)
            is_busy = self._refresher.round(ROUND_SECONDS)
        except Unavailable:
            raise
        except Exception as error:
            log.exception("the refresher failed")
            # Memory may be half updated, so another process must start. Other errors may lie in the files.
            if not isinstance(error, duckdb.OutOfMemoryException | TimeoutError):
                for files in self._folder.glob("*/"):
                    shutil.rmtree(files, ignore_errors=True)
            os._exit(1)
        sys.setswitchinterval(
            SWITCH_SECONDS_BESIDE_SLOW_JOBS if self._refresher.has_slow_jobs else SWITCH_SECONDS
        )
        self._position, self._rests_since = position, -inf if is_busy else time.monotonic()
        return is_busy


def serve(settings: Settings, folder: Path) -> None:
    """Every change is a transaction, so the process may be ended at any moment."""
    logging.config.dictConfig(logs.configuration(settings.log_level))
    asyncio.run(_refresh(Service.of(settings), folder))


async def _refresh(service: Service, folder: Path) -> None:
    job = periodic.Job("refreshing", _Pace(service, folder).round_if_due, POLL_SECONDS, POLL_SECONDS / 4)
    async with periodic.running([job], service.stopping):
        await asyncio.Future()
