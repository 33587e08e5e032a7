"""Check rows of units against a design, reduce them to statistics, and pack them for storage."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import polars as pl
import pyarrow as pa

from alphaledger.analysis.setup import Setup
from alphaledger.analysis.totals.groups import MOST_CLUSTERS, TOO_MANY_CLUSTERS, Groups
from alphaledger.analysis.totals.running import max_segment_values
from alphaledger.analysis.totals.sums import ABSENT, Details, PhaseStats
from alphaledger.errors import Invalid
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.population import filtered_columns
from alphaledger.stats.histogram import Histogram
from alphaledger.stats.moments import Moments
from alphaledger.stats.regression import Regressors
from alphaledger.tables.columns import Column, nearest, quoted
from alphaledger.tables.reduce.breakdowns import Codes, Grouping, covariate_columns
from alphaledger.tables.reduce.values import COVARIATE, Slots, slots_of

MISSING_ADVICE = 'fix it, or leave the cell empty and set the metric\'s missing to "zero" or "skip"'
UNIT_ADVICE = 'if rows have no ids, declare "columns": {"unit": null} and "feed": "batches"'
# Metrics are reduced together, up to about what a processor's cache holds.
CELLS_AT_ONCE = 1 << 17
# Below this many rows, threads and enums cost more than they save.
MANY_ROWS = 10_000
# So few rows gain no room from compression, which would double the time to write them.
FEW_ROWS = 16
_NO_ROWS = np.empty(0, np.intp)


def declared_columns(design: DesignFields, optional: Sequence[str] = ()) -> list[Column]:
    """List the columns to read. The `optional` ones are those of the company's exclusions.

    A column that several metrics share has to suit them all.
    """
    unit, variant = design.columns.unit, design.columns.variant
    columns = {unit: Column(unit, "text", advice=UNIT_ADVICE)} if unit else {}
    columns[variant] = Column(variant, "text")
    for metric in design.metrics:
        for slot, name in ((slot, name) for slot, name in enumerate(metric.slots) if name):
            column = columns.get(name) or Column(name, "number", empty="null", advice=MISSING_ADVICE)
            is_binary = metric.type == "proportion" and name == metric.column
            empty = column.empty if metric.missing or slot >= COVARIATE else "error"
            columns[name] = Column(name, "binary" if is_binary else column.kind, False, empty, column.advice)
    for name in *design.segments, *(name for metric in design.metrics for name in metric.regressors):
        columns.setdefault(name, Column(name, "text", empty="null"))
    if cluster := design.columns.cluster:
        columns[cluster] = Column(cluster, "text")
    for name in filtered_columns(design.exclude or {}):
        columns.setdefault(name, Column(name, "text", empty="null"))
    for name in optional:
        columns.setdefault(name, Column(name, "text", optional=True, empty="null"))
    return list(columns.values())


def unknown_variant(setup: Setup, phase: int, variant: str) -> str:
    """Explain why data for this variant is refused."""
    if variant in setup.design.variants:
        return f"{quoted(variant)} has no weight in phase {phase + 1}"
    if near := nearest(variant, setup.design.variants):
        return f"{quoted(variant)} is not a variant; the design spells it {quoted(near)}"
    return (
        f"{quoted(variant)} is not a variant; the design has {', '.join(map(quoted, setup.design.variants))}"
    )


def with_arms(setup: Setup, frame: pl.DataFrame, phase: int) -> pl.DataFrame:
    """Check the variants, and cast them and small segments to enums, which are quick to group and store."""
    labels = frame[setup.design.columns.variant]
    # A variant with no weight in this phase is as wrong as an unknown one.
    live = [name for name, weight in zip(setup.design.variants, setup.weights[phase], strict=True) if weight]
    arms = labels.cast(_enum(*live), strict=False)
    if arms.has_nulls():
        row = arms.is_null().arg_true()[0]
        raise Invalid(unknown_variant(setup, phase, labels[row]), field=labels.name, row=row + 1)
    frame = frame.clone().replace_column(frame.get_column_index(labels.name), arms)
    for name in setup.design.segments if frame.height > MANY_ROWS else []:
        cells = frame.get_column(name, default=None)
        if cells is not None and cells.dtype == pl.String and cells.head(1000).n_unique() < 100:
            values = pl.Enum(cells.unique().drop_nulls().sort())
            frame.replace_column(frame.get_column_index(name), cells.cast(values))
    return frame.rechunk()


@lru_cache(maxsize=512)
def _enum(*names: str) -> pl.Enum:
    return pl.Enum(names)


def has_columns_for(frame: pl.DataFrame, metric: Metric) -> bool:
    """Say whether these rows have every column that the metric reads."""
    numbers = (frame.get_column(name, default=None) for name in metric.slots if name)
    return all(cells is not None and cells.dtype not in (pl.String, pl.Enum) for cells in numbers) and all(
        name in frame.columns for name in metric.regressors
    )


def check_stored(frame: pl.DataFrame, metrics: list[Metric]) -> None:
    """Refuse stored rows that these new metrics would have refused when they arrived."""
    for metric in filter(lambda metric: has_columns_for(frame, metric), metrics):
        for name in filter(None, metric.slots[:COVARIATE]):
            if frame[name].has_nulls() and not metric.missing:
                raise Invalid(
                    f"column {quoted(name)} has empty cells;"
                    f' give {quoted(metric.name)} a "missing" of "zero" or "skip"'
                )
        values = frame[metric.column or ""].drop_nulls()
        if metric.type == "proportion" and not ((values == 0) | (values == 1)).all():
            raise Invalid(
                f"column {quoted(values.name)} is not all 0 or 1, so {quoted(metric.name)} is no proportion"
            )


def reduce_rows(setup: Setup, frame: pl.DataFrame, phase: int) -> PhaseStats:
    """Check the rows that `with_arms` gave against the design, and reduce them."""
    design, cluster, live = setup.design, setup.design.columns.cluster, setup.weights[phase].nonzero()[0]
    arm = frame[design.columns.variant].to_arrow().indices.to_numpy()
    members = {at: (arm == code).nonzero()[0] for code, at in enumerate(live)}
    shape = len(design.variants), len(design.metrics)
    stats = PhaseStats(np.zeros(shape), Moments.empty(shape), blank=np.zeros(shape))
    stats.units[live] = [[len(rows)] for rows in members.values()]
    held = list(range(shape[1]))
    if setup.layouts:  # Rows that were stored before a metric was added may lack its columns.
        held = [at for at in held if has_columns_for(frame, design.metrics[at])]
        stats.units[:, np.isin(range(shape[1]), held, invert=True)] = ABSENT
    # Rows that were stored before a segment was declared lack its column.
    by = [cluster] if cluster else [name for name in design.segments if name in frame.columns]
    if cluster and frame[cluster].n_unique() > MOST_CLUSTERS:
        raise Invalid(TOO_MANY_CLUSTERS)
    most = None if cluster else max_segment_values(setup)
    groupings = [Grouping.of(frame[name], live[arm], shape, most) for name in by]
    for group in _alike(design, held, frame.height):
        metrics = [design.metrics[index] for index in group]
        slots, kept, own_rows = slots_of(design, frame, metrics), None, members
        if metrics[0].missing == "skip":
            kept = np.isnan([values[0] for values in slots if values is not None]).sum(axis=0) == 0
            own_rows = {variant: rows[kept[rows]] for variant, rows in members.items()}
        for variant, rows in own_rows.items():
            value, *others = (None if values is None else values.take(rows, axis=1) for values in slots)
            assert value is not None
            stats.moments[variant, group] = Moments.of(value, *others)
        for at, (index, metric) in enumerate(zip(group, metrics, strict=True)):
            if metric.missing == "zero" and (cells := frame.get_column(metric.column or "")).has_nulls():
                stats.blank[live, index] = np.bincount(arm, cells.is_null().to_numpy(), len(live))
            if groupings or metric.regressors or metric.type == "quantile":
                own = [None if values is None else values[at] for values in slots]
                arms = [own_rows.get(variant, _NO_ROWS) for variant in range(shape[0])]
                _add_details(stats.details, frame, index, metric, own, arms)
                for grouping in groupings:
                    grouping.add(index, own, kept, metric.type == "quantile")
    if not groupings:
        return stats
    groups = Groups.together([grouping.groups for grouping in groupings])
    if cluster:
        return replace(stats, details=replace(stats.details, clusters=groups))
    return replace(stats, details=replace(stats.details, segments=groups))


def _add_details(
    details: Details, frame: pl.DataFrame, index: int, metric: Metric, slots: Slots, arms: list[Codes]
) -> None:
    value, denominator = slots[:2]
    assert value is not None
    if metric.type == "quantile":
        details.histograms[index] = [Histogram.of(value[rows]) for rows in arms]
    if metric.regressors:
        columns = covariate_columns(frame, metric.regressors)
        table = np.array(
            [value, np.ones_like(value) if denominator is None else denominator, *columns.values()]
        )
        details.regressors[index] = Regressors.of(list(columns), [table.take(rows, axis=1) for rows in arms])


def _alike(design: DesignFields, among: list[int], rows: int) -> Iterator[list[int]]:
    """Group the metrics that can be reduced together. One that skips rows has a group of its own."""
    kinds, most = defaultdict[object, list[int]](list), max(1, CELLS_AT_ONCE // max(1, rows))
    for index in among:
        metric = design.metrics[index]
        alone = metric.missing == "skip"
        kinds[index if alone else tuple(map(bool, metric.slots))].append(index)
    for kind in kinds.values():
        yield from (kind[start : start + most] for start in range(0, len(kind), most))


def to_blob(frame: pl.DataFrame) -> bytes:
    """Write the rows as an Arrow stream, which is compressed unless they are very few."""
    if frame.height <= FEW_ROWS:
        return frame.write_ipc_stream(None, compat_level=pl.CompatLevel.oldest()).getvalue()
    table, buffer = frame.to_arrow(compat_level=pl.CompatLevel.oldest()), io.BytesIO()
    # Polars has no choice of level. Level 1 packs ids as tightly, in a quarter of the time.
    options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=frame.height > MANY_ROWS)
    with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def from_blob(blob: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(blob)
