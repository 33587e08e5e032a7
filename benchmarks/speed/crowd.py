"""Many clients that each send a few rows at a time to one experiment, as services do."""

import asyncio
import json
import re
import statistics
import time
from collections.abc import Iterator

from benchmarks.speed.ratios import Ratio
from benchmarks.speed.rig import Rig
from benchmarks.speed.workload import MEDIA_TYPES, design, encoded, rows

CLIENTS, ROWS, REQUESTS, ROUNDS = 32, 10, 3200, 5
LENGTH = re.compile(rb"content-length: (\d+)")


def requests(path: str, token: str, form: str, first: int) -> list[bytes]:
    table = rows(ROWS * REQUESTS, ROWS * first, ids=True)
    bodies = [encoded(part, form) for part in table.iter_slices(ROWS)]
    return [
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: {MEDIA_TYPES[form]}\r\nIdempotency-Key: {number}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n".encode()
        + body
        for number, body in enumerate(bodies, first)
    ]


async def seconds_each(port: int, waiting: list[bytes]) -> float:
    """Each client sends its next request when the last is answered. They share one light thread."""

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while waiting:
            writer.write(waiting.pop())
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(LENGTH.search(head)[1]))
            if not head.startswith(b"HTTP/1.1 201"):
                raise RuntimeError(head + body[:300])
        writer.close()

    count, start = len(waiting), time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return (time.perf_counter() - start) / count


def crowd(rig: Rig) -> Iterator[Ratio]:
    sides = {
        form: (rig.ours.port, f"/experiments/crowd-{form}/observations", form) for form in ("csv", "json")
    }
    for form in sides:
        rig.ours.post("/experiments", design(f"crowd-{form}", ids=True))
    sides["bare"] = rig.bare.port, "/bodies", "csv"
    took: dict[str, list[float]] = {name: [] for name in sides}
    for round in range(ROUNDS + 1):  # The first warms up.
        for name, (port, path, form) in sides.items():
            sent = requests(path, rig.server.token, form, round * REQUESTS)
            took[name].append(asyncio.run(seconds_each(port, sent)))
    median = {name: statistics.median(each[1:]) for name, each in took.items()}
    for form in "csv", "json":
        view = json.loads(rig.ours.get(f"/experiments/crowd-{form}"))
        assert view["units"] == ROWS * REQUESTS * (ROUNDS + 1)
        shared = view["units"] / ROWS / view["looks"]
        work = f"{CLIENTS} clients, {ROWS} rows with ids, {form.upper()} ({shared:.0f} batches a look)"
        yield Ratio(work, median[form], "one INSERT, same clients", median["bare"], 0.3)
