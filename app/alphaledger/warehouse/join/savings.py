"""What the units' history saves, or would save, in traffic and in days."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

import numpy as np

from alphaledger.analysis.results import days_saved
from alphaledger.schemas.duration import written
from alphaledger.schemas.formats import traffic_saving
from alphaledger.schemas.metrics.history import USUAL_SPAN, with_history
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import PhaseSummary
from alphaledger.stats.comparison import compare
from alphaledger.stats.moments import Moments
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.join.aggregation import Aggregation
from alphaledger.warehouse.join.binding import bound
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile, Slicing
from alphaledger.warehouse.join.units import Join


def entry_days(join: Join) -> dict[str, float]:
    """By metric with a covariate, count the days over which its closed units were first exposed."""
    scope = join.scope
    adjusted = [metric for metric in scope.design.metrics if metric.covariate and scope.assignments.time]
    hours = HourlyCounts(join).exposures(1)["hour"] if adjusted else np.empty(0)

    def days(cutoff: datetime | None) -> float:
        closed = hours[3600 * hours < cutoff.timestamp()] if cutoff else hours
        return float(np.ptp(closed) + 1) / 24 if len(closed) else 0.0

    return {metric.name: days(scope.cutoff(metric)) for metric in adjusted}


def history_advice(join: Join, definitions: Definitions) -> list[str]:
    """Say what history would save for each deciding metric that has none. This reads the events once."""
    scope = join.scope
    lacking = [m for m in scope.design.metrics if m.role != "secondary" and not m.covariate]
    # A metric whose table is named under "metrics" has no table for its history.
    placed = [
        m for m in lacking if m.event_columns and not m.event_columns.keys() & definitions.metrics.keys()
    ]
    metrics = [metric for metric in map(with_history, placed) if metric.covariate]
    if not (metrics and definitions.events) or scope.design.columns.cluster:
        return []
    design = scope.design.model_copy(update={"metrics": metrics, "segments": []})
    columns = bound(definitions.model_copy(update={"metrics": {}}), design)
    join = replace(join, scope=replace(scope, design=design, columns=columns))
    profile = LabelProfile((Slicing("whole"),), {metric.name: () for metric in metrics})
    summaries, days = Aggregation(join, profile).run().summaries, entry_days(join)
    lines = []
    for metric in metrics:
        first = compare(closed_moments(scope, metric, summaries)[[0, 1]])
        found = "not known until more units' windows have closed"
        if first.ready[0]:
            share = float(first.saved[0])
            found = traffic_saving(share, days_saved(share, days[metric.name])) or "it saves next to nothing"
        lines.append(f'With "cuped: {written(USUAL_SPAN)}" in the definition of "{metric.name}": {found}.')
    return lines


def closed_moments(scope: Scope, metric: Metric, summaries: Sequence[PhaseSummary]) -> Moments:
    """Read the closed windows of a metric without listed covariates, shaped (variant, phase, 1)."""
    variants = scope.design.variants
    found = Moments.empty((len(variants), len(scope.phases), 1))
    for row in summaries:
        if row.metric == metric.name and row.n and not (row.open or row.segment):
            found[variants.index(row.variant), row.phase - 1, 0] = moments_of(metric, row)
    return found


def moments_of(metric: Metric, row: PhaseSummary) -> Moments:
    """Read a summary that the join made of some units, for a metric without listed covariates."""
    moments = Moments.empty()
    moments.n[...] = row.n
    if row.successes is not None:
        rate = row.successes / max(row.n, 1)
        moments.mean[0], moments.comoment[0, 0] = rate, row.n * rate * (1 - rate)
    elif row.means:
        slots = ([0, 1, 2, 3] if metric.denominator else [0, 2, 3])[: len(row.means)]
        moments.mean[slots] = row.means
        moments.comoment[np.ix_(slots, slots)] = (row.n - 1) * np.array(row.covariance)
    return moments
