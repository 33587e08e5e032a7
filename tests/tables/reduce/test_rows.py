"""Stored rows come back exactly, and large batches take the same arms as small ones."""

import numpy as np
import polars as pl
import pytest

from alphaledger.tables.reduce import rows

COUNT = 2 * rows.MANY_ROWS
RANDOM = np.random.default_rng(0)
PRICES = RANDOM.lognormal(3, 1, COUNT).round(2)
COLUMNS = {
    "flags": RANDOM.integers(0, 2, COUNT),
    "prices": PRICES,
    "losses": -PRICES,
    "one finer value": [*PRICES[:-1], 0.001],
    "one huge value": [*PRICES[:-1], 1e100],
    "one empty cell": [*PRICES[:-1], None],
    "any digits": RANDOM.normal(size=COUNT),
    **{
        f"up to {edge}": [0] * (COUNT - 1) + [edge]
        for edge in (127, 128, -128, -129, 2**15, 2**31 - 1, 2**31)
    },
}


@pytest.mark.parametrize("height", [0, 3, 100, COUNT])
def test_stored_rows_come_back_exactly(height):
    frame = pl.DataFrame({name: pl.Series(list(cells), dtype=pl.Float64) for name, cells in COLUMNS.items()})
    frame = frame.with_columns(variant=pl.lit("a")).tail(height)
    stored = rows.from_blob(rows.to_blob(frame))
    assert stored.schema == frame.schema
    assert stored.rows() == frame.rows()
