"""What a programme finds, and on how much traffic, when its tests have a duration and follow the outlook.

500 experiments at 10% conversion, 20 running at once, with a post on each of 28 days. Sizes and traffic
are in units of 500,000 users a test. Run as `python -m benchmarks.giving_up [--runs N] [--effects NAME]`.
It fails if a target is missed. With the peers installed, it has their rows as well.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control

from alphaledger.analysis.outlook.forecast import gives_up
from alphaledger.policies import Ledger, Rules
from alphaledger.stats.boundaries.power import chance_at_the_end
from testkit.simulations.error_rates import ALPHA
from testkit.simulations.giving_up import (
    DAYS,
    EXPERIMENTS,
    FUTILITY,
    RUNNING,
    Courses,
    draw,
)

# Effects, in standard errors of a test of 500,000 users.
EFFECTS = {
    "10% real": lambda rng, n: (rng.random(n) < 0.1) * np.abs(rng.normal(3, 1, n)),
    "30% real": lambda rng, n: (rng.random(n) < 0.3) * np.abs(rng.normal(3, 1, n)),
    "heavy-tailed": lambda rng, n: np.clip(rng.standard_t(3, n), -50, 50),
}
# The sizes at which the traffic used comes to half of a one-look test's, and to all of it.
LARGER, LARGEST = 1.2, 2.35
# Chances that count as 2%, 20% and 80%.
BANDS = (0.01, 0.03), (0.15, 0.25), (0.75, 0.85)
AT_ONCE = 10  # Programmes.
TODAY, ONE_LOOK = "max_units, run to the end", "one look, offline Benjamini-Hochberg"


def on_a_ledger(courses: Courses, first: int, futility: float | None) -> np.ndarray:
    """For each experiment of a programme: whether it won, the share of its plan that it used, its level."""
    ledger, draws, ends = Ledger(Rules()), [], []
    for step in range(EXPERIMENTS + RUNNING):
        if (old := step - RUNNING) >= 0:
            level = draws[old].level
            day = courses.last_day(first + old, level, futility)
            ends.append([ledger.judge(draws[old], p_value=courses.p[day, first + old]), DAYS[day], level])
        if step < EXPERIMENTS:
            draws.append(ledger.register())
    return np.transpose(ends)


def giving_up(z: np.ndarray, critical: float) -> np.ndarray:
    """The last day of tests that have no outlook of their own, under the same rule."""
    shares = DAYS[:-1, None]
    stops = gives_up(chance_at_the_end(z[:-1], critical, shares), shares, FUTILITY)
    return np.vstack([stops, np.ones(z.shape[1], bool)]).argmax(axis=0)


def others(z: np.ndarray, counts: np.ndarray, daily: int) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Wins and shares used. Neither has a level while it runs, so each is told one from hindsight."""
    final, whole = ndtr(-z[-1]), np.ones(EXPERIMENTS)
    found = false_discovery_control(final) <= ALPHA
    yield ONE_LOOK, found, whole
    level = ALPHA * max(found.sum(), 1) / EXPERIMENTS
    days = giving_up(z, -ndtri(level))
    finished = np.where(DAYS[days] == 1, final, 1)
    yield f"{ONE_LOOK}, giving up", false_discovery_control(finished) <= ALPHA, DAYS[days]
    if find_spec("gbstats"):
        from benchmarks import peers

        p = np.ones_like(z)
        for day, at in np.argwhere(z > 1.5):  # Below that, its p-value is 1.
            p[day, at] = peers.win_p_value(
                *(peers.proportion(daily * (day + 1), n) for n in counts[day, :, at])
            )
        p, n = np.minimum.accumulate(p), daily * len(DAYS)
        yield "gbstats with ADDIS", peers.discoveries("Addis", p[-1]), whole

        def excess(z: float) -> float:
            return peers.win_p_value(peers.mean(n, 1, 1), peers.mean(n, 1 + z * np.sqrt(2 / n), 1)) - level

        days = giving_up(z, brentq(excess, 1, 20))
        yield (
            "gbstats with ADDIS, giving up",
            peers.discoveries("Addis", p[days, range(EXPERIMENTS)]),
            DAYS[days],
        )


def honesty(courses: Courses, first: int, levels: np.ndarray) -> np.ndarray:
    """By band: the days on which a running test was given that chance, and those of tests that then won."""
    counts = np.zeros((len(BANDS), 2))
    for at, level in enumerate(levels, first):
        won = np.logical_or.accumulate(courses.p[:, at] <= level)
        chance = courses.chance(at, level)[~won & ~courses.early[:, at] & (DAYS < 1)]
        counts += np.outer([((low <= chance) & (chance <= high)).sum() for low, high in BANDS], [1, won[-1]])
    return counts


def simulate(name: str, runs: int) -> tuple[dict[tuple[str, float], np.ndarray], np.ndarray]:
    """By method and size, each programme's traffic, power, true wins and false share; and `honesty`."""
    rng, rows, given = np.random.default_rng(0), defaultdict(list), np.zeros((len(BANDS), 2))
    designs = {"duration": "dated", "duration, snapshots": "dated snapshots", TODAY: "spending"}
    for done in range(0, runs, AT_ONCE):
        effects = EFFECTS[name](rng, EXPERIMENTS * min(AT_ONCE, runs - done))
        for size in 1, LARGER, LARGEST:
            scenario, batches = draw(rng, effects, size)
            daily = scenario.units // 2 // len(DAYS)
            counts = np.cumsum([(batch.moments.mean[..., 0] * daily).round() for batch in batches], axis=0)
            labels = [label for label in designs if size == 1 or label != TODAY]
            every = {label: Courses.of(scenario, batches, designs[label]) for label in labels}
            for first in range(0, len(effects), EXPERIMENTS):
                own, ends = slice(first, first + EXPERIMENTS), []
                for label, courses in every.items():
                    won, used, levels = on_a_ledger(courses, first, None if label == TODAY else FUTILITY)
                    ends.append((label, won > 0, used))
                    if (label, size) == ("duration", 1):
                        given += honesty(courses, first, levels)
                if size != LARGER:
                    ends += others(every["duration"].z[:, own], counts[..., own], daily)
                for label, won, used in ends:
                    real, true = (effects[own] > 0).sum(), (won & (effects[own] > 0)).sum()
                    false = (won.sum() - true) / max(won.sum(), 1)
                    rows[label, size].append([size * used.mean(), true / real, true, false])
    return {key: np.array(values) for key, values in rows.items()}, given


def targets(rows: dict[tuple[str, float], np.ndarray]) -> dict[str, bool]:
    """A power is held to the two decimals of its target; its Monte Carlo error is about 0.01."""
    traffic, power, wins, rate = ({key: row[:, at].mean() for key, row in rows.items()} for at in range(4))
    same, larger, largest = (("duration", size) for size in (1, LARGER, LARGEST))
    kept = wins[same] / wins[TODAY, 1]
    return {
        f"95% of the wins ({kept:.1%}) on 0.45 of the traffic": kept >= 0.95 and traffic[same] <= 0.45,
        "power 0.57 on 0.50 of the traffic": round(power[larger], 2) >= 0.57 and traffic[larger] <= 0.5,
        "power 0.82 on the same traffic": round(power[largest], 2) >= 0.82 and traffic[largest] <= 1,
        "FDR at most 0.05": max(rate[same], rate[larger], rate[largest]) <= ALPHA,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=100, help="Programmes with 10%% real; the others get a fifth"
    )
    parser.add_argument("--effects", choices=list(EFFECTS), action="append")
    options, met = parser.parse_args(), {}
    for name in options.effects or EFFECTS:
        rows, given = simulate(name, options.runs if name == "10% real" else -(-options.runs // 5))
        print(f"\n{name} | largest size | traffic | power | true wins | FDR")
        for (label, size), row in sorted(rows.items()):
            means, errors = row.mean(axis=0), row.std(axis=0) / np.sqrt(len(row))
            print(label, size, *(f"{m:.3f} ± {e:.3f}" for m, e in zip(means, errors, strict=True)), sep=" | ")
        for (low, high), (days, won) in zip(BANDS, given, strict=True):
            print(
                f"given {low:.0%} to {high:.0%}: {won / days:.1%} went on to win ({days:.0f} days)",
                flush=True,
            )
        if name == "10% real":
            met = targets(rows)
            print(
                *(f"{'met' if reached else 'MISSED'}: {target}" for target, reached in met.items()), sep="\n"
            )
    sys.exit(int(not all(met.values())))


if __name__ == "__main__":
    main()
