"""Recognize one experiment's data in another: by its totals, or by a sample of its rows.

Neither depends on the order of the rows or on how they were split. A likeness counts only where independent
data would hardly ever have it, so experiments that share users, or small counts, are left alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Self

import numpy as np
from msgspec import Struct, msgpack
from numpy.typing import NDArray

from alphaledger.analysis.totals.batch import Origin, is_round
from alphaledger.analysis.totals.groups import WEEK
from alphaledger.analysis.totals.sums import Sums
from alphaledger.schemas.design import Design
from alphaledger.stats.arrays import Array
from alphaledger.stats.moments import Moments

# The accepted chance of a coincidence: with each of a ledger's experiments, and with a rerun's original.
BY_CHANCE, BY_CHANCE_IN_A_RERUN = 1e-6, 1e-2
MOST_PAIRS, MOST_WEEKS = 100, 4
SAMPLED_UNITS, SAMPLED_METRICS = 1024, 4
# Samples are alike if this share of one's units is in the other, and so many of those agree.
SHARED, AGREEING = 0.2, 0.95


class Arm(Struct, frozen=True, array_like=True, order=True):
    n: float
    mean: float
    variance: float

    def is_like(self, other: "Arm") -> bool:
        """Compare with a tolerance, since sums taken in another order differ in their last digits."""
        near = abs(self.mean - other.mean) <= 1e-9 * (abs(self.mean) + math.sqrt(self.variance))
        return self.n == other.n and near and math.isclose(self.variance, other.variance, rel_tol=1e-6)

    @property
    def is_binary(self) -> bool:
        return math.isclose(self.variance, self.mean * (1 - self.mean), rel_tol=1e-6)

    @property
    def looks_typed(self) -> bool:
        sample_variance = self.variance * self.n / (self.n - 1)
        figures = round(self.n * self.mean) % 10 == 0 if self.is_binary else is_round(sample_variance)
        return self.n % 10 == 0 and is_round(self.mean) and figures

    @property
    def chance(self) -> float:
        """The chance that other units match these. Two sums of integers agree with 1/√(4π·n·variance)."""
        total = self.n * self.mean
        if not self.variance:
            return 1
        if abs(total - round(total)) > 1e-9 * max(abs(total), 1):
            return 1e-4
        return min(1, 1 / math.sqrt(4 * math.pi * self.n * self.variance)) * (1 if self.is_binary else 0.1)


class Pair(Struct, frozen=True, array_like=True):
    """A treatment and the control on one metric, in no order."""

    arms: tuple[Arm, Arm]
    primary: bool

    @property
    def sizes(self) -> tuple[float, float]:
        return self.arms[0].n, self.arms[1].n

    @property
    def chance_of_sizes(self) -> float:
        """The chance that other arms have these sizes. Equal or round sizes were chosen, so it is 1."""
        small, large = self.sizes
        were_chosen = small == large or small % 10 == large % 10 == 0
        return 1 if were_chosen else 2 / math.sqrt(math.pi * (small + large))

    def recurs_in(self, other: "Pair", rerun: bool) -> bool:
        if not (self.primary or other.primary) or not all(map(Arm.is_like, self.arms, other.arms)):
            return False
        chance = self.chance_of_sizes * math.prod(arm.chance for arm in self.arms)
        if rerun:
            return chance <= BY_CHANCE_IN_A_RERUN
        return chance <= BY_CHANCE and not all(arm.looks_typed for arm in self.arms)


class TotalsFingerprint(Struct, frozen=True):
    pairs: list[Pair]
    assignments: dict[str, str]  # Where a sync found its exposures.

    @classmethod
    def of(cls, design: Design, sums: Sums, origins: list[Origin] | None) -> Self:
        """Include the first weeks too, which stay the same in a later sync of the same exposures."""
        order = deciding_first(design)
        parts = [(sums.moments.pooled(), order)]
        for weeks in filter(None, (details.segments for details in sums.details[:1])):
            parts += [(weeks.moments[at], order[:1]) for at in weeks.places(WEEK)[:MOST_WEEKS]]
        pairs = [
            p for moments, metrics in parts for p in islice(_pairs(design, moments, metrics), MOST_PAIRS)
        ]
        parts_of_source = (origins[order[0]].definition if origins else {}).items()
        return cls(pairs, {part: text for part, text in parts_of_source if part.startswith("assignments.")})

    def recurs_in(self, other: "TotalsFingerprint", rerun: bool) -> bool:
        by_sizes = defaultdict(list)
        for pair in other.pairs:
            by_sizes[pair.sizes].append(pair)
        one_source = bool(self.assignments) and self.assignments == other.assignments
        return any(
            pair.recurs_in(twin, rerun) or (one_source and pair.chance_of_sizes <= BY_CHANCE_IN_A_RERUN)
            for pair in self.pairs
            for twin in by_sizes.get(pair.sizes, ())
        )


def deciding_first(design: Design) -> list[int]:
    return sorted(range(len(design.metrics)), key=lambda at: design.metrics[at].role != "primary")


def _pairs(design: Design, moments: Moments, metrics: list[int]) -> Iterator[Pair]:
    def arm(at: tuple[int, int]) -> Arm:
        n = float(moments.n[at])
        return Arm(n, float(moments.mean[at][0]), max(float(moments.comoment[at][0, 0]), 0) / n)

    for metric, treatment in product(metrics, range(1, len(design.variants))):
        if min(moments.n[0, metric], moments.n[treatment, metric]) > 1:
            first, second = sorted([arm((0, metric)), arm((treatment, metric))])
            yield Pair((first, second), design.metrics[metric].role == "primary")


@dataclass(frozen=True)
class RowSample:
    """A bottom-k sample: the units whose ids have the least hashes, so that samples overlap if data does."""

    hashes: NDArray[np.uint64]
    arms: NDArray[np.uint16]
    values: Array  # (column, unit). The first is a primary's, or the time of exposure.
    of_exposures: bool

    def least(self, *others: "RowSample") -> "RowSample":
        """Merge samples. A unit that appears twice is kept with its least first value."""
        hashes, arms, values = (
            np.concatenate([getattr(each, name) for each in (self, *others)], axis=-1)
            for name in ("hashes", "arms", "values")
        )
        order = np.lexsort([values[0], hashes])
        kept = order[np.unique(hashes[order], return_index=True)[1][:SAMPLED_UNITS]]
        return RowSample(hashes[kept], arms[kept], values[:, kept], self.of_exposures)

    def recurs_in(self, other: "RowSample") -> bool:
        """Say whether the samples share many units, in the same arms and with the same values."""
        _, ours, theirs = np.intersect1d(self.hashes, other.hashes, assume_unique=True, return_indices=True)
        reach = min(
            each.hashes[-1] if len(each.hashes) == SAMPLED_UNITS else np.inf for each in (self, other)
        )
        fewer = min(int((each.hashes <= reach).sum()) for each in (self, other))
        if self.of_exposures != other.of_exposures or not len(ours) or len(ours) < SHARED * fewer:
            return False
        arms = _agreement(self.arms[ours], _renamed(other.arms[theirs], self.arms[ours]))
        if self.of_exposures:
            return arms <= BY_CHANCE and np.mean(self.values[0, ours] == other.values[0, theirs]) >= AGREEING
        columns = product(enumerate(self.values[:, ours]), enumerate(other.values[:, theirs]))
        return arms <= BY_CHANCE_IN_A_RERUN and any(
            _agreement(a, b) <= BY_CHANCE**2 for (i, a), (j, b) in columns if 0 in (i, j)
        )

    def packed(self) -> bytes:
        return msgpack.encode(
            [self.hashes.tobytes(), self.arms.tobytes(), self.values.tobytes(), self.of_exposures]
        )

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        packed_hashes, arms, values, of_exposures = msgpack.decode(data)
        hashes = np.frombuffer(packed_hashes, np.uint64)
        columns = np.frombuffer(values).reshape(-1, len(hashes))
        return cls(hashes, np.frombuffer(arms, np.uint16), columns, of_exposures)


def _renamed(arms: NDArray[np.uint16], like: NDArray[np.uint16]) -> NDArray[np.uint16]:
    """Renumber each arm to the number that most of its units have in `like`."""
    renamed = arms.copy()
    for arm in np.unique(arms):
        renamed[arms == arm] = np.bincount(like[arms == arm]).argmax()
    return renamed


def _agreement(first: NDArray[np.number], second: NDArray[np.number]) -> float:
    """Estimate the chance that unrelated columns agree this well. It is 1 unless they nearly always do.

    Units that have the commonest value in both, such as no purchase, tell nothing.
    """
    first, second = (np.nan_to_num(each, nan=np.inf) for each in (first, second))
    values, counts = np.unique(first, return_counts=True)
    usual = values[counts.argmax()]
    informative = (first != usual) | (second != usual)
    agree = informative & (first == second)
    if not informative.any() or agree.sum() < AGREEING * informative.sum():
        return 1
    return float(np.prod(counts[np.searchsorted(values, first[agree])] / len(first)))
