"""How far each metric has come in the design's plan."""

from dataclasses import dataclass

import numpy as np

from alphaledger.analysis.arrivals import DAY
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals import Totals
from alphaledger.schemas.experiment import Progress
from alphaledger.stats.arrays import Array, Mask

# Each phase's snapshot is a post of its own, so the end waits for the last phase's, but no longer than this.
LAST_PHASE_GRACE = 2 * DAY


@dataclass(frozen=True)
class Stage:
    """By metric."""

    share: Array  # Of the plan; 0 without one.
    early: Mask  # No win counts yet: the least run is not over, or past rows are still arriving.
    reached: Mask  # The plan ends, and has ended.

    @classmethod
    def of(cls, setup: Setup, totals: Totals) -> "Stage":
        design = setup.design
        early = np.zeros(len(design.metrics), dtype=bool)
        if setup.least_run_ends:
            # A win has to rest on units from the whole least run, or it could be the first day's novelty.
            primary = [metric.role == "primary" for metric in design.metrics]
            early = np.where(primary, totals.covers, totals.posted.max()) < setup.least_run_ends.timestamp()
            early &= [metric.role != "secondary" for metric in design.metrics]
        early |= totals.loading
        if setup.ends:
            share = _share_of_duration(setup, totals.covers)
            last_phase = np.maximum(totals.as_of[-1], totals.posted - LAST_PHASE_GRACE)
            reached = (share >= 1) & (last_phase >= setup.ends.timestamp())
        else:
            share = totals.units / (setup.target or np.inf)
            reached = (share >= 1) & design.horizon.ends
        return cls(share, early, reached & ~early & ~setup.late_guardrails)


def _share_of_duration(setup: Setup, times: Array) -> Array:
    assert setup.design.duration
    return np.maximum(times - setup.starts.timestamp(), 0) / setup.design.duration.total_seconds()


def progress(setup: Setup, totals: Totals, units: int) -> Progress | None:
    if setup.ends:
        fraction = min(1.0, float(_share_of_duration(setup, totals.posted).max()))
        return Progress(units=units, target=None, ends=setup.ends, fraction=fraction)
    return Progress(units=units, target=setup.target, fraction=units / setup.target) if setup.target else None
