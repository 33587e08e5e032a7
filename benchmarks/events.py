"""The events feed on Postgres, against plain tables and hand-written queries.

python -m benchmarks.events [intake] [delay] [day] [history] [--full]

`history` runs only if it is named. It compares 30 and 300 days of a tenth of the traffic, or with --full of
all of it (200 million events).
"""

import asyncio
import itertools
import json
import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import psutil

from alphaledger.context import Service, simulated_time
from alphaledger.events.log import Addition, Log
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.experiments import records, register
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.tables.events import EVENTS, SCHEMA
from benchmarks.speed.crowd import seconds_each
from benchmarks.speed.rig import Rig, running, shown, side_by_side, timed

DAY, MICROSECONDS = timedelta(days=1), 86_400_000_000
SHARES = {"page_view": 0.70, "add_to_cart": 0.15, "search": 0.10, "order": 0.04, "crash": 0.01}
EXPERIMENTS, DAYS, EVENTS_A_DAY, USERS, EXPOSED_A_DAY = 50, 30, 666_667, 1_000_000, 6667
METRICS = [
    {"name": "purchased", "type": "proportion", "events": {"event": "order", "window": "7d"}},
    {"name": "revenue", "events": {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}},
    {"name": "pages", "events": {"event": "page_view", "aggregate": "count", "window": "7d"}},
    {"name": "crashed", "type": "proportion", "role": "guardrail", "better": "lower", "margin": None}
    | {"events": {"event": "crash", "window": "7d"}},
]
BY_HAND = """
    WITH units AS (
        SELECT unit, arg_min(variant, time) AS variant, min(time) AS first
        FROM exposures WHERE experiment = $experiment GROUP BY unit
    ), totals AS (
        SELECT units.unit, max(event = 'order')::INT AS purchased, sum(total) AS revenue,
               count(*) FILTER (event = 'page_view') AS pages, max(event = 'crash')::INT AS crashed
        FROM events JOIN units ON events.unit = units.unit AND time >= first AND time < first + INTERVAL 7 DAY
        WHERE event IN ('order', 'page_view', 'crash') GROUP BY units.unit
    )
    SELECT first < $closed AS closed, variant, count(*),
           avg(coalesce(revenue, 0)), var_samp(coalesce(revenue, 0)),
           avg(coalesce(pages, 0)), var_samp(coalesce(pages, 0)), sum(purchased), sum(crashed)
    FROM units LEFT JOIN totals USING (unit) GROUP BY ALL ORDER BY ALL
"""

draw = np.random.default_rng(0)


def row(work: str, ours: str, baseline: str, ratio: str = "", target: str = "") -> None:
    print(f"| {work} | {ours} | {baseline} | {ratio} | {target} |", flush=True)


def times(day: datetime, count: int) -> pl.Series:
    moments = int(day.timestamp()) * 1_000_000 + np.sort(draw.integers(0, MICROSECONDS, count))
    return pl.Series(moments).cast(SCHEMA["time"])


def ids(numbers: np.ndarray) -> pl.Series:
    return "user-" + pl.Series(numbers).cast(pl.String).str.zfill(9)


def events(day: datetime, count: int, users: int) -> pl.DataFrame:
    names = pl.Series(list(SHARES)).gather(draw.choice(len(SHARES), count, p=list(SHARES.values())))
    totals = pl.Series(draw.lognormal(3, 1, count).round(2)).set(names != "order", None)
    return pl.DataFrame(
        {
            "unit": ids(draw.integers(0, users, count)),
            "event": names,
            "time": times(day, count),
            "total": totals,
        }
    )


def exposures(day: datetime, units: np.ndarray) -> pl.DataFrame:
    variants = pl.Series(["control", "treatment"]).gather(draw.integers(0, 2, len(units)))
    return pl.DataFrame({"unit": ids(units), "variant": variants, "time": times(day, len(units))})


def design(id: str) -> dict[str, object]:
    return {"id": id, "variants": ["control", "treatment"], "feed": "events", "metrics": METRICS}


def intake(rig: Rig) -> None:
    yesterday = datetime.now(UTC) - DAY
    rig.ours.post("/experiments", design("intake"))  # So that `total` is checked as a number.
    rig.sql.execute(
        "CREATE TABLE events (unit text, event text, time timestamptz, total float8, id text PRIMARY KEY)"
    )

    def body() -> bytes:
        named = events(yesterday, 100_000, USERS).with_columns(
            id=pl.Series(str(uuid.uuid4()) for _ in range(100_000))
        )
        return named.write_csv().encode()

    def post(_: int) -> object:
        sent = body()
        return lambda: (
            json.loads(rig.ours.post("/events", sent, "text/csv"))["stored"] == 100_000 or sys.exit("lost")
        )

    def copy(_: int) -> object:
        sent = body()

        def run() -> None:
            with rig.sql.cursor().copy("COPY events FROM STDIN (FORMAT csv, HEADER)") as copying:
                copying.write(sent)

        return run

    took = side_by_side({"ours": post, "copy": copy}, rounds=5)
    ratio = f"{took['copy'] / took['ours']:.1f}x its rate"
    row("100,000 events with ids, CSV", shown(took["ours"]), f"`COPY`: {shown(took['copy'])}", ratio, "2x")

    def requests(path: str) -> list[bytes]:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {rig.server.token}\r\n"
        sent = []
        for number in range(3200):
            at, id = yesterday.isoformat(), str(uuid.uuid4())
            text = json.dumps(
                [{"unit": f"user-{number}", "event": "order", "time": at, "id": id, "total": 12.5}]
            )
            sent.append(
                f"{head}Content-Type: application/json\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
            )
        return sent

    sides = (rig.ours.port, "/events"), (rig.bare.port, "/bodies")
    rounds = [[asyncio.run(seconds_each(port, requests(path))) for port, path in sides] for _ in range(4)]
    ours, bare = (1 / statistics.median(side) for side in zip(*rounds[1:], strict=True))
    baseline = f"one INSERT: {bare:,.0f} a second"
    row(
        "32 clients, one event a request",
        f"{ours:,.0f} a second",
        baseline,
        f"{ours / bare:.1f}x its rate",
        "1x",
    )


@dataclass
class Shop:
    """Experiments that have run for all of the history, each with new units every day."""

    service: Service
    refresher: Refresher
    scale: float
    users: int
    today: datetime
    by_hand: duckdb.DuckDBPyConnection | None

    def __post_init__(self) -> None:
        simulated_time.set(self.today)
        self.log, self.exposed = Log(self.service), 0
        # Each takes the users in an order of its own, by a step that shares no factor with their number.
        self.steps = [step for step in range(101, 1000, 2) if step % 5][:EXPERIMENTS]
        for number in range(EXPERIMENTS):
            register.register(self.service, OPERATOR, Design.model_validate(design(f"e{number}")))

    def live_a_day(self) -> None:
        new = events(self.today, round(EVENTS_A_DAY * self.scale), self.users)
        places = np.arange(self.exposed, self.exposed + round(EXPOSED_A_DAY * self.scale))
        seen = pl.concat(
            exposures(self.today, places * step % self.users).with_columns(experiment=number)
            for number, step in enumerate(self.steps, 1)
        )
        self.today, self.exposed = self.today + DAY, self.exposed + len(places)
        simulated_time.set(self.today)
        properties = pl.when(pl.col("total").is_not_null()).then(
            pl.struct(pl.col("total").cast(pl.String)).struct.json_encode()
        )
        parts = [
            new.select(stream=EVENTS, unit="unit", name="event", time="time", properties=properties, id=None),
            seen.select(
                stream="experiment", unit="unit", name="variant", time="time", properties=None, id=None
            ),
        ]
        for part in parts:
            self.log.append([Addition(part.cast(SCHEMA))])
        if self.by_hand:
            self.by_hand.register("new", new.to_arrow()).register("seen", seen.to_arrow())
            self.by_hand.execute(
                "INSERT INTO events BY NAME FROM new; INSERT INTO exposures BY NAME FROM seen"
            )

    def one_more_day(self) -> float:
        """From when the day's events are stored until every experiment's results hold them."""
        self.live_a_day()
        took = timed(self.refresher.round)
        assert all(self.view(number).units == self.exposed for number in range(EXPERIMENTS))
        return took

    def view(self, number: int):
        with self.service.database.read() as connection:
            return records.load(connection, OPERATOR, f"e{number}").view

    def from_scratch(self) -> None:
        for number in range(EXPERIMENTS):
            closed = (self.today - 7 * DAY - timedelta(hours=1)).replace(tzinfo=None)
            found = self.by_hand.execute(BY_HAND, {"experiment": number + 1, "closed": closed}).fetchall()[-1]
        results = {result.metric: result for result in self.view(number).results}
        ours = results["revenue"].units, results["revenue"].mean, results["pages"].mean
        assert np.allclose(ours, [found[2], found[3], found[5]]), (ours, found)


@contextmanager
def shop(
    rig: Rig, days: int, scale: float, users: int, by_hand: bool = False
) -> Iterator[tuple[Shop, float]]:
    """After so many days, and with the seconds that a refresher takes to start on them."""
    service = Service.of(Settings(database_url=rig.cluster.new_database(), database_timeout_seconds=0))
    start(service)
    tables = duckdb.connect() if by_hand else None
    if tables:
        tables.execute("""
            SET TimeZone = 'UTC';
            CREATE TABLE events (unit VARCHAR, event VARCHAR, time TIMESTAMP, total DOUBLE);
            CREATE TABLE exposures (experiment INT, unit VARCHAR, variant VARCHAR, time TIMESTAMP)
        """)
    with tempfile.TemporaryDirectory() as folder:
        began = datetime(2026, 1, 1, 6, tzinfo=UTC)
        opened = Shop(service, Refresher(service, Path(folder)), scale, users, began, tables)
        for _ in range(days):
            opened.live_a_day()
        yield opened, timed(opened.refresher.round)
    simulated_time.set(None)
    service.database.close()


def day(rig: Rig) -> None:
    with shop(rig, DAYS, 1, USERS, by_hand=True) as (opened, cold):
        ours, by_hand = opened.one_more_day(), timed(opened.from_scratch)
    baseline = f"a DuckDB query for each: {shown(by_hand)}"
    work = f"{EXPERIMENTS} experiments of 200,000 units after one more day, with 20 million events held"
    row(work, shown(ours), baseline, f"{by_hand / ours:.1f}x faster", "3x")
    row("the same in a refresher that has just started", shown(cold), "")


def history(rig: Rig) -> None:
    scale, took = 1 if "--full" in sys.argv else 0.1, []
    for days in DAYS, 10 * DAYS:
        with shop(rig, days, scale, round(2.5 * USERS * scale)) as (opened, _):
            took.append(opened.one_more_day())
    work = f"a day of {EVENTS_A_DAY * scale:,.0f} events, when experiments and history are 300 days long"
    row(
        work, shown(took[1]), f"30 days: {shown(took[0])}", f"{took[1] / took[0]:.1f}x the time", "at most 2x"
    )


def delay(rig: Rig) -> None:
    """Through the server and its own refresher. The event is of the oldest unit, whose totals were kept."""
    began, path, per_day = datetime.now(UTC) - 10 * DAY, "/experiments/million", USERS // 10
    rig.ours.post("/experiments", design("million"))
    for number in range(10):
        for place, rows in (
            ("/events", events(began + number * DAY, EVENTS_A_DAY, USERS)),
            (f"{path}/exposures", exposures(began + number * DAY, np.arange(per_day) + number * per_day)),
        ):
            rig.ours.post(
                place, rows.write_ipc_stream(None).getvalue(), "application/vnd.apache.arrow.stream"
            )
    assert json.loads(rig.ours.post(f"{path}/refresh", b""))["units"] == USERS

    def revenue() -> float:
        return sum(json.loads(rig.ours.get(path))["results"][1][mean] for mean in ("mean", "control_mean"))

    took = []
    for _ in range(3):
        before, sent = revenue(), time.perf_counter()
        rig.ours.post(
            "/events",
            [
                {
                    "unit": ids(np.zeros(1, int))[0],
                    "event": "order",
                    "time": (began + DAY).isoformat(),
                    "total": 1e9,
                }
            ],
        )
        while revenue() < before + 100:
            time.sleep(0.02)
        took.append(time.perf_counter() - sent)
    row("an event shows in the results, at a million units", shown(max(took)), "", "", "10 s")
    worker = psutil.Process(rig.server.process.pid)
    sizes = [f"{each.memory_info().rss / 2**30:.2f} GiB" for each in (worker, *worker.children())]
    row("memory then: the worker, and its refresher", ", ".join(sizes), "", "", "4 GiB")

    rig.ours.post("/experiments", design("rows") | {"feed": "batches"})
    rows = pl.DataFrame({"unit": range(1000), "variant": ["control", "treatment"] * 500})
    rows = rows.with_columns(**{metric["name"]: pl.Series(draw.integers(0, 2, 1000)) for metric in METRICS})
    rig.ours.post("/experiments/rows/observations", rows.write_csv().encode(), "text/csv")
    for work, end in ("a poll", ""), ("a gate", "/gate"):
        calls = {
            id: lambda _, at=f"/experiments/{id}{end}": lambda: rig.ours.get(at) for id in ("million", "rows")
        }
        ours, plain = side_by_side(calls, rounds=9, burst=100).values()
        row(
            f"{work} of an events feed",
            shown(ours),
            f"of batches: {shown(plain)}",
            f"{ours / plain:.2f}x the time",
            "1x",
        )


def main() -> None:
    parts = [intake, delay, day, history]
    chosen = [part for part in parts if part.__name__ in sys.argv] or parts[:-1]
    row("work", "alphaledger", "baseline", "ratio", "target")
    print("|---|---|---|---|---|")
    for _, together in itertools.groupby(chosen, lambda part: part in (intake, delay)):
        with (
            running() as rig
        ):  # Anew, so that the server's refresher does not run beside the one measured here.
            for part in together:
                part(rig)


if __name__ == "__main__":
    main()
