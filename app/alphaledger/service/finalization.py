"""End an experiment, and tell its ledger."""

import secrets
from collections.abc import Callable, Collection
from contextlib import suppress

from alphaledger.analysis.conclusion import Conclusion, annotated, check, conclude, invalidated
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import settled
from alphaledger.errors import Conflict, Forbidden, Moved, Refusal
from alphaledger.schemas.experiment import Aftermath, Experiment, Finalization
from alphaledger.service import change_log, freshness, grounds, reanalysis, records, reuse
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.account import Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.reanalysis import Change
from alphaledger.store import batches, experiments
from alphaledger.store.database import brief_waits


def finalize_if_settled(service: Service, view: Experiment) -> Experiment:
    """Act on `auto_finalize`. Not in the look's transaction, so that no batch waits for a ledger."""
    if view.auto_finalize and view.status == "running" and settled(view):
        # An open upload, or a ledger that is busy: the next look or the sweep tries again.
        with suppress(Refusal), brief_waits():
            return finalize(service, OPERATOR, view.id, Finalization(), only_if_settled=True)
    return view


def finalize_settled(service: Service) -> None:
    """Those that `auto_finalize` could not end at their last look."""
    with service.database.read() as connection:
        ids = experiments.due_to_finalize_themselves(connection)
    for id in ids:
        if service.stopping.is_set():
            return
        with service.database.read() as connection:
            view = records.load(connection, OPERATOR, id).view
        finalize_if_settled(service, view)


def finalize(
    service: Service,
    caller: Caller,
    id: str,
    request: Finalization,
    only_if_settled: bool = False,
    etags: Collection[str] = (),
) -> Experiment:
    """With `etags`, it decides only on the grounds that one of them came with."""
    # For a randomized policy. It is drawn only now, and shown only with the decision: known any earlier,
    # it could steer the stopping time.
    chance = 1 - secrets.SystemRandom().random()

    with service.database.read() as connection:
        samples = reuse.samples_if_needed(connection, caller, id)

    def work(locked: Change) -> Experiment:
        # The ledger comes second, so that it is never held by one who waits for an experiment.
        connection, record = locked.connection, locked.record
        account = load_ledger(connection, record.row.ledger, lock=True) if record.row.ledger else None
        if record.view.status == "finalized":
            return _again(locked, account, request)
        record.require_running("its decision stands")
        is_loading = record.state.totals.loading
        if only_if_settled and (is_loading or not settled(record.view)):
            return record.view
        check(record.setup, request)
        if not request.invalid:
            freshness.require_current(connection, service.settings, record.number)
        if etags and not grounds.are_named(_as_read(service, locked), etags):
            raise Moved(f'"{id}" has changed since you read it; read it again, and decide on that')
        if is_loading and not request.invalid:
            raise Conflict(f'past rows are still arriving for "{id}"; finalize it once they are all in')
        if upload := batches.open_upload(connection, record.number):
            raise Conflict(
                f'the upload "{upload}" is still open; send its last part,'
                f" or discard it with DELETE /experiments/{id}/uploads/{upload}"
            )
        draw, level, uniform = record.draw, record.setup.terms.level, None
        if account and draw and account.ledger.rules.randomized:
            uniform, level = chance, account.ledger.final_level(draw, chance)
        conclusion = settle(record.setup, record.view, request, level, locked.replayed)
        # Under the ledger's lock, so that of two experiments with the same rows the second sees the first.
        if reuse.is_at_stake(record, conclusion):
            taken = samples or reuse.Samples.taken(connection, record)
            conclusion = reuse.unless_reused(connection, record, request, conclusion, taken)
        reuse.keep(connection, record, samples)
        time = now()
        view = conclusion.view.model_copy(
            update={
                "status": "finalized",
                "final_alpha": level if uniform else None,
                "finalized_at": time,
                "updated_at": time,
            }
        )
        if account and draw and view.decision == "invalid":
            account.post(connection, "invalidate", id, draw)
        elif account and draw:
            account.post(
                connection,
                "finalize",
                id,
                draw,
                p_value=conclusion.p_value,
                discovery=conclusion.discovery,
                uniform=uniform,
            )
        locked.log("finalize", *_between(record.view, view))
        stated = request.model_dump_json(exclude_unset=True)
        return records.save(connection, record, view, finalization=stated)

    return reanalysis.change(service, caller, id, work)


def _as_read(service: Service, locked: Change) -> Experiment:
    record = locked.record
    flag = freshness.staleness_of(locked.connection, service.settings, record.number)
    return Experiment.model_validate_json(freshness.flagged(record.row.view, flag)) if flag else record.view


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
    replayed: Callable[[Setup], Experiment],
) -> Conclusion:
    """The conclusion at `level`. Where a randomized policy raised it, the batches are analysed again."""
    if level != setup.terms.level and setup.design.feeding.analysed:
        raised = setup.replace(terms=setup.terms.model_copy(update={"raised_level": level}))
        view = replayed(raised)
    return conclude(setup, view, request, level)


def _again(locked: Change, account: Account | None, request: Finalization) -> Experiment:
    connection, record = locked.connection, locked.record
    view, first = record.view, record.finalization
    said = annotated(record.setup.design, view, request)
    if not request.invalid:
        for field, value in request:
            if field not in Aftermath.model_fields and value not in (None, getattr(first, field)):
                raise Conflict(f'"{view.id}" was finalized with another {field}, and that stands')
        for field in _between(view, said)[1]:
            raise Conflict(
                f'"{view.id}" was finalized with another {field}; correct it (PATCH, or `alphaledger amend`)'
            )
    if not request.invalid or view.decision == "invalid":
        return view
    if locked.caller.scope != "admin":
        raise Forbidden('only the scope "admin" may declare a finalized experiment invalid')
    if account and record.draw:
        account.post(connection, "invalidate", view.id, record.draw)
    view = invalidated(said, request.invalid).model_copy(update={"updated_at": now()})
    locked.log("invalidate", *_between(record.view, view))
    return records.save(connection, record, view)


def annotate(locked: Change, said: Aftermath) -> Experiment:
    """Correct the note on a decision, or what shipped."""
    record = locked.record
    if record.row.status != "finalized":
        raise Conflict('"note" and "shipped" belong to a decision; give them when you finalize')
    view = annotated(record.setup.design, record.view, said)
    before, after = _between(record.view, view)
    if not after:
        return record.view
    locked.log("amend", before, after)
    return records.save(locked.connection, record, view.model_copy(update={"updated_at": now()}))
