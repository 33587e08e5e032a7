"""Bind each column of a design to the table that holds its data."""

import re
from collections.abc import Iterator
from typing import Any

from alphaledger.errors import Invalid
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.duration import written
from alphaledger.schemas.formats import currency_code
from alphaledger.schemas.metrics.counting import CURRENCY, EMPTY_WITHOUT_EVENTS, EventColumn, Step, renamed
from alphaledger.schemas.metrics.metric import event_columns
from alphaledger.warehouse.join.definitions import (
    OTHER_EVENTS,
    BoundColumn,
    ColumnDefinition,
    Definitions,
    EventTable,
    Relation,
)

_COUNTING_FIELDS = "aggregate", "window", "delay", "before"
_RELATION_FIELDS = set(Relation.model_fields)


def measured(design: DesignFields) -> list[str]:
    """The columns that hold metrics' numbers."""
    return list(dict.fromkeys(name for metric in design.metrics for name in metric.slots if name))


def label_columns(design: DesignFields) -> list[str]:
    """The columns of pre-exposure attributes, which may hold any text: segments, cluster and covariates."""
    listed = (name for metric in design.metrics for name in metric.regressors)
    return list(dict.fromkeys(filter(None, [*design.segments, design.columns.cluster, *listed])))


def bound(definitions: Definitions, design: DesignFields) -> dict[str, BoundColumn]:
    """Bind the design's columns, and the earlier funnel steps and subtracted columns that they need."""
    defined = event_columns(design.metrics)
    columns: dict[str, BoundColumn] = {}
    names = dict.fromkeys([*measured(design), *label_columns(design)])
    for name in names:
        stated = definitions.metrics.get(name, ColumnDefinition())
        if name in defined and (stated.has_events or (definitions.events and not stated.value)):
            for part in filter(None, [defined[name].minus, name]):
                columns |= dict(_from_events(definitions, part, defined[part]))
        else:
            columns[name] = BoundColumn(**dict(stated))
    if taken := [step for column in columns.values() for step in column.after if step in names]:
        raise Invalid(f"the design's column \"{taken[0]}\" has the name of a funnel's step; rename it")
    for metric in design.metrics:
        if metric.column and (code := currency_code(metric.format)):
            for name in filter(None, [metric.column, columns[metric.column].minus]):
                columns[name] = _in_currency(definitions, columns[name], code)
    return columns


def _in_currency(definitions: Definitions, column: BoundColumn, code: str) -> BoundColumn:
    """Require the events of an amount to be in this currency, unless it is converted, like `total_eur`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column.value or "")
    if column.aggregate not in ("sum", *EMPTY_WITHOUT_EVENTS) or code in map(str.upper, words):
        return column
    place = _event_table(definitions, Step(event=column.event)) if column.event else None
    name = place.properties.get(CURRENCY, CURRENCY) if place else CURRENCY
    return column.model_copy(update={"currency": (name, code)})


def missing_event_table(definitions: Definitions, design: DesignFields) -> str | None:
    """Explain why a column of the design has no table of events, or return None if all have one."""
    defined = event_columns(design.metrics)
    for name in dict.fromkeys([*measured(design), *defined]):
        stated = definitions.metrics.get(name, ColumnDefinition())
        if not (stated.has_events or stated.value):
            if name not in defined:
                return f'"{name}" is not defined by events, and is not under "metrics"'
            for step in defined[name].event_steps:
                if not _event_table(definitions, step):
                    return _no_table(name, step)
    return None


def step_names(name: str, column: EventColumn) -> list[str]:
    """Name a funnel's earlier steps. They are columns too, so that each one's table gets every check."""
    return [f"{name}_step_{number}" for number in range(1, len(column.event_steps))]


def _event_table(definitions: Definitions, step: Step) -> EventTable | None:
    return definitions.events.get(step.event) or definitions.events.get(OTHER_EVENTS)


def _no_table(name: str, step: Step) -> str:
    return f'"{name}" needs the event "{step.event}", which has no table under "events"'


def _from_events(
    definitions: Definitions, name: str, defined: EventColumn
) -> Iterator[tuple[str, BoundColumn]]:
    """Bind a column that the design defines. The source may only add its table and what is trusted."""
    stated, steps = definitions.metrics.get(name, ColumnDefinition()), defined.event_steps
    _refuse_contradiction(name, stated, defined)
    names = [*step_names(name, defined), name]
    for position, step in enumerate(steps):
        place = (
            EventTable(**stated.model_dump(include=_RELATION_FIELDS))
            if stated.has_events
            else _event_table(definitions, step)
        )
        if not place:
            raise Invalid(_no_table(name, step))
        own = definitions.metrics.get(names[position], ColumnDefinition())
        fields: dict[str, Any] = place.model_dump(include=_RELATION_FIELDS) | {
            "value": stated.value or (defined.value and place.properties.get(defined.value, defined.value)),
            "trusted": [*place.trusted, *stated.trusted, *own.trusted],
            "also": renamed(step.where, place.properties)
            + ([(place.event, [step.event])] if place.event else []),
            "event": step.event,
            "once_per": defined.once_per and place.properties.get(defined.once_per, defined.once_per),
            "at_least": defined.at_least,
            "minus": defined.minus,
            "after": names[:-1] if names[position] == name else [],
        }
        yield (
            names[position],
            BoundColumn(**fields, **{field: getattr(defined, field) for field in _COUNTING_FIELDS}),
        )


def _refuse_contradiction(name: str, stated: ColumnDefinition, defined: EventColumn) -> None:
    if stated.has_events and defined.steps:
        raise Invalid(f'metrics.{name}: it is a funnel, so give the table of each step under "events"')
    if stated.value and not defined.value:
        raise Invalid(f'metrics.{name}.value: the design\'s definition has no "value"; leave it out')
    for field in _COUNTING_FIELDS:
        ours, theirs = getattr(stated, field), getattr(defined, field)
        if ours and ours != theirs:
            said = "none" if not theirs else theirs if field == "aggregate" else written(theirs)
            raise Invalid(f"metrics.{name}.{field}: the design's definition has {said}; make the two agree")
