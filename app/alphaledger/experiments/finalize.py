"""End an experiment and tell its ledger, or preview what that would record."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import Conclusion, annotated, check, conclude, invalidated
from alphaledger.analysis.interactions import with_a_rival
from alphaledger.analysis.look import look
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import settled, updated
from alphaledger.assignment.features import Feature
from alphaledger.context import Service
from alphaledger.errors import Conflict, Forbidden, Moved, Refusal
from alphaledger.experiments import change_log, records, reuse
from alphaledger.experiments.present import presenter
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import rows
from alphaledger.experiments.write.change import Change, LogLine, Write
from alphaledger.experiments.write.commit import write
from alphaledger.experiments.write.rebuild import replayed
from alphaledger.experiments.write.snapshot import Snapshot
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import OPERATOR, Caller
from alphaledger.reporting.headline import headline
from alphaledger.schemas.experiment import DecisionNotes, Experiment, Finalization
from alphaledger.schemas.previews import FinalizationPreview

LOADING = "Past rows came in the last few minutes, and more may follow. Finalizing takes them as complete."


@dataclass(frozen=True, kw_only=True)
class Finalized(Change):
    conclusion: Conclusion
    is_randomized: bool
    """Whether the ledger raises the level by chance."""


def finalize_if_settled(service: Service, view: Experiment) -> Experiment:
    """Act on `auto_finalize`, after the look's own transaction, so that no batch waits for a ledger."""
    if view.auto_finalize and view.status == "running" and settled(view):
        # If an upload is open or the ledger is busy, the next look or `finalize_settled` tries again.
        with suppress(Refusal):
            return write(service, OPERATOR, view.id, _if_settled, patient=False).view
    return view


def _if_settled(snapshot: Snapshot) -> Change:
    view, is_loading = snapshot.view, snapshot.record.state.totals.loading
    is_due = view.auto_finalize and view.status == "running" and settled(view) and not is_loading
    # Two that undo each other could both ship at the same moment, so the choice is left to a person.
    if not is_due or view.best_passing in with_a_rival(snapshot.setup, snapshot.record.state.totals):
        return Change()
    return decide(snapshot, Finalization())


def finalize_settled(service: Service) -> None:
    """Finalize the experiments that `auto_finalize` could not end at their last look."""
    with service.database.read() as connection:
        ids = rows.due_to_finalize_themselves(connection)
    for id in ids:
        if service.stopping.is_set():
            return
        with suppress(Refusal):
            write(service, OPERATOR, id, _if_settled, patient=False)


def finalize(snapshot: Snapshot, request: Finalization, etags: Collection[str] = ()) -> Change:
    """Decide on a request to finalize. With `etags`, the results must be those that came with one of them."""
    if snapshot.view.status == "finalized":
        return _finalize_again(snapshot, request)
    return decide(snapshot, request, etags)


def decide(snapshot: Snapshot, request: Finalization, etags: Collection[str] = ()) -> Finalized:
    """End a running experiment. The replay and the samples take time, so they precede the ledger's lock."""
    _check_ready(snapshot, request, etags)
    connection, record, id = snapshot.connection, snapshot.record, snapshot.view.id
    name, draw, level, uniform = record.row.ledger, record.draw, record.setup.terms.level, None
    ledger = load_ledger(connection, name).ledger if name and draw else None
    is_randomized = bool(ledger and ledger.rules.randomized)
    if ledger and draw and is_randomized and not snapshot.is_preview:
        # It is drawn only now, and shown only with the decision. Known earlier, it could steer the stopping.
        uniform = 1 - secrets.SystemRandom().random()
        level = ledger.final_level(draw, uniform)
    conclusion = settle(record.setup, record.view, request, level, lambda s: replayed(snapshot, s).view)
    samples = reuse.Samples.taken(connection, record)
    writes: list[Write] = [lambda writing, _: reuse.keep(writing, record, samples)]
    if name and draw:
        account = snapshot.account(name)
        # This runs under the ledger's lock, so the second of two with the same rows sees the first.
        if reuse.is_at_stake(record, conclusion):
            conclusion = reuse.unless_reused(connection, record, request, conclusion, samples)
        if conclusion.view.decision == "invalid":
            _, entry = account.enter("invalidate", id, draw)
        else:
            result = {"p_value": conclusion.p_value, "discovery": conclusion.discovery, "uniform": uniform}
            _, entry = account.enter("finalize", id, draw, **result)
        writes.append(entry)
    view = conclusion.view.model_copy(
        update={
            "status": "finalized",
            "final_alpha": level if uniform else None,
            "finalized_at": snapshot.time,
            "updated_at": snapshot.time,
        }
    )
    return Finalized(
        view,
        columns={"finalization": request.model_dump_json(exclude_unset=True)},
        log=[LogLine("finalize", *_between(record.view, view))],
        writes=writes,
        conclusion=conclusion,
        is_randomized=is_randomized,
    )


def _check_ready(snapshot: Snapshot, request: Finalization, etags: Collection[str]) -> None:
    record, id = snapshot.record, snapshot.view.id
    connection, settings = snapshot.connection, snapshot.service.settings
    record.require_running("its decision stands")
    check(record.setup, request)
    if not request.invalid:
        presenter.require_current(connection, settings, id)
    if etags and not records.has_same_grounds(presenter.shown(connection, settings, record.view), etags):
        raise Moved(f'"{id}" has changed since you read it; read it again, and decide on that')
    if record.state.totals.loading and not request.invalid:
        raise Conflict(f'past rows are still arriving for "{id}"; finalize it once they are all in')
    if upload := snapshot.open_upload:
        raise Conflict(
            f'the upload "{upload}" is still open; send its last part,'
            f" or discard it with DELETE /experiments/{id}/uploads/{upload}"
        )


def _between(old: Experiment, new: Experiment) -> tuple[change_log.Fields, change_log.Fields]:
    before, after = (
        view.model_dump(include={"status", "decision", "invalid", "note", "shipped"}) for view in (old, new)
    )
    return change_log.differing(before, after)


def settle(
    setup: Setup,
    view: Experiment,
    request: Finalization,
    level: float | None,
    replay: Callable[[Setup], Experiment],
) -> Conclusion:
    """Give the conclusion at `level`. If a randomized policy raised it, the batches are analysed again."""
    if level != setup.terms.level and setup.design.feeding.analysed:
        raised = setup.replace(terms=setup.terms.model_copy(update={"raised_level": level}))
        view = replay(raised)
    return conclude(setup, view, request, level)


def _finalize_again(snapshot: Snapshot, request: Finalization) -> Change:
    """Answer for a finalized experiment. A retry changes nothing; an admin's `invalid` withdraws it."""
    record = snapshot.record
    view, first = record.view, record.finalization
    noted = annotated(record.setup.design, view, request)
    if not request.invalid:
        for field, value in request:
            if field not in DecisionNotes.model_fields and value not in (None, getattr(first, field)):
                raise Conflict(f'"{view.id}" was finalized with another {field}, and that stands')
        if differing := list(_between(view, noted)[1]):
            raise Conflict(
                f'"{view.id}" was finalized with another {differing[0]};'
                " correct it (PATCH, or `alphaledger amend`)"
            )
    if not request.invalid or view.decision == "invalid":
        return Change()
    if snapshot.caller.scope != "admin":
        raise Forbidden('only the scope "admin" may declare a finalized experiment invalid')
    writes: list[Write] = []
    if record.row.ledger and record.draw:
        _, entry = snapshot.account(record.row.ledger).enter("invalidate", view.id, record.draw)
        writes.append(entry)
    view = invalidated(noted, request.invalid).model_copy(update={"updated_at": snapshot.time})
    return Change(view, log=[LogLine("invalidate", *_between(record.view, view))], writes=writes)


def annotate(snapshot: Snapshot, notes: DecisionNotes) -> Change:
    """Correct the note on a decision, or what shipped."""
    if snapshot.record.row.status != "finalized":
        raise Conflict('"note" and "shipped" belong to a decision; give them when you finalize')
    view = annotated(snapshot.setup.design, snapshot.view, notes)
    before, after = _between(snapshot.view, view)
    if not after:
        return Change()
    return Change(
        view.model_copy(update={"updated_at": snapshot.time}), log=[LogLine("amend", before, after)]
    )


def preview_finalization(snapshot: Snapshot, request: Finalization) -> FinalizationPreview:
    record = _once_loaded(snapshot.connection, snapshot.record)
    change = decide(replace(snapshot, record=record), request)
    final = change.view
    assert final
    assert final.decision
    warnings = [LOADING] if snapshot.record.state.totals.loading and not request.invalid else []
    consequences = _consequences(record.view, change.conclusion, bool(record.draw), change.is_randomized)
    if feature := Feature.of(final):
        warnings.append(f"Afterwards: {feature.serves(snapshot.time)}")
    as_read = presenter.shown(snapshot.connection, snapshot.service.settings, record.view)
    return FinalizationPreview(
        etag=f'"{records.etag(record.row.view, as_read)}"',
        decision=final.decision,
        headline=headline(final),
        units=record.view.units,
        passing=[variant for variant, gate in final.gates.items() if gate.launch],
        consequences=[*warnings, *consequences],
    )


def would_end_load(
    service: Service, caller: Caller, id: str, request: Finalization, etags: Collection[str]
) -> bool:
    """Say whether this request would decide on a load that is still arriving, or raise its refusal."""
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
        if request.invalid or record.row.status != "running" or not record.state.totals.loading:
            return False
        check(record.setup, request)
        has_moved = etags and not records.has_same_grounds(_once_loaded(connection, record).view, etags)
    if has_moved:
        raise Moved(
            f'"{id}" has changed since you read it, and past rows may still be arriving;'
            " refresh it once they are all in, read it again, and decide on that"
        )
    return True


def _once_loaded(connection: Connection, record: StoredExperiment) -> StoredExperiment:
    """Give the experiment as it would be if no more past rows came."""
    setup, state = record.setup, record.state
    if not state.totals.loading:
        return record
    result = look(setup, replace(state, totals=replace(state.totals, loading=False)))
    view = reuse.screened(connection, record, setup, result.state, updated(setup, record.view, result))
    return record.changed(setup, result.state, view)


def _consequences(view: Experiment, conclusion: Conclusion, drew: bool, randomized: bool) -> Iterator[str]:
    decision = conclusion.view.decision
    if conclusion.view.invalid:
        yield f"It is recorded as invalid: {conclusion.view.invalid}"
    elif decision != "win" and any(each.advice == "continue" for each in (view.outlook or {}).values()):
        yield "The advice is to keep it running. Ending it now gives up its chance of a win."
    if drew and conclusion.discovery:
        yield f"The ledger “{view.ledger}” counts a discovery, which gives later experiments more to draw on."
    elif drew:
        yield f"The ledger “{view.ledger}” counts no discovery, and the level that it drew stays spent."
    if randomized and decision in ("loss", "inconclusive"):
        yield "This ledger judges again at a level that it raises by chance, so a near miss may still win."
    yield "It takes no more data, and can't be started again."
