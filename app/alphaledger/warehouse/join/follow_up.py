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
from alphaledger.stats.paired import lift_change, paired_means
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
"""A pass with a smaller z would take a level above 0.15."""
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
    """List the primaries that can be followed up."""
    if not scope.assignments.time:
        return []
    return [metric for metric in scope.design.metrics if metric.role == "primary" and not metric.quantile]


def is_promising(scope: Scope, restatement: Restatement) -> bool:
    """Say whether these totals could give a primary a pass."""
    treatments = range(1, len(scope.design.variants))
    for metric in followed(scope):
        if metric.regressors or scope.design.columns.cluster:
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
    """Build the query of sums by phase and arm, each period's over the units that have been through it."""
    if not (spans := _spans(join, metric)):
        return None
    scope, every = join.scope, list(dict.fromkeys([*spans, *map(_early, spans)]))
    names = [each for name in metric.slots[:2] if name for each in (name, scope.columns[name].minus) if each]
    more = {str(_named(n, span)): _in_span(scope.columns[n], span) for n, span in product(names, every)}
    join = replace(join, scope=replace(scope, columns=scope.columns | more))
    units, until = _units(join, list(more)), _seen_until(scope, metric)
    values: dict[str, Expression] = {}
    for span in every:
        columns = {"column": _named(metric.column, span), "denominator": _named(metric.denominator, span)}
        values |= _values(join, metric.model_copy(update=columns), units, f"days_{span[0]}_{span[1]}")
    table = units.select("first", "phase", "arm", "cluster", **values)
    samples: dict[str, Slots] = {}
    for span in spans:
        late, early = (_slots(table, "days_{}_{}".format(*each)) for each in (span, _early(span)))
        is_through = table["first"] <= cells.instant(until - span[1] * DAY, table["first"])
        both = late | {2 + slot: value for slot, value in early.items()}
        samples[f"period_{span[1]}"] = slots = {
            slot: is_through.ifelse(value, ibis.null("float64")) for slot, value in both.items()
        }
        if span[0] and metric.type == "mean":
            samples[f"roots_{span[1]}"] = {slot: x.sign() * x.abs().sqrt() for slot, x in slots.items()}
    return _summed(scope, table, ["phase", "arm"], samples)


def _periods(join: Join, metric: Metric) -> Iterator[Period]:
    scope, query = join.scope, period_query(join, metric)
    rows = [] if query is None else join.engine.rows(query)
    for span, (arm, variant) in product(_spans(join, metric), [*enumerate(scope.design.variants)][1:]):
        late, early, correlations = _effects(scope, key := f"period_{span[1]}", rows, arm)
        if late and span[0] and _recurs(_moments(scope, key, rows)[[0, arm]]):
            roots = _change(*_effects(scope, f"roots_{span[1]}", rows, arm))
            yield Period(variant, *span, late, early, correlations, roots)
        elif late:
            yield Period(variant, *span, late)


def _change(
    late: Effect | None, early: Effect | None, correlations: tuple[float, float]
) -> tuple[float, float] | None:
    if not (late and early):
        return None
    return lift_change(early.means + late.means, early.errors + late.errors, correlations)


def _recurs(arms: Moments) -> bool:
    independent = (arms.n * arms.mean[..., 0] * arms.mean[..., 2]).sum()
    return bool(independent + arms.comoment[..., 0, 2].sum() >= LEAST_RECURRENCE * independent)


def _overlaps(
    join: Join, metric: Metric, neighbours: Sequence[Neighbour], others: Table
) -> Iterator[Overlap]:
    scope = join.scope
    units = _units(join, [name for name in metric.slots[:2] if name])
    if cutoff := scope.cutoff(metric):
        units = units.filter(units["first"] < cells.instant(cutoff, units["first"]))
    units = units.select("unit", "first", "phase", "arm", "cluster", **_values(join, metric, units, "value"))
    both = units.join(others, "unit").select(*units.columns, "neighbour", "variant", "time")
    # The other experiment has to have been running at some time in the unit's window.
    if metric.window:
        both = both.filter(both.time < cells.shifted(both["first"], metric.window))
    for at, each in enumerate(neighbours):
        if each.ended:
            both = both.filter(
                (both.neighbour != at) | (both["first"] < cells.instant(each.ended, both.time))
            )
    both = both.mutate(other_first=both.time <= both["first"])
    by = ["neighbour", "variant", "phase", "arm", "other_first"]
    groups: dict[tuple[int, bool, str], list[Row]] = defaultdict(list)
    for row in join.engine.rows(_summed(scope, both, by, {"value": _slots(both, "value")})):
        groups[row["neighbour"], bool(row["other_first"]), row["variant"]].append(row)
    for (at, other_first, other_variant), rows in sorted(groups.items()):
        other = neighbours[at]
        if other_variant not in other.variants[1:]:
            continue
        in_control = groups.get((at, other_first, other.variants[0]), [])
        for arm, variant in enumerate(scope.design.variants[1:], 1):
            alone, together = (_effects(scope, "value", each, arm)[0] for each in (in_control, rows))
            if alone and together:
                yield Overlap(
                    variant=variant,
                    experiment=other.id,
                    ledger=other.ledger,
                    other_variant=other_variant,
                    other_shipped=other.shipped == other_variant,
                    other_running=other.ended is None,
                    other_first=other_first,
                    alone=alone,
                    together=together,
                )


def _units(join: Join, names: Sequence[str]) -> Table:
    """Select the counted units. In a design without clusters, `cluster` is null."""
    name = join.scope.design.columns.cluster
    units = counted(join.units(names, [name] if name else []))
    return units.mutate(cluster=units[join.label(name)] if name else ibis.null("string"))


def _values(join: Join, metric: Metric, units: Table, key: str) -> dict[str, Expression]:
    """Return a unit's capped value and any denominator, as `<key>_0` and `<key>_1`."""
    plain = metric.model_copy(update={"covariate": None, "covariate_denominator": None, "bounds": None})
    values = Measure(plain, key, join, (), 0).values(units)
    if metric.bounds:
        # One wild value would hide any difference. A period may have no events, so 0 stays in range.
        low, high = metric.bounds
        values[f"{key}_0"] = values[f"{key}_0"].clip(min(low, 0), max(high, 0))
    return values


def _slots(table: Table, key: str) -> dict[int, Expression]:
    return {slot: table[name] for slot in range(2) if (name := f"{key}_{slot}") in table.columns}


def _summed(scope: Scope, table: Table, by: list[str], samples: Mapping[str, Slots]) -> Table:
    """Build the query of each sample's `_sums`. Clusters add those of their totals, as `<key>_clusters`."""
    sums = {name: each for key, slots in samples.items() for name, each in _sums(key, slots).items()}
    if not scope.design.columns.cluster:
        return table.group_by(by).aggregate(**sums)
    clusters = table.group_by([*by, "cluster"]).aggregate(**sums)
    sums = {name: clusters[name].sum() for name in sums}
    for key, slots in samples.items():
        # A cluster's mean is a ratio to its number of units.
        size = clusters[f"{key}_n"].nullif(0).cast("float64")
        sizes = {slot + 1: size for slot in slots if slot % 2 == 0}
        sums |= _sums(f"{key}_clusters", sizes | {slot: clusters[f"{key}_sum_{slot}"] for slot in slots})
    return clusters.group_by(by).aggregate(**sums)


def _sums(key: str, slots: Slots) -> dict[str, Expression]:
    sums = {f"{key}_n": slots[0].count()} | {f"{key}_sum_{i}": value.sum() for i, value in slots.items()}
    pairs = combinations_with_replacement(sorted(slots), 2)
    return sums | {f"{key}_sum_{i}_{j}": (slots[i] * slots[j]).sum() for i, j in pairs}


def _moments(scope: Scope, key: str, rows: Iterable[Row]) -> Moments:
    """Read the results of `_sums` as moments shaped (variant, phase)."""
    found = Moments.empty((len(scope.design.variants), len(scope.phases)))
    for row in (row for row in rows if row.get(f"{key}_n")):
        own, slots = Moments.empty(), [slot for slot in range(4) if f"{key}_sum_{slot}" in row]
        own.n[...] = row[f"{key}_n"]
        own.mean[slots] = [row[f"{key}_sum_{slot}"] / own.n for slot in slots]
        for i, j in combinations_with_replacement(slots, 2):
            centred = row[f"{key}_sum_{i}_{j}"] - own.n * own.mean[i] * own.mean[j]
            own.comoment[i, j] = own.comoment[j, i] = centred
        found[row["arm"], int(row["phase"]) - 1] += own
    return found


def _effects(
    scope: Scope, key: str, rows: Sequence[Row], arm: int
) -> tuple[Effect | None, Effect | None, tuple[float, float]]:
    """Return the effect on each of the two outcomes, if there are enough units, and their correlations."""
    randomized = arms = _moments(scope, key, rows)[[0, arm]]
    compared, overlapping = phase_weights(arms.n) > 0, 1
    if scope.design.columns.cluster:
        # A cluster may be in every phase, which multiplies the variance by at most their number.
        randomized, overlapping = _moments(scope, f"{key}_clusters", rows)[[0, arm]], max(compared.sum(), 1)
    means, covariance = paired_means(randomized)
    units, covariance = (arms.n * compared).sum(axis=1), overlapping * covariance
    is_enough = (randomized.n * compared).sum(axis=1).min() >= MIN_UNITS * overlapping
    errors = np.sqrt(np.maximum(covariance.diagonal(0, 1, 2), 0))

    def effect(means: Array, errors: Array) -> Effect | None:
        if not (is_enough and (np.abs([means, errors]) <= LARGEST_VALUE).all()):
            return None
        return Effect((int(units[0]), int(units[1])), _pair(means), _pair(errors))

    correlations = np.clip(divide(covariance[:, 0, 1], errors.prod(axis=1)), -1, 1)
    return effect(means[:, 0], errors[:, 0]), effect(means[:, 1], errors[:, 1]), _pair(correlations)


def _pair(values: Array) -> tuple[float, float]:
    return float(values[0]), float(values[1])
