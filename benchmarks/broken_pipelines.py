"""A company's pipeline that breaks, one or two ways at a time, through rows, summaries and snapshots.

Every broken experiment deserves no pass: either its primary has no effect, or its crashes rise by more than
their margin. Each also runs with the health checks taken out, to show what the breakage would do.

Run as `python -m benchmarks.broken_pipelines [--runs N]`. It fails if false passes are more than three Monte
Carlo errors above the level, or if more than 1 healthy experiment in 100 is ever blocked.
"""

import argparse
import sys
from unittest.mock import patch

import numpy as np

from alphaledger.analysis import health
from testkit.simulations.broken_pipelines import (
    BROKEN,
    HEALTHY,
    LEVEL,
    pairs,
    rates,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    print("| breakage | false passes | without the checks |")
    broken, worst = {name: [each] for name, each in BROKEN.items()} | {"two at once": [*pairs().values()]}, 0
    for seed, (name, companies) in enumerate(broken.items()):
        passed, _ = rates(companies, runs, seed)
        with patch.object(health, "CHECKS", []):
            unchecked, _ = rates(companies, runs // 3, seed)
        print(f"| {name} | {passed:.1%} | {unchecked:.0%} |", flush=True)
        worst = max(worst, passed)
    print("| healthy | ever blocked | passes |")
    blocks = []
    for seed, (name, company) in enumerate(HEALTHY.items()):
        passed, blocked = rates([company], runs, 100 + seed)
        print(f"| {name} | {blocked:.1%} | {passed:.0%} |", flush=True)
        blocks.append(blocked)
    sys.exit(int(worst > LEVEL + 3 * np.sqrt(LEVEL / runs) or np.mean(blocks) > 0.01))


if __name__ == "__main__":
    main()
