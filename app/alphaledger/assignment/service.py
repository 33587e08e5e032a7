"""Pause an assigned experiment, roll its launch back, and look up what a unit gets."""

from dataclasses import replace

from alphaledger.assignment import features, holdouts, snippets, store
from alphaledger.assignment.features import Feature
from alphaledger.assignment.serving import with_ramp_step
from alphaledger.context import Service, now
from alphaledger.errors import Conflict
from alphaledger.experiments import finalize, records
from alphaledger.experiments.present import presenter
from alphaledger.experiments.write.change import Change, LogLine
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.people.access import Caller
from alphaledger.schemas.assignment import UnitAssignment
from alphaledger.schemas.experiment import DecisionNotes, Experiment


def _feature(view: Experiment) -> Feature:
    if feature := Feature.of(view):
        return feature
    raise Conflict(
        f'the service does not assign the units of "{view.id}", since its design has no "assignment".'
        " Use your flag tool"
    )


def set_paused(snapshot: Snapshot, paused: bool) -> Change:
    """Decide on a pause or its end. A pause outlasts finalizing, so nothing is rolled out during one."""
    feature = _feature(snapshot.view)
    if not feature.serving:
        raise records.not_started(feature.id)
    if feature.serving.paused == paused:
        return Change()
    if not paused and feature.status == "running":
        holdouts.check_takes_nobody_out(snapshot, snapshot.setup.design, feature.holdout_of or ())
    serving = feature.serving.model_copy(update={"paused": paused})
    serving = with_ramp_step(snapshot, serving, feature.assignment)
    return Change(
        snapshot.view.model_copy(update={"serving": serving, "updated_at": snapshot.time}),
        snapshot.setup.replace(serving=serving),
        log=[LogLine("pause" if paused else "resume", {"paused": not paused}, {"paused": paused})],
    )


def roll_back(snapshot: Snapshot) -> Change:
    """Take a launch back. Nothing is then `shipped`, so the report no longer counts its gain."""
    if _feature(snapshot.view).status != "finalized":
        raise Conflict(f'"{snapshot.view.id}" has launched nothing yet; to switch it off, pause it')
    change = finalize.annotate(snapshot, DecisionNotes(shipped=None))
    return replace(change, log=[replace(line, action="rollback") for line in change.log])


def look_up(service: Service, caller: Caller, id: str, unit: str | None) -> UnitAssignment:
    with service.database.snapshot() as connection:
        records.head(connection, caller, id)
        view, holding = presenter.read(connection, service.settings, id), store.holdouts(connection)
    feature = _feature(view)
    if unit is None:
        return UnitAssignment(serves=feature.serves(now()), code=snippets.for_experiment(view))
    return features.look_up(feature, holding, now(), unit)
