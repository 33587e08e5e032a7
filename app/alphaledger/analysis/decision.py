"""From results and health to gates and a decision, in the words that every interface shows."""

from collections import defaultdict
from collections.abc import Iterator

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


def deciding(results: list[Result]) -> dict[str, list[Result]]:
    """The primaries and guardrails of each treatment."""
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
        variant: _gate(metrics, own, [worded(flag) for flag in blocking(health, variant)], finalized)
        for variant, own in deciding(results).items()
    }
    for gate in by_variant.values():
        gate.reasons += override_reasons(health)
    return by_variant


def override_reasons(health: list[Flag]) -> list[str]:
    """Every gate ends its reasons with these, whatever its verdict."""
    return [worded(flag) for flag in health if flag.check == "override"]


def blocking(health: list[Flag], variant: str) -> list[Flag]:
    return [flag for flag in health if flag.blocks and flag.variant in (None, variant)]


def worded(flag: Flag) -> str:
    return f"{flag.check.replace('_', ' ')}: {flag.detail}"


def invalidity(design: DesignFields, health: list[Flag]) -> str | None:
    """Why no treatment's comparison can be trusted, if that is so."""
    spoiled = [flag for flag in health if flag.check in INVALIDATING]
    found = [blocking(spoiled, variant) for variant in design.variants[1:]]
    return worded(found[0][0]) if found and all(found) else None


def decide(by_variant: dict[str, Gate]) -> Decision:
    if any(gate.launch for gate in by_variant.values()):
        return "win"
    return "loss" if any(gate.verdict == "fail" for gate in by_variant.values()) else "inconclusive"


def _gate(metrics: dict[str, Metric], results: list[Result], blocked: list[str], finalized: bool) -> Gate:
    if harmed := [_harm(result, metrics[result.metric]) for result in results if result.verdict == "worse"]:
        return Gate(verdict="fail", launch=False, reasons=harmed + blocked)
    lacking = blocked or list(dict.fromkeys(_lacking(metrics, results)))
    if not lacking:
        return Gate(verdict="pass", launch=True, reasons=list(_met(metrics, results)))
    if finalized or _out_of_looks(results):
        return Gate(verdict="inconclusive", launch=False, reasons=[*lacking, "no more looks will come"])
    return Gate(verdict="wait", launch=False, reasons=lacking)


def _out_of_looks(results: list[Result]) -> bool:
    primaries = [result for result in results if result.role == "primary"]
    lost = bool(primaries) and all(result.final and result.verdict != "better" for result in primaries)
    guardrails = (result for result in results if result.role == "guardrail" and result.final)
    return lost or any(result.cleared is False or uncounted(result) for result in guardrails)


def uncounted(result: Result) -> bool:
    return result.interval is None and result.reason is not None


def _lacking(metrics: dict[str, Metric], results: list[Result]) -> Iterator[str]:
    """Every primary has to be current, since one that is not could still turn out worse."""
    won = any(result.role == "primary" and result.verdict == "better" for result in results)
    for result in results:
        name, metric = _name(result), metrics[result.metric]
        if uncounted(result) and not (won and result.role == "primary" and result.units and not result.open):
            yield f"{name} has no counted look: {result.reason}"
        elif result.awaits:
            yield f"{name} awaits {result.awaits}"
        elif result.role == "primary" and not won:
            minimum = (
                f" by more than its minimum of {_amount(metric, metric.min_effect)}"
                if metric.min_effect
                else ""
            )
            yield f"{name} is not shown to be better{minimum}{size(result, metric, metric.min_effect)}"
        elif result.cleared is False and metric.margin:
            margin = _amount(metric, metric.margin)
            yield f"{name} has not cleared its margin of {margin}{size(result, metric, metric.margin)}"


def _met(metrics: dict[str, Metric], results: list[Result]) -> Iterator[str]:
    for result in results:
        if result.cleared:
            yield f"{_name(result)} has cleared its margin"
        elif result.verdict == "better":
            yield f"{_name(result)} is better{size(result, metrics[result.metric])}"
        elif result.role == "guardrail":
            yield f"{_name(result)} has no margin: harm is not proven, but harm isn't ruled out"


def _harm(result: Result, metric: Metric) -> str:
    if result.open and result.open.worse:
        so_far = metric.format_change(result.open.estimate or 0)
        return f"{_name(result)} is worse: {so_far} so far, with windows still open"
    return f"{_name(result)} is worse{size(result, metric)}"


def _name(result: Result) -> str:
    return f'{result.role} "{result.metric}"'


def _amount(metric: Metric, amount: Amount) -> str:
    return f"{100 * amount.size:.3g}%" if amount.relative else metric.format_change(amount.size).lstrip("+")


def size(result: Result, metric: Metric, beside: Amount | None = None) -> str:
    """The effect and its interval, on the scale of the amount that it stands `beside`."""
    if result.estimate is None or result.interval is None:
        return ""
    if beside and beside.relative and result.relative:
        parts = lift(result.relative.estimate), span(result.relative.interval, lift, BETWEEN)
    else:
        parts = metric.format_change(result.estimate), span(result.interval, metric.format_change, BETWEEN)
    return ": " + ", ".join(filter(None, parts))
