"""Read what is stored. Polls and gates compute nothing."""

from pydantic_core import from_json, to_json

from alphaledger.analysis import proposals
from alphaledger.analysis.view import EXTERNAL
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.data import Batch
from alphaledger.schemas.experiment import Gate
from alphaledger.schemas.filters import ExperimentFilter, HistoryFilter
from alphaledger.schemas.insight import Allocation, Quantiles
from alphaledger.service import freshness, records, upgrade
from alphaledger.service.access import Caller
from alphaledger.service.context import Service
from alphaledger.store import batches, experiments, looks
from alphaledger.store.batches import BatchRow
from alphaledger.store.paging import Texts
from alphaledger.store.tokens import GatesRow, ViewRow

HISTORY_POINTS = 500


def view(service: Service, secret: str, id: str, held: str) -> tuple[str, str]:
    """The stored JSON and its ETag. The JSON is not read if the caller holds that ETag."""
    row = records.part_by_token(service, secret, "read", id, ViewRow, held)
    if flag := freshness.staleness(service.settings, row.current_at, row.problem):
        row = row if row.view else records.part_by_token(service, secret, "read", id, ViewRow)
        stale = freshness.flagged(row.view, flag)
        return stale, records.etag(stale)
    return row.view, row.etag


def gate(service: Service, secret: str, id: str, variant: str | None) -> Gate:
    row = records.part_by_token(service, secret, "gate", id, GatesRow)
    gates = records.GATES.validate_json(row.gates)
    if records.is_outdated(row):
        gates = upgrade.withheld(gates)
    if flag := freshness.staleness(service.settings, row.current_at, row.problem):
        gates = freshness.withheld(gates, flag)
    if row.ledger is None:
        raise Conflict(f'"{id}" is a rehearsal: it drew no level from a ledger, so it has no gate')
    if not gates:
        raise Conflict(f'the ledger "{row.ledger}" controls fcr, which protects intervals, not launches')
    if len(gates) == 1 and (variant is None or EXTERNAL in gates):
        return next(iter(gates.values()))
    if variant not in gates:
        names = ", ".join(f'"{name}"' for name in gates)
        raise Invalid(f"say with ?variant= which treatment to launch: one of {names}")
    return gates[variant]


def listing(service: Service, caller: Caller, wanted: ExperimentFilter) -> Texts:
    with service.database.read() as connection:
        views, cursor = experiments.listing(connection, wanted, caller.ledgers)
        return freshness.flagged_page(connection, service.settings, views), cursor


def history(service: Service, caller: Caller, id: str, wanted: HistoryFilter) -> Texts:
    with service.database.read() as connection:
        head = records.head(connection, caller, id).row
        summaries, cursor = looks.thinned(connection, head.number, head.history, HISTORY_POINTS, wanted)
    return [_narrowed(summary, wanted) for summary in summaries], cursor


def _narrowed(summary: str, wanted: HistoryFilter) -> str:
    if not (wanted.metric or wanted.variant):
        return summary
    look = from_json(summary)
    look["results"] = [
        result
        for result in look["results"]
        if result["metric"] in (wanted.metric or [result["metric"]])
        and result["variant"] in (wanted.variant or [result["variant"]])
    ]
    return to_json(look).decode()


def batch_page(service: Service, caller: Caller, id: str, paging: Paging) -> Page[Batch]:
    with service.database.read() as connection:
        rows, cursor = batches.listing(connection, records.head(connection, caller, id).number, paging)
    items = [
        Batch.model_validate({**row._asdict(), "batch": row.number, "status": _status(row)}) for row in rows
    ]
    return Page[Batch](items=items, next=cursor)


def _status(batch: BatchRow) -> str:
    return "voided" if batch.voided else "counted" if batch.joined else "open"


def allocation(service: Service, caller: Caller, id: str) -> Allocation:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
    if record.row.status == "draft":
        raise records.not_started(id)
    return proposals.allocation(record.setup, record.state, record.view)


def quantiles(service: Service, caller: Caller, id: str, metric: str | None) -> Quantiles:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
    return proposals.quantiles(record.setup, record.state, metric)


def ping(service: Service) -> None:
    with service.database.read() as connection:
        connection.exec_driver_sql("SELECT 1")
