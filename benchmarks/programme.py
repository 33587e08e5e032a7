"""True discoveries of a whole programme, beside gbstats feeding online-fdr on the same simulated counts.

500 experiments of 500,000 units at 10% conversion, 14 looks, 20 running at once. A real effect has an
expected final z drawn from |N(3, spread²)|. Run as `python -m benchmarks.programme [--runs N] [--spread S]`.
"""

import argparse
from collections import defaultdict
from functools import cache

import numpy as np
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from alphaledger.policies import Rules
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.boundaries.spending import Spending
from alphaledger.stats.comparison import compare
from alphaledger.stats.moments import Moments
from benchmarks import peers
from testkit.simulations.error_rates import ALPHA, Rates, run_ledger, score

EXPERIMENTS, UNITS, LOOKS, RUNNING, CONVERSION = 500, 500_000, 14, 20, 0.1
PER_LOOK = UNITS // 2 // LOOKS
ARM_SIZES = PER_LOOK * np.arange(1, LOOKS + 1)
FRACTIONS = ARM_SIZES / ARM_SIZES[-1]
TUNINGS = (50_000, 250_000)
PEER, TUNED = "peer", "tuned peer"
LATE = ", level set at the end"  # policies with no asynchronous form; see peers.discoveries


def sample(rng, real_share, spread):
    """Which effects are real, and cumulative conversions shaped (arm, look, experiment)."""
    real = rng.random(EXPERIMENTS) < real_share
    final_se = np.sqrt(2 * CONVERSION * (1 - CONVERSION) / ARM_SIZES[-1])
    lifts = real * np.abs(rng.normal(3, spread, EXPERIMENTS)) * final_se
    rates = CONVERSION + np.stack([0 * lifts, lifts])[:, None]
    return real, rng.binomial(PER_LOOK, rates, (2, LOOKS, EXPERIMENTS)).cumsum(axis=1)


def z_scores(successes):
    n = ARM_SIZES[:, None]
    rate = successes / n
    arms = Moments.summarized(*(
        np.broadcast_to(values, rate.shape).reshape(2, 1, -1)
        for values in (n, rate, rate * (1 - rate) * n / (n - 1))
    ))  # fmt: skip
    return compare(arms, binary=True).z().reshape(LOOKS, EXPERIMENTS)


@cache
def boundaries():
    """Each design's boundary at every look."""
    spending = [Spending.start(np.geomspace(ALPHA, 1e-7, 40)[None])]
    for fraction in FRACTIONS[:, None]:
        spending.append(spending[-1].look(fraction, fraction))
    return {
        "max_units": spending[1:],
        "planned_units": [Planned(fraction) for fraction in FRACTIONS],
        "no plan": [Mixture(size / 2 / DEFAULT_PRIOR_INFORMATION) for size in ARM_SIZES],
    }


def peer_p_values(successes, tunings):
    """For each tuning, the smallest p-value that gbstats gave each experiment at any look."""
    smallest = np.ones((len(tunings), EXPERIMENTS))
    for look, size in enumerate(ARM_SIZES):
        for experiment in range(EXPERIMENTS):
            arms = [peers.proportion(size, count) for count in successes[:, look, experiment]]
            p_values = [peers.win_p_value(*arms, tuning) for tuning in tunings]
            smallest[:, experiment] = np.minimum(smallest[:, experiment], p_values)
    return smallest


def decisions(successes):
    """Each method's wins, keyed by its name and its setting."""

    def ledger(p_values, policy="lord"):
        return run_ledger(Rules(policy=policy), p_values, RUNNING)[2]

    z = z_scores(successes)
    ours = {
        design: np.min([boundary.p_value(look) for boundary, look in zip(looks, z, strict=True)], axis=0)
        for design, looks in boundaries().items()
    }
    for design, p_values in ours.items():
        yield f"alphaledger, {design}", "lord", ledger(p_values)
    for policy in ("saffron", "addis"):
        yield f"alphaledger, planned_units, {policy}", policy, ledger(ours["planned_units"], policy)
    default, *tuned = peer_p_values(successes, (peers.DEFAULT_TUNING, *TUNINGS))
    settings = {}
    for tuning, p_values in zip((peers.DEFAULT_TUNING, *TUNINGS), (default, *tuned), strict=True):
        settings[f"tuning {tuning:,}"] = p_values
        settings[f"tuning {tuning:,}, p halved"] = np.where(p_values < 1, p_values / 2, 1)
    for policy in peers.POLICIES:
        timing = "" if policy.endswith("Async") else LATE
        yield PEER + timing, policy, peers.discoveries(policy, default, RUNNING)
        for setting, p_values in settings.items():
            yield TUNED + timing, f"{policy}, {setting}", peers.discoveries(policy, p_values, RUNNING)
    final = ndtr(-z[-1])
    yield "one final look, with the ledger", "", ledger(final)
    yield "one final look, offline Benjamini-Hochberg", "", false_discovery_control(final) <= ALPHA
    yield "one final look, two-sided p < 0.05", "", final < ALPHA / 2
    yield "daily peeking, two-sided p < 0.05", "", (ndtr(-z) < ALPHA / 2).any(axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--spread", type=float, default=1.0)
    options = parser.parse_args()
    for real_share in (0.1, 0.3):
        rng, results = np.random.default_rng(0), defaultdict(lambda: defaultdict(list))
        for _ in range(options.runs):
            real, successes = sample(rng, real_share, options.spread)
            for name, setting, found in decisions(successes):
                results[name][setting].append(score(~real, found, real))
        # A method with several settings is shown at the one that found most, picked in hindsight.
        best = {
            name: max(
                ((Rates.of(runs), setting) for setting, runs in tried.items()), key=lambda r: r[0].power
            )
            for name, tried in results.items()
        }
        print(
            f"\n{real_share:.0%} real | FDR | mFDR | power | ÷ peer | ÷ tuned peer | ÷ peer{LATE} | setting"
        )
        for name, (rates, setting) in best.items():
            ratios = (f"{rates.power / best[other][0].power:.2f}" for other in (PEER, TUNED, PEER + LATE))
            print(name, rates, *ratios, setting, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
