"""An experiment's design: what is compared, on which metrics, and under which ledger."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from alphaledger.ledger_limits import MAX_LAG, MAX_STAKE
from alphaledger.schemas.assignment import Assignment
from alphaledger.schemas.base import FieldError, Identifier, Name, Prose, Request, Size, Time
from alphaledger.schemas.changes import Justified
from alphaledger.schemas.duration import Duration, written
from alphaledger.schemas.kinds import (
    ALWAYS_VALID,
    DEFAULT_FEED,
    FEEDS,
    HORIZONS,
    NO_PLAN,
    Feed,
    FeedName,
    Horizon,
    Method,
)
from alphaledger.schemas.metrics.counting import Trusted, Where, is_day
from alphaledger.schemas.metrics.metric import Metric, event_columns
from alphaledger.schemas.population import filtered_columns

Weight = Annotated[float, Field(ge=0, le=1e15)]
Weights = Annotated[
    list[Weight] | dict[Name, Weight],
    Field(description="Shares of traffic on any scale: in the order of `variants`, or by variant"),
]
# YAML reads the labels 0 and true as a number and a boolean.
Label = Annotated[
    Name, BeforeValidator(lambda label: str(label).lower() if isinstance(label, int) else label)
]
SMALLEST_SHARE = 1e-9
MOST_SEGMENTS, LONGEST_SEGMENT = 20, 200
WEEK = timedelta(days=7)
USUAL_LATENESS = timedelta(hours=1)


def ordered_weights(weights: list[float] | dict[str, float], variants: list[str]) -> list[float]:
    """Return the weights in the order of `variants`. A variant that a mapping leaves out gets 0."""
    if isinstance(weights, dict):
        if unknown := [name for name in weights if name not in variants]:
            raise FieldError("weights", f'"{unknown[0]}" is not a variant')
        weights = [weights.get(variant, 0.0) for variant in variants]
    if len(weights) != len(variants):
        raise FieldError("weights", f"give one for each of the {len(variants)} variants")
    if not weights or not weights[0] or not any(weights[1:]):
        raise FieldError("weights", "the control and at least one treatment need a weight above 0")
    if any(0 < weight < SMALLEST_SHARE * sum(weights) for weight in weights):
        raise FieldError("weights", f"a share is 0 or at least {SMALLEST_SHARE:g} of the total")
    return weights


class Columns(Request):
    unit: Name | None = Field("unit", description="null declares that rows have no ids and each is one unit")
    variant: Name = "variant"
    cluster: Name | None = Field(
        None, description="What was randomized, such as a store, if rows are its members"
    )


class DesignFields(Request):
    id: Identifier
    description: Prose | None = None
    hypothesis: Prose | None = Field(None, description="What is expected to happen, and why")
    follows: Identifier | None = Field(
        None, description="The experiment that this one runs again, on new data"
    )
    draft: bool = Field(False, description="A draft gets no alpha and takes no data until it is started")
    owner: Name | None = None
    tags: list[Name] = Field([], max_length=50)
    ledger: Identifier | None = Field("default", description="null makes a rehearsal, without a gate")
    team: Name | None = None
    stake: int = Field(1, ge=1, le=MAX_STAKE, description="The ledger's slots to use; more give more alpha")
    importance: float = Field(1.0, ge=0.1, le=10, description="Only on a `weighted` ledger")
    lag: int | None = Field(None, ge=0, le=MAX_LAG, description="A longer lag than the ledger's")
    holdout_of: list[Identifier] | None = Field(
        None, max_length=1000, description="Makes it a holdout: the launches that its control does not get"
    )
    variants: list[Name] = Field([], description="The first is the control")
    weights: Weights | None = None
    duration: Duration | None = Field(None, description="The longest it runs. Each batch then needs `as_of`")
    starts: Time | None = Field(
        None,
        description="Units first exposed earlier don't count. Default: registration, or a draft's start,"
        " and then earlier units count",
    )
    min_duration: Duration | None = Field(
        None, description="Nothing passes or wins before it. Default: 7d if `duration` is longer, else none"
    )
    futility: float | None = Field(
        0.02,
        ge=0,
        le=0.5,
        description="The chance of a win below which the advice is to stop; null for never",
    )
    auto_finalize: bool = Field(False, description="Finalize once no treatment's advice is `continue`")
    planned_units: Size | None = Field(None, description="Total units planned; it may run past them")
    max_units: Size | None = Field(None, description="Total units at which it ends")
    method: Method | None = Field(None, description="Follows from the plan; may be `mixture` or `exact`")
    feed: FeedName | None = Field(
        None, description="Default: `batches`. State it to send summaries, or rows without ids"
    )
    lateness: Duration | None = Field(
        None, description="On an events feed: how long an event may take to arrive. Default: 1h"
    )
    trusted: dict[Name, Trusted] | None = Field(
        None,
        description="On an events feed, by metric: days (UTC) and variants whose events are right, though"
        " they look missing or repeated",
    )
    variant_labels: dict[Label, Label | None] | None = Field(
        None,
        max_length=1000,
        description="On an events feed: the variant that each of the flag tool's own names or positions"
        " stands for, or null for a label that means a user is not in the experiment",
    )
    assignment: Assignment | None = Field(
        None, description="On an events feed: the service assigns the units. `{}` is enough"
    )
    exclude: Where | None = Field(
        None, description="A filter as in `where`. Units whose first exposure or row matches it don't count"
    )
    columns: Columns = Columns()
    metrics: list[Metric] = Field([], description="The first is the primary unless roles say otherwise")
    segments: list[Name] = Field([], max_length=MOST_SEGMENTS, description="Columns fixed before assignment")
    correction: Literal["by", "bh", "bonferroni"] = Field(
        "by", description="The correction for testing many secondary metrics"
    )

    @property
    def feeding(self) -> Feed:
        return FEEDS[self.feed or DEFAULT_FEED]

    @property
    def values_change(self) -> bool:
        """Whether a randomized unit's value may differ from look to look. A cluster's grows with its rows."""
        return self.feeding.restates or self.columns.cluster is not None

    @property
    def horizon(self) -> Horizon:
        return next((kind for field, kind in HORIZONS.items() if getattr(self, field)), NO_PLAN)

    @property
    def usual_min_duration(self) -> timedelta | None:
        return WEEK if self.duration and self.duration > WEEK else None

    @property
    def has_final_primary(self) -> bool:
        """Whether, on an events feed, a randomized unit's value of the first primary stops changing."""
        primary = next((metric for metric in self.metrics if metric.role == "primary"), None)
        return bool(primary and (primary.window or primary.awaits_definition) and not self.columns.cluster)

    def caused_among(self, names: list[str]) -> list[str]:
        """Return the names that are the variant column or an outcome, which must not exclude a unit."""
        caused = [self.columns.variant, *(name for metric in self.metrics for name in metric.slots[:2])]
        return [name for name in names if name.lower() in {each.lower() for each in caused if each}]

    def ranges(self, metric: Metric) -> list[tuple[float, float] | None]:
        """Return the bounds of a metric's `slots`. `exact` assumes that a covariate has the same scale."""
        exact = self.method == "exact" and metric.role != "secondary"
        return [metric.span, None, metric.span if exact and metric.covariate else None, None]


EXAMPLE: dict[str, Any] = {
    "id": "checkout",
    "variants": ["control", "one_page"],
    "planned_units": 40000,
    "feed": "batches",
    "metrics": [
        {"name": "purchased", "type": "proportion"},
        {"name": "latency", "role": "guardrail", "better": "lower", "margin": {"absolute": 20}},
    ],
}


class Design(DesignFields):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    @model_validator(mode="after")
    def _validate(self) -> Self:
        for position, metric in enumerate(self.metrics):
            metric.role = metric.role or ("secondary" if position else "primary")
        if "min_duration" not in self.model_fields_set:
            self.min_duration = self.usual_min_duration
        if self.feeding.joins and self.lateness is None:
            self.lateness = USUAL_LATENESS
        if self.follows == self.id:
            raise FieldError("follows", "a rerun needs an id of its own")
        for error in self._errors() if self.feeding.analysed else self._external_errors():
            raise error
        if self.weights is not None:
            self.weights = ordered_weights(self.weights, self.variants)
            if not all(self.weights):
                raise FieldError(
                    "weights", "the plan gives every variant traffic; hold one back with a phase"
                )
        for error in self._assignment_errors():
            raise error
        return self

    def _external_errors(self) -> Iterator[FieldError]:
        plan = *HORIZONS, "min_duration", "auto_finalize"
        for field in "variants", "metrics", "weights", *plan, "segments", "exclude", "method":
            if getattr(self, field):
                yield FieldError(
                    field, f'an external experiment has no "{field}": its result comes at finalize'
                )
        if self.ledger is None:
            yield FieldError("ledger", "an external experiment needs a ledger")
        if self.holdout_of is not None:
            yield FieldError("holdout_of", "a holdout needs its data, so it can't be external")

    def _errors(self) -> Iterator[FieldError]:
        if len(self.variants) < 2:
            yield FieldError("variants", "name the control and at least one treatment")
        for field, names in ("variants", self.variants), ("metrics", [m.name for m in self.metrics]):
            first = dict[str, int]()
            for at, name in enumerate(names):
                if first.setdefault(name, at) != at:
                    yield FieldError(f"{field}[{at}]", f'"{name}" appears twice')
        if not self.has_primary and not any(metric.margin for metric in self.metrics):
            yield FieldError("metrics", "a design needs a primary metric, or a guardrail with a margin")
        if self.holdout_of is not None and not (self.ledger and self.has_primary):
            yield FieldError("holdout_of", "a holdout needs the ledger of its launches, and a primary metric")
        yield from self._plan_errors()
        yield from self._feed_errors()
        yield from self._segment_errors()
        for name in self.caused_among(filtered_columns(self.exclude or {})):
            yield FieldError(
                "exclude", f'"{name}" is the variant or an outcome; use a column fixed before assignment'
            )
        if self.columns.unit == self.columns.variant:
            yield FieldError("columns", "the unit and the variant need a column each")
        # The service copies the library's definitions in, and then checks the design again.
        event_columns([metric for metric in self.metrics if not metric.awaits_definition])
        for at, metric in enumerate(self.metrics):
            for error in () if metric.awaits_definition else self._metric_errors(metric):
                yield FieldError(f"metrics[{at}]", f'metric "{metric.name}": {error}')

    def _plan_errors(self) -> Iterator[FieldError]:
        if len(plans := [f'"{field}"' for field in HORIZONS if getattr(self, field) is not None]) > 1:
            yield FieldError(None, f"give {' or '.join(plans)}, not {'both' if len(plans) == 2 else 'all'}")
        if self.duration == timedelta(0):
            yield FieldError("duration", "it must be longer than 0, such as 14d")
        if self.duration and self.min_duration and self.min_duration > self.duration:
            yield FieldError("min_duration", f"it is longer than the duration of {written(self.duration)}")
        if self.feeding.restates and self.method == "exact":
            yield FieldError(
                "method", f'the feed "{self.feed}" does not take method "exact": its values keep changing'
            )
        if self.method not in (None, *ALWAYS_VALID, self.default_method):
            yield FieldError(
                "method", f'method "{self.method}" does not follow from this design; leave "method" out'
            )

    def _feed_errors(self) -> Iterator[FieldError]:
        if self.variant_labels and not self.feeding.joins:
            yield FieldError("variant_labels", '"variant_labels" is for "feed": "events"')
        for label, variant in (self.variant_labels or {}).items():
            if variant is not None and variant not in self.variants:
                yield FieldError(f"variant_labels.{label}", f'"{variant}" is not a variant')
            if label in self.variants and label != variant:
                yield FieldError(
                    "variant_labels", f'"{label}" is the name of a variant, and can stand for no other'
                )
        if not self.feeding.joins and (self.lateness is not None or self.trusted):
            yield FieldError(
                None, '"lateness" and "trusted" are for "feed": "events"; a sync takes them from its source'
            )
        for name, entries in (self.trusted or {}).items():
            if name not in (metric.name for metric in self.metrics):
                yield FieldError("trusted", f'"{name}" is not a metric of this design')
            for entry in entries:
                if entry not in self.variants and not is_day(entry):
                    yield FieldError(
                        f"trusted.{name}", f'"{entry}" is neither a day (2026-12-25) nor a variant'
                    )

    def _assignment_errors(self) -> Iterator[FieldError]:
        if not (assignment := self.assignment):
            return
        if not self.feeding.joins:
            yield FieldError("assignment", 'the service assigns units only with "feed": "events"')
        if self.columns.cluster not in (None, assignment.by):
            yield FieldError("assignment.by", f'clusters are randomized, so it is "{self.columns.cluster}"')
        if assignment.adaptive and not self.has_final_primary:
            yield FieldError("assignment.adaptive", 'it needs a primary with a "window", and no clusters')
        yield from assignment.errors(self.variants, self.planned_weights, self.holdout_of is not None)

    def _segment_errors(self) -> Iterator[FieldError]:
        columns, outcomes = self.columns, {name for metric in self.metrics for name in metric.slots[:2]}
        for name in self.segments:
            if self.segments.count(name) > 1 or name in (columns.unit, columns.variant):
                yield FieldError("segments", f'"{name}" appears twice, or is the unit or variant column')
            if name in outcomes:
                yield FieldError(
                    "segments", f'"{name}" is an outcome, and a segment has to be fixed before assignment'
                )
        if columns.cluster and columns.cluster in {columns.unit, columns.variant, *outcomes}:
            yield FieldError("columns", "the cluster needs a column of its own")
        if columns.cluster and (self.segments or self.method == "exact"):
            yield FieldError(
                "segments" if self.segments else "method",
                'a design with clusters takes no "segments" and no method "exact", which count on'
                " single units",
            )

    def _metric_errors(self, metric: Metric) -> Iterator[str]:
        if self.feeding.joins and set(filter(None, metric.slots)) - metric.event_columns.keys():
            yield 'on an events feed, "use" a definition that has an "event", or give its "events"'
        if self.columns.cluster and (metric.type == "quantile" or metric.regressors):
            yield "with clusters, a metric is no quantile and has at most one covariate"
        if self.method == "exact" and metric.role != "secondary" and (metric.regressors or metric.unpinned):
            yield 'method "exact" takes one covariate, and a "cap" or "floor" only as a number'
        if metric.min_effect and metric.role != "primary":
            yield 'only a primary has a "min_effect"'
        if shared := {self.columns.unit, self.columns.variant} & {*metric.slots, *metric.regressors} - {None}:
            yield f'"{shared.pop()}" is the unit or variant column'
        if metric.type == "quantile" and self.feeding.restates and not (self.feeding.joins and metric.window):
            lacking = 'it needs a "window"' if self.feeding.joins else "it can't come from snapshots"
            yield f"a quantile needs each unit's final value, so {lacking}"
        if self.method == "exact" and metric.role != "secondary" and metric.type != "quantile":
            if metric.type == "ratio" or metric.covariate_denominator:
                yield 'method "exact" takes no ratios, except as secondary metrics'
            if not metric.span:
                yield 'method "exact" needs its "bounds"'
            elif metric.span[0] < 0 and any(a and a.relative for a in (metric.margin, metric.min_effect)):
                yield 'with method "exact", a relative amount needs bounds that start at 0 or above'
            if metric.missing == "skip":
                yield 'method "exact" averages over every assigned unit, so "missing" can only be "zero"'

    @property
    def has_primary(self) -> bool:
        """Whether it tests for a win, and so takes alpha from the ledger. A safe rollout does not."""
        return not self.feeding.analysed or any(metric.role == "primary" for metric in self.metrics)

    @property
    def default_method(self) -> Method:
        return self.horizon.for_restated_totals if self.values_change else self.horizon.for_final_values

    @property
    def planned_weights(self) -> list[float]:
        return list(self.weights) if isinstance(self.weights, list) else [1.0] * len(self.variants)


class NewPhase(Justified):
    model_config = ConfigDict(json_schema_extra={"examples": [{"weights": [50, 50]}]})

    weights: Weights
    starts: Time | None = Field(None, description="When the allocation changed, or will; default: now")


class PhaseCorrection(Justified):
    model_config = ConfigDict(json_schema_extra={"examples": [{"weights": [90, 10]}]})

    weights: Weights | None = None
    starts: Time | None = None
