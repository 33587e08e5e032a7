"""Caps and floors at a quantile, taken in the engine from the closed windows of all arms together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import ibis.expr.operations as ops

from alphaledger.analysis.limits import is_ready, taken
from alphaledger.schemas.metric import Metric
from alphaledger.schemas.restatement import PhaseSummary
from alphaledger.warehouse import cells
from alphaledger.warehouse.scope import Scope
from alphaledger.warehouse.units import Join, counted

Limits = Mapping[str, dict[str, float]]
"""By metric, then by "cap" or "floor"."""


def limits_due(join: Join, summaries: Sequence[PhaseSummary]) -> Limits:
    """Compute the quantile limits that now have enough values, as counted in the uncapped `summaries`."""
    found = {}
    for metric in (metric for metric in join.scope.design.metrics if metric.unpinned):
        closed = [row for row in summaries if row.metric == metric.name and not (row.open or row.segment)]
        # A limit must not come from one arm alone, while the other's rows are still to come.
        arms = {row.variant for row in closed if row.n}
        if len(arms) > 1 and is_ready(metric, sum(row.n for row in closed)):
            found[metric.name] = _quantile_limits(join, metric)
    return {name: limits for name, limits in found.items() if limits}


def with_limits(scope: Scope, limits: Limits) -> Scope:
    metrics = [metric.pinned(limits.get(metric.name, {})) for metric in scope.design.metrics]
    return replace(scope, design=scope.design.model_copy(update={"metrics": metrics}))


def _quantile_limits(join: Join, metric: Metric) -> dict[str, float]:
    assert metric.column
    units = counted(join.units([metric.column]))
    if cutoff := join.scope.cutoff(metric):
        units = units.filter(units["first"] < cells.instant(cutoff, units["first"]))
    value = units[join.field(metric.column)]
    table = units.select(value=value.fill_null(0) if metric.missing == "zero" else value)
    table = table.filter(table.value.notnull())
    [ends] = join.engine.rows(table.aggregate(lowest=table.value.min(), highest=table.value.max()))

    def quantile(q: float, without: float | None) -> float:
        value = (table if without is None else table.filter(table.value != cells.real(without))).value
        # Any limit is valid, as long as it is the same in every arm and stays.
        found = (
            value.quantile(q) if join.engine.backend.has_operation(ops.Quantile) else value.approx_quantile(q)
        )
        return float(join.engine.rows(found.name("value").as_table())[0]["value"])

    return taken(metric, ends["lowest"], ends["highest"], quantile)
