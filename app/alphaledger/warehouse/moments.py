"""A metric as aggregates over the units, and the summary that their values make."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations_with_replacement
from operator import and_
from typing import Any

import ibis
import numpy as np
from ibis import Table

from alphaledger.schemas.base import LARGEST_VALUE
from alphaledger.schemas.metric import Metric
from alphaledger.schemas.restatement import PhaseSummary
from alphaledger.stats.arrays import Array
from alphaledger.stats.histogram import BUCKETS_PER_E, LARGEST, SMALLEST
from alphaledger.warehouse import cells
from alphaledger.warehouse.cells import Expression
from alphaledger.warehouse.engine import Row
from alphaledger.warehouse.scope import Scope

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
    """Starts the names of its expressions."""
    fields: Mapping[str, str]
    """The field of the units that holds each of its columns."""
    scope: Scope
    closing_age: int
    """The least `age` of a unit whose window has closed."""
    centres: dict[Group, list[float]] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return [name for name in self.metric.slots if name]

    @property
    def _marks_covariate(self) -> bool:
        """Whether a column of 0 and 1, for "has a covariate", follows the metric's own."""
        metric = self.metric
        if not metric.covariate or metric.covariate_denominator or metric.missing == "zero":
            return False
        may_be_empty = self.scope.columns[metric.covariate].aggregate in (None, "mean", "min", "max")
        return may_be_empty and not self.scope.design.ranges(metric)[2]

    @property
    def _size(self) -> int:
        return len(self.names) + self._marks_covariate

    @property
    def _counted(self) -> bool:
        return self.metric.type == "proportion" and self._size == 1

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        if self._counted or self.metric.type == "quantile":
            return []
        return list(combinations_with_replacement(range(self._size), 2))

    def values(self, units: Table) -> dict[str, Expression]:
        """Its columns after `missing` and `cap`; all null for a unit that is skipped or at fault."""
        filled = self._filled(units)
        values = [*self._capped(filled), *self._covariates(filled)]
        tests = [cells.is_finite(value) for value in filled[:2] if value is not None]
        tests += [~outside for _, _, outside in self._forbidden(filled)]
        usable = reduce(and_, [*tests, *map(cells.is_finite, values[len(self._capped(filled)) :])])
        return {f"{self.key}_{i}": usable.ifelse(x, ibis.null("float64")) for i, x in enumerate(values)}

    def _filled(self, units: Table) -> list[Expression]:
        """By slot, with None for one that the metric lacks."""
        values = [units[self.fields[name]] if name else None for name in self.metric.slots]
        if self.metric.missing == "zero":
            return [None if value is None else value.fill_null(0) for value in values]
        return values

    def _capped(self, filled: Sequence[Expression]) -> list[Expression]:
        """The value and any denominator. A cap scales both, so that a unit keeps its own ratio."""
        value, denominator = filled[:2]
        if self.metric.cap is not None:
            cap = cells.real(self.metric.cap)
            if denominator is not None and self.metric.cap > 0:
                denominator = (value > cap).ifelse(denominator * (cap / value.nullif(0)), denominator)
            value = (value > cap).ifelse(cap, value)
        return [value] if denominator is None else [value, denominator]

    def _covariates(self, filled: Sequence[Expression]) -> list[Expression]:
        """Never empty: dropping the units that lack a covariate would change whose effect is measured."""
        covariate, denominator = filled[2:]
        if covariate is None:
            return []
        if denominator is not None:
            whole = covariate.notnull() & denominator.notnull()
            return [whole.ifelse(value, cells.real(0)) for value in (covariate, denominator)]
        if self._marks_covariate:
            return [covariate.fill_null(0), covariate.notnull().ifelse(cells.real(1), cells.real(0))]
        bounds = self.scope.design.ranges(self.metric)[2]
        return [covariate.fill_null(cells.real(bounds[0] if bounds else 0))]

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
                yield (
                    str(metric.slots[slot]),
                    f"is outside the bounds [{bounds[0]:g}, {bounds[1]:g}]",
                    outside,
                )

    def faults(self, units: Table) -> Iterator[tuple[str, str, Expression]]:
        """What the service would refuse in a row: the column, the problem, and which units have it.

        A value so far may be empty or out of bounds, and end up right. Its unit is skipped while it is open.
        """
        filled, closed = self._filled(units), units.age >= self.closing_age
        for slot, (name, value) in enumerate(zip(self.metric.slots, filled, strict=True)):
            if name and slot < 2 and not self.metric.missing:
                problem = 'is empty; set the metric\'s "missing" to "zero" or "skip"'
                yield name, problem, closed & value.isnull()
            if name:
                yield name, NOT_FINITE, cells.marked(value) == cells.real(cells.UNREADABLE)
        for name, problem, test in self._forbidden(filled):
            yield name, problem, closed & test

    def aggregates(self, table: Table) -> dict[str, Expression]:
        """Over a table that has its `values`."""
        values = [table[f"{self.key}_{i}"] for i in range(self._size)]
        found = {"n": values[0].count()}
        if self._counted:
            found["successes"] = values[0].sum()
        elif self._pairs:
            centred = [self._centred(table, value, i) for i, value in enumerate(values)]
            for i, value in enumerate(values):
                found |= {f"low_{i}": value.min(), f"high_{i}": value.max(), f"mean_{i}": centred[i].mean()}
            for i, j in self._pairs:
                found[f"co_{i}_{j}"] = centred[i].var() if i == j else centred[i].cov(centred[j])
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
                low, high = self._ends(rows)
                if ((low < high) & (abs(means) > FAR * np.sqrt(covariance.diagonal()))).any():
                    self.centres[group] = means.tolist()
        return bool(self.centres)

    def count(self, rows: Sequence[Row]) -> int:
        """How many units have a value."""
        return sum(row[f"{self.key}_n"] for row in rows)

    def _read(self, rows: Sequence[Row], name: str) -> Array:
        """Shaped (row, column), without the rows in which no unit has a value."""
        names = [f"{self.key}_{name}_{i}" for i in range(self._size)]
        return np.array([[row[name] for name in names] for row in rows if self.count([row])], dtype=float)

    def _ends(self, rows: Sequence[Row]) -> tuple[Array, Array]:
        return self._read(rows, "low").min(axis=0), self._read(rows, "high").max(axis=0)

    def _moments(self, group: Group, rows: Sequence[Row]) -> tuple[Array, Array]:
        """The means and the sample covariance of the units of several rows together."""
        rows = [row for row in rows if self.count([row])]
        counts, parts = np.array([self.count([row]) for row in rows]), self._read(rows, "mean")
        means = (counts / counts.sum()) @ parts
        comoment = (parts - means).T @ (counts[:, None] * (parts - means))
        (low, high), covariance = self._ends(rows), np.zeros_like(comoment)
        for i, j in self._pairs:
            if low[i] < high[i] and low[j] < high[j]:
                within = sum(
                    (n - 1) * row[f"{self.key}_co_{i}_{j}"]
                    for n, row in zip(counts, rows, strict=True)
                    if n > 1
                )
                value = (within + comoment[i, j]) / (counts.sum() - 1)
                covariance[i, j] = covariance[j, i] = max(value, 0.0) if i == j else value
        # Held within the ends, the mean of a constant column is exactly its value.
        return np.clip(means + self.centres.get(group, 0.0), low, high), covariance

    def histogram(self, units: Table) -> Table:
        """A row per phase, arm, `closed` and bucket."""
        table = units.select(
            "phase", "arm", closed=(units.age >= self.closing_age).ifelse(1, 0), **self.values(units)
        )
        table = table.filter(table[f"{self.key}_0"].notnull())
        value = table[f"{self.key}_0"]
        size = ibis.least(ibis.greatest(value.abs(), cells.real(SMALLEST)), cells.real(LARGEST))
        keys = {"side": value.sign(), "bucket": (BUCKETS_PER_E * size.ln() + 0.5).floor()}
        return table.group_by("phase", "arm", "closed", **keys).aggregate(
            low=value.min(), high=value.max(), count=value.count()
        )

    def summary(
        self, group: Group, rows: Sequence[Row], buckets: Sequence[Row], closed: bool
    ) -> PhaseSummary:
        """Of the units of these rows, which are all closed or all open."""
        n = self.count(rows)
        given: dict[str, Any]
        if self.metric.type == "quantile":
            given = {"histogram": [{name: b[name] for name in ("low", "high", "count")} for b in buckets]}
        elif self._counted:
            given = {"successes": round(sum(row[f"{self.key}_successes"] or 0 for row in rows))}
        else:
            empty = np.zeros(self._size), np.zeros((self._size, self._size))
            means, covariance = self._moments(group, rows) if n else empty
            given = {"means": means.tolist(), "covariance": covariance.tolist()}
        return PhaseSummary(
            phase=group[0],
            variant=self.scope.design.variants[group[1]],
            metric=self.metric.name,
            n=n,
            units=sum(row["units"] for row in rows),
            open=None if closed else True,
            **given,
        )
