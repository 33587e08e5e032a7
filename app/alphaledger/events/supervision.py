"""Keep one refresher alive among all the processes on a database, while there is anything to refresh.

It is a process of its own, since its work would hold Python's interpreter lock against every request.
The lease only saves work: results stay right with two refreshers, and the gate waits with none.
"""

import asyncio
import logging
import pickle
import secrets
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta

from alphaledger.errors import Unavailable
from alphaledger.service.context import Service, now
from alphaledger.store import refreshes

LEASE, LEASE_TIME = "refresher", timedelta(seconds=10)
CHECK_SECONDS, RENEW_SECONDS = 0.5, 2.5
RESTART_SECONDS = 3

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service, self._name = service, secrets.token_hex(8)
        self._process: subprocess.Popen[bytes] | None = None
        self._next_check = 0.0

    def check(self) -> None:
        if self._process and self._process.poll() is not None:
            log.error("the refresher ended with the status %d", self._process.returncode)
            self._next_check = time.monotonic() + RESTART_SECONDS
            self.stop()
        if time.monotonic() < self._next_check:
            return
        if not self._take_lease():
            return self.stop()
        self._next_check = time.monotonic() + RENEW_SECONDS
        if self._process is None:
            command = [sys.executable, "-P", "-m", "alphaledger.refresher"]
            # In a session of its own it is spared Ctrl-C. It ends when its standard input closes.
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, start_new_session=True, bufsize=0
            )
            assert self._process.stdin
            self._process.stdin.write(pickle.dumps(self._service.settings))

    def _take_lease(self) -> bool:
        with self._service.database.read() as connection:
            if not refreshes.any_followed(connection) or refreshes.lease_is_taken(
                connection, LEASE, self._name, now()
            ):
                return False
        with self._service.database.write() as connection:
            return refreshes.take_lease(connection, LEASE, self._name, now(), now() + LEASE_TIME)

    def stop(self) -> None:
        if (process := self._process) is None:
            return
        self._process = None
        try:
            process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        with suppress(Unavailable), self._service.database.write() as connection:
            refreshes.take_lease(connection, LEASE, self._name, now(), now())


async def run(service: Service, stopping: asyncio.Event) -> None:
    supervisor = Supervisor(service)
    while service.settings.refresh_events and not stopping.is_set():
        try:
            await asyncio.to_thread(supervisor.check)
        except Unavailable:
            pass  # Requests report that.
        except Exception:
            log.exception("the refresher could not be started")
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), CHECK_SECONDS)
    await asyncio.to_thread(supervisor.stop)
