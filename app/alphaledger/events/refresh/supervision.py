"""Keep one refresher alive on this machine, while there is anything to refresh.

It is a process of its own, since its work would hold Python's interpreter lock against every request.
It touches its folder as it works. The worker that holds the folder's lock replaces it if that stops.
"""

import logging
import os
import shutil
import tempfile
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from hashlib import sha256
from importlib import import_module
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import SecretStr

from alphaledger.context import Service
from alphaledger.db.database import address
from alphaledger.errors import Unavailable
from alphaledger.events.refresh import store
from alphaledger.jobs.processes import Worker
from alphaledger.settings import MIB, Settings

PREFIX = "alphaledger-refresher-"
CHECK_SECONDS, RESTART_SECONDS = 1, 3
HUNG_SECONDS = 20
ABANDONED_SECONDS = 3600
NICENESS = 5
OTHER_BYTES = 1024 * MIB
"""What the process may take beside DuckDB's half of its memory, if that is more than the other half."""

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock: FileLock | None = None
        self._worker: Worker | None = None
        self._serving = Future[None]()
        self._started = self._next_start = self._next_sweep = 0.0
        self._patience = HUNG_SECONDS

    def check(self) -> None:
        settings = self._service.settings
        if self._worker and (fault := self._fault(self._worker)):
            log.error("the refresher %s, and is started again", fault)
            self.stop()
            self._next_start = time.monotonic() + RESTART_SECONDS
        with self._service.database.read() as connection:
            is_needed = settings.refresh_events and store.any_followed(connection)
        if self._worker and not is_needed:
            self.stop()
            self._next_sweep = 0
        if is_needed and not self._worker and time.monotonic() >= self._next_start:
            self._start()
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + 60
            self._delete_unused_folders(is_needed)

    def _fault(self, worker: Worker) -> str | None:
        assert self._lock
        half = self._service.settings.refresher_memory_bytes // 2
        if self._serving.done():
            return "has ended"
        if worker.memory > half + max(half, OTHER_BYTES):
            return "has taken too much memory"
        if time.monotonic() > self._started + ABANDONED_SECONDS:
            self._patience = HUNG_SECONDS
        if _idle_seconds(Path(self._lock.lock_file).parent) > self._patience:
            self._patience *= 2  # In case it was only slow, and would never get past that step.
            return "has stopped working"
        return None

    def _start(self) -> None:
        """Start a refresher, unless another worker's runs. One that has hung with its worker is passed by."""
        settings = self._service.settings
        for place in count():
            folder = folder_of(settings, place)
            with suppress(Timeout):
                (lock := FileLock(folder / "lock", thread_local=False)).acquire(0)
                break
            if _idle_seconds(folder) < 2 * HUNG_SECONDS:
                return
        os.utime(folder)
        self._worker = Worker("refresher", NICENESS, logs=True, database=True)
        self._lock, self._started = lock, time.monotonic()
        secrets = {name: None for name, value in settings if isinstance(value, SecretStr)}
        self._serving = self._worker.submit(partial(_serve, settings.model_copy(update=secrets), folder))

    def _delete_unused_folders(self, is_needed: bool) -> None:
        """Delete the copies that nobody keeps current, since erasures would not reach them."""
        own = _prefix(self._service.settings)
        for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
            is_useless = folder.name.startswith(own) and not is_needed
            with suppress(OSError):  # It is another user's, or it is locked.
                if is_useless or _idle_seconds(folder) > ABANDONED_SECONDS:
                    with FileLock(folder / "lock", timeout=0):
                        shutil.rmtree(folder)

    def stop(self) -> None:
        if self._worker and self._lock:
            self._worker.stop()
            self._lock.release()
        self._worker = self._lock = None


def folder_of(settings: Settings, place: int = 0) -> Path:
    """Return a folder for this database's refresher, which only this user can reach."""
    try:
        folder = Path(tempfile.gettempdir(), f"{_prefix(settings)}{place}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o077 and os.access(folder, os.W_OK):
            return folder
        cause = f"{folder} is not this user's alone"
    except OSError as error:
        cause = str(error)
    raise Unavailable(
        f"events can't be refreshed without a writable temporary folder ({cause}); set TMPDIR to one"
    )


def _prefix(settings: Settings) -> str:
    url = str(address(settings.database_url))  # Without the password, since any user can list the name.
    place = f"{Path.cwd()} {url}" if url.startswith("sqlite") else url
    return f"{PREFIX}{sha256(f'{os.geteuid()} {place}'.encode()).hexdigest()[:16]}-"


def _idle_seconds(folder: Path) -> float:
    try:
        return time.time() - folder.stat().st_mtime
    except FileNotFoundError:
        return time.time()


def _serve(settings: Settings, folder: Path) -> None:
    """Only the worker imports the refresher, whose libraries the server does not need."""
    import_module("alphaledger.events.refresh.process").serve(settings, folder)
