"""The power and the expected run that the planner tells, beside those of the real analysis and outlook.

Run as `python -m benchmarks.planner [--runs N] [--only PATTERN]`. It fails if a design misses its power by
more than 3 points and two Monte Carlo errors, or an expected run is off by a tenth.
"""

import argparse
import re
import sys

import numpy as np

from testkit.simulations.planner import (
    CASES,
    WHOLE,
    followed,
    power,
)

KINDS = "mixture", "planned", "dated", "snapshots", "dated snapshots"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--only", default="", help="A pattern for the names of rows")
    options = parser.parse_args()
    runs = options.runs
    error = 100 * np.sqrt(0.16 / runs)
    print(f"Monte Carlo error {error:.1f}", *KINDS, "exact", sep=" | ")
    worst = 0.0
    for name, scenario in CASES.items():
        if not re.search(options.only, name):
            continue
        kinds = KINDS + ("exact",) * name.startswith("10% to")
        powers = 100 * np.array([power(scenario, kind, runs) for kind in kinds])
        worst = max(worst, *np.abs(powers - 80))
        print(name, *powers.round(1), sep=" | ", flush=True)
    failed, few = worst > 3 + 2 * error, runs // 5
    print(f"told / found in {few} runs | power | days with the effect | days without it")
    for name in WHOLE:
        if re.search(options.only, name):
            told, found = followed(name, few)
            print(name, *map("{:.2f} / {:.2f}".format, told, found), sep=" | ", flush=True)
            failed |= (
                abs(told[0] - found[0]) > 0.03 + 0.8 / np.sqrt(few) or abs(found / told - 1)[1:].max() > 0.1
            )
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
