"""A healthy experiment's gate and batches, beside each kind of trouble that another caller can have."""

import http.client
import itertools
import json
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
import psycopg

from benchmarks.speed.ratios import Ratio, posting
from benchmarks.speed.rig import Http, Rig, timed
from benchmarks.speed.workload import design, encoded, rows
from testkit.load import lengthen
from testkit.server import Server

SECONDS, LONG = 4, 20_000
Trouble = Iterator[Callable[[], bool]]  # It yields once, with whether it still lasts.


def for_a_while() -> Callable[[], bool]:
    end = time.monotonic() + SECONDS
    return lambda: time.monotonic() < end


@contextmanager
def meanwhile(server: Server, *calls: Callable[[Http], object]) -> Iterator[list[Future]]:
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(call, Http(server)) for call in calls]
        yield running
    for each in running:
        each.result()


def again_and_again(server: Server, call: Callable[[Http], object]) -> Trouble:
    lasts = for_a_while()

    def repeat(http: Http) -> None:
        while lasts():
            call(http)

    with meanwhile(server, repeat):
        yield lasts


def refused(status: int, path: str, body: bytes, media_type: str, http: Http) -> None:
    try:
        http.post(path, body, media_type)
    except RuntimeError as error:
        if f": {status} " in str(error):
            return
        raise
    raise RuntimeError(f"{path} was not refused")


def rows_as_summaries(server: Server) -> Trouble:
    Http(server).post("/experiments", design("mistaken"))
    body = encoded(rows(400_000), "json")
    return again_and_again(
        server, partial(refused, 422, "/experiments/mistaken/summaries", body, "application/json")
    )


def repeated_batches(server: Server) -> Trouble:
    http, path, table = Http(server), "/experiments/repeated/observations", rows(40_000, ids=True)
    http.post("/experiments", design("repeated", ids=True))
    for part in table.iter_slices(10):
        http.post(path, encoded(part), "text/csv")
    return again_and_again(server, partial(refused, 409, path, encoded(table), "text/csv"))


def behind_a_lock(server: Server, row: str, calls: list[Callable[[Http], object]]) -> Trouble:
    with psycopg.connect(server.database_url) as holder:
        holder.execute(f"SELECT 1 FROM {row} FOR UPDATE")
        with meanwhile(server, *calls):
            yield for_a_while()
            holder.commit()


def writers(id: str) -> list[Callable[[Http], object]]:
    return [lambda http, number=number: posting(http, id, 100)(number)() for number in range(1, 9)]


def locked_experiment(server: Server) -> Trouble:
    Http(server).post("/experiments", design("locked"))
    return behind_a_lock(server, "experiments WHERE id = 'locked'", writers("locked"))


def locked_ledger(server: Server) -> Trouble:
    calls = [lambda http, id=f"waits-{n}": http.post("/experiments", design(id)) for n in range(16)]
    return behind_a_lock(server, "ledgers WHERE name = 'default'", calls)


def long_void(server: Server, count: int = LONG) -> Trouble:
    http = Http(server)
    http.post("/experiments", design("long"))
    http.post("/experiments/long/observations", encoded(rows(400).group_by("variant").head(50)), "text/csv")
    lengthen(server.database_url, "long", count)
    void = partial(Http.post, path="/experiments/long/batches/1/void", body={"reason": "A benchmark"})
    with meanwhile(server, void, *writers("long")) as running:
        yield lambda: not running[0].done()


def upgrade(server: Server) -> Trouble:
    """Of the experiment that `long_void` has left."""
    with psycopg.connect(server.database_url, autocommit=True) as sql:
        server.stop()
        sql.execute("UPDATE experiments SET analysis_version = 0 WHERE id = 'long'")
        server.launch().wait()
        yield lambda: bool(sql.execute("SELECT 1 FROM experiments WHERE analysis_version = 0").fetchone())


def hanging_webhook(server: Server) -> Trouble:
    http = Http(server)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        http.post("/ledgers", {"name": "hooked"})
        hook = json.loads(http.post("/webhooks", {"url": url, "ledgers": ["hooked"]}))
        for number in range(64):
            http.post("/experiments", {"id": f"hooked-{number}", "feed": "external", "ledger": "hooked"})
            http.post(f"/experiments/hooked-{number}/finalize", {"p_value": 0.5})
        yield for_a_while()
        server.http.delete(f"/webhooks/{hook['id']}").raise_for_status()


def slow_senders(server: Server) -> Trouble:
    headers = {"Authorization": f"Bearer {server.token}", "Content-Length": f"{2**27}"}
    with ExitStack() as stack:
        for _ in range(4):
            connection = http.client.HTTPConnection("127.0.0.1", server.port)
            stack.callback(connection.close)
            connection.request("POST", "/experiments/healthy/observations", b"v", headers)
        yield for_a_while()


def snapshots(server: Server) -> Trouble:
    Http(server).post("/experiments", design("daily", ids=True) | {"feed": "snapshots"})
    body, path = encoded(rows(500_000, ids=True)), "/experiments/daily/observations?as_of=2026-01-01"
    return again_and_again(server, lambda http: http.post(path, body, "text/csv"))


def widest(server: Server) -> Trouble:
    """As many phases as the default limits allow for it."""
    http, path = Http(server), "/experiments/wide/observations?phase=1"
    body, keys = encoded(rows(1000, variants=50, metrics=200)), map(str, itertools.count())
    http.post("/experiments", design("wide", variants=50, metrics=200))
    http.post(path, body, "text/csv")
    with suppress(RuntimeError):
        for phase in range(100):
            http.post("/experiments/wide/phases", {"weights": [2 + phase] + [1] * 49})
    return again_and_again(server, lambda http: http.post(path, body, "text/csv", next(keys)))


CASES = {
    "400,000 rows sent as summaries": rows_as_summaries,
    "a file that repeats 4,000 batches": repeated_batches,
    "8 writers at a locked experiment": locked_experiment,
    "16 registrations at a locked ledger": locked_ledger,
    "a void of 20,000 batches, and 8 writers": long_void,
    "an upgrade of 20,000 batches": upgrade,
    "64 events for a webhook that hangs": hanging_webhook,
    "4 senders that stall on 128 MiB": slow_senders,
    "snapshots of 500,000 rows": snapshots,
    "batches for 200 metrics and 50 variants": widest,
}


def beside(server: Server, cases: dict[str, Callable[[Server], Trouble]]) -> Iterator[Ratio]:
    numbers = itertools.count()

    def p99(lasts: Callable[[], bool]) -> np.ndarray:
        """Of a gate and of a batch of 10 rows, which take turns 2 ms apart."""
        http, took = Http(server), []
        send = posting(http, "healthy", 10, ids=True)
        send(next(numbers))()  # A process's first batch is a cold start.
        while lasts() or not took:
            calls = partial(http.get, "/experiments/healthy/gate"), send(next(numbers))
            took.append([timed(call) for call in calls if not time.sleep(0.002)])
        return np.quantile(took, 0.99, axis=0)

    Http(server).post("/experiments", design("healthy", ids=True))
    idle = p99(for_a_while())
    for name, case in cases.items():
        with contextmanager(case)(server) as lasts:
            loaded = p99(lasts)
        for what, ours, theirs in zip(("a gate", "a batch"), loaded, idle, strict=True):
            yield Ratio(f"p99 of {what} beside {name}", ours, "when idle", theirs, at_most=5)


def neighbours(rig: Rig) -> Iterator[Ratio]:
    with Server(rig.cluster.new_database(), webhooks_allow_private=True) as server:
        yield from beside(server, CASES)
    with tempfile.TemporaryDirectory() as folder, Server(f"sqlite:///{folder}/a.db") as server:
        yield from beside(server, {"a void of 5,000 batches, on SQLite": partial(long_void, count=5000)})
