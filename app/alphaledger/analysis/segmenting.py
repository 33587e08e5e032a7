"""Keep segments as data comes: add the week of exposure, and fold the values that there is no room for."""

import math
from dataclasses import replace

import numpy as np

from alphaledger.analysis import arrivals
from alphaledger.analysis.groups import OTHER, WEEK, Groups, added, values_kept
from alphaledger.analysis.post import Post
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Sums

# Every batch rewrites every week, so a wider design would pay more for that view than for its results.
MOST_RESULTS_BY_WEEK = 1000


def room(setup: Setup) -> int:
    """How many values each segment column keeps apart."""
    design = setup.design
    return values_kept(len(design.segments), len(design.variants), len(design.metrics))


def with_week(setup: Setup, post: Post, since_start: float) -> Post:
    """A batch's units were exposed in the week of the experiment that the batch runs up to."""
    if WEEK in setup.design.segments or setup.design.columns.cluster or WEEK in post.segmented_by:
        return post
    if len(setup.grid.index) > MOST_RESULTS_BY_WEEK:
        return post
    number = max(math.ceil(since_start / arrivals.WEEK), 1)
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
