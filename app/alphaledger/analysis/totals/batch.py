"""The sufficient statistics that one batch adds to an experiment, and the batch's number and time."""

import hashlib
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

import numpy as np

from alphaledger.analysis.totals.sums import PhaseStats
from alphaledger.schemas.experiment import SourceCheck
from alphaledger.schemas.follow_up import FollowUp
from alphaledger.schemas.population import Omitted
from alphaledger.schemas.restatement import LinkBias

# An arm needs this many units before its variance can identify a batch.
MIN_FINGERPRINT_UNITS = 100


@dataclass(frozen=True)
class SourceFinding:
    """What the sender of a restatement found wrong with a metric's events."""

    check: SourceCheck
    detail: str
    variant: str | None = None
    blocks: bool = True


@dataclass(frozen=True)
class Origin:
    """Where a restated metric came from."""

    definition: dict[str, str]
    covers: float  # Units exposed before this time, in seconds since 1970, have closed windows.
    faults: list[SourceFinding] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)  # The "cap" and "floor" that its sender took.
    awaited: bool = False  # The restatement is older than the metric, and says nothing of it.
    through: float | None = None  # As in `schemas.restatement.Provenance`.
    link_bias: dict[str, LinkBias] = field(default_factory=dict)  # By treatment.
    entry_days: float | None = None  # As in `schemas.restatement.Provenance`.
    follow_up: FollowUp | None = None


@dataclass(frozen=True)
class BatchStats:
    """The statistics of a batch, a snapshot or a restatement, keyed by the index of their phase."""

    closed: dict[int, PhaseStats]
    open: dict[int, PhaseStats] = field(default_factory=dict)  # Units whose windows are still open.
    vouched: list[int] = field(default_factory=list)  # Metrics whose sender told open windows from closed.
    mixed: int = 0  # Units seen in two variants.
    left_out: int = 0  # Those of the mixed units that the statistics leave out.
    origins: list[Origin] | None = None  # By metric. Only a restatement has them; it replaces all totals.
    fingerprints: list[int] = field(default_factory=list)  # Hashes that identify a repeated batch.
    keys: list[str] = field(default_factory=list)  # Its metrics' keys, if the design's were different.
    unknown: list[int] = field(default_factory=list)  # Metrics added or corrected after it arrived.
    loading: bool = False  # It holds part of a load of past rows that is still arriving.
    omitted: Omitted = field(default_factory=Omitted)
    eligibility: str | None = None  # A digest of the rules by which a restatement's units were chosen.

    @classmethod
    def of(cls, stats: PhaseStats, phase: int = 0) -> Self:
        return cls({phase: stats})

    @property
    def is_empty(self) -> bool:
        return not any((stats.units > 0).any() for stats in (*self.closed.values(), *self.open.values()))

    @property
    def segmented_by(self) -> list[str]:
        groups = filter(None, (stats.details.segments for stats in self.closed.values()))
        return list(dict.fromkeys(column for segments in groups for column, _ in segments.keys))

    def fingerprinted(self) -> "BatchStats":
        """Add fingerprints to a batch without unit ids. A variance's last digits don't repeat by chance."""
        marks = (_fingerprint(stats) for stats in self.closed.values())
        return replace(self, fingerprints=[mark for mark in marks if mark is not None])

    def __add__(self, other: "BatchStats") -> "BatchStats":
        """Combine the parts of one upload, or batches that share a look."""
        return BatchStats(
            closed=_merged(self.closed, other.closed),
            open=_merged(self.open, other.open),
            vouched=sorted({*self.vouched, *other.vouched}),
            mixed=self.mixed + other.mixed,
            left_out=self.left_out + other.left_out,
            omitted=self.omitted + other.omitted,
            fingerprints=self.fingerprints + other.fingerprints,
            unknown=sorted({*self.unknown, *other.unknown}),
        )


def _fingerprint(stats: PhaseStats) -> int | None:
    """Hash the first metric that is distinctive alone, so a new metric changes nothing, or else all."""
    n, mean, squares = stats.moments.n, stats.moments.mean[..., 0], stats.moments.comoment[..., 0, 0]
    distinctive = (n >= MIN_FINGERPRINT_UNITS) & (np.abs(squares - n * mean * (1 - mean)) > 1e-3 * squares)
    if not distinctive.any():
        return None
    for part in (
        *(slice(at, at + 1) for at in np.flatnonzero(distinctive.sum(axis=0) > 1)[:1]),
        slice(0, None),
    ):
        variances = (squares / np.maximum(n - 1, 1))[:, part][distinctive[:, part]][:4].tolist()
        if len(variances) > 1 and not all(map(is_round, variances)):
            data = b"".join(each[:, part].tobytes() for each in (n, mean, squares))
            return int.from_bytes(hashlib.blake2b(b"%d" % part.start + data, digest_size=7).digest())
    return None


def is_round(value: float) -> bool:
    """Say whether a value has so few digits that somebody may have typed it."""
    return f"{value:.6e}" == f"{float(f'{value:.4e}'):.6e}"


def _merged(first: dict[int, PhaseStats], second: dict[int, PhaseStats]) -> dict[int, PhaseStats]:
    return first | second | {phase: first[phase] + second[phase] for phase in first.keys() & second.keys()}


@dataclass(frozen=True)
class BatchStamp:
    """A batch's place in its experiment."""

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
