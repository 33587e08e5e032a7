"""A design's metrics as a warehouse source would place them, and where the mirror has each table."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import timedelta

from alphaledger.refresher.mirror import Extract, Properties
from alphaledger.schemas.counting import CURRENCY
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.metric import event_columns
from alphaledger.warehouse.definitions import Assignments, ColumnDefinition, Definitions, EventTable
from alphaledger.warehouse.scope import Kind, Scope

EXPOSURES, EVENT = "exposures", "event "
"""What tables are called in a definition. That is pinned, so they must not change."""


@dataclass(frozen=True)
class Source:
    """A table of events."""

    name: str  # In queries.
    extract: Extract
    columns: list[str]  # What queries call the extract's properties.

    @property
    def as_text(self) -> "Source":
        """The same table, with no property converted to a number."""
        properties: Properties = tuple((name, "text") for name, _ in self.extract.properties)
        return replace(self, extract=Extract(self.extract.event, properties))


def definitions(design: DesignFields) -> Definitions:
    """With a table for each event."""
    columns = event_columns(design.metrics)
    steps = [step for column in columns.values() for step in column.sought]
    used = {name for column in columns.values() for name in column.properties}
    # SQL takes names that differ only in case for the same, and an event's own `time` is not its time.
    renamed, taken = {}, {"unit", "time"}
    # The currency comes last, since the others' positions are pinned.
    for position, name in enumerate([*sorted(used), *({CURRENCY} - used)]):
        renamed[name] = f"{name} (property {position})" if name.lower() in taken else name
        taken.add(name.lower())
    trusted = defaultdict[str, list[str]](list)
    for metric in design.metrics:
        for name in metric.event_columns:
            trusted[name] += (design.trusted or {}).get(metric.name, [])
    return Definitions(
        assignments=Assignments(table=EXPOSURES, unit="unit", variant="variant", time="time"),
        events={
            step.event: EventTable(table=EVENT + step.event, unit="unit", time="time", properties=renamed)
            for step in steps
        },
        metrics={name: ColumnDefinition(trusted=entries) for name, entries in trusted.items()},
        lateness=design.lateness or timedelta(0),
    )


def sources(placed: Definitions, scope: Scope) -> dict[str, Source]:
    """By their names in the definitions."""
    found = {}
    for position, scan in enumerate(scope.scans(scope.columns)):
        column = next(iter(scan.values()))
        assert column.event
        original = {new: name for name, new in placed.events[column.event].properties.items()}
        kinds = _properties(scope.kinds(column), "unit", "time")
        extract = Extract(column.event, tuple((original[name], kind) for name, kind in kinds))
        found[str(column.table)] = Source(f"event_{position}", extract, [name for name, _ in kinds])
    return found


def exposure_properties(scope: Scope) -> Properties:
    return _properties(scope.kinds(scope.assignments), "unit", "variant", "time")


def _properties(kinds: dict[str, Kind], *fixed: str) -> Properties:
    """Leave out the fixed columns. In the mirror, a property that was never sent is empty text."""
    return tuple(
        (name, "text" if kinds[name] == "optional" else kinds[name])
        for name in sorted(kinds.keys() - {*fixed})
    )
