"""The ids that the log holds, as hashes. Each process keeps the latest, sorted, and can rebuild them.

A hash has 96 bits, so that among a trillion events none is likely ever to be taken for another.
XXH3's output is fixed for all its versions, so it can be stored.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from alphaledger.stats.arrays import Mask

HASH = np.dtype([("high", "<u8"), ("low", "<u4")])
Hashes = NDArray[np.void]
# Merging two runs holds up every event, so none grows much beyond this.
LONGEST_RUN = 1 << 21


def hashed(ids: Iterable[str]) -> Hashes:
    digests = np.frombuffer(b"".join(map(xxh3_128_digest, map(str.encode, ids))), np.uint8).reshape(-1, 16)
    return np.ascontiguousarray(digests[:, : HASH.itemsize]).view(HASH).ravel()


def scoped(hashes: Hashes, scopes: Hashes) -> Hashes:
    """Combine each id's hash with that of its scope, so that equal ids in different scopes differ."""
    return (hashes.view(np.uint32) ^ scopes.view(np.uint32)).view(HASH)


def unpacked(blobs: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(blobs), HASH)


@dataclass(frozen=True)
class Run:
    """A sorted run of hashes, from the chunks up to `through`."""

    high: NDArray[np.uint64]
    low: NDArray[np.uint32]
    through: int = 0

    @classmethod
    def of(cls, hashes: Hashes, through: int = 0) -> Self:
        order = hashes["high"].argsort()
        return cls(hashes["high"][order], hashes["low"][order], through)

    def __len__(self) -> int:
        return len(self.high)

    def __add__(self, later: "Run") -> "Run":
        high = np.concatenate([self.high, later.high])
        order = high.argsort(kind="stable")  # It finds the two sorted halves, and only merges them.
        return Run(high[order], np.concatenate([self.low, later.low])[order], later.through)

    def holds(self, others: "Run") -> Mask:
        if not len(self):
            return np.zeros(len(others), bool)
        at = self.high.searchsorted(others.high)
        found: Mask = self.high.take(at, mode="clip") == others.high
        return found & (self.low.take(at, mode="clip") == others.low) if found.any() else found


class SeenIds:
    """The ids in the chunks after `forgotten` and up to `through`: at least the latest `capacity` ids."""

    def __init__(self, capacity: int, after: int = 0) -> None:
        self.forgotten = self.through = after
        self._capacity, self._runs = capacity, list[Run]()

    def add(self, hashes: Hashes, through: int) -> None:
        runs, self.through = self._runs, through
        if not len(hashes):
            return
        runs.append(Run.of(hashes, through))
        longest = min(LONGEST_RUN, self._capacity)
        while len(runs) > 1 and len(runs[-2]) <= min(4 * len(runs[-1]), longest):
            runs[-2:] = [runs[-2] + runs[-1]]
        while sum(map(len, runs[1:])) >= self._capacity:
            self.forgotten = runs.pop(0).through

    def are_new(self, hashes: Hashes) -> Mask:
        """Return False for the hashes that it holds, and for all but the first of any that repeat."""
        order = hashes["high"].argsort()
        run = Run(hashes["high"][order], hashes["low"][order])
        seen = np.zeros(len(hashes), bool)
        if (again := (run.high[1:] == run.high[:-1]) & (run.low[1:] == run.low[:-1])).any():
            starts = np.flatnonzero(np.concatenate([[True], ~again]))
            seen = order != np.repeat(np.minimum.reduceat(order, starts), np.diff(starts, append=len(order)))
        for earlier in self._runs:
            seen |= earlier.holds(run)
        new = np.empty_like(seen)
        new[order] = ~seen
        return new
