"""Start a new allocation, or correct one that has no data yet."""

from datetime import datetime
from itertools import pairwise

from alphaledger.analysis.overrides import check_no_harm, split_is_in_doubt
from alphaledger.analysis.setup import Setup
from alphaledger.errors import Conflict, Invalid, NotFound
from alphaledger.schemas.design import NewPhase, PhaseCorrection, ordered_weights
from alphaledger.schemas.experiment import Phase
from alphaledger.service import overrides, reanalysis, records
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.service.reanalysis import Change
from alphaledger.service.records import StoredExperiment
from alphaledger.service.registration import too_many_totals
from alphaledger.service.seen import seen
from alphaledger.store import batches


def start(service: Service, caller: Caller, id: str, request: NewPhase) -> Phase:
    time = now()

    def work(locked: Change) -> Phase:
        connection, record = locked.connection, _running(locked.record)
        setup, starts = record.setup, request.starts
        weights = _weights(setup, request.weights)
        # A phase that starts later leaves time in which the design's own weights are used.
        later = starts is not None and starts > (setup.design.starts or now())
        if setup.has_designs_weights and not later and not batches.any_stored(connection, record.number):
            first = Phase(phase=1, weights=weights, started_at=starts or setup.phases[0].started_at)
            return _save(locked, [first], 1, request.reason, time)
        if len(setup.phases) >= service.settings.max_phases:
            raise Conflict(f"an experiment has at most {service.settings.max_phases} phases")
        if excess := too_many_totals(service.settings, setup.design, len(setup.phases) + 1):
            raise Conflict(excess)
        phase = Phase(phase=len(setup.phases) + 1, weights=weights, started_at=starts or time)
        return _save(locked, [*setup.phases, phase], phase.phase, request.reason, time)

    return reanalysis.change(service, caller, id, work)


def correct(service: Service, caller: Caller, id: str, number: int, request: PhaseCorrection) -> Phase:
    time = now()

    def work(locked: Change) -> Phase:
        connection, record = locked.connection, _running(locked.record)
        setup, totals = record.setup, record.state.totals
        if number > len(setup.phases):
            raise NotFound(f'"{id}" has no phase {number}')
        if totals.exposed[number - 1 : number].any() or batches.open_upload(connection, record.number):
            raise Conflict(
                f"phase {number} has data or an open upload, which rests on it; void or discard that first"
            )
        phases, old = list(setup.phases), setup.phases[number - 1]
        weights = old.weights if request.weights is None else _weights(setup, request.weights)
        phases[number - 1] = Phase(phase=number, weights=weights, started_at=request.starts or old.started_at)
        return _save(locked, phases, number, request.reason, time)

    return reanalysis.change(service, caller, id, work)


def _running(record: StoredExperiment) -> StoredExperiment:
    record.require_running("its phases stand")
    if not record.setup.design.feeding.analysed:
        raise Conflict("an external experiment has no phases")
    return record


def _weights(setup: Setup, weights: list[float] | dict[str, float]) -> list[float]:
    try:
        return ordered_weights(weights, setup.design.variants)
    except ValueError as error:
        raise Invalid(str(error)) from None


def _check_order(phases: list[Phase], number: int, start: datetime | None) -> None:
    """The first phase's start is only known if the design states it: a team may register late."""
    for earlier, later in pairwise(phases if start else phases[1:]):
        if number in (earlier.phase, later.phase) and later.started_at < earlier.started_at:
            raise Invalid(
                f"starts: phase {later.phase} can't start before phase {earlier.phase},"
                f" which starts at {earlier.started_at.isoformat()}"
            )


def _could_lift_a_block(record: StoredExperiment, phase: Phase) -> bool:
    """Whether this new or corrected phase would judge units that were already shown by other weights."""
    setup, view, totals = record.setup, record.view, record.state.totals
    held = setup.phases[phase.phase - 1 : phase.phase]
    starts = min(each.started_at for each in [phase, *held])
    if any(flag.check == "voided" for flag in view.health) and (held or not view.units):
        return True  # The voided units can be sent again.
    is_backdated = totals.restated and starts.timestamp() < totals.as_of.max()
    return is_backdated and split_is_in_doubt(setup, totals, view)


def _save(locked: Change, phases: list[Phase], number: int, reason: str | None, time: datetime) -> Phase:
    """Store the phases, of which this one is new or changed."""
    record = locked.record
    setup, view = record.setup, record.view
    _check_order(phases, number, setup.design.starts)
    setup = setup.replace(phases=phases, first_phase_posted=setup.first_phase_posted or number == 1)
    before, after = (
        each[number - 1].model_dump(include={"phase", "weights", "started_at"}) if each[number - 1 :] else {}
        for each in (record.setup.phases, phases)
    )
    if before != after:
        locked.log("phase", before, after)
        if _could_lift_a_block(record, phases[number - 1]) and seen(locked.connection, record) != "nothing":
            shares = zip(setup.design.variants, phases[-1].weights, strict=True)
            check_no_harm(view, dropped=[variant for variant, share in shares if not share])
            override = overrides.for_change(locked, f"the split of phase {number}", reason, time)
            setup = overrides.recorded(locked, setup, override)
    shown = [*view.phases, phases[-1]][: len(phases)]
    shown[number - 1] = phases[number - 1].model_copy(update={"units": [0] * len(setup.design.variants)})
    # Looks may have been taken with its old weights or start.
    if number <= len(record.setup.phases) or setup.overrides != record.setup.overrides:
        locked.rebuild(setup)
    else:
        view = view.model_copy(update={"phases": shown, "updated_at": now()})
        records.save(locked.connection, record, view, setup=setup.model_dump_json())
    return shown[number - 1]
