"""What finalizing an experiment would record. Nothing is stored."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from sqlalchemy import Connection

from alphaledger.analysis.conclusion import Conclusion, check
from alphaledger.analysis.headline import headline
from alphaledger.analysis.look import look
from alphaledger.analysis.view import updated
from alphaledger.errors import Moved
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.schemas.previews import FinalizationPreview
from alphaledger.service import finalization, grounds, presenter, records, reuse
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.records import StoredExperiment
from alphaledger.service.snapshot import Snapshot

LOADING = "Past rows came in the last few minutes, and more may follow. Finalizing takes them as complete."


def preview_finalization(snapshot: Snapshot, request: Finalization) -> FinalizationPreview:
    record = _once_loaded(snapshot.connection, snapshot.record)
    change = finalization.decide(replace(snapshot, record=record), request)
    final = change.view
    assert final
    assert final.decision
    warnings = [LOADING] if snapshot.record.state.totals.loading and not request.invalid else []
    consequences = _consequences(record.view, change.conclusion, bool(record.draw), change.is_randomized)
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
        has_moved = etags and not grounds.are_named(_once_loaded(connection, record).view, etags)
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
    standing = look(setup, replace(state, totals=replace(state.totals, loading=False)))
    view = reuse.screened(connection, record, setup, standing.state, updated(setup, record.view, standing))
    return record.changed(setup, standing.state, view)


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
