"""What a restatement is about: the definitions fitted to a design, at one time."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal, Self

from alphaledger.errors import Invalid
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.duration import written
from alphaledger.schemas.metrics.counting import CURRENCY, is_day
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.population import Eligibility, filtered_columns
from alphaledger.warehouse.join.binding import bound, label_columns, measured
from alphaledger.warehouse.join.definitions import Assignments, BoundColumn, Definitions, Relation

Kind = Literal["text", "number", "binary", "time", "optional"]
"""An optional column holds text, and a table may lack it."""
SENT_ID = "id as sent"
"""On an events feed, the property that holds the id with which an exposure came, before any link."""


@dataclass(frozen=True)
class Scope:
    design: DesignFields
    assignments: Assignments
    columns: dict[str, BoundColumn]
    """Every column of the design, with the window that applies to it, and the steps of its funnels."""
    now: datetime
    lateness: timedelta
    phases: list[int]
    starts: dict[int, datetime]
    """The start of each phase after the first. It is empty if a column names the phase."""
    doubts: Mapping[str, datetime] = field(default_factory=dict)
    """By column, a time from which its events may be missing. No window that reaches past it is closed."""
    eligibility: Eligibility = field(default_factory=Eligibility)

    @classmethod
    def of(
        cls,
        definitions: Definitions,
        design: DesignFields,
        registered: Mapping[int, datetime],
        now: datetime,
        eligibility: Eligibility | None = None,
    ) -> Self:
        """Bind definitions to a design. `registered` has the start of each later phase, by its number."""
        columns, starts = _columns(definitions, design), _starts(definitions, registered)
        assignments = definitions.assignments.of(design.id)
        rules = eligibility or Eligibility()
        outcomes = (name for metric in design.metrics for name in metric.slots[:2] if name)
        caused = [
            assignments.variant,
            *(columns[n].value or n for n in outcomes if not columns[n].has_events),
        ]
        for name in rules.columns:
            if name.lower() in map(str.lower, caused):
                raise Invalid(f'an exclusion reads "{name}", which holds the variant or an outcome')
        return cls(
            design, assignments, columns, now, definitions.lateness, [1, *registered], starts, {}, rules
        )

    @property
    def horizon(self) -> datetime:
        """Every row from before this time should have reached its table."""
        return self.now - self.lateness

    def cutoff(self, metric: Metric) -> datetime | None:
        """Return the time before which a unit's first exposure makes its window closed. None closes all."""
        window = _longest(metric, self.columns)
        if not self.assignments.time or (window is None and self.design.feeding.restates):
            return None
        doubted = [name for name in self.doubts if name in self.with_steps(metric.slots)]
        held = [self.doubts[name] - (self.columns[name].final_after or timedelta(0)) for name in doubted]
        return min([self.horizon - (window or timedelta(0)), *held])

    @property
    def exposed_id(self) -> str:
        """The column of the ids that exclusions name. A later link could be an effect of the treatment."""
        return SENT_ID if self.design.feeding.joins else self.assignments.unit

    def counts_until(self, name: str) -> datetime | None:
        """Give the plan's end for a column of events that has no window, and would otherwise never close."""
        column = self.columns[name]
        is_endless = column.has_events and not (column.window or column.before)
        return self.eligibility.ends if is_endless and self.assignments.time else None

    @property
    def in_assignments(self) -> list[str]:
        """The columns of numbers that no table of events holds."""
        return [name for name in measured(self.design) if not self.columns[name].has_events]

    def needs(self, metric: Metric) -> list[str]:
        """All the columns behind a metric."""
        return self.with_steps([*metric.slots, *metric.regressors])

    def trusted_at(self, name: str) -> str:
        """Where the user lists what a column trusts, for a message."""
        if not self.design.feeding.joins:
            return f'"metrics.{name}.trusted" in the source'
        owner = next(metric for metric in self.design.metrics if name in self.needs(metric))
        return f'"trusted.{owner.name}" in the design'

    def with_steps(self, names: Iterable[str | None]) -> list[str]:
        """List these columns, each preceded by the columns that it is computed from."""
        return list(
            dict.fromkeys(each for name in names if name for each in (*self.columns[name].parts, name))
        )

    def scans(self, names: Iterable[str]) -> list[dict[str, BoundColumn]]:
        """Those of the named columns that come from events, grouped by their table."""
        scans: dict[tuple[str | None, ...], dict[str, BoundColumn]] = {}
        for name in names:
            if (column := self.columns[name]).has_events:
                scans.setdefault(column.scan, {})[name] = column
        return list(scans.values())

    def kinds(self, relation: Relation) -> dict[str, Kind]:
        """Return the columns to read from a relation with their types, which a CSV file does not record."""
        kinds: dict[str | None, Kind] = {}
        if isinstance(relation, BoundColumn):
            readers = [column for column in self.columns.values() if column.scan == relation.scan]
            for column in readers:
                if column.aggregate in ("count", "count_distinct"):
                    kinds.setdefault(column.value, "text")
                else:
                    kinds[column.value] = "number"
            kinds.update({name: "number" for column in readers for name in column.compared})
            for name in (column.currency[0] for column in readers if column.currency):
                kinds.setdefault(name, "optional" if name == CURRENCY else "text")
            labels: list[str | None] = [name for column in readers for name in column.texts]
            for column in readers:
                kinds.setdefault(column.partition, "text")
        else:
            binary = {metric.column for metric in self.design.metrics if metric.type == "proportion"}
            for name, column in self.columns.items():
                if not column.has_events:
                    kinds[column.value or name] = "text"
            for name in self.in_assignments:
                kinds[self.columns[name].value or name] = "binary" if name in binary else "number"
            kinds[self.assignments.phase] = "number"
            labels = [self.assignments.variant, *relation.filtered]
            rules = self.eligibility
            for name in rules.columns:
                kinds.setdefault(name, "text" if name in filtered_columns(rules.exclude) else "optional")
            if rules.exclusions.units or relation.unit in rules.columns:
                kinds[self.exposed_id] = "text"
        kinds.update(dict.fromkeys([relation.unit, *labels], "text"))
        kinds[relation.time] = "time"
        return {name: kind for name, kind in kinds.items() if name}


def _longest(metric: Metric, columns: Mapping[str, BoundColumn]) -> timedelta | None:
    windows = [
        columns[each].final_after for name in metric.slots if name for each in (name, *columns[name].parts)
    ]
    return max((window for window in windows if window is not None), default=None)


def _columns(definitions: Definitions, design: DesignFields) -> dict[str, BoundColumn]:
    columns = bound(definitions, design)
    if unknown := [name for name in definitions.metrics if name not in columns]:
        raise Invalid(f"metrics.{unknown[0]}: the design has no such column; it has: {', '.join(columns)}")
    # Without a time of exposure a table's values are taken as final, as those of a batch are.
    if definitions.assignments.time:
        _take_windows(design, columns)
    covariates = {name for metric in design.metrics for name in metric.slots[2:]}
    for name, column in columns.items():
        if column.has_events and not column.before:
            if name in covariates:
                raise Invalid(f'metrics.{name}: a covariate comes from before exposure; give "before: 14d"')
            if name in label_columns(design):
                raise Invalid(f'metrics.{name}: it has to be fixed before exposure; give "before: 14d"')
            if not column.window and not design.feeding.restates:
                where = f'the definition of "{name}"' if column.event else f"metrics.{name}"
                raise Invalid(f'{where}: give a "window", such as 7d, after which a value is final')
        if column.window and not definitions.assignments.time:
            raise Invalid(f'metrics.{name}: a "window" needs a "time" column in the assignments')
        for entry in column.trusted:
            if entry not in design.variants and not is_day(entry):
                raise Invalid(
                    f'metrics.{name}.trusted: "{entry}" is neither a day (2026-12-25) nor a variant '
                    f"({', '.join(design.variants)})"
                )
    return columns


def _take_windows(design: DesignFields, columns: dict[str, BoundColumn]) -> None:
    """Give the design's window to the columns that state none, and refuse a contradiction."""
    stated = [(metric, metric.window) for metric in design.metrics if metric.window is not None]
    # Shortest first: a column that two metrics share has to close within both of their windows.
    for metric, window in sorted(stated, key=lambda pair: pair[1]):
        for name in filter(None, metric.slots[:2]):
            if window and columns[name].window is None and not columns[name].before:
                columns[name] = columns[name].model_copy(update={"window": window})
        if (longest := _longest(metric, columns) or timedelta(0)) != window:
            raise Invalid(
                f'metric "{metric.name}" has a window of {written(window)} in the design, but its columns '
                f"close after {written(longest)}; make the two agree, or leave one out"
            )


def _starts(definitions: Definitions, registered: Mapping[int, datetime]) -> dict[int, datetime]:
    if definitions.assignments.phase:
        return {}
    if unknown := definitions.phase_starts.keys() - registered.keys():
        raise Invalid(f"phase_starts: {min(unknown)} is not a phase after the first; post the phase first")
    starts = {**registered, **definitions.phase_starts}
    if starts and not definitions.assignments.time:
        raise Invalid('assignments: with several phases, name a "time" or a "phase" column')
    if any(earlier >= later for earlier, later in pairwise(starts.values())):
        raise Invalid("phase_starts: each phase must start after the one before it")
    return starts
