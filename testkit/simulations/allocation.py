"""Experiments with adaptive allocation, alone and in sequence on a ledger."""

import numpy as np

from alphaledger.policies import Ledger
from alphaledger.stats import Mixture, Moments, allocate_by_mean, compare
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION

LEVEL = 0.05


def phases(rng, rates, *, adaptive=True, units=2000, growth=1.15, limit=60, season=0.0):
    """Yield conversions so far, as moments (arm, phase), and the proposal after each phase.

    Every phase is `growth` times as large as the last, and `season` moves all rates together.
    """
    weights, seen = np.full(len(rates), 1 / len(rates)), Moments.empty((len(rates), limit))
    for phase in range(limit):
        n = rng.multinomial(round(units * growth**phase), weights)
        rate = rng.binomial(n, rates + season * np.sin(phase)) / np.maximum(n, 1)
        seen[:, phase] = Moments.summarized(n, rate, rate * (1 - rate) * n / np.maximum(n - 1, 1))
        so_far = seen[:, : phase + 1]
        proposal = allocate_by_mean(so_far, weights, LEVEL, binary=True)
        yield so_far, proposal
        if adaptive:
            weights = proposal.weights


def identify(rng, rates, **options):
    """The units used when an arm is named, and whether it is the best."""
    for seen, proposal in phases(rng, rates, **options):
        if proposal.best is not None:
            return seen.n.sum(), proposal.best == rates.argmax()
    return np.inf, False


def bandit_p_value(rng, rates, level, **options):
    """Run until some treatment beats the control at `level`: the experiment's p-value and that treatment."""
    pairs = np.stack([np.zeros(len(rates) - 1, int), np.arange(1, len(rates))])[:, None]
    for seen, _ in phases(rng, rates, **options):
        comparison = compare(seen[pairs, np.arange(seen.n.shape[1])[:, None]], binary=True)
        p = Mixture(comparison.information / DEFAULT_PRIOR_INFORMATION).p_value(
            comparison.z() * comparison.ready
        )
        if len(p) * p.min() <= level:
            break
    return min(1.0, len(p) * p.min()), 1 + p.argmin()


def programme(rng, experiments, real_share):
    """A default ledger of five-arm experiments under a moving base rate: false wins, wins, real effects."""
    ledger, false, real = Ledger(), 0, 0
    for _ in range(experiments):
        rates = np.full(5, 0.2)
        if rng.random() < real_share:
            rates[rng.integers(1, 5)] += 0.05
            real += 1
        draw = ledger.register()
        p, winner = bandit_p_value(rng, rates, draw.level, growth=1, limit=8, season=0.08)
        false += ledger.judge(draw, p_value=p) and rates[winner] <= rates[0]
    return false, ledger.discoveries, real
