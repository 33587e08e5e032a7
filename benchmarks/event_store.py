"""Storing and erasing events on Postgres, and a worker's memory under the largest requests.

python -m benchmarks.event_store [intake] [clients] [erasure] [memory] [--full]

`erasure` compares 200,000 events with 2 million, or with --full 2 million with 20 million.
"""

import asyncio
import gzip
import http.client
import json
import statistics
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from alphaledger.context import Service
from alphaledger.events import erasure as erasing
from alphaledger.events.log import Addition, Log
from alphaledger.experiments import register
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.tables.events import EVENTS, LINKS, SCHEMA
from benchmarks.speed.crowd import seconds_each
from benchmarks.speed.rig import Rig, running, shown, side_by_side, timed

DAY, ROWS = timedelta(days=1), 100_000
SHARES = {"page_view": 0.70, "add_to_cart": 0.15, "search": 0.10, "order": 0.05}
TABLE = "(unit text, event text, time timestamptz, total float8, id text PRIMARY KEY)"

draw = np.random.default_rng(0)


def row(work: str, ours: str, baseline: str, ratio: str, target: str) -> None:
    print(f"| {work} | {ours} | {baseline} | {ratio} | {target} |", flush=True)


def events(day: datetime, users: range) -> pl.DataFrame:
    times = int(day.timestamp() * 1e6) + np.sort(draw.integers(0, 86_400_000_000, ROWS))
    return pl.DataFrame(
        {
            "unit": "user-" + pl.Series(draw.integers(users.start, users.stop, ROWS)).cast(pl.String),
            "event": pl.Series(list(SHARES)).gather(draw.choice(len(SHARES), ROWS, p=list(SHARES.values()))),
            "time": pl.Series(times).cast(SCHEMA["time"]),
            "total": draw.lognormal(3, 1, ROWS).round(2),
            "id": [str(uuid.uuid4()) for _ in range(ROWS)],
        }
    )


def intake(rig: Rig) -> None:
    """The second baseline also has the indexes that erasure and refreshing need."""
    rig.sql.execute(f"""
        CREATE TABLE bare {TABLE}; CREATE TABLE indexed {TABLE};
        ALTER TABLE indexed ADD position bigserial UNIQUE;
        CREATE INDEX ON indexed (unit); CREATE INDEX ON indexed (event, time)
    """)

    def body() -> bytes:
        return events(datetime.now(UTC) - DAY, range(1_000_000)).write_csv().encode()

    def post(sent: bytes) -> None:
        assert json.loads(rig.ours.post("/events", sent, "text/csv"))["stored"] == ROWS

    def copy(table: str, sent: bytes) -> None:
        command = f"COPY {table} (unit, event, time, total, id) FROM STDIN (FORMAT csv, HEADER)"
        with rig.sql.cursor().copy(command) as copying:
            copying.write(sent)

    tasks = {table: lambda _, table=table: partial(copy, table, body()) for table in ("bare", "indexed")}
    took = side_by_side({"ours": lambda _: partial(post, body())} | tasks, rounds=5)
    for table, baseline, target in ("bare", "a key", "0.7x"), ("indexed", "the same indexes", ""):
        ratio = f"{took[table] / took['ours']:.2f}x its rate"
        baseline = f"`COPY` into a table with {baseline}: {shown(took[table])}"
        row("100,000 events with ids, CSV", shown(took["ours"]), baseline, ratio, target)


def clients(rig: Rig) -> None:
    def request(path: str, user: int) -> bytes:
        time, id = (datetime.now(UTC) - DAY).isoformat(), str(uuid.uuid4())
        body = json.dumps([{"unit": f"user-{user}", "event": "order", "time": time, "id": id, "total": 12.5}])
        return (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {rig.server.token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    def rate(port: int, path: str) -> float:
        return 1 / asyncio.run(seconds_each(port, [request(path, user) for user in range(3200)]))

    rounds = [(rate(rig.ours.port, "/events"), rate(rig.bare.port, "/bodies")) for _ in range(4)]
    ours, bare = map(statistics.median, zip(*rounds[1:], strict=True))  # The first round warms up.
    baseline, ratio = f"one INSERT: {bare:,.0f} a second", f"{ours / bare:.2f}x its rate"
    row("32 clients, one event a request", f"{ours:,.0f} a second", baseline, ratio, "1x")


def erasure(rig: Rig) -> None:
    """Each day brings new users, with ten events, an exposure and a link each."""
    days = 20 if "--full" in sys.argv else 2
    service = Service.of(Settings(database_url=rig.cluster.new_database(), database_timeout_seconds=0))
    start(service)
    metrics = [{"name": "bought", "type": "proportion", "events": {"event": "order", "window": "7d"}}]
    design = {"id": "test", "variants": ["control", "treatment"], "feed": "events", "metrics": metrics}
    register.register(service, OPERATOR, Design.model_validate(design))
    took, new_users = [], ROWS // 10
    for day in range(1, 10 * days + 1):
        sent = events(datetime.now(UTC) - day * DAY, users := range(day * new_users, (day + 1) * new_users))
        sent = sent.select(stream=EVENTS, unit="unit", name="event", time="time", properties=None, id="id")
        firsts = sent.cast(SCHEMA).unique("unit").with_columns(id=None)
        exposures = firsts.with_columns(stream=1, name=pl.lit("control"))
        links = firsts.with_columns(stream=LINKS, name="device-of-" + pl.col("unit"))
        Log(service).append([Addition(part.cast(SCHEMA)) for part in (sent, exposures, links)])
        if day in (days, 10 * days):
            calls = [partial(erasing.erase, service, OPERATOR, f"user-{user}") for user in users[:15]]
            took.append(statistics.median(map(timed, calls)))
    service.database.close()
    baseline, ratio = f"{days * ROWS:,}: {shown(took[0])}", f"{took[1] / took[0]:.1f}x the time"
    row(f"one erasure among {10 * days * ROWS:,} events", shown(took[1]), baseline, ratio, "at most 2x")


def memory(rig: Rig) -> None:
    """Send four at once of each of the bodies that grow most when they are read."""
    head, columns = b"unit,event,time", b"".join(b",p%d" % number for number in range(200))
    bodies = {
        "a million rows": head + b",id\n" + b"".join(b"u,e,2026-03-02,%d\n" % n for n in range(10**6)),
        "long values": head + b",note\n" + (b"u,e,2026-03-02," + b"x" * 32_000 + b"\n") * 2050,
        "escapes": head + b",note\n" + (b"u,e,2026-03-02," + b"\x01" * 5000 + b"\n") * 4400,
        "empty cells": head + columns + b"\n" + (b"u,e,2026-03-02" + b"," * 200 + b"\n") * 40_000,
        "one huge value": head + b",note\nu,e,2026-03-02," + b"x" * 63 * 2**20,
    }
    headers = {"Authorization": f"Bearer {rig.server.token}", "Content-Type": "text/csv"}

    def post(body: bytes) -> int:
        with closing(http.client.HTTPConnection("127.0.0.1", rig.server.port, timeout=600)) as connection:
            connection.request("POST", "/events", body, headers | {"Content-Encoding": "gzip"})
            return connection.getresponse().status

    for name, body in bodies.items():
        with ThreadPoolExecutor(4) as pool:
            statuses = sorted(pool.map(post, [gzip.compress(body, 1)] * 4))
        status = Path(f"/proc/{rig.server.process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 2**20
        row(f"a worker's peak memory after {name} {statuses}", f"{peak:.2f} GiB", "", "", "2 GiB")


def main() -> None:
    parts = [intake, clients, erasure, memory]
    row("work", "alphaledger", "baseline", "ratio", "target")
    print("|---|---|---|---|---|")
    with running() as rig:
        for part in [part for part in parts if part.__name__ in sys.argv] or parts:
            part(rig)


if __name__ == "__main__":
    main()
