"""Turn JSON rows into columns. A key that any row has is a column, which is empty in the other rows."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import IO, Any

import numpy as np
import polars as pl

from alphaledger.tables.cells import ByColumn, Reading
from alphaledger.tables.columns import Column, locate, loose, require
from alphaledger.tables.formats import text
from alphaledger.tables.formats.json_rows import Piece, array_pieces, line_pieces

Rows = list[dict[str, Any]]


def read_array(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    return _frames(array_pieces(source, reading), reading)


def read_lines(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    return _frames(line_pieces(source, reading), reading)


def _frames(pieces: Iterator[Piece], reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield a frame for each block of text, so that one cell can settle the whole block's decimal mark."""
    pending: list[tuple[int, ByColumn]] = []
    found: set[Column] = set()
    keys: dict[str, None] = {}
    size = rows = 0
    for piece in chain(pieces, [None]):
        if piece and piece.rows:
            reading.admit(rows=reading.rows + rows + len(piece.rows))
            if reading.others:
                reading.meet(dict.fromkeys(chain.from_iterable(piece.rows)))
            reading.reserve(len(piece.rows) * len(reading.columns))
            pending.append((len(piece.rows), _columns(piece.rows, rows, reading)))
            found.update(pending[-1][1])
            if not reading.rows and len(found) < len(reading.columns):
                keys.update(dict.fromkeys(chain.from_iterable(piece.rows)))
            size, rows = size + piece.size, rows + len(piece.rows)
        if pending and (piece is None or size >= text.BLOCK):
            if not found or any(column not in found and not column.optional for column in reading.columns):
                require(list(keys), reading.columns)
            yield reading.check({column: _joined(pending, column) for column in found})
            pending, size, rows = [], 0, 0


def _columns(rows: Rows, before: int, reading: Reading) -> ByColumn:
    """Extract the columns that these rows have. `before` counts the earlier rows of their block."""
    first, cells = list(rows[0]), {}
    places = locate(first, reading.columns)
    every_key = cache(lambda: _by_loose_name(set().union(*rows)))
    for column in reading.columns:
        try:
            values = list(map(itemgetter(first[places[column]]), rows))
        except KeyError:
            alike = every_key().get(loose(column.name), [])
            if not (spellings := [key for key in alike if column in locate([key], reading.columns)]):
                continue
            values = _sparse(rows, spellings, column, reading)
        cells[column] = _series(values, column, before, reading)
    return cells


def _by_loose_name(keys: set[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for key in keys:
        spellings.setdefault(loose(key), []).append(key)
    return spellings


def _sparse(rows: Rows, spellings: list[str], column: Column, reading: Reading) -> list[Any]:
    """Extract a column that some rows leave out, or spell in another way."""
    if len(spellings) == 1:
        return [row.get(spellings[0]) for row in rows]

    @cache
    def key_among(keys: tuple[str, ...]) -> Any:
        place = locate(keys, reading.columns).get(column)
        return None if place is None else keys[place]

    return [row.get(key_among(tuple(row))) for row in rows]


def _series(values: list[Any], column: Column, before: int, reading: Reading) -> pl.Series:
    with suppress(TypeError, OverflowError):
        return pl.Series(values, dtype=pl.Float64 if column.kind in ("number", "binary") else pl.String)
    for index, value in enumerate(values):
        if isinstance(value, dict | list) and not reading.unchecked:
            raise reading.bad_cell(
                before + index, column, "the cell holds a list or an object, not one value"
            )
    return pl.Series(list(map(spelled, values)), dtype=pl.String)


def spelled(value: str | float | None) -> str | None:
    """Return a JSON value as the text that a CSV file would hold."""
    if value is None or type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and not np.isnan(value):
        return np.format_float_positional(value, trim="-")
    return json.dumps(value)


def _joined(pending: list[tuple[int, ByColumn]], column: Column) -> pl.Series:
    parts = [cells[column] if column in cells else pl.Series().clear(rows) for rows, cells in pending]
    if len(parts) == 1:
        return parts[0]
    if column.kind in ("text", "time") or any(part.dtype == pl.String for part in parts):
        return pl.concat([part if part.dtype == pl.String else _as_text(part) for part in parts])
    return pl.concat([part.cast(pl.Float64) for part in parts])


def _as_text(numbers: pl.Series) -> pl.Series:
    return numbers.cast(pl.String).str.strip_suffix(".0")
