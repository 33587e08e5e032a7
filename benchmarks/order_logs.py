"""A/A tests on two real shops' orders, through the events feed and through `sync`.

python -m benchmarks.order_logs FOLDER [--tests 256] [--seed 0] [--feed events|sync]

FOLDER holds grocery_orders.parquet and online_retail_orders.parquet, with `unit`, `time` and `total`.
No variant changes anything, so every pass is false. The data is whole at every look but one, so a block at
any of those is false too.

A test starts at a random hour and lasts 14 days. Customers meet it after each order, so most return. Some are
anonymous at first and sign in later. At the end the treatment is launched, and the flag goes on logging it.
A few orders come up to two days late. The pipeline stops on day 10, and the rest is loaded on day 22 in two
parts, with a look between them. The days without any order are stated as closed.

A few tests share each start, its load of orders and a real server. Each has a ledger that gives it 0.05.
Harm has levels of its own, which allow 7.5% of false fails here.
"""

import argparse
import shutil
import socket
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import uvicorn
from scipy.stats import beta

from alphaledger import Client, context
from alphaledger.events.refresh.loads import QUIET
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.schemas.population import WEEKDAYS
from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.warehouse import sync

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
SHOPS, TOKEN, LEVEL = ("grocery", "online_retail"), "a-token-for-this-benchmark-alone-0123456789", 0.05
HISTORY, DURATION, PEEK, LAST_LOOK = 28 * DAY, 14 * DAY, 10 * DAY, 22 * DAY
ANONYMOUS, LATE, TESTS_TOGETHER = 0.3, 0.02, 4
ORDERS = {"event": "order", "window": "7d"}
BOUGHT = {"name": "bought", "type": "proportion", "events": ORDERS}
REVENUE = {"name": "revenue", "events": ORDERS | {"value": "total", "aggregate": "sum"}}
GUARDRAIL = {"role": "guardrail", "better": "higher", "margin": None}
METRICS = [BOUGHT, REVENUE | GUARDRAIL], [REVENUE, BOUGHT | GUARDRAIL]


@dataclass
class Clock:
    """Stands in for the service's own, in every thread."""

    time: datetime | None = None

    def get(self):
        return self.time


@dataclass(frozen=True)
class Period:
    """What a shop logs around one start. Each row has the time at which it `arrives`."""

    starts: datetime
    metrics: list[dict]
    orders: pl.DataFrame
    links: pl.DataFrame
    exposures: dict[str, pl.DataFrame]  # By test. `unit` is the id that was logged, and `user` the customer.


def period(log, rng):
    first, last = log["time"].min() + 7 * DAY, log["time"].max() - LAST_LOOK
    starts = (first + int(rng.integers((last - first) // HOUR)) * HOUR).replace(minute=0, second=0)
    orders = log.filter(pl.col("time").is_between(starts - HISTORY, starts + LAST_LOOK))

    def delays(count, longest):
        return pl.Series((rng.random(count) * longest.total_seconds()).astype(int) * 10**6, dtype=pl.Duration)

    late = pl.Series(rng.random(orders.height) < LATE)
    orders = orders.with_columns(
        event=pl.lit("order"),
        arrives=pl.when(late).then(pl.col("time") + delays(orders.height, 2 * DAY)).otherwise("time"),
    )
    seen = orders.select(user="unit", time=pl.col("time") + MINUTE).filter(pl.col("time") >= starts)
    users = seen.group_by("user").agg(pl.min("time")).sort("user")
    links = users.select(
        "user", anonymous="device-" + pl.col("user"), signed_in=pl.col("time") + delays(users.height, 2 * DAY)
    ).filter(pl.Series(rng.random(users.height) < ANONYMOUS))
    seen = seen.join(links, "user", "left", maintain_order="left").select(
        "user",
        "time",
        unit=pl.when(pl.col("time") < pl.col("signed_in")).then("anonymous").otherwise("user"),
        arrives="time",
    )

    def assigned():
        treated = users["user"].filter(pl.Series(rng.random(users.height) < 0.5))
        sees_it = pl.col("user").is_in(treated.implode()) | (pl.col("time") >= starts + DURATION)
        return seen.with_columns(
            variant=pl.when(sees_it).then(pl.lit("treatment")).otherwise(pl.lit("control"))
        )

    exposures = {f"test-{number}": assigned() for number in range(TESTS_TOGETHER)}
    return Period(
        starts, METRICS[rng.integers(2)], orders, links.with_columns(arrives="signed_in"), exposures
    )


def closed_days(log):
    days = pl.date_range(log["time"].min().date(), log["time"].max().date(), eager=True)
    closed = days.filter(~days.is_in(log["time"].dt.date().implode())).to_list()
    often = Counter(WEEKDAYS[day.weekday()] for day in closed)
    return {"days": closed, "weekdays": [name for name, count in often.items() if count > len(days) / 14]}


@contextmanager
def serving(database):
    """A real server on loopback, without its background work, which goes by the real clock."""
    app = create_app(Settings(database_url=f"sqlite:///{database}", admin_token=TOKEN))
    start(app.state.service)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield app.state.service, url
        finally:
            server.should_exit = True
            thread.join()
            app.state.service.database.close()


class EventsFeed:
    name = "events"

    def __init__(self, period, client, url, service, folder):
        self.period, self.client, self.url = period, client, url
        self.refresher, self.sent = Refresher(service, folder), period.starts - HISTORY - DAY

    def load(self, until):
        def due(rows):
            return rows.filter(pl.col("arrives").is_between(self.sent, until, closed="right"))

        if len(orders := due(self.period.orders)):
            self.client.events.send(orders.select("unit", "event", "time", "id", "total"))
        for id, exposures in self.period.exposures.items():
            if len(rows := due(exposures)):
                self.client.events.expose(id, rows.select("unit", "variant", "time"))
        batch = [
            {"type": "identify", "userId": user, "anonymousId": anonymous, "timestamp": at.isoformat()}
            for user, anonymous, at, _ in due(self.period.links).iter_rows()
        ]
        if batch:
            httpx.post(f"{self.url}/v1/batch", json={"batch": batch}, auth=(TOKEN, "")).raise_for_status()
        self.sent = until

    def look(self):
        self.refresher.round()
        return [self.client.experiment(id) for id in self.period.exposures]


class SyncFeed:
    """The warehouse replaces an anonymous id with the user's once it knows their link."""

    name = "batches"

    def __init__(self, period, client, url, service, folder):
        self.period, self.client, self.folder = period, client, folder

    def load(self, until):
        arrived = pl.col("arrives") <= until
        self.period.orders.filter(arrived).write_parquet(self.folder / "orders.parquet")
        linked = pl.col("unit").is_in(self.period.links.filter(arrived)["anonymous"].implode())
        pl.concat(
            rows.filter(arrived).with_columns(
                test=pl.lit(id), unit=pl.when(linked).then("user").otherwise("unit")
            )
            for id, rows in self.period.exposures.items()
        ).write_parquet(self.folder / "exposures.parquet")

    def look(self):
        exposures, orders = (
            {"table": str(self.folder / f"{name}.parquet"), "unit": "unit", "time": "time"}
            for name in ("exposures", "orders")
        )
        source = {
            "connection": "duckdb://",
            "assignments": exposures | {"variant": "variant", "experiment": "test"},
            "events": {"order": orders},
        }
        return [
            sync(source, self.client, experiment=id, as_of=context.now()).experiment
            for id in self.period.exposures
        ]


FEEDS = {"events": EventsFeed, "sync": SyncFeed}


def looks(feed, clock) -> Iterator[tuple[str, list]]:
    """Each look's name and its views. Nobody says that a load is complete, so the service has to tell."""
    starts = feed.period.starts
    for name, at in ("peek", starts + PEEK), ("last", starts + LAST_LOOK):
        clock.time = at - QUIET - 2 * MINUTE
        if name == "last":
            feed.load(starts + PEEK + 2 * DAY)
            yield "partial", feed.look()
            clock.time += MINUTE
        feed.load(clock.time)
        clock.time = at
        feed.load(at)
        yield name, feed.look()


@dataclass
class Outcomes:
    tests: int = 0
    passed: int = 0
    passed_on_part: int = 0
    failed: int = 0
    blocked: int = 0
    causes: Counter = field(default_factory=Counter)

    def add(self, views, label):
        """`views` has one test's view at each look."""
        found = {f.check: f.detail for name in ("peek", "last") for f in views[name].health if f.blocks}
        if not found and not all(result.final for result in views["last"].results):
            found["no last look"] = "; ".join(views["last"].gates["treatment"].reasons)
        for cause, detail in found.items():
            print(f"{label}: {cause}: {detail}", flush=True)
        self.tests += 1
        self.passed += any(view.gates["treatment"].launch for view in views.values())
        self.passed_on_part += views["partial"].gates["treatment"].launch
        self.failed += any(view.gates["treatment"].verdict == "fail" for view in views.values())
        self.blocked += bool(found)
        self.causes.update(found.keys())

    def share(self, count):
        """With its 95% Clopper-Pearson interval."""
        low = beta.ppf(0.025, count, self.tests - count + 1) if count else 0
        high = beta.ppf(0.975, count + 1, self.tests - count) if count < self.tests else 1
        return f"{count} ({count / self.tests:.1%}; {low:.1%} to {high:.1%})"


def replay(period, closed, feed_type, clock, template):
    """For each test, its view at each look."""
    clock.time = period.starts
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(shutil.copy(template, folder)) as (service, url),
        Client(url, TOKEN) as client,
    ):
        client.population.set_closed_days(closed)
        plan = {"starts": period.starts, "duration": DURATION, "metrics": period.metrics}
        for id in period.exposures:
            client.create_ledger(id, alpha=LEVEL, policy="lond", gamma=[1])
            view = client.register(
                plan, id=id, ledger=id, variants=["control", "treatment"], feed=feed_type.name
            )
            assert view.alpha == LEVEL
        views = dict(looks(feed_type(period, client, url, service, Path(folder)), clock))
    return [dict(zip(views, each, strict=True)) for each in zip(*views.values(), strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tests", type=int, default=256, help="in all, over both shops and both feeds")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--feed", choices=FEEDS, help="run only this feed's share")
    options = parser.parse_args()
    context.simulated_time = clock = Clock()
    outcomes = defaultdict(Outcomes)
    periods = max(1, options.tests // (len(SHOPS) * len(FEEDS) * TESTS_TOGETHER))
    with tempfile.TemporaryDirectory() as folder:
        with serving(template := Path(folder) / "alphaledger.db"):
            pass
        for at, shop in enumerate(SHOPS):
            log = pl.read_parquet(options.folder / f"{shop}_orders.parquet").with_row_index("id")
            log = log.with_columns(
                pl.col("time").dt.replace_time_zone(str(UTC)), pl.col("id").cast(pl.String)
            )
            for place, feed in enumerate(FEEDS):
                rng = np.random.default_rng([options.seed, at, place])
                for _ in range(periods if options.feed in (None, feed) else 0):
                    drawn = period(log, rng)
                    for views in replay(drawn, closed_days(log), FEEDS[feed], clock, template):
                        outcomes[feed, shop].add(views, f"{feed}, {shop}, from {drawn.starts:%Y-%m-%d %H:%M}")
    report(outcomes)


def report(outcomes):
    each = [vars(one) for one in outcomes.values()]
    total = Outcomes(
        **{name: sum((one[name] for one in each), zero) for name, zero in vars(Outcomes()).items()}
    )
    print()
    print("| feed | shop | tests | level | false passes | mid-load passes | false fails | blocked | causes |")
    print("|---" * 9 + "|")
    for (feed, shop), one in [*sorted(outcomes.items()), (("all", "both"), total)]:
        causes = ", ".join(f"{cause} {count}" for cause, count in one.causes.most_common())
        shares = f"{one.share(one.passed)} | {one.passed_on_part} | {one.failed} | {one.share(one.blocked)}"
        print(f"| {feed} | {shop} | {one.tests} | {LEVEL:.0%} | {shares} | {causes} |")
    print("\nThe targets are false passes within the level, and under 1% blocked.")
    print(f"It took {time.process_time() / 60:.1f} CPU minutes.")


if __name__ == "__main__":
    main()
