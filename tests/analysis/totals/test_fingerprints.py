"""Independent data is not taken for a copy, and a copy is recognized."""

from itertools import combinations

import numpy as np
import pytest

from alphaledger.analysis.totals.fingerprints import Arm, Pair, RowSample

UNITS = 1000


@pytest.mark.parametrize("rate", [0.005, 0.05, 0.5, 0.98])
def test_the_same_units_in_the_same_arms_with_new_outcomes_are_no_copy(rate):
    draw, hashes = np.random.default_rng(1), np.arange(UNITS, dtype=np.uint64)
    arms = draw.integers(2, size=UNITS, dtype=np.uint16)
    samples = [
        RowSample(hashes, arms, draw.binomial(1, rate, (1, UNITS)).astype(float), False) for _ in range(40)
    ]
    assert not any(first.recurs_in(second) for first, second in combinations(samples, 2))
    swapped = [
        RowSample.unpacked(RowSample(hashes, 1 - arms, each.values, False).packed()) for each in samples
    ]
    assert rate < 0.01 or all(map(RowSample.recurs_in, samples, swapped))


def test_the_same_outcomes_under_a_new_assignment_are_no_copy():
    draw, hashes = np.random.default_rng(1), np.arange(UNITS, dtype=np.uint64)
    values = draw.normal(size=(1, UNITS))
    samples = [
        RowSample(hashes, draw.binomial(1, 0.02, UNITS).astype(np.uint16), values, False) for _ in range(40)
    ]
    assert not any(first.recurs_in(second) for first, second in combinations(samples, 2))


def test_the_chance_that_counts_agree_is_what_simulation_gives():
    n, rate = 4000, 0.1
    first, second = np.random.default_rng(1).binomial(n, rate, (2, 400_000))
    assert Arm(n, rate, rate * (1 - rate)).chance == pytest.approx((first == second).mean(), rel=0.05)
    first, second = np.minimum(split := np.random.default_rng(2).binomial(n, 0.5, (2, 400_000)), n - split)
    pair = Pair((Arm(1987, 0, 0), Arm(2013, 0, 0)), True)
    assert pair.chance_of_sizes == pytest.approx((first == second).mean(), rel=0.05)
