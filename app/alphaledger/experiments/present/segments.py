"""Results by segment and between treatments, computed on request from the stored totals."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from alphaledger.analysis import pairs, segments
from alphaledger.analysis.totals.groups import WEEK
from alphaledger.context import Service
from alphaledger.errors import Conflict, Invalid
from alphaledger.experiments import records
from alphaledger.experiments.records import StoredExperiment
from alphaledger.people.access import Caller
from alphaledger.schemas.breakdowns import ComparisonFilter, Comparisons, SegmentFilter, Segments
from alphaledger.tables.columns import quoted

Item = TypeVar("Item")


def by_segment(service: Service, caller: Caller, id: str, wanted: SegmentFilter) -> Segments:
    """The family is every segment's result, whichever are asked for."""
    record = _analysed(service, caller, id, wanted)
    found = segments.segments(record.setup, record.state.totals.extended(len(record.setup.phases)))
    return Segments(**{name: _kept(items, wanted) for name, items in found})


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
        "by": [*design.segments, WEEK],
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
