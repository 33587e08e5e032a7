"""The refresher of the events feed on Postgres, against hand-written queries.

python -m benchmarks.events [day] [history] [heavy] [idle] [delay] [--size 0.1]

Without names it runs all but `delay`. `--size` scales the traffic; the targets are for a size of 1.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest.mock import patch

import duckdb
import numpy as np
import polars as pl
import psutil
import psycopg

from alphaledger.context import Service, simulated_time
from alphaledger.db import schema
from alphaledger.events.log import Addition, Log
from alphaledger.events.refresh import follow_up, job, join, store, supervision
from alphaledger.events.refresh.loads import QUIET
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.experiments import records, register
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.design import Design
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.tables.events import EVENTS, SCHEMA
from benchmarks.speed.rig import Http, Rig, running, shown, side_by_side, timed
from testkit.load import until
from testkit.server import Server

DAY, MICROSECONDS = timedelta(days=1), 86_400_000_000
SHARES = {"page_view": 0.70, "add_to_cart": 0.15, "search": 0.10, "order": 0.04, "crash": 0.01}
EXPERIMENTS, DAYS, EVENTS_A_DAY, USERS, EXPOSED_A_DAY = 50, 30, 666_667, 1_000_000, 6667
MORE_DAYS = 3
METRICS = [
    {"name": "purchased", "type": "proportion", "events": {"event": "order", "window": "7d"}},
    {"name": "revenue", "events": {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}},
    {"name": "pages", "events": {"event": "page_view", "aggregate": "count", "window": "7d"}},
    {"name": "crashed", "type": "proportion", "role": "guardrail", "better": "lower", "margin": None}
    | {"events": {"event": "crash", "window": "7d"}},
]
ARROW = "application/vnd.apache.arrow.stream"
FUNNELS = [
    {"name": f"funnel_{number}", "type": "proportion", "role": "secondary" if number else "primary"}
    | {"events": {"steps": list(SHARES), "window": f"{24 + number}h"}}
    for number in range(Settings().max_metrics)
]
BY_HAND_TABLES = """
    SET TimeZone = 'UTC';
    CREATE TABLE events (unit VARCHAR, event VARCHAR, time TIMESTAMP, total DOUBLE);
    CREATE TABLE exposures (experiment INT, unit VARCHAR, variant VARCHAR, time TIMESTAMP)
"""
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


def design(id: str, history: bool = False) -> dict[str, object]:
    metrics = [metric if history else metric | {"covariate": None} for metric in METRICS]
    return {"id": id, "variants": ["control", "treatment"], "feed": "events", "metrics": metrics}


class Shop:
    """A database whose days of traffic end now, and experiments that get new units on each of them."""

    def __init__(self, rig: Rig, days: int, events_a_day: float, exposed_a_day: float, users: float) -> None:
        self.url = rig.cluster.new_database()
        self.service = Service.of(Settings(database_url=self.url, database_timeout_seconds=0))
        start(self.service)
        self.events_a_day, self.exposed_a_day, self.users = map(round, (events_a_day, exposed_a_day, users))
        self.log, self.today = Log(self.service), datetime.now(UTC) - days * DAY - 2 * QUIET
        self.running: dict[int, str] = {}
        self.exposed, self.by_hand = 0, None
        simulated_time.set(self.today)

    def register(self, count: int, history: bool = False) -> None:
        first = max(self.running, default=0) + 1
        self.running, self.exposed = {number: f"e{number}" for number in range(first, first + count)}, 0
        for id in self.running.values():
            register.register(self.service, OPERATOR, Design.model_validate(design(id, history)))

    def live_a_day(self) -> None:
        day, self.today = self.today, self.today + DAY
        simulated_time.set(self.today)
        new = events(day, self.events_a_day, self.users)
        total = pl.struct(pl.col("total").cast(pl.String)).struct.json_encode()
        self._append(new, pl.lit(EVENTS), "event", pl.when(pl.col("total").is_not_null()).then(total))
        self._keep_by_hand("events", new)
        self.expose(day)

    def expose(self, day: datetime) -> None:
        """Each experiment takes the users in its own order, by a prime step."""
        places = np.arange(self.exposed, self.exposed + self.exposed_a_day)
        steps = (step for step in range(101, 2000) if all(step % factor for factor in range(2, 45)))
        seen = pl.concat(
            exposures(day, places * step % self.users).with_columns(experiment=number)
            for number, step in zip(self.running, steps, strict=False)
        )
        self.exposed += len(places)
        self._append(seen, "experiment", "variant", None)
        self._keep_by_hand("exposures", seen)

    def _append(self, rows: pl.DataFrame, stream: object, name: str, properties: object) -> None:
        rows = rows.select(stream=stream, unit="unit", name=name, time="time", properties=properties, id=None)
        self.log.append([Addition(rows.cast(SCHEMA))])

    def _keep_by_hand(self, table: str, rows: pl.DataFrame) -> None:
        if self.by_hand:
            self.by_hand.register("new", rows.to_arrow()).execute(f"INSERT INTO {table} BY NAME FROM new")

    def live(self, days: int) -> None:
        """Store the past without indexes, and then build those that a refresher reads."""
        with self.service.database.read() as connection:
            for index in schema.events.indexes:
                index.drop(connection)
            for _ in range(days):
                self.live_a_day()
            for index in schema.events.indexes:
                if "time" in index.columns:
                    index.create(connection)
            connection.exec_driver_sql("VACUUM ANALYZE")
            connection.exec_driver_sql("CHECKPOINT")

    @contextmanager
    def refreshing(self) -> Iterator[float]:
        """Start a refresher in the folder that a server would use, and give the time of its first round."""
        began = time.perf_counter()
        self.refresher = Refresher(self.service, supervision.folder_of(self.service.settings))
        self.refresher.round()
        yield time.perf_counter() - began
        self.refresher.close()

    def one_more_day(self) -> float:
        """Time it from when the day's events are stored until every experiment's results hold them."""
        self.live_a_day()
        simulated_time.set(self.today + QUIET)  # The day came at once, so until then it is taken for a load.
        took = timed(self.refresher.round)
        assert all(self.view(id).units == self.exposed for id in self.running.values())
        return took

    def usual_day(self) -> float:
        """Likely winners are followed up once an hour, and not at every refresh, so that is timed apart."""
        with patch.object(follow_up, "is_promising", return_value=False):
            return statistics.median(self.one_more_day() for _ in range(MORE_DAYS))

    def view(self, id: str):
        with self.service.database.read() as connection:
            return records.load(connection, OPERATOR, id).view

    def from_scratch(self) -> None:
        closed = (self.today + QUIET - 7 * DAY - timedelta(hours=1)).replace(tzinfo=None)
        for number in self.running:
            found = self.by_hand.execute(BY_HAND, {"experiment": number, "closed": closed}).fetchall()[-1]
        results = {result.metric: result for result in self.view(self.running[number]).results}
        ours = results["revenue"].units, results["revenue"].mean, results["pages"].mean
        assert np.allclose(ours, [found[2], found[3], found[5]]), (ours, found)

    def wait_until_current(self, since: float) -> None:
        with self.service.database.read() as connection:
            while max(lag.seconds for lag in store.lags(connection)) > time.monotonic() - since:
                time.sleep(0.1)


def processes(server: Server) -> list[psutil.Process]:
    worker = psutil.Process(server.process.pid)
    return [worker, *worker.children(recursive=True)]


def memory(server: Server) -> str:
    return ", ".join(f"{each.memory_info().rss / 2**30:.2f} GiB" for each in processes(server))


def day(rig: Rig, size: float) -> None:
    shop = Shop(rig, DAYS + MORE_DAYS + 1, EVENTS_A_DAY * size, EXPOSED_A_DAY * size, USERS * size)
    shop.by_hand = duckdb.connect().execute(BY_HAND_TABLES)
    shop.register(EXPERIMENTS)
    shop.live(DAYS)
    with shop.refreshing() as cold:
        ours, followed_up = shop.usual_day(), shop.one_more_day()
    by_hand = timed(shop.from_scratch)
    work = (
        f"{EXPERIMENTS} experiments after one more day, {DAYS * shop.events_a_day:,} events held,"
        " without covariates or the hourly follow-up"
    )
    row(
        work, shown(ours), f"a DuckDB query for each: {shown(by_hand)}", f"{by_hand / ours:.1f}x faster", "6x"
    )
    row(
        "the same with the hourly follow-up of likely winners",
        shown(followed_up),
        "",
        f"{by_hand / followed_up:.1f}x faster",
    )

    # At each restart every experiment has new rows, so none can simply be confirmed.
    shop.exposed_a_day, shop.by_hand = 10, None
    shop.expose(shop.today - DAY)
    join._shared_queries.cache_clear()
    with shop.refreshing() as warm:
        row(
            "a restarted refresher makes all of them current",
            shown(warm),
            f"with an empty folder: {shown(cold)}",
            "",
            "10 s",
        )
    simulated_time.set(None)
    shop.expose(shop.today - DAY)
    launched = time.monotonic()
    with Server(shop.url) as server:
        shop.wait_until_current(launched)
        took, held = time.monotonic() - launched, memory(server)
    assert all(shop.view(id).units == shop.exposed for id in shop.running.values())
    row("the same from launching `serve`, with both processes' imports", shown(took), "")
    row("memory then: the worker, and its refresher", held, "", "", "2 GiB each")


def history(rig: Rig, size: float) -> None:
    """Ten experiments that run for all of the history, at a twentieth of the traffic."""
    days, traffic = [], (EVENTS_A_DAY * size / 20, EXPOSED_A_DAY * size / 4, USERS * size / 1.5)
    for length in DAYS, 10 * DAYS:
        shop = Shop(rig, length + 3 * MORE_DAYS, *traffic)
        shop.register(10)
        shop.live(length)
        with shop.refreshing():
            days.append(shop.usual_day())
    short, long = days
    work = f"a day of {shop.events_a_day:,} events, after 300 days, without the hourly follow-up"
    row(work, shown(long), f"30 days: {shown(short)}", f"{long / short:.1f}x the time", "at most 2x")

    took = []
    for has_history in False, True:
        with shop.service.database.write() as connection:  # The refresher then forgets the earlier ones.
            connection.execute(schema.refreshes.delete())
        shop.register(10, has_history)
        for ago in range(DAYS, 0, -1):
            shop.expose(shop.today - ago * DAY)
        with shop.refreshing():
            took.append(shop.usual_day())
    ratio = f"{took[1] / took[0]:.2f}x the time"
    row(
        "a day with 91 days of history as covariates",
        shown(took[1]),
        f"without: {shown(took[0])}",
        ratio,
        "1.3x",
    )


def send(api: Http, path: str, rows: pl.DataFrame) -> None:
    api.post(path, rows.write_ipc_stream(None).getvalue(), ARROW)


def seconds_to_show(api: Http, id: str, at: datetime, pause: Callable[[], float]) -> float:
    """Time how long an order of the first user takes to reach the results."""

    def revenue() -> float:
        result = json.loads(api.get(f"/experiments/{id}"))["results"][1]
        return result["mean"] + result["control_mean"]

    time.sleep(pause())
    before, sent = revenue(), time.perf_counter()
    order = {"unit": ids(np.zeros(1, int))[0], "event": "order", "time": at.isoformat(), "total": 1e9}
    api.post("/events", [order])
    while revenue() < before + 100:
        time.sleep(0.02)
    return time.perf_counter() - sent


def heavy(rig: Rig, size: float) -> None:
    """Both count orders, so the heavy one is always due. The lag is short, so that it soon has to say so."""
    began, users = datetime.now(UTC) - 10 * DAY, round(USERS * size / 10)
    with Server(rig.cluster.new_database(), refresh_lag_seconds=15) as server:
        api, took = Http(server), []
        for number in range(10):
            send(api, "/events", events(began + number * DAY, round(EVENTS_A_DAY * size / 10), users))
        for fields in design("healthy"), design("heavy") | {"metrics": FUNNELS}:
            api.post("/experiments", fields)
            for number, units in enumerate(np.array_split(np.arange(users), 10)):
                send(api, f"/experiments/{fields['id']}/exposures", exposures(began + number * DAY, units))
            api.post("/experiments/healthy/refresh", b"")
            pause = partial(draw.uniform, 0.5, 1.5)
            took.append(
                statistics.mean(seconds_to_show(api, "healthy", began + DAY, pause) for _ in range(10))
            )
        says_so, held = job.TOO_SLOW in api.get("/experiments/heavy/gate").decode(), memory(server)
    ratio = f"{took[1] / took[0]:.1f}x the time"
    work = f"an event shows in the results, beside a design of {len(FUNNELS)} five-step funnels"
    row(work, shown(took[1]), f"alone: {shown(took[0])}", ratio, "at most 2x")
    row("the heavy design's gate says that it is too slow", "yes" if says_so else "no", "", "", "yes")
    row("memory then: the worker, and its refresher", held, "", "", "2 GiB each")


def idle(rig: Rig, size: float) -> None:
    """Add the costs of a quiet stretch and of the refreshes that close windows, each at its own frequency."""
    shop, quiet = Shop(rig, 10, 2000, 100, 2000), 42
    shop.register(100)
    shop.live(10)
    simulated_time.set(None)
    launched = time.monotonic()
    with Server(shop.url) as server, psycopg.connect(shop.url, autocommit=True) as sql:

        def costs() -> np.ndarray:
            [(log,)] = sql.execute("SELECT pg_current_wal_insert_lsn() - '0/0'")
            return np.array([float(log), *(sum(each.cpu_times()[:2]) for each in processes(server))])

        def refresh_all() -> None:
            """Make them due as the end of a pause does. A caller's request would compute more."""
            [(began,)] = sql.execute("SELECT now()")
            sql.execute("UPDATE experiments SET history = history + 1")
            done = "SELECT DISTINCT experiment FROM batches WHERE created_at > %s"
            until(lambda: sql.execute(done, [began]).rowcount == len(shop.running), seconds=600)

        shop.wait_until_current(launched)
        before = costs()
        time.sleep(quiet)
        between = costs()
        sql.execute("CHECKPOINT")  # Each page that a refresh changes is then logged whole.
        refresh_all()
        log, worker, refresher = (between - before) / quiet + (
            costs() - between
        ) / job.LONGEST_PAUSE.total_seconds()
    cpu = f"{worker + refresher:.1%} of a core, of which the refresher {refresher:.1%}"
    row("100 idle experiments: CPU, extrapolated", cpu, "", "", "1.9%")
    row("100 idle experiments: WAL, extrapolated", f"{log * 86400 / 1e6:,.0f} MB a day", "", "", "200 MB")


def delay(rig: Rig, size: float) -> None:
    """The event is of the oldest unit, whose totals were kept."""
    began, users = datetime.now(UTC) - 10 * DAY, round(USERS * size)
    rig.ours.post("/experiments", design("million"))
    for number, units in enumerate(np.array_split(np.arange(users), 10)):
        send(rig.ours, "/events", events(began + number * DAY, round(EVENTS_A_DAY * size), users))
        send(rig.ours, "/experiments/million/exposures", exposures(began + number * DAY, units))
    assert json.loads(rig.ours.post("/experiments/million/refresh", b""))["units"] == users
    took = max(seconds_to_show(rig.ours, "million", began + DAY, draw.random) for _ in range(3))
    row(f"an event shows in the results, at {users:,} units", shown(took), "", "", "10 s")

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
    parts = {part.__name__: part for part in (day, history, heavy, idle, delay)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts)[:-1])
    parser.add_argument("--size", type=float, default=1)
    arguments = parser.parse_args()
    row("work", "alphaledger", "baseline", "ratio", "target")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, running() as rig:
        os.environ["TMPDIR"] = tempfile.tempdir = folder  # The refreshers' files go with it.
        for name in arguments.parts:
            parts[name](rig, arguments.size)
            simulated_time.set(None)


if __name__ == "__main__":
    main()
