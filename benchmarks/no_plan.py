"""How often a design with no plan is told to give up on an effect that it would go on to find.

Run as `python -m benchmarks.no_plan [--runs N]`. Each row is a daily post for some weeks, at a new ledger's
first level. Real effects are spread evenly up to a final z of 6, so many are only just found.
"""

import argparse

from testkit.simulations.no_plan import DAILY, WEEKS, mistakes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    runs = parser.parse_args().runs
    print("wins given up on / idle tests stopped", *(f"{weeks} weeks" for weeks in WEEKS), sep=" | ")
    for daily, doubling in [*((daily, False) for daily in DAILY), (DAILY[1], True)]:
        cells = ("{:.1%} / {:.0%}".format(*mistakes(weeks, daily, runs, doubling)) for weeks in WEEKS)
        print(f"{daily:,} a day" + ", by twice today's size" * doubling, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
