"""Convert a look's arrays to the API's results and flags."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from alphaledger.analysis.claims import ABSOLUTE, RELATIVE
from alphaledger.analysis.decision import STOPPED
from alphaledger.analysis.grid import BETTER, CLEARED, WORSE
from alphaledger.analysis.look import LookResult
from alphaledger.analysis.methods.normal import comparisons
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.randomized import cluster_counts
from alphaledger.schemas.duration import written
from alphaledger.schemas.experiment import Flag, Interval, Result
from alphaledger.stats.arrays import Array
from alphaledger.stats.comparison import FEW_UNITS, MIN_UNITS

MOST_NAMED = 5
# Validating a whole list at once is faster than a constructor for each result.
RESULTS = TypeAdapter(list[Result])


def results(setup: Setup, latest: LookResult, secondaries: bool = True) -> list[Result]:
    """Build a result for each comparison. Arrays become lists first, since indexing an array is slow."""
    grid, design, totals = setup.grid, setup.design, latest.state.totals
    counts = totals.closed.moments.n.sum(axis=0)
    units = counts[grid.arms, grid.metric].T.tolist()
    skipped = np.maximum(totals.closed.units.sum(axis=0) - counts, 0)[grid.arms, grid.metric].T.tolist()
    means, errors = latest.evidence.means.T.tolist(), latest.evidence.error.tolist()
    estimates, intervals = latest.estimates.T.tolist(), latest.intervals.transpose(2, 0, 1).tolist()
    p, levels = latest.p.T.tolist(), latest.levels.T.tolist()
    counted, ended = latest.counted.tolist(), latest.ended.tolist()
    saved = latest.evidence.saved.tolist()
    clusters = None
    if design.columns.cluster:
        clusters = cluster_counts(totals.closed)[grid.arms, grid.metric].T.tolist()
    times = (totals.covers * totals.arrivals.dated).tolist()
    covers = [datetime.fromtimestamp(time, UTC) if time else None for time in times]
    so_far = comparisons(totals.weighed_so_far, grid).means if totals.open else latest.evidence.means
    found = []
    for at, index, variant in zip(
        *(each.tolist() for each in (grid.index, grid.metric, grid.treatment)), strict=True
    ):
        metric = design.metrics[index]
        if metric.role == "secondary" and not secondaries:
            continue
        better, worse, cleared = (p[at][test] <= levels[at][test] for test in (BETTER, WORSE, CLEARED))
        # Only a win counts on an `fdr` ledger, so there a primary's p-value is for that side alone.
        one_sided = metric.role == "primary" and setup.terms.sides == 1
        sides = 2 if metric.role == "secondary" else 1
        lift, interval = estimates[at][RELATIVE], interval_of(intervals[at][ABSOLUTE])
        sizes = (clusters or units)[at]
        reason = None if counted[at] else _why_no_interval(setup, latest, at, sizes, means[at])
        if interval and means[at][0] == 0:
            reason = "there is no lift in percent, since the control's mean is 0"
        relative = {"estimate": lift, "interval": interval_of(intervals[at][RELATIVE])}
        share = known(saved[at]) if metric.covariate and counted[at] else None
        found.append(
            {
                "metric": metric.name,
                "variant": design.variants[variant],
                "role": metric.role or "secondary",
                "alpha": sides * levels[at][BETTER],
                "control_units": units[at][0],
                "units": units[at][1],
                "control_mean": known(means[at][0]),
                "mean": known(means[at][1]),
                "estimate": known(estimates[at][ABSOLUTE]),
                "standard_error": known(errors[at]),
                "interval": interval,
                "relative": relative if math.isfinite(lift) else None,
                "p_value": min(1.0, sides * (p[at][BETTER] if one_sided else min(p[at][:CLEARED]))),
                "verdict": "worse" if worse else "better" if better else "undecided",
                "cleared": cleared if metric.margin else None,
                "reason": reason,
                "traffic_saved": share,
                "days_saved": days_saved(share, totals.origins[index].entry_days) if totals.origins else None,
                "clusters": clusters and clusters[at],
                "skipped": skipped[at],
                "covers": covers[index],
                "open": _open(setup, latest, at, so_far),
                "awaits": _awaits(setup, latest, index),
                "final": ended[at],
            }
        )
    return RESULTS.validate_python(found)


def days_saved(share: float | None, days: float | None) -> float | None:
    """Return how much longer than `days` the same precision would take without covariates, at this rate."""
    return None if share is None or not days or share >= 1 else days * share / (1 - share)


def ledger_p_value(setup: Setup, latest: LookResult) -> float | None:
    """Return the smallest p-value of the primary tests, with Bonferroni's correction."""
    p = latest.p[[BETTER, WORSE][: setup.terms.sides]][:, setup.grid.primary]
    return min(1.0, float(p.size * p.min())) if p.size else None


def flags(setup: Setup, latest: LookResult) -> list[Flag]:
    design, grid = setup.design, setup.grid
    if not len(drifted := np.flatnonzero(latest.drifted)):
        return latest.health.flags
    names = [
        f'"{design.metrics[grid.metric[at]].name}" in "{design.variants[grid.treatment[at]]}"'
        for at in drifted[:MOST_NAMED]
    ]
    more = f" and {len(drifted) - MOST_NAMED} more" if len(drifted) > MOST_NAMED else ""
    detail = f"The effect on {', '.join(names)}{more} left its earlier interval, which then started again"
    return [*latest.health.flags, Flag(check="drift", detail=detail)]


def known(value: float) -> float | None:
    return value if math.isfinite(value) else None


def interval_of(ends: list[float]) -> Interval | None:
    low, high = known(ends[0]), known(ends[1])
    return None if low is None and high is None else (low, high)


def _open(setup: Setup, latest: LookResult, at: int, means: Array) -> dict[str, Any] | None:
    grid, sums, watch = setup.grid, latest.state.totals.open, latest.open_watch
    if not (sums and watch):
        return None
    control, treatment = sums.units[:, grid.arms[:, at], grid.metric[at]].sum(axis=0).tolist()
    if not (control or treatment):
        return None
    is_quantile = setup.design.metrics[grid.metric[at]].quantile
    control_mean, mean = (None, None) if is_quantile else map(known, means[:, at].tolist())
    return {
        "control_units": control,
        "units": treatment,
        "control_mean": control_mean,
        "mean": mean,
        "estimate": known(float(watch.estimate[at])),
        "worse": bool(watch.p[at] <= latest.levels[WORSE, at]),
    }


def _awaits(setup: Setup, latest: LookResult, metric: int) -> str | None:
    if latest.state.totals.loading:
        return "the rest of the past rows that are being loaded; a refresh says that they are all in"
    if latest.stage.early[metric] and setup.design.min_duration:
        minimum, end = written(setup.design.min_duration), f"{setup.min_duration_ends:%Y-%m-%d %H:%M}"
        return f"data up to {end} UTC, when the minimum duration of {minimum} ends"
    return latest.health.awaited.get(metric)


def _why_no_interval(
    setup: Setup, latest: LookResult, at: int, units: list[float], means: list[float]
) -> str:
    index, totals = setup.grid.metric[at], latest.state.totals
    metric = setup.design.metrics[index]
    if not latest.health.sound[at] and any(f.check == "sample_ratio_mismatch" for f in latest.health.flags):
        return "looks do not count during a sample ratio mismatch"
    variant = setup.design.variants[setup.grid.treatment[at]]
    if any(flag.check in STOPPED and flag.variant == variant for flag in latest.health.flags):
        return "it is no longer served, so its units now get another variant"
    if not latest.health.trusted[at]:
        return "looks do not count until its health flag clears"
    if min(units) < MIN_UNITS and totals.open and (open_units := totals.open.units[..., index].sum()):
        is_snapshot = setup.design.feeding.restates and not totals.restated
        advice = '; send the closed ones apart, with "open": false' if is_snapshot else ""
        windows = "window of 1 unit is" if open_units == 1 else f"windows of {open_units:,.0f} units are"
        return f"the {windows} still open{advice}"
    if not any(units):
        return "no data yet"
    if min(units) < MIN_UNITS:
        kind = "clusters" if setup.design.columns.cluster else "units"
        few = f"or {FEW_UNITS} in balanced arms of a small experiment"
        return f"each arm needs {MIN_UNITS} {kind}, {few}, and they have {units[0]:.0f} and {units[1]:.0f}"
    if metric.type == "ratio" and not all(map(math.isfinite, means)):
        return f'the denominator "{metric.denominator}" is 0, or too close to 0, in an arm'
    if len(setup.phases) > 1 and means[0] != means[1]:
        return f"each arm needs {MIN_UNITS} units in phases that have both"
    for name, limit in zip(("floor", "cap"), metric.limits, strict=True):
        if means[0] == limit:
            return f"the {name} of {limit:g} flattens every value to a constant"
    advice = '; for rare events, type "proportion" gives an interval without any' if means[0] == 0 else ""
    return f"every value is the same constant, so there is no variance to judge by{advice}"
