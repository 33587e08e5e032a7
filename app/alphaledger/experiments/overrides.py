"""Record an admin's override: a lifted block, or a change made after estimates were shown."""

from alphaledger.analysis import overrides
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Conflict, Forbidden
from alphaledger.experiments.write.change import Change
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.schemas.changes import SOURCE, NewOverride, Override


def lift(snapshot: Snapshot, request: NewOverride) -> Change:
    snapshot.record.require_running("its decision stands")
    setup, view, by = snapshot.setup, snapshot.view, snapshot.caller.name
    earlier = [(each.by, each.check, each.reason) for each in setup.overrides]
    is_repeat = (by, request.check, request.reason) in earlier
    if is_repeat and request.check != SOURCE and not overrides.blocks_of(view, request.check):
        return Change()
    override = overrides.build_override(setup, snapshot.record.state.totals, view, request, by, snapshot.time)
    change = reanalysed(snapshot, recorded(setup.replace(seen=snapshot.seen), override))
    overrides.check_lifted(view, change.view, request.check)
    return change


def for_change(snapshot: Snapshot, what: str, reason: str | None) -> Override:
    """Give the override that a change of `what` amounts to. It needs an admin and a reason."""
    rule = (
        f"estimates have been shown, so changing {what} could turn a loss into a win. It is an override,"
        ' which needs an admin\'s token and a "reason", and stays on the record'
    )
    if snapshot.caller.scope != "admin":
        raise Forbidden(rule)
    if not reason:
        raise Conflict(rule)
    return Override(by=snapshot.caller.name, at=snapshot.time, reason=reason, action=f"changed {what}")


def recorded(setup: Setup, override: Override) -> Setup:
    """Add the override to the setup. The caller analyses the batches again, and the commit logs it."""
    return setup.replace(overrides=[*setup.overrides, override])
