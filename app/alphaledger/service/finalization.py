"""End an experiment, and tell its ledger."""

import secrets
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import Conclusion, check, conclude, invalidated
from alphaledger.analysis.setup import Setup
from alphaledger.analysis.view import settled
from alphaledger.errors import Conflict, Forbidden, Refusal
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.service import freshness, reanalysis, records
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.account import Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.reanalysis import Change
from alphaledger.service.records import StoredExperiment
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
    service: Service, caller: Caller, id: str, request: Finalization, only_if_settled: bool = False
) -> Experiment:
    # For a randomized policy. It is drawn only now, and shown only with the decision: known any earlier,
    # it could steer the stopping time.
    chance = 1 - secrets.SystemRandom().random()

    def work(locked: Change) -> Experiment:
        # The ledger comes second, so that it is never held by one who waits for an experiment.
        connection, record = locked.connection, locked.record
        account = load_ledger(connection, record.row.ledger, lock=True) if record.row.ledger else None
        if record.view.status == "finalized":
            return _again(connection, caller, account, record, request)
        if only_if_settled and not settled(record.view):
            return record.view
        check(record.setup, request)
        if not request.invalid:
            freshness.require_current(connection, service.settings, record.number)
        if upload := batches.open_upload(connection, record.number):
            raise Conflict(
                f'the upload "{upload}" is still open; send its last part,'
                f" or discard it with DELETE /experiments/{id}/uploads/{upload}"
            )
        draw, level, uniform = record.draw, record.setup.terms.level, None
        if account and draw and account.ledger.rules.randomized:
            uniform, level = chance, account.ledger.final_level(draw, chance)
        conclusion = settle(record.setup, record.view, request, level, locked.replayed)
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
        return records.save(connection, record, view, finalization=request.model_dump_json())

    return reanalysis.change(service, caller, id, work)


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


def _again(
    connection: Connection,
    caller: Caller,
    account: Account | None,
    record: StoredExperiment,
    request: Finalization,
) -> Experiment:
    view = record.view
    if not request.invalid:
        first = record.finalization
        if changed := [
            field for field, value in request if value is not None and value != getattr(first, field)
        ]:
            raise Conflict(f'"{view.id}" was finalized with another {changed[0]}, and that stands')
    if not request.invalid or view.decision == "invalid":
        return view
    if caller.scope != "admin":
        raise Forbidden('only the scope "admin" may declare a finalized experiment invalid')
    if account and record.draw:
        account.post(connection, "invalidate", view.id, record.draw)
    view = invalidated(view, request.invalid).model_copy(update={"updated_at": now()})
    return records.save(connection, record, view)
