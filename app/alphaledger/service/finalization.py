"""End an experiment, and tell its ledger."""

import json
import secrets
from contextlib import suppress

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import Conclusion, check, conclude, invalidated
from alphaledger.analysis.matching import effects
from alphaledger.analysis.view import settled
from alphaledger.errors import Conflict, Forbidden, Unavailable
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.service import records, replay
from alphaledger.service.access import OPERATOR, Caller
from alphaledger.service.account import Account
from alphaledger.service.context import Service, now
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.records import Record
from alphaledger.store import batches


def finalize_if_settled(service: Service, view: Experiment) -> Experiment:
    """Act on `auto_finalize`. Not in the look's transaction, as the ledger has to be locked first."""
    if view.auto_finalize and view.status == "running" and settled(view):
        # An open upload, or a ledger that is busy: the next look or the sweep tries again.
        with suppress(Conflict, Unavailable):
            return finalize(service, OPERATOR, view.id, Finalization(), only_if_settled=True)
    return view


def finalize(
    service: Service, caller: Caller, id: str, request: Finalization, only_if_settled: bool = False
) -> Experiment:
    with service.database.write() as connection:
        ledger = records.head(connection, caller, id).row["ledger"]
        account = load_ledger(connection, ledger, lock=True) if ledger else None
        record = records.load(connection, caller, id, lock=True)
        if record.view.status == "finalized":
            return _again(connection, caller, account, record, request)
        if only_if_settled and not settled(record.view):
            return record.view
        check(record.setup, request)
        if upload := batches.open_upload(connection, record.number):
            raise Conflict(
                f'the upload "{upload}" is still open; send its last part,'
                f" or discard it with DELETE /experiments/{id}/uploads/{upload}"
            )
        draw, level, uniform = record.draw, record.setup.terms.level, None
        if account and draw and account.ledger.rules.randomized:
            # Drawn only now, and once: known earlier, it could steer the stopping time.
            uniform = 1 - secrets.SystemRandom().random()
            level = account.ledger.final_level(draw, uniform)
        conclusion = settle(connection, record, record.view, request, level)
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
        taught = effects(view)
        return records.save(
            connection,
            record,
            view,
            finalization=request.model_dump_json(),
            effects=json.dumps(taught) if taught else None,
        )


def settle(
    connection: Connection, record: Record, view: Experiment, request: Finalization, level: float | None
) -> Conclusion:
    """The conclusion at `level`. Where a randomized policy raised it, the batches are analysed again."""
    setup = record.setup
    if level != setup.terms.level and setup.design.feeding.analysed:
        raised = setup.replace(terms=setup.terms.model_copy(update={"raised_level": level}))
        view = replay.replay(connection, record, raised)[1]
    return conclude(setup, view, request, level)


def _again(
    connection: Connection, caller: Caller, account: Account | None, record: Record, request: Finalization
) -> Experiment:
    view = record.view
    if not request.invalid:
        first = Finalization.model_validate_json(record.row["finalization"])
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
    return records.save(connection, record, view, effects=None)
