"""A company's pipeline, healthy or broken in one or two ways, run through `sync` every morning.

python -m benchmarks.broken_sync [--experiments 2] [--healthy 50] [--seed 0]

The treatment is harmful in every broken pipeline, so a `pass` is wrong. It is better in every healthy one.
The first table runs `sync` on DuckDB against a real server. The second needs far more experiments, so it
hands the checks on loads their hourly counts from NumPy; a test holds those equal to the engine's.
"""

import argparse
import tempfile
from itertools import combinations

import numpy as np
from scipy.stats import beta

from alphaledger import Client
from testkit.server import Server
from testkit.simulations.broken_sync import (
    BREAKS,
    DAYS,
    TRAITS,
    broken,
    company,
    daily_checks,
    healthy,
    through_sync,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=2, help="for each row of the first table")
    parser.add_argument("--every", type=int, default=3, help="days between two runs, in the first table")
    parser.add_argument("--healthy", type=int, default=50, help="for each row of the second table")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.experiments:
        run_pipelines(options)
    if options.healthy:
        run_healthy(options)


def run_pipelines(options):
    pairs = list(combinations(BREAKS, 2))
    pipelines = {
        damage.__name__.replace("_", " "): (1, lambda rng, d=damage: broken(rng, [d])) for damage in BREAKS
    }
    pipelines["two of those"] = 4, lambda rng: broken(rng, pairs[rng.integers(len(pairs))])
    pipelines["harmful, not broken"] = 1, lambda rng: broken(rng, [])
    pipelines["healthy"] = 4, lambda rng: company(rng, rng.choice(TRAITS, 2), lift=0.7)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(f"sqlite:///{folder}/alphaledger.db") as server,
        Client(server.url, server.token) as client,
    ):
        print("| pipeline | experiments | ever passed | ever blocked or refused | failed in the end |")
        for row, (name, (share, make)) in enumerate(pipelines.items()):
            firms = (
                make(np.random.default_rng([options.seed, row, i]))
                for i in range(share * options.experiments)
            )
            runs = [through_sync(server, client, firm, options.every) for firm in firms]
            passed = sum("pass" in verdicts for verdicts, _ in runs)
            blocked, failed = sum(bool(b) for _, b in runs), sum(v[-1:] == ["fail"] for v, _ in runs)
            print(f"| {name} | {len(runs)} | {passed} | {blocked} | {failed} |", flush=True)


def run_healthy(options):
    print(
        f"\n| healthy pipeline | experiments of {DAYS} daily runs | ever flagged | windows ever held open |"
    )
    alarms, total = 0, options.healthy * len(TRAITS)
    for row, trait in enumerate(TRAITS):
        seeds = ([options.seed, row, i] for i in range(options.healthy))
        found, doubted = np.sum(
            [daily_checks(healthy(np.random.default_rng(s), trait)) for s in seeds], axis=0
        )
        alarms += found
        print(f"| {trait} | {options.healthy} | {found} | {doubted} |", flush=True)
    print(f"{alarms} of {total}; below {beta.ppf(0.95, alarms + 1, total - alarms):.2%} with 95% confidence")


if __name__ == "__main__":
    main()
