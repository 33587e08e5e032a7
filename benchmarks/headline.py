"""A programme of 500 tests on real shops' customers: the service against one look at p < 0.05.

python -m benchmarks.headline FOLDER [--runs 20] [--seed 2028] [--case NAME]

FOLDER holds grocery_orders.parquet and online_retail_orders.parquet, with `unit`, `time` and `total`.
With the peers installed, it has gbstats' sequential test as well.

A customer enters at its first order in four weeks. Each test draws such customers at random, on 28 days.
Revenue is capped at its 99.9th percentile. One test in ten has a real effect, for which the t-test expects
a z of |N(3, 1)|. The t-test and gbstats adjust for the same metric over the 7 days before.

The service has 91 days of history, a new ledger and 20 tests running at once. Its planner sizes the tests
for the lift that the t-test finds 80% of the time. They ship at a pass, and give up when the outlook says so.
Traffic is a share of the t-test's: the units analysed at the decision, and all those exposed by then, since
units go on entering while the analysed ones' windows close.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtri

from alphaledger.analysis.planning.planner import plan
from alphaledger.analysis.setup import Terms
from alphaledger.policies import Ledger, Rules
from alphaledger.schemas.plan import PlanRequest
from alphaledger.stats.moments import Moments
from benchmarks.giving_up import on_a_ledger
from testkit.simulations.experiments import Batch, Scenario, conversion, setup_of
from testkit.simulations.giving_up import DAYS, EXPERIMENTS, FUTILITY, Courses

DAY, HISTORY, SHORT_HISTORY, ENTRY = timedelta(days=1), 91, 7, 28
DAILY = 200  # The t-test's units in each arm on each day.
CRITICAL, SHOPS = float(ndtri(0.975)), ("grocery", "online_retail")
CASES = {
    "revenue": {},
    "conversion": {"is_binary": True},
    "short-window": {"window": 7},
    "new-visitors": {"is_new": True},
}
T_TEST = "t-test"
FIGURES = "longest run", "exposed", "analysed", "real effects found", "false wins", "lifts shipped"
OURS = "alphaledger, the days needed", "alphaledger, a quarter more", "alphaledger, the recommended limit"


@dataclass(frozen=True)
class Population:
    value: np.ndarray
    history: np.ndarray
    short_history: np.ndarray
    cap: float
    is_binary: bool
    window: int

    @classmethod
    def of(cls, log, window=28, is_binary=False, is_new=False):
        """Pool the customers of every four weeks that have a whole history and whole windows."""
        first, last = log["time"].min() + HISTORY * DAY, log["time"].max() - window * DAY
        period = (pl.col("time") - first).dt.total_days() // ENTRY
        entries = log.filter(pl.col("time") >= first, period < (last - first) // (ENTRY * DAY))
        pairs = entries.group_by("unit", period=period).agg(entry=pl.min("time")).join(log, on="unit")
        age = (pl.col("time") - pl.col("entry")).dt.total_seconds() / 86400
        amount = pl.col("total").is_not_null() if is_binary else pl.col("total")
        spans = {"value": (0, window), "history": (-HISTORY, 0), "short": (-SHORT_HISTORY, 0)}
        sums = {name: amount.filter(age.is_between(*span, "right")).sum() for name, span in spans.items()}
        units = pairs.group_by("unit", "period").agg(**sums).sort("unit", "period")
        value, history, short = (units[name].cast(pl.Float64).to_numpy() for name in spans)
        if is_new:
            history, short = 0 * history, 0 * short
        if is_binary:
            return cls(1.0 * (value > 0), np.log1p(history), np.log1p(short), 1, True, window)
        cap = float(np.quantile(value, 0.999))
        return cls(value, history.clip(max=cap * HISTORY / window), short.clip(max=cap), cap, False, window)

    def figures(self, covariate):
        """Return the mean, and the variance that a covariate leaves."""
        value = self.value.clip(max=self.cap)
        explained = np.corrcoef(value, covariate)[0, 1] ** 2 if covariate.any() else 0
        return value.mean(), value.var() * (1 - explained)

    def draw(self, rng, lifts, daily):
        """Return one day's units, shaped (arm, test, unit), and their values."""
        units = rng.integers(len(self.value), size=(2, len(lifts), daily))
        values, real = self.value[units], lifts > 0
        if self.is_binary:
            converts = lifts[real, None] * self.value.mean() / (1 - self.value.mean())
            values[1, real] += rng.random((real.sum(), daily)) < converts
        else:
            values[1, real] *= 1 + lifts[real, None]
        return units, values.clip(max=self.cap)


def moments(values, covariates):
    columns = np.stack([values, covariates], axis=-2)
    means, found = columns.mean(axis=-1), Moments.empty(values.shape[:-1])
    columns -= means[..., None]
    found.n[...], found.mean[..., ::2] = values.shape[-1], means
    found.comoment[..., ::2, ::2] = columns @ columns.swapaxes(-1, -2)
    return found


def adjusted(arms):
    """Return each arm's mean and variance under CUPED (Deng, Xu, Kohavi and Walker, 2013)."""
    yy, xy, xx = (arms.comoment[..., row, column] for row, column in ((0, 0), (0, 2), (2, 2)))
    slope, before = xy.sum(axis=0) / np.maximum(xx.sum(axis=0), 1e-300), arms.mean[..., 2]
    variance = (yy - 2 * slope * xy + slope**2 * xx) / (arms.n - 1)
    return arms.mean[..., 0] - slope * (before - before.mean(axis=0)), variance


def z_of(arms):
    mean, variance = adjusted(arms)
    return (mean[1] - mean[0]) / np.sqrt((variance / arms.n).sum(axis=0))


def gbstats(looks):
    """Return the wins and the shares used of its sequential test, which stops at p < 0.05."""
    from benchmarks import peers

    won, used = np.zeros(EXPERIMENTS, bool), np.ones(EXPERIMENTS)
    for share, arms in zip(DAYS, looks, strict=True):
        mean, variance = adjusted(arms)
        for at in np.flatnonzero(~won & (z_of(arms) > CRITICAL)):
            if peers.win_p_value(*map(peers.mean, arms.n[:, at], mean[:, at], variance[:, at])) < 0.05:
                won[at], used[at] = True, share
    return won, used


def planned_sizes(population, scenario, lift):
    """Return the daily units in each arm for each of `OURS`, from the planner's answer for a lift."""
    mean, variance = population.figures(population.history)
    request = PlanRequest(
        **scenario.design("dated snapshots"),
        baseline={"mean": mean, "variance": variance},
        effect={"relative": lift},
    )
    found = plan(setup_of(request, Terms(level=Ledger(Rules()).register().level)), request)
    sizes = dict(zip(OURS, (found.units, 1.25 * found.units, found.recommended.units), strict=True))
    return {name: round(units / 2 / len(DAYS)) for name, units in sizes.items()}


def simulate(population, runs, rng):
    """By method, return each programme's figures, in the order of `FIGURES`."""
    metric = {"covariate": "history"} | ({"type": "proportion"} if population.is_binary else {})
    scenario = Scenario(metric, (conversion(0.5),) * 2, 1, looks=DAYS)
    mean, variance = population.figures(population.short_history)
    error = np.sqrt(2 * variance / (DAILY * len(DAYS))) / mean
    sizes = {T_TEST: DAILY} | planned_sizes(population, scenario, (CRITICAL + ndtri(0.8)) * error)
    rows = defaultdict(list)
    for _ in range(runs):
        lifts = error * (rng.random(EXPERIMENTS) < 0.1) * np.abs(rng.normal(3, 1, EXPERIMENTS))
        days = defaultdict(list)
        for _ in DAYS:
            units, values = population.draw(rng, lifts, max(sizes.values()))
            for name, size in sizes.items():
                covariate = population.short_history if name == T_TEST else population.history
                days[name].append(moments(values[..., :size], covariate[units[..., :size]]))
        looks = list(accumulate(days[T_TEST]))
        ends = {T_TEST: (z_of(looks[-1]) > CRITICAL, np.ones(EXPERIMENTS))}
        if find_spec("gbstats"):
            ends["gbstats, sequential"] = gbstats(looks)
        for name in OURS:
            batches = [Batch(0, day, share) for day, share in zip(days[name], DAYS, strict=True)]
            won, used, _ = on_a_ledger(Courses.of(scenario, batches, "dated snapshots"), 0, FUTILITY)
            ends[name] = won > 0, used
        for name, (won, used) in ends.items():
            size, false = sizes.get(name, DAILY) / DAILY, (won & (lifts == 0)).sum() / max(won.sum(), 1)
            exposed = np.minimum(used + population.window / len(DAYS), 1)
            traffic = size, size * exposed.mean(), size * used.mean()
            rows[name].append([*traffic, won[lifts > 0].mean(), false, lifts[won].sum()])
    return {name: np.array(values) for name, values in rows.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=20, help="programmes for each shop and case")
    parser.add_argument("--seed", type=int, default=2028)
    parser.add_argument("--case", choices=list(CASES), action="append")
    parser.add_argument("--shop", choices=SHOPS, action="append")
    options = parser.parse_args()
    for case in options.case or CASES:
        for shop in options.shop or SHOPS:
            population = Population.of(
                pl.read_parquet(options.folder / f"{shop}_orders.parquet"), **CASES[case]
            )
            rng = np.random.default_rng([options.seed, list(CASES).index(case), SHOPS.index(shop)])
            rows = simulate(population, options.runs, rng)
            print(f"\n{shop}, {case}", *FIGURES, sep=" | ")
            for name, row in rows.items():
                pairs = zip(row.mean(axis=0), row.std(axis=0) / np.sqrt(len(row)), strict=True)
                print(name, *(f"{mean:.3f} ± {error:.3f}" for mean, error in pairs), sep=" | ", flush=True)
            for name in OURS if case == "revenue" else ():
                _, _, analysed, power, false, _ = rows[name].mean(axis=0)
                is_met = power >= rows[T_TEST][:, 3].mean() and analysed <= 0.5 and false < 0.05
                verdict = "met" if is_met else "MISSED"
                print(f"{verdict} by {name}: as many real effects on half the units analysed, under 5% false")


if __name__ == "__main__":
    main()
