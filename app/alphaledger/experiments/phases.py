"""Start a new allocation, or correct one that has no data yet."""

from datetime import datetime, timedelta
from itertools import pairwise

from alphaledger.analysis.overrides import check_no_harm, split_is_in_doubt
from alphaledger.analysis.setup import Setup
from alphaledger.assignment import stopping
from alphaledger.errors import Conflict, Invalid, NotFound
from alphaledger.experiments import overrides
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.register import too_many_totals
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.schemas.base import FieldError
from alphaledger.schemas.design import NewPhase, PhaseCorrection, ordered_weights
from alphaledger.schemas.experiment import Phase

# For this long after an experiment starts, a split that has no date of its own corrects the design's.
SETTING_UP = timedelta(hours=1)


def start(snapshot: Snapshot, request: NewPhase) -> Change:
    """Decide on a new phase, which becomes the experiment's last."""
    setup, settings, starts = _running(snapshot.record).setup, snapshot.service.settings, request.starts
    weights = _weights(setup, request.weights)
    if setup.serving:
        return stopping.on_request(snapshot, weights, is_dated=starts is not None)
    # A phase that starts later leaves time in which the design's own weights are used.
    is_under_way = setup.known_start is not None and snapshot.time > setup.starts + SETTING_UP
    later = starts > setup.starts if starts else is_under_way
    if setup.has_designs_weights and not later and not snapshot.has_batches:
        first = Phase(phase=1, weights=weights, started_at=starts or setup.phases[0].started_at)
        return _with_phases(snapshot, [first], 1, request.reason)
    if len(setup.phases) >= settings.max_phases:
        raise Conflict(f"an experiment has at most {settings.max_phases} phases")
    if excess := too_many_totals(settings, setup.design, len(setup.phases) + 1):
        raise Conflict(excess)
    phase = Phase(phase=len(setup.phases) + 1, weights=weights, started_at=starts or snapshot.time)
    return _with_phases(snapshot, [*setup.phases, phase], phase.phase, request.reason)


def correct(snapshot: Snapshot, number: int, request: PhaseCorrection) -> Change:
    setup, totals = _running(snapshot.record).setup, snapshot.record.state.totals
    if number > len(setup.phases):
        raise NotFound(f'"{snapshot.view.id}" has no phase {number}')
    if setup.serving:
        raise Conflict("the service assigns this experiment, so its phases are what was served")
    if totals.exposed[number - 1 : number].any() or snapshot.open_upload:
        raise Conflict(
            f"phase {number} has data or an open upload, which rests on it; void or discard that first"
        )
    phases, old = list(setup.phases), setup.phases[number - 1]
    weights = old.weights if request.weights is None else _weights(setup, request.weights)
    phases[number - 1] = Phase(phase=number, weights=weights, started_at=request.starts or old.started_at)
    return _with_phases(snapshot, phases, number, request.reason)


def _running(record: StoredExperiment) -> StoredExperiment:
    record.require_running("its phases stand")
    if not record.setup.design.feeding.analysed:
        raise Conflict("an external experiment has no phases")
    return record


def _weights(setup: Setup, weights: list[float] | dict[str, float]) -> list[float]:
    try:
        return ordered_weights(weights, setup.design.variants)
    except FieldError as error:
        raise Invalid(error.message, field=error.field) from None


def _check_order(phases: list[Phase], number: int, start: datetime | None) -> None:
    """Refuse phases that start out of order.

    The first phase's start counts only if the design states it, since a team may register late.
    """
    for earlier, later in pairwise(phases if start else phases[1:]):
        if number in (earlier.phase, later.phase) and later.started_at < earlier.started_at:
            raise Invalid(
                f"phase {later.phase} can't start before phase {earlier.phase},"
                f" which starts at {earlier.started_at.isoformat()}",
                field="starts",
            )


def _could_lift_a_block(record: StoredExperiment, phase: Phase) -> bool:
    """Say whether this new or corrected phase would apply other weights to units already shown."""
    setup, view, totals = record.setup, record.view, record.state.totals
    stored = setup.phases[phase.phase - 1 : phase.phase]
    starts = min(each.started_at for each in [phase, *stored])
    if any(flag.check == "voided" for flag in view.health) and (stored or not view.units):
        return True  # The voided units can be sent again.
    is_backdated = totals.restated and starts.timestamp() < totals.as_of.max()
    return is_backdated and split_is_in_doubt(setup, totals, view)


def _with_phases(snapshot: Snapshot, phases: list[Phase], number: int, reason: str | None) -> Change:
    """Decide on this list of phases, in which the one with this number is new or changed."""
    record = snapshot.record
    setup, view = record.setup, record.view
    _check_order(phases, number, setup.design.starts)
    setup = setup.replace(phases=phases, first_phase_posted=setup.first_phase_posted or number == 1)
    before, after = (
        each[number - 1].model_dump(include={"phase", "weights", "started_at"}) if each[number - 1 :] else {}
        for each in (record.setup.phases, phases)
    )
    log = [LogLine("phase", before, after)] if before != after else []
    if log and _could_lift_a_block(record, phases[number - 1]) and snapshot.seen != "nothing":
        shares = zip(setup.design.variants, phases[-1].weights, strict=True)
        check_no_harm(view, dropped=[variant for variant, share in shares if not share])
        setup = overrides.recorded(
            setup, overrides.for_change(snapshot, f"the split of phase {number}", reason)
        )
    # Looks may have been taken with its old weights or start.
    if number <= len(record.setup.phases) or setup.overrides != record.setup.overrides:
        return reanalysed(snapshot, setup).preceded_by(log)
    added = phases[-1].model_copy(update={"units": [0] * len(setup.design.variants)})
    view = view.model_copy(update={"phases": [*view.phases, added], "updated_at": snapshot.time})
    return Change(view, setup, log=log)
