"""Stop serving a treatment: for harm, because adaptive allocation drops it, or on request."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from alphaledger.analysis.decision import gates
from alphaledger.analysis.outlook.allocation import allocation
from alphaledger.assignment.serving import moment
from alphaledger.context import Service
from alphaledger.errors import Conflict, Unavailable
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.assignment import Stop
from alphaledger.schemas.experiment import Experiment, Phase


def stop_if_due(service: Service, view: Experiment) -> Experiment:
    """Act on a look, after its own transaction. If the database is busy, the next look does."""
    if view.assignment and (view.assignment.adaptive or _to_stop_for_harm(view)):
        with suppress(Unavailable):
            return write(service, OPERATOR, view.id, _due).view
    return view


def _live(view: Experiment) -> list[str]:
    if not (view.serving and view.status == "running"):
        return []
    return [name for name in view.variants[1:] if name not in view.serving.stopped]


def _harms(view: Experiment) -> dict[str, str]:
    """Give the proven harm of each treatment that is still served. A rehearsal has these too."""
    found, live = gates(view, view.results, view.health), _live(view)
    return {name: gate.reasons[0] for name, gate in found.items() if gate.verdict == "fail" and name in live}


def _to_stop_for_harm(view: Experiment) -> list[str]:
    """A holdout only measures: to stop its treatment would take every launch from everybody."""
    stops = view.assignment and view.assignment.on_harm == "stop" and view.holdout_of is None
    return list(_harms(view)) if stops else []


def _due(snapshot: Snapshot) -> Change:
    view, state = snapshot.view, snapshot.record.state
    due, reason = _to_stop_for_harm(view), ""
    is_sound = not state.totals.loading and not any(
        flag.blocks and flag.variant in (None, *_live(view)) for flag in view.health
    )
    if view.assignment and view.assignment.adaptive and is_sound and _live(view):
        proposal = allocation(snapshot.setup, state, view)
        due += [name for name in proposal.dropped if name in _live(view)]
        reason = f'"{proposal.leader}" is proven better than it on "{proposal.metric}"'
    return _stopped(snapshot, due, reason) if due else Change()


def on_request(snapshot: Snapshot, weights: list[float], is_dated: bool) -> Change:
    """Decide on a phase that somebody posts. All that it can do is to give treatments a weight of 0."""
    view, current = snapshot.view, snapshot.setup.weights[-1]
    wanted = np.array(weights) / sum(weights)
    kept = current * (wanted > 0)
    if is_dated or not np.allclose(kept / kept.sum(), wanted, atol=0.005):
        raise Conflict(
            "the service assigns this experiment, and moves no user between variants. Ramp it with"
            ' "traffic". To drop a treatment from now on, give it 0 and keep the ratio of the others'
        )
    dropped = [name for name in _live(view) if not wanted[view.variants.index(name)]]
    return _stopped(snapshot, dropped, "it was dropped on request") if dropped else Change()


def _stopped(snapshot: Snapshot, names: Collection[str], reason: str) -> Change:
    """Stop these treatments, and start a phase without them. Proven harm takes the place of `reason`."""
    setup, view, time, harms = snapshot.setup, snapshot.view, moment(snapshot), _harms(snapshot.view)
    assert setup.serving
    stops = [
        Stop(variant=name, at=time, cause="harm_stopped", reason=harms[name])
        if name in harms
        else Stop(variant=name, at=time, cause="dropped", reason=reason)
        for name in view.variants
        if name in names
    ]
    log = [LogLine("stop", {}, stop.model_dump(include={"variant", "reason"})) for stop in stops]
    serving = setup.serving.model_copy(update={"stops": [*setup.serving.stops, *stops]})
    last = zip(view.variants, setup.phases[-1].weights, strict=True)
    weights, added = [0 if name in names else weight for name, weight in last], []
    # With no treatment left, only old payloads expose anybody, and they keep to the last phase's weights.
    if any(weights[1:]):
        added = [Phase(phase=len(setup.phases) + 1, weights=weights, started_at=time)]
        log.append(LogLine("phase", {}, added[0].model_dump(include={"phase", "weights", "started_at"})))
    shown = [*view.phases, *(phase.model_copy(update={"units": [0] * len(weights)}) for phase in added)]
    return Change(
        view.model_copy(update={"serving": serving, "phases": shown, "updated_at": snapshot.time}),
        setup.replace(serving=serving, phases=[*setup.phases, *added]),
        log=log,
    )
