"""Units for 80% power over 14 looks, divided by a fixed-horizon test's, beside gbstats.

For each final size it finds the effect that a method detects with 80% power, by integrating over the
method's own critical values. Run as `python -m benchmarks.traffic`.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from alphaledger.analysis.methods import METHODS
from alphaledger.stats.boundaries.mixture import DEFAULT_PRIOR_INFORMATION, Mixture
from alphaledger.stats.boundaries.planned import Planned
from alphaledger.stats.boundaries.power import crossing_chance
from alphaledger.stats.boundaries.spending import Spending
from benchmarks import peers
from testkit.simulations.experiments import ARRIVALS, DURATION, Scenario, conversion, evenly, won

SIZES, LEVELS, LOOKS, POWER = (5_000, 50_000, 500_000, 5_000_000), (0.025, 0.0025), evenly(14), 0.8
RATE, RUNS = 0.1, 2000


def spending(fractions, level):
    boundary = Spending.start([[level]])
    for fraction in fractions[:, None]:
        boundary = boundary.look(fraction, fraction)
        yield boundary.critical(level)[0]


def gbstats(sizes, level, tuning):
    """The z at which the package's two-sided p-value is twice the level."""

    def excess(z, n):
        arms = peers.mean(n, 1, 1), peers.mean(n, 1 + z * np.sqrt(2 / n), 1)
        return peers.sequential_test(*arms, tuning, "absolute").compute_result().p_value - 2 * level

    return [brentq(excess, 1, 20, args=(int(size / 2),)) for size in sizes]


def methods(size, level):
    """Each method's critical z at each look."""
    yield "max_units", list(spending(LOOKS, level))
    yield "max_units, finalized at half", list(spending(LOOKS / 2, level))
    for share in (1, 0.5, 2, 0.25, 4, 0.1, 10):
        yield f"planned_units, ends at {share}x the plan", Planned(LOOKS * share).critical(level)
    yield "no plan", Mixture(size * LOOKS / 4 / DEFAULT_PRIOR_INFORMATION).critical(level)
    yield "gbstats", gbstats(size * LOOKS, level, peers.DEFAULT_TUNING)
    yield "gbstats, tuned to the size", gbstats(size * LOOKS, level, size)


def final_z(criticals, shares=LOOKS):
    """The expected z at the last look that gives 80% power."""
    return brentq(
        lambda z: crossing_chance(criticals - z * np.sqrt(shares), shares) - POWER, 1, 12, xtol=1e-4
    )


def scenario_at(z, size, looks, times=None):
    """Conversions whose expected z is this at the end."""
    effect = z * np.sqrt(4 * RATE * (1 - RATE) / size)
    arms = conversion(RATE - effect / 2), conversion(RATE + effect / 2)
    return Scenario({"type": "proportion"}, arms, size, looks=looks, times=times)


def dated(kind, shares, level, size=500_000):
    """With a post each day: the ratio of units, and the scenario that has 80% power at that ratio."""
    days = evenly(DURATION.days)
    setup = scenario_at(0, size, shares, days).setup(kind, level)
    counts = days >= setup.design.min_duration / DURATION
    z = final_z(METHODS[setup.method].criticals(setup, level, days, size * shares / 4, counts), shares)
    return (z / (ndtri(POWER) - ndtri(level))) ** 2, scenario_at(z, size, shares, days)


def by_date():
    """At the worst of the sizes; and as a check, the power through the real analysis."""
    print(f"duration, levels {LEVELS} | units | simulated power", flush=True)
    for kind in "dated", "dated snapshots":
        for name, shares in ARRIVALS.items():
            worst = (max(dated(kind, shares, level, size)[0] for size in SIZES) for level in LEVELS)
            scenario = dated(kind, shares, LEVELS[0])[1]
            power = won(scenario, scenario.draw(np.random.default_rng(0), RUNS), kind, LEVELS[0]).mean()
            ratios = " / ".join(f"{ratio:.3f}" for ratio in worst)
            print(f"{kind}, arrivals {name}", ratios, f"{power:.1%}", sep=" | ", flush=True)


def simulated(size=500_000, level=0.025):
    """Power at those effects on simulated conversions, through the real analysis and the real package."""
    criticals = dict(methods(size, level))
    kinds = {"max_units": "spending", "planned_units, ends at 1x the plan": "planned", "no plan": "mixture"}
    for name in [*kinds, "gbstats"]:
        scenario = scenario_at(final_z(criticals[name]), size, LOOKS)
        batches = scenario.draw(np.random.default_rng(0), RUNS)
        if name in kinds:
            yield name, won(scenario, batches, kinds[name], level).mean()
            continue
        n = np.cumsum([batch.moments.n for batch in batches], axis=0)
        successes = np.cumsum([batch.moments.n * batch.moments.mean[..., 0] for batch in batches], axis=0)
        runs = np.stack([n, successes.round()]).transpose(3, 1, 0, 2)
        p = [min(peers.win_p_value(*map(peers.proportion, *look)) for look in run) for run in runs]
        yield name, np.mean(np.array(p) <= 2 * level)


def main():
    by_date()
    table = {}
    for size in SIZES:
        for level in LEVELS:
            for name, criticals in methods(size, level):
                ratio = (final_z(criticals) / (ndtri(POWER) - ndtri(level))) ** 2
                table.setdefault(name, {}).setdefault(size, []).append(f"{ratio:.2f}")
    print(f"levels {LEVELS}", *(f"{size:,} units" for size in SIZES), sep=" | ")
    for name, row in table.items():
        print(name, *map(" / ".join, row.values()), sep=" | ", flush=True)
    for name, power in simulated():
        print(f"simulated power, {name}: {power:.1%}")


if __name__ == "__main__":
    main()
