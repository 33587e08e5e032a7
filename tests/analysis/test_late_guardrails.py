"""Seeded simulation of a guardrail that is added halfway through a plan, and watched past its end."""

from datetime import UTC, datetime

import numpy as np
import pytest

from alphaledger.analysis.grid import CLEARED
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.setup import Revision, Setup, Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats
from alphaledger.analysis.totals.rearranging import rearranged
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Phase
from alphaledger.stats.moments import Moments
from testkit.api import GUARDRAIL, design

TIME, ARM, MARGIN = datetime(2026, 3, 2, tzinfo=UTC), 2000, 0.1
SETUP = Setup(
    design=Design(
        **design(max_units=8 * ARM, metrics=[{"name": "value"}, GUARDRAIL | {"margin": {"absolute": MARGIN}}])
    ),
    terms=Terms(),
    phases=[Phase(phase=1, weights=[1, 1], started_at=TIME)],
    revised={"errors": Revision(key="errors", at=TIME, guardrails=1)},
)


def clears(draw, harm):
    state = State.start(SETUP)
    for batch in range(1, 9):
        values = draw.normal(5, size=(2, 2, ARM))
        values[1, 1] += harm
        post = BatchStats({0: PhaseStats(np.full((2, 2), float(ARM)), Moments.of(values))}, keys=SETUP.keys)
        if batch <= 2:
            post = rearranged(rearranged(post, ["value"]), SETUP.keys)
        standing = advance(SETUP, state, post, BatchStamp(batch, TIME))
        state = standing.state
        if standing.p[CLEARED, 1] <= standing.levels[CLEARED, 1]:
            return True
    return False


@pytest.mark.slow
def test_it_clears_a_harm_at_its_margin_no_more_often_than_its_level():
    draw, runs = np.random.default_rng(1), 200
    rate = np.mean([clears(draw, MARGIN) for _ in range(runs)])
    assert rate <= 0.025 + 2.5 * np.sqrt(0.025 / runs)
    assert all(clears(draw, 0) for _ in range(20))
