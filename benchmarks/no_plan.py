"""How often a design with no plan is told to give up on an effect that it would go on to find.

Run as `python -m benchmarks.no_plan [--runs N]`. Each row is a daily post for some weeks, at a new ledger's
first level. Real effects are spread evenly up to a final z of 6, so many are only just found.
"""

import argparse

import numpy as np

from alphaledger.analysis.forecast import Forecast, Remainder, gives_up
from alphaledger.analysis.grid import BETTER
from alphaledger.stats.moments import Moments
from benchmarks.simulation import DURATION, Batch, Scenario, conversion, standings

LEVEL, WEEKS, DAILY = 0.05 / 21, (2, 4, 8, 16), (1000, 20_000, 500_000)


def mistakes(weeks: int, daily: int, runs: int, doubling: bool = False) -> tuple[float, float]:
    """The share of the wins that come after advice to stop; and that of idle tests told to stop.

    With `doubling`, the end is always twice today's size.
    """
    rng, days, n = np.random.default_rng(0), 7 * weeks, np.full((2, 2 * runs), daily / 2)
    effects = np.append(rng.uniform(0, 6, runs), np.zeros(runs)) * np.sqrt(4 / (days * daily))
    means = 10 + np.stack([0 * effects, effects]) + rng.normal(size=(days, *n.shape)) / np.sqrt(n)
    batches = [
        Batch(0, Moments.summarized(n, mean, 1 + 0 * n), day / DURATION.days)
        for day, mean in enumerate(means, 1)
    ]
    setup = Scenario({}, (conversion(0.1),) * 2, daily).setup("mixture", LEVEL, 2 * runs)
    won, stopped = np.zeros((2, 2 * runs), dtype=bool)
    for standing in standings(setup, batches):
        arrivals = standing.state.totals.arrivals
        (remainder,) = [Remainder(arrivals.total, None, "")] if doubling else Remainder.each(setup, arrivals)
        forecast = Forecast.of(setup, standing, remainder)
        won |= standing.p[BETTER] <= LEVEL
        stopped |= ~won & gives_up(forecast.chance, forecast.share, setup.design.futility)
    return stopped[:runs][won[:runs]].mean(), stopped[runs:].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("wins given up on / idle tests stopped", *(f"{weeks} weeks" for weeks in WEEKS), sep=" | ")
    for daily, doubling in [*((daily, False) for daily in DAILY), (DAILY[1], True)]:
        cells = ("{:.1%} / {:.0%}".format(*mistakes(weeks, daily, runs, doubling)) for weeks in WEEKS)
        print(f"{daily:,} a day" + ", by twice today's size" * doubling, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
