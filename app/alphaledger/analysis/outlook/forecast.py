"""Where an experiment is taken to end, and each open test's chance of getting its result by then."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from alphaledger.analysis.look import LookResult
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.enrolment import DAY, WEEK, Enrolment
from alphaledger.stats.arrays import Array, Mask, divide, floats
from alphaledger.stats.boundaries.power import chance_at_the_end

# Before a quarter of the final information, z says too little to give up on. Arms are never exactly
# even, so a quarter of the units brings a shade less.
EARLIEST_STOP = 0.249
# This cap on the share of information keeps the forecast defined when no more units are expected.
NEARLY_ALL = 0.999
FURTHEST = 3650 * DAY
# A design with no plan is taken to run this long, or to this size while its rate is unknown. Twice today's
# size alone would put the very first look half way to the end, and give up on most real effects there.
USUAL_RUN, USUAL_UNITS = 8 * WEEK, 1_000_000
# A last day with this many times the week's rate is a rise in traffic, and not just a busy weekday.
SURGE = 2


def open_end(units: ArrayLike, elapsed: ArrayLike, rate: float | None) -> Array:
    """Return the size at which a design with no plan is taken to end, after `elapsed` seconds."""
    usual = USUAL_UNITS if rate is None else floats(units) + rate * (USUAL_RUN - floats(elapsed))
    return np.maximum(2 * floats(units), usual)


def gives_up(chance: ArrayLike, share: ArrayLike, futility: float | None) -> Mask:
    """Apply the futility rule at this share of the final information."""
    return np.asarray(np.less(chance, futility or 0) & np.greater_equal(share, EARLIEST_STOP))


@dataclass(frozen=True)
class Remainder:
    """What is left until the end."""

    units: float | None
    seconds: float | None
    end: str  # The end in words, such as "by 2026-03-16".

    @classmethod
    def each(cls, setup: Setup, arrivals: Enrolment) -> list["Remainder"]:
        """List the design's end, and then a later one if it may run on past a plan that is nearly met."""
        total, rate = (arrivals.total, _rate(arrivals)) if arrivals.times else (0, None)

        def by_size(units: float, why: str = "") -> Remainder:
            left = max(units - total, 0)
            seconds = left / rate if rate and left < rate * FURTHEST else None
            return cls(left, seconds, f"by {units:,.0f} units{why}")

        if setup.ends:
            now = arrivals.now if arrivals.times else setup.starts.timestamp()
            seconds = max(setup.ends.timestamp() - now, 0)
            return [cls(None if rate is None else rate * seconds, seconds, f"by {setup.ends:%Y-%m-%d}")]
        doubled = by_size(2 * total, " (twice today's)")
        if setup.target and (setup.design.horizon.ends or 2 * total <= setup.target):
            return [by_size(setup.target)]
        if setup.target:
            return [by_size(setup.target), doubled] if total < setup.target else [doubled]
        if not total:
            return [cls(None, None, "")]
        end = float(open_end(total, arrivals.now - arrivals.times[0], rate))
        why = f" ({USUAL_RUN / WEEK:.0f} weeks' traffic)" if rate else ""
        return [by_size(end, why) if end > 2 * total else doubled]


def _rate(arrivals: Enrolment) -> float | None:
    weekly = arrivals.rate()
    if weekly is None or arrivals.now - DAY < arrivals.times[1]:
        return weekly
    latest = (arrivals.total - arrivals.by(arrivals.now - DAY)) / DAY
    return latest if latest > SURGE * weekly else weekly


@dataclass(frozen=True)
class Forecast:
    """Each comparison's forecast of a primary's win or a guardrail's margin."""

    z: Array  # NaN where there is nothing to forecast, or nothing to forecast from.
    critical: Array  # What z has to reach at the end.
    share: Array  # The share of the final information that is in.

    @classmethod
    def of(cls, setup: Setup, latest: LookResult, remainder: Remainder) -> Self:
        grid = setup.grid
        wanted = (grid.primary | grid.has_margin) & latest.evidence.ready
        if remainder.units is None or not wanted.any():
            return cls(*np.full((3, len(wanted)), np.nan))
        share = _share_of_information(setup, latest, remainder.units, remainder.seconds)
        z, critical = latest.evidence.forecast(1 / share)
        known = wanted & np.isfinite(z) & np.isfinite(critical)
        return cls(np.where(known, z, np.nan), np.where(latest.ended, np.inf, critical), share)

    @cached_property
    def chance(self) -> Array:
        return chance_at_the_end(self.z, self.critical, self.share)


def _share_of_information(setup: Setup, latest: LookResult, units: float, seconds: float | None) -> Array:
    """Estimate the share of the final information. Units that a metric has yet to get count as coming."""
    grid, totals = setup.grid, latest.state.totals
    control, treatment = totals.closed.units[:, grid.arms, grid.metric].swapaxes(0, 1)
    information = divide(control * treatment, control + treatment).sum(axis=0)
    final = totals.arrivals.total + units
    if setup.ends and not seconds:
        final = totals.arrivals.by(setup.ends.timestamp())
    # During a ramp-up, the split of the design is still to come.
    control, treatment = setup.weights[-1, grid.arms]
    per_unit = np.maximum(control * treatment / (control + treatment), grid.information_share)
    coming = np.maximum(final - totals.units[grid.metric], 0) * per_unit
    share = np.minimum(divide(information, information + coming), NEARLY_ALL)
    if setup.ends and setup.design.feeding.restates:  # Values keep growing even when no new units come.
        share = np.minimum(share, latest.stage.share[grid.metric])
    return np.maximum(share, 1e-9)
