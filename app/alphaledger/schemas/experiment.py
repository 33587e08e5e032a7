"""What the service says about an experiment."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from alphaledger.schemas.assignment import Serving, StopCause
from alphaledger.schemas.base import Prose, Request
from alphaledger.schemas.changes import Override
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.headline import Headline
from alphaledger.schemas.metrics.metric import Metric, Role
from alphaledger.schemas.population import Population
from alphaledger.schemas.review import Review

Status = Literal["draft", "running", "finalized"]
Decision = Literal["win", "loss", "inconclusive", "invalid"]
Verdict = Literal["better", "worse", "undecided"]
Advice = Literal["continue", "ship", "stop"]
SourceCheck = Literal[
    "stale_source",
    "unmatched_ids",
    "repeated_events",
    "invalid_values",
    "refused_rows",
    "uneven_links",
    "placeholder_id",
]
Check = Literal[
    "sample_ratio_mismatch",
    "missing_values",
    "multiple_exposure",
    "coverage",
    SourceCheck,
    "repeated_batch",
    "covariate_imbalance",
    "fading",
    "interaction",
    "segment_harm",
    "drift",
    "voided",
    "reused_data",
    "override",
    StopCause,
]
Interval = tuple[float | None, float | None]


class Lift(BaseModel):
    """The effect as a share of the control's mean."""

    estimate: float
    interval: Interval | None


class Expected(BaseModel):
    """The lift to expect after launch, given the ledger's history. It never decides a verdict."""

    relative: float
    interval: tuple[float, float] = Field(description="Contains the true lift with a chance of 90%")
    learned_from: int = Field(description="Past experiments used; with few, a cautious default dominates")
    reason: str | None = Field(None, description="Why it is not between 0 and the observed lift, if so")


class LaterEffect(BaseModel):
    """The effect in the units' later days, where a gain is shown to fade."""

    days: str = Field(description="Since each unit's exposure, such as 7-13")
    control_mean: float
    estimate: float
    standard_error: float


class OpenWindows(BaseModel):
    """Units whose values may still change. They are watched for harm, and prove nothing else."""

    control_units: int
    units: int
    control_mean: float | None = Field(None, description="Provisional, like `estimate`; null for a quantile")
    mean: float | None = None
    estimate: float | None = Field(description="So far, over open and closed windows together")
    worse: bool


class Result(BaseModel):
    """One treatment against the control on one metric. Unknown or unbounded is null."""

    metric: str
    variant: str
    role: Role
    alpha: float = Field(description="The level that `p_value` is judged at")
    control_units: int
    units: int
    control_mean: float | None
    mean: float | None
    estimate: float | None = Field(description="Treatment minus control")
    standard_error: float | None
    interval: Interval | None
    relative: Lift | None
    expected: Expected | None = Field(None, description="For a primary")
    later: LaterEffect | None = Field(None, description="If the gain fades: what `expected` comes from")
    chance_to_beat_control: float | None = Field(None, description="For a primary, from the same prior")
    expected_reason: str | None = Field(None, description="Why those two are null for a primary")
    p_value: float
    verdict: Verdict
    cleared: bool | None = Field(description="For a guardrail with a margin: whether that harm is ruled out")
    reason: str | None = Field(description="Why there is no interval, or else why there is no lift")
    traffic_saved: float | None = Field(None, description="The share of the units that covariates save")
    days_saved: float | None = Field(None, description="The further days that those units would have taken")
    clusters: tuple[int, int] | None = Field(None, description="Clusters in the control and the treatment")
    skipped: tuple[int, int] = Field((0, 0), description="Units without a value: control's, treatment's")
    covers: datetime | None = Field(None, description="It covers units exposed up to this time, if known")
    added_at: datetime | None = Field(None, description="When it was added or corrected, if after data")
    missed: int = Field(0, description="Earlier units that it does not cover, over all variants")
    since: datetime | None = Field(None, description="If it missed any, it covers those after this time")
    open: OpenWindows | None = None
    awaits: str | None = Field(None, description="What it still needs before the gate can pass")
    final: bool = Field(False, description="It has had its last look, and is now only watched for harm")

    def shown_means(self, metric: Metric) -> list[str]:
        """Show the control's mean and the treatment's. Until a window has closed, they are provisional."""
        means = self.control_mean, self.mean
        if means == (None, None) and self.open and self.open.mean is not None:
            means = self.open.control_mean, self.open.mean
            return [f"{metric.format_value(mean)} (provisional)" for mean in means]
        return [metric.format_value(mean) for mean in means]

    @property
    def coverage(self) -> str | None:
        """A sentence on which units it covers, if its metric was added late."""
        if not self.added_at:
            return None
        covers = "covers every unit"
        if self.since:
            covers = f"lacks the {self.missed:,} units up to {self.since:%Y-%m-%d %H:%M} UTC"
        return f'"{self.metric}" was added or corrected on {self.added_at:%Y-%m-%d}, and {covers}'


class Flag(BaseModel):
    check: Check
    detail: str = Field(description="The numbers, and what to do")
    blocks: bool = Field(False, description="If true, the gate can't pass while the flag is raised")
    metric: str | None = None
    variant: str | None = Field(None, description="If it names a treatment, it concerns no other")


class Outlook(BaseModel):
    """What to do about one treatment. It is advice: no guarantee depends on following it."""

    advice: Advice
    reason: str
    chance_to_win: float | None = Field(description="The chance of a pass by the end; null while unknown")
    units_left: int | None = Field(description="Units until the end, over all variants")
    days_left: float | None = Field(description="Days from the latest data to the end, at the current rate")
    expected_end: datetime | None
    earliest_end: datetime | None = Field(None, description="While the minimum duration delays a pass")


class Gate(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"verdict": "pass", "launch": True, "reasons": ['"purchased" is better']}]
        }
    )

    verdict: Literal["pass", "fail", "wait", "inconclusive"]
    launch: bool
    reasons: list[str]


class Progress(BaseModel):
    units: int
    target: int | None = Field(description="`planned_units` or `max_units`; null with a `duration`")
    ends: datetime | None = Field(None, description="`starts` plus `duration`")
    fraction: float


class Phase(BaseModel):
    phase: int
    weights: list[float]
    started_at: datetime
    units: list[int] = Field([], description="In the order of `variants`")
    as_of: datetime | None = Field(None, description="The `as_of` of its latest batch that had one")
    watermark: datetime | None = Field(None, description="Units assigned before this time have been sent")


class Experiment(DesignFields):
    """The design, and the one stored verdict that every interface shows."""

    model_config = ConfigDict(extra="ignore")

    status: Status
    alpha: float | None = Field(description="Its level from the ledger; null for a draft or a safe rollout")
    alpha_reason: str | None = Field(None, description="Why it has that level, and what that costs in days")
    units: int
    significant: bool = Field(description="Whether a primary is better")
    p_value: float | None = Field(description="What the ledger judges; null for a safe rollout")
    e_value: float | None = Field(None, description="On a ledger that judges e-values")
    decision: Decision | None = None
    invalid: str | None = Field(None, description="Why the decision is `invalid`")
    note: str | None = Field(None, description="The note on its decision")
    shipped: str | None = Field(None, description='The treatment that shipped ("" if external), if any')
    followed_by: list[str] = Field([], description="Its reruns that have started")
    reported: bool | None = Field(None, description="On an `fcr` ledger, once finalized")
    final_alpha: float | None = Field(None, description="The level that a randomized policy judged it at")
    headline: Headline = Field(default_factory=Headline.blank)
    health: list[Flag]
    overrides: list[Override] = Field([], description="Oldest first. None is ever removed")
    review: Review | None = Field(None, description="Null unless its ledger asked for one")
    results: list[Result]
    gates: dict[str, Gate] = Field(
        description='By treatment ("" if external); empty for a rehearsal and on an `fcr` ledger'
    )
    outlook: dict[str, Outlook] | None = Field(None, description="By treatment, while it runs")
    population: Population | None = Field(
        None, description="Null in brief lists, for a draft or an external result, and if 0.2.0 decided it"
    )
    serving: Serving | None = Field(None, description="With an `assignment`, from its start")
    progress: Progress | None
    data_until: datetime | None = Field(None, description="The time of its latest data")
    data_due: datetime | None = Field(None, description="Without more data by then, it needs attention")
    looks: int
    phases: list[Phase]
    mixing_variance: float | None = Field(
        description="For a `mixture` with no plan: the prior's τ², for the effect in standard deviations"
    )
    mixing_fitted: bool = Field(description="Whether it was fitted to the ledger's earlier experiments")
    created_at: datetime
    started_at: datetime | None = Field(None, description="When it started; null for a draft")
    updated_at: datetime
    finalized_at: datetime | None = None

    @property
    def passing(self) -> list[str]:
        """The treatments whose gate passes, by their gain on the first primary. The first is the winner."""
        passing = [variant for variant, gate in self.gates.items() if gate.launch]
        signs = {metric.name: metric.sign for metric in self.metrics}
        gains = {
            r.variant: signs[r.metric] * (r.estimate or 0) for r in self.results[::-1] if r.role == "primary"
        }
        return sorted(passing, key=lambda variant: -gains.get(variant, 0))

    @property
    def best_passing(self) -> str | None:
        return next(iter(self.passing), None)


class Look(BaseModel):
    look: int
    batch: int
    at: datetime = Field(description="The batch's `as_of`, or else when it arrived")
    units: int
    significant: bool
    p_value: float | None
    results: list[Result] = Field(description="Primary and guardrail metrics")


class DecisionNotes(Request):
    """Notes on a decision. They change no verdict, and so may be corrected later."""

    note: Prose | None = Field(None, description="Why it was ended, and what was learned")
    shipped: Prose | None = Field(
        None, description="The treatment that ships, or null for none. Default: the best one that passes"
    )


class Finalization(DecisionNotes):
    model_config = ConfigDict(json_schema_extra={"examples": [{}, {"invalid": "Tracking was broken"}]})

    invalid: Prose | None = Field(None, min_length=1, description="Why the experiment can't be trusted")
    report: bool | None = Field(None, description="On an `fcr` ledger: whether the interval is reported")
    p_value: float | None = Field(None, ge=0, le=1, strict=True, description="For an external feed")
    e_value: float | None = Field(None, ge=0, strict=True, description="For an external feed")
    direction: Literal["better", "worse"] | None = Field(
        None, description="External feed on an `fsr` ledger: the sign of the effect"
    )

    @model_validator(mode="after")
    def _one_result(self) -> Self:
        if self.p_value is not None and self.e_value is not None:
            raise ValueError('give "p_value" or "e_value", not both')
        return self
