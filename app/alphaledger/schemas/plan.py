"""Sizing an experiment before it starts."""

from pydantic import BaseModel, ConfigDict, Field

from alphaledger.schemas.base import Identifier, Number, Request
from alphaledger.schemas.design import EXAMPLE, Design
from alphaledger.schemas.horizons import Method


class Baseline(Request):
    mean: Number
    variance: float | None = Field(
        None, gt=0, le=1e200, description="Per unit, after any CUPED; a proportion's follows from its mean"
    )


class Effect(Request):
    """The true improvement to detect. Its sign follows from the metric's `better`."""

    relative: Number | None = None
    absolute: Number | None = None


class PlanRequest(Design):
    model_config = ConfigDict(
        json_schema_extra={"examples": [EXAMPLE | {"baseline": {"mean": 0.1}, "effect": {"relative": 0.1}}]}
    )

    id: Identifier = "plan"
    baseline: Baseline = Field(description="Of the first primary, or of a safe rollout's first margin")
    effect: Effect | None = Field(None, description="Not needed for a safe rollout, which assumes none")
    power: float = Field(0.8, ge=0.1, le=0.99)
    units_per_day: float | None = Field(None, ge=1e-3, le=1e15)
    looks: int = Field(14, ge=1, le=100, description="Batches of equal size in which the data arrives")


class PowerPoint(BaseModel):
    units: int
    power: float


class Plan(BaseModel):
    alpha: float | None = Field(description="The level that this design would draw now")
    method: Method
    units: int = Field(description="Over all variants; register with this as `planned_units` or `max_units`")
    power: float
    days: int | None
    fixed_horizon_units: int = Field(description="What a test with a single look would need")
    curve: list[PowerPoint] = Field(description="The power of the same design at other sizes")
