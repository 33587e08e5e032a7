"""Yes-or-no metrics that are read from an event's name, or from whether a cell is filled."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from alphaledger.errors import Invalid
from alphaledger.standalone import vocabulary
from alphaledger.standalone.survey import NO_VALUE, ColumnProfile, Survey
from alphaledger.tables.cells import as_text
from alphaledger.tables.columns import listed, loose, quoted

ANY_VALUE = "*"


@dataclass(frozen=True)
class Conversion:
    name: str  # Of the metric.
    column: str | None  # None if every row is a conversion.
    value: str = ANY_VALUE

    def values(self, rows: pl.DataFrame) -> pl.Series:
        """Return 1 for each row that is a conversion, and 0 for the others."""
        if self.column is None:
            return pl.ones(rows.height, eager=True).alias(self.name)
        cells = as_text(rows[self.column])
        if self.value == ANY_VALUE:
            converted = ~cells.str.to_lowercase().is_in(NO_VALUE)
        else:
            held = cells.drop_nulls().unique().sort().to_list()
            if not (spellings := [text for text in held if loose(text) == loose(self.value)]):
                raise Invalid(f"{quoted(self.column)} is never {quoted(self.value)}; it has {listed(held)}")
            converted = cells.is_in(spellings)
        return converted.fill_null(False).cast(pl.Float64).alias(self.name)

    def note(self) -> str:
        if self.column is None:
            return f"{quoted(self.name)} is the share of units that have a row."
        condition = "is not empty" if self.value == ANY_VALUE else f"is {quoted(self.value)}"
        return (
            f"{quoted(self.name)} is the share of units with a row where {quoted(self.column)} {condition}."
        )


def parse(survey: Survey, text: str, option: str) -> Conversion | None:
    """Read COLUMN=VALUE, COLUMN=* or a column of times as a conversion, and return None for other metrics."""
    columns = {loose(name): column for name, column in survey.columns.items()}
    if column := columns.get(loose(text)):
        if column.kind == "text":
            raise Invalid(
                f"{option}: column {quoted(column.name)} holds text. Name the value that counts, like"
                f' {option} "COLUMN=VALUE", or count any filled cell with {option} "COLUMN={ANY_VALUE}"'
            )
        return Conversion(column.name, column.name) if column.kind == "time" else None
    name, _, value = (part.strip() for part in text.partition("="))
    if not value:
        return None
    name = survey.column(name, option)
    return Conversion(f"{name}={value}", name, value)


def holds_events(column: ColumnProfile) -> bool:
    """Return whether the column names what happened in each row, such as "view" and "click"."""
    values = column.values or set()
    if column.kind != "text" or not values:
        return False
    if vocabulary.ACTION.any_of(column.name):
        return column.varies or column.has_empty
    return sum(map(vocabulary.is_outcome, values)) > 1 and any(map(vocabulary.TRAFFIC.any_of, values))


def event_names(columns: Sequence[ColumnProfile]) -> list[str]:
    """Return each event that the columns name, as the text that --metric takes for it."""
    return [f"{c.name}={value}" for c in filter(holds_events, columns) for value in sorted(c.values or ())]


def partly_filled_times(columns: Sequence[ColumnProfile]) -> list[str]:
    """Return the columns of times that may be filled only for the units that converted."""
    return [
        column.name
        for column in columns
        if column.kind == "time" and column.has_empty and not vocabulary.EARLIER.any_of(column.name)
    ]
