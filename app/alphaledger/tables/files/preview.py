"""Preview a table before it is sent: its columns, and its bad cells by row."""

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


def read_texts(body: Body, columns: Sequence[Column], limits: Limits) -> tuple[pl.DataFrame, bool]:
    """Return the table as text, and whether 1.234 has a decimal point. A missing column is all null."""
    texts = [replace(column, kind="text", optional=True, empty="null") for column in columns]
    reading = Reading(texts, limits, MOST_OTHERS)
    return read_body(body.data, body.media_type, reading, body.gzipped), reading.point


def cell_errors(texts: pl.Series, column: Column, point: bool) -> Iterator[ErrorDetail]:
    """Yield errors of bad cells in row order, resuming the check after each one."""
    column = replace(column, advice="")
    reading = Reading([column], Limits(len(texts)))
    while reading.rows < len(texts):
        try:
            reading.check({column: texts.slice(reading.rows, BLOCK_ROWS)}, padded=False, point=point)
        except Invalid as refusal:
            yield refusal.errors[0]
            reading.rows = refusal.row or len(texts)
