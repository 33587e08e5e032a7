"""An index in memory from the hash of a unit's id to the batches that may hold it."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def hash_units(units: pl.Series) -> Hashes:
    """Give the ids' hashes, sorted. Polars' hash may change with its version, so they are never stored."""
    return np.sort(units.to_frame().hash_rows().to_numpy())


@dataclass(frozen=True)
class Run:
    """Sorted hashes of unit ids, and the batch that each came in."""

    hashes: Hashes
    batches: NDArray[np.int32]

    @classmethod
    def of(cls, hashes: Hashes, batch: int) -> "Run":
        return cls(hashes, np.full(len(hashes), batch, dtype=np.int32))

    @classmethod
    def merged(cls, runs: list["Run"]) -> "Run":
        if len(runs) == 1:
            return runs[0]
        hashes = np.concatenate([run.hashes for run in runs])
        order = np.argsort(hashes, kind="stable")  # Finds the sorted runs, and so takes linear time.
        return cls(hashes[order], np.concatenate([run.batches for run in runs])[order])

    @property
    def size(self) -> int:
        return self.hashes.nbytes + self.batches.nbytes

    def batches_with(self, hashes: Hashes) -> set[int]:
        """Give the batches that have any of these hashes."""
        at = self.hashes.searchsorted(hashes)
        found: set[int] = set()
        while (hit := (self.hashes.take(at, mode="clip") == hashes) & (at < len(self.hashes))).any():
            at, hashes = at[hit], hashes[hit]
            found.update(np.unique(self.batches[at]).tolist())
            at = at + 1  # A voided batch leaves its hashes behind, so one may stand several times.
        return found


@dataclass(frozen=True)
class Seen:
    """The units of all batches up to `through`, in runs whose sizes fall geometrically."""

    runs: tuple[Run, ...] = ()
    through: int = 0

    def adding(self, run: Run) -> "Seen":
        if not len(run.hashes):
            return self
        runs, merging = list(self.runs), [run]
        while runs and len(runs[-1].hashes) <= 2 * sum(len(part.hashes) for part in merging):
            merging.insert(0, runs.pop())
        return Seen((*runs, Run.merged(merging)), int(run.batches.max()))

    @property
    def size(self) -> int:
        return sum(run.size for run in self.runs)


class SeenCache:
    """One process's `Seen` of recent experiments, within a cap in bytes. The database has the truth."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._held: OrderedDict[Hashable, Seen] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Seen:
        return self._held.get(key) or Seen()

    def put(self, key: Hashable, seen: Seen) -> None:
        with self._lock:
            self._size += seen.size - self._held.pop(key, Seen()).size
            self._held[key] = seen
            while self._size > self.capacity:
                self._size -= self._held.popitem(last=False)[1].size
