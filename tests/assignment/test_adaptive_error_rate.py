"""False wins under adaptive allocation, through the service's own split, looks and stops.

The conversion rate rises from day to day, a third of the apps keep the first payload for good, and a unit's
outcome follows the variant that it gets on the day after its exposure, which may be another by then.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from alphaledger.analysis.look import State, advance
from alphaledger.analysis.setup import Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats, Origin
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.analysis.view import opening_view, updated
from alphaledger.assignment import stopping
from alphaledger.assignment.bucketing import Split, buckets_in
from alphaledger.schemas.assignment import BUCKETS, RampStep, Serving
from alphaledger.schemas.design import Design
from testkit.simulations.experiments import START, conversion, setup_of
from tests.events.feed import DAY

LEVEL, DAYS, UNITS_PER_DAY, RUNS = 0.1, 8, 2000, 300
DESIGN = Design(
    id="adaptive",
    variants=["control", "a", "b", "c"],
    feed="events",
    assignment={"adaptive": True},
    planned_units=DAYS * UNITS_PER_DAY,
    metrics=[
        {"name": "bought", "type": "proportion", "covariate": None, "events": {"event": "o", "window": "1d"}}
    ],
)
SERVING = Serving(seed="s", traffic_seed="t", reserved=[(0, BUCKETS)], ramp=[RampStep(at=START, traffic=1)])


def arm_by_bucket(arms):
    """A bucket that is in no arm gets the control."""
    found = np.zeros(BUCKETS, int)
    for arm, spans in enumerate(arms):
        found[buckets_in(spans)] = arm
    return found


def stats(counts):
    moments = conversion(0.5).moments(counts[:, None], 0)
    return PhaseStats(moments.n, moments)


def run(rng, lifts):
    """Return the treatments that passed at any look, and those that were stopped."""
    setup = setup_of(DESIGN, Terms(level=LEVEL, ledger_alpha=2 * LEVEL)).replace(serving=SERVING)
    state, view, counts = State.start(setup), opening_view(setup, START), np.zeros((4, 4, 2))
    first = served = arm_by_bucket(Split.of(DESIGN, SERVING).arms)
    passed, waiting = set(), None
    for day in range(DAYS + 1):
        time = START + day * DAY
        if waiting:
            phase, arms, buckets, is_stale = waiting
            rates = 0.1 + 0.02 * day + np.array(lifts)[np.where(is_stale, first[buckets], served[buckets])]
            np.add.at(counts[phase], (arms, (rng.random(len(arms)) < rates).astype(int)), 1)
        buckets, is_stale = rng.integers(BUCKETS, size=UNITS_PER_DAY), rng.random(UNITS_PER_DAY) < 1 / 3
        arms = np.where(is_stale, first[buckets], served[buckets])
        counted = setup.weights[-1][arms] > 0  # The join leaves out late exposures to a stopped arm.
        waiting = len(setup.phases) - 1, arms[counted], buckets[counted], is_stale[counted]
        if not day:
            continue
        closed = {phase: stats(counts[phase]) for phase in range(len(setup.phases))}
        batch = BatchStats(closed, vouched=[0], origins=[Origin({}, time.timestamp())])
        result = advance(setup, state, batch, BatchStamp(day, time, time))
        state, view = result.state, updated(setup, view, result)
        passed |= {name for name, gate in view.gates.items() if gate.launch}
        snapshot = SimpleNamespace(setup=setup, view=view, time=time, record=SimpleNamespace(state=state))
        if (change := stopping._due(snapshot)).setup:
            setup, view = change.setup, change.view
            served = arm_by_bucket(Split.of(DESIGN, setup.serving).arms)
            if not stopping._live(view):
                break
    return passed, set(setup.serving.stopped)


@pytest.mark.slow
@pytest.mark.parametrize("lift", [-0.05, 0.05], ids=["beside a loser", "beside a winner"])
def test_treatments_without_an_effect_win_no_more_often_than_the_level(lift):
    rng = np.random.default_rng(0)
    passed, stopped = zip(*(run(rng, [0, 0, 0, lift]) for _ in range(RUNS)), strict=True)
    false_wins = sum(bool(each - {"c"}) for each in passed)
    assert false_wins <= LEVEL * RUNS
    assert sum(map(bool, stopped)) > 0.9 * RUNS
    assert sum("c" in each for each in passed) == pytest.approx(RUNS * (lift > 0), abs=0.05 * RUNS)
