"""Read a metric's columns as numbers, and apply its `missing`, `cap` and `floor`.

A metric has four slots: its value, its denominator, its covariate and the covariate's denominator.
"""

import numpy as np
import polars as pl

from alphaledger.errors import Invalid
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.design import Design
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.arrays import Array
from alphaledger.tables.columns import quoted

VALUE, DENOMINATOR, COVARIATE, COVARIATE_DENOMINATOR = range(4)
Slots = list[Array | None]


def slots_of(design: Design, frame: pl.DataFrame, metrics: list[Metric]) -> Slots:
    """Give each slot as an array of (metric, row), with NaN if empty. The metrics fill the same slots."""
    value, denominator, covariate, weight = (
        _values(design, frame, metrics, slot) if name else None for slot, name in enumerate(metrics[0].slots)
    )
    assert value is not None
    if denominator is not None and any(metric.limits != (None, None) for metric in metrics):
        # Capping the value alone would lower the ratio of exactly the heaviest units.
        whole = np.array([frame.get_column(metric.column or "").to_numpy() for metric in metrics])
        shrinks = (np.abs(whole) > np.abs(value)) & (np.sign(whole) == np.sign(value))
        denominator = denominator * np.divide(value, whole, out=np.ones_like(value), where=shrinks)
    if covariate is None:
        return [value, denominator, None, weight]
    if (empty := np.isnan(covariate if weight is None else covariate + weight)).any():
        # As a ratio over the units that have one, the covariate adjusts those and leaves the others alone.
        covariate, weight = np.where(empty, 0, covariate), np.where(empty, 0, 1 if weight is None else weight)
    return [value, denominator, covariate, weight]


def uncapped(frame: pl.DataFrame, metric: Metric, slot: int = VALUE) -> Array:
    column = frame.get_column(metric.slots[slot] or "").to_numpy()
    return np.nan_to_num(column) if metric.missing == "zero" else column


def _values(design: Design, frame: pl.DataFrame, metrics: list[Metric], slot: int) -> Array:
    columns, spans = [], []
    for metric in metrics:
        column, span = uncapped(frame, metric, slot), design.ranges(metric)[slot]
        if span and slot == COVARIATE:
            column = np.nan_to_num(column, nan=span[0])
        columns.append(
            np.clip(column, *metric.limits) if slot == VALUE and metric.limits != (None, None) else column
        )
        spans.append(span or (-LARGEST_VALUE, LARGEST_VALUE))
    values: Array = np.array(columns) if len(columns) > 1 else columns[0][None]
    limits = np.array(spans)
    if (outside := (values < limits[:, :1]) | (values > limits[:, 1:])).any():
        at, row = divmod(int(outside.argmax()), frame.height)
        metric, (least, most) = metrics[at], spans[at]
        raise Invalid(
            f"{values[at, row]:g} is outside the bounds [{least:g}, {most:g}]"
            f" of metric {quoted(metric.name)}",
            field=metric.slots[slot],
            row=row + 1,
        )
    return values
