"""Express a metric as SQL aggregates over the units, and turn their results into a summary."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import combinations_with_replacement
from operator import and_
from typing import Any

import ibis
import numpy as np
from ibis import Table

from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.stats.arrays import Array
from alphaledger.stats.histogram import BUCKETS_PER_E, LARGEST, SMALLEST
from alphaledger.warehouse.engine import Row
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import Covariate, Slicing, is_number
from alphaledger.warehouse.join.units import Join

Group = tuple[int, int]
"""A phase and an arm."""

# An engine's one-pass variance loses digits as the mean moves away from 0. Past this many standard
# deviations, the query is run again on the values minus their mean.
FAR = 1000
NOT_FINITE = f"is NaN, infinite, beyond {LARGEST_VALUE:g} or not a number"


@dataclass
class Measure:
    metric: Metric
    key: str
    """The prefix of its column names in SQL."""
    join: Join
    listed: Sequence[Covariate]
    closing_age: int
    """The least `age` of a unit whose window has closed."""
    centres: dict[Group, list[float]] = field(default_factory=dict)

    @property
    def scope(self) -> Scope:
        return self.join.scope

    @property
    def width(self) -> int:
        """The most columns that this metric adds to a query."""
        return 3 * self._size + len(self._pairs) + len(self._crossed) + 4 * len(self.scope.needs(self.metric))

    @cached_property
    def _numeric(self) -> list[str]:
        """The listed covariates that have numbers."""
        return [covariate.slicing.name for covariate in self.listed if covariate.has_numbers]

    @cached_property
    def _indicators(self) -> list[tuple[Covariate, str]]:
        return [(covariate, level) for covariate in self.listed for level in covariate.levels]

    @cached_property
    def _crossed(self) -> list[int]:
        """The indicators that are counted within the slices of earlier covariates."""
        return [i for i, (covariate, _) in enumerate(self._indicators) if covariate != self._indicators[0][0]]

    @property
    def names(self) -> list[str]:
        return [name for name in self.metric.slots if name]

    @property
    def _marks_covariate(self) -> bool:
        """Whether a column of 0 and 1, for "has a covariate", follows the metric's own."""
        metric = self.metric
        if not metric.slots[2] or metric.covariate_denominator or metric.missing == "zero":
            return False
        may_be_empty = self.scope.columns[metric.slots[2]].aggregate in (None, "mean", "min", "max")
        return may_be_empty and not self.scope.design.ranges(metric)[2]

    @cached_property
    def _size(self) -> int:
        return len(self.names) + self._marks_covariate + len(self._numeric)

    @property
    def _is_plain_proportion(self) -> bool:
        return self.metric.type == "proportion" and self._size == 1 and not self.listed

    @cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        if self._is_plain_proportion or self.metric.type == "quantile":
            return []
        return list(combinations_with_replacement(range(self._size), 2))

    def values(self, units: Table) -> dict[str, Expression]:
        """Apply `missing`, `cap` and `floor`. All columns are null for a skipped or invalid unit."""
        filled = self._filled(units)
        values = [*self._capped(filled), *self._covariates(filled)]
        tests = [cells.is_finite(value) for value in filled[:2] if value is not None]
        tests += [~outside for _, _, outside in self._forbidden(filled)]
        usable = reduce(and_, [*tests, *map(cells.is_finite, values[len(self._capped(filled)) :])])
        labels = [units[self.join.label(name)] for name in self._numeric]
        values += [is_number(label).ifelse(cells.number(label), cells.real(0)) for label in labels]
        return {f"{self.key}_{i}": usable.ifelse(x, ibis.null("float64")) for i, x in enumerate(values)}

    def _filled(self, units: Table) -> list[Expression]:
        """Apply `missing` to each of the metric's slots. An unused slot is None."""
        values = [units[self.join.field(name)] if name else None for name in self.metric.slots]
        if self.metric.missing == "zero":
            return [None if value is None else value.fill_null(0) for value in values]
        return values

    def _capped(self, filled: Sequence[Expression]) -> list[Expression]:
        """The value and any denominator. A limit toward 0 scales both, so that a unit keeps its own ratio."""
        value, denominator = filled[:2]
        for side, limit in zip((-1, 1), self.metric.limits, strict=True):
            if limit is not None:
                end = cells.real(limit)
                beyond = value > end if side > 0 else value < end
                if denominator is not None and side * limit > 0:
                    denominator = beyond.ifelse(denominator * (end / value.nullif(0)), denominator)
                value = beyond.ifelse(end, value)
        return [value] if denominator is None else [value, denominator]

    def _covariates(self, filled: Sequence[Expression]) -> list[Expression]:
        """Fill in missing covariates: dropping those units would change whose effect is measured."""
        covariate, denominator = self._damped(*filled[2:])
        if covariate is None:
            return []
        if denominator is not None:
            whole = covariate.notnull() & denominator.notnull()
            return [whole.ifelse(value, cells.real(0)) for value in (covariate, denominator)]
        if self._marks_covariate:
            return [covariate.fill_null(0), covariate.notnull().ifelse(cells.real(1), cells.real(0))]
        bounds = self.scope.design.ranges(self.metric)[2]
        return [covariate.fill_null(cells.real(bounds[0] if bounds else 0))]

    def _damped(self, covariate: Expression, denominator: Expression) -> tuple[Expression, Expression]:
        """Bring a history nearer to the shape of its metric, which it then predicts better.

        The chance of a yes grows ever more slowly with the count of past events, and a capped total stops
        growing. Any function of what came before the exposure is a valid covariate.
        """
        events, name = self.metric.events, self.metric.slots[2]
        if not (events and events.damp_history and name and self.scope.columns[name].before):
            return covariate, denominator
        if events.is_binary:
            covariate = (covariate + 1).ln()
        elif events.is_total and events.cuped and events.window and denominator is None:
            scale, (floor, cap) = max(events.cuped / events.window, 1), self.metric.limits
            if cap is not None and cap > 0:
                covariate = ibis.least(covariate, cells.real(cap * scale))
            if floor is not None and floor <= 0:
                covariate = ibis.greatest(covariate, cells.real(floor * scale))
        if denominator is not None and events.denominator and events.denominator.is_binary:
            denominator = (denominator + 1).ln()
        return covariate, denominator

    def _forbidden(self, filled: Sequence[Expression]) -> Iterator[tuple[str, str, Expression]]:
        """Values that the design rules out: the column, the problem, and which units have it."""
        metric = self.metric
        if metric.type == "proportion":
            problem = 'is not 0 or 1; a proportion of events is "aggregate: any"'
            yield self.names[0], problem, (filled[0] != 0) & (filled[0] != 1)
        for slot, bounds in enumerate(self.scope.design.ranges(metric)):
            if bounds and (slot or metric.type != "proportion"):
                value = self._covariates(filled)[0] if slot else self._capped(filled)[0]
                outside = (value < cells.real(bounds[0])) | (value > cells.real(bounds[1]))
                problem = f"is outside the bounds [{bounds[0]:g}, {bounds[1]:g}]"
                yield str(metric.slots[slot]), problem, outside

    def checks(self, units: Table) -> Iterator[tuple[str, str, Expression]]:
        """Yield the checks that the service applies to a row, each as its column, message and test.

        A value so far may be empty or out of bounds, and end up right. Its unit is skipped while it is open.
        """
        filled, closed = self._filled(units), units.age >= self.closing_age
        # A unit's invalid events withhold the metric, and explain whatever else is wrong with its value.
        for column in self.scope.needs(self.metric):
            if (invalid := f"{self.join.field(column)}_invalid") in units.columns:
                closed &= units[invalid].isnull()
        for slot, (name, value) in enumerate(zip(self.metric.slots, filled, strict=True)):
            if name and slot < 2 and not self.metric.missing:
                problem = 'is empty; set the metric\'s "missing" to "zero" or "skip"'
                yield name, problem, closed & value.isnull()
            if name:
                yield name, NOT_FINITE, cells.marked(value) == cells.real(cells.UNREADABLE)
        for name in self.metric.regressors:
            if self.scope.columns[name].has_events:
                yield name, NOT_FINITE, cells.incomparable(units[self.join.field(name)])
        for name, problem, test in self._forbidden(filled):
            yield name, problem, closed & test

    def aggregates(self, table: Table) -> dict[str, Expression]:
        """Return the metric's aggregates over a table that has the columns from `values`."""
        values = [table[f"{self.key}_{i}"] for i in range(self._size)]
        found = {"n": values[0].count()}
        if self._is_plain_proportion:
            found["successes"] = values[0].sum()
        elif self._pairs:
            centred = [self._centred(table, value, i) for i, value in enumerate(values)]
            for i, value in enumerate(values):
                found |= {f"low_{i}": value.min(), f"high_{i}": value.max(), f"mean_{i}": centred[i].mean()}
            for i, j in self._pairs:
                found[f"co_{i}_{j}"] = centred[i].var() if i == j else centred[i].cov(centred[j])
        for i in self._crossed:
            covariate, level = self._indicators[i]
            found[f"in_{i}"] = values[0].count(where=covariate.slicing.slice_of(self.join, table) == level)
        return {f"{self.key}_{name}": value for name, value in found.items()}

    def _centred(self, table: Table, value: Expression, i: int) -> Expression:
        centres = [
            ((table.phase == phase) & (table.arm == arm), cells.real(centre[i]))
            for (phase, arm), centre in self.centres.items()
        ]
        return value - ibis.cases(*centres, else_=cells.real(0)) if centres else value

    def centre(self, groups: Mapping[Group, Sequence[Row]]) -> bool:
        """Take the means of a first pass as centres where they are far from 0; say whether any is."""
        for group, rows in groups.items():
            if self._pairs and self.count(rows):
                means, covariance = self._moments(group, rows)
                low, high = self._extremes(rows)
                if ((low < high) & (abs(means) > FAR * np.sqrt(covariance.diagonal()))).any():
                    self.centres[group] = means.tolist()
        return bool(self.centres)

    def count(self, rows: Sequence[Row]) -> int:
        """How many units have a value."""
        return sum(row[f"{self.key}_n"] for row in rows)

    def _read(self, rows: Sequence[Row], name: str) -> Array:
        """Read a statistic as an array by row and column, skipping rows in which no unit has a value."""
        names = [f"{self.key}_{name}_{i}" for i in range(self._size)]
        return np.array([[row[name] for name in names] for row in rows if self.count([row])], dtype=float)

    def _extremes(self, rows: Sequence[Row]) -> tuple[Array, Array]:
        return self._read(rows, "low").min(axis=0), self._read(rows, "high").max(axis=0)

    def _moments(self, group: Group, rows: Sequence[Row]) -> tuple[Array, Array]:
        """Pool the means and the sample covariance of several rows."""
        rows = [row for row in rows if self.count([row])]
        counts, parts = np.array([self.count([row]) for row in rows]), self._read(rows, "mean")
        means = (counts / counts.sum()) @ parts
        comoment = (parts - means).T @ (counts[:, None] * (parts - means))
        (low, high), covariance = self._extremes(rows), np.zeros_like(comoment)
        for i, j in self._pairs:
            if low[i] < high[i] and low[j] < high[j]:
                within = sum(
                    (n - 1) * row[f"{self.key}_co_{i}_{j}"]
                    for n, row in zip(counts, rows, strict=True)
                    if n > 1
                )
                value = (within + comoment[i, j]) / (counts.sum() - 1)
                covariance[i, j] = covariance[j, i] = max(value, 0.0) if i == j else value
        # Clipped to the extremes, the mean of a constant column is exactly its value.
        return np.clip(means + self.centres.get(group, 0.0), low, high), covariance

    def histogram(self, units: Table, slices: Callable[[Table], Table]) -> Table:
        """Build the histogram's query, with a row per slice, phase, arm, `closed` and bucket."""
        table = units.mutate(closed=(units.age >= self.closing_age).ifelse(1, 0), **self.values(units))
        table = slices(table.filter(table[f"{self.key}_0"].notnull()))
        value = table[f"{self.key}_0"]
        size = ibis.least(ibis.greatest(value.abs(), cells.real(SMALLEST)), cells.real(LARGEST))
        keys = {"side": value.sign(), "bucket": (BUCKETS_PER_E * size.ln() + 0.5).floor()}
        return table.group_by("slicing", "slice", "phase", "arm", "closed", **keys).aggregate(
            low=value.min(), high=value.max(), count=value.count()
        )

    def summary(self, group: Group, rows: Sequence[Row], buckets: Sequence[Row]) -> dict[str, Any]:
        """Return the fields of a summary of these rows, without the listed covariates."""
        n = self.count(rows)
        given: dict[str, Any]
        if self.metric.type == "quantile":
            given = {"histogram": _merged_buckets(buckets)}
        elif self._is_plain_proportion:
            given = {"successes": round(sum(row[f"{self.key}_successes"] or 0 for row in rows))}
        else:
            size = self._size - len(self._numeric)
            means, covariance = self._moments(group, rows) if n else (np.zeros(size), np.zeros((size, size)))
            given = {"means": means[:size].tolist(), "covariance": covariance[:size, :size].tolist()}
        return given | {
            "phase": group[0],
            "variant": self.scope.design.variants[group[1]],
            "metric": self.metric.name,
            "n": n,
            "units": sum(row["units"] for row in rows),
        }

    def regression(
        self, group: Group, rows: Sequence[Row], slices: Mapping[Slicing, Mapping[str, Sequence[Row]]]
    ) -> dict[str, Any]:
        """Return the moments with the listed covariates. `slices` splits the same rows by their levels.

        An indicator I of m in n units has cov(I, x) = m·(mean of x where I is 1 − mean of x)/(n − 1). So the
        means within its slice give its whole row, and the engine computes no covariance of an indicator.
        """
        n, size = self.count(rows), self._size
        if not (n and self.listed):
            return {}
        own = [slices[covariate.slicing].get(level, []) for covariate, level in self._indicators]
        counts = np.array([self.count(part) for part in own], dtype=float)
        means, covariance = self._moments(group, rows)
        across, both = np.zeros((len(own), size)), np.diag(counts)
        for i in counts.nonzero()[0]:
            across[i] = counts[i] * (self._moments(group, own[i])[0] - means) / max(n - 1, 1)
            for j in self._crossed:
                if j > i:
                    both[i, j] = both[j, i] = sum(row[f"{self.key}_in_{j}"] for row in own[i])
        # A constant has no covariance, whatever the rounding of its means.
        across[counts == n], across[:, covariance.diagonal() == 0] = 0, 0
        among = (both - np.outer(counts, counts) / n) / max(n - 1, 1)
        names = [
            _column_name(each.slicing.name, level, i) for i, (each, level) in enumerate(self._indicators)
        ]
        return {
            "covariates": [*self._numeric, *names],
            "means": [*means.tolist(), *(counts / n).tolist()],
            "covariance": np.block([[covariance, across.T], [across, among]]).tolist(),
        }


def _column_name(covariate: str, level: str, position: int) -> str:
    """Name an indicator after its level, or after its position if the level's text is unfit for a name."""
    name = covariate + level
    is_fit = name.isprintable() and name == name.strip() and len(name) <= 200
    return name if is_fit else f"{covariate}=#{position}"


def _merged_buckets(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """Merge the rows of each bucket, which may span several slices, and return the buckets in order."""
    buckets: dict[tuple[object, ...], dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: row["low"]):
        held = buckets.setdefault(
            (row["side"], row["bucket"]), {"low": row["low"], "high": row["high"], "count": 0}
        )
        held["high"], held["count"] = max(held["high"], row["high"]), held["count"] + row["count"]
    return list(buckets.values())
