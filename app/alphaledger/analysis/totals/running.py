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


def room(setup: Setup) -> int:
    """How many values each segment column keeps apart."""
    design = setup.design
    return values_kept(len(design.segments), len(design.variants), len(design.metrics))


def with_week(setup: Setup, post: BatchStats, since_start: float) -> BatchStats:
    """A batch's units were exposed in the week of the experiment that the batch runs up to."""
    if WEEK in setup.design.segments or setup.design.columns.cluster or WEEK in post.segmented_by:
        return post
    if len(setup.grid.index) > MOST_RESULTS_BY_WEEK:
        return post
    number = max(math.ceil(since_start / enrolment.WEEK), 1)
    key, closed = (WEEK, str(number) if number <= room(setup) else OTHER), {}
    for phase, tally in post.closed.items():
        histograms = {0: tally.details.histograms} if tally.details.histograms else {}
        week = Groups([key], np.maximum(tally.units, 0)[None], tally.moments[None], histograms)
        closed[phase] = replace(
            tally, details=replace(tally.details, segments=added(tally.details.segments, week))
        )
    return replace(post, closed=closed)


def within_limits(setup: Setup, sums: Sums) -> Sums:
    columns, details = setup.design.segments, list(sums.details)
    for at, held in enumerate(details if columns else []):
        if (
            held.segments
            and len(held.segments.keys) > room(setup)
            and (rare := held.segments.rarest(columns, room(setup)))
        ):
            details[at] = replace(held, segments=held.segments.folded(rare))
    return replace(sums, details=details) if columns else sums


# A metric with this share of the units is in step with the others: two queries seldom agree exactly.
IN_STEP = 0.98
# A snapshot counts as closed if this share of its units came before its window.
MATURE = 0.95
FINGERPRINTS_KEPT = 64


@dataclass(frozen=True)
class Totals:
    closed: Sums  # Units whose values are final, or as final as their feed makes them.
    as_of: Array  # (phase, metric): the time of its latest post, in seconds since 1970; 0 before any.
    silence: Silence
    windowed: Mask  # By metric: it has had open windows.
    open: Sums | None = None
    arrivals: Enrolment = field(default_factory=Enrolment)
    origins: list[Origin] | None = None  # By metric, from the latest restatement.
    restated: bool = False  # The latest post was a restatement.
    loading: bool = False  # It held part of a load of past rows that is still arriving.
    mixed: dict[int, tuple[int, int]] = field(default_factory=dict)  # By phase: in two variants, left out.
    fingerprints: list[int] = field(default_factory=list)
    repeats: list[int] = field(default_factory=list)  # Batches that repeated an earlier one.
    segmented_since: dict[str, datetime] = field(default_factory=dict)  # By column: its first post's time.
    missed_in: dict[int, Array] = field(default_factory=dict)  # By phase, then metric: units from before it.
    missed_until: dict[int, float] = field(default_factory=dict)  # By metric: the last such post's time.
    omitted: dict[int, Omitted] = field(default_factory=dict)  # By phase.
    eligibility: str | None = None  # That of the latest post, if it has to be today's.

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
        """The same with the open windows."""
        return self.weighed if self.open is None else randomized(self.closed + self.open)

    @cached_property
    def assigned(self) -> Sums:
        """The closed sums for checks of the split, in which each assignment must count once."""
        return newly_assigned(self.weighed)

    @cached_property
    def assigned_so_far(self) -> Sums:
        """The same with the open windows."""
        return newly_assigned(self.weighed_so_far)

    @cached_property
    def units(self) -> Array:
        """By metric, those with closed windows."""
        return np.asarray(self.closed.units.sum(axis=(0, 1)))

    @cached_property
    def missed(self) -> Array:
        """By metric, the units that came before it was added, unless they have been sent for it since."""
        if not self.missed_in:
            return np.zeros(len(self.units))
        exposed = self.exposed.sum(axis=(0, 1))
        return np.asarray(np.minimum(sum(self.missed_in.values()), exposed.max() - exposed))

    @cached_property
    def posted(self) -> Array:
        """By metric, the time of its latest post."""
        return np.asarray(self.as_of.max(axis=0))

    @cached_property
    def through(self) -> Array:
        """By metric, the time after which nothing that happened has added a unit or lengthened a window."""
        if self.restated and self.origins:
            return np.minimum(self.posted, [origin.through or np.inf for origin in self.origins])
        return self.posted

    @cached_property
    def covers(self) -> Array:
        """By metric, the time up to which its units were exposed; 0 while it has none."""
        covers = np.where(self.units > 0, self.posted, 0.0)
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

    def after(self, setup: Setup, post: BatchStats, stamp: BatchStamp) -> "Totals":
        before = self.extended(len(setup.phases))
        restates = setup.design.feeding.restates
        if not (restates or post.origins):
            began = self.arrivals.noting(stamp.time, 0, stamp.dated, setup.known_start).times[0]
            post = with_week(setup, post, stamp.time - began)
        totals = _restated(before, post, stamp) if post.origins else _posted(before, post, stamp, restates)
        if post.unknown or self.missed_in:
            totals = _with_missed(totals, post, stamp, restates)
        exposed = float(totals.exposed.sum(axis=(0, 1)).max())
        arrivals = self.arrivals.noting(stamp.time, exposed, stamp.dated, setup.known_start)
        if restates and not post.origins and setup.windows.any():
            totals = _with_young_units_open(setup, totals, post, arrivals)
        prints = self.fingerprints + post.fingerprints
        repeats = len(set(prints)) - len(set(self.fingerprints)) < len(post.fingerprints)
        return replace(
            totals,
            closed=within_limits(setup, totals.closed),
            segmented_since=dict.fromkeys(post.segmented_by, datetime.fromtimestamp(stamp.time, UTC))
            | self.segmented_since,
            arrivals=arrivals,
            eligibility=post.eligibility if stamp.batch >= setup.eligibility_since else None,
            silence=self.silence.after(
                totals.closed, restates or totals.restated, _open_shares(setup, before, post, stamp)
            ),
            windowed=self.windowed | (totals.open is not None and totals.open.units.any(axis=(0, 1))),
            fingerprints=prints[-FINGERPRINTS_KEPT:],
            repeats=[*self.repeats, stamp.batch][:FINGERPRINTS_KEPT] if repeats else self.repeats,
        )


def _open_shares(setup: Setup, before: Totals, post: BatchStats, stamp: BatchStamp) -> Array | float:
    """By metric, how much of the time in which the post's new units could have events was not closed."""
    closed = setup.company.closed_days
    if not (stamp.dated and before.arrivals.dated and (closed.days or closed.weekdays)):
        return 1.0
    ends = np.full(len(setup.windows), stamp.time)
    if post.origins:
        ends = np.minimum(ends, [origin.covers for origin in post.origins] + setup.windows)
    starts = ends - (stamp.time - before.posted) - setup.windows
    share = cache(partial(open_share, closed))
    return np.array([share(start, end) for start, end in zip(starts, ends, strict=True)])


def _restated(totals: Totals, post: BatchStats, stamp: BatchStamp) -> Totals:
    nobody = Sums.empty(*totals.closed.units.shape)
    return replace(
        totals,
        closed=nobody.replacing(post.closed),
        open=nobody.replacing(post.open) if post.open else None,
        as_of=np.full_like(totals.as_of, stamp.time),
        origins=post.origins,
        restated=True,
        loading=post.loading,
        mixed={0: (post.mixed, post.left_out)},
        omitted={0: post.omitted},
    )


def _posted(totals: Totals, post: BatchStats, stamp: BatchStamp, restates: bool) -> Totals:
    """A metric that the post leaves out stays as it is. One that it has loses its earlier open units."""
    ((phase, tally),) = post.closed.items()
    young, held = post.open.get(phase), totals.closed.phase(phase)
    present = tally.present | (young is not None and young.present)
    closed = totals.closed.replacing({phase: (held.only(~present) if restates else held) + tally})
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
    whole = present.sum() + len(post.unknown) == len(present)
    mixed, left_out = (0, 0) if restates and whole else totals.mixed.get(phase, (0, 0))
    join = max if restates else sum
    found = {phase: (join([mixed, post.mixed]), join([left_out, post.left_out]))}
    omitted = post.omitted if restates else totals.omitted.get(phase, Omitted()) + post.omitted
    return replace(
        totals,
        closed=closed,
        open=open,
        as_of=as_of,
        restated=False,
        mixed=totals.mixed | found,
        omitted=totals.omitted | {phase: omitted},
    )


def _with_missed(totals: Totals, post: BatchStats, stamp: BatchStamp, restates: bool) -> Totals:
    """Totals that are restated bring a late metric's past with them."""
    missed = {} if post.origins else dict(totals.missed_in)
    for phase in range(len(totals.as_of)) if post.origins else post.closed:
        exposed = totals.exposed[phase].sum(axis=0)
        own = missed.pop(phase, np.zeros(len(exposed))) * ((exposed == 0) | (not restates))
        own[post.unknown] = (exposed.max() - exposed)[post.unknown]
        if own.any():
            missed[phase] = own
    until = totals.missed_until | dict.fromkeys(post.unknown, stamp.time)
    return replace(totals, missed_in=missed, missed_until=until)


def _with_young_units_open(setup: Setup, totals: Totals, post: BatchStats, arrivals: Enrolment) -> Totals:
    """A snapshot of everything so far holds units that came within a metric's window.

    They can't be told from the others, so all of that metric's units count as open.
    """
    ((phase, tally),) = post.closed.items()
    old_enough = np.array([arrivals.by(arrivals.now - window) for window in setup.windows])
    young = tally.present & (MATURE * totals.units > old_enough) & (setup.windows > 0)
    young[post.vouched] = False
    if not young.any():
        return totals
    open = totals.open or Sums.empty(*totals.closed.units.shape)
    held = totals.closed.phase(phase)
    return replace(
        totals,
        closed=totals.closed.replacing({phase: held.only(~young)}),
        open=open.replacing({phase: open.phase(phase) + held.only(young)}),
    )
