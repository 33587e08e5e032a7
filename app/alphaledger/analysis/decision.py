"""From results and health to gates and a decision, in the words that every interface shows."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.experiment import Check, Decision, Flag, Gate, Result
from alphaledger.schemas.formats import lift, span
from alphaledger.schemas.metrics.metric import Amount, Metric

BETWEEN = "between {} and {}"
# These bias the comparison itself. The others only leave it incomplete.
INVALIDATING: tuple[Check, ...] = (
    "sample_ratio_mismatch",
    "missing_values",
    "multiple_exposure",
    "repeated_batch",
    "covariate_imbalance",
    "reused_data",
)
STOPPED: dict[Check, Literal["fail", "inconclusive"]] = {"harm_stopped": "fail", "dropped": "inconclusive"}


def deciding(results: list[Result]) -> dict[str, list[Result]]:
    """Group the results of primaries and guardrails by treatment."""
    judged = defaultdict(list)
    for result in results:
        if result.role != "secondary":
            judged[result.variant].append(result)
    return judged


def gates(
    design: DesignFields, results: list[Result], health: list[Flag], finalized: bool = False
) -> dict[str, Gate]:
    metrics = {metric.name: metric for metric in design.metrics}
    by_variant = {
        variant: _gate(metrics, own, [describe_flag(flag) for flag in blocking(health, variant)], finalized)
        for variant, own in deciding(results).items()
    }
    for flag in health:
        # A treatment that is no longer served has ended, whatever its units go on to do.
        if flag.check in STOPPED and flag.variant and by_variant[flag.variant].verdict != "fail":
            by_variant[flag.variant] = Gate(verdict=STOPPED[flag.check], launch=False, reasons=[flag.detail])
    for gate in by_variant.values():
        gate.reasons += override_reasons(health)
    return by_variant


def override_reasons(health: list[Flag]) -> list[str]:
    """List the overrides. Every gate ends its reasons with these, whatever its verdict."""
    return [describe_flag(flag) for flag in health if flag.check == "override"]


def blocking(health: list[Flag], variant: str) -> list[Flag]:
    return [flag for flag in health if flag.blocks and flag.variant in (None, variant)]


def describe_flag(flag: Flag) -> str:
    return f"{flag.check.replace('_', ' ')}: {flag.detail}"


def invalidity(design: DesignFields, health: list[Flag]) -> str | None:
    """Give the reason why no treatment's comparison can be trusted, if there is one."""
    spoiled = [flag for flag in health if flag.check in INVALIDATING]
    found = [blocking(spoiled, variant) for variant in design.variants[1:]]
    return describe_flag(found[0][0]) if found and all(found) else None


def decide(by_variant: dict[str, Gate]) -> Decision:
    if any(gate.launch for gate in by_variant.values()):
        return "win"
    return "loss" if any(gate.verdict == "fail" for gate in by_variant.values()) else "inconclusive"


def _gate(metrics: dict[str, Metric], results: list[Result], blocked: list[str], finalized: bool) -> Gate:
    if harmed := [_harm(result, metrics[result.metric]) for result in results if result.verdict == "worse"]:
        return Gate(verdict="fail", launch=False, reasons=harmed + blocked)
    unmet = blocked or list(dict.fromkeys(_unmet_conditions(metrics, results)))
    if not unmet:
        return Gate(verdict="pass", launch=True, reasons=list(_met_conditions(metrics, results)))
    if finalized or _out_of_looks(results):
        return Gate(verdict="inconclusive", launch=False, reasons=[*unmet, "no more looks will come"])
    return Gate(verdict="wait", launch=False, reasons=unmet)


def _out_of_looks(results: list[Result]) -> bool:
    primaries = [result for result in results if result.role == "primary"]
    lost = bool(primaries) and all(result.final and result.verdict != "better" for result in primaries)
    guardrails = (result for result in results if result.role == "guardrail" and result.final)
    return lost or any(result.cleared is False or uncounted(result) for result in guardrails)


def uncounted(result: Result) -> bool:
    """Say whether no look has counted for this result. Its `reason` then says why."""
    return result.interval is None and result.reason is not None


def _unmet_conditions(metrics: dict[str, Metric], results: list[Result]) -> Iterator[str]:
    """List what a pass still needs. Every primary has to be current, or it could yet turn out worse."""
    won = any(result.role == "primary" and result.verdict == "better" for result in results)
    for result in results:
        name, metric = _name(result), metrics[result.metric]
        if uncounted(result) and not (won and result.role == "primary" and result.units and not result.open):
            yield f"{name} has no counted look: {result.reason}"
        elif result.awaits:
            yield f"{name} awaits {result.awaits}"
        elif result.role == "primary" and not won:
            least = metric.min_effect
            minimum = f" by more than its minimum of {_amount(metric, least)}" if least else ""
            yield f"{name} is not shown to be better{minimum}{describe_effect(result, metric, least)}"
        elif result.cleared is False and metric.margin:
            margin, effect = _amount(metric, metric.margin), describe_effect(result, metric, metric.margin)
            yield f"{name} has not cleared its margin of {margin}{effect}"


def _met_conditions(metrics: dict[str, Metric], results: list[Result]) -> Iterator[str]:
    for result in results:
        if result.cleared:
            yield f"{_name(result)} has cleared its margin"
        elif result.verdict == "better":
            yield f"{_name(result)} is better{describe_effect(result, metrics[result.metric])}"
        elif result.role == "guardrail":
            yield f"{_name(result)} has no margin: harm is not proven, but harm isn't ruled out"


def _harm(result: Result, metric: Metric) -> str:
    if result.open and result.open.worse:
        so_far = describe_change(result.open.estimate or 0, result.open.control_mean, metric)
        return f"{_name(result)} is worse: {so_far} so far, with windows still open"
    return f"{_name(result)} is worse{describe_effect(result, metric)}"


def _name(result: Result) -> str:
    return f'{result.role} "{result.metric}"'


def _amount(metric: Metric, amount: Amount) -> str:
    return f"{100 * amount.size:.3g}%" if amount.relative else metric.format_change(amount.size).lstrip("+")


def describe_change(change: float, control: float | None, metric: Metric) -> str:
    """Show a change in the metric's format, and as a lift. Without a format, the lift says it alone."""
    if not control:
        return metric.format_change(change)
    relative = lift(change / abs(control))
    return f"{relative} ({metric.format_change(change)})" if metric.shown_as else relative


def describe_effect(result: Result, metric: Metric, beside: Amount | None = None) -> str:
    """Show the effect and its interval, on the scale of any threshold `beside` it.

    Otherwise it is in the metric's format, or in percent for a metric that has none.
    """
    if result.estimate is None or result.interval is None:
        return ""
    is_bare = not metric.shown_as and bool(result.relative and result.relative.interval)
    if result.relative and (beside.relative if beside else is_bare):
        parts = lift(result.relative.estimate), span(result.relative.interval, lift, BETWEEN)
    else:
        parts = metric.format_change(result.estimate), span(result.interval, metric.format_change, BETWEEN)
    return ": " + ", ".join(filter(None, parts))
