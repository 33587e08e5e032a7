"""A round: bring the mirror up to date, start the jobs that are due, and confirm the other experiments.

Each replica's refresher renews a lease, and takes a share of the experiments by rendezvous hashing, so the
share of one that hangs goes to the others. The lease only saves work: results stay right if two refresh the
same experiment, and the gate waits if none does.
"""

import contextvars
import logging
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import timedelta
from functools import cache
from hashlib import sha256
from math import inf
from pathlib import Path
from typing import NamedTuple

import duckdb

import alphaledger
from alphaledger.context import Service, now
from alphaledger.errors import Unavailable
from alphaledger.events import store as event_store
from alphaledger.events.refresh import following, store
from alphaledger.events.refresh.history import LookHistory
from alphaledger.events.refresh.job import TOO_SLOW, Moment, RefreshJob
from alphaledger.events.refresh.mirror import Mirror
from alphaledger.events.refresh.sources import Source
from alphaledger.events.refresh.store import FollowedRow
from alphaledger.experiments.present.presenter import is_overdue
from alphaledger.tables.events import EARLIEST

LEASE, RENEW_SECONDS = timedelta(seconds=15), 5
AT_ONCE, SLOW_AT_ONCE, MOST_RUNNING = min(4, os.cpu_count() or 1), 2, 12
SLOW_SECONDS = 2
"""A job that has run for this long gives up its place, so that it delays only itself."""
LONGEST_RUN = 10
"""A job is interrupted after so many times the lag that gates allow."""
SLOWER = 4
"""A slow job does not wait for one that takes so many times as long."""
RETENTION_PAUSE = timedelta(minutes=5)

log = logging.getLogger(__name__)


class _Run(NamedTuple):
    job: RefreshJob
    future: Future[None]
    cursor: duckdb.DuckDBPyConnection
    started: float

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def expected_seconds(self) -> float:
        return max(self.seconds, self.job.seconds)

    @property
    def is_slow(self) -> bool:
        return self.expected_seconds >= SLOW_SECONDS


class Refresher:
    def __init__(self, service: Service, folder: Path) -> None:
        """Go on from what an earlier refresher has left in the folder, if it ran the same code."""
        self._service, self._folder, self._files = service, folder, folder / _code_digest()
        self._files.mkdir(0o700, parents=True, exist_ok=True)
        for other in {path for path in folder.iterdir() if path.is_dir()} - {self._files}:
            shutil.rmtree(other)
        self._mirror = Mirror(self._files / "mirror.duckdb", service.settings.refresher_memory_bytes // 2)
        self._threads = ThreadPoolExecutor(MOST_RUNNING)
        self._jobs, self._running = dict[int, RefreshJob](), dict[int, _Run]()
        self._filling: tuple[Source, Iterator[None]] | None = None
        self._time, self._renewed, self._is_ready = EARLIEST, -inf, False
        self._expired_at = EARLIEST

    def round(self, seconds: float = inf) -> bool:
        """Work until all is done, or for about so long. Say whether work is left for the next round."""
        self._collect()
        # The order of these reads makes sure that the mirror gets all that preceded a request or this time.
        began, name = now(), self._mirror.state.name
        with self._service.database.read() as connection:
            rows, log_state = store.followed(connection), event_store.state(connection)
            others = [each for each in store.alive(connection, began) if each != name]
            refusals = store.refusal_count(connection)
        self._time = max(self._time, now())
        for _ in following.follow(self._service, self._mirror, log_state.last, self._time):
            self._beat()
        if self._mirror.state.name != name:
            self._jobs, self._filling, self._is_ready = {}, None, False
        self._plan(rows)
        if self._service.settings.events_days is not None and began >= self._expired_at + RETENTION_PAUSE:
            following.forget_expired(self._service, self._mirror, log_state.deleted_through)
            self._expired_at = began
        self._fill(time.monotonic() + seconds)
        moment = Moment(began, self._time, self._mirror.state, log_state.deleted_through, refusals)
        free = [job for job in self._share(others) if job.number not in self._running]
        served = set(filter(moment.mirror.serving, {need for job in free for need in job.needs}))
        ready = [job for job in free if served.issuperset(job.needs)]
        due = sorted((job for job in ready if job.is_due(moment)), key=lambda job: job.order)
        self._confirm([job for job in ready if job not in due], moment)
        self._watch()
        return self._run(due, moment, seconds) or bool(moment.mirror.unfilled)

    @property
    def has_slow_jobs(self) -> bool:
        return any(run.is_slow for run in self._running.values())

    def close(self) -> None:
        self._threads.shutdown()
        with self._service.database.write() as connection:
            store.renew(connection, self._mirror.state.name, now())
        self._mirror.database.close()

    def _beat(self) -> None:
        """Show the supervisor and the other replicas that this process is at work."""
        os.utime(self._folder)
        if self._is_ready and time.monotonic() > self._renewed + RENEW_SECONDS:
            with self._service.database.write() as connection:
                store.renew(connection, self._mirror.state.name, now() + LEASE)
            self._renewed = time.monotonic()

    def _plan(self, rows: list[FollowedRow]) -> None:
        """Have a job for each experiment, and the tables for all of them, so as to be ready to take over."""
        jobs, numbers = {}, [row.refresh.experiment for row in rows]
        with self._service.database.read() as connection:
            for row in rows:
                job = self._jobs.get(row.refresh.experiment)
                if job is None or job.row.setup != row.setup:
                    job = RefreshJob(self._service, row, self._files, job.history if job else LookHistory())
                job.row, jobs[job.number] = row, job
                if all(job is not run.job for run in self._running.values()):
                    job.find_needs(connection, self._mirror.state, numbers)
        self._jobs = jobs
        self._mirror.keep({need for job in jobs.values() for need in job.needs})

    def _fill(self, deadline: float) -> None:
        """Give the new tables their older rows."""
        mirror = self._mirror
        if self._filling and self._filling[0] not in mirror.state.unfilled:
            self._filling = None
        while time.monotonic() < deadline and (source := following.next_to_fill(mirror)):
            source, pieces = self._filling or (
                source,
                following.backfill(self._service, mirror, source, self._time),
            )
            self._filling = None
            try:
                next(pieces, None)
            except Unavailable:
                mirror.drop([source])
                raise
            if source in mirror.state.unfilled:
                self._filling = source, pieces
            self._beat()
        self._is_ready |= not self._mirror.state.unfilled
        self._beat()

    def _share(self, others: list[str]) -> list[RefreshJob]:
        """Return this replica's jobs, and delete the others' progress, which would not follow erasures."""
        name = self._mirror.state.name
        names = [*others, name] if self._is_ready or not others else others
        own = {
            str(number): job
            for number, job in self._jobs.items()
            if max(names, key=lambda each: sha256(f"{each} {number}".encode()).digest()) == name
        }
        for file in os.listdir(self._files):
            if file.isdigit() and file not in own:
                (self._files / file).unlink()
        return list(own.values())

    def _confirm(self, jobs: list[RefreshJob], moment: Moment) -> None:
        stale_soon = moment.began - timedelta(seconds=self._service.settings.refresh_lag_seconds / 3)
        if any(job.row.refresh.current_at < stale_soon and not job.row.refresh.problem for job in jobs):
            with self._service.database.write() as connection:
                store.confirm(connection, [job.number for job in jobs], moment.mirror.through, moment.began)

    def _run(self, due: list[RefreshJob], moment: Moment, seconds: float) -> bool:
        """Start the jobs as places become free. Say whether any had to be left."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            runs = self._running.values()
            if len(runs) < MOST_RUNNING and (job := next(filter(self._has_place, due), None)):
                due.remove(job)
                cursor = self._mirror.snapshot()
                future = self._threads.submit(
                    contextvars.copy_context().run, job.run, job.row, moment, cursor
                )
                self._running[job.number] = _Run(job, future, cursor, time.monotonic())
            elif any(seconds == inf or not run.is_slow for run in runs):
                wait([run.future for run in runs], SLOW_SECONDS / 10, FIRST_COMPLETED)
                self._collect()
                self._beat()
            else:
                break
        return bool(due)

    def _has_place(self, job: RefreshJob) -> bool:
        runs = self._running.values()
        if job.seconds < SLOW_SECONDS:
            return sum(not run.is_slow for run in runs) < AT_ONCE
        slow = [run.expected_seconds for run in runs if run.job.seconds >= SLOW_SECONDS]
        return sum(seconds < SLOWER * job.seconds for seconds in slow) < SLOW_AT_ONCE

    def _collect(self) -> None:
        for run in [run for run in self._running.values() if run.future.done()]:
            del self._running[run.job.number]
            with suppress(Unavailable):  # It is still due at the next round.
                run.future.result()

    def _watch(self) -> None:
        """Have each experiment whose own refresh makes its gate wait say so, and end one that hangs."""
        settings = self._service.settings
        limit = LONGEST_RUN * max(settings.refresh_lag_seconds, 60)
        for run in self._running.values():
            row = self._jobs.get(run.job.number, run.job).row
            is_slow = run.expected_seconds > settings.refresh_lag_seconds / 2
            if is_slow and not row.refresh.problem and is_overdue(settings, row.refresh.current_at):
                log.warning('"%s" takes too long to refresh, so its gate waits', row.id)
                with self._service.database.write() as connection:
                    store.note_problem(connection, row.refresh, TOO_SLOW)
            if run.seconds > limit:
                with suppress(duckdb.ConnectionException):  # It has just ended.
                    run.cursor.interrupt()
            if run.seconds > 2 * limit:
                raise TimeoutError("a refresh hangs, and only the end of the process can stop it")


@cache
def _code_digest() -> str:
    """Identify the code that writes the folder's files, since no other could rely on them."""
    files = sorted(Path(alphaledger.__file__).parent.rglob("*.py"))
    return sha256(b"".join([duckdb.__version__.encode(), *map(Path.read_bytes, files)])).hexdigest()[:16]
