"""Adaptive against equal allocation, and the false discovery rate over a sequence of bandit experiments.

python -m benchmarks.allocation
"""

import numpy as np

from testkit.simulations.allocation import identify, programme


def main():
    rng = np.random.default_rng(0)
    spaced = 0.1 + 0.01 * np.arange(10)
    for name, place in (("worst", 0), ("in the middle", 5), ("second", 8), ("best", 9)):
        rates = np.roll(spaced, -place)
        adaptive, equal = (
            np.array([identify(rng, rates, adaptive=choice) for _ in range(100)]) for choice in (True, False)
        )
        print(
            f"control {name}: {adaptive[:, 0].mean():,.0f} units against {equal[:, 0].mean():,.0f}, ratio "
            f"{adaptive[:, 0].mean() / equal[:, 0].mean():.2f}; right in {adaptive[:, 1].sum():.0f} of 100"
        )
    for share in (0, 0.3):
        false, wins, real = np.transpose([programme(rng, 25, share) for _ in range(100)])
        print(
            f"{share:.0%} real: FDR {np.mean(false / np.maximum(wins, 1)):.4f}; {false.sum()} false of "
            f"{wins.sum()} wins; {real.sum()} real effects"
        )


if __name__ == "__main__":
    main()
