"""Find the units that come more than once, at a cost that follows the batch's size."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alphaledger.errors import Conflict
from alphaledger.schemas.design import Columns
from alphaledger.tables.columns import quoted

EXAMPLES = 5
IN_TWO_VARIANTS = "in two variants"


def in_common(tables: list[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate tables on the columns that they share, which differ across a change of design."""
    shared = set.intersection(*(set(zip(table.columns, table.dtypes, strict=True)) for table in tables))
    names = [name for name, kind in tables[0].schema.items() if (name, kind) in shared]
    return pl.concat(table if table.columns == names else table.select(names) for table in tables)


def without_repeats(frame: pl.DataFrame, earlier: pl.DataFrame, columns: Columns, skip: bool) -> pl.DataFrame:
    """Drop exact copies of `earlier` rows or of one another if `skip` allows, and refuse other repeats."""
    unit = columns.unit or ""
    every = in_common([earlier, frame])
    repeated = every.filter(every[unit].is_duplicated())
    if repeated.is_empty():
        return frame
    distinct = repeated.unique(maintain_order=True)
    moved = distinct.select(unit, columns.variant).unique(maintain_order=True)[unit]
    if moved.is_duplicated().any():
        advice = (
            "fix the assignment, or leave those units out and say how many with `?left_out=`"
            if earlier.is_empty()
            else "a unit stays in the variant that it was first sent in, so take its later rows out,"
            " or void the earlier batch if that one is wrong"
        )
        raise Conflict(f"{_repeated(moved)} {IN_TWO_VARIANTS}; {advice}", code="unit_in_two_variants")
    if distinct[unit].is_duplicated().any():
        raise Conflict(
            f"{_repeated(distinct[unit])} back with other values. Send one row a unit, when its values are"
            ' final (closed cohorts). To restate units later, the design needs "feed": "snapshots"',
            code="unit_values_differ",
        )
    if not skip:
        raise Conflict(
            f"{_repeated(repeated[unit])} repeated; to skip exact copies, add `?on_repeat=skip`",
            code="unit_repeated",
        )
    return frame.filter(every[unit].is_first_distinct().tail(frame.height))


def named(units: pl.Series) -> str:
    """Start a sentence about these units."""
    names = ", ".join(map(quoted, units.head(EXAMPLES)))
    return f"unit {names} is" if len(units) == 1 else f"{len(units):,} units, such as {names}, are"


def _repeated(units: pl.Series) -> str:
    return named(units.filter(units.is_duplicated()).unique(maintain_order=True))


Hashes = NDArray[np.uint64]


def hash_units(units: pl.Series) -> Hashes:
    """Give the ids' hashes, sorted. Polars' hash may change with its version, so they are never stored."""
    return np.sort(units.hash().to_numpy())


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
            at = at + 1  # A voided batch leaves its hashes behind, so one may appear several times.
        return found


@dataclass(frozen=True)
class SeenUnits:
    """The hashed units of all batches up to `through`, in sorted runs whose sizes fall geometrically."""

    runs: tuple[Run, ...] = ()
    through: int = 0

    def adding(self, run: Run) -> "SeenUnits":
        if not len(run.hashes):
            return self
        runs, merging = list(self.runs), [run]
        while runs and len(runs[-1].hashes) <= 2 * sum(len(part.hashes) for part in merging):
            merging.insert(0, runs.pop())
        return SeenUnits((*runs, Run.merged(merging)), int(run.batches.max()))

    @property
    def size(self) -> int:
        return sum(run.size for run in self.runs)


class SeenCache:
    """A process's cache of each experiment's `SeenUnits`. Past `capacity` bytes, the oldest are evicted."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._held: OrderedDict[Hashable, SeenUnits] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> SeenUnits:
        return self._held.get(key) or SeenUnits()

    def put(self, key: Hashable, seen: SeenUnits) -> None:
        with self._lock:
            self._size += seen.size - self._held.pop(key, SeenUnits()).size
            self._held[key] = seen
            while self._size > self.capacity:
                self._size -= self._held.popitem(last=False)[1].size
