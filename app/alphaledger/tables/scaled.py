"""Columns of floats stored as small integers, which compress tighter and several times faster.

Most metrics are counts or have a few decimals. A column is only changed if it comes back exactly.
"""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

_SAMPLE = 256
_SCALES = 10.0 ** np.arange(5)
_KEY = b"scale"


def shrunk(table: Any) -> Any:
    """An Arrow table with such columns multiplied by a power of ten, which their metadata gives."""
    for place, cells in enumerate(table.columns):
        if cells.type != pa.float64() or cells.null_count:
            continue
        values = cells.to_numpy()
        sample = values[:: 1 + len(values) // _SAMPLE, None]
        fits = (np.rint(sample * _SCALES) / _SCALES == sample).all(axis=0)
        if not fits.any():
            continue
        scale = float(_SCALES[fits.argmax()])
        scaled = values * scale
        np.rint(scaled, out=scaled)
        if (largest := max(-scaled.min(), scaled.max())) >= 2**31:
            continue
        integers = pa.array(scaled.astype(np.min_scalar_type(-int(largest) - 1)))
        scaled /= scale
        if (scaled == values).all():
            field = pa.field(table.field(place).name, integers.type, metadata={_KEY: str(scale)})
            table = table.set_column(place, field, integers)
    return table


def restored(frame: pl.DataFrame, schema: Any) -> pl.DataFrame:
    """The floats that `shrunk` was given."""
    for place, field in enumerate(schema):
        if scale := (field.metadata or {}).get(_KEY):
            # In NumPy, as it was checked: another way to divide could change the last digit.
            values = frame.to_series(place).to_numpy().astype(np.float64) / float(scale)
            frame.replace_column(place, pl.Series(field.name, values))
    return frame
