"""Compute the primaries' effects by days since exposure, and in the arms of other experiments.

These queries read more than a look needs, so they run only when a pass is in sight or somebody asks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import combinations_with_replacement, product

import ibis
import numpy as np
from ibis import Table

from alphaledger.analysis.lasting import PERIODS
from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.follow_up import Effect, FollowUp, Overlap, Period
from alphaledger.schemas.metrics.counting import EMPTY_WITHOUT_EVENTS
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.restatement import Restatement
from alphaledger.stats.arrays import Array, divide
from alphaledger.stats.comparison import MIN_UNITS, compare, phase_weights
from alphaledger.stats.moments import Moments
from alphaledger.stats.paired import paired_means
from alphaledger.warehouse.engine import Row
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.definitions import BoundColumn
from alphaledger.warehouse.join.moments import Measure
from alphaledger.warehouse.join.savings import closed_moments
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join, counted

Span = tuple[int, int]
Slots = Mapping[int, Expression]
"""A unit's values, by their slot in `Moments`."""

DAY = timedelta(days=1)
PROMISING_Z = 1.0
"""No ledger passes a primary with a smaller z."""
LEAST_RECURRENCE = 0.25
"""An event is taken to happen once, as a sign-up does, if it comes in two periods less often than this share
of what independence gives. Its later lift then falls only because fewer units are left to convert."""
MOST_OVERLAPS = 1000


@dataclass(frozen=True)
class Neighbour:
    """Another experiment, which may have run on the same units."""

    id: str
    ledger: str | None
    variants: tuple[str, ...]
    shipped: str | None
    ended: datetime | None


def followed(scope: Scope) -> list[Metric]:
    """List the primaries that can be followed up. Units in clusters are not independent."""
    if scope.design.columns.cluster or not scope.assignments.time:
        return []
    return [metric for metric in scope.design.metrics if metric.role == "primary" and not metric.quantile]


def is_promising(scope: Scope, restatement: Restatement) -> bool:
    """Say whether these totals could give a primary a pass."""
    treatments = range(1, len(scope.design.variants))
    for metric in followed(scope):
        if metric.regressors:
            return True
        by_variant = closed_moments(scope, metric, restatement.rows)
        if any(metric.sign * compare(by_variant[[0, arm]]).z()[0] > PROMISING_Z for arm in treatments):
            return True
    return False


def follow_up(
    join: Join, restatement: Restatement, neighbours: Sequence[Neighbour] = (), exposures: Table | None = None
) -> dict[str, FollowUp]:
    """Follow up each primary. `exposures` has the `unit`, `variant` and `time` of the neighbours' first
    exposures, and each `neighbour`'s position.
    """
    metrics, found = followed(join.scope), {}
    for metric in metrics:
        limits = restatement.metrics[metric.name].limits
        metric = metric.pinned({str(name): value for name, value in limits.items()})
        overlaps = list(_overlaps(join, metric, neighbours, exposures)) if neighbours else []
        overlaps.sort(key=lambda each: -sum(each.alone.units + each.together.units))
        found[metric.name] = FollowUp(list(_periods(join, metric)), overlaps[: MOST_OVERLAPS // len(metrics)])
    return found


def attach(restatement: Restatement, follow_ups: Mapping[str, FollowUp]) -> None:
    for name, found in follow_ups.items():
        restatement.metrics[name].follow_up = found


def _seen_until(scope: Scope, metric: Metric) -> datetime:
    """Give the time up to which the arms differ. Once the last window has closed, the winner may launch."""
    ends = scope.eligibility.ends
    return min(scope.horizon, ends + (metric.window or timedelta(0))) if ends else scope.horizon


def _spans(join: Join, metric: Metric) -> list[Span]:
    """List the periods that some unit has been through, if there are any to compare."""
    columns = [join.scope.columns[name] for name in metric.slots[:2] if name]
    if not all(each.has_events and each.aggregate not in EMPTY_WITHOUT_EVENTS for each in columns):
        return []
    until = _seen_until(join.scope, metric)
    spans = [span for span in PERIODS if join.began and join.began + span[1] * DAY <= until]
    return spans if len(spans) > 1 else []


def _early(span: Span) -> Span:
    return 0, span[1] - span[0]


def _named(name: str | None, span: Span) -> str | None:
    return name and f"{name}, days {span[0]} to {span[1]}"


def _in_span(column: BoundColumn, span: Span) -> BoundColumn:
    """Count a column's events over another span. A funnel or an `at_least` becomes "any such event"."""
    timing = {
        "delay": span[0] * DAY,
        "window": (span[1] - span[0]) * DAY,
        "minus": _named(column.minus, span),
    }
    return column.model_copy(update=timing | {"after": [], "at_least": column.at_least and 1})


def period_query(join: Join, metric: Metric) -> Table | None:
    """Build the query of sums by phase, arm and `age`, the number of periods that a unit has been through."""
    if not (spans := _spans(join, metric)):
        return None
    scope, every = join.scope, list(dict.fromkeys([*spans, *map(_early, spans)]))
    names = [each for name in metric.slots[:2] if name for each in (name, scope.columns[name].minus) if each]
    more = {str(_named(n, span)): _in_span(scope.columns[n], span) for n, span in product(names, every)}
    join = replace(join, scope=replace(scope, columns=scope.columns | more))
    units, until = counted(join.units(list(more))), _seen_until(scope, metric)
    first = units["first"]
    ages = [(first <= cells.instant(until - end * DAY, first), age) for age, (_, end) in enumerate(spans, 1)]
    values: dict[str, Expression] = {}
    for span in every:
        columns = {"column": _named(metric.column, span), "denominator": _named(metric.denominator, span)}
        values |= _values(join, metric.model_copy(update=columns), units, f"days_{span[0]}_{span[1]}")
    table = units.select("phase", "arm", age=ibis.cases(*ages[::-1], else_=0), **values)
    sums: dict[str, Expression] = {}
    for age, span in enumerate(spans, 1):
        late, early = (_slots(table, "days_{}_{}".format(*each)) for each in (span, _early(span)))
        sums |= _sums(f"period_{age}", late | {2 + slot: value for slot, value in early.items()})
    return table.group_by("phase", "arm", "age").aggregate(**sums)


def _periods(join: Join, metric: Metric) -> Iterator[Period]:
    query, variants = period_query(join, metric), join.scope.design.variants
    rows = [] if query is None else join.engine.rows(query)
    for age, span in enumerate(_spans(join, metric), 1):
        by_variant = _moments(join.scope, f"period_{age}", (row for row in rows if row["age"] >= age))
        for arm, variant in enumerate(variants[1:], 1):
            arms = by_variant[[0, arm]]
            late, early, correlations = _effects(arms)
            if late:
                is_compared = span[0] > 0 and _recurs(arms)
                yield Period(variant, *span, late, early if is_compared else None, correlations)


def _recurs(arms: Moments) -> bool:
    independent = (arms.n * arms.mean[..., 0] * arms.mean[..., 2]).sum()
    return bool(independent + arms.comoment[..., 0, 2].sum() >= LEAST_RECURRENCE * independent)


def _overlaps(
    join: Join, metric: Metric, neighbours: Sequence[Neighbour], others: Table
) -> Iterator[Overlap]:
    scope = join.scope
    units = counted(join.units([name for name in metric.slots[:2] if name]))
    if cutoff := scope.cutoff(metric):
        units = units.filter(units["first"] < cells.instant(cutoff, units["first"]))
    units = units.select("unit", "first", "phase", "arm", **_values(join, metric, units, "value"))
    both = units.join(others, "unit").select(*units.columns, "neighbour", "variant", "time")
    # The other experiment has to have been running at some time in the unit's window.
    if metric.window:
        both = both.filter(both.time < cells.shifted(both["first"], metric.window))
    for at, each in enumerate(neighbours):
        if each.ended:
            both = both.filter(
                (both.neighbour != at) | (both["first"] < cells.instant(each.ended, both.time))
            )
    query = both.group_by("neighbour", "variant", "phase", "arm", other_first=both.time <= both["first"])
    groups: dict[tuple[int, bool, str], list[Row]] = defaultdict(list)
    for row in join.engine.rows(query.aggregate(**_sums("value", _slots(both, "value")))):
        groups[row["neighbour"], bool(row["other_first"]), row["variant"]].append(row)
    for (at, other_first, other_variant), rows in sorted(groups.items()):
        other = neighbours[at]
        if other_variant not in other.variants[1:]:
            continue
        in_control = groups.get((at, other_first, other.variants[0]), [])
        by_variant = [_moments(scope, "value", each) for each in (in_control, rows)]
        for arm, variant in enumerate(scope.design.variants[1:], 1):
            alone, together = (_effects(each[[0, arm]])[0] for each in by_variant)
            if alone and together:
                shipped = other.shipped == other_variant
                yield Overlap(
                    variant, other.id, other.ledger, other_variant, shipped, other_first, alone, together
                )


def _values(join: Join, metric: Metric, units: Table, key: str) -> dict[str, Expression]:
    """Return a unit's capped value and any denominator, as `<key>_0` and `<key>_1`."""
    plain = metric.model_copy(update={"covariate": None, "covariate_denominator": None, "bounds": None})
    return Measure(plain, key, join, (), 0).values(units)


def _slots(table: Table, key: str) -> dict[int, Expression]:
    return {slot: table[name] for slot in range(2) if (name := f"{key}_{slot}") in table.columns}


def _sums(key: str, slots: Slots) -> dict[str, Expression]:
    sums = {f"{key}_n": slots[0].count()} | {f"{key}_sum_{i}": value.sum() for i, value in slots.items()}
    pairs = combinations_with_replacement(sorted(slots), 2)
    return sums | {f"{key}_sum_{i}_{j}": (slots[i] * slots[j]).sum() for i, j in pairs}


def _moments(scope: Scope, key: str, rows: Iterable[Row]) -> Moments:
    """Read the results of `_sums` as moments shaped (variant, phase)."""
    found = Moments.empty((len(scope.design.variants), len(scope.phases)))
    for row in (row for row in rows if row[f"{key}_n"]):
        own, slots = Moments.empty(), [slot for slot in range(4) if f"{key}_sum_{slot}" in row]
        own.n[...] = row[f"{key}_n"]
        own.mean[slots] = [row[f"{key}_sum_{slot}"] / own.n for slot in slots]
        for i, j in combinations_with_replacement(slots, 2):
            centred = row[f"{key}_sum_{i}_{j}"] - own.n * own.mean[i] * own.mean[j]
            own.comoment[i, j] = own.comoment[j, i] = centred
        found[row["arm"], int(row["phase"]) - 1] += own
    return found


def _effects(arms: Moments) -> tuple[Effect | None, Effect | None, tuple[float, float]]:
    """Return the effect on each of the two outcomes, if there are enough units, and their correlations."""
    means, covariance = paired_means(arms)
    units = (arms.n * (phase_weights(arms.n) > 0)).sum(axis=1)
    errors = np.sqrt(np.maximum(covariance.diagonal(0, 1, 2), 0))

    def effect(means: Array, errors: Array) -> Effect | None:
        if units.min() < MIN_UNITS or not (np.abs([means, errors]) <= LARGEST_VALUE).all():
            return None
        return Effect((int(units[0]), int(units[1])), _pair(means), _pair(errors))

    correlations = np.clip(divide(covariance[:, 0, 1], errors.prod(axis=1)), -1, 1)
    return effect(means[:, 0], errors[:, 0]), effect(means[:, 1], errors[:, 1]), _pair(correlations)


def _pair(values: Array) -> tuple[float, float]:
    return float(values[0]), float(values[1])
