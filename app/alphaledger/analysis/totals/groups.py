"""Statistics grouped by a key: a segment, a week of exposure, or a randomized cluster."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Self

import numpy as np
from numpy.typing import NDArray

from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments

Histograms = dict[int, list[Histogram]]  # By metric, then by variant.
Key = tuple[str, str]  # A column and its value.
OTHER, EMPTY, WEEK = "other", "", "week"
MOST_CLUSTERS = 10_000
TOO_MANY_CLUSTERS = (
    f"there are more than {MOST_CLUSTERS:,} clusters. With so many, send one row for each,"
    " and make each metric a ratio of the cluster's totals"
)
MOST_VALUES, FEWEST_VALUES = 64, 8
# The limit on segments × variants × metrics. Each cell takes 176 bytes of the stored state.
MOST_CELLS = 40_000


def joined(first: Histograms, second: Histograms) -> Histograms:
    both = {
        at: [a + b for a, b in zip(first[at], second[at], strict=True)] for at in first.keys() & second.keys()
    }
    return first | second | both


@dataclass(frozen=True)
class Groups:
    """Arrays are shaped (key, variant, metric). Keys are distinct."""

    keys: list[Key]
    units: Array
    moments: Moments
    histograms: dict[int, Histograms] = field(default_factory=dict)  # By the key's place.

    @classmethod
    def empty(cls, keys: list[Key], variants: int, metrics: int) -> Self:
        shape = len(keys), variants, metrics
        return cls(keys, np.zeros(shape), Moments.empty(shape))

    @classmethod
    def together(cls, parts: list["Groups"]) -> "Groups":
        """Concatenate parts that have no key in common."""
        starts = np.cumsum([0, *(len(part.keys) for part in parts)]).tolist()
        moments = (
            np.concatenate([getattr(p.moments, name) for p in parts]) for name in ("n", "mean", "comoment")
        )
        keys = [key for part in parts for key in part.keys]
        histograms = {starts[i] + at: h for i, part in enumerate(parts) for at, h in part.histograms.items()}
        return cls(keys, np.concatenate([part.units for part in parts]), Moments(*moments), histograms)

    def places(self, column: str) -> NDArray[np.intp]:
        return np.array([at for at, key in enumerate(self.keys) if key[0] == column], dtype=np.intp)

    def over(self, keys: list[Key]) -> "Groups":
        """Select exactly these keys, in this order. A key that is missing gets no units."""
        held = {key: at for at, key in enumerate(self.keys)}
        pairs = [(at, held[key]) for at, key in enumerate(keys) if key in held]
        new, old = np.array(pairs, dtype=np.intp).reshape(-1, 2).T
        result = Groups.empty(keys, *self.units.shape[1:])
        result.units[new], result.moments[new] = self.units[old], self.moments[old]
        result.histograms.update({at: self.histograms[was] for at, was in pairs if was in self.histograms})
        return result

    def __add__(self, other: "Groups") -> "Groups":
        keys = self.keys if self.keys == other.keys else list(dict.fromkeys(self.keys + other.keys))
        first, second = (each if each.keys == keys else each.over(keys) for each in (self, other))
        places = first.histograms.keys() | second.histograms.keys()
        histograms = {
            at: joined(first.histograms.get(at, {}), second.histograms.get(at, {})) for at in places
        }
        return Groups(keys, first.units + second.units, first.moments + second.moments, histograms)

    def only(self, metrics: Mask) -> "Groups | None":
        """Drop the other metrics' units, and the keys that are then empty."""
        if not metrics.any():
            return None
        moments = Moments.empty(self.units.shape)
        moments[:, :, metrics] = self.moments[:, :, metrics]
        histograms = {
            at: {m: h for m, h in held.items() if metrics[m]} for at, held in self.histograms.items()
        }
        kept = Groups(self.keys, self.units * metrics, moments, histograms)
        return kept.over(
            [key for key, used in zip(self.keys, kept.units.sum(axis=(1, 2)), strict=True) if used]
        )

    def folded(self, rare: set[Key]) -> "Groups":
        """Merge the `rare` values into their column's `OTHER`."""
        result = self.over([key for key in self.keys if key not in rare])
        for column in sorted({key[0] for key in rare & set(self.keys)}):
            places = [at for at, key in enumerate(self.keys) if key in rare and key[0] == column]
            histograms = reduce(joined, (self.histograms.get(at, {}) for at in places))
            units, moments = self.units[places].sum(axis=0)[None], self.moments[places].pooled()[None]
            result += Groups([(column, OTHER)], units, moments, {0: histograms} if histograms else {})
        return result

    def rarest(self, columns: list[str], most: int, least_share: float = 0) -> set[Key]:
        """Find the values beyond each column's `most` largest, or below a share of its units."""
        sizes, rare = self.units.sum(axis=1).max(axis=1, initial=0), set[Key]()
        for column in columns:
            places = self.places(column)
            least = least_share * sizes[places].sum()
            ranked = sorted(
                (-sizes[at], self.keys[at]) for at in places if self.keys[at][1] not in (OTHER, EMPTY)
            )
            rare |= {key for rank, (size, key) in enumerate(ranked) if rank >= most or -size < least}
        return rare


def values_kept(columns: int, variants: int, metrics: int) -> int:
    """Limit the values per segment column, so that cities cost no more to store than countries."""
    return min(max(MOST_CELLS // (max(columns, 1) * variants * metrics), FEWEST_VALUES), MOST_VALUES)


def added(first: Groups | None, second: Groups | None) -> Groups | None:
    return first + second if first and second else first or second
