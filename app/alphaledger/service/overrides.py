"""Record an admin's override: a block that is lifted, or a change once estimates were visible."""

from datetime import datetime

from alphaledger.analysis import overrides
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Conflict, Forbidden
from alphaledger.schemas.experiment import Experiment
from alphaledger.schemas.overrides import SOURCE, NewOverride, Override
from alphaledger.service import reanalysis
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.service.reanalysis import Change
from alphaledger.service.seen import seen


def lift(service: Service, caller: Caller, id: str, request: NewOverride) -> Experiment:
    time = now()

    def work(locked: Change) -> Experiment:
        record = locked.record
        record.require_running("its decision stands")
        setup, view = record.setup, record.view
        earlier = [(each.by, each.check, each.reason) for each in setup.overrides]
        is_repeat = (caller.name, request.check, request.reason) in earlier
        if is_repeat and request.check != SOURCE and not overrides.blocks_of(view, request.check):
            return view
        override = overrides.lifting(setup, record.state.totals, view, request, caller.name, time)
        setup = setup.replace(seen=seen(locked.connection, record))
        after = locked.rebuild(recorded(locked, setup, override))
        overrides.check_lifted(view, after, request.check)
        return after

    return reanalysis.change(service, caller, id, work)


def for_change(locked: Change, what: str, reason: str | None, time: datetime) -> Override:
    """The override that a change of `what` amounts to. Only an admin may make it, and only with a reason."""
    rule = (
        f"estimates have been shown, so changing {what} could turn a loss into a win. It is an override,"
        ' which needs an admin\'s token and a "reason", and stays on the record'
    )
    if locked.caller.scope != "admin":
        raise Forbidden(rule)
    if not reason:
        raise Conflict(rule)
    return Override(by=locked.caller.name, at=time, reason=reason, action=f"changed {what}")


def recorded(locked: Change, setup: Setup, override: Override) -> Setup:
    """Log the override, and return the setup that holds it. The caller then rebuilds the view."""
    locked.log("override", {}, override.model_dump(include={"action", "check", "reason"}, exclude_none=True))
    return setup.replace(overrides=[*setup.overrides, override])
