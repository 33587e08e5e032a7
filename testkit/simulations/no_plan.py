"""Experiments with no plan, which may be told to give up on an effect that they would go on to find."""

import numpy as np

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.outlook.forecast import Forecast, Remainder, gives_up
from alphaledger.stats.moments import Moments
from testkit.simulations.experiments import DURATION, Batch, Scenario, conversion, standings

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
