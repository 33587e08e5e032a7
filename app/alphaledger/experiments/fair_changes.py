"""Which changes to a design are fair. Once results have been seen, none may turn a loss into a win."""

from collections.abc import Iterator

from alphaledger.analysis.decision import describe_flag, gates
from alphaledger.analysis.overrides import harms
from alphaledger.analysis.setup import Seen
from alphaledger.errors import Conflict
from alphaledger.experiments.patching import JUDGING, give_the_same_results, reads_alike
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.write.replay import LABELS
from alphaledger.ledgers.account import REQUESTED
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.formats import currency_code
from alphaledger.schemas.metrics.metric import Metric

SET_THE_LEVEL = {"id", "ledger", "draft", *REQUESTED}
# These change the advice, and no verdict.
ADVICE = {"futility", "auto_finalize"}
# These change how later refreshes judge the events, and no look so far.
LOADS = {"lateness", "trusted", "variant_labels"}
# Once estimates have been shown, a change of these is an override.
OVERRIDING = {"weights", "exclude", *LOADS}


def check_level_is_unchanged(design: Design, old: Design, changed: set[str], team_is_a_label: bool) -> None:
    kinds = {
        "whether it has a primary": design.has_primary != old.has_primary,
        "whether it is a holdout": (design.holdout_of is None) != (old.holdout_of is None),
    }
    fixed = changed & SET_THE_LEVEL - ({"team"} if team_is_a_label else set())
    if fixed := fixed or {kind for kind, differs in kinds.items() if differs}:
        raise Conflict(
            f"{', '.join(sorted(fixed))} can't change: the level was set when it started."
            " Finalize this experiment as invalid, and register a new id"
        )
    if "follows" in changed and old.follows:
        raise Conflict(f'follows can\'t change: it has started as a rerun of "{old.follows}"')


def check_after_decision(design: Design, old: Design, changed: set[str]) -> None:
    if give_the_same_results(design.metrics, old.metrics):
        changed = changed - {"metrics"}
    if refused := changed - LABELS:
        raise Conflict(
            f"{', '.join(sorted(refused))} can't change once there is a decision; only"
            f" {', '.join(sorted(LABELS))}, note and shipped can. {_rerun(old.id)}"
        )


def check_after_results(record: StoredExperiment, design: Design, changed: set[str], seen: Seen) -> None:
    old = record.setup.design
    free = LABELS | ADVICE | OVERRIDING | {"metrics"}
    if set(old.segments) <= set(design.segments):
        free |= {"segments"}
    if not record.setup.has_designs_weights:  # Its phases have weights of their own.
        free -= {"weights"}
    when = "after a counted look" if seen == "counted" else "once estimates have been shown"
    if "segments" in changed - free:
        raise Conflict(f"segments can only be added {when}, since removing one could hide harm in it")
    refused = [f"{', '.join(sorted(changed - free))} can't change"] if changed - free else []
    if refused := refused or list(_unfair_to_metrics(record, design)):
        raise Conflict(
            f"{refused[0]} {when}, since that could turn a loss into a win. You can still add a guardrail or"
            f" a segment, and add, correct or remove a secondary. {_rerun(old.id)}"
        )


def overriding(design: Design, old: Design, changed: set[str], view: Experiment) -> list[str]:
    """List the changed fields that could lift a block. To trust less or admit more exposures is fair."""
    stored = old.trusted or {}
    if all(set(entries) <= set(stored.get(name, ())) for name, entries in (design.trusted or {}).items()):
        changed = changed - {"trusted"}
    labels, earlier = (design.variant_labels or {}).items(), (old.variant_labels or {}).items()
    if earlier <= labels and all(variant for _, variant in labels - earlier):
        changed = changed - {"variant_labels"}
    if design.planned_weights == old.planned_weights:
        changed = changed - {"weights"}
    # A window that is stated late excuses a metric's missing units, and reopens those that showed harm.
    windows = {metric.name: metric.window for metric in old.metrics if metric.role != "secondary"}
    is_late = any(windows.get(metric.name, metric.window) != metric.window for metric in design.metrics)
    is_blocked = any(flag.blocks for flag in view.health) or bool(harms(view))
    # A format's currency decides which events are set aside.
    flagged = {flag.metric for flag in view.health if flag.check == "invalid_values"} & windows.keys()
    before, after = ({m.name: currency_code(m.format) for m in each.metrics} for each in (old, design))
    is_relabelled = any(before[name] != after.get(name) for name in flagged if name)
    of_metrics = {"window": is_late and is_blocked, "format": is_relabelled}
    return sorted(changed & OVERRIDING) + [field for field, overrides in of_metrics.items() if overrides]


def _rerun(id: str) -> str:
    return f'For another design, register a new id with "follows": "{id}", and run it on new data'


def _unfair_to_metrics(record: StoredExperiment, design: Design) -> Iterator[str]:
    stored, given = (
        {metric.name: metric for metric in each.metrics} for each in (record.setup.design, design)
    )
    for name, was in stored.items():
        if was.role == "secondary":
            continue
        if (new := given.get(name)) is None:
            yield f'metrics: the {was.role} "{name}" can\'t be removed'
        elif fields := sorted(field for field in JUDGING if getattr(new, field) != getattr(was, field)):
            yield f'metrics: the {fields[-1]} of the {was.role} "{name}" can\'t change'
        elif not (reads_alike(new, was) or _is_late_and_empty(record, was)):
            yield f'metrics: the {was.role} "{name}" can\'t change'
    for name, new in given.items():
        if new.role == "primary" and (name not in stored or stored[name].role != "primary"):
            yield f'metrics: "{name}" can\'t become a primary'


def _is_late_and_empty(record: StoredExperiment, metric: Metric) -> bool:
    """Say whether this guardrail was added late and has no values, so that it may still be corrected.

    One that names a wrong column would otherwise keep the gate shut for good.
    """
    at, totals = record.setup.design.metrics.index(metric), record.state.totals
    sums = totals.closed if totals.open is None else totals.closed + totals.open
    values = (sums.moments.n - sums.blank)[..., at].sum()
    voided = any(flag.check == "voided" for flag in record.view.health)
    return bool(record.setup.late_guardrails[at] and values <= 0 and not voided)


def check_no_easier(before: Experiment, after: Experiment) -> None:
    """Refuse a change of metrics that removes a block or a failure, or opens the gate.

    A secondary decides nothing, but its data can show that the deciding metrics' data is incomplete.
    """
    was, now = (gates(view, view.results, view.health) for view in (before, after))
    remaining = {(flag.check, flag.variant) for flag in after.health if flag.blocks}
    lost = [describe_flag(f) for f in before.health if f.blocks and (f.check, f.variant) not in remaining]
    for variant, gate in was.items():
        verdict = now[variant].verdict
        if verdict != gate.verdict and (verdict == "pass" or gate.verdict == "fail"):
            lost.append(gate.reasons[0])
    if lost:
        raise Conflict(f"this change of metrics would remove what holds the launch back: {lost[0]}")
