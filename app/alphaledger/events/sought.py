"""What the metrics in use ask of events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from sqlalchemy import Connection

from alphaledger.analysis.setup import Setup
from alphaledger.schemas.counting import Comparison, CountingFields
from alphaledger.schemas.metric import event_columns
from alphaledger.service import library, records
from alphaledger.store import refreshes
from alphaledger.tables.events import property_key


def fed_experiments(connection: Connection) -> dict[int, Setup]:
    """By number, the running experiments that take exposures."""
    return {number: records.parsed_setup(text) for number, text in refreshes.fed(connection).items()}


def event_names(setup: Setup) -> set[str]:
    return {step.event for column in event_columns(setup.design.metrics).values() for step in column.sought}


def needed_before_exposure(setup: Setup) -> timedelta:
    """The longest span from which it takes a covariate."""
    return max(column.before or timedelta(0) for column in event_columns(setup.design.metrics).values())


def numeric_properties(connection: Connection) -> dict[str, set[str]]:
    """By event, the keys of the properties that are read as numbers."""
    found = defaultdict(set)
    metrics = [metric for setup in fed_experiments(connection).values() for metric in setup.design.metrics]
    metrics += library.metrics(connection)
    for event, name in _numeric(column for metric in metrics for column in metric.event_columns.values()):
        found[event].add(property_key(name))
    return dict(found)


def _numeric(countings: Iterable[CountingFields]) -> Iterator[tuple[str, str]]:
    for counting in countings:
        if counting.event and counting.value and counting.aggregate not in ("count", "count_distinct"):
            yield counting.event, counting.value
        for step in counting.sought:
            for name, condition in step.where.items():
                if isinstance(condition, Comparison) and condition.limits:
                    yield step.event, name
