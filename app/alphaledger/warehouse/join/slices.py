"""Ways to cut the units into slices: by week of exposure, segment, cluster, or the level of a covariate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import ibis
from ibis import Table

from alphaledger.analysis.segments import LEAST_SHARE
from alphaledger.analysis.totals.groups import (
    EMPTY,
    MOST_CLUSTERS,
    OTHER,
    TOO_MANY_CLUSTERS,
    WEEK,
    values_kept,
)
from alphaledger.errors import Invalid
from alphaledger.stats.regression import MOST_COLUMNS
from alphaledger.warehouse.checks import silence
from alphaledger.warehouse.engine import Row
from alphaledger.warehouse.join import cells
from alphaledger.warehouse.join.cells import Expression
from alphaledger.warehouse.join.units import Join, counted

NUMBER = ""
"""The slice of a covariate's cells that are numbers. Every other cell's is "=" and its text."""
OTHER_LEVEL = f"={OTHER}"


@dataclass(frozen=True)
class Slicing:
    """A partition of the units: each unit is in exactly one slice."""

    kind: Literal["whole", "week", "segment", "cluster", "covariate"]
    name: str = ""
    kept: tuple[str, ...] | None = None
    """The slices that are not folded into "other", or None if none is folded."""
    first_hour: int = 0
    last_week: int = 0

    @property
    def labels(self) -> list[str]:
        """The columns that it needs as text."""
        return [] if self.kind in ("whole", "week") else [self.name]

    def slice_of(self, join: Join, units: Table) -> Expression:
        if self.kind == "whole":
            return units.unit_status * 0  # Postgres takes a constant in GROUP BY for a position.
        if self.kind == "week":
            week = ((cells.hour(units["first"]) - self.first_hour) / silence.WEEK).floor() + 1
            return ibis.least(ibis.greatest(week, 1), self.last_week + 1).cast("int32")
        label, other = units[join.label(self.name)], OTHER
        if self.kind == "covariate":
            label, other = is_number(label).ifelse(NUMBER, "=" + label), OTHER_LEVEL
        return label if self.kept is None else label.isin(self.kept).ifelse(label, other)

    def value(self, row: Row) -> str:
        """The name of a row's slice."""
        if self.kind == "week":
            return str(row["slice"]) if int(row["slice"]) <= self.last_week else OTHER
        # An engine trims spaces alone, and the service tabs too.
        return str(row["slice"]) if self.kind == "covariate" else str(row["slice"]).strip()


def is_number(label: Expression) -> Expression:
    return cells.is_finite(cells.number(label)).fill_null(False)


def sliced(join: Join, units: Table, slicings: Sequence[Slicing]) -> Table:
    """Repeat each unit once per slicing, adding that slicing's position as `slicing`, and the unit's `slice`.

    Grouping by those does the work of GROUPING SETS, which Ibis lacks, in one pass over the events.
    """
    if len(slicings) == 1:
        return units.mutate(slicing=units.unit_status * 0, slice=slicings[0].slice_of(join, units))
    units = units.mutate(
        **{f"slice_{i}": each.slice_of(join, units).cast("string") for i, each in enumerate(slicings)}
    )
    positions = ibis.union(
        *(ibis.literal(i, "int32").name("slicing").as_table() for i in range(len(slicings)))
    )
    units = units.cross_join(positions).select(*units.columns, "slicing")
    return units.mutate(slice=units.slicing.cases(*((i, units[f"slice_{i}"]) for i in range(len(slicings)))))


@dataclass(frozen=True)
class Covariate:
    """A listed covariate, encoded as a column for its numbers and an indicator for each text level."""

    slicing: Slicing
    has_numbers: bool
    levels: tuple[str, ...]


@dataclass(frozen=True)
class LabelProfile:
    """What the queries have to know of the units' labels before they can be written."""

    reported: tuple[Slicing, ...]
    """The slicings that are sent to the service. The first one's slices add up to the totals."""
    covariates: Mapping[str, tuple[Covariate, ...]]
    """The listed covariates of each metric, by its name."""

    @classmethod
    def of(cls, join: Join, *, look_up: bool = True) -> "LabelProfile":
        """Without `look_up`, give the profile of units that have no labels yet."""
        design = join.scope.design
        room = values_kept(len(design.segments), len(design.variants), len(design.metrics))
        slicings = _labelled(join)
        clusters, segments = ([s for s in slicings if s.kind == kind] for kind in ("cluster", "segment"))
        rows = join.engine.rows(label_sizes(join)) if slicings and look_up else []

        def common(slicing: Slicing) -> list[Row]:
            own = (row for row in rows if row["slicing"] == slicings.index(slicing))
            return sorted(own, key=lambda row: row["place"])

        if any(row["slices"] > MOST_CLUSTERS for each in clusters for row in common(each)):
            raise Invalid(TOO_MANY_CLUSTERS)
        reported = clusters or [_weeks(join, room), *(_folded(each, common(each), room) for each in segments)]
        covariates = {
            metric.name: tuple(
                _covariate(name, common(Slicing("covariate", name)), MOST_COLUMNS // len(metric.regressors))
                for name in metric.regressors
            )
            for metric in design.metrics
        }
        return cls(tuple(reported), covariates)


def _weeks(join: Join, room: int) -> Slicing:
    scope = join.scope
    if not scope.assignments.time or WEEK in scope.design.segments:
        return Slicing("whole")
    if start := scope.design.starts or join.began:
        hour = start.timestamp() // 3600
    else:
        hours = join.counts(
            "first hour", lambda: cells.hour(join.exposures().time.min()).name("hour").as_table()
        )
        hour = min(filter(None, hours["hour"]), default=0)
    return Slicing("week", WEEK, first_hour=int(hour), last_week=room)


def _labelled(join: Join) -> list[Slicing]:
    design = join.scope.design
    listed = dict.fromkeys(name for metric in design.metrics for name in metric.regressors)
    clusters = [Slicing("cluster", design.columns.cluster)] if design.columns.cluster else []
    segments = [Slicing("segment", name) for name in design.segments]
    return [*clusters, *segments, *(Slicing("covariate", name) for name in listed)]


def label_sizes(join: Join) -> Table:
    """Select each slicing's largest slices, with their `place`, their `share` and the number of `slices`."""
    slicings = _labelled(join)
    units = counted(join.units([], [name for each in slicings for name in each.labels]))
    units = sliced(join, units, slicings)
    sizes = units.group_by("slicing", "slice").aggregate(size=units.count())
    ranked = sizes.mutate(
        place=ibis.row_number().over(group_by=sizes.slicing, order_by=[sizes.size.desc(), sizes["slice"]]),
        slices=sizes.size.count().over(group_by=sizes.slicing),
        share=sizes.size.cast("float64") / sizes.size.sum().over(group_by=sizes.slicing).cast("float64"),
    )
    return ranked.filter((ranked.place <= MOST_COLUMNS) | (ranked["slice"] == NUMBER))


def _folded(segment: Slicing, common: Sequence[Row], room: int) -> Slicing:
    """Fold a segment's rare values into "other", so that the query seldom changes as units arrive."""
    if not common or common[0]["slices"] <= room:
        return segment
    kept = {row["slice"] for row in common[:room] if row["share"] >= LEAST_SHARE / 4}
    return Slicing("segment", segment.name, tuple(sorted(kept | {EMPTY})))


def _covariate(name: str, common: Sequence[Row], columns: int) -> Covariate:
    levels = [row["slice"] for row in common if row["slice"] != NUMBER]
    has_numbers = len(levels) < len(common)
    if not common or common[0]["slices"] <= columns:
        return Covariate(Slicing("covariate", name), has_numbers, tuple(sorted(levels)))
    levels = sorted({*levels[: columns - has_numbers - 1], OTHER_LEVEL})
    return Covariate(Slicing("covariate", name, (NUMBER, *levels)), has_numbers, tuple(levels))
