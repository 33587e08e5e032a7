"""A metric of a design."""

from typing import Literal, Self

from pydantic import Field, model_validator

from alphaledger.schemas.base import Extent, Name, Number, Request
from alphaledger.schemas.duration import Duration

Role = Literal["primary", "secondary", "guardrail"]


class Amount(Request):
    """The size of an effect: a share of the control's mean (0.02 is 2%), or in the metric's own units."""

    relative: float | None = Field(None, ge=0, le=1000)
    absolute: Extent | None = None

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if (self.relative is None) == (self.absolute is None):
            raise ValueError('give either "relative" or "absolute"')
        return self

    @property
    def size(self) -> float:
        return self.relative or self.absolute or 0.0


class Metric(Request):
    name: Name
    column: Name | None = Field(None, description="Default: the name")
    type: Literal["mean", "proportion", "ratio", "quantile"] = "mean"
    denominator: Name | None = Field(None, description="A ratio's denominator column")
    quantile: float | None = Field(None, ge=1e-6, le=0.999999, description="0.95 for p95")
    role: Role | None = Field(None, description="Default: the first metric is primary, the rest secondary")
    better: Literal["higher", "lower"] = Field("higher", description="A guardrail must state it")
    min_effect: Amount | None = Field(None, description="What a primary must exceed to win")
    margin: Amount | None = Field(
        None,
        description="The harm that must be ruled out before a launch. A guardrail must state it; "
        "null blocks on proven harm only",
    )
    covariate: Name | None = Field(None, description="A column measured before assignment (CUPED)")
    covariate_denominator: Name | None = None
    cap: Number | None = Field(
        None, description="Values above it count as it; a ratio's denominator shrinks in step"
    )
    bounds: tuple[Number, Number] | None = Field(None, description="Values outside, once capped, are errors")
    missing: Literal["zero", "skip"] | None = Field(None, description="Default: an empty cell is an error")
    window: Duration | None = Field(None, description="How long after its exposure a unit's value is final")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        self.column = self.column or self.name
        unstated = {"better", "margin"} - self.model_fields_set
        faults = {
            'type "ratio" and "denominator" go together': (self.type == "ratio") != bool(self.denominator),
            'type "quantile" and "quantile" go together': (self.type == "quantile") != bool(self.quantile),
            '"covariate_denominator" needs a "covariate"': self.covariate_denominator and not self.covariate,
            "a quantile takes no covariate": self.type == "quantile" and self.covariate,
            "a covariate is measured before assignment, so it can't be the metric's own column": (
                self.covariate and self.covariate in (self.column, self.denominator)
            ),
            'a proportion takes no "cap"': self.type == "proportion" and self.cap is not None,
            '"bounds" are [lowest, highest]': self.bounds and self.bounds[0] >= self.bounds[1],
            'a guardrail must state "better": "higher" or "lower"': (
                self.role == "guardrail" and "better" in unstated
            ),
            'a guardrail must state its "margin": the harm to rule out, or null for proven harm only': (
                self.role == "guardrail" and "margin" in unstated
            ),
            'only a guardrail has a "margin"; set "role": "guardrail"': self.margin
            and self.role != "guardrail",
            'a "margin" must be above 0, or null': self.margin and not self.margin.size,
            "a proportion's absolute margin or min_effect is below 1 (0.02 is two points)": (
                self.type == "proportion"
                and any((amount.absolute or 0) >= 1 for amount in (self.margin, self.min_effect) if amount)
            ),
        }
        for fault, found in faults.items():
            if found:
                raise ValueError(f'metric "{self.name}": {fault}')
        return self

    @property
    def slots(self) -> tuple[str | None, ...]:
        """The columns behind the value, denominator, covariate and covariate denominator."""
        return self.column, self.denominator, self.covariate, self.covariate_denominator

    @property
    def span(self) -> tuple[float, float] | None:
        """The range that every value lies in, if one is known."""
        return (0.0, 1.0) if self.type == "proportion" else self.bounds

    @property
    def sign(self) -> float:
        """1 if higher is better, -1 if lower is."""
        return 1.0 if self.better == "higher" else -1.0
