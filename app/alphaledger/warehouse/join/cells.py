"""Convert an engine's columns into the ids, times and numbers that the join works on."""

import operator
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import numpy as np
from ibis import Table

from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.design import LONGEST_SEGMENT
from alphaledger.schemas.duration import midnight
from alphaledger.schemas.metrics.counting import Comparison, PropertyTest, alternatives
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.spellings import NOT_AVAILABLE
from alphaledger.warehouse.join.definitions import Relation

# Ibis picks an expression's class from its data type at run time.
Expression = Any

END_OF_DAY = timedelta(seconds=86399)
UNREADABLE = 1e200
"""Stands for a value that is no finite number. Unlike NULL and NaN, no engine's aggregate passes over it."""
_COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_BOOLEANS = {
    word: [digit, *(spelling for spelling in TRUTHS if TRUTHS[spelling] == digit)]
    for word, digit in (("true", "1"), ("false", "0"))
}
# Patterns have no backslash, which engines read differently.
_NUMBER = "^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]{1,3})?$"
_CLOCK = "[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?"
_ISO_TIME = f"^[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}([T ]{_CLOCK} ?(Z|UTC|GMT|[+-][0-9]{{2}}(:?[0-9]{{2}})?)?)?$"


@ibis.udf.scalar.builtin(name="trim")  # type: ignore[untyped-decorator]
def _trim(text: str) -> str:  # type: ignore[empty-body]
    """The engine's own TRIM. Ibis's `strip` spells out control characters, which engines read differently."""


def column(table: Table, name: str | None) -> Expression:
    """Find a column, ignoring case if none matches exactly: Snowflake stores unquoted names in capitals."""
    if str(name).upper() == "_PARTITIONTIME" and name not in table.columns:
        name = "PARTITIONTIME"  # As Ibis calls BigQuery's pseudocolumn.
    found = [name] if name in table.columns else [c for c in table.columns if c.lower() == str(name).lower()]
    if len(found) != 1:
        raise Invalid(f'no column "{name}"; there are: {", ".join(table.columns[:30])}')
    return table[found[0]]


def is_whole(cell: Expression) -> bool:
    kind = cell.type()
    return bool(kind.is_integer() or (kind.is_decimal() and kind.scale == 0))


def text(cell: Expression) -> Expression:
    """Read a cell as text without surrounding spaces, or as null if it is empty."""
    if cell.type().is_floating():
        raise Invalid(
            f'column "{cell.get_name()}" holds floating-point numbers, which don\'t match exactly; '
            "cast it to an integer or to text in a query"
        )
    # `cast` would skip an enum, which Ibis takes for text and TRIM does not.
    return _trim(ops.Cast(cell, to="string").to_expr()).nullif("")


def identifier(cell: Expression) -> Expression:
    return cell if is_whole(cell) else text(cell)


def label(cell: Expression) -> Expression:
    """Read any cell as the name of a segment or cluster. A null becomes the empty string."""
    word = _trim(ops.Cast(cell, to="string").to_expr())
    if cell.type().is_floating() or cell.type().is_decimal():
        word = word.re_replace("[.]0+$", "")
    return word.substr(0, LONGEST_SEGMENT).fill_null("")


def number(cell: Expression) -> Expression:
    """Read a cell as a double. True and false are 1 and 0, `NA` is null, and other text is `UNREADABLE`.

    It is not left to the cast to fail, since ClickHouse and Spark may give NULL, and the value would vanish.
    """
    kind = cell.type()
    if kind.is_string():
        word = text(cell)
        return ibis.cases(
            (word.re_search(_NUMBER), word),
            (word.lower() == "true", "1"),
            (word.lower() == "false", "0"),
            (word != NOT_AVAILABLE, repr(UNREADABLE)),
        ).cast("float64")
    if kind.is_boolean():
        return cell.cast("int32").cast("float64")
    if kind.is_numeric() or kind.is_null():
        # Even a double is cast: on ClickHouse that makes it nullable, so a left join can't fill it with 0.
        return ops.Cast(cell, to="float64").to_expr()
    raise Invalid(f'column "{cell.get_name()}" holds {kind}, not numbers')


def real(value: float) -> Expression:
    """A double constant. Written as a bare number, Spark would read it as a decimal of 38 digits at most."""
    return ibis.literal(repr(float(value))).cast("float64")


def is_finite(value: Expression) -> Expression:
    """Test that a value is within the service's limit. NaN fails, however the engine orders it."""
    return value.abs() <= real(LARGEST_VALUE)


def marked(value: Expression) -> Expression:
    """Replace NaN and infinity with `UNREADABLE`, since a minimum or a maximum would hide a NaN."""
    # On Spark, Ibis's `isnull` is true of NaN too.
    return is_finite(value).fill_null(True).ifelse(value, real(UNREADABLE))


def instant(time: datetime, like: Expression = None) -> Expression:
    """Return a timestamp constant of the same type as `like`, so that comparing them converts no column.

    Ibis's own constants keep only milliseconds on Trino, which would move a cutoff.
    """
    zoned = like is not None and like.type().timezone
    written = f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"
    return ibis.literal(written).cast(dt.Timestamp("UTC" if zoned else None, 6))


def alike(time: Expression, other: Expression) -> Expression:
    """Give `time` a zone if `other` has one. Dropping the other's zone would lose its offset on Snowflake."""
    return time.cast(dt.Timestamp("UTC", 6)) if other.type().timezone and not time.type().timezone else time


def span(length: timedelta) -> Expression:
    """Return an interval in seconds, so that no calendar arithmetic is involved."""
    return ibis.interval(seconds=int(length.total_seconds()))


def shifted(time: Expression, offset: timedelta) -> Expression:
    """Return a time moved by an offset. Not every engine takes a negative interval."""
    if not offset:
        return time
    return time + span(offset) if offset > timedelta(0) else time - span(-offset)


def hour(time: Expression) -> Expression:
    """Whole hours since 1970."""
    return (time.epoch_seconds() / 3600).floor()


def time(cell: Expression, *, day_ends: bool = False) -> Expression:
    """Read a cell as a timestamp, in UTC if it has no zone. Text that is not ISO 8601 becomes null.

    With `day_ends`, a bare date stands for the end of its day. An event on the day of exposure may have
    followed it, and so must not reach a covariate.
    """
    kind = cell.type()
    if kind.is_timestamp():
        return cell.cast(kind.copy(scale=6)) if (kind.scale or 0) > 6 else cell
    day = span(END_OF_DAY)
    if kind.is_date():
        return cell.cast("timestamp") + day if day_ends else cell.cast("timestamp")
    if kind.is_string():
        word = text(cell)
        # Engines would read 01/02/26 as a day of the year 1, and BST as Bangladesh's time or as UTC.
        iso = word.re_search(_ISO_TIME).ifelse(word, ibis.null("string"))
        # This is the spelling that they all take: Trino refuses a T. What has no zone is in UTC anyway.
        plain = iso.re_replace(" ?(Z|UTC|GMT)$", "").replace(" +", "+").replace(" -", "-").replace("T", " ")
        read = plain.cast(dt.Timestamp("UTC", 6))
        return (word.length() == 10).ifelse(read + day, read) if day_ends else read
    raise Invalid(f'column "{cell.get_name()}" holds {kind}, not times; convert it in a query')


def between(table: Table, relation: Relation, since: datetime | None, until: datetime) -> list[Expression]:
    """Return the tests that bound a scan of events. Rows without a time pass, so that they are reported."""
    at = time(column(table, relation.time), day_ends=True)
    inside = at <= instant(until, at)
    tests = [(inside & (at >= instant(since, at)) if since else inside) | at.isnull()]
    if since and (name := relation.partition):
        cell = column(table, name)
        # The day before allows for partitions in local time. A row may be loaded any time after its event.
        day = midnight((since - timedelta(days=1)).astimezone(UTC))
        # An engine skips partitions only if the column is compared as it is.
        loaded = cell if cell.type().is_date() else time(cell)
        bound = ibis.literal(day.date()) if cell.type().is_date() else instant(day, loaded)
        tests.append((loaded >= bound) | loaded.isnull())
    return tests


def matches(table: Table, relation: Relation, *, unreadable_passes: bool = False) -> list[Expression]:
    """Return a test for each condition. A cell that it can't read fails it, unless `unreadable_passes`."""
    return [_passes(table, [condition], unreadable_passes) for condition in relation.conditions]


def _passes(table: Table, conditions: Iterable[tuple[str, Any]], unreadable_passes: bool) -> Expression:
    tests = []
    for name, condition in conditions:
        if filters := alternatives(condition):
            each = (_passes(table, one.items(), unreadable_passes) for one in filters)
            tests.append(reduce(operator.or_, each))
            continue
        cell = column(table, name)
        test = reduce(operator.and_, _tests(cell, condition))
        for unreadable, _ in misreadings(cell, condition):
            test = test | unreadable if unreadable_passes else test & ~unreadable
        tests.append(test)
    return reduce(operator.and_, tests)


def _tests(cell: Expression, test: PropertyTest) -> Iterator[Expression]:
    if not isinstance(test, Comparison):
        yield _is_among(cell, test)
        return
    if test.none_of:
        yield ~_is_among(cell, test.none_of).fill_null(False)
    if test.contains:
        # The engine lowers both sides, since engines and Python disagree about some letters.
        parts = (text(cell).lower().contains(ibis.literal(part).lower()) for part in test.contains)
        yield reduce(operator.or_, parts)
    for word, limit in test.limits.items():
        # In single precision 0.1 is above 0.1, unless the limit is rounded in the same way.
        exact = float(np.float32(limit)) if cell.type().is_float32() and abs(limit) < 1e38 else limit
        yield _COMPARE[word](number(cell), real(exact))


def misreadings(cell: Expression, test: PropertyTest) -> Iterator[tuple[Expression, str]]:
    """Yield each way in which a test may be unable to read a cell, with what the cell should have been."""
    if isinstance(test, Comparison) and test.limits:
        yield incomparable(cell), "a number"
    values = test.none_of if isinstance(test, Comparison) else test
    if _are_booleans(values or []) and not cell.type().is_boolean():
        yield ~_truth(cell).isin(["", *_BOOLEANS["true"], *_BOOLEANS["false"]]), "true or false"


def _are_booleans(values: Iterable[str]) -> bool:
    words = {value.lower() for value in values if value}
    return bool(words) and words <= _BOOLEANS.keys()


def _truth(cell: Expression) -> Expression:
    """Normalize a cell for comparison with `_BOOLEANS`. An export may have written 1 as 1.0."""
    return label(cell).lower().re_replace("[.]0+$", "")


def incomparable(cell: Expression) -> Expression:
    return marked(number(cell)) == real(UNREADABLE)


def _is_among(cell: Expression, values: list[str]) -> Expression:
    """Test whether a cell equals one of the values. The empty string matches an empty cell."""
    typed = cell.type().is_numeric() or cell.type().is_temporal()
    if "" in values:
        empty, others = (cell if typed else text(cell)).isnull(), [value for value in values if value]
        return empty | _is_among(cell, others) if others else empty
    if _are_booleans(values):
        return _truth(cell).isin([spelling for value in values for spelling in _BOOLEANS[value.lower()]])
    if typed:
        return cell.isin([ibis.literal(value).cast(cell.type()) for value in values])
    # JSON has one kind of number, so a 10 that is kept as text may have been written 10.0.
    wholes = [found[1] for value in values if (found := re.fullmatch(r"(-?[1-9][0-9]*|0)([.]0)?", value))]
    return text(cell).isin(sorted({*values, *wholes, *(f"{whole}.0" for whole in wholes)}))
