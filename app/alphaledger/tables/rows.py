"""Rows of units: which columns a design reads, whether they fit it, and their tally."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.sums import Tally
from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.design import Design, DesignFields
from alphaledger.stats.arrays import Array
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.tables import scaled
from alphaledger.tables.columns import Column, quoted

MISSING_ADVICE = 'fix it, or leave the cell empty and set the metric\'s missing to "zero" or "skip"'
UNIT_ADVICE = 'if rows have no ids, declare "columns": {"unit": null} and "feed": "batches"'
# Metrics are reduced together, up to about what a processor's cache holds.
CELLS_AT_ONCE = 1 << 17
# Fewer rows are compressed sooner than another thread wakes.
MANY_ROWS = 10_000
# So few rows gain no room from compression, which would double the time to write them.
FEW_ROWS = 16
VALUE, DENOMINATOR, COVARIATE, COVARIATE_DENOMINATOR = range(4)


def declared_columns(design: DesignFields) -> list[Column]:
    """The columns to read. One that several metrics share has to suit them all."""
    unit, variant = design.columns.unit, design.columns.variant
    columns = {unit: Column(unit, "text", advice=UNIT_ADVICE)} if unit else {}
    columns[variant] = Column(variant, "text")
    for metric in design.metrics:
        for slot, name in ((slot, name) for slot, name in enumerate(metric.slots) if name):
            column = columns.get(name) or Column(name, "number", empty="null", advice=MISSING_ADVICE)
            if metric.type == "proportion" and name == metric.column:
                column = replace(column, kind="binary")
            columns[name] = column if metric.missing or slot >= COVARIATE else replace(column, empty="error")
    return list(columns.values())


def unknown_variant(setup: Setup, phase: int, variant: str) -> str:
    """Why data for this variant is refused."""
    if variant in setup.design.variants:
        return f"{quoted(variant)} has no weight in phase {phase + 1}"
    return (
        f"{quoted(variant)} is not a variant; the design has {', '.join(map(quoted, setup.design.variants))}"
    )


def with_arms(setup: Setup, frame: pl.DataFrame, phase: int) -> pl.DataFrame:
    """The rows with their variants as an enum, which is quick to group by and to store."""
    labels = frame[setup.design.columns.variant]
    # A variant with no weight in this phase is as wrong as an unknown one.
    live = [name for name, weight in zip(setup.design.variants, setup.weights[phase], strict=True) if weight]
    arms = _as_enum(labels, live)
    if arms.has_nulls():
        row = arms.is_null().arg_true()[0]
        raise Invalid(
            f"row {row + 1}, column {quoted(labels.name)}: {unknown_variant(setup, phase, labels[row])}"
        )
    return frame.clone().replace_column(frame.get_column_index(labels.name), arms).rechunk()


def _as_enum(labels: pl.Series, names: list[str]) -> pl.Series:
    """Null where a label is none of the names."""
    if len(labels) > MANY_ROWS and len(names) <= 4:
        # Comparing each label with a few names takes a third of the time of looking it up.
        matches = [labels == name for name in names]
        if sum(match.sum() for match in matches) == len(labels):
            codes = np.zeros(len(labels), np.uint8)
            for code, match in enumerate(matches[1:], 1):
                codes += match.to_numpy().view(np.uint8) * np.uint8(code)
            return pl.Series(labels.name, codes).cat.to(_enum(*names))
    return labels.cast(_enum(*names), strict=False)


@lru_cache(maxsize=512)
def _enum(*names: str) -> pl.Enum:
    return pl.Enum(names)


def tally_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> Tally:
    """Check the rows that `with_arms` gave against the design, and reduce them."""
    design = setup.design
    arm = frame[design.columns.variant].to_arrow().indices.to_numpy()
    members = {at: (arm == code).nonzero()[0] for code, at in enumerate(setup.weights[phase].nonzero()[0])}
    shape = len(design.variants), len(design.metrics)
    tally = Tally(np.zeros(shape), Moments.empty(shape), blank=np.zeros(shape))
    for group in _alike(design, frame.height):
        metric = design.metrics[group[0]]
        slots = _slots(design, frame, group)
        for index in group:
            cells = frame.get_column(design.metrics[index].column or "")
            if design.metrics[index].missing == "zero" and cells.has_nulls():
                blank = np.bincount(arm, cells.is_null().to_numpy(), len(members))
                tally.blank[list(members), index] = blank
        for variant, rows in members.items():
            tally.units[variant] = len(rows)
            own = [None if values is None else values.take(rows, axis=1) for values in slots]
            value, *others = _whole(own) if metric.missing == "skip" else own
            assert value is not None
            tally.moments[variant, group] = Moments.of(value, *others)
            if metric.type == "quantile":
                tally.histograms.setdefault(group[0], [Histogram()] * shape[0])[variant] = Histogram.of(
                    value[0]
                )
    return tally


def _alike(design: DesignFields, rows: int) -> Iterator[list[int]]:
    """Groups of metrics that fill the same slots from every row. Any other metric stands alone."""
    kinds, most = defaultdict[object, list[int]](list), max(1, CELLS_AT_ONCE // max(1, rows))
    for index, metric in enumerate(design.metrics):
        alone = metric.missing == "skip" or metric.type == "quantile"
        kinds[index if alone else tuple(map(bool, metric.slots))].append(index)
    for kind in kinds.values():
        yield from (kind[start : start + most] for start in range(0, len(kind), most))


def _slots(design: Design, frame: pl.DataFrame, group: list[int]) -> list[Array | None]:
    """Each slot of these metrics, shaped (metric, row). A value or denominator that stays empty is NaN."""
    metrics = [design.metrics[index] for index in group]
    slots = [
        _values(design, frame, group, slot) if name else None for slot, name in enumerate(metrics[0].slots)
    ]
    value, denominator, covariate, weight = slots
    assert value is not None
    if denominator is not None and any(metric.cap is not None for metric in metrics):
        # Capping the value alone would lower the ratio of exactly the heaviest units.
        whole = np.array([frame.get_column(metric.column or "").to_numpy() for metric in metrics])
        denominator = denominator * np.divide(
            value, whole, out=np.ones_like(value), where=(whole > value) & (value > 0)
        )
    if (
        covariate is not None
        and (empty := np.isnan(covariate if weight is None else covariate + weight)).any()
    ):
        # As a ratio over the units that have one, the covariate adjusts those and leaves the others alone.
        covariate, weight = np.where(empty, 0, covariate), np.where(empty, 0, 1 if weight is None else weight)
    return [value, denominator, covariate, weight]


def _values(design: Design, frame: pl.DataFrame, group: list[int], slot: int) -> Array:
    """One slot of these metrics, shaped (metric, row), capped and checked. A cell that stays empty is NaN."""
    metrics = [design.metrics[index] for index in group]
    columns, spans = [], []
    for metric in metrics:
        column = frame.get_column(metric.slots[slot] or "").to_numpy()
        if metric.missing == "zero":
            column = np.nan_to_num(column)
        span = design.ranges(metric)[slot]
        if span and slot == COVARIATE:
            column = np.nan_to_num(column, nan=span[0])
        columns.append(np.minimum(column, metric.cap) if slot == VALUE and metric.cap is not None else column)
        spans.append(span or (-LARGEST_VALUE, LARGEST_VALUE))
    values: Array = np.array(columns) if len(columns) > 1 else columns[0][None]
    low, high = np.array(spans).T[..., None]
    if (outside := (values < low) | (values > high)).any():
        at, row = divmod(int(outside.argmax()), frame.height)
        metric, (least, most) = metrics[at], spans[at]
        raise Invalid(
            f"row {row + 1}, column {quoted(metric.slots[slot] or '')}: {values[at, row]:g} is outside the"
            f" bounds [{least:g}, {most:g}] of metric {quoted(metric.name)}"
        )
    return values


def _whole(slots: list[Array | None]) -> list[Array | None]:
    """Without the rows that have an empty cell."""
    whole = ~np.isnan([values[0] for values in slots if values is not None]).any(axis=0)
    return [None if values is None else values[:, whole] for values in slots]


def to_blob(frame: pl.DataFrame) -> bytes:
    """A compressed Arrow stream."""
    table, buffer = frame.to_arrow(compat_level=pl.CompatLevel.oldest()), io.BytesIO()
    if many := frame.height > MANY_ROWS:
        table = scaled.shrunk(table)
    # Polars has no choice of level. Level 1 packs ids as tightly, in a quarter of the time.
    codec = pa.Codec("zstd", 1) if frame.height > FEW_ROWS else None
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=many)
    with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def from_blob(blob: bytes) -> pl.DataFrame:
    frame = pl.read_ipc_stream(blob)
    return (
        scaled.restored(frame, pa.ipc.open_stream(blob).schema)
        if any(dtype.is_integer() for dtype in frame.dtypes)
        else frame
    )


def stored_rows(units: bytes | None, data: bytes) -> pl.DataFrame:
    """A batch's rows as they were read, from the blob of its ids and that of its other columns."""
    others = from_blob(data).cast({pl.selectors.enum(): pl.String})
    return from_blob(units).hstack(others) if units else others
