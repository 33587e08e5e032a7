"""What finalizing an experiment would record. Nothing is stored."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import Conclusion, check, conclude
from alphaledger.analysis.headline import headline
from alphaledger.analysis.look import look
from alphaledger.analysis.view import updated
from alphaledger.errors import Moved
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.schemas.previews import FinalizationPreview
from alphaledger.service import freshness, grounds, records, reuse
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger
from alphaledger.service.records import StoredExperiment

LOADING = "Past rows came in the last few minutes, and more may follow. Finalizing takes them as complete."


def finalization(service: Service, caller: Caller, id: str, request: Finalization) -> FinalizationPreview:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
        record.require_running("its decision stands")
        setup, view = record.setup, _once_loaded(connection, record)
        randomized = bool(
            record.draw and view.ledger and load_ledger(connection, view.ledger).ledger.rules.randomized
        )
        check(setup, request)
        if not request.invalid:
            freshness.require_current(connection, service.settings, record.number)
        conclusion = conclude(setup, view, request, setup.terms.level)
        if reuse.is_at_stake(record, conclusion):
            samples = reuse.Samples.taken(connection, record)
            conclusion = reuse.unless_reused(connection, record, request, conclusion, samples)
    final = conclusion.view.model_copy(update={"status": "finalized"})
    assert final.decision
    warnings = [LOADING] if record.state.totals.loading and not request.invalid else []
    return FinalizationPreview(
        etag=f'"{records.etag(record.row.view, view)}"',
        decision=final.decision,
        headline=headline(final),
        units=view.units,
        passing=[variant for variant, gate in final.gates.items() if gate.launch],
        consequences=[*warnings, *_consequences(view, conclusion, bool(record.draw), randomized)],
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
        has_moved = etags and not grounds.are_named(_once_loaded(connection, record), etags)
    if has_moved:
        raise Moved(
            f'"{id}" has changed since you read it, and past rows may still be arriving;'
            " refresh it once they are all in, read it again, and decide on that"
        )
    return True


def _once_loaded(connection: Connection, record: StoredExperiment) -> Experiment:
    """Give the view as it would be if no more past rows came."""
    setup, state = record.setup, record.state
    if not state.totals.loading:
        return record.view
    standing = look(setup, replace(state, totals=replace(state.totals, loading=False)))
    return reuse.screened(connection, record, setup, standing.state, updated(setup, record.view, standing))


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
