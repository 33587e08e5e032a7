"""How long a design has to run, or what it can find in its time, in figures and in words."""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

import numpy as np

from alphaledger.analysis.levels import plural, relative_cost
from alphaledger.analysis.planning.assumptions import Assumption, MeanAssumption, assume
from alphaledger.analysis.planning.growth import (
    Growth,
    PowerCurve,
    Proportional,
    equivalent_units,
    measured_arrivals,
)
from alphaledger.analysis.planning.runs import Runs, in_words, usual_effects
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Invalid
from alphaledger.policies import Ledger
from alphaledger.policies.presets import PRESETS
from alphaledger.schemas.base import LARGEST_COUNT
from alphaledger.schemas.design import WEEK
from alphaledger.schemas.duration import LONGEST, written
from alphaledger.schemas.formats import chance, traffic_saving
from alphaledger.schemas.kinds import ALWAYS_VALID, HORIZONS
from alphaledger.schemas.plan import (
    EffectSize,
    Length,
    Measured,
    Option,
    Plan,
    PlanRequest,
    PowerPoint,
)

CURVE = 0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.25, 1.5, 2.0
# With this many times the days needed, a test without an effect still ends sooner than one that runs
# a tight plan to its end, and an effect a quarter smaller than hoped is still found.
GENEROSITY = 2
NEARLY_ALL_INFORMATION = 0.95
LEAST_SAVING = 0.05
DAY = timedelta(days=1)
# Over a longer time, users and seasons change too much, and few teams would wait.
MOST_DAYS, FEASIBLE_RUN = 91, 8 * WEEK


def _sentences(request: PlanRequest, plan: Plan, tests: list[Assumption]) -> Iterator[str]:
    name, asked = f'"{tests[0].metric.name}"', f"{request.power:.0%}"
    longest = _length(Length(units=plan.units, days=plan.days))
    if request.has_primary:
        margins = ", with the margins cleared," if len(tests) > 1 else ""
        yield (
            f"An improvement of {_size(request, plan.effect)} in {name} is found{margins} within {longest},"
            f" with a chance of {chance(plan.power)}."
        )
    else:
        margins = "Every margin that has a baseline" if len(tests) > 1 else f"The margin of {name}"
        yield f"{margins} is cleared within {longest}, with a chance of {chance(plan.power)}."
    if plan.saving:
        yield f'With a "duration", the same chance takes {plan.saving:.0%} fewer units.'
    stated = plan.stated
    if stated and stated.duration and stated.units not in (plan.units, plan.recommended.units):
        yield (
            f"The design's {written(stated.duration)} gives a chance of {chance(stated.power)}"
            f"{_finds(request, stated, asked)}."
        )
    yield from plan.instead or _recommendation(request, plan.recommended, asked)
    sized = {test.metric.name for test in tests}
    if left_out := [f'"{m.name}"' for m in request.metrics if m.margin and m.name not in sized]:
        yield (
            f"This leaves out the margin of {', '.join(left_out[:5])}, which has to clear too and may take"
            ' longer. Give its baseline in "guardrails".'
        )
    if windows := [m.window for m in request.metrics if m.window and m.role != "secondary"]:
        yield f"Every result comes {written(max(windows))} later, when the last units' windows have closed."
    if plan.measured:
        yield from _origin(request, plan.measured)


def _origin(request: PlanRequest, measured: Measured) -> Iterator[str]:
    """Say what the stored events showed."""
    daily, name = measured.new_units, request.sized_metrics[0].name
    yield (
        f'Going by "{measured.entry}" from {measured.since:%Y-%m-%d} to {measured.until:%Y-%m-%d},'
        f" {daily[0]:,.0f} units would enter on the first day, and {sum(daily):,.0f} in"
        f" {plural(len(daily), 'day')}."
    )
    if saving := traffic_saving(measured.metrics[name].history_saves, None):
        yield f'For "{name}", {saving}, which this allows for.'
    if request.assignment and request.assignment.audience:
        yield 'This counts everybody with that event, so it is too short if the "audience" leaves many out.'
    yield from _cap_advice(request, measured)


def _cap_advice(request: PlanRequest, measured: Measured | None) -> Iterator[str]:
    name = request.sized_metrics[0].name
    if measured and (found := measured.metrics[name].cap):
        floor = f' and "floor": {found.floor:.15g}' if found.floor else ""
        yield (
            f'A few huge values of "{name}" cost much of the traffic. With "cap": {found.cap:.15g}{floor},'
            f" the same relative lift takes {found.saves:.0%} fewer units."
        )


def _recommendation(request: PlanRequest, option: Option, asked: str) -> Iterator[str]:
    if option.duration:
        limit = f'"duration": "{written(option.duration)}"'
    elif option.expected.with_effect.days is not None:
        limit = f'"max_units": {option.units}, though that is over ten years of traffic'
    else:
        limit = f'a "duration" in which {option.units:,} units arrive (give "units_per_day" to get it)'
    kept = option.duration and option.duration == request.duration
    yield (
        f"{'Keep the' if kept else 'Register a'} generous limit: {limit}."
        f" That gives a chance of {chance(option.power)}"
        f"{_finds(request, option, asked)}."
    )
    real, idle = (
        ("with this effect", "without any")
        if request.has_primary
        else ("without harm", "with harm as large as the margin")
    )
    seldom = "It seldom runs that long" if request.futility else 'With no "futility", it never gives up'
    yield (
        f"{seldom}: expect {_length(option.expected.with_effect)} {real},"
        f" and {_length(option.expected.without_effect)} {idle}."
    )


def _finds(request: PlanRequest, option: Option, asked: str) -> str:
    what = "an improvement" if request.has_primary else "a margin"
    return f", and {asked} for {what} of {_size(request, option.detects)}" if option.detects else ""


def _size(request: PlanRequest, effect: EffectSize | None) -> str:
    """Show an effect in percent, and in its metric's format if it has one."""
    metric = request.sized_metrics[0]
    absolute = metric.format_change(effect.absolute if effect else 0).lstrip("+")
    if effect and effect.relative:
        return f"{100 * effect.relative:.3g}%" + (f" ({absolute})" if metric.shown_as else "")
    return absolute


def _instead(request: PlanRequest, dated: Runs, needed: int) -> Iterator[str]:
    """Say that a test would take too long, and list what could run. It is empty for any other test."""
    days, level = dated.days(needed), dated.setup.terms.level
    if days is None or days <= MOST_DAYS or (request.duration and request.duration.days >= days):
        return
    yield f"This test can't be run in a useful time: it needs {plural(math.ceil(days), 'day')}."
    found = _effect(dated.tests[0], dated.detects(math.ceil(dated.units(FEASIBLE_RUN)), request.power))
    if found:
        bolder, what = "a bolder change", "find an improvement"
        if not request.has_primary:
            bolder, what = "a wider margin", "clear one"
        yield f"Try {bolder}: {FEASIBLE_RUN.days} days would {what} of {_size(request, found)}."
    yield "Use a metric that more users move, such as an earlier step of the funnel."
    if not level:
        return
    yield "If you would ship it anyway, run a safe rollout: it has no primary, and only rules out harm."
    small = PRESETS["small"].rules
    if (
        request.ledger
        and (ratio := relative_cost(Ledger(small).level()) / relative_cost(level)) < 1 - LEAST_SAVING
    ):
        yield f'A new ledger with the preset "small" needs about {1 - ratio:.0%} fewer units. {small.promise}'


def _length(length: Length) -> str:
    units = f"{length.units:,} units"
    if length.days is None:
        return units
    return f"{plural(max(round(length.days), 1), 'day')} ({units})"


def plan(setup: Setup, request: PlanRequest, measured: Measured | None = None) -> Plan:
    """Size a design by the figures that the request states, or by those `measured` for its `entry`."""
    try:
        with np.errstate(all="raise", under="ignore"):
            return _plan(setup, request, measured)
    except ArithmeticError:
        message = "the baseline and the effect are too far apart in size to plan for"
        raise Invalid(message, code="cannot_plan") from None
    except Invalid as refusal:
        # The design itself was accepted before planning began, so it could still be registered.
        refusal.code = "cannot_plan"
        raise


def _plan(setup: Setup, request: PlanRequest, measured: Measured | None) -> Plan:
    looks = request.looks if "looks" in request.model_fields_set else None
    steady = Proportional(request.units_per_day) if request.units_per_day else None
    arrivals = measured_arrivals(measured.new_units) if measured else steady
    runs = Runs(setup, _tests(setup, request, measured, arrivals), arrivals, looks)
    if request.effect is None and request.has_primary:
        units = _own_size(request, runs)
        runs = runs.improved(_smallest_effect(runs, units, request.power))
    else:
        runs = runs.improved(_improvement(request, runs.tests[0]))
        if measured and not runs.enough_units(request.power):
            runs = _within_reach(request, measured, _dated(runs))
        units = _needed(runs, request.power)
    dated = _dated(runs)
    needed = units if dated is runs else math.ceil(dated.units_for(request.power))
    stated = None
    if request.duration and arrivals:
        stated = _option(runs, _own_size(request, runs), request.duration, request.power)
    power, days = runs.power(units), _whole_days(runs, units)
    reach = max(runs.most_units, units)
    found = Plan(
        alpha=setup.terms.level,
        alpha_reason=setup.level_reason(None if measured else days),
        method=runs.setup.method or "mixture",
        units=units,
        power=power,
        days=days,
        effect=_effect(runs.tests[0], runs.tests[0].improvement or None),
        expected=runs.expected(units),
        stated=stated,
        recommended=_generous(dated, needed, request.power),
        saving=1 - needed / units if needed < (1 - LEAST_SAVING) * units else None,
        usual_effects=usual_effects(setup, runs.tests[0], power),
        measured=measured,
        instead=list(_instead(request, dated, needed)),
        advice=[],
        fixed_horizon_units=math.ceil(runs.one_look_units(request.power)),
        curve=[
            PowerPoint(units=n, power=runs.power(n))
            for n in (math.ceil(units * k) for k in CURVE)
            if n <= reach
        ],
    )
    answer, *rest = _sentences(request, found, runs.tests)
    if runs.setup is not setup:
        rest.insert(0, 'That takes a "duration". Without one, too few units would ever enter.')
    words = [answer, *in_words(found.usual_effects), found.alpha_reason, *rest]
    return found.model_copy(update={"advice": words})


def _tests(
    setup: Setup, request: PlanRequest, measured: Measured | None, arrivals: Growth | None
) -> list[Assumption]:
    """The first primary, or else the first margin; and then the margins that have a baseline."""
    if not request.feeding.analysed:
        raise Invalid("an external experiment has no metrics to plan for")
    lead, *margins = (metric.name for metric in request.sized_metrics)
    for name in request.guardrails:
        if name == lead and not request.has_primary:
            raise Invalid(f'"{name}" is the first margin, which "baseline" is for', field="guardrails")
        if name not in margins:
            raise Invalid(f'"{name}" is not a guardrail with a margin in this design', field="guardrails")
    found = measured.metrics if measured else {}
    baselines = {lead: request.baseline} | {name: each.baseline for name, each in found.items()}
    places, tests = {metric.name: at for at, metric in enumerate(request.metrics)}, []
    for name, baseline in (baselines | request.guardrails).items():
        path = "entry" if name in found else "baseline" if name == lead else f"guardrails.{name}"
        test = assume(setup, places[name], baseline, path)
        adds = name == lead and request.effect is not None and request.effect.relative is None
        if isinstance(test, MeanAssumption) and adds:
            test = replace(test, scales=False)
        if arrivals and name in found:
            is_relative = test.relative if test.metric.margin else not adds
            test = replace(test, worth=equivalent_units(arrivals, baseline, found[name].by_week, is_relative))
        tests.append(test)
    return tests


def _improvement(request: PlanRequest, test: Assumption) -> float:
    effect, metric = request.effect, test.metric
    if effect is None:
        return 0.0
    if (effect.relative is None) == (effect.absolute is None):
        raise Invalid('give either "relative" or "absolute"', field="effect")
    size = (effect.relative or 0) * abs(test.control) + (effect.absolute or 0)
    if size < 0 and metric.better == "higher":
        raise Invalid(f'higher is better for "{metric.name}", so plan for a rise', field="effect")
    if abs(size) >= test.room:
        span = f"inside {list(metric.span)}" if metric.span else "above 0, and within a factor of 1,000"
        raise Invalid(f'with it, the value of "{metric.name}" must still lie {span}', field="effect")
    if abs(size) <= test.null:
        raise Invalid(
            "it must be above 0, and above any min_effect (a relative one needs a mean that isn't 0)",
            field="effect",
        )
    return abs(size)


def _needed(runs: Runs, power: float) -> int:
    if runs.one_look_units(power) < LARGEST_COUNT / 100:
        units = math.ceil(runs.units_for(power) - 1e-6)
        if runs.power(units) >= power - 0.01:
            return units
    raise Invalid(
        "no realistic number of units could detect so small an effect, or clear so small a margin",
        field="effect",
    )


def _within_reach(request: PlanRequest, measured: Measured, dated: Runs) -> Runs:
    """Return the design with a duration, unless even then too few units would ever enter."""
    if dated.enough_units(request.power):
        return dated
    found = _effect(dated.tests[0], dated.detects(dated.most_units, request.power))
    what = "an improvement" if request.has_primary else "a margin"
    parts = [
        f'even in a year only about {dated.most_units:,.0f} units would enter at "{measured.entry}", which is'
        f" too few{f'; they could show {what} of {_size(request, found)}' if found else ''}.",
        *_cap_advice(request, measured),
    ]
    if request.assignment and request.assignment.traffic < 1:
        parts.append(
            f'This is at a "traffic" of {request.assignment.traffic:g}; if you will ramp it up, plan with the'
            " share that it will reach."
        )
    raise Invalid(" ".join(parts).removesuffix("."), field="effect")


def _own_size(request: PlanRequest, runs: Runs) -> int:
    if request.duration and runs.arrivals:
        return math.ceil(runs.units(request.duration))
    if units := request.max_units or request.planned_units:
        return units
    raise Invalid(
        'give an "effect" to learn how long it takes; or a "duration" and "units_per_day" to learn what'
        " effect can be found in that time"
    )


def _smallest_effect(runs: Runs, units: int, power: float) -> float:
    if found := runs.detects(units, power):
        return found
    for margin in runs.tests[1:]:
        if (chance := replace(runs, tests=[margin]).power(units)) < power:
            raise Invalid(
                f'{units:,} units clear the margin of "{margin.metric.name}" with a chance of only'
                f" {chance:.0%}, whatever the effect; run for longer, or widen the margin",
                field="duration",
            )
    raise Invalid(
        f"the plan's units ({units:,}) are too few to find any effect with a chance of {power:.0%};"
        ' give an "effect" to learn how many it takes',
        field="duration",
    )


def _dated(runs: Runs) -> Runs:
    """Give the design a duration. Until its length is known, any above the minimum duration will do."""
    design = runs.setup.design
    if design.duration:
        return runs
    method = design.method if design.method in ALWAYS_VALID else None
    changes = dict.fromkeys(HORIZONS) | {"duration": max(WEEK, 4 * (design.min_duration or DAY))}
    dated = design.model_copy(update=changes | {"method": method})
    return replace(runs, setup=runs.setup.replace(design=dated))


def _generous(dated: Runs, needed: int, power: float) -> Option:
    """In whole weeks, so that every weekday counts alike; at least two, so that it has a minimum duration."""
    days, longest = dated.days(needed), LONGEST.days // WEEK.days
    if days is None or (days := GENEROSITY * days) > longest * WEEK.days:
        return _option(dated, GENEROSITY * needed, None, power)
    if isinstance(dated.arrivals, PowerCurve):
        # A test spends its level by the day. So days that bring hardly any information only delay its pass.
        worth = dated.tests[0].worth
        enough = worth.inverse(NEARLY_ALL_INFORMATION * worth.at(dated.arrivals.at(days)))
        days = max(float(dated.arrivals.inverse(enough)), days / GENEROSITY + WEEK.days / 4)
    duration = max(math.ceil(days / WEEK.days - 0.25), 2) * WEEK
    return _option(dated, math.ceil(dated.units(duration)), duration, power)


def _option(runs: Runs, units: int, duration: timedelta | None, power: float) -> Option:
    return Option(
        duration=duration,
        units=units,
        power=runs.power(units),
        detects=_effect(runs.tests[0], runs.detects(units, power)),
        expected=runs.expected(units),
    )


def _effect(test: Assumption, size: float | None) -> EffectSize | None:
    if size is None:
        return None
    return EffectSize(absolute=size, relative=size / abs(test.control) if test.control else None)


def _whole_days(runs: Runs, units: int) -> int | None:
    """Rounding the units up adds no day."""
    days = runs.days(units - 1 + 1e-6)
    return None if days is None else math.ceil(days)
