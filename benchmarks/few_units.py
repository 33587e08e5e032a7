"""False wins with few, large units in balanced arms, as a multiple of the level.

Run as `python -m benchmarks.few_units [--runs N]`. It fails if a cell is more than three Monte Carlo errors
above 1. With many looks there is one at 8 units an arm, and one after each further pair.
"""

import argparse
import sys
from itertools import pairwise, product

import numpy as np
from scipy.special import ndtri

from alphaledger.stats.moments import Moments
from benchmarks.calibration import LEVELS, error
from testkit.simulations.experiments import Batch, Scenario, conversion, least_p, paths_of

KINDS, SIZES, FIRST = ("mixture", "planned", "spending"), (8, 12, 20, 29), 8


def multiples(shape: str, size: int, many: bool, runs: int) -> np.ndarray:
    """Shaped (kind, level)."""
    values = np.random.default_rng(size).normal(size=(size, 2, runs))
    values = np.exp(values) if shape == "log-normal" else 10 + values
    ends = np.arange(FIRST if many else size, size + 1)
    batches = []
    for start, end in pairwise([0, *ends]):
        new = values[start:end]
        variance = new.var(axis=0, ddof=int(len(new) > 1))
        batches.append(Batch(0, Moments.summarized(len(new) + 0 * variance, new.mean(axis=0), variance)))
    scenario = Scenario({}, (conversion(0.1),) * 2, 2 * size, looks=ends / size)
    # No boundary lies below that of a single z-test.
    chosen = np.flatnonzero((paths_of(scenario, batches, few=True)[0] >= -ndtri(max(LEVELS))).any(axis=0))
    p = np.array([least_p(scenario, batches, kind, max(LEVELS), chosen) for kind in KINDS])
    return (p[..., None] <= LEVELS).sum(axis=1) / runs / LEVELS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=6000)
    runs, failed = parser.parse_args().runs, False
    print(f"at levels {LEVELS}, errors {error(runs).round(2)}", *KINDS, sep=" | ")
    for shape, many, size in product(("normal", "log-normal"), (False, True), SIZES):
        found = multiples(shape, size, many, runs)
        name = f"{shape}, {'many looks' if many else 'one look'}, {size} an arm"
        print(name, *("{:.2f} / {:.2f}".format(*cell) for cell in found), sep=" | ", flush=True)
        failed |= (found > 1 + 3 * error(runs)).any()
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
