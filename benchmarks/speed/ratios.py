"""Each kind of work beside its baseline. Every function yields lines of the table."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.speed.rig import Http, Rig, Task, shown, side_by_side, timed
from benchmarks.speed.workload import MEDIA_TYPES, design, encoded, rows

LARGE, SMALL, MILLION = 100_000, 100, 1_000_000


@dataclass(frozen=True)
class Ratio:
    work: str
    ours: float
    baseline: str
    theirs: float
    at_least: float | None = None  # Times the baseline's rate.
    at_most: float | None = None  # Times the baseline's time.

    def __str__(self) -> str:
        if self.at_most:
            ratio, target = self.ours / self.theirs, f"at most {self.at_most:.2g}"
            judged = f"{ratio:.2f}x the time | {target}: {'met' if ratio <= self.at_most else 'MISSED'}"
        else:
            ratio = self.theirs / self.ours
            judged = f"{ratio:.2f}x the rate | "
            if self.at_least:
                judged += f"{self.at_least:.2g}: {'met' if ratio >= self.at_least else 'MISSED'}"
        return f"| {self.work} | {shown(self.ours)} | {self.baseline} | {shown(self.theirs)} | {judged} |"


def posting(http: Http, id: str, size: int, form: str = "csv", ids: bool = False, first: int = 0) -> Task:
    def task(number: int) -> Callable[[], object]:
        start = first + number * size
        body = encoded(rows(size, start, ids), form)
        return partial(http.post, f"/experiments/{id}/observations", body, MEDIA_TYPES[form], f"{start}")

    return task


def new(rig: Rig, id: str, size: int, form: str = "csv", ids: bool = False, **fields: int) -> Task:
    """Register an experiment, and return the task that sends it batches."""
    rig.ours.post("/experiments", design(id, ids, **fields))
    return posting(rig.ours, id, size, form, ids)


def copying(rig: Rig, table: str, size: int, ids: bool = False, first: int = 0) -> Task:
    def copy(body: bytes) -> None:
        with rig.sql.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as stream:
            stream.write(body)

    return lambda number: partial(copy, encoded(rows(size, first + number * size, ids)))


def getting(http: Http, path: str) -> Task:
    return lambda _: partial(http.get, path)


def large(rig: Rig) -> Iterator[Ratio]:
    tasks = {form: new(rig, f"large-{form}", LARGE, form) for form in ("csv", "parquet")}
    tasks["spending"] = new(rig, "large-spending", LARGE, max_units=50 * LARGE)
    took = side_by_side(tasks | {"copy": copying(rig, "plain", LARGE)}, rounds=15, burst=2)
    for name, work in ("csv", "CSV"), ("parquet", "Parquet"), ("spending", "CSV, `spending`"):
        yield Ratio(f"100,000 rows, {work}", took[name], "`COPY`", took["copy"], 1.4)


def ids(rig: Rig) -> Iterator[Ratio]:
    held = 10 * MILLION
    for task in new(rig, "full", MILLION, ids=True), copying(rig, "keyed", MILLION, ids=True):
        for number in range(held // MILLION):
            task(number)()
    for statement in "ALTER TABLE keyed ADD PRIMARY KEY (unit)", "VACUUM ANALYZE keyed", "CHECKPOINT":
        rig.sql.execute(statement)
    tasks = {"full": posting(rig.ours, "full", SMALL, ids=True, first=held)}
    took = side_by_side(tasks | {"empty": new(rig, "empty", SMALL, ids=True)}, rounds=10, burst=30)
    yield Ratio("100 rows with ids, 10 million in", took["full"], "none in", took["empty"], at_most=2)
    tasks = {
        form: posting(rig.ours, "full", LARGE, form, ids=True, first=at * held)
        for at, form in enumerate(("csv", "parquet"), 2)
    }
    took = side_by_side(tasks | {"copy": copying(rig, "keyed", LARGE, True, held)}, rounds=5, burst=2)
    for form, name in ("csv", "CSV"), ("parquet", "Parquet"):
        work = f"100,000 rows with ids, {name}, 10 million in"
        yield Ratio(work, took[form], "`COPY`, primary key", took["copy"], 5)


def as_json(rig: Rig) -> Iterator[Ratio]:
    def pydantic(number: int) -> Callable[[], object]:
        return partial(rig.bare.post, "/rows", encoded(rows(LARGE, number * LARGE), "json"))

    took = side_by_side({"ours": new(rig, "json", LARGE, "json"), "theirs": pydantic}, rounds=7)
    yield Ratio("100,000 rows, JSON", took["ours"], "Pydantic rows, `COPY`", took["theirs"], 3)


def small(rig: Rig) -> Iterator[Ratio]:
    def bare(path: str, form: str) -> Task:
        return lambda number: partial(
            rig.bare.post, path, encoded(rows(SMALL, number * SMALL), form), MEDIA_TYPES[form]
        )

    tasks = {
        "CSV": new(rig, "small", SMALL),
        "JSON": new(rig, "small-json", SMALL, "json"),
        "CSV, `spending`": new(rig, "small-spending", SMALL, max_units=MILLION),
    }
    baselines = {"insert": bare("/bodies", "csv"), "rows": bare("/rows", "json")}
    took = side_by_side(tasks | baselines, rounds=15, burst=30)
    for name in tasks:
        yield Ratio(f"100 rows, {name}", took[name], "one INSERT of the unread body", took["insert"])
    yield Ratio("100 rows, JSON", took["JSON"], "Pydantic rows, `COPY`", took["rows"])


def poll(rig: Rig) -> Iterator[Ratio]:
    new(rig, "polled", 10_000)(0)()
    view = rig.ours.get("/experiments/polled").decode()
    rig.sql.execute("INSERT INTO documents VALUES ('polled', %s)", [view])
    tasks = {"ours": getting(rig.ours, "/experiments/polled"), "bare": getting(rig.bare, "/documents/polled")}
    took = side_by_side(tasks, rounds=30, burst=50)
    yield Ratio("GET an experiment", took["ours"], "one SELECT", took["bare"], 0.7)


def payload(rig: Rig) -> Iterator[Ratio]:
    metric = {"name": "bought", "type": "proportion", "events": {"event": "order", "window": "7d"}}
    for number in range(200):
        assignment = {"traffic": 0.5, "audience": {"country": ["DE", "FR"]}, "force": {"qa": "treatment"}}
        fields = {"variants": ["control", "treatment"], "feed": "events", "metrics": [metric]}
        rig.ours.post("/experiments", fields | {"id": f"assigned-{number}", "assignment": assignment})
    key = json.loads(rig.ours.post("/tokens", {"name": "app", "scope": "events"}))["token"]
    body = rig.ours.get(path := f"/api/features/{key}")
    rig.bare.post("/held", body)
    assert rig.bare.get(path) == body
    tasks = {"ours": getting(rig.ours, path), "bare": getting(rig.bare, path)}
    took = side_by_side(tasks, rounds=100, burst=50)
    work = f"GET the SDK payload of 200 experiments, {len(body) / 1000:.0f} kB"
    yield Ratio(work, took["ours"], "the same bytes from memory", took["bare"], at_most=1.2)


def growth(rig: Rig, looks: int) -> Iterator[Ratio]:
    new(rig, "young", 10_000)(0)()
    sizes = {"100 million rows": ("long", MILLION, 100), f"{looks:,} looks": ("watched", SMALL, looks)}
    for id, size, count in sizes.values():
        rig.ours.post("/experiments", design(id))
        # Equal arms, so that sending the same rows again is no sample ratio mismatch.
        body = encoded(rows(2 * size).group_by("variant").head(size // 2))
        for number in range(count):
            rig.ours.post(f"/experiments/{id}/observations", body, "text/csv", f"{number}")
        view = json.loads(rig.ours.get(f"/experiments/{id}"))
        assert (view["units"], view["looks"]) == (size * count, count)
    tasks = {id: getting(rig.ours, f"/experiments/{id}") for id in ("young", "long", "watched")}
    took = side_by_side(tasks, rounds=30, burst=30)
    for name, (id, *_) in sizes.items():
        yield Ratio(f"GET at {name}", took[id], "at 10,000 rows", took["young"], at_most=1.2)


def gate(rig: Rig) -> Iterator[Ratio | str]:
    if not find_spec("gbstats"):
        yield "| the gate at a million rows | | not run: gbstats is not installed | | | |"
        return
    new(rig, "gated", MILLION)(0)()
    copying(rig, "million", MILLION)(0)()
    rig.sql.execute("VACUUM ANALYZE million")
    tasks = {"ours": getting(rig.ours, "/experiments/gated/gate"), "theirs": getting(rig.bare, "/gate")}
    took = side_by_side(tasks, rounds=5, burst=10)
    yield Ratio("the gate at a million rows", took["ours"], "SQL aggregate, gbstats", took["theirs"], 50)


def busy(rig: Rig) -> Iterator[Ratio]:
    """Polls are 2 ms apart, or as soon after as the last was answered."""

    def one_poll() -> float:
        time.sleep(0.002)
        return timed(partial(rig.ours.get, "/experiments/busy"))

    new(rig, "busy", 10_000, ids=True)(0)()
    sending = posting(Http(rig.server), "busy", MILLION, ids=True, first=MILLION)
    idle, loaded = [], []
    with ThreadPoolExecutor(1) as sender:
        for number in range(8):
            sent = sender.submit(sending(number))
            while not sent.done():
                loaded.append(one_poll())
            sent.result()
            while len(idle) < len(loaded):
                idle.append(one_poll())
    ours, theirs = np.quantile(loaded, 0.99), np.quantile(idle, 0.99)
    yield Ratio("p99 of polls while a million rows with ids go in", ours, "when idle", theirs, at_most=5)


def cold(rig: Rig) -> Iterator[str]:
    """What a process that has just started takes for each first request. `ids` must have run."""
    seconds: dict[str, list[float]] = {}
    for round in range(3):
        first = (5 + round) * 10 * MILLION
        steps = {
            "start, until `/readyz` answers": lambda: rig.server.launch().wait(),
            "first GET": partial(Http(rig.server).get, "/experiments/full"),
            "first 100 rows with ids": posting(Http(rig.server), "empty", SMALL, ids=True, first=first)(0),
            "then 100 rows with ids, 12 million in": posting(
                Http(rig.server), "full", SMALL, "csv", True, first
            )(0),
        }
        rig.server.stop()
        for name, step in steps.items():
            seconds.setdefault(name, []).append(timed(step))
    rig.ours = Http(rig.server)
    for name, each in seconds.items():
        yield f"| cold: {name} | {shown(statistics.median(each))} | | | | |"
