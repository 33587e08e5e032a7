"""The running totals of each metric: its units, the time that they cover, and where they came from."""

import math
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Self

import numpy as np

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals import enrolment
from alphaledger.analysis.totals.batch import BatchStamp, BatchStats, Origin
from alphaledger.analysis.totals.enrolment import Enrolment
from alphaledger.analysis.totals.groups import OTHER, WEEK, Groups, added, values_kept
from alphaledger.analysis.totals.randomized import newly_assigned, randomized
from alphaledger.analysis.totals.silence import Silence, open_share
from alphaledger.analysis.totals.sums import Sums
from alphaledger.schemas.population import Omitted
from alphaledger.stats.arrays import Array, Mask

# Every batch rewrites every week, so a wider design would pay more for that view than for its results.
MOST_RESULTS_BY_WEEK = 1000
# A metric with this share of the units is in step with the others: two queries seldom agree exactly.
IN_STEP = 0.98
# A snapshot counts as closed if this share of its units came before its window.
MATURE = 0.95
FINGERPRINTS_KEPT = 64


def max_segment_values(setup: Setup) -> int:
    """Return how many distinct values each segment column keeps."""
    design = setup.design
    return values_kept(len(design.segments), len(design.variants), len(design.metrics))


def _with_week(setup: Setup, batch: BatchStats, since_start: float) -> BatchStats:
    """Assign a batch's units to the week of the experiment that the batch runs up to."""
    if WEEK in setup.design.segments or setup.design.columns.cluster or WEEK in batch.segmented_by:
        return batch
    if len(setup.grid.index) > MOST_RESULTS_BY_WEEK:
        return batch
    number = max(math.ceil(since_start / enrolment.WEEK), 1)
    key, closed = (WEEK, str(number) if number <= max_segment_values(setup) else OTHER), {}
    for phase, stats in batch.closed.items():
        histograms = {0: stats.details.histograms} if stats.details.histograms else {}
        week = Groups([key], np.maximum(stats.units, 0)[None], stats.moments[None], histograms)
        closed[phase] = replace(
            stats, details=replace(stats.details, segments=added(stats.details.segments, week))
        )
    return replace(batch, closed=closed)


def _with_rare_segments_folded(setup: Setup, sums: Sums) -> Sums:
    columns, details, most = setup.design.segments, list(sums.details), max_segment_values(setup)
    for at, groups in enumerate(phase.segments for phase in sums.details):
        if groups and len(groups.keys) > most and (rare := groups.rarest(columns, most)):
            details[at] = replace(details[at], segments=groups.folded(rare))
    return replace(sums, details=details)


@dataclass(frozen=True)
class Totals:
    closed: Sums  # Units whose values are final, or as final as their feed makes them.
    as_of: Array  # (phase, metric): the time of its latest batch, in seconds since 1970; 0 before any.
    silence: Silence
    windowed: Mask  # By metric: it has had open windows.
    open: Sums | None = None
    arrivals: Enrolment = field(default_factory=Enrolment)
    origins: list[Origin] | None = None  # By metric, from the latest restatement.
    restated: bool = False  # The latest batch was a restatement.
    loading: bool = False  # It held part of a load of past rows that is still arriving.
    mixed: dict[int, tuple[int, int]] = field(default_factory=dict)  # By phase: (mixed, left out) units.
    fingerprints: list[int] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)  # Batches that repeated an earlier one.
    segmented_since: dict[str, datetime] = field(default_factory=dict)  # By column: its first batch's time.
    missed_in: dict[int, Array] = field(default_factory=dict)  # By phase, then metric: see `missed`.
    missed_until: dict[int, float] = field(default_factory=dict)  # By metric: the last missed batch.
    omitted: dict[int, Omitted] = field(default_factory=dict)  # By phase.
    eligibility: str | None = None  # The latest batch's digest of its rules, if they must be current.

    @classmethod
    def of(cls, sums: Sums) -> Self:
        phases, variants, metrics = sums.units.shape
        return cls(
            sums, np.zeros((phases, metrics)), Silence.none(variants, metrics), np.zeros(metrics, bool)
        )

    @cached_property
    def exposed(self) -> Array:
        """Units by phase, variant and metric, with closed windows or open."""
        return self.closed.units if self.open is None else self.closed.units + self.open.units

    @cached_property
    def weighed(self) -> Sums:
        """The closed sums, by the unit that was randomized."""
        return randomized(self.closed)

    @cached_property
    def weighed_so_far(self) -> Sums:
        """The sums of closed and open windows, by the unit that was randomized."""
        return self.weighed if self.open is None else randomized(self.closed + self.open)

    @cached_property
    def assigned(self) -> Sums:
        """The closed sums for checks of the split, in which each assignment must count once."""
        return newly_assigned(self.weighed)

    @cached_property
    def assigned_so_far(self) -> Sums:
        """The sums of closed and open windows for checks of the split."""
        return newly_assigned(self.weighed_so_far)

    @cached_property
    def units(self) -> Array:
        """By metric, the number of units whose windows have closed."""
        return np.asarray(self.closed.units.sum(axis=(0, 1)))

    @cached_property
    def missed(self) -> Array:
        """By metric, the units that came before it was added, unless they have been sent for it since."""
        if not self.missed_in:
            return np.zeros(len(self.units))
        exposed = self.exposed.sum(axis=(0, 1))
        return np.asarray(np.minimum(sum(self.missed_in.values()), exposed.max() - exposed))

    @cached_property
    def last_batch_at(self) -> Array:
        """By metric, the time of its latest batch."""
        return np.asarray(self.as_of.max(axis=0))

    @cached_property
    def through(self) -> Array:
        """By metric, the time after which nothing that happened has added a unit or lengthened a window."""
        if self.restated and self.origins:
            return np.minimum(self.last_batch_at, [origin.through or np.inf for origin in self.origins])
        return self.last_batch_at

    @cached_property
    def covers(self) -> Array:
        """By metric, the time up to which its units were exposed; 0 while it has none."""
        covers = np.where(self.units > 0, self.last_batch_at, 0.0)
        if self.restated and self.origins:
            waiting = self.exposed.sum(axis=(0, 1)) > self.units
            return np.where(waiting, np.minimum(covers, [origin.covers for origin in self.origins]), covers)
        if self.arrivals.times:
            through = self.units + self.missed
            for metric in np.flatnonzero(through < IN_STEP * self.arrivals.total):
                # A little ahead, so that the same units reach the same time despite thinned points.
                covers[metric] = min(covers[metric], self.arrivals.when(1.002 * through[metric]))
        return covers

    def extended(self, phases: int) -> "Totals":
        if phases == len(self.as_of):
            return self
        as_of = np.pad(self.as_of, [(0, phases - len(self.as_of)), (0, 0)])
        open = self.open and self.open.extended(phases)
        return replace(self, closed=self.closed.extended(phases), open=open, as_of=as_of)

    def after(self, setup: Setup, batch: BatchStats, stamp: BatchStamp) -> "Totals":
        before = self.extended(len(setup.phases))
        restates = setup.design.feeding.restates
        if not (restates or batch.origins):
            began = self.arrivals.with_point(stamp.time, 0, stamp.dated, setup.known_start).times[0]
            batch = _with_week(setup, batch, stamp.time - began)
        totals = _with_restatement(before, batch, stamp) if batch.origins else before
        for part in [] if batch.origins else _by_phase(batch):
            totals = _with_batch(totals, part, stamp, restates)
        if batch.unknown or self.missed_in:
            totals = _with_missed(totals, batch, stamp, restates)
        exposed = float(totals.exposed.sum(axis=(0, 1)).max())
        arrivals = self.arrivals.with_point(stamp.time, exposed, stamp.dated, setup.known_start)
        if restates and not batch.origins and setup.windows.any():
            totals = _with_young_units_open(setup, totals, batch, arrivals)
        fingerprints = self.fingerprints + batch.fingerprints
        repeats = len(set(fingerprints)) - len(set(self.fingerprints)) < len(batch.fingerprints)
        return replace(
            totals,
            closed=_with_rare_segments_folded(setup, totals.closed),
            segmented_since=dict.fromkeys(batch.segmented_by, datetime.fromtimestamp(stamp.time, UTC))
            | self.segmented_since,
            arrivals=arrivals,
            eligibility=batch.eligibility if stamp.batch >= setup.eligibility_since else None,
            silence=self.silence.after(
                totals.closed, restates or totals.restated, _open_shares(setup, before, batch, stamp)
            ),
            windowed=self.windowed | (totals.open is not None and totals.open.units.any(axis=(0, 1))),
            fingerprints=fingerprints[-FINGERPRINTS_KEPT:],
            repeats=[*self.repeats, stamp.batch][:FINGERPRINTS_KEPT] if repeats else self.repeats,
        )


def _open_shares(setup: Setup, before: Totals, batch: BatchStats, stamp: BatchStamp) -> Array | float:
    """By metric, find the share of the new units' time that fell outside the company's closed days."""
    closed = setup.company.closed_days
    if not (stamp.dated and before.arrivals.dated and (closed.days or closed.weekdays)):
        return 1.0
    ends = np.full(len(setup.windows), stamp.time)
    if batch.origins:
        ends = np.minimum(ends, [origin.covers for origin in batch.origins] + setup.windows)
    starts = ends - (stamp.time - before.last_batch_at) - setup.windows
    share = cache(partial(open_share, closed))
    return np.array([share(start, end) for start, end in zip(starts, ends, strict=True)])


def _by_phase(batch: BatchStats) -> list[BatchStats]:
    """Divide a batch by phase. Its counts of omitted and mixed units go with the earliest."""
    first, *later = (replace(batch, closed={phase: batch.closed[phase]}) for phase in sorted(batch.closed))
    return [first, *(replace(part, mixed=0, left_out=0, omitted=Omitted()) for part in later)]


def _with_restatement(totals: Totals, batch: BatchStats, stamp: BatchStamp) -> Totals:
    nobody = Sums.empty(*totals.closed.units.shape)
    return replace(
        totals,
        closed=nobody.replacing(batch.closed),
        open=nobody.replacing(batch.open) if batch.open else None,
        as_of=np.full_like(totals.as_of, stamp.time),
        origins=batch.origins,
        restated=True,
        loading=batch.loading,
        mixed={0: (batch.mixed, batch.left_out)},
        omitted={0: batch.omitted},
    )


def _with_batch(totals: Totals, batch: BatchStats, stamp: BatchStamp, restates: bool) -> Totals:
    """Add a batch or snapshot. The metrics in it lose their earlier open units; others are unchanged."""
    ((phase, stats),) = batch.closed.items()
    young, held = batch.open.get(phase), totals.closed.phase(phase)
    present = stats.present | (young is not None and young.present)
    closed = totals.closed.replacing({phase: (held.only(~present) if restates else held) + stats})
    open = totals.open
    if young or open:
        open = open or Sums.empty(*closed.units.shape)
        others = open.phase(phase).only(~present)
        open = open.replacing({phase: others + young if young else others})
    as_of = totals.as_of.copy()
    if stamp.dated and not totals.arrivals.dated:
        as_of = np.minimum(as_of, stamp.time)
    time = stamp.time if stamp.dated or not totals.arrivals.dated else totals.arrivals.now
    as_of[phase, present] = np.maximum(as_of[phase, present], time)
    whole = present.sum() + len(batch.unknown) == len(present)
    mixed, left_out = (0, 0) if restates and whole else totals.mixed.get(phase, (0, 0))
    join = max if restates else sum
    found = {phase: (join([mixed, batch.mixed]), join([left_out, batch.left_out]))}
    omitted = batch.omitted if restates else totals.omitted.get(phase, Omitted()) + batch.omitted
    return replace(
        totals,
        closed=closed,
        open=open,
        as_of=as_of,
        restated=False,
        mixed=totals.mixed | found,
        omitted=totals.omitted | {phase: omitted},
    )


def _with_missed(totals: Totals, batch: BatchStats, stamp: BatchStamp, restates: bool) -> Totals:
    """Count the units that came before a metric was added. A restatement brings those units with it."""
    missed = {} if batch.origins else dict(totals.missed_in)
    for phase in range(len(totals.as_of)) if batch.origins else batch.closed:
        exposed = totals.exposed[phase].sum(axis=0)
        own = missed.pop(phase, np.zeros(len(exposed))) * ((exposed == 0) | (not restates))
        own[batch.unknown] = (exposed.max() - exposed)[batch.unknown]
        if own.any():
            missed[phase] = own
    until = totals.missed_until | dict.fromkeys(batch.unknown, stamp.time)
    return replace(totals, missed_in=missed, missed_until=until)


def _with_young_units_open(setup: Setup, totals: Totals, batch: BatchStats, arrivals: Enrolment) -> Totals:
    """A snapshot of everything so far holds units that came within a metric's window.

    They can't be told from the others, so all of that metric's units count as open.
    """
    stats = next(iter(batch.closed.values()))
    old_enough = np.array([arrivals.by(arrivals.now - window) for window in setup.windows])
    young = stats.present & (MATURE * totals.units > old_enough) & (setup.windows > 0)
    young[batch.vouched] = False
    if not young.any():
        return totals
    open = totals.open or Sums.empty(*totals.closed.units.shape)
    held = {phase: totals.closed.phase(phase) for phase in batch.closed}
    return replace(
        totals,
        closed=totals.closed.replacing({phase: own.only(~young) for phase, own in held.items()}),
        open=open.replacing({phase: open.phase(phase) + own.only(young) for phase, own in held.items()}),
    )
