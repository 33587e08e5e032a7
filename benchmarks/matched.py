"""Wins on the Upworthy archive with the matched mixture, the fixed default and gbstats' default.

python -m benchmarks.matched DATA_FOLDER

The folder holds upworthy.parquet: final counts of headline tests (Matias, Munger, Aubin Le Quéré and
Ebersole, 2021, CC BY 4.0). Every headline is compared with its test's first. Clicks are dealt at random into
ten looks.
"""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from alphaledger.stats import Mixture, Moments, compare, matched_prior_information
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION
from benchmarks import peers
from benchmarks.worth import BROKEN_RANDOMIZATION

LOOKS = 10


def replay(folder):
    """Each comparison's test number, and running units and clicks shaped (arm, look, comparison)."""
    arms = (
        pl.read_parquet(Path(folder) / "upworthy.parquet")
        .filter(~pl.col("created_at").dt.date().is_between(*BROKEN_RANDOMIZATION))
        .sort("created_at", "test_id", "arm")
    )
    rng, test = np.random.default_rng(0), arms["test_id"].rle_id().to_numpy()
    units = np.arange(LOOKS + 1)[:, None] * arms["impressions"].to_numpy() // LOOKS
    clicks, total = np.zeros_like(units), arms["clicks"].to_numpy()
    for look in range(LOOKS):
        left = total - clicks[look]
        dealt = rng.hypergeometric(left, units[-1] - units[look] - left, units[look + 1] - units[look])
        clicks[look + 1] = clicks[look] + dealt
    first = np.searchsorted(test, test)
    treatments = np.flatnonzero(first != np.arange(len(test)))
    pairs = first[treatments], treatments
    return test[treatments], *(np.stack([count[1:, arm] for arm in pairs]) for count in (units, clicks))


def scores(units, clicks):
    """z and information, by look and comparison."""
    n = units.reshape(2, 1, -1)
    rate = clicks.reshape(n.shape) / np.maximum(n, 1)
    comparison = compare(
        Moments.summarized(n, rate, rate * (1 - rate) * n / np.maximum(n - 1, 1)), binary=True
    )
    return (comparison.z() * comparison.ready).reshape(LOOKS, -1), comparison.information.reshape(LOOKS, -1)


def run(z, information, prior, level):
    """Stop at the first crossing of either side: who won, and the look at which each ended."""
    crossed = Mixture(information / prior).p_value(abs(z)) <= level
    end = np.where(crossed.any(0), crossed.argmax(0), LOOKS - 1)
    return crossed.any(0) & (np.take_along_axis(z, end[None], 0)[0] > 0), end


def matched(test, z, information, level):
    """Refit now and then, on what the earlier tests showed when they stopped."""
    wins, priors, prior, seconds = 0, [], DEFAULT_PRIOR_INFORMATION, 0
    past = np.zeros((3, len(test)))
    for number in np.unique(test):
        now = np.flatnonzero(test == number)
        if number >= MIN_EXPERIMENTS and number % (20 if number < 200 else 100) == 0:
            started = time.process_time()
            prior = matched_prior_information(*past[:, : now[0]], level)
            seconds = time.process_time() - started
        priors.append(prior)
        won, end = run(z[:, now], information[:, now], priors[-1], level)
        past[:, now] = z[end, now] / np.sqrt(information[end, now]), information[end, now], end < LOOKS - 1
        wins += won.sum()
    return wins, priors, seconds


def peer_p_values(units, clicks, difference):
    """gbstats' smallest two-sided p-value over the looks at which the treatment was ahead."""
    p = []
    for look in zip(*(count.ravel() for count in (units[0], clicks[0], units[1], clicks[1])), strict=True):
        arms = peers.proportion(*look[:2]), peers.proportion(*look[2:])
        with np.errstate(over="ignore"):
            result = peers.sequential_test(*arms, difference=difference).compute_result()
        p.append(result.p_value if result.expected > 0 else 1)
    return np.reshape(p, (LOOKS, -1)).min(0)


def main():
    test, units, clicks = replay(sys.argv[1])
    z, information = scores(units, clicks)
    default, absolute = (peer_p_values(units, clicks, kind) for kind in ("relative", "absolute"))
    print(f"{len(np.unique(test))} tests, {len(test)} comparisons")
    for level in (0.025, 0.0025, 0.00025):
        wins, priors, seconds = matched(test, z, information, level)
        fixed = run(z, information, DEFAULT_PRIOR_INFORMATION, level)[0].sum()
        hindsight = max(run(z, information, prior, level)[0].sum() for prior in np.geomspace(10, 2000, 47))
        print(
            f"level {level}: matched {wins}, fixed {fixed}, best in hindsight {hindsight}, gbstats' default "
            f"{(default <= 2 * level).sum()}, gbstats on absolute effects {(absolute <= 2 * level).sum()}; "
            f"median I0 {np.median(priors):.0f}; last fit {seconds * 1e3:.1f} ms"
        )


if __name__ == "__main__":
    main()
