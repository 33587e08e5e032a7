"""How an experiment ends: its decision, and what the ledger is told."""

from dataclasses import dataclass
from typing import Any

from alphaledger.analysis.decision import blocking, decide, describe_flag, gates, invalidity, override_reasons
from alphaledger.analysis.programme.expected_lift import without_expectations
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import EXTERNAL
from alphaledger.errors import Invalid
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import (
    Decision,
    DecisionNotes,
    Experiment,
    Finalization,
    Flag,
    Gate,
    Interval,
    Result,
)


@dataclass(frozen=True)
class Conclusion:
    view: Experiment
    discovery: bool

    @property
    def p_value(self) -> float:
        """The p-value for the ledger. An external interval may be reported without one."""
        return 1.0 if self.view.p_value is None else self.view.p_value


def check(setup: Setup, request: Finalization) -> None:
    """Refuse a request that lacks what this experiment needs, or has what it can't use."""
    _shipped(setup.design, request.shipped)
    external, terms = not setup.design.feeding.analysed, setup.terms
    reports = terms.controls == "fcr" and terms.level is not None
    result = request.p_value is not None or request.e_value is not None
    if not external and (result or request.direction):
        raise Invalid('only an experiment with feed "external" is given its result; this one has its data')
    if request.report is not None and not reports:
        raise Invalid('"report" is for experiments that drew a level from an fcr ledger')
    if request.invalid:
        return
    if reports and request.report is None:
        raise Invalid('on an fcr ledger, say whether the interval is reported: {"report": true} or false')
    if external and terms.e_values and request.p_value is not None:
        raise Invalid('this ledger judges e-values, and 1/p is not one; send "e_value"')
    if external and not reports and not result:
        raise Invalid('an external experiment is finalized with its "p_value" or "e_value"')


def _shipped(design: Design, named: str | None) -> str | None:
    """Check the name of the shipped variant. Shipping the control counts as shipping nothing."""
    treatments = design.variants[1:] or [EXTERNAL]
    if named is None or named in treatments:
        return named
    if named in design.variants:
        return None
    choices = ", ".join(f'"{name}"' for name in treatments)
    raise Invalid(f'"{named}" is not a treatment; give {choices}, or null if nothing ships', field="shipped")


def annotated(design: Design, view: Experiment, notes: DecisionNotes) -> Experiment:
    """Apply the note and the shipped variant that the request sets. An explicit null clears one."""
    fields = {"note": notes.note, "shipped": _shipped(design, notes.shipped)}
    return view.model_copy(update={name: fields[name] for name in fields.keys() & notes.model_fields_set})


def conclude(setup: Setup, view: Experiment, request: Finalization, level: float | None) -> Conclusion:
    """Decide the experiment at `level`. A view with data must have been analysed at that level."""
    judged = _judged(setup, view, request, level)
    view = judged.view.model_copy(update={"shipped": judged.view.best_passing})
    return Conclusion(annotated(setup.design, view, request), judged.discovery)


def _judged(setup: Setup, view: Experiment, request: Finalization, level: float | None) -> Conclusion:
    view = view.model_copy(update={"outlook": None})
    if reason := request.invalid or invalidity(setup.design, view.health):
        return Conclusion(invalidated(view, reason), discovery=False)
    changes: dict[str, Any]
    if not setup.design.feeding.analysed:
        changes, signed = _external(setup, request, level or 0)
    else:
        by_variant = gates(setup.design, view.results, view.health, finalized=True)
        # A gate that passes keeps its reasons, which may name harm in a segment.
        by_variant |= {variant: gate for variant, gate in view.gates.items() if gate.launch}
        changes = {"gates": by_variant, "decision": decide(by_variant)}
        signed = any(
            _has_sign(result) and not blocking(view.health, result.variant) for result in view.results
        )
    discovery = {"fdr": changes["decision"] == "win", "fsr": signed, "fcr": bool(request.report)}
    changes |= {"reported": request.report} | ({} if setup.gated else {"gates": {}})
    return Conclusion(view.model_copy(update=changes), discovery[setup.terms.controls])


def _has_sign(result: Result) -> bool:
    """Say whether a primary's sign is proven. Harm in open windows doesn't prove the final values'."""
    provisional = (
        result.open and result.open.worse and not (result.interval and _excludes_zero(result.interval))
    )
    return result.role == "primary" and result.verdict != "undecided" and not (provisional or result.awaits)


def _excludes_zero(interval: Interval) -> bool:
    low, high = interval
    return (low or 0) > 0 or (high or 0) < 0


def invalidated(view: Experiment, reason: str) -> Experiment:
    reasons = [f"the experiment is invalid: {reason}", *override_reasons(view.health)]
    failed = Gate(verdict="fail", launch=False, reasons=reasons)
    changes = {"gates": dict.fromkeys(view.gates, failed), "results": without_expectations(view.results)}
    return view.model_copy(update=changes | {"decision": "invalid", "invalid": reason})


def reuse_flag(view: Experiment) -> Flag | None:
    return next((flag for flag in view.health if flag.check == "reused_data"), None)


def held_for_reuse(view: Experiment, flag: Flag | None) -> Experiment:
    """Withhold a pass because another experiment has tested the same data, which no look can know."""
    if flag is None or flag in view.health:
        return view
    held = Gate(verdict="wait", launch=False, reasons=[describe_flag(flag), *override_reasons(view.health)])
    advice = {"advice": "continue", "reason": describe_flag(flag), "chance_to_win": None}
    open = {name for name, gate in view.gates.items() if gate.verdict in ("pass", "wait")}
    outlook = view.outlook and {
        name: each.model_copy(update=advice) if name in open else each for name, each in view.outlook.items()
    }
    return view.model_copy(
        update={
            "health": [flag, *view.health],
            "gates": view.gates | dict.fromkeys(open, held),
            "outlook": outlook,
        }
    )


def _external_p_value(request: Finalization) -> float | None:
    """By Markov's inequality, 1/e is a p-value."""
    return request.p_value if request.e_value is None else 1 / max(1.0, request.e_value)


def _external(setup: Setup, request: Finalization, level: float) -> tuple[dict[str, Any], bool]:
    """Judge a result from elsewhere. Return the view's changed fields, and whether it is significant."""
    p = _external_p_value(request)
    found = p is not None and p <= level
    # A one-sided p-value speaks for "better" alone. A two-sided one must be told its sign.
    direction = request.direction or ("better" if setup.terms.sides == 1 else None)
    reason = "no result was given" if p is None else f"p = {p:.3g} against a level of {level:.3g}"
    decision: Decision = "inconclusive"
    gate = Gate(verdict="inconclusive", launch=False, reasons=[reason])
    if found and direction == "better":
        decision, gate = "win", Gate(verdict="pass", launch=True, reasons=[reason])
    elif found and direction == "worse":
        decision, gate = "loss", Gate(verdict="fail", launch=False, reasons=[f"it is worse: {reason}"])
    elif found:
        gate.reasons.append('the p-value is two-sided, and no "direction" was given')
    changes = {"p_value": p, "e_value": request.e_value, "significant": decision == "win"}
    return changes | {"decision": decision, "gates": {EXTERNAL: gate}}, found
