"""What to do about each treatment: continue, ship or stop. No boundary counts on that advice."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from alphaledger.analysis.decision import blocking, deciding, describe_effect, describe_flag, uncounted
from alphaledger.analysis.grid import BETTER
from alphaledger.analysis.lasting import ABOUT_THE_GAIN
from alphaledger.analysis.look import LookResult
from alphaledger.analysis.outlook.forecast import EARLIEST_STOP, Forecast, Remainder, gives_up
from alphaledger.analysis.outlook.learned_odds import learned_odds, loses_hope
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.enrolment import DAY
from alphaledger.schemas import formats
from alphaledger.schemas.experiment import Advice, Flag, Gate, Outlook, Result
from alphaledger.stats.boundaries.mixture import PLAN_SHARE, Mixture
from alphaledger.stats.boundaries.power import crossing_chance
from alphaledger.stats.roots import crossing

# The most units that a design with a duration needs, over those of a test with one look.
DATED_COST = 1.08
# Advice to continue with less of a chance than this says what it waits for.
SLIM_CHANCE = 0.05


class Odds(NamedTuple):
    """The forecast for one primary's win or one guardrail's margin."""

    chance: float
    share: float  # The share of the final information that is in.
    at_start: float | None = None  # The chance before any data, where the ledger's prior gives both.


Forecasts = dict[tuple[str, str], Odds]  # By metric and treatment.


def outlooks(
    setup: Setup, latest: LookResult, results: list[Result], gates: dict[str, Gate], health: list[Flag]
) -> dict[str, Outlook]:
    """Advise on each treatment. One that is hopeless by its plan, but may run on, gets the later end."""
    arrivals, judged = latest.state.totals.arrivals, deciding(results)
    now = arrivals.now if arrivals.times else setup.starts.timestamp()
    waits, hint = any(gate.verdict == "wait" for gate in gates.values()), _plan_hint(setup)
    found: dict[str, Outlook] = {}
    for remainder in Remainder.each(setup, arrivals):
        unsettled = [name for name in judged if name not in found or found[name].advice == "stop"]
        forecasts = _forecasts(setup, latest, results, remainder) if waits and unsettled else {}
        seconds = remainder.seconds
        if seconds is not None and setup.design.horizon.ends:
            seconds += _wait_for_windows(setup, latest, seconds)
        going_on, over = _left(remainder.units, seconds, now), _left(0, 0, now)
        for variant in unsettled:
            gate = gates[variant]
            advice, reason, chance = _advise(
                setup, latest, judged[variant], gate, forecasts, remainder, health
            )
            units, days, end = going_on if advice == "continue" else over
            found[variant] = Outlook(
                advice=advice,
                reason=reason + hint if gate.verdict == "wait" and chance is not None else reason,
                chance_to_win=chance,
                units_left=units,
                days_left=days,
                expected_end=end,
                earliest_end=_earliest_end(setup, latest) if advice == "continue" else None,
            )
    return found


def _earliest_end(setup: Setup, latest: LookResult) -> datetime | None:
    """Give the time by which the primaries will cover the minimum duration, unless they do already."""
    if not (setup.min_duration_ends and latest.stage.early.any()):
        return None
    windows = setup.windows[setup.grid.metric[setup.grid.primary]]
    return setup.min_duration_ends + timedelta(seconds=float(windows.max(initial=0)))


def _left(
    units: float | None, seconds: float | None, now: float
) -> tuple[int | None, float | None, datetime | None]:
    whole = None if units is None else math.ceil(units - 1e-6)
    if seconds is None:
        return whole, None, None
    return whole, round(seconds / DAY, 1), datetime.fromtimestamp(round(now + seconds), UTC)


def _advise(
    setup: Setup,
    latest: LookResult,
    results: list[Result],
    gate: Gate,
    forecasts: Forecasts,
    remainder: Remainder,
    health: list[Flag],
) -> tuple[Advice, str, float | None]:
    """Return the advice, its reason, and the chance to pass."""
    variant = results[0].variant
    if gate.verdict == "pass" and setup.gated:
        return "ship", "it passes the gate", 1
    if gate.verdict == "pass":
        return "stop", "it has its result, and no gate", 1
    if gate.verdict != "wait":
        return "stop", gate.reasons[0] if gate.verdict == "fail" else "it has ended without a pass", 0
    if blocked := blocking(latest.health.flags, variant):
        return "continue", f"fix the data first: {describe_flag(blocked[0])}", None
    if gone := [flag for flag in blocking(health, variant) if flag.check in ABOUT_THE_GAIN]:
        # More units may yet show that some of a fading gain remains.
        is_over = gone[0].check != "fading" or all(r.final for r in results if r.role == "primary")
        return "stop" if is_over else "continue", describe_flag(gone[0]), None
    settled = all(result.units and not (result.awaits or result.open) for result in results)
    if settled and not setup.weights[-1, setup.design.variants.index(variant)]:
        return "stop", "it has no traffic in the latest phase", 0
    return _by_chance(setup, latest, results, forecasts, remainder)


def _by_chance(
    setup: Setup, latest: LookResult, results: list[Result], forecasts: Forecasts, remainder: Remainder
) -> tuple[Advice, str, float | None]:
    """Advise by the chance that one primary wins and every margin clears, taken as independent."""
    may_stop = setup.design.futility is not None and not latest.stage.early.any()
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
    to_win = _any(each.chance for each in wins.values()) if wins else 1.0
    to_clear = math.prod(each.chance for each in margins.values())
    chance = to_win * to_clear
    learned = [each.at_start for each in wins.values() if each.at_start is not None]
    odds = f"its chance to pass {remainder.end} is {formats.chance(chance)}"
    odds += " going by the ledger's history" if learned else ""
    odds += f", counting the margin of {_named(margins)}" if margins else ""
    odds += f", if {_named(unknown)} holds, which has too little data yet" if unknown else ""
    if may_stop and unwon and all(_too_small(setup, result) for result in unwon):
        metric = next(metric for metric in setup.design.metrics if metric.name == unwon[0].metric)
        effect = describe_effect(unwon[0], metric, metric.min_effect)
        return "stop", f"the minimum effect on {_named(wins)} is ruled out{effect}", chance
    share = min((each.share for each in (wins or margins).values()), default=1)
    hopeless = gives_up(to_clear if learned else chance, share, setup.design.futility)
    if learned:
        hopeless |= loses_hope(to_win, _any(learned), share, setup.design.futility)
    if may_stop and hopeless:
        return "stop", odds, chance
    if chance < SLIM_CHANCE:
        odds += f", but {_why_go_on(setup, latest, remainder, chance, share)}"
    return "continue", odds, chance


def _why_go_on(setup: Setup, latest: LookResult, remainder: Remainder, chance: float, share: float) -> str:
    """Say what a treatment with a slim chance waits for, and until when."""
    futility = setup.design.futility
    if futility is None:
        return 'a design without "futility" runs until somebody finalizes it or its plan ends'
    if earliest := _earliest_end(setup, latest):
        return f"no test is given up before its minimum duration is covered, on {earliest:%Y-%m-%d}"
    if chance >= futility:
        return f"a test is only given up below {100 * futility:g}%"
    if share >= EARLIEST_STOP:
        return f"it never had much more, so it runs on unless that falls further, to end {remainder.end}"
    rest, when = (EARLIEST_STOP - share) / (1 - share), ""
    if remainder.seconds:
        time = latest.state.totals.arrivals.now + rest * remainder.seconds
        when = f", by about {datetime.fromtimestamp(time, UTC):%Y-%m-%d}"
    elif remainder.units:
        when = f", after about {math.ceil(rest * remainder.units):,} more units"
    return f"it is too early to trust that until a quarter of its data is in{when}"


def _any(chances: Iterable[float]) -> float:
    return 1 - math.prod(1 - chance for chance in chances)


def _named(metrics: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in islice(metrics, 3))


def _forecasts(setup: Setup, latest: LookResult, results: list[Result], remainder: Remainder) -> Forecasts:
    grid, design, forecast = setup.grid, setup.design, Forecast.of(setup, latest, remainder)
    known = ~np.isnan(forecast.z)
    columns = (
        each[known].tolist() for each in (grid.metric, grid.treatment, forecast.chance, forecast.share)
    )
    found = {
        (design.metrics[metric].name, design.variants[variant]): Odds(chance, share)
        for metric, variant, chance, share in zip(*columns, strict=True)
    }
    for key, chance, at_start in learned_odds(setup, forecast, results, latest.health.flags):
        found[key] = Odds(chance, found[key].share, at_start)
    return found


def _wait_for_windows(setup: Setup, latest: LookResult, seconds: float) -> float:
    """Estimate how long after the last unit the slowest deciding metric has its last look."""
    totals, judged = latest.state.totals, setup.grid.metric[~setup.grid.secondary]
    if not totals.arrivals.times:
        return float(setup.windows[judged].max())
    covers = totals.covers[judged]
    lag = float(np.where(covers > 0, totals.arrivals.now - covers, setup.windows[judged]).max())
    overrun = max(totals.arrivals.now - setup.ends.timestamp(), 0) if setup.ends and not seconds else 0
    return max(lag - overrun, 0)


def _too_small(setup: Setup, result: Result) -> bool:
    """Say whether a primary's interval rules out its minimum effect."""
    metric = next(metric for metric in setup.design.metrics if metric.name == result.metric)
    if not metric.min_effect or not metric.min_effect.size:
        return False
    scale = result.relative if metric.min_effect.relative else result
    best = scale and scale.interval and scale.interval[metric.better == "higher"]
    return isinstance(best, float) and metric.sign * best < metric.min_effect.size


def _plan_hint(setup: Setup) -> str:
    """Suggest a duration where it saves units: not for quantiles, stated methods or e-values."""
    if setup.target or setup.ends or setup.design.method or setup.terms.e_values:
        return ""
    grid = setup.grids_by_method.get("mixture")
    if grid is None or not (levels := grid.levels[BETTER, grid.primary | grid.has_margin]).size:
        return ""
    saving = _saving(round(math.log10(levels[0]), 1))
    return f'. With a "duration", a test like this needs at least {saving:.0%} fewer units'


@lru_cache
def _saving(log_level: float) -> float:
    """Return the share of units that a duration saves over the best mixture, at 80% power, looking daily."""
    level, shares = 10**log_level, np.arange(1, 15) / 14
    criticals = Mixture(shares / PLAN_SHARE).critical(level)
    drift = crossing(
        lambda z: np.array(crossing_chance(criticals - z * np.sqrt(shares), shares) - 0.8), 1.0, 12.0
    )
    return math.floor(20 * float(1 - DATED_COST * ((ndtri(0.8) - ndtri(level)) / drift) ** 2)) / 20
