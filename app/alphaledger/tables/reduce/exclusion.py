"""Apply an experiment's exclusions to the rows of a batch.

The filters mean what they mean in SQL (`alphaledger.warehouse.cells`), and a test holds the two equal.
"""

import operator
import re
from collections.abc import Iterator

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.metrics.counting import Comparison, PropertyTest, Where, alternatives
from alphaledger.schemas.population import Eligibility, filtered_columns
from alphaledger.tables.cells import TRUTHS
from alphaledger.tables.columns import quoted

_COMPARE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
_DIGITS = {"true": "1", "false": "0"}


def without_excluded(frame: pl.DataFrame, rules: Eligibility, unit: str | None) -> pl.DataFrame:
    """Return the rows that no exclusion matches.

    The company's filter matches no row in which all of its columns are empty or missing. So a condition
    such as `not` can't empty an experiment that does not log them.
    """
    if not rules.excludes:
        return frame
    for name in filtered_columns(rules.exclude):
        if name not in frame.columns:
            raise Invalid(
                f'"exclude" reads the column {quoted(name)}, which was not kept.'
                ' Void the batches, change "exclude", and send them again'
            )
    empty = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
    texts = pl.DataFrame(
        {name: frame.get_column(name, default=empty).cast(pl.String) for name in rules.columns}
    )
    excluded = pl.repeat(False, frame.height, eager=True)
    if rules.exclude:
        excluded |= matching(texts, rules.exclude)
    if columns := filtered_columns(rules.exclusions.where):
        is_described = texts.select(pl.any_horizontal(_text(name) != "" for name in columns)).to_series()
        excluded |= is_described & matching(texts, rules.exclusions.where)
    if unit and rules.exclusions.units:
        excluded |= frame[unit].is_in(rules.exclusions.units)
    return frame.filter(~excluded).rechunk()


def matching(texts: pl.DataFrame, where: Where) -> pl.Series:
    """Mark the rows of text cells that match the filter. A cell that it can't read does not match."""
    return texts.select(_passes(where).fill_null(False)).to_series().alias("matches")


def _passes(where: Where) -> pl.Expr:
    tests: list[pl.Expr] = []
    for name, condition in where.items():
        if filters := alternatives(condition):
            tests.append(pl.any_horizontal(_passes(dict(each)) for each in filters))
        else:
            tests += _tests(_text(name), condition)  # type: ignore[arg-type]
    return pl.all_horizontal(tests)


def _text(name: str) -> pl.Expr:
    """Select a column by its exact name, since `pl.col` would read some names as patterns."""
    return pl.col(f"^{pl.escape_regex(name)}$").str.strip_chars(" ").fill_null("")


def _tests(cell: pl.Expr, test: PropertyTest) -> Iterator[pl.Expr]:
    if not isinstance(test, Comparison):
        yield _is_among(cell, test)
        return
    if test.none_of:
        yield ~_is_among(cell, test.none_of)
    if test.contains:
        parts = (cell.str.to_lowercase().str.contains(part.lower(), literal=True) for part in test.contains)
        yield pl.any_horizontal(parts)
    number = cell.str.to_lowercase().replace(_DIGITS).cast(pl.Float64, strict=False)
    for word, limit in test.limits.items():
        yield (number.abs() <= LARGEST_VALUE) & _COMPARE[word](number, limit)


def _is_among(cell: pl.Expr, values: list[str]) -> pl.Expr:
    """Test for membership. The result is null if the values are booleans and the cell is other text."""
    words = {value.lower() for value in values}
    if words - {""} and words - {""} <= _DIGITS.keys():
        digit = cell.str.to_lowercase().str.replace(r"\.0+$", "").replace(TRUTHS)
        return pl.when(digit.is_in(["", "0", "1"])).then(digit.is_in([_DIGITS.get(w, "") for w in words]))
    # A whole number may have been written as 10 or as 10.0.
    wholes = [found[1] for value in values if (found := re.fullmatch(r"(-?[1-9][0-9]*|0)([.]0)?", value))]
    return cell.is_in([*values, *wholes, *(f"{whole}.0" for whole in wholes)])
