"""Check that no metric's data lags behind the others' by more than its window explains."""

from collections.abc import Iterator
from datetime import timedelta

import numpy as np

from alphaledger.analysis.health.concern import Awaited, Concern, Trust, decides
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.enrolment import DAY, HOUR
from alphaledger.analysis.totals.running import IN_STEP, Totals
from alphaledger.schemas.duration import written

# A batch up to this many times the largest earlier one is still usual, as Monday's is after Sunday's.
USUAL = 4


def lagging(setup: Setup, totals: Totals) -> Iterator[Concern | Awaited]:
    """Flag lagging metrics. Being one batch behind is normal if metrics are sent apart, so the gate waits."""
    arrivals, design = totals.arrivals, setup.design
    own = totals.exposed.sum(axis=(0, 1))
    exposed = own + totals.missed  # A metric need not cover the units from before it was added.
    # A snapshot's values keep changing, so there the same units can be out of date as well.
    ages = totals.as_of.max(axis=1, keepdims=True) - totals.as_of
    for phase, missed in totals.missed_in.items():
        ages[phase] *= missed == 0
    age = ages.max(axis=0) * design.feeding.restates * (own > 0)
    slack = max(HOUR, (1 - IN_STEP) * (arrivals.now - arrivals.times[0]))
    behind = (exposed < IN_STEP * arrivals.total) | (age > slack)
    if totals.restated or not behind.any():
        return
    gap, step = arrivals.now - arrivals.time_before, arrivals.total - arrivals.units_before
    usual = step <= USUAL * (arrivals.usual_units or step) and gap <= USUAL * max(arrivals.usual_gap, DAY)
    leader = int(own.argmax())
    for metric in np.flatnonzero(behind).tolist():
        window = max(setup.windows[metric] - setup.windows[leader], 0)
        due, due_before = (_due(totals, window, earlier) for earlier in (False, True))
        if exposed[metric] >= IN_STEP * due and age[metric] <= window + slack:
            continue
        if usual and exposed[metric] >= IN_STEP * due_before and age[metric] <= window + slack + gap:
            yield Awaited(metric, "its latest data, as another metric is one batch ahead")
        elif decides(design, metric):
            detail = _detail(setup, totals, metric, exposed[metric], due, age[metric])
            yield Concern("coverage", detail, [metric], True, Trust.FULL)


def _due(totals: Totals, window: float, earlier: bool) -> float:
    """Count the units whose window had closed at the latest batch, or at the `earlier` one before it."""
    arrivals = totals.arrivals
    time, units = (arrivals.time_before, arrivals.units_before) if earlier else (arrivals.now, arrivals.total)
    # Undated batches that came all at once, as in a backfill, don't show when units were exposed.
    if not window or (not arrivals.dated and time - window < arrivals.times[1]):
        return units
    return arrivals.by(time - window)


def _detail(setup: Setup, totals: Totals, index: int, units: float, due: float, age: float) -> str:
    metric, arrivals, missed = setup.design.metrics[index], totals.arrivals, totals.missed[index]
    if units >= IN_STEP * due:
        old = written(timedelta(hours=round(age / HOUR)))
        return f'The latest snapshot of "{metric.name}" is {old} older than the others. Send it with them'
    found = f'"{metric.name}" covers {units - missed:,.0f} of {arrivals.total - missed:,.0f} units'
    found += " since it was added" * bool(missed)
    if not metric.window:
        return (
            f'{found}. Send the rest. If it takes time to measure, state its "window";'
            ' if some units have no value, count them in "units"'
        )
    if arrivals.dated or due < arrivals.total:
        closed = f"its window of {written(metric.window)} has closed for {due - missed:,.0f}"
        return f"{found}, and {closed}. Send the rest"
    return f"{found}. Send the rest, or give each batch its as_of, so that its window can explain the lag"


def unpinned_limits(setup: Setup, totals: Totals) -> Iterator[Awaited]:
    for at, metric in enumerate(setup.design.metrics):
        if metric.unpinned:
            needed = max(limit.units_needed for limit in metric.unpinned.values())
            yield Awaited(
                at, f"its {' and '.join(metric.unpinned)}, to be taken from the first {needed:,} units"
            )
