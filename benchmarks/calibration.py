"""False wins under peeking, as a multiple of the level, when the truth sits exactly on the null.

Run as `python -m benchmarks.calibration [--runs N] [--only PATTERN] [--kind NAME]`. It fails if a cell
is more than three Monte Carlo errors above 1.
"""

import argparse
import re
import sys

import numpy as np

from testkit.simulations.calibration import (
    kinds_for,
    scenarios,
)
from testkit.simulations.experiments import (
    DESIGNS,
    Scenario,
    win_rates,
)

LEVELS = 0.025, 0.0025
# A cell gets more than the pilot's runs only if it is anywhere near its level.
PILOT, NEAR = 2000, 0.8


def multiples(
    scenario: Scenario, kinds: list[str], runs: int, seed: int
) -> dict[str, tuple[np.ndarray, int]]:
    """By kind of design: a multiple for each level, and the runs behind them."""
    pilot = win_rates(scenario, kinds, LEVELS, PILOT, (seed, 0)) / LEVELS
    found = {kind: (cell, PILOT) for kind, cell in zip(kinds, pilot, strict=True)}
    if runs > PILOT and (near := [kind for kind in kinds if found[kind][0][0] >= NEAR]):
        rest = win_rates(scenario, near, LEVELS, runs - PILOT, (seed, 1)) / LEVELS
        for kind, cell in zip(near, rest, strict=True):
            found[kind] = np.average([found[kind][0], cell], axis=0, weights=[PILOT, runs - PILOT]), runs
    return found


def error(runs: int) -> np.ndarray:
    """The Monte Carlo error of a cell at 1."""
    return np.sqrt((1 - np.array(LEVELS)) / LEVELS / runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--only", default="", help="A pattern for the names of rows")
    parser.add_argument("--kind", choices=list(DESIGNS), action="append", help="Only this column")
    options = parser.parse_args()
    print(f"at levels {LEVELS}; * has {options.runs} runs, the rest {PILOT}", *DESIGNS, sep=" | ")
    failed = False
    for seed, (name, scenario) in enumerate(scenarios().items()):
        if re.search(options.only, name):
            kinds = [kind for kind in kinds_for(scenario) if kind in (options.kind or DESIGNS)]
            found = multiples(scenario, kinds, options.runs, seed)
            cells = dict.fromkeys(DESIGNS, "") | {
                kind: "{:.2f} / {:.2f}".format(*cell) + "*" * (runs > PILOT)
                for kind, (cell, runs) in found.items()
            }
            above = any((cell > 1 + 3 * error(runs)).any() for cell, runs in found.values())
            print(name, *cells.values(), *["ABOVE"] * above, sep=" | ", flush=True)
            failed |= above
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
