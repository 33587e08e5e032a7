"""A plan in the words that every interface shows."""

from collections.abc import Iterator

from alphaledger.analysis.planning.assumptions import Assumption
from alphaledger.schemas.duration import written
from alphaledger.schemas.formats import chance
from alphaledger.schemas.plan import EffectSize, Length, Option, Plan, PlanRequest


def advice(request: PlanRequest, plan: Plan, tests: list[Assumption]) -> Iterator[str]:
    name, asked = f'"{tests[0].metric.name}"', f"{request.power:.0%}"
    longest = _length(Length(units=plan.units, days=plan.days))
    if request.has_primary:
        margins = ", with the margins cleared," if len(tests) > 1 else ""
        yield (
            f"An improvement of {_size(plan.effect)} in {name} is found{margins} within {longest},"
            f" with a chance of {chance(plan.power)}."
        )
    else:
        margins = "Every margin that has a baseline" if len(tests) > 1 else f"The margin of {name}"
        yield f"{margins} is cleared within {longest}, with a chance of {chance(plan.power)}."
    if plan.saving:
        yield f'With a "duration", the same chance takes {plan.saving:.0%} fewer units.'
    if (
        (stated := plan.stated)
        and stated.duration
        and stated.units not in (plan.units, plan.recommended.units)
    ):
        yield (
            f"The design's {written(stated.duration)} gives a chance of {chance(stated.power)}"
            f"{_finds(request, stated, asked)}."
        )
    yield from _recommendation(request, plan.recommended, asked)
    sized = {test.metric.name for test in tests}
    if left_out := [f'"{m.name}"' for m in request.metrics if m.margin and m.name not in sized]:
        yield (
            f"This leaves out the margin of {', '.join(left_out[:5])}, which has to clear too and may take"
            ' longer. Give its baseline in "guardrails".'
        )
    if windows := [m.window for m in request.metrics if m.window and m.role != "secondary"]:
        yield f"Every result comes {written(max(windows))} later, when the last units' windows have closed."


def _recommendation(request: PlanRequest, option: Option, asked: str) -> Iterator[str]:
    if option.duration:
        limit = f'"duration": "{written(option.duration)}"'
    elif request.units_per_day:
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
    return f", and {asked} for {what} of {_size(option.detects)}" if option.detects else ""


def _size(effect: EffectSize | None) -> str:
    if effect and effect.relative:
        return f"{100 * effect.relative:.3g}% ({effect.absolute:.3g})"
    return f"{effect.absolute if effect else 0:.3g}"


def _length(length: Length) -> str:
    units = f"{length.units:,} units"
    if length.days is None:
        return units
    days = max(round(length.days), 1)
    return f"{days:,} day{'s' * (days > 1)} ({units})"
