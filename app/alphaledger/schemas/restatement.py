"""All of an experiment's totals, recomputed from exposures and events, and where they came from."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import ConfigDict, Field

from alphaledger.schemas.base import Count, Extent, Name, Number, Prose, Request, Serial, Time
from alphaledger.schemas.data import Summary
from alphaledger.schemas.experiment import SourceCheck
from alphaledger.schemas.follow_up import FollowUp
from alphaledger.schemas.population import Omitted


class PhaseSummary(Summary):
    """Each unit is in one row of a metric: the `open` one until its window closes, then the other."""

    phase: Serial = 1


class Finding(Request):
    """Why a metric's values can't be trusted. It blocks the gate until a restatement comes without it."""

    check: SourceCheck
    variant: Name | None = Field(None, description="If it concerns one variant's events")
    detail: Prose = Field(min_length=1, description="The numbers, and what to do")
    blocks: bool = Field(True, description="False for one that is too small to matter, and is only shown")


@dataclass(frozen=True)
class LinkBias:
    """Links made after the exposure may have added between `low` and `high` to a treatment's effect.

    Allowing for that adds `noise` to the effect's standard error.
    """

    low: Number
    high: Number
    noise: Number


class Provenance(Request):
    """Where one metric's totals came from."""

    definition: dict[Name, Prose] = Field(
        max_length=100, description="How its values are computed, by part. The first one sent is pinned"
    )
    covers: Time | None = Field(
        None, description="The units first exposed before this time have closed windows; default `as_of`"
    )
    through: Time | None = Field(
        None,
        description="Time after this adds no unit and lengthens no window; default `as_of`."
        " If that is no later than the plan's last look, these totals correct that look",
    )
    limits: dict[Literal["cap", "floor"], Number] = Field(
        {}, description="The values that were applied for the design's quantile limits. They are pinned"
    )
    entry_days: Extent | None = Field(
        None, description="The days over which the units with closed windows were first exposed"
    )
    findings: list[Finding] = Field([], max_length=100)
    link_bias: dict[Name, LinkBias] = Field({}, description="By treatment")
    follow_up: FollowUp | None = Field(None, description="For a primary, if it has been computed")


EXAMPLE: dict[str, Any] = {
    "as_of": "2026-03-10T06:30:00Z",
    "rows": [
        {"variant": "control", "metric": "purchased", "n": 1000, "successes": 101},
        {"variant": "one_page", "metric": "purchased", "n": 1000, "successes": 118},
    ],
    "metrics": {"purchased": {"definition": {"table": "orders"}}, "latency": {"definition": {}}},
}


class Restatement(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    as_of: Time = Field(description="The time up to which the tables were read")
    rows: list[PhaseSummary] = Field(description="A row that is left out has no units")
    metrics: dict[Name, Provenance] = Field(description="For every metric of the design")
    mixed: Count = Field(0, description="Units seen in two variants, whether kept in their first or left out")
    left_out: Count = Field(0, description="Mixed units left out, since their first variant is unknown")
    omitted: Omitted = Field(Omitted(), description="The other exposures and units that are in no row")
    eligibility: Name | None = Field(None, description="A digest of the rules that chose the units")
