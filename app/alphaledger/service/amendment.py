"""Correct a design, or add to it."""

from datetime import datetime

from alphaledger.analysis import stakes
from alphaledger.analysis.overrides import check_no_harm
from alphaledger.analysis.revisions import Layout, Revision
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import design_fields
from alphaledger.errors import Conflict
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Aftermath, Experiment, Flag
from alphaledger.schemas.explain import checked
from alphaledger.schemas.overrides import Justified
from alphaledger.service import change_log, fair_changes, finalization, overrides, reanalysis, records, reruns
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.library import resolved
from alphaledger.service.patching import Fields, give_the_same_results, patched, reads_alike, with_pins
from alphaledger.service.reanalysis import Change
from alphaledger.service.records import StoredExperiment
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
from alphaledger.service.seen import seen
from alphaledger.settings import Settings
from alphaledger.store import batches, changes, experiments, library, refreshes
from alphaledger.tables.rows import declared_columns

CORRECTED = "the design was corrected before its first counted look"


def amend(service: Service, caller: Caller, id: str, given: Fields) -> Experiment:
    said = {name: given[name] for name in Aftermath.model_fields if name in given}
    fields, time = {name: value for name, value in given.items() if name not in said}, now()
    reason = checked(Justified, {"reason": fields.pop("reason", None)}).reason

    def work(locked: Change) -> Experiment:
        if said:
            finalization.annotate(locked, checked(Aftermath, said))
            locked.record = records.load(locked.connection, caller, id)
        if locked.record.row.status == "draft":
            return _edit_draft(service.settings, locked, fields)
        return _amend(service.settings, locked, fields, reason, time)

    return reanalysis.change(service, caller, id, work)


def _edit_draft(settings: Settings, locked: Change, fields: Fields) -> Experiment:
    connection, record = locked.connection, locked.record
    old = record.setup.design
    design = resolved(connection, patched(old, fields, has_data=False, settled=False))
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


def _amend(
    settings: Settings, locked: Change, fields: Fields, reason: str | None, time: datetime
) -> Experiment:
    connection, record = locked.connection, locked.record
    old, finalized = record.setup.design, record.row.status == "finalized"
    has_data = finalized or batches.any_stored(connection, record.number)
    shown = "counted" if finalized else seen(connection, record)
    design = patched(old, fields, has_data=has_data, settled=shown != "nothing")
    design = with_pins(resolved(connection, design, old if has_data else None), old)
    design = stakes.starting_by(design, old.starts)
    if len(design.metrics) > len(old.metrics) or len(design.variants) > len(old.variants):
        check_size(settings, design, len(record.setup.phases))
    if not (changed := set(differences(design, old))):
        return record.view
    fair_changes.check_level_stands(design, old, changed, "team" in changed and _team_is_a_label(locked))
    override = None
    if finalized:
        fair_changes.check_decision_stands(design, old, changed)
    elif shown != "nothing":
        fair_changes.check_after_results(record, design, changed, shown)
        if names := fair_changes.overriding(design, old, changed, record.view):
            check_no_harm(record.view)
            override = overrides.for_change(locked, " and ".join(f'"{n}"' for n in names), reason, time)
    if "starts" in changed:
        stakes.check_placed_in_time(design, design.starts, record.view.started_at or time)
    if "follows" in changed:
        reruns.tie(connection, reruns.original(connection, locked.caller, design), design.id)
    _record(locked, design)
    setup = _with_phases(record.setup, design).replace(seen=shown)
    check_terms(setup)
    if override:
        setup = overrides.recorded(locked, setup, override)
    elif finalized or not _moves_results(design, old, changed):
        view = record.view.model_copy(update=design_fields(setup) | {"updated_at": now()})
        return records.save(connection, record, view, setup=setup.model_dump_json())
    if not has_data or (shown == "nothing" and _outgrows_its_data(locked, design)):
        return _start_again(locked, setup)
    setup = _revised(record, setup, time)
    if setup.keys == record.setup.keys and setup.revised == record.setup.revised:
        return locked.rebuild(setup)
    _require_no_open_upload(locked)
    view = locked.rebuild(setup)
    if shown != "nothing":
        fair_changes.check_no_easier(record.view, view)
    return view


def _team_is_a_label(locked: Change) -> bool:
    ledger = locked.record.row.ledger
    return not (ledger and locked.record.draw and load_ledger(locked.connection, ledger).ledger.rules.teams)


def _record(locked: Change, design: Design) -> None:
    """In the log, and in the tables that lists are filtered by."""
    connection, record = locked.connection, locked.record
    old = record.setup.design
    if design.metrics != old.metrics:
        library.set_metrics(connection, record.number, design.metrics)
    if design.tags != old.tags:
        experiments.set_tags(connection, record.number, design.tags)
    locked.log("amend", *change_log.between(old, design))


def _moves_results(design: Design, old: Design, changed: set[str]) -> bool:
    if give_the_same_results(design.metrics, old.metrics):
        changed = changed - {"metrics"}
    return bool(changed - LABELS - fair_changes.LOADS - {"auto_finalize"})


def _with_phases(held: Setup, design: Design) -> Setup:
    """The first phase follows the design's weights and start."""
    setup, old = held.replace(design=design), held.design
    if len(design.variants) != len(old.variants) or (
        held.has_designs_weights and design.weights != old.weights
    ):
        phases = first_phase(design)
        if phases and held.phases and not old.starts:
            phases[0].started_at = held.phases[0].started_at
        setup = setup.replace(phases=phases, first_phase_posted=False)
    if design.starts and design.starts != old.starts and setup.phases:
        first = setup.phases[0].model_copy(update={"started_at": design.starts})
        setup = setup.replace(phases=[first, *setup.phases[1:]])
    return setup


def _is_renewed(name: str, design: Design, old: Design) -> bool:
    """Whether the stored totals are of no use to this metric."""
    new, was = (next((m for m in each.metrics if m.name == name), None) for each in (design, old))
    return not (new and was and reads_alike(new, was) and design.ranges(new) == old.ranges(was))


def _outgrows_its_data(locked: Change, design: Design) -> bool:
    """Whether the stored batches can't be read under this design, or can't give a primary."""
    old = locked.record.setup.design
    if (design.variants, design.columns, design.feeding) != (old.variants, old.columns, old.feeding):
        return True
    read = {column.name for column in declared_columns(old) if column.kind != "text"}
    renewed = [m for m in design.metrics if m.role == "primary" and _is_renewed(m.name, design, old)]
    return bool(renewed) and (
        changes.any_without_rows(locked.connection, locked.record.number)
        or bool(locked.record.setup.layouts)
        or any(not {*filter(None, metric.slots), *metric.regressors} <= read for metric in renewed)
    )


def _start_again(locked: Change, setup: Setup) -> Experiment:
    """With no data. Any batches are voided, so that their units can be sent again."""
    connection, record = locked.connection, locked.record
    design, old = setup.design, record.setup.design
    if refreshes.find(connection, record.number) and not (
        design.feeding.joins and set(old.variants) <= set(design.variants)
    ):
        raise Conflict(
            "its exposures are stored, so the feed and their variants stay."
            " Finalize this experiment as invalid, and register a new id"
        )
    _require_no_open_upload(locked)
    flag = None
    if count := changes.void_all(connection, record.number, CORRECTED):
        locked.log("void", {}, {"batches": count, "reason": CORRECTED})
        detail = f"Every batch up to {record.row.batches} was voided, as {CORRECTED}. Send that data again"
        flag = Flag(check="voided", detail=detail)
    if design.columns != old.columns:  # A search for repeats could no longer read them.
        changes.delete_rows(connection, record.number)
    return locked.empty(setup.replace(layouts=[], revised={}), flag)


def _require_no_open_upload(locked: Change) -> None:
    if upload := batches.open_upload(locked.connection, locked.record.number):
        raise Conflict(f'the upload "{upload}" is still open; send its last part or discard it first')


def _revised(record: StoredExperiment, setup: Setup, time: datetime) -> Setup:
    """With what replays need to know of the metrics that have changed."""
    held, design, revised = record.setup, setup.design, {}
    names = [metric.name for metric in held.design.metrics]
    keys = dict(zip(names, held.keys, strict=True))
    guarded = {metric.name for metric in held.design.metrics if metric.role == "guardrail"}
    count = sum(metric.role == "guardrail" for metric in design.metrics)
    for metric in design.metrics:
        name, was = metric.name, held.revised.get(metric.name)
        key = f"{name} {time.isoformat()}" if _is_renewed(name, design, held.design) else keys[name]
        guardrails = None
        if metric.role == "guardrail":
            guardrails = count if name not in guarded else was.guardrails if was else None
        if (key, guardrails) != (keys.get(name), was.guardrails if was else None):
            revised[name] = Revision(key=key, at=time, guardrails=guardrails)
        elif was:
            revised[name] = was
    setup = setup.replace(revised=revised)
    if setup.keys == held.keys:
        return setup
    columns = [column.name for column in declared_columns(held.design)]
    layout = Layout(through=record.row.batches, keys=held.keys, columns=columns)
    since_the_last = not held.layouts or held.layouts[-1].through < layout.through
    return setup.replace(layouts=[*held.layouts, layout] if since_the_last else held.layouts)
