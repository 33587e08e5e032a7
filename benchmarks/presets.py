"""What each ledger preset finds and risks: python -m benchmarks.presets [--candidates]

Each test is one look at a normal z, and is finalized after the next two have started. A real effect's mean z
is gamma distributed with shape 4, and every other effect is exactly 0. `--candidates` shows the rules that
the presets were chosen from, on other random numbers.
"""

import sys
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from alphaledger.policies import Draw, Ledger, Rules
from alphaledger.policies.presets import PRESETS

OVERLAP = 2


class Programme(NamedTuple):
    tests: int
    share_real: float
    mean_z: float
    runs: int


class Score(NamedTuple):
    found: float  # The share of real effects that win.
    false_share: float  # False wins over all wins, where a programme without a win counts as having one.
    false_wins: float  # In each programme.


SMALL, LARGE = Programme(24, 0.25, 2.8, 600), Programme(300, 0.1, 4.0, 60)


def score(rules: Rules | None, programme: Programme, seed: int) -> Score:
    """Simulate a programme. Without rules, every test ships at the usual two-sided p < 0.05."""
    random, shape = np.random.default_rng(seed), (programme.runs, programme.tests)
    real = random.random(shape) < programme.share_real
    p = ndtr(-random.normal(real * random.gamma(4, programme.mean_z / 4, shape)))
    wins = p < 0.025 if rules is None else np.array([_wins(rules, run) for run in p.tolist()])
    false = (wins & ~real).sum(axis=1).mean()
    return Score(wins[real].mean(), false / np.maximum(wins.sum(axis=1), 1).mean(), false)


def _wins(rules: Rules, p_values: list[float]) -> list[bool]:
    ledger, draws, wins = Ledger(rules), list[Draw](), []
    for at, p_value in enumerate(p_values):
        while len(draws) < min(at + OVERLAP + 1, len(p_values)):
            draws.append(ledger.register())
        wins.append(ledger.judge(draws[at], p_value=p_value))
    return wins


def _show(name: str, rules: Rules | None, programme: Programme, seed: int) -> None:
    found, false_share, false_wins = score(rules, programme, seed)
    print(
        f"{programme.tests} tests, {name}: finds {found:.1%}; {false_share:.1%} of wins are false,"
        f" or {false_wins:.2f} in a programme",
        flush=True,
    )


def candidates() -> None:
    for alpha, pace in product([0.05, 0.1, 0.2], [3, 5, 10, 20]):
        _show(f"lord at {alpha}, pace {pace}", Rules(alpha=alpha, pace=pace), SMALL, 1)
    for policy, pace in product(["lord", "lond"], [20, 50, 100, 200]):
        _show(f"{policy} at 0.01, pace {pace}", Rules(alpha=0.01, policy=policy, pace=pace), LARGE, 1)


def main() -> None:
    for programme in SMALL._replace(runs=4000), LARGE._replace(runs=400):
        _show("p < 0.05", None, programme, 2)
        for name, preset in PRESETS.items():
            _show(name, preset.rules, programme, 2)


if __name__ == "__main__":
    candidates() if "--candidates" in sys.argv else main()
