"""How near the expected lift comes to the truth, for winners and for their total.

python -m benchmarks.worth [--runs N] [--data DATA_FOLDER]

Simulated programmes stop at a win, at harm or when hopeless. The folder holds upworthy.parquet (Matias,
Munger, Aubin Le Quéré and Ebersole, 2021, CC BY 4.0), whose arms are dealt at random into two halves.
"""

import argparse
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from alphaledger.analysis.programme.learning import LATEST
from alphaledger.stats.lift import LogLift
from alphaledger.stats.prior import Fit, Sample
from testkit.simulations.worth import EFFECTS, accuracy

HISTORIES = 0, 30, 100, 500
BROKEN_RANDOMIZATION = date(2013, 6, 25), date(2014, 1, 10)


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
