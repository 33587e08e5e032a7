"""Compute the totals of every unit from tables, definitions, a design and a time.

Nothing here speaks to the service or reads a source file, so it runs wherever there is an engine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import ibis.expr.operations as ops
from ibis import Table

from alphaledger.analysis.totals.limits import is_ready, quantile_limits_of
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import Finding, PhaseSummary, Provenance, Restatement
from alphaledger.warehouse.checks.activity import ActivityCheck
from alphaledger.warehouse.checks.eventless import why_eventless
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.checks.ids import near_misses
from alphaledger.warehouse.checks.invalid_values import (
    invalid_values,
    refuse_unreadable_assignments,
    unusable_units,
)
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.aggregation import Aggregation, UnitCounts
from alphaledger.warehouse.join.follow_up import attach, follow_up, is_promising
from alphaledger.warehouse.join.pinning import definition
from alphaledger.warehouse.join.savings import entry_days
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile
from alphaledger.warehouse.join.units import Join, counted

Limits = Mapping[str, dict[str, float]]
"""By metric, then by "cap" or "floor"."""


@dataclass(frozen=True)
class Restated:
    restatement: Restatement
    census: UnitCounts
    eventless: list[str]
    """Columns for which no unit has an event."""
    doubts: dict[str, datetime]
    """By column, the start of a silence that keeps windows open while it may or may not be a weekend."""


def restate(engine: Engine, scope: Scope, checkpoints: Sequence[datetime] = ()) -> Restated:
    """Compute all totals. For each of the `checkpoints`, also count the units exposed before it."""
    restated = restate_join(join := Join(scope, engine), checkpoints)
    if is_promising(scope, restated.restatement):
        attach(restated.restatement, follow_up(join, restated.restatement))
    return restated


def restate_join(join: Join, checkpoints: Sequence[datetime] = ()) -> Restated:
    scope, engine = join.scope, join.engine
    profile = LabelProfile.of(join)
    refuse_unreadable_assignments(join)
    aggregates = Aggregation(join, profile, checkpoints).run()
    loads = ActivityCheck(scope, HourlyCounts(join), aggregates.seen)
    findings: dict[str, list[Finding]] = {}
    strays: dict[str, list[Finding]] = {}
    # A history that is missing, or written under other ids, only saves less.
    outcomes = [name for name, column in scope.columns.items() if not column.before]
    if aggregates.census.counted:
        findings = loads.findings()
        for scan in scope.scans(outcomes) if join.may_misspell else ():
            strays |= near_misses(join.by_id, scan)
    # Ids that don't match look like silence too, and are the better explanation.
    findings |= {name: strays.pop(name) for name in list(strays) if strays[name][0].blocks}
    invalid = {
        name: invalid_values(join.as_written, name, units, aggregates.seen[name])
        for name, units in aggregates.invalid.items()
        if units.total()
    }
    # An uneven loss withholds the values, and explains whatever else was found in them.
    withheld = {name: invalid.pop(name) for name in list(invalid) if invalid[name][0].variant}
    findings |= withheld
    doubts = {name: time for name, time in loads.doubts.items() if not findings.get(name)}
    if doubts:
        scope = replace(scope, doubts=doubts)
        aggregates = Aggregation(replace(join, scope=scope), profile, checkpoints).run()
    census = aggregates.census
    seen = {name: arms for name, arms in aggregates.seen.items() if name not in withheld}
    eventless = [name for name, arms in seen.items() if census.counted and not arms.total()]
    causes = {
        name: why for name in eventless if name in outcomes and (why := why_eventless(join.by_id, name))
    }
    # A limit is permanent, so it is not taken from values that a finding puts in doubt.
    sound = [
        m.name
        for m in scope.design.metrics
        if not any(findings.get(n) or n in causes for n in scope.needs(m))
    ]
    sound_rows = [row for row in aggregates.summaries if row.metric in sound]
    if limits := limits_due(replace(join, scope=scope), sound_rows):
        aggregates = Aggregation(replace(join, scope=with_limits(scope, limits)), profile, checkpoints).run()
    rows, metrics, entered = [], {}, _last_entry(join)
    days = entry_days(replace(join, scope=scope))
    for metric in scope.design.metrics:
        own = [row for row in aggregates.summaries if row.metric == metric.name]
        found = {name: findings.get(name, []) for name in scope.needs(metric)}
        aside = aggregates.set_aside.get(metric.name)
        unusable = unusable_units(metric.name, aside, scope.design.variants) if aside else []
        if withheld.keys() & found or any(finding.variant for finding in unusable):
            own = [_without_values(row) for row in own if not row.segment]
        elif unknown := [name for name in scope.with_steps(metric.slots[:2]) if name in causes]:
            own = [_without_values(row) for row in own if not row.segment]
            # Until a window has closed, a rare event may simply be still to come.
            if any(not row.open for row in own):
                found |= {
                    name: [f for f in found[name] if f.check == "unmatched_ids"] or [causes[name]]
                    for name in unknown
                }
        found = {
            name: invalid.get(name, []) + others + strays.get(name, []) for name, others in found.items()
        }
        rows += own
        metrics[metric.name] = Provenance(
            definition=definition(metric, scope, engine),
            covers=scope.cutoff(metric),
            through=_through(scope, metric, entered),
            limits=limits.get(metric.name, {}),
            entry_days=days.get(metric.name),
            findings=[finding for column in (unusable, *found.values()) for finding in column][:100],
        )
    restatement = Restatement(
        as_of=scope.now,
        rows=rows,
        metrics=metrics,
        mixed=census.mixed,
        left_out=census.left_out,
        omitted=census.omitted,
        eligibility=scope.eligibility.digest,
    )
    return Restated(restatement, census, eventless, doubts)


def limits_due(join: Join, summaries: Sequence[PhaseSummary]) -> Limits:
    """Compute the quantile limits that now have enough values, as counted in the uncapped `summaries`."""
    found = {}
    for metric in (metric for metric in join.scope.design.metrics if metric.unpinned):
        closed = [row for row in summaries if row.metric == metric.name and not (row.open or row.segment)]
        # A limit must not come from one arm alone, while the other's rows are still to come.
        arms = {row.variant for row in closed if row.n}
        if len(arms) > 1 and is_ready(metric, sum(row.n for row in closed)):
            found[metric.name] = quantile_limits(join, metric)
    return {name: limits for name, limits in found.items() if limits}


def with_limits(scope: Scope, limits: Limits) -> Scope:
    metrics = [metric.pinned(limits.get(metric.name, {})) for metric in scope.design.metrics]
    return replace(scope, design=scope.design.model_copy(update={"metrics": metrics}))


def closed_values(join: Join, metric: Metric) -> Table:
    """Select the `value` of each unit whose window has closed."""
    assert metric.column
    units = counted(join.units([metric.column]))
    if cutoff := join.scope.cutoff(metric):
        units = units.filter(units["first"] < cells.instant(cutoff, units["first"]))
    value = units[join.field(metric.column)]
    table = units.select(value=value.fill_null(0) if metric.missing == "zero" else value)
    return table.filter(table.value.notnull())


def quantile_limits(join: Join, metric: Metric) -> dict[str, float]:
    table = closed_values(join, metric)
    [ends] = join.engine.rows(table.aggregate(lowest=table.value.min(), highest=table.value.max()))

    def quantile(q: float, without: float | None) -> float:
        value = (table if without is None else table.filter(table.value != cells.real(without))).value
        # Any limit is valid, as long as it is the same in every arm and stays.
        found = (
            value.quantile(q) if join.engine.backend.has_operation(ops.Quantile) else value.approx_quantile(q)
        )
        return float(join.engine.rows(found.name("value").as_table())[0]["value"])

    return quantile_limits_of(metric, ends["lowest"], ends["highest"], quantile)


def _last_entry(join: Join) -> datetime | None:
    """Find the end of the hour in which the last unit entered, for a plan that ends at a number of units."""
    if not (join.scope.design.max_units and join.scope.assignments.time):
        return None
    hours = HourlyCounts(join).exposures(1)["hour"]
    return datetime.fromtimestamp(3600 * (hours.max() + 1), UTC) if len(hours) else None


def _through(scope: Scope, metric: Metric, last_entry: datetime | None) -> datetime | None:
    """Give the time after which no unit enters and no window grows, or None if there is none yet."""
    columns = {name: scope.columns[name] for name in scope.with_steps(metric.slots[:2])}
    is_bounded = all(c.window or c.before or scope.counts_until(name) for name, c in columns.items())
    if not scope.assignments.time or (scope.design.feeding.restates and not is_bounded):
        return None
    longest = max((column.final_after or timedelta(0) for column in columns.values()), default=timedelta(0))
    return scope.eligibility.ends or (last_entry and last_entry + longest)


def _without_values(row: PhaseSummary) -> PhaseSummary:
    """Keep a summary's count of units but drop its values. Zeros in every arm would clear a guardrail."""
    return PhaseSummary(
        **row.model_dump(include={"phase", "variant", "metric", "units", "open", "cluster"}), n=0
    )
