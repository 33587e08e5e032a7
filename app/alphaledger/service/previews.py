"""What finalizing an experiment would record. Nothing is stored."""

from collections.abc import Iterator

from alphaledger.analysis.conclusion import Conclusion, check, conclude
from alphaledger.analysis.headline import headline
from alphaledger.schemas.experiment import Experiment, Finalization
from alphaledger.schemas.previews import FinalizationPreview
from alphaledger.service import freshness, records, reuse
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.service.ledgers import load_ledger


def finalization(service: Service, caller: Caller, id: str, request: Finalization) -> FinalizationPreview:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
        record.require_running("its decision stands")
        setup, view = record.setup, record.view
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
    return FinalizationPreview(
        etag=f'"{records.etag(record.row.view)}"',
        decision=final.decision,
        headline=headline(final),
        units=view.units,
        passing=[variant for variant, gate in final.gates.items() if gate.launch],
        consequences=list(_consequences(view, conclusion, bool(record.draw), randomized)),
    )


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
