"""Error rates of every policy and extension under its own assumptions, by seeded simulation.

Run as `python -m benchmarks.error_rates [--runs N]`. The tests run the same scenarios with fewer repeats.
"""

import argparse

from alphaledger.policies import fdp_bound, select
from testkit.simulations.error_rates import (
    CONFORMAL,
    SCENARIOS,
    bound_failures,
    conformal,
    many_tests,
    selected_intervals,
    simulate,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    runs = parser.parse_args().runs
    print("scenario | rate | marginal rate | power")
    for scenario in SCENARIOS:
        print(scenario.name, "|", simulate(scenario, runs), flush=True)
    for failure in (many_tests, selected_intervals):
        for name, rates in zip(("no ledger", "ledger"), failure(runs // 5), strict=True):
            print(failure.__name__, name, "|", rates, flush=True)
    print("after-the-fact bound, share of runs that ever pass it |", bound_failures(fdp_bound, 4 * runs))
    print("conformal batch, shift ignored |", conformal(select, 4 * runs, shift=1, weighted=False))
    for name, (method, options) in CONFORMAL.items():
        print("conformal", name, "|", conformal(method, 4 * runs, **options), flush=True)


if __name__ == "__main__":
    main()
