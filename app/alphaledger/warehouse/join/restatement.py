"""Compute the totals of every unit from tables, definitions, a design and a time.

Nothing here speaks to the service or reads a source file, so it runs wherever there is an engine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import ibis.expr.operations as ops

from alphaledger.analysis.totals.limits import is_ready, quantile_limits_of
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import Finding, PhaseSummary, Provenance, Restatement
from alphaledger.warehouse.checks.activity import HISTORY, ActivityCheck
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.checks.ids import near_misses
from alphaledger.warehouse.checks.invalid_values import invalid_values, refuse_unreadable_assignments
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.aggregation import Aggregation, UnitCounts
from alphaledger.warehouse.join.pinning import definition
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile
from alphaledger.warehouse.join.units import Join, counted, same_id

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
    return restate_join(Join(scope, engine), checkpoints)


def restate_join(join: Join, checkpoints: Sequence[datetime] = ()) -> Restated:
    scope, engine = join.scope, join.engine
    profile = LabelProfile.of(join)
    refuse_unreadable_assignments(join)
    aggregates = Aggregation(join, profile, checkpoints).run()
    loads = ActivityCheck(scope, HourlyCounts(join), aggregates.seen)
    findings = {}
    if aggregates.census.counted:
        findings = loads.findings()
        # Ids that don't match look like silence too, and are the better explanation.
        for scan in scope.scans(scope.columns) if join.may_misspell else ():
            findings |= near_misses(join.by_id, scan)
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
    causes = {name: cause for name in eventless if (cause := _why_eventless(join.by_id, name))}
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
    for metric in scope.design.metrics:
        own = [row for row in aggregates.summaries if row.metric == metric.name]
        found = {name: findings.get(name, []) for name in scope.needs(metric)}
        if withheld.keys() & found:
            own = [_without_values(row) for row in own if not row.segment]
        elif unknown := [name for name in scope.with_steps(metric.slots[:2]) if name in causes]:
            own = [_without_values(row) for row in own if not row.segment]
            # Until a window has closed, a rare event may simply be still to come.
            if any(not row.open for row in own):
                found |= {
                    name: [f for f in found[name] if f.check == "unmatched_ids"] or [causes[name]]
                    for name in unknown
                }
        found = {name: invalid.get(name, []) + others for name, others in found.items()}
        rows += own
        metrics[metric.name] = Provenance(
            definition=definition(metric, scope, engine),
            covers=scope.cutoff(metric),
            through=_through(scope, metric, entered),
            limits=limits.get(metric.name, {}),
            findings=[finding for column in found.values() for finding in column][:100],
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


def queries(engine: Engine, scope: Scope) -> list[str]:
    """The SQL that computes the summaries."""
    join = Join(scope, engine)
    return [engine.sql(query) for query in Aggregation(join, LabelProfile.of(join)).queries()]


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


def _why_eventless(join: Join, name: str) -> Finding | None:
    """Explain why no unit has an event, or return None if logging works and the zeros are real."""
    column, engine = join.scope.columns[name], join.engine
    if set(join.scope.design.variants) <= set(column.trusted):
        return None
    advice = f"If there really are none, list every variant under {join.scope.trusted_at(name)}"
    events, units, field = join.events({name: column}), join.exposures().select("unit"), join.field(name)
    tests = [events[f"{field}_where"]] if column.conditions else []
    tests += [events[field].notnull()] if column.value else []
    if not engine.rows(events.filter(events.owner.notnull(), *tests).select("owner").limit(1)):
        kind = f'an event "{column.event}" that counts' if column.event else "an event"
        place = "its name in GET /events," if join.scope.design.feeding.joins else "its table"
        detail = f'"{name}" has never had {kind}, so it has no value. Check {place} and "where". {advice}'
        return Finding(check="stale_source", detail=detail)
    if not engine.rows(events.join(units, same_id(events.owner, units.unit)).select("owner").limit(1)):
        detail = (
            f'No id in "{column.unit}" (such as {engine.example(events.owner)}) is an assigned unit\'s '
            f'(such as {engine.example(units.unit)}), so "{name}" has no value. Check that they are the '
            f"same ids. {advice}"
        )
        return Finding(check="unmatched_ids", detail=detail)
    assert join.began
    since = join.began - timedelta(hours=HISTORY)
    if not engine.rows(join.events({name: column}, since).select("owner").limit(1)):
        detail = f'The table of "{name}" has no row since {since:%Y-%m-%d}. Load the missing events. {advice}'
        return Finding(check="stale_source", detail=detail)
    return None
