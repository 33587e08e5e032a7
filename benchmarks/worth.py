"""How near the expected lift comes to the truth, for winners and for their total.

python -m benchmarks.worth [--runs N] [--data DATA_FOLDER]

Simulated programmes stop at a win, at harm or when hopeless. The folder holds upworthy.parquet (Matias,
Munger, Aubin Le Quéré and Ebersole, 2021, CC BY 4.0), whose arms are dealt at random into two halves.
"""

import argparse
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import ndtr

from alphaledger.analysis.learning import LATEST
from alphaledger.stats.lift import LogLift
from alphaledger.stats.matched import MIN_EXPERIMENTS
from alphaledger.stats.planned import Planned
from alphaledger.stats.prior import CAUTIOUS, Fit, Sample

LOOKS, LEVEL, FUTILITY = 14, 0.005, 0.02
SHARES = np.arange(1, LOOKS + 1)[:, None] / LOOKS
HISTORIES = 0, 30, 100, 500
BROKEN_RANDOMIZATION = date(2013, 6, 25), date(2014, 1, 10)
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


def upworthy(folder, deals=20):
    """Winners on one half, second arm against first: their summed gain in click rate on each half."""
    arms = (
        pl.read_parquet(Path(folder) / "upworthy.parquet")
        .filter(~pl.col("created_at").dt.date().is_between(*BROKEN_RANDOMIZATION))
        .sort("created_at", "test_id", "arm")
        .filter(pl.len().over("test_id") > 1)
        .group_by("test_id", maintain_order=True)
        .head(2)
    )
    units, clicks = (arms[name].to_numpy().reshape(-1, 2).T for name in ("impressions", "clicks"))
    rng, rows = np.random.default_rng(0), {}
    for _ in range(deals):
        n = units // 2
        dealt = rng.hypergeometric(clicks, units - clicks, n)
        rates, other = dealt / n, np.diff((clicks - dealt) / (units - n), axis=0)[0]
        pooled = dealt.sum(axis=0) / n.sum(axis=0)
        gain, error = rates[1] - rates[0], np.sqrt(pooled * (1 - pooled) * (1 / n).sum(axis=0))
        usable = np.flatnonzero(rates.all(axis=0))
        lifts = [LogLift.of(rates[0, at], gain[at], error[at]) for at in usable]
        estimates, errors, scales = np.transpose([(x.estimate, x.error, x.scale) for x in lifts])
        sample, places = Sample.of(estimates, errors), np.arange(len(usable))
        winners = np.flatnonzero(estimates > 1.96 * errors)
        # Each winner beside the tests that its prior is fitted to.
        histories = {
            f"the first {count}": [(places[:count], winners[winners >= count])] for count in HISTORIES
        }
        histories["all earlier tests, as a ledger has it"] = [
            (places[max(0, at - LATEST) : at], [at]) for at in winners
        ]
        for name, parts in histories.items():
            expected = sum(
                Fit.of(sample[past]).effects(estimates[won], errors[won]).total(scales=scales[won]).expected
                for past, won in parts
            )
            won = usable[np.concatenate([won for _, won in parts])]
            rows.setdefault(name, []).append((gain[won].sum(), expected, other[won].sum()))
    print(f"\nprior from | observed | expected | other half | off by | of {deals} deals, within 15%")
    for history, found in rows.items():
        observed, expected, other = np.transpose(found)
        near = (np.abs(expected / other - 1) <= 0.15).sum()
        means = (f"{each.mean():.2f}" for each in (observed, expected, other))
        print(history, *means, f"{expected.sum() / other.sum() - 1:+.0%}", near, sep=" | ")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--data")
    options = parser.parse_args()
    print(
        "effects | tests | standard error | total's bias: observed | expected | its interval covers"
        " | a winner's error: observed | expected | its interval covers"
    )
    for kind in EFFECTS if options.runs else ():
        for tests in 40, 500:
            for typical_error in 0.003, 0.05:
                found = accuracy(kind, tests, options.runs // (1 if tests < 100 else 2), typical_error)
                print(
                    f"{kind} | {tests} | {typical_error:.1%} | {found.observed_bias:+.0%} | {found.bias:+.0%}"
                    f" | {found.coverage:.0%} | {found.observed_error:.2f} | {found.error:.2f}"
                    f" | {found.winner_coverage:.0%}",
                    flush=True,
                )
    if options.data:
        upworthy(options.data)


if __name__ == "__main__":
    main()
