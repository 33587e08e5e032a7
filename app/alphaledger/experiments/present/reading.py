"""Read experiments through the presenter. Unless one is on hold, its polls and gates compute nothing."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from pydantic_core import from_json, to_json

from alphaledger.analysis import interactions, lasting, pairs, segments
from alphaledger.analysis.outlook import allocation as outlook_allocation
from alphaledger.analysis.totals.groups import WEEK
from alphaledger.analysis.view import EXTERNAL, brief, due
from alphaledger.audit import store as audit_store
from alphaledger.context import Service
from alphaledger.db.queries import Texts
from alphaledger.errors import Conflict, Invalid
from alphaledger.experiments import change_log, records
from alphaledger.experiments.present import presenter
from alphaledger.experiments.records import StoredExperiment
from alphaledger.experiments.store import badges, looks
from alphaledger.ingest import store as batch_store
from alphaledger.ingest.store import BatchRow
from alphaledger.ledgers.service import load_ledger
from alphaledger.people.access import Caller
from alphaledger.people.store import GatesRow, ViewRow
from alphaledger.reporting.headline import badge_names, badge_totals
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.breakdowns import (
    Allocation,
    ComparisonFilter,
    Comparisons,
    Interactions,
    Quantiles,
    SegmentFilter,
    Segments,
)
from alphaledger.schemas.data import Batch
from alphaledger.schemas.experiment import Experiment, Gate
from alphaledger.schemas.filters import ExperimentFilter, HistoryFilter
from alphaledger.schemas.headline import BadgeCounts
from alphaledger.tables.columns import quoted

Item = TypeVar("Item")
HISTORY_POINTS = 500
LATEST_WINS = 10


def view(service: Service, secret: str, id: str, known_etag: str) -> tuple[str, str]:
    """Return the view's JSON and its ETag. Stored JSON is not read if the caller has that ETag."""
    row = records.part_by_token(service, secret, "read", id, ViewRow, known_etag)
    if not presenter.hold_of(service.settings, row.freshness):
        return row.view, row.etag
    shown = _presented(service, id)
    text = shown.model_dump_json()
    return text, records.etag(text, shown)


def _presented(service: Service, id: str) -> Experiment:
    with service.database.read() as connection:
        return presenter.read(connection, service.settings, id)


def gate(service: Service, secret: str, id: str, variant: str | None) -> Gate:
    row = records.part_by_token(service, secret, "gate", id, GatesRow)
    if presenter.hold_of(service.settings, row.freshness):
        gates = _presented(service, id).gates
    else:
        gates = records.GATES.validate_json(row.gates)
    if row.ledger is None:
        raise Conflict(f'"{id}" is a rehearsal: it drew no level from a ledger, so it has no gate')
    if not gates:
        raise Conflict(f'the ledger "{row.ledger}" controls fcr, which protects intervals, not launches')
    if len(gates) == 1 and (variant is None or EXTERNAL in gates):
        return next(iter(gates.values()))
    if variant not in gates:
        names = ", ".join(f'"{name}"' for name in gates)
        raise Invalid(f"say with `?variant=` which treatment to launch: one of {names}")
    return gates[variant]


def listing(service: Service, caller: Caller, wanted: ExperimentFilter) -> Texts:
    settings = service.settings
    with service.database.snapshot() as connection:
        held = presenter.current_holds(connection, settings, caller.ledgers)
        matches = {}
        if wanted.badge or wanted.due is not None:
            matches = {id: _matches(presenter.read(connection, settings, id), wanted) for id in held}
        texts, cursor = badges.listing(connection, wanted, caller, matches)
        page = list(texts)
        for at, text in enumerate(page):
            if (id := _id_of(text)) in held:
                shown = presenter.read(connection, settings, id)
                page[at] = (brief(shown) if wanted.brief else shown).model_dump_json()
    return page, cursor


def _matches(shown: Experiment, wanted: ExperimentFilter) -> bool:
    has_badge = not wanted.badge or any(name in wanted.badge for name in badge_names(shown))
    return has_badge and wanted.due in (None, due(shown))


def _id_of(text: str) -> str:
    """Read the id from the start of a view's JSON, without parsing the rest. Ids need no escaping."""
    start = len('{"id":"')
    return text[start : text.index('"', start)]


def history(service: Service, caller: Caller, id: str, wanted: HistoryFilter) -> Texts:
    with service.database.read() as connection:
        head = records.head(connection, caller, id).row
        summaries, cursor = looks.evenly_spaced(connection, head.number, HISTORY_POINTS, wanted)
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
        rows, cursor = batch_store.listing(connection, records.head(connection, caller, id).number, paging)
        senders = audit_store.senders(connection, change_log.subject(id), [row.number for row in rows])
    items = [
        Batch.model_validate(
            {**row._asdict(), "batch": row.number, "status": _status(row), **senders.get(row.number, {})}
        )
        for row in rows
    ]
    return Page[Batch](items=items, next=cursor)


def _status(batch: BatchRow) -> str:
    return "voided" if batch.voided else "counted" if batch.joined else "open"


def allocation(service: Service, caller: Caller, id: str) -> Allocation:
    """Propose weights. During a hold no treatment is named the best, since that amounts to a pass."""
    with service.database.snapshot() as connection:
        record = records.load(connection, caller, id)
        hold = presenter.current_hold(connection, service.settings, id)
    if record.row.status == "draft":
        raise records.not_started(id)
    proposal = outlook_allocation.allocation(record.setup, record.state, presenter.present(record.view, hold))
    if hold and proposal.best != proposal.variants[0]:
        proposal.best = None
    return proposal


def quantiles(service: Service, caller: Caller, id: str, metric: str | None) -> Quantiles:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
    return outlook_allocation.quantiles(record.setup, record.state, metric)


def badge_counts(service: Service, caller: Caller, ledger: str | None) -> BadgeCounts:
    only = caller.ledgers
    if ledger is not None:
        only = frozenset([ledger] if caller.reaches(ledger) else [])
    with service.database.snapshot() as connection:
        counts = badges.counts(connection, only)
        if held := presenter.current_holds(connection, service.settings, only):
            counts -= badges.counts(connection, only, held)
            counts.update(tuple(badge_names(presenter.read(connection, service.settings, id))) for id in held)
    return badge_totals(counts)


def latest_wins(service: Service, caller: Caller, ledger: str) -> Sequence[str]:
    caller.reach(ledger)
    with service.database.read() as connection:
        load_ledger(connection, ledger)
        return badges.latest_wins(connection, ledger, LATEST_WINS)


def by_segment(service: Service, caller: Caller, id: str, wanted: SegmentFilter) -> Segments:
    """Give the results by segment. The multiplicity correction covers all of them, whatever the filter."""
    record = _analysed(service, caller, id, wanted)
    found = segments.segments(record.setup, record.state.totals.extended(len(record.setup.phases)))
    return Segments(**{name: _kept(items, wanted) for name, items in found})


def with_other_experiments(service: Service, caller: Caller, id: str) -> Interactions:
    """Give the interactions with the experiments that the caller may read."""
    record = _analysed(service, caller, id, SegmentFilter())
    setup, totals = record.setup, record.state.totals
    return Interactions(
        items=[each for each in interactions.interactions(setup, totals) if caller.reaches(each.ledger)],
        checked=setup.design.feeding.joins and any(lasting.follow_ups(setup, totals)),
    )


def between_treatments(service: Service, caller: Caller, id: str, wanted: ComparisonFilter) -> Comparisons:
    record = _analysed(service, caller, id, wanted)
    totals = record.state.totals.extended(len(record.setup.phases))
    return Comparisons(items=pairs.between_treatments(record.setup, totals, wanted))


def _analysed(
    service: Service, caller: Caller, id: str, wanted: SegmentFilter | ComparisonFilter
) -> StoredExperiment:
    with service.database.read() as connection:
        record = records.load(connection, caller, id)
    design = record.setup.design
    if not design.feeding.analysed:
        raise Conflict("an external experiment has no data here")
    treatments, metrics = design.variants[1:], [metric.name for metric in design.metrics]
    choices = {
        "by": [*design.segments, WEEK, lasting.DAYS],
        "metric": metrics,
        "variant": treatments,
        "against": treatments,
    }
    for field, names in wanted:
        if unknown := [name for name in names if name not in choices[field]]:
            raise Invalid(
                f"{quoted(unknown[0])} is not one of {', '.join(map(quoted, choices[field]))}", field=field
            )
    return record


def _kept(items: Sequence[Item], wanted: Iterable[tuple[str, list[str]]]) -> list[Item]:
    filters = [(field, names) for field, names in wanted if names]
    return [
        item for item in items if all(getattr(item, field, names[0]) in names for field, names in filters)
    ]
