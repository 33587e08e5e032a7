"""Which variant a unit gets. It is the SDKs' own arithmetic, and needs no service or database.

One hash of a unit's id picks its variant, and an independent one decides whether it is in the test. So a
change of traffic moves no unit between variants, and leaves their ratio exactly as it was.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from alphaledger.schemas.assignment import BUCKETS, Assignment, Serving, Span

Integers = NDArray[np.int64]

OUTSIDE = -1
"""The arm of a unit that is not in the test."""
_FNV_OFFSET, _FNV_PRIME = 0x811C9DC5, 0x01000193


class Assigned(Protocol):
    """The part of a design that its split depends on."""

    @property
    def variants(self) -> list[str]: ...
    @property
    def planned_weights(self) -> list[float]: ...
    @property
    def assignment(self) -> Assignment | None: ...


def _code_units(text: str) -> NDArray[np.uint16]:
    return np.frombuffer(text.encode("utf-16-le", "surrogatepass"), "<u2")


def _fnv1a(text: str) -> int:
    """Hash as the SDKs do: 32-bit FNV-1a, over UTF-16 code units."""
    state = _FNV_OFFSET
    for code in _code_units(text).tolist():
        state = (state ^ code) * _FNV_PRIME & 0xFFFFFFFF
    return state


def bucket(seed: str, unit: str) -> int:
    """Return a unit's bucket under version 2 of GrowthBook's hash."""
    return _fnv1a(str(_fnv1a(seed + unit))) % BUCKETS


def _fnv1a_of_each(prefix: str, texts: Sequence[str]) -> NDArray[np.uint32]:
    lengths = np.array([len(text) if text.isascii() else len(_code_units(text)) for text in texts], np.int64)
    codes, starts = _code_units("".join(texts)), np.cumsum(lengths) - lengths
    states, going = np.full(len(texts), _fnv1a(prefix), np.uint32), np.arange(len(texts))
    for position in range(lengths.max(initial=0)):
        going = going[lengths[going] > position]
        states[going] = (states[going] ^ codes[starts[going] + position]) * np.uint32(_FNV_PRIME)
    return states


def buckets(seed: str, units: Sequence[str]) -> Integers:
    """Return each unit's `bucket`. For many units this is several times as fast, and for a few slower."""
    once = _fnv1a_of_each(seed, units)
    return _fnv1a_of_each("", list(map(str, once.tolist()))).astype(np.int64) % BUCKETS


def buckets_in(spans: Iterable[Span]) -> list[int]:
    return [each for span in spans for each in range(*span)]


def as_spans(buckets: Iterable[int]) -> list[Span]:
    """Join consecutive buckets into spans, and keep their order."""
    runs = (list(run) for _, run in groupby(enumerate(buckets), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1] + 1) for run in runs]


def size_of(traffic: float) -> int:
    return round(traffic * BUCKETS)


def part_of(spans: Sequence[Span], start: int, end: int) -> list[Span]:
    """Return the buckets from the position `start` up to `end`, counting through the spans in order."""
    offsets = accumulate((high - low for low, high in spans), initial=0)
    cut = (
        (max(low, low + start - offset), min(high, low + end - offset))
        for (low, high), offset in zip(spans, offsets, strict=False)
    )
    return [(low, high) for low, high in cut if low < high]


def _size(spans: Iterable[Span]) -> int:
    return sum(high - low for low, high in spans)


def _divided(spans: Sequence[Span], weights: Sequence[float]) -> list[list[Span]]:
    size, total = _size(spans), sum(weights)
    ends = [round(size * so_far / total) for so_far in accumulate(weights, initial=0)]
    return [part_of(spans, start, end) for start, end in pairwise(ends)]


@dataclass(frozen=True)
class Split:
    """An experiment's division of the buckets, as it began and after each treatment that was stopped."""

    serving: Serving
    versions: list[list[list[Span]]]  # By version, then by arm.
    traffic: list[Span]

    @classmethod
    def of(cls, design: Assigned, serving: Serving) -> Self:
        """Adaptive allocation shares out a stopped arm's buckets, and otherwise its units leave the test.

        They are shared in the ratio of the design's weights. Every payload that was ever served then has the
        remaining arms in that ratio, so apps that hold an old one can't bias their comparison.
        """
        assert design.assignment
        weights = list(design.planned_weights)
        versions = [_divided([(0, BUCKETS)], weights)]
        for stop in serving.stops:
            arms, stopped = list(versions[-1]), design.variants.index(stop.variant)
            freed, arms[stopped], weights[stopped] = arms[stopped], [], 0
            if design.assignment.adaptive and any(weights[1:]):
                # Each gets what it lacks of its due, so that errors of rounding don't add up.
                due = (BUCKETS * weight / sum(weights) for weight in weights)
                lacking = [max(each - _size(own), 0) for each, own in zip(due, arms, strict=True)]
                arms = [own + more for own, more in zip(arms, _divided(freed, lacking), strict=True)]
            versions.append(arms)
        return cls(serving, versions, part_of(serving.reserved, 0, size_of(design.assignment.traffic)))

    @property
    def arms(self) -> list[list[Span]]:
        return self.versions[-1]

    def is_in_traffic(self, unit: str) -> bool:
        return _holds(self.traffic, self.serving.traffic_seed, unit)

    def arms_of(self, unit: str) -> list[int]:
        """Return the unit's arm in each version, whether or not it is in the traffic."""
        own = bucket(self.serving.seed, unit)
        return [
            next((at for at, spans in enumerate(arms) if _covers(spans, own)), OUTSIDE)
            for arms in self.versions
        ]

    def arms_ever_served(self, unit: str) -> list[int]:
        """List the arms that any payload has given this unit, since an app may hold one for hours or days."""
        if not _holds(self.serving.reserved, self.serving.traffic_seed, unit):
            return []
        return [arm for arm in dict.fromkeys(self.arms_of(unit)) if arm != OUTSIDE]

    def first_arms(self, units: Sequence[str]) -> Integers:
        """Return the arm that each of many units was first dealt, or `OUTSIDE`, exposed or not."""
        arm_of, is_reserved = np.full(BUCKETS, OUTSIDE), np.zeros(BUCKETS, dtype=bool)
        for arm, spans in enumerate(self.versions[0]):
            arm_of[buckets_in(spans)] = arm
        is_reserved[buckets_in(self.serving.reserved)] = True
        is_inside = is_reserved.all() or is_reserved[buckets(self.serving.traffic_seed, units)]
        return np.where(is_inside, arm_of[buckets(self.serving.seed, units)], OUTSIDE)


def _covers(spans: Iterable[Span], own: int) -> bool:
    return any(low <= own < high for low, high in spans)


def _holds(spans: list[Span], seed: str, unit: str) -> bool:
    return spans == [(0, BUCKETS)] or _covers(spans, bucket(seed, unit))
