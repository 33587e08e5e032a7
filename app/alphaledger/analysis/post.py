"""What one request adds to an experiment, and when."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import numpy as np

from alphaledger.analysis.sums import Tally
from alphaledger.schemas.restatement import SourceCheck

TELLING_UNITS = 100


@dataclass(frozen=True)
class Fault:
    """What the sender of a restatement found wrong with a metric's events."""

    check: SourceCheck
    detail: str
    variant: str | None = None


@dataclass(frozen=True)
class Origin:
    """Where a restated metric came from."""

    definition: dict[str, str]
    covers: float  # Units exposed before this time, in seconds since 1970, have closed windows.
    faults: list[Fault] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)  # The "cap" and "floor" that its sender took.


@dataclass(frozen=True)
class Post:
    """A batch, a snapshot or a restatement. Tallies go by the index of their phase."""

    closed: dict[int, Tally]
    open: dict[int, Tally] = field(default_factory=dict)  # Units whose windows are still open.
    vouched: list[int] = field(default_factory=list)  # Metrics whose sender told open windows from closed.
    mixed: int = 0  # Units seen in two variants,
    left_out: int = 0  # and those of them that are in no tally.
    origins: list[Origin] | None = None  # By metric. Only a restatement has them; it replaces all totals.
    fingerprints: list[int] = field(default_factory=list)  # Of tallies that chance could not repeat.

    @classmethod
    def of(cls, tally: Tally, phase: int = 0) -> Self:
        return cls({phase: tally})

    @property
    def is_empty(self) -> bool:
        return not any((tally.units > 0).any() for tally in (*self.closed.values(), *self.open.values()))

    @property
    def segmented_by(self) -> list[str]:
        groups = filter(None, (tally.details.segments for tally in self.closed.values()))
        return list(dict.fromkeys(column for held in groups for column, _ in held.keys))

    def fingerprinted(self) -> "Post":
        """For a post without unit ids. Counts can repeat by chance, but not a variance's last digits."""
        prints = []
        for tally in self.closed.values():
            n, mean, squares = tally.moments.n, tally.moments.mean[..., 0], tally.moments.comoment[..., 0, 0]
            counted = np.abs(squares - n * mean * (1 - mean)) <= 1e-3 * squares
            variances = (squares / np.maximum(n - 1, 1))[(n >= TELLING_UNITS) & ~counted][:4].tolist()
            if len(variances) > 1 and any(f"{v:.6e}" != f"{float(f'{v:.4e}'):.6e}" for v in variances):
                digest = hashlib.blake2b(n.tobytes() + mean.tobytes() + squares.tobytes(), digest_size=7)
                prints.append(int.from_bytes(digest.digest()))
        return replace(self, fingerprints=prints)

    def __add__(self, other: "Post") -> "Post":
        """Parts of one upload, or batches that share a look."""
        return Post(
            closed=_merged(self.closed, other.closed),
            open=_merged(self.open, other.open),
            vouched=sorted({*self.vouched, *other.vouched}),
            mixed=self.mixed + other.mixed,
            left_out=self.left_out + other.left_out,
            fingerprints=self.fingerprints + other.fingerprints,
        )


def _merged(first: dict[int, Tally], second: dict[int, Tally]) -> dict[int, Tally]:
    return first | second | {phase: first[phase] + second[phase] for phase in first.keys() & second.keys()}


@dataclass(frozen=True)
class Stamp:
    """A post's place in its experiment."""

    batch: int
    received: datetime
    as_of: datetime | None = None
    until: datetime | None = None

    @property
    def dated(self) -> bool:
        """Whether the sender said what time the data runs up to."""
        return bool(self.as_of or self.until)

    @property
    def time(self) -> float:
        return (self.as_of or self.until or self.received).timestamp()
