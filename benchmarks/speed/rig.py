"""The servers under test, a light HTTP client, and the clock."""

import http.client
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psycopg

from testkit.postgres import Postgres
from testkit.server import Server

# Room for the baseline's index of ten million ids, which Postgres' default of 128 MB would thrash.
TUNING = " -c shared_buffers=2GB -c max_wal_size=8GB -c maintenance_work_mem=512MB"
# Given the round's number, it prepares a call off the clock.
Task = Callable[[int], Callable[[], object]]


class Http:
    """One connection. httpx takes as long as a poll does, and that would pull every ratio toward 1."""

    def __init__(self, server: Server) -> None:
        self.port = server.port
        self._connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=600)
        self._headers = {"Authorization": f"Bearer {server.token}"}
        self._used = 0.0

    def get(self, path: str) -> bytes:
        return self._call("GET", path, None, {})

    def post(self, path: str, body: object, media_type: str = "application/json", key: str = "") -> bytes:
        headers = {"Content-Type": media_type} | ({"Idempotency-Key": key} if key else {})
        return self._call(
            "POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), headers
        )

    def _call(self, method: str, path: str, body: bytes | None, headers: dict[str, str]) -> bytes:
        if time.monotonic() - self._used > 60:  # The server will close a connection that idles.
            self._connection.close()
        self._connection.request(method, path, body, self._headers | headers)
        response = self._connection.getresponse()
        content, self._used = response.read(), time.monotonic()
        # A batch that is answered 200 was a retry, and stored nothing.
        if response.status not in ((201,) if "/observations" in path else (200, 201)):
            raise RuntimeError(f"{method} {path}: {response.status} {content[:300]!r}")
        return content


@dataclass
class Rig:
    cluster: Postgres
    server: Server
    ours: Http
    bare: Http
    sql: psycopg.Connection


@contextmanager
def running() -> Iterator[Rig]:
    cluster = Postgres(durable=True)
    cluster.options += TUNING
    with cluster:
        url, bare_url = cluster.new_database(), cluster.new_database()
        with (
            Server(url) as server,
            Server(bare_url, command=(sys.executable, "-m", "benchmarks.speed.bare")) as bare,
            psycopg.connect(bare_url, autocommit=True) as sql,
        ):
            yield Rig(cluster, server, Http(server), Http(bare), sql)


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def side_by_side(tasks: dict[str, Task], rounds: int, burst: int = 1) -> dict[str, float]:
    """Each task's seconds a call. The tasks take turns, a burst of calls each; a first round warms up.

    It is the median over rounds of the mean within a burst, so that it counts a slow call that recurs.
    """
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for round in range(rounds + 1):
        for name, task in tasks.items():
            calls = [task(round * burst + call) for call in range(burst)]
            seconds[name].append(statistics.fmean(map(timed, calls)))
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"
