"""Results that are computed on request: segments, interactions, comparisons, quantiles and the next split."""

from datetime import datetime

from pydantic import BaseModel, Field, computed_field

from alphaledger.schemas.base import Name, Request
from alphaledger.schemas.experiment import Interval, Result
from alphaledger.schemas.formats import lift
from alphaledger.schemas.metrics.metric import Metric


class SegmentResult(Result):
    """One segment's result. `p_value` is two-sided and uncorrected; `alpha` covers all segments together."""

    by: str
    value: str = Field(description='"other" holds the rare values, and "" the empty cells')


class Difference(BaseModel):
    """Whether the effect is the same in all segments of a column."""

    by: str
    metric: str
    variant: str
    p_value: float
    alpha: float
    differs: bool


class SegmentColumn(BaseModel):
    by: str
    units: int = Field(description="The number of units that it covers")
    since: datetime | None = Field(description="When it was added, if it lacks earlier units")
    mismatched: list[str] = Field(description="Values with a sample ratio mismatch, which are not tested")


class Segments(BaseModel):
    items: list[SegmentResult]
    differences: list[Difference]
    columns: list[SegmentColumn]


class SegmentFilter(Request):
    by: list[Name] = Field([], max_length=200)
    metric: list[Name] = Field([], max_length=200)
    variant: list[Name] = Field([], max_length=200)


class GroupEffect(BaseModel):
    units: int
    estimate: float = Field(description="Treatment minus control")
    standard_error: float
    relative: float | None = Field(description="As a share of the control's mean")

    def shown(self, metric: Metric) -> str:
        return metric.format_change(self.estimate) if self.relative is None else lift(self.relative)


class Interaction(BaseModel):
    """One treatment beside one treatment of another experiment, on a primary of this one."""

    metric: str
    variant: str
    experiment: str = Field(description="The other experiment")
    ledger: str | None = Field(description="The other experiment's ledger")
    other_variant: str
    units: int = Field(description="The units that are in both")
    effect_of: str = Field(description="The experiment whose effect is shown: the one that most met second")
    alone: GroupEffect = Field(description="Its effect in the control of the experiment that came first")
    together: GroupEffect = Field(description="Its effect in the treatment of that experiment")
    p_value: float
    alpha: float = Field(description="Corrected for all the interactions that are tested")
    differs: bool = Field(description="The two effects neither add up nor multiply")
    undoes: bool = Field(description="They differ, and together gain less")
    blocks: bool = Field(description="They undo each other, the other has shipped, and no gain is shown")


class Interactions(BaseModel):
    items: list[Interaction] = Field(description="The most evident first")
    checked: bool = Field(description="False until a pass is in sight or a refresh is asked for")


class PairResult(Result):
    """The result of `variant` against another treatment, whose figures are in the control's fields."""

    against: str


class Comparisons(BaseModel):
    items: list[PairResult]


class ComparisonFilter(Request):
    metric: list[Name] = Field([], max_length=200)
    variant: list[Name] = Field([], max_length=200)
    against: list[Name] = Field([], max_length=200)


class Allocation(BaseModel):
    metric: str
    level: float = Field(description="The chance of dropping the best arm or naming a wrong one")
    variants: list[str]
    weights: list[float] = Field(description="For the next phase, in the order of `variants`")
    dropped: list[str] = Field(description="Treatments that are beaten, fail their gate or have no weight")
    leader: str
    best: str | None = Field(description="The best of the variants that are kept, once it is identified")
    left_out: dict[str, str] = Field({}, description="Why, for each treatment that was not considered")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def summary(self) -> str:
        """Say which variant is ahead, and why any other was not considered."""
        rest = " among the others" if self.left_out else ""
        ahead = f"“{self.best}” is the best{rest} on “{self.metric}”."
        if self.best is None:
            ahead = f"“{self.leader}” leads{rest} on “{self.metric}”, but is not proven best."
        return " ".join([*(f"“{name}” is left out, as {why}." for name, why in self.left_out.items()), ahead])


class QuantilePoint(BaseModel):
    quantile: float
    estimate: float | None
    interval: Interval


class Band(BaseModel):
    variant: str
    units: int
    quantiles: list[QuantilePoint]


class Quantiles(BaseModel):
    metric: str
    level: float = Field(description="The chance that any band ever misses at any quantile")
    bands: list[Band]
