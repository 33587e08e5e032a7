"""Neither sign-ins that the treatment causes nor units in two variants give a false pass."""

from datetime import timedelta

import numpy as np
import pytest
from scipy.stats import binom

from alphaledger.analysis.allowances import LinkSums, estimate_link_effect
from alphaledger.analysis.grid import BETTER, CLEARED
from alphaledger.analysis.look import State, advance
from alphaledger.analysis.setup import Terms
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats, Origin
from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.schemas.design import Design
from alphaledger.schemas.restatement import LinkBias
from alphaledger.stats.moments import Moments
from testkit.api import design
from testkit.simulations.experiments import START, setup_of

RUNS, LOOKS, LEVEL = 1000, 10, 0.025


def share_that_ever_passes(linked, rates, units=20_000, allowed=True, mixed=0.0, test=BETTER, **metric):
    """Each run is a metric of its own. Only the events of linked units are seen."""
    plan = Design(**design(metrics=[{"name": "value", "type": "proportion"} | metric], feed="snapshots"))
    plan.metrics *= RUNS
    setup = setup_of(plan, Terms(level=LEVEL * RUNS), ())
    draw, state, passed = np.random.default_rng(20), State.start(setup), np.zeros(RUNS, dtype=bool)
    chances = [
        [share * rate, share * (1 - rate), 1 - share] for share, rate in zip(linked, rates, strict=True)
    ]
    counts = np.zeros((2, RUNS, 3))
    for look in range(1, LOOKS + 1):
        counts += [draw.multinomial(units // LOOKS, each, RUNS) for each in chances]
        n, seen, time = counts.sum(axis=2), counts[..., 0], START + timedelta(days=look)
        found = estimate_link_effect(LinkSums(*(each[:, None] for each in (n, counts[..., 1], seen, seen))))
        biases = map(LinkBias, found.effect, found.effect, found.noise)
        origins = [
            Origin({}, time.timestamp(), link_bias={"treatment": each} if allowed else {}) for each in biases
        ]
        moments = Moments.summarized(n, seen / n, seen * (1 - seen / n) / (n - 1))
        post = BatchStats({0: PhaseStats(n, moments)}, origins=origins, mixed=round(mixed * n[:, 0].sum()))
        standing = advance(setup, state, post, BatchStamp(look, time, time))
        state, passed = standing.state, passed | (standing.p[test] <= standing.levels[test])
    return passed.mean()


def within_level(share):
    return share * RUNS <= binom.ppf(0.99, RUNS, LEVEL)


@pytest.mark.parametrize("rate", [0.05, 0.6, 0.9])
@pytest.mark.parametrize("linked", [0.32, 0.55])
def test_more_sign_ins_win_no_more_often_than_the_level(rate, linked):
    assert within_level(share_that_ever_passes((0.3, linked), (rate, rate)))


def test_without_the_allowance_they_would_always_win():
    assert share_that_ever_passes((0.3, 0.55), (0.2, 0.2), allowed=False) == 1


def test_a_real_gain_loses_little_power():
    powers = [share_that_ever_passes((0.3, 0.3), (0.1, 0.125), allowed=each) for each in (True, False)]
    assert powers[0] > 0.95 * powers[1] > 0.7


def test_fewer_sign_ins_clear_no_margin_that_the_harm_has_reached():
    guardrail = {"role": "guardrail", "better": "lower", "margin": {"relative": 0.1}, "test": CLEARED}
    assert within_level(share_that_ever_passes((0.5, 0.4), (0.3, 0.33), **guardrail))
    assert share_that_ever_passes((0.5, 0.4), (0.3, 0.33), allowed=False, **guardrail) > 0.99


def test_dilution_clears_no_margin_that_the_harm_has_reached():
    """The true rates are 30% and 27%. Three in ten are assigned again, and follow their second variant."""
    guardrail = {
        "role": "guardrail",
        "better": "higher",
        "margin": {"absolute": 0.03},
        "test": CLEARED,
        "allowed": False,
    }
    rates = 0.85 * 0.30 + 0.15 * 0.27, 0.85 * 0.27 + 0.15 * 0.30
    assert within_level(share_that_ever_passes((1, 1), rates, mixed=0.15, **guardrail))
    assert share_that_ever_passes((1, 1), rates, **guardrail) > 5 * LEVEL
    assert share_that_ever_passes((1, 1), (0.3, 0.3), mixed=0.15, **guardrail) > 0.8


def test_the_corrected_effect_compares_the_rates_among_linked_units():
    n, silent, seen = np.array([[[1000.0], [1000.0]], [[240.0], [440.0]], [[60.0], [110.0]]])
    found = estimate_link_effect(LinkSums(n, silent, seen, seen))
    assert (found.excess, found.effect) == pytest.approx((0.2, 0.05))
    arms = [np.repeat([1, -0.25, 0], [y, q, 1000 - y - q]) for y, q in [(60, 240), (110, 440)]]
    errors = [np.sqrt(sum(np.var(np.maximum(arm, least)) for arm in arms) / 1000) for least in (-1, 0)]
    assert found.noise == pytest.approx(errors[0] - errors[1])
