"""A table as a person wants to see it before sending it: its columns, and its bad cells by row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from alphaledger.errors import ErrorDetail, Invalid
from alphaledger.tables.body import Body
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import Column, Limits
from alphaledger.tables.read import read_body

MOST_OTHERS = 200
MOST_ERRORS = 20
# A block is checked again from each bad cell on, so it has to be small.
BLOCK_ROWS = 20_000


class _Cells(Reading):
    """Notes where a check stopped, so that the next can go on from there."""

    def bad_cell(self, index: int, column: Column, problem: str) -> Invalid:
        refusal = super().bad_cell(index, replace(column, advice=""), problem)
        self.rows += index + 1
        return refusal


def read_texts(body: Body, columns: Sequence[Column], limits: Limits) -> tuple[pl.DataFrame, bool]:
    """The table as text, and whether its 1.234 has decimals. A column that it lacks is all null."""
    texts = [replace(column, kind="text", optional=True, empty="null") for column in columns]
    reading = Reading(texts, limits, MOST_OTHERS)
    return read_body(body.data, body.media_type, reading, body.gzipped), reading.point


def cell_errors(texts: pl.Series, column: Column, point: bool) -> Iterator[ErrorDetail]:
    """Yield the error of each bad cell, in the order of their rows."""
    reading = _Cells([column], Limits(len(texts)))
    while (start := reading.rows) < len(texts):
        try:
            reading.check({column: texts.slice(start, BLOCK_ROWS)}, padded=False, point=point)
        except Invalid as refusal:
            yield refusal.errors[0]
            if reading.rows == start:
                return
