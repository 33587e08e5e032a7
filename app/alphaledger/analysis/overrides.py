"""The rules of overrides: which blocks an admin may lift, and what no override may do."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import get_args

from alphaledger.analysis.health.losses import LOSS_CHECKS
from alphaledger.analysis.health.split import doubtful_split
from alphaledger.analysis.lasting import ABOUT_THE_GAIN
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.batch import Origin
from alphaledger.analysis.totals.running import Totals
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.changes import SOURCE, SOURCE_CHECKS, NewOverride, Override
from alphaledger.schemas.experiment import Check, Experiment, Flag

# With these the arms may still be comparable. The other checks find data that is missing or counted twice.
LIFTABLE: tuple[Check, ...] = (
    "sample_ratio_mismatch",
    "multiple_exposure",
    "covariate_imbalance",
    "repeated_events",
    "reused_data",
    *LOSS_CHECKS,
    *ABOUT_THE_GAIN,
)
SOURCE_MAY_CHANGE_FOR = timedelta(days=1)


def blocks_of(view: Experiment, check: str) -> list[Flag]:
    return [flag for flag in view.health if flag.blocks and flag.check == check]


def build_override(
    setup: Setup, totals: Totals, view: Experiment, request: NewOverride, by: str, at: datetime
) -> Override:
    """Build the override that lifts the flags of this check that block now, and no others."""
    check, flags = request.check, blocks_of(view, request.check)
    if check == SOURCE:
        return _source_override(setup, totals, view, request, by, at)
    if check not in LIFTABLE:
        cause = (
            "can't be overridden, since no decision makes up for data that is missing or wrong"
            if check in get_args(Check)
            else "is not the name of a check"
        )
        raise Invalid(f'"{check}" {cause}. These can be: {", ".join(LIFTABLE)}', field="check")
    if not flags:
        raise Conflict(f'"{check}" does not block "{view.id}", so there is nothing to override')
    is_split = check == "sample_ratio_mismatch"
    split = _observed_split(setup, totals) if is_split else []
    action = f"lifted the block for {check.replace('_', ' ')}"
    if is_split:
        arms = totals.assigned_so_far.units.max(axis=2).sum(axis=0)
        action += f", accepting a split of {' to '.join(f'{units:,.0f}' for units in arms)} units,"
    lifted = [] if is_split else [(flag.metric, flag.variant) for flag in flags]
    return Override(
        by=by, at=at, reason=request.reason, action=action, check=check, flags=lifted, split=split
    )


def _source_override(
    setup: Setup, totals: Totals, view: Experiment, request: NewOverride, by: str, at: datetime
) -> Override:
    if setup.design.feeding.joins or not any(map(_is_blocked, totals.origins or [])):
        raise Conflict(f'no finding of a sync blocks "{view.id}", so there is nothing to override')
    check_no_harm(view)
    action = 'allowed the source\'s "trusted" or "lateness" to change'
    return Override(by=by, at=at, reason=request.reason, action=action, check=SOURCE)


def _is_blocked(origin: Origin) -> bool:
    return any(finding.blocks for finding in origin.faults)


def changes_checks_under_a_block(stored: list[Origin], sent: list[Origin]) -> bool:
    """Say whether a sync changes `trusted` or `lateness` for a metric that its last run blocked."""
    return any(
        _is_blocked(old)
        and old.definition.get(SOURCE_CHECKS) not in (None, new.definition.get(SOURCE_CHECKS))
        for old, new in zip(stored, sent, strict=True)
    )


def check_source_may_change(setup: Setup, time: datetime) -> None:
    if not any(each.check == SOURCE and time - each.at < SOURCE_MAY_CHANGE_FOR for each in setup.overrides):
        raise Conflict(
            'the source\'s "trusted" or "lateness" has changed while a check blocks and estimates have been'
            " shown. Change it back, or have an admin allow it:"
            f' alphaledger override {setup.design.id} {SOURCE} --reason "..."'
        )


def _observed_split(setup: Setup, totals: Totals) -> list[list[float]]:
    """Return each phase's units per arm. It keeps its weights if other arms are empty than should be."""
    counts = totals.assigned_so_far.units.max(axis=2).tolist()
    return [
        units if list(map(bool, units)) == list(map(bool, phase.weights)) else phase.weights
        for phase, units in zip(setup.phases, counts, strict=False)
    ]


def check_lifted(before: Experiment, after: Experiment, check: str) -> None:
    """Refuse an override that would leave its block in place, or would lose harm that was proven."""
    if flags := blocks_of(after, check):
        raise Conflict(f"an override can't lift this block: {flags[0].detail}")
    if hidden := harms(before) - harms(after):
        raise _hides_harm(*min(hidden))


def check_no_harm(view: Experiment, dropped: Collection[str] = ()) -> None:
    """Refuse a change while harm is proven, since it could hide that harm once the next data arrives.

    A phase may still record, late, that the harmful variants were `dropped`.
    """
    for metric, variant in sorted(harms(view)):
        if variant not in dropped:
            raise _hides_harm(metric, variant)


def harms(view: Experiment) -> set[tuple[str, str]]:
    return {(r.metric, r.variant) for r in view.results if r.role != "secondary" and r.verdict == "worse"}


def _hides_harm(metric: str, variant: str) -> Conflict:
    return Conflict(
        f'"{variant}" is proven worse on "{metric}", and this could hide that. If the data is wrong,'
        " finalize this experiment as invalid and run it again"
    )


def split_is_in_doubt(setup: Setup, totals: Totals, view: Experiment) -> bool:
    """Say whether the split holds a pass back, by a mismatch or by the wait that comes before one."""
    totals = totals.extended(len(setup.phases))
    return bool(blocks_of(view, "sample_ratio_mismatch")) or any(doubtful_split(setup, totals))
