"""The lengths that the planner predicts from a shop's events, against replays of what came next.

python -m benchmarks.planned_lengths FOLDER [--starts 6] [--runs 400] [--copies 1] [--seed 0]

FOLDER holds grocery_orders.parquet and online_retail_orders.parquet, with `unit`, `time` and `total`.
`--copies` gives each customer so many twins, for a larger shop that can find smaller lifts.

At each start, the service sees only the earlier orders. Customers enter at an order. It is asked which lift
three weeks can find, with the cap that it suggests, and then how long that lift takes. The replay splits the
later customers at random, multiplies the treatment's capped values, and the analysis looks daily.
Its units' values and histories are computed here, and not by the planner's code.

"run" is the average length until a pass, under the recommended duration. "needed" is the shortest duration
that passes in 80% of the runs of all starts.
"""

import argparse
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from fastapi.testclient import TestClient

from alphaledger import context
from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.setup import Terms
from alphaledger.schemas.design import Design
from alphaledger.schemas.plan import Plan
from alphaledger.server.app import create_app
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from alphaledger.stats.moments import Moments
from testkit.api import ok
from testkit.server import TOKEN
from testkit.simulations.experiments import DURATION, Batch, setup_of, standings

DAY, HISTORY, ASKED, LONGEST, POWER = timedelta(days=1), 91, 21, 56, 0.8
SHOPS, WINDOWS = ("grocery", "online_retail"), (7, 28)
DESIGN = {"id": "replay", "variants": ["a", "b"], "feed": "events", "futility": None, "lateness": "0"}


@dataclass(frozen=True)
class Customers:
    """Those who would enter a test: the day of each, its revenue in the window, and that of its history."""

    day: np.ndarray
    value: np.ndarray
    history: np.ndarray

    @classmethod
    def of(cls, log, starts, window, limits):
        entries = log.filter(pl.col("time").is_between(starts, starts + LONGEST * DAY, closed="left"))
        pairs = entries.group_by("unit").agg(first=pl.min("time")).join(log, on="unit")
        age = (pl.col("time") - pl.col("first")).dt.total_microseconds() / 86400e6
        units = pairs.group_by("unit").agg(
            day=(pl.col("first").first() - starts).dt.total_days(),
            value=pl.col("total").filter((age > 0) & (age <= window)).sum(),
            history=pl.col("total").filter((age <= 0) & (age > -HISTORY)).sum(),
        )
        day, value, history = (units.sort("unit")[name].to_numpy() for name in ("day", "value", "history"))
        span = np.array([limits.get("floor", -np.inf), limits.get("cap", np.inf)])
        return cls(day, value.clip(*span), history.clip(*span * HISTORY / window))

    def batches(self, lift, runs, rng):
        treated = rng.integers(2, size=(len(self.day), runs))
        group = (self.day[:, None] * 2 + treated) * runs + np.arange(runs)
        value, history = self.value[:, None] * (1 + lift * treated), np.repeat(self.history, runs)
        sums = Moments.grouped(group.ravel(), LONGEST * 2 * runs, [value.ravel(), None, history, None])
        places = np.arange(LONGEST * 2 * runs).reshape(LONGEST, 2, runs)
        return [Batch(0, sums[places[day]], (day + 1) * DAY / DURATION) for day in range(LONGEST)]


def replay(batches, days, level):
    """Return each run's length, and whether it passed, in a test with this duration."""
    runs = batches[0].moments.n.shape[1]
    metrics = [{"name": "revenue", "covariate": "history"}]
    design = Design(id="replay", variants=["a", "b"], feed="snapshots", duration=days * DAY, metrics=metrics)
    design.metrics *= runs
    looks = standings(setup_of(design, Terms(level=level * runs)), batches[:days], restate=True)
    passes = np.array([(look.p[BETTER] <= level) & ~look.stage.early for look in looks])
    return np.where(passes.any(axis=0), passes.argmax(axis=0) + 1, days), passes.any(axis=0)


def planned(http, window):
    """Return the cap that the planner suggests, and its plan for the lift that `ASKED` days can find."""

    def ask(limits, **fields):
        events = {"event": "order", "value": "total", "aggregate": "sum", "window": f"{window}d"}
        metrics = [{"name": "revenue", "events": events} | limits]
        request = DESIGN | {"entry": "order", "metrics": metrics, "duration": f"{ASKED}d"} | fields
        return Plan(**ok(http.post("/plan", json=request)))

    cap = ask({}).measured.metrics["revenue"].cap
    limits = cap.model_dump(exclude={"saves"}, exclude_none=True) if cap else {}
    return limits, ask(limits, effect={"relative": ask(limits).effect.relative})


def compare(http, log, window, options, rng):
    first, last = (
        time.replace(hour=0, minute=0, second=0) for time in (log["time"].min(), log["time"].max())
    )
    days = np.linspace(HISTORY + 2 * window + 28, (last - first).days - LONGEST - window, options.starts)
    tests, lengths = [], []
    for starts in (first + int(day) * DAY for day in days):
        context.simulated_time.time = starts
        limits, plan = planned(http, window)
        batches = Customers.of(log, starts, window, limits).batches(plan.effect.relative, options.runs, rng)
        ran, _ = replay(batches, min(plan.recommended.duration.days, LONGEST), plan.alpha)
        tests.append((batches, plan))
        lengths.append((plan.recommended.expected.with_effect.days, ran.mean()))
        print(
            f"  {starts:%Y-%m-%d}: lift {plan.effect.relative:.0%}, limits {limits}, run predicted"
            f" {lengths[-1][0]:.1f} days, replayed {lengths[-1][1]:.1f}",
            flush=True,
        )

    def power(days):
        return np.mean([replay(batches, days, plan.alpha)[1] for batches, plan in tests])

    told, found = np.array(lengths).T
    needed = np.mean([plan.days for _, plan in tests])
    tried = [7, 14, ASKED, 28, 42, LONGEST]
    powers = np.maximum.accumulate([power(days) for days in tried])
    replayed = f"{np.interp(POWER, powers, tried):.0f}" if powers[-1] >= POWER else f"over {LONGEST}"
    print(
        f"  run: predicted {told.mean():.1f} days, replayed {found.mean():.1f}"
        f" ({told.mean() / found.mean() - 1:+.0%}, target 15%); within 15% at"
        f" {(abs(told / found - 1) <= 0.15).sum()} of {len(told)} starts\n"
        f"  needed: predicted {needed:.0f} days, replayed {replayed};"
        f" {ASKED} days passed {powers[2]:.0%} of the runs"
    )


@dataclass
class Clock:
    """Stands in for the service's own, in every thread."""

    time: datetime

    def get(self):
        return self.time


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shops", nargs="+", default=SHOPS)
    parser.add_argument("--windows", nargs="+", type=int, default=WINDOWS)
    for name, default in {"starts": 6, "runs": 400, "copies": 1, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    for shop in options.shops:
        log = pl.read_parquet(options.folder / f"{shop}_orders.parquet", columns=["unit", "time", "total"])
        log = log.with_columns(pl.col("time").dt.replace_time_zone("UTC"))
        log = pl.concat(
            log.with_columns(pl.format("{}/{}", "unit", pl.lit(copy)).alias("unit"))
            for copy in range(options.copies)
        )
        context.simulated_time = Clock(datetime.now(UTC))
        with tempfile.TemporaryDirectory() as folder:
            url = f"sqlite:///{folder}/alphaledger.db"
            app = create_app(Settings(database_url=url, admin_token=TOKEN, refresh_events=False))
            start(app.state.service)
            with TestClient(app, headers={"Authorization": f"Bearer {TOKEN}"}) as http:
                for part in log.with_columns(event=pl.lit("order")).iter_slices(50_000):
                    ok(http.post("/events", content=part.write_csv(), headers={"Content-Type": "text/csv"}))
                for window in options.windows:
                    print(f"{shop}, revenue in {window} days")
                    compare(http, log, window, options, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
