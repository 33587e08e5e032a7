"""Experiments that randomize stores whose customers keep coming."""

import numpy as np

from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.setup import Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.groups import Groups
from alphaledger.analysis.totals.sums import Details, PhaseStats
from alphaledger.schemas.design import Design
from alphaledger.stats.moments import Moments
from testkit.simulations.experiments import DURATION, START, setup_of

LEVEL, DAYS = 0.025, 14
# The standard deviation of a store's lasting effect and of its day's, where a customer's is 1.
KINDS = {"stores alike": (0, 0), "stores differ": (0.3, 0), "stores differ by the day": (0.05, 0.3)}
PLANS = {"no plan": {}, "duration": {"duration": DURATION, "starts": START}}


def wins(stores: int, kind: str, plan: str, runs: int, lift: float = 0, seed: int = 0) -> float:
    """The share of experiments that win on some day. Stores differ in size by a factor of about five."""
    rng, (lasting, daily) = np.random.default_rng(seed), KINDS[kind]
    design = Design(
        id="stores",
        variants=["a", "b"],
        metrics=[{"name": "value"}],
        columns={"cluster": "store"},
        **PLANS[plan],
    )
    design.metrics *= runs
    setup, arm = setup_of(design, Terms(level=LEVEL * runs)), np.arange(2 * stores) % 2
    sizes, effects = rng.lognormal(4, 0.5, (len(arm), 1)), rng.normal(10, lasting, (len(arm), runs))
    state, won = State.start(setup), np.zeros(runs, dtype=bool)
    for day in range(1, DAYS + 1):
        n = 1 + rng.poisson(sizes) + np.zeros(runs)  # Replications are metrics, which have to be in step.
        means = rng.normal(effects + lift * arm[:, None], np.sqrt(daily**2 + 1 / n))
        groups = Groups.empty([("store", str(at)) for at in range(len(arm))], 2, runs)
        groups.units[range(len(arm)), arm], groups.moments[range(len(arm)), arm] = (
            n,
            Moments.summarized(n, means, 1),
        )
        tally = PhaseStats(groups.units.sum(axis=0), groups.moments.pooled(), Details(clusters=groups))
        time = START + day / DAYS * DURATION
        standing = advance(setup, state, BatchStats.of(tally), BatchStamp(day, time, time))
        state, won = standing.state, won | (standing.p[BETTER] <= LEVEL)
    return float(won.mean())
