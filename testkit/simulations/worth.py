"""Programmes with known effects, to compare the expected lift with the truth."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.prior import CAUTIOUS, Fit, Sample

LOOKS, LEVEL, FUTILITY = 14, 0.005, 0.02
SHARES = np.arange(1, LOOKS + 1)[:, None] / LOOKS
# True log lifts, in units of a typical test's final standard error.
EFFECTS = {
    "sparse": lambda rng, n: (rng.random(n) < 0.1) * np.abs(rng.normal(3, 1, n)),
    "heavy-tailed": lambda rng, n: rng.standard_t(3, n),
    "lopsided": lambda rng, n: np.where(rng.random(n) < 0.3, rng.exponential(1.5, n), -rng.exponential(3, n)),
    "small": lambda rng, n: rng.normal(0, 1, n),
}


@dataclass(frozen=True)
class Programme:
    """Each test as it stood when it stopped."""

    effects: np.ndarray
    estimates: np.ndarray
    errors: np.ndarray
    won: np.ndarray

    @classmethod
    def run(cls, rng, kind, tests, typical_error):
        effects = EFFECTS[kind](rng, tests) * typical_error
        errors = typical_error * rng.lognormal(0, 0.4, tests) / np.sqrt(SHARES)
        z = effects / errors + rng.normal(size=errors.shape).cumsum(axis=0) / np.sqrt(LOOKS * SHARES)
        critical = Planned(SHARES).critical(LEVEL)
        chance = ndtr((z - critical[-1] * np.sqrt(SHARES)) / np.sqrt(1 - SHARES + 1e-9))
        stops = (np.abs(z) >= critical) | ((chance < FUTILITY) & (SHARES >= 0.25)) | (SHARES == 1)
        end = stops.argmax(axis=0), np.arange(tests)
        return cls(effects, (z * errors)[end], errors[end], (z >= critical)[end])


@dataclass(frozen=True)
class Accuracy:
    observed_bias: float
    bias: float
    coverage: float
    observed_error: float  # A winner's, as a root mean square over the typical standard error.
    error: float  # With the prior that it had when it was registered.
    winner_coverage: float


def accuracy(kind, tests, runs, typical_error=0.01):
    """The total has the whole programme's prior, as in the report. A programme with no win has none."""
    rng, totals, winners = np.random.default_rng(1), [], []
    for _ in range(runs):
        ran = Programme.run(rng, kind, tests, typical_error)
        if not ran.won.any():
            continue
        sample = Sample.of(ran.estimates, ran.errors)
        fit, truth = Fit.of(sample), ran.effects[ran.won].sum()
        total = fit.effects(ran.estimates[ran.won], ran.errors[ran.won]).total()
        low, high = total.interval
        totals.append((truth, ran.estimates[ran.won].sum(), total.expected, low <= truth <= high))
        for at in rng.permutation(np.flatnonzero(ran.won))[:3]:
            prior = Fit.of(sample[np.arange(at)]).prior if at else CAUTIOUS
            prior = prior.centred() if 0 < at < MIN_EXPERIMENTS else prior
            own, effect = prior.given(ran.estimates[at], ran.errors[at]), ran.effects[at]
            low, high = own.interval(0)
            winners.append((ran.estimates[at] - effect, own.mean[0] - effect, low <= effect <= high))
    truth, observed, expected, covered = np.mean(totals, axis=0)
    errors = np.sqrt(np.mean(np.square(winners), axis=0)) / typical_error
    return Accuracy(observed / truth - 1, expected / truth - 1, covered, *errors[:2], np.mean(winners, 0)[2])
