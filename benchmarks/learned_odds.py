"""What a programme finds when the advice to give up comes from the ledger's own prior.

The programme is that of `benchmarks.giving_up`, on the same simulated counts for both priors. Each experiment
has the prior of those that had ended, or been given up on, when it was registered.
Run as `python -m benchmarks.learned_odds [--runs N] [--effects NAME] [--size S]...`.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.special import ndtr
from scipy.stats import false_discovery_control

from alphaledger.analysis.methods import METHODS
from alphaledger.analysis.outlook.learned_odds import FULL_HOPE, LearnedOdds, loses_hope
from alphaledger.policies import Ledger
from alphaledger.stats.boundaries.matched import MIN_EXPERIMENTS
from alphaledger.stats.prior import Fit, Sample
from benchmarks import giving_up
from benchmarks.giving_up import BANDS, EFFECTS
from testkit.simulations.error_rates import ALPHA
from testkit.simulations.giving_up import CONVERSION, DAYS, EXPERIMENTS, FUTILITY, RUNNING, UNITS, Courses

REFIT_EVERY = 10  # The service refits for every experiment.


def on_a_ledger(courses: Courses, first: int, size: float, scaled: bool = True):
    """Each experiment's win and share of its plan; and by band, the days given that chance, and won."""
    ledger, draws, ends, prior = Ledger(), [], [], None
    errors = np.sqrt(4 * (1 - CONVERSION) / CONVERSION / (size * UNITS * DAYS))
    given = np.zeros((len(BANDS), 2))
    for number, at in enumerate(range(first, first + EXPERIMENTS)):
        if (known := number - RUNNING + 1) > 0:
            ledger.judge(draws[known - 1], p_value=ends[known - 1][0])
        if known >= MIN_EXPERIMENTS and known % REFIT_EVERY == 0:
            prior = Fit.of(Sample.of(*np.transpose(ends[:known])[1:3])).prior
        draws.append(ledger.register())
        level, z, share = draws[-1].level, courses.z[:, at], courses.share[:, at]
        day = courses.last_day(at, level, FUTILITY)
        if prior:
            critical = METHODS[courses.method].final_critical(None, None, np.array(level), None)
            chance, at_start = LearnedOdds.of(prior, z * errors, errors, z, critical, share)
            stops = loses_hope(chance, at_start if scaled else FULL_HOPE, share, FUTILITY)
            won, counts = np.logical_or.accumulate(courses.p[:, at] <= level), ~courses.early[:, at]
            day = int(np.append(((stops & counts) | won)[:-1], True).argmax())
            shown = chance[~won & counts & (DAYS < 1)]
            given += np.outer([((low <= shown) & (shown <= high)).sum() for low, high in BANDS], [1, won[-1]])
        p = courses.p[day, at]
        ends.append((p, z[day] * errors[day], errors[day], p <= level, DAYS[day]))
    return *np.transpose(ends)[3:], given


def simulate(name: str, runs: int, sizes: list[float]):
    """By rule and size, each programme's traffic, power and false share."""
    rng, rows, given = np.random.default_rng(0), defaultdict(list), np.zeros((len(BANDS), 2))
    for done in range(0, runs, giving_up.AT_ONCE):
        effects = EFFECTS[name](rng, EXPERIMENTS * min(giving_up.AT_ONCE, runs - done))
        for size in sizes:
            dated = Courses.of(*giving_up.draw(rng, effects, size), "dated")
            free = replace(dated, early=np.zeros_like(dated.early))
            for first in range(0, len(effects), EXPERIMENTS):
                real = effects[first : first + EXPERIMENTS] > 0
                *learned, counts = on_a_ledger(dated, first, size)
                given += counts
                ends = {
                    "flat prior": giving_up.on_a_ledger(dated, first, FUTILITY)[:2],
                    "learned": learned,
                    "learned, no minimum duration": on_a_ledger(free, first, size)[:2],
                    "learned, no minimum duration, threshold unscaled": on_a_ledger(free, first, size, False)[
                        :2
                    ],
                }
                if size == 1:
                    final = ndtr(-dated.z[-1, first : first + EXPERIMENTS])
                    ends[giving_up.ONE_LOOK] = false_discovery_control(final) <= ALPHA, np.ones(1)
                for label, (won, used) in ends.items():
                    false = won[~real].sum() / max(won.sum(), 1)
                    rows[label, size].append([size * used.mean(), won[real].mean(), false])
    return rows, given


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50, help="Programmes")
    parser.add_argument("--effects", choices=list(EFFECTS), default="10% real")
    parser.add_argument("--size", type=float, action="append")
    options = parser.parse_args()
    rows, given = simulate(options.effects, options.runs, options.size or [1, 1.3])
    print("rule | largest size | traffic | power | FDR")
    for (label, size), row in sorted(rows.items()):
        means, errors = np.mean(row, axis=0), np.std(row, axis=0) / np.sqrt(len(row))
        print(label, size, *(f"{m:.3f} ± {e:.3f}" for m, e in zip(means, errors, strict=True)), sep=" | ")
    for (low, high), (days, won) in zip(BANDS, given, strict=True):
        print(f"given {low:.0%} to {high:.0%}: {won / days:.1%} went on to win ({days:.0f} days)")


if __name__ == "__main__":
    main()
