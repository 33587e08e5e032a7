"""Reduce rows by segment or by cluster, and encode a list of covariates as columns of numbers."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from alphaledger.analysis.totals.groups import EMPTY, OTHER, Groups
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.design import LONGEST_SEGMENT
from alphaledger.stats.arrays import Array, Mask
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import MOST_COLUMNS
from alphaledger.tables.cells import as_text
from alphaledger.tables.reduce.values import Slots
from alphaledger.tables.spellings import BadCell, numbers, without_na

Codes = NDArray[np.intp]


def coded(cells: pl.Series, most: int | None) -> tuple[list[str], Codes]:
    """Give a column's distinct values and each row's index. All but the `most` common become `OTHER`."""
    if isinstance(cells.dtype, pl.Enum):
        values = [*cells.dtype.categories.to_list(), EMPTY]
        places = cells.to_physical().fill_null(len(values) - 1).to_numpy()
        counts = np.bincount(places, minlength=len(values))
    else:
        encoded = (
            as_text(cells).fill_null(EMPTY).to_arrow(compat_level=pl.CompatLevel.oldest()).dictionary_encode()
        )
        places = encoded.indices.to_numpy()
        counts, values = np.bincount(places), encoded.dictionary
    kept = np.flatnonzero(counts)
    if most is not None and len(kept) > most:
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
    names = [str(values[at])[:LONGEST_SEGMENT] for at in kept.tolist()]
    others = [OTHER] if counts[kept].sum() < len(cells) else []
    distinct = {name: at for at, name in enumerate(sorted({*names, *others}))}
    renumbered = np.full(len(counts), distinct.get(OTHER, 0), dtype=np.intp)
    renumbered[kept] = [distinct[name] for name in names]
    return list(distinct), renumbered[places]


@dataclass(frozen=True)
class Grouping:
    """Rows grouped by one column and by variant. Their statistics are added one metric at a time."""

    cell: Codes
    groups: Groups

    @classmethod
    def of(cls, cells: pl.Series, variant: Codes, shape: tuple[int, int], most: int | None) -> Self:
        values, codes = coded(cells, most)
        groups = Groups.empty([(cells.name, value) for value in values], *shape)
        cell = codes * shape[0] + variant
        groups.units[...] = np.bincount(cell, minlength=len(values) * shape[0]).reshape(-1, shape[0], 1)
        return cls(cell, groups)

    def add(self, metric: int, slots: Slots, kept: Mask | None, quantile: bool) -> None:
        """Add one metric's statistics, from the rows in `slots` that are `kept`."""
        cell, (keys, variants) = self.cell, self.groups.units.shape[:2]
        if kept is not None:
            cell, slots = cell[kept], [None if values is None else values[kept] for values in slots]
        found = Moments.grouped(cell, keys * variants, slots)
        self.groups.moments[:, :, metric] = found[np.arange(keys * variants).reshape(keys, variants)]
        if quantile and slots[0] is not None:
            parts = np.split(slots[0][np.argsort(cell, kind="stable")], np.cumsum(found.n[:-1]).astype(int))
            for key in range(keys):
                own = parts[key * variants : (key + 1) * variants]
                self.groups.histograms.setdefault(key, {})[metric] = list(map(Histogram.of, own))


def covariate_columns(frame: pl.DataFrame, names: list[str]) -> dict[str, Array]:
    """Encode covariates: a number stays a number, and any other value, even empty, gets an indicator.

    That is decided cell by cell, so every batch is read alike whatever else it holds.
    """
    columns, indicators = dict[str, Array](), dict[str, Mask]()
    for name in names:
        cells = frame.get_column(name)
        values = cells if cells.dtype.is_float() else _numbers(cells.cast(pl.String))
        is_number = (values.abs() <= LARGEST_VALUE).fill_null(False).to_numpy()
        if is_number.any():
            columns[name] = np.where(is_number, values.to_numpy(), 0.0)
        if not is_number.all():
            levels, codes = coded(cells.filter(~is_number), MOST_COLUMNS // len(names))
            places = np.full(len(cells), -1)
            places[~is_number] = codes
            indicators |= {f"{name}={level}": places == at for at, level in enumerate(levels)}
    return columns | {name: rows.astype(float) for name, rows in indicators.items()}


def _numbers(cells: pl.Series) -> pl.Series:
    cells = without_na(cells)
    plain = cells.cast(pl.Float64, strict=False)
    if plain.null_count() > cells.null_count() and cells.head(100).str.contains(r"^[-+\d., ]+$").all():
        with suppress(BadCell):  # Such as decimal commas.
            return numbers(cells, set(), point=False)
    return plain
