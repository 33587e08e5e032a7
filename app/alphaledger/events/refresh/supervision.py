"""Keep one refresher alive among all the processes on a database, while there is anything to refresh.

It is a process of its own, since its work would hold Python's interpreter lock against every request.
The lease only saves work: results stay right with two refreshers, and the gate waits with none.
"""

import logging
import secrets
import time
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from functools import partial
from importlib import import_module

from alphaledger.context import Service, now
from alphaledger.errors import Unavailable
from alphaledger.events.refresh import store
from alphaledger.jobs.processes import Worker
from alphaledger.settings import Settings

LEASE, LEASE_TIME = "refresher", timedelta(seconds=10)
CHECK_SECONDS, RENEW_SECONDS = 0.5, 2.5
RESTART_SECONDS = 3
NICENESS = 5

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service, self._name = service, secrets.token_hex(8)
        self._worker: Worker | None = None
        self._serving = Future[None]()
        self._next_check = 0.0

    def check(self) -> None:
        """Take or renew the lease, and run a refresher for as long as this process holds it."""
        if self._worker and self._serving.done():
            log.error("the refresher has ended", exc_info=self._serving.exception())
            self._next_check = time.monotonic() + RESTART_SECONDS
            self.stop()
        if time.monotonic() < self._next_check or not self._service.settings.refresh_events:
            return
        if not self._take_lease():
            return self.stop()
        self._next_check = time.monotonic() + RENEW_SECONDS
        if self._worker is None:
            self._worker = Worker("refresher", NICENESS, logs=True)
            self._serving = self._worker.submit(partial(_serve, self._service.settings))

    def _take_lease(self) -> bool:
        with self._service.database.read() as connection:
            is_taken = store.lease_is_taken(connection, LEASE, self._name, now())
            if is_taken or not store.any_followed(connection):
                return False
        with self._service.database.write() as connection:
            return store.take_lease(connection, LEASE, self._name, now(), now() + LEASE_TIME)

    def stop(self) -> None:
        if self._worker is None:
            return
        self._worker.stop()
        self._worker = None
        with suppress(Unavailable), self._service.database.write() as connection:
            store.take_lease(connection, LEASE, self._name, now(), now())


def _serve(settings: Settings) -> None:
    """Only the worker imports the refresher, whose libraries the server does not need."""
    import_module("alphaledger.events.refresh.process").serve(settings)
