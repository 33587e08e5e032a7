"""How a metric's column reads single events: which of them count, with what value, and which are invalid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import and_

import ibis
from ibis import Table

from alphaledger.schemas.formats import SYMBOLS
from alphaledger.schemas.metrics.counting import CURRENCY, property_tests
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.definitions import BoundColumn, Relation

LARGEST_EVENT = 1e30
"""No real event has so large a value, and no unit's sum of such values passes the service's own limit."""
CHECK_DIGITS = 4
"""An invalid event is described by the number of the check that it fails, followed by the cell's text."""


@dataclass(frozen=True)
class CellCheck:
    name: str
    """The table's column."""
    fails: Expression
    expected: str
    """What its cells should hold, as a message says it."""


def filter_checks(table: Table, relation: Relation) -> Iterator[CellCheck]:
    """Yield a check for each cell that a filter reads as a number or a boolean."""
    for name, test in property_tests(relation.conditions):
        for fails, expected in cells.misreadings(cells.column(table, name), test):
            yield CellCheck(name, fails, expected)


def cell_checks(table: Table, column: BoundColumn) -> list[CellCheck]:
    """Return the checks that an event must pass before the column can use it."""
    checks = list(filter_checks(table, column))
    if column.value and column.reads_numbers:
        size = cells.number(cells.column(table, column.value)).abs()
        fails = ~(size < cells.real(LARGEST_EVENT)).fill_null(True)
        checks.append(CellCheck(column.value, fails, "a number, of at most 30 digits"))
    if column.currency:
        name, code = column.currency
        is_present = name != CURRENCY or CURRENCY in map(str.lower, table.columns)
        if is_present and (cell := cells.column(table, name)).type().is_string():
            foreign = cells.text(cell).upper().notin([code, SYMBOLS.get(code, code)])
            checks.append(CellCheck(name, foreign, f'{code}, the currency in its "format"'))
    return checks


def event_fields(table: Table, column: BoundColumn, field: str) -> dict[str, Expression]:
    """Return the fields that a column needs of an event: `field` (its value, null if invalid),
    `<field>_where`, `<field>_key` (for `once_per`) and `<field>_invalid` (null if valid).
    """
    fields, checks = {}, cell_checks(table, column)
    if checks:
        fields[f"{field}_invalid"] = ibis.cases(
            *(
                (check.fails, f"{number:0{CHECK_DIGITS}}" + cells.label(cells.column(table, check.name)))
                for number, check in enumerate(checks)
            )
        )
    if column.value:
        value = _operand(cells.column(table, column.value), column)
        failed = [(check.fails, ibis.null(value.type())) for check in checks]
        fields[field] = ibis.cases(*failed, else_=value) if failed else value
    if column.conditions:
        fields[f"{field}_where"] = reduce(and_, cells.matches(table, column, unreadable_passes=True))
    if column.once_per:
        fields[f"{field}_key"] = cells.text(cells.column(table, column.once_per))
    return fields


def validity(events: Table, field: str) -> list[Expression]:
    """Return the test that sets a column's invalid events aside, if it can have any."""
    return [events[f"{field}_invalid"].isnull()] if f"{field}_invalid" in events.columns else []


def _operand(cell: Expression, column: BoundColumn) -> Expression:
    kind = cell.type()
    if not column.reads_numbers:
        return cells.text(cell) if kind.is_string() else cell
    # Decimals add up exactly. Integers could overflow, and single-precision sums lose digits.
    return cell if kind.is_decimal() and column.aggregate == "sum" else cells.number(cell)


def without_repeats(pairs: Table, column: BoundColumn, field: str) -> Table:
    """Make `<field>_where` false for all but a unit's earliest event with each value of `once_per`.

    The first may lie before the window, as when an order precedes the exposure and its page is reloaded
    afterwards. The search goes back by the column's own `reach`, so that other columns don't affect it.
    """
    time, first = cells.alike(pairs.time, pairs["first"]), cells.alike(pairs["first"], pairs.time)
    key, kept = pairs[f"{field}_key"], [pairs[f"{field}_where"]] if column.conditions else []
    values = [pairs[field]] if column.value else []
    competes = [*kept, time >= cells.shifted(first, -column.reach), *(value.notnull() for value in values)]
    pairs = pairs.mutate(**{f"{field}_key": reduce(and_, competes).ifelse(key, ibis.null("string"))})
    key, order = pairs[f"{field}_key"], [pairs.time, *([pairs[field]] if column.value else [])]
    is_first = key.isnull() | (ibis.row_number().over(group_by=[pairs.unit, key], order_by=order) == 0)
    return pairs.mutate(**{f"{field}_where": pairs[f"{field}_where"] & is_first if kept else is_first})


def in_window(pairs: Table, column: BoundColumn, field: str) -> Expression:
    """Whether an event counts for a column. A window holds its start and not its end."""
    time, first = cells.alike(pairs.time, pairs["first"]), cells.alike(pairs["first"], pairs.time)
    opens, closes = column.offsets
    tests = [time >= cells.shifted(first, opens)]
    if closes is not None:
        tests.append(time < cells.shifted(first, closes))
    if f"{field}_where" in pairs.columns:
        tests.append(pairs[f"{field}_where"])
    return reduce(and_, tests)


def aggregated(value: Expression, inside: Expression, column: BoundColumn) -> Expression:
    """Aggregate a unit's events. The result is null where no event counts."""
    match column.aggregate:
        case "count":
            return value.count(where=inside).nullif(0)
        case "count_distinct":
            return value.nunique(where=inside).nullif(0)
        case "any" if not column.value:
            return value.count(where=inside).nullif(0).sign()
        case "any":
            largest = value.abs().max(where=inside)
            return (largest > 0).ifelse(cells.real(1), largest)
    return getattr(value, str(column.aggregate))(where=inside)
