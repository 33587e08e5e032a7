"""False wins, as a multiple of the level, when stores are randomized and their customers keep coming.

Run as `python -m benchmarks.clusters [--runs N]`. It fails if a cell is three standard errors above 1.
"""

import argparse
import sys

import numpy as np

from testkit.simulations.clusters import KINDS, LEVEL, PLANS, wins


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs, worst = parser.parse_args().runs, 0.0
    print("| | " + " | ".join(f"{stores} an arm, {plan}" for stores in (8, 20) for plan in PLANS) + " |")
    for seed, kind in enumerate(KINDS):
        cells = [wins(stores, kind, plan, runs, seed=seed) / LEVEL for stores in (8, 20) for plan in PLANS]
        print(f"| {kind} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |", flush=True)
        worst = max(worst, *cells)
    sys.exit(int(worst > 1 + 3 / np.sqrt(LEVEL * runs)))


if __name__ == "__main__":
    main()
