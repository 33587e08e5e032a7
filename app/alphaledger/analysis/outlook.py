"""What to do about each treatment: continue, ship or stop. No boundary counts on that advice."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.arrivals import DAY
from alphaledger.analysis.decision import blocking, deciding, size, uncounted, worded
from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.look import Standing
from alphaledger.analysis.setup import Setup
from alphaledger.schemas.experiment import Advice, Gate, Outlook, Result
from alphaledger.stats.arrays import Array, divide
from alphaledger.stats.mixture import PLAN_SHARE, Mixture
from alphaledger.stats.power import chance_at_the_end, crossing_chance
from alphaledger.stats.roots import crossing

# Before this share of the final information, z says too little to give up on.
EARLIEST_STOP = 0.25
# Of the information; keeps the forecast defined when no more units are expected.
NEARLY_ALL = 0.999
FURTHEST = 3650 * DAY


@dataclass(frozen=True)
class Remainder:
    """What is left of the plan, or of twice today's size where there is no end."""

    units: float | None
    seconds: float | None
    end: str  # In words.

    @classmethod
    def of(cls, setup: Setup, standing: Standing) -> "Remainder":
        arrivals, target = standing.state.totals.arrivals, setup.target
        total, rate = (arrivals.total, arrivals.rate()) if arrivals.times else (0, None)
        if setup.ends:
            seconds = max(
                setup.ends.timestamp() - (arrivals.now if arrivals.times else setup.starts.timestamp()), 0
            )
            return cls(None if rate is None else rate * seconds, seconds, f"by {setup.ends:%Y-%m-%d}")
        if target and (total < target or setup.design.horizon.ends):
            units, end = max(target - total, 0), f"by {target:,} units"
        else:
            units, end = total, f"by {2 * total:,.0f} units, twice today's"
        return cls(
            units if total or target else None,
            units / rate if rate and units < rate * FURTHEST else None,
            end,
        )


@dataclass(frozen=True)
class Forecast:
    """For one primary or margin that is still open."""

    chance: float
    share: float  # Of the final information.


Forecasts = dict[tuple[str, str], Forecast]  # By metric and treatment.


def outlooks(
    setup: Setup, standing: Standing, results: list[Result], gates: dict[str, Gate]
) -> dict[str, Outlook]:
    remainder, arrivals = Remainder.of(setup, standing), standing.state.totals.arrivals
    forecasts = (
        _forecasts(setup, standing, remainder) if any(g.verdict == "wait" for g in gates.values()) else {}
    )
    now = arrivals.now if arrivals.times else setup.starts.timestamp()
    found = {}
    for variant, own in deciding(results).items():
        advice, reason, chance = _advise(setup, standing, own, gates[variant], forecasts, remainder)
        units, seconds = (remainder.units, remainder.seconds) if advice == "continue" else (0, 0)
        if advice == "continue" and seconds is not None and setup.design.horizon.ends:
            seconds += _wait_for_windows(setup, standing, seconds)
        found[variant] = Outlook(
            advice=advice,
            reason=reason,
            chance_to_win=chance,
            units_left=None if units is None else math.ceil(units),
            days_left=None if seconds is None else round(seconds / DAY, 1),
            expected_end=None if seconds is None else datetime.fromtimestamp(round(now + seconds), UTC),
        )
    return found


def _advise(
    setup: Setup,
    standing: Standing,
    results: list[Result],
    gate: Gate,
    forecasts: Forecasts,
    remainder: Remainder,
) -> tuple[Advice, str, float | None]:
    """The advice, its reason, and the chance to pass."""
    variant = results[0].variant
    if gate.verdict == "pass" and setup.gated:
        return "ship", "it passes the gate", 1
    if gate.verdict == "pass":
        return "stop", "it has its result, and no gate", 1
    if gate.verdict != "wait":
        return "stop", gate.reasons[0] if gate.verdict == "fail" else "it has ended without a pass", 0
    if blocked := blocking(standing.health.flags, variant):
        return "continue", f"mend the data first: {worded(blocked[0])}", None
    settled = all(result.units and not (result.awaits or result.open) for result in results)
    if settled and not setup.weights[-1, setup.design.variants.index(variant)]:
        return "stop", "it has no traffic in the latest phase", 0
    may_stop = setup.design.futility is not None and not standing.stage.early.any()
    advice, reason, chance = _by_chance(setup, results, forecasts, remainder, may_stop)
    return advice, reason + _plan_hint(setup), chance


def _by_chance(
    setup: Setup, results: list[Result], forecasts: Forecasts, remainder: Remainder, may_stop: bool
) -> tuple[Advice, str, float | None]:
    """One primary has to win and every margin to clear. They are taken as independent."""
    primaries = [result for result in results if result.role == "primary"]
    unwon = [] if any(result.verdict == "better" for result in primaries) else primaries
    guardrails = [result for result in results if result.role == "guardrail" and not result.cleared]
    wins, margins = (
        {r.metric: forecasts[r.metric, r.variant] for r in part if (r.metric, r.variant) in forecasts}
        for part in (unwon, guardrails)
    )
    unknown = [
        r.metric for r in guardrails if r.metric not in margins and (r.cleared is False or uncounted(r))
    ]
    if len(wins) < len(unwon) or (unknown and not wins):
        return "continue", "there is too little data to forecast from", None
    chance = 1 - math.prod(1 - each.chance for each in wins.values()) if wins else 1.0
    chance *= math.prod(each.chance for each in margins.values())
    odds = f"its chance to pass {remainder.end} is {_percent(chance)}"
    odds += f", counting the margin of {_named(margins)}" if margins else ""
    odds += f", if {_named(unknown)} holds, which has too little data yet" if unknown else ""
    if may_stop and unwon and all(_too_small(setup, result) for result in unwon):
        minimum = next(metric.min_effect for metric in setup.design.metrics if metric.name == unwon[0].metric)
        return "stop", f"the minimum effect on {_named(wins)} is ruled out{size(unwon[0], minimum)}", chance
    known = all(each.share >= EARLIEST_STOP for each in (wins or margins).values())
    hopeless = may_stop and known and chance < (setup.design.futility or 0)
    return "stop" if hopeless else "continue", odds, chance


def _named(metrics: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in islice(metrics, 3))


def _forecasts(setup: Setup, standing: Standing, remainder: Remainder) -> Forecasts:
    """Units that a metric has yet to get count as coming."""
    grid, design, totals = setup.grid, setup.design, standing.state.totals
    wanted = (grid.primary | grid.has_margin) & standing.evidence.ready
    if remainder.units is None or not wanted.any():
        return {}
    control, treatment = totals.closed.units[:, grid.arms, grid.metric].swapaxes(0, 1)
    information = divide(control * treatment, control + treatment).sum(axis=0)
    final = totals.arrivals.total + remainder.units
    if setup.ends and not remainder.seconds:
        final = totals.arrivals.by(setup.ends.timestamp())
    weights = setup.weights[-1, grid.arms]
    coming = np.maximum(final - totals.units[grid.metric], 0) * weights.prod(axis=0) / weights.sum(axis=0)
    share = np.minimum(divide(information, information + coming), NEARLY_ALL)
    if setup.ends and design.feeding.restates:  # Values keep growing even when no new units come.
        share = np.minimum(share, standing.stage.share[grid.metric])
    share = np.maximum(share, 1e-9)
    # Twice today's size is no end to give up by while an experiment is still small.
    matured: Array = (
        share
        if setup.target or setup.ends
        else np.minimum(share, information * PLAN_SHARE / setup.prior_information / 4)
    )
    z, critical = standing.evidence.forecast(1 / share).tolist()
    return {
        (design.metrics[grid.metric[at]].name, design.variants[grid.treatment[at]]): Forecast(
            0.0 if standing.ended[at] else chance_at_the_end(z[at], critical[at], share[at]), matured[at]
        )
        for at in np.flatnonzero(wanted).tolist()
        if math.isfinite(z[at] + critical[at])
    }


def _wait_for_windows(setup: Setup, standing: Standing, seconds: float) -> float:
    """How much later than the last unit the slowest deciding metric has its last look."""
    totals, judged = standing.state.totals, setup.grid.metric[~setup.grid.secondary]
    if not totals.arrivals.times:
        return float(setup.windows[judged].max())
    covers = totals.covers[judged]
    lag = float(np.where(covers > 0, totals.arrivals.now - covers, setup.windows[judged]).max())
    overrun = max(totals.arrivals.now - setup.ends.timestamp(), 0) if setup.ends and not seconds else 0
    return max(lag - overrun, 0)


def _too_small(setup: Setup, result: Result) -> bool:
    """Whether a primary's interval rules out its minimum effect."""
    metric = next(metric for metric in setup.design.metrics if metric.name == result.metric)
    if not metric.min_effect or not metric.min_effect.size:
        return False
    interval = (
        (result.relative and result.relative.interval) if metric.min_effect.relative else result.interval
    )
    best = interval and interval[metric.better == "higher"]
    return isinstance(best, float) and metric.sign * best < metric.min_effect.size


def _percent(chance: float) -> str:
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.{chance < 0.05:d}%}"


def _plan_hint(setup: Setup) -> str:
    if setup.target or setup.ends or setup.method != "mixture" or setup.terms.e_values:
        return ""
    saving = _saving(round(math.log10(setup.grid.levels[BETTER, ~setup.grid.secondary][0]), 1))
    return f'. With a "duration", the same result would need some {saving:.0%} fewer units'


@lru_cache
def _saving(log_level: float) -> float:
    """At 80% power with daily looks, where the mixture is at its best."""
    level, shares = 10**log_level, np.arange(1, 15) / 14
    criticals = Mixture(shares / PLAN_SHARE).critical(level)
    drift = crossing(
        lambda z: np.array(crossing_chance(criticals - z * np.sqrt(shares), shares) - 0.8), 1.0, 12.0
    )
    return round(float(1 - 1.05 * ((ndtri(0.8) - ndtri(level)) / drift) ** 2) * 20) / 20
