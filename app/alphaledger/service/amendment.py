"""Correct a design."""

from typing import Any

from alphaledger.analysis.look import State
from alphaledger.analysis.packing import pack_state
from alphaledger.analysis.view import design_fields, opening_view
from alphaledger.errors import Conflict
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Aftermath, Experiment
from alphaledger.schemas.explain import checked
from alphaledger.service import change_log, finalization, reanalysis, records, reruns
from alphaledger.service.access import Caller
from alphaledger.service.account import REQUESTED
from alphaledger.service.context import Service, now
from alphaledger.service.library import resolved
from alphaledger.service.reanalysis import Change
from alphaledger.service.registration import (
    account_of,
    check_size,
    check_terms,
    differences,
    first_phase,
    offered,
    opened,
)
from alphaledger.service.replay import LABELS
from alphaledger.settings import Settings
from alphaledger.store import batches, experiments, library

SET_THE_LEVEL = {"id", "ledger", "draft", "follows", *REQUESTED}
# These change the advice, and no verdict.
ADVICE = {"futility", "auto_finalize"}
# These change how later refreshes judge the events, and no look so far.
LOADS = {"lateness", "trusted"}
# Of a metric: they may be stated late, but never changed.
STATED_LATE = "missing", "window"


def amend(service: Service, caller: Caller, id: str, changes: dict[str, Any]) -> Experiment:
    said = {name: changes[name] for name in Aftermath.model_fields if name in changes}
    fields = {name: value for name, value in changes.items() if name not in said}

    def work(locked: Change) -> Experiment:
        if said:
            finalization.annotate(locked, checked(Aftermath, said))
            locked.record = records.load(locked.connection, caller, id)
        if locked.record.row.status == "draft":
            return _edit_draft(service.settings, locked, fields)
        return _amend(service.settings, locked, fields)

    return reanalysis.change(service, caller, id, work)


def _edit_draft(settings: Settings, locked: Change, changes: dict[str, Any]) -> Experiment:
    connection, record = locked.connection, locked.record
    old = record.setup.design
    design = resolved(connection, _patched(old, changes, frozen=False))
    if not design.draft:
        raise records.not_started(old.id)
    if design.id != old.id:
        raise Conflict("id can't change; register a draft under the new one, and delete this one")
    if design == old:
        return record.view
    locked.caller.reach(design.ledger)
    check_size(settings, design)
    reruns.original(connection, locked.caller, design)
    account = account_of(connection, design, lock=False)
    view, columns = opened(connection, account, offered(account, design), record.view.created_at)
    _record(locked, design)
    view.updated_at = now()
    return records.save(connection, record, view, ledger=design.ledger, **columns)


def _record(locked: Change, design: Design) -> None:
    """In the log, and in the tables that lists are filtered by."""
    connection, record = locked.connection, locked.record
    old = record.setup.design
    if design.metrics != old.metrics:
        library.set_metrics(connection, record.number, design.metrics)
    if design.tags != old.tags:
        experiments.set_tags(connection, record.number, design.tags)
    locked.log("amend", *change_log.between(old, design))


def _amend(settings: Settings, locked: Change, changes: dict[str, Any]) -> Experiment:
    connection, record = locked.connection, locked.record
    setup, old = record.setup, record.setup.design
    frozen = record.view.status == "finalized" or batches.any_stored(connection, record.number)
    design = resolved(connection, _patched(old, changes, frozen), old if frozen else None)
    if len(design.metrics) > len(old.metrics) or len(design.variants) > len(old.variants):
        check_size(settings, design, len(setup.phases))
    changed = set(differences(design, old))
    if not changed:
        return record.view
    if fixed := changed & SET_THE_LEVEL or _changed_kind(design, old):
        raise Conflict(
            f"{', '.join(sorted(fixed))} can't change: the level was set at registration."
            " Finalize this experiment as invalid, and register a new id"
        )
    _record(locked, design)
    setup = setup.replace(design=design)
    check_terms(setup)
    if frozen:
        _check_frozen(design, old, changed, running=record.view.status == "running")
        if "futility" in changed or (setup.windows != record.setup.windows).any():
            return locked.rebuild(setup)
        view = record.view.model_copy(update=design_fields(setup) | {"updated_at": now()})
        return records.save(connection, record, view, setup=setup.model_dump_json())
    if len(design.variants) != len(old.variants) or (
        record.setup.has_designs_weights and "weights" in changed
    ):
        setup = setup.replace(phases=first_phase(design), first_phase_posted=False)
    if design.starts and setup.phases:
        first = setup.phases[0].model_copy(update={"started_at": design.starts})
        setup = setup.replace(phases=[first, *setup.phases[1:]])
    view = opening_view(setup, record.view.created_at).model_copy(update={"updated_at": now()})
    state = pack_state(State.start(setup))
    return records.save(connection, record, view, setup=setup.model_dump_json(), state=state)


def _patched(design: Design, changes: dict[str, Any], frozen: bool) -> Design:
    """A field given replaces the stored one. Once frozen, a metric needs only its name and the change."""
    fields = design.model_dump()
    given = changes.get("metrics")
    if frozen and isinstance(given, list) and all(isinstance(metric, dict) for metric in given):
        metrics = {metric["name"]: metric for metric in fields["metrics"]}
        for metric in given:
            name = str(metric.get("name") or metric.get("use"))
            metrics[name] = metrics.get(name, {}) | metric
        changes = changes | {"metrics": list(metrics.values())}
    if not frozen and design.min_duration == design.usual_min_duration:
        del fields["min_duration"]  # It follows the duration.
    return checked(Design, fields | changes)


def _changed_kind(design: Design, old: Design) -> set[str]:
    kinds = {
        "whether it has a primary": design.has_primary != old.has_primary,
        "whether it is a holdout": (design.holdout_of is None) != (old.holdout_of is None),
    }
    return {kind for kind, changed in kinds.items() if changed}


def _check_frozen(design: Design, old: Design, changed: set[str], running: bool) -> None:
    late = STATED_LATE if running else ("missing",)
    if len(design.metrics) == len(old.metrics) and all(
        new == was.model_copy(update={field: getattr(was, field) or getattr(new, field) for field in late})
        for new, was in zip(design.metrics, old.metrics, strict=True)
    ):
        changed = changed - {"metrics"}
    if refused := changed - LABELS - (ADVICE | LOADS if running else set()):
        raise Conflict(
            f"{', '.join(sorted(refused))} can't change once there is data or a decision;"
            " only description, owner, tags and holdout_of can, and while it runs futility, auto_finalize,"
            " lateness, trusted and a metric's unset missing or window"
        )
