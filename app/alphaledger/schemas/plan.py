"""Sizing an experiment before it starts."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from alphaledger.schemas.base import FieldError, Identifier, Name, Number, Request
from alphaledger.schemas.design import EXAMPLE, Design
from alphaledger.schemas.duration import Duration
from alphaledger.schemas.kinds import Method
from alphaledger.schemas.metrics.metric import Metric
from alphaledger.schemas.programme import UsualEffects

Share = Annotated[float, Field(ge=1e-6, le=0.999999)]
Positive = Annotated[float, Field(ge=1e-15, le=1e15)]
BASELINE_WEEKS = 4
"""A measured baseline is that of the units of a test this long."""


class Baseline(Request):
    """A metric as it is today."""

    mean: Number | None = None
    variance: float | None = Field(
        None, gt=0, le=1e200, description="Per unit, after any CUPED; a proportion's follows from its mean"
    )
    quantiles: dict[Share, Positive] | None = Field(
        None,
        min_length=2,
        max_length=100,
        description='For a quantile metric, in place of the others: two near its own, as {"0.9": 700, …}',
    )


class Effect(Request):
    """The true improvement to detect. Its sign follows from the metric's `better`."""

    relative: Number | None = None
    absolute: Number | None = None


def _attainable(power: float) -> float:
    if not 0.1 <= power <= 0.99:
        raise ValueError("it must be between 10% and 99% (0.1 and 0.99)")
    return power


class PlanRequest(Design):
    model_config = ConfigDict(
        json_schema_extra={"examples": [EXAMPLE | {"baseline": {"mean": 0.1}, "effect": {"relative": 0.1}}]}
    )

    id: Identifier = "plan"
    entry: Name | None = Field(
        None, description="The event at which units would enter. The baselines and arrivals are then measured"
    )
    baseline: Baseline = Field(
        Baseline(), description="For the first primary, or a safe rollout's first margin"
    )
    guardrails: dict[Name, Baseline] = Field(
        {}, max_length=10, description="The baselines of other margins to clear, by metric"
    )
    effect: Effect | None = Field(
        None,
        description="Leave it out to ask what effect the design's own plan can find. "
        "A safe rollout assumes none",
    )
    power: Annotated[float, AfterValidator(_attainable)] = Field(0.8, description="From 0.1 to 0.99")
    units_per_day: float | None = Field(None, ge=1e-3, le=1e15, description="New units, over all variants")
    looks: int = Field(
        14, ge=1, le=100, description="Batches of equal size. With a `duration`, the default is one a day"
    )

    @model_validator(mode="after")
    def _measured_or_stated(self) -> Self:
        if not self.entry and "baseline" not in self.model_fields_set:
            raise FieldError("baseline", 'give it, or name the event at which units would enter as "entry"')
        if self.entry and (self.baseline != Baseline() or self.units_per_day):
            raise FieldError(
                "entry", 'it takes the place of "baseline" and "units_per_day"; give one or the other'
            )
        return self

    @property
    def sized_metrics(self) -> list[Metric]:
        """The first primary, if there is one, and then every metric with a margin."""
        primaries = [metric for metric in self.metrics if metric.role == "primary"]
        return [*primaries[:1], *(metric for metric in self.metrics if metric.margin)]


class SuggestedCap(BaseModel):
    cap: float
    floor: float | None = None
    saves: float = Field(description="The share of the units, for the same relative lift")


class MeasuredMetric(BaseModel):
    baseline: Baseline = Field(
        description=f"In a test of {BASELINE_WEEKS} weeks, or the longest in `by_week`"
    )
    by_week: list[Baseline] = Field([], description="In tests of 1, 2, 3… weeks, since regulars enter first")
    history_saves: float | None = Field(None, description="The share of the variance that history removes")
    cap: SuggestedCap | None = Field(None, description="Where a few huge values cost much of the traffic")


class Measured(BaseModel):
    """What the stored events say."""

    entry: str
    since: datetime = Field(description="When the first of the measured units entered")
    until: datetime
    new_units: list[float] = Field(description="On the first day of a test, the second, and so on")
    metrics: dict[str, MeasuredMetric]


class PowerPoint(BaseModel):
    units: int
    power: float


class EffectSize(BaseModel):
    absolute: float
    relative: float | None = Field(description="Null where the baseline is 0")


class Length(BaseModel):
    units: int
    days: float | None


class Expected(BaseModel):
    """Averages for a team that follows the outlook: it ships at a pass, and gives up when advised to."""

    with_effect: Length
    without_effect: Length = Field(description="In a safe rollout: when the harm equals the margin")
    power: float = Field(description="What is left of the power, since giving up is sometimes a mistake")


class Option(BaseModel):
    """A limit that the design could be registered with."""

    duration: Duration | None = Field(description="Null if arrivals are unknown; use `units` as `max_units`")
    units: int = Field(description="The longest run")
    power: float = Field(description="For the plan's `effect`")
    detects: EffectSize | None = Field(
        description="The smallest effect that it finds with the power asked for; in a safe rollout, the "
        "smallest margin that it clears. Null if there is none"
    )
    expected: Expected


class Plan(BaseModel):
    alpha: float | None = Field(description="The level that this design would get now")
    alpha_reason: str = Field(description="Why it has that level, and what that costs in days")
    method: Method
    units: int = Field(description="The longest run, over all variants")
    power: float = Field(description="The chance of a win that clears every margin with a baseline")
    days: int | None = Field(description="The longest run")
    effect: EffectSize | None = Field(description="The one asked for, or else the smallest that can be found")
    expected: Expected
    stated: Option | None = Field(description="The design's own `duration`, if arrivals are known")
    recommended: Option = Field(description="A generous `duration`; stopping early keeps its cost low")
    saving: float | None = Field(description="The share of `units` that a `duration` would save, if any")
    usual_effects: UsualEffects
    measured: Measured | None = Field(description="Given an `entry`")
    instead: list[str] = Field([], description="If it would take too long to run: that, and what could run")
    advice: list[str] = Field(description="The plan in plain sentences")
    fixed_horizon_units: int = Field(description="What a test with a single look would need")
    curve: list[PowerPoint] = Field(description="The power of the same design at other sizes")
