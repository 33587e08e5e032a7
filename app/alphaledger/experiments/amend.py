"""Correct a design, or add to it."""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from functools import partial

from alphaledger.analysis import stakes
from alphaledger.analysis.overrides import check_no_harm
from alphaledger.analysis.setup import Layout, Revision, Setup
from alphaledger.analysis.view import design_fields
from alphaledger.assignment import serving
from alphaledger.errors import Conflict, Moved
from alphaledger.events.refresh import store as refresh_store
from alphaledger.experiments import change_log, fair_changes, finalize, overrides, records, register
from alphaledger.experiments.change_log import Fields
from alphaledger.experiments.patching import give_the_same_results, patched, reads_alike, with_pins
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import changes
from alphaledger.experiments.write.change import Change, LogLine, Write
from alphaledger.experiments.write.rebuild import reanalysed
from alphaledger.experiments.write.replay import LABELS
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.library.service import resolved
from alphaledger.review import rules as review_rules
from alphaledger.schemas.base import checked
from alphaledger.schemas.changes import Justified
from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import DecisionNotes, Flag
from alphaledger.tables.reduce.rows import declared_columns

CORRECTED = "the design was corrected before its first counted look"


def amend(snapshot: Snapshot, given: Fields, etags: Collection[str] = ()) -> Change:
    """Decide on a PATCH. With `etags`, the design must still be the one that came with one of them."""
    note_fields = {name: given[name] for name in DecisionNotes.model_fields if name in given}
    fields = {name: value for name, value in given.items() if name not in note_fields}
    reason = checked(Justified, {"reason": fields.pop("reason", None)}).reason
    fields = serving.merged(snapshot.setup.design, fields)
    if etags and not records.design_is_unchanged(snapshot.record, etags):
        raise Moved(change_log.last_edit(snapshot.connection, snapshot.record))
    notes = finalize.annotate(snapshot, checked(DecisionNotes, note_fields)) if note_fields else Change()
    if notes.view:
        record = snapshot.record
        snapshot = replace(snapshot, record=record.changed(record.setup, record.state, notes.view))
    if snapshot.record.row.status == "draft":
        return _edit_draft(snapshot, fields)
    change = _amend(snapshot, fields, reason)
    return change.preceded_by(notes.log) if change.view else notes


def _edit_draft(snapshot: Snapshot, fields: Fields) -> Change:
    connection, record = snapshot.connection, snapshot.record
    old = record.setup.design
    design = resolved(connection, patched(old, fields, has_data=False, settled=False))
    if not design.draft:
        raise records.not_started(old.id)
    if design.id != old.id:
        raise Conflict("id can't change; register a draft under the new one, and delete this one")
    if design == old:
        return Change()
    snapshot.caller.reach(design.ledger)
    register.check_size(snapshot.service.settings, design)
    change = register.opened(snapshot, design, record.view.created_at)
    change.view.updated_at = snapshot.time
    return change.preceded_by([LogLine("amend", *change_log.between(old, design))])


def _amend(snapshot: Snapshot, fields: Fields, reason: str | None) -> Change:
    connection, record, settings = snapshot.connection, snapshot.record, snapshot.service.settings
    old, finalized = record.setup.design, record.row.status == "finalized"
    has_data = finalized or snapshot.has_batches
    shown = "counted" if finalized else snapshot.seen
    design = patched(old, fields, has_data=has_data, settled=shown != "nothing")
    design = with_pins(resolved(connection, design, old if has_data else None), old)
    design = stakes.with_default_start(design, old.starts)
    if len(design.metrics) > len(old.metrics) or len(design.variants) > len(old.variants):
        register.check_size(settings, design, len(record.setup.phases))
    if not (changed := set(register.differences(design, old))):
        return Change()
    served, changed = serving.amended(snapshot, design, shown), changed - {"assignment"}
    fair_changes.check_level_is_unchanged(
        design, old, changed, "team" in changed and _team_is_a_label(snapshot)
    )
    review_rules.check_amendment(snapshot, design)
    override = None
    if finalized:
        fair_changes.check_after_decision(design, old, changed)
    elif shown != "nothing":
        fair_changes.check_after_results(record, design, changed, shown)
        if names := fair_changes.overriding(design, old, changed, record.view):
            check_no_harm(record.view)
            override = overrides.for_change(snapshot, " and ".join(f'"{n}"' for n in names), reason)
    if "starts" in changed:
        stakes.check_placed_in_time(design, design.starts, record.view.started_at or snapshot.time)
    writes = register.tie_to_original(snapshot, design) if "follows" in changed else []
    setup = _with_phases(record.setup, design).replace(seen=shown, serving=served)
    register.check_terms(setup)
    if override:
        setup = overrides.recorded(setup, override)
    if not override and (finalized or not _moves_results(design, old, changed)):
        view = record.view.model_copy(update=design_fields(setup) | {"updated_at": snapshot.time})
        change = Change(view, setup)
    elif not has_data or (shown == "nothing" and _cannot_use_stored_batches(snapshot, design)):
        change = _start_again(snapshot, setup)
    else:
        change = _keep_data(snapshot, _revised(record, setup, snapshot.time))
    return change.preceded_by([LogLine("amend", *change_log.between(old, design))], writes)


def _keep_data(snapshot: Snapshot, setup: Setup) -> Change:
    """Analyse the stored batches under the new setup. A change of metrics may not ease the gate."""
    if (setup.keys, setup.revised) == (snapshot.setup.keys, snapshot.setup.revised):
        return reanalysed(snapshot, setup)
    _require_no_open_upload(snapshot)
    change = reanalysed(snapshot, setup)
    if setup.seen != "nothing":
        fair_changes.check_no_easier(snapshot.view, change.view)
    return change


def _team_is_a_label(snapshot: Snapshot) -> bool:
    account = snapshot.record.draw and register.account_of(snapshot.connection, snapshot.setup.design)
    return not (account and account.ledger.rules.teams)


def _moves_results(design: Design, old: Design, changed: set[str]) -> bool:
    if give_the_same_results(design.metrics, old.metrics):
        changed = changed - {"metrics"}
    return bool(changed - LABELS - fair_changes.LOADS - {"auto_finalize"})


def _with_phases(stored: Setup, design: Design) -> Setup:
    """Put the design into the setup, and make the first phase follow its weights and start."""
    setup, old = stored.replace(design=design), stored.design
    if len(design.variants) != len(old.variants) or (
        stored.has_designs_weights and design.weights != old.weights
    ):
        phases = register.first_phase(design)
        if phases and stored.phases and not old.starts:
            phases[0].started_at = stored.phases[0].started_at
        setup = setup.replace(phases=phases, first_phase_posted=False)
    if design.starts and design.starts != old.starts and setup.phases:
        first = setup.phases[0].model_copy(update={"started_at": design.starts})
        setup = setup.replace(phases=[first, *setup.phases[1:]])
    return setup


def _needs_new_totals(name: str, design: Design, old: Design) -> bool:
    """Say whether this metric is new or redefined, so that the stored totals are of no use to it."""
    new, was = (next((m for m in each.metrics if m.name == name), None) for each in (design, old))
    return not (new and was and reads_alike(new, was) and design.ranges(new) == old.ranges(was))


def _cannot_use_stored_batches(snapshot: Snapshot, design: Design) -> bool:
    """Say whether the stored batches can't be read under this design, or can't give a primary's totals."""
    old = snapshot.record.setup.design
    if (design.variants, design.columns, design.feeding) != (old.variants, old.columns, old.feeding):
        return True
    read = {column.name for column in declared_columns(old) if column.kind != "text"}
    renewed = [m for m in design.metrics if m.role == "primary" and _needs_new_totals(m.name, design, old)]
    return bool(renewed) and (
        changes.any_without_rows(snapshot.connection, snapshot.record.number)
        or bool(snapshot.record.setup.layouts)
        or any(not {*filter(None, metric.slots), *metric.regressors} <= read for metric in renewed)
    )


def _start_again(snapshot: Snapshot, setup: Setup) -> Change:
    """Restart the experiment with no data. Its batches are voided, so their units can be sent again."""
    connection, record = snapshot.connection, snapshot.record
    design, old = setup.design, record.setup.design
    if refresh_store.find(connection, record.number) and not (
        design.feeding.joins and set(old.variants) <= set(design.variants)
    ):
        raise Conflict(
            "its exposures are stored, so the feed and their variants stay."
            " Finalize this experiment as invalid, and register a new id"
        )
    _require_no_open_upload(snapshot)
    flag, log, writes = None, list[LogLine](), list[Write]()
    if live := changes.live_batches(connection, record.number):
        detail = f"Every batch up to {record.row.batches} was voided, as {CORRECTED}. Send that data again"
        flag = Flag(check="voided", detail=detail)
        log.append(LogLine("void", {}, {"batches": len(live), "reason": CORRECTED}))
        writes.append(partial(changes.void_all, reason=CORRECTED))
    if design.columns != old.columns:  # The search for repeated units could no longer read the old rows.
        writes.append(changes.delete_rows)
    return reanalysed(snapshot, setup.replace(layouts=[], revised={}), flag, live).preceded_by(log, writes)


def _require_no_open_upload(snapshot: Snapshot) -> None:
    if upload := snapshot.open_upload:
        raise Conflict(f'the upload "{upload}" is still open; send its last part or discard it first')


def _revised(record: StoredExperiment, setup: Setup, time: datetime) -> Setup:
    """Record in the setup which metrics have changed and when, which later replays need to know."""
    stored, design, revised = record.setup, setup.design, {}
    names = [metric.name for metric in stored.design.metrics]
    keys = dict(zip(names, stored.keys, strict=True))
    guarded = {metric.name for metric in stored.design.metrics if metric.role == "guardrail"}
    count = sum(metric.role == "guardrail" for metric in design.metrics)
    for metric in design.metrics:
        name, was = metric.name, stored.revised.get(metric.name)
        key = f"{name} {time.isoformat()}" if _needs_new_totals(name, design, stored.design) else keys[name]
        guardrails = None
        if metric.role == "guardrail":
            guardrails = count if name not in guarded else was.guardrails if was else None
        if (key, guardrails) != (keys.get(name), was.guardrails if was else None):
            revised[name] = Revision(key=key, at=time, guardrails=guardrails)
        elif was:
            revised[name] = was
    setup = setup.replace(revised=revised)
    if setup.keys == stored.keys:
        return setup
    columns = [column.name for column in declared_columns(stored.design)]
    layout = Layout(through=record.row.batches, keys=stored.keys, columns=columns)
    since_the_last = not stored.layouts or stored.layouts[-1].through < layout.through
    return setup.replace(layouts=[*stored.layouts, layout] if since_the_last else stored.layouts)
