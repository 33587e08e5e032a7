"""The report on a ledger's experiments, and the import of results from before the ledger."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from alphaledger.schemas.base import Name, Request, Time
from alphaledger.schemas.experiment import Decision, Expected, Lift, Status
from alphaledger.schemas.metrics.metric import Role

Reason = Annotated[str | None, Field(description="Why the figures here are null")]


class Period(Request):
    """An experiment counts on the day that it was finalized."""

    start: Time | None = Field(None, alias="from", description="At or after")
    to: Time | None = Field(None, description="At or before; a date includes that day")
    team: list[Name] = Field([], max_length=100)
    quarter: str | None = Field(None, description="Such as 2026-Q1, in UTC. It takes the place of the dates")

    @field_validator("quarter")
    @classmethod
    def _known_quarter(cls, value: str | None) -> str | None:
        if value and not re.fullmatch(r"[12][0-9]{3}-[Qq][1-4]", value):
            raise ValueError("give a year and a quarter, such as 2026-Q1")
        return value

    def dated(self) -> Self:
        """Give the same period with its quarter as dates."""
        if not self.quarter:
            return self
        year, months = int(self.quarter[:4]), 3 * int(self.quarter[-1])
        start = datetime(year, months - 2, 1, tzinfo=UTC)
        after = datetime(year + months // 12, months % 12 + 1, 1, tzinfo=UTC)
        return self.model_copy(update={"start": start, "to": after - timedelta.resolution})

    @field_validator("to", mode="before")
    @classmethod
    def _end_of_day(cls, value: Any) -> Any:
        return f"{value}T23:59:59.999999" if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)) else value

    @field_validator("start", "to", mode="before")
    @classmethod
    def _no_bare_year(cls, value: Any) -> Any:
        """Refuse a bare year, which Pydantic would read as seconds since 1970."""
        if re.fullmatch(r"\d{1,8}", str(value)):
            raise ValueError("give a date, such as 2026-03-31")
        return value

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.to and self.start > self.to:
            raise ValueError('"from" is after "to"')
        if self.quarter and (self.start or self.to):
            raise ValueError('give "quarter" or dates, not both')
        return self


class Tests(BaseModel):
    """Finalized experiments. `run` is the sum of the next four, which leave out rollouts and holdouts."""

    run: int
    won: int
    lost: int
    inconclusive: int
    invalid: int
    rollouts: int = Field(description="Safe rollouts, which claim no win")
    shipped: int = Field(description="How many of those run were shipped")
    shipped_without_a_win: int
    shipped_external: int = Field(description="Their gains are unknown, and in no total")
    shipped_again: int = Field(description="Reruns of a change that had shipped; a total counts it once")
    holdouts: int = Field(description="The ledger counts them, and no other figure here does")
    holdouts_won: int


class FalseWins(BaseModel):
    expected: float | None = Field(description="The most expected by luck alone: the sum of the levels")
    at_most: int | None = Field(description="With 95% confidence, for independent tests")
    reason: Reason = None


class Observed(BaseModel):
    relative: float = Field(description="The launches' lifts, compounded")
    absolute: float = Field(description="Their differences, added up")


class ExpectedTotal(Expected):
    absolute: float
    absolute_interval: tuple[float, float]


class Gain(BaseModel):
    """The gain on one metric, from the launches that had it as a primary."""

    metric: str
    better: Literal["higher", "lower"]
    format: str | None
    launches: int
    left_out: int = Field(description="Further launches, which have no lift in percent")
    observed: Observed | None
    expected: ExpectedTotal | None
    reason: str | None = Field(description="Why some, or all, are left out")


class StoppedHarm(BaseModel):
    metric: str
    role: Role
    treatments: int
    median: float | None = Field(description="The median observed lift, which tends to overstate the harm")
    reason: Reason = None


class Harm(BaseModel):
    """Treatments that were proven worse on a primary or a guardrail."""

    experiments: int = Field(description="Experiments that kept one from shipping, safe rollouts included")
    metrics: list[StoppedHarm]
    shipped_anyway: int


class Traffic(BaseModel):
    """The traffic used by valid experiments that had a plan."""

    experiments: int
    stopped_early: int
    used: int | None
    saved: int | None = Field(description="Units of the plans that were not needed")
    share_saved: float | None
    reason: Reason = None


class DaysToDecision(BaseModel):
    """The days from the start of a valid experiment until it was finalized."""

    median: float | None
    nine_in_ten: float | None
    reason: Reason = None


class Figures(BaseModel):
    tests: Tests
    false_wins: FalseWins
    gains: list[Gain]
    harm: Harm
    traffic: Traffic
    days_to_decision: DaysToDecision


class TeamFigures(Figures):
    team: str | None


class QuarterFigures(Figures):
    quarter: str


class SlideRow(BaseModel):
    label: str
    team: str | None = None
    quarter: str | None = None
    cells: list[str] = []


class Slide(BaseModel):
    """The report as one table, in the words that every interface shows."""

    period: str = ""
    columns: list[str] = []
    rows: list[SlideRow] = Field([], description="All tests, then each team, then each quarter")
    notes: list[str] = []


class Launch(BaseModel):
    """What shipped, on one of its primaries."""

    experiment: str
    variant: str
    team: str | None
    metric: str
    finalized_at: datetime
    observed: float | None
    expected: float | None = Field(description="The expected lift under today's prior, which may be newer")
    reason: Reason = None


class HoldoutMetric(BaseModel):
    metric: str
    variant: str
    measured: Lift | None
    launches: int = Field(description="The holdout's launches that are in `observed` and `expected`")
    observed: Observed | None
    expected: ExpectedTotal | None
    agrees: bool | None = Field(description="Whether noise explains the gap to `expected`, at 95%")
    reason: Reason = None


class Holdout(BaseModel):
    experiment: str
    status: Status
    metrics: list[HoldoutMetric]
    not_shipped: list[str] = Field(description="Entries of `holdout_of` that this ledger did not launch")


class Overridden(BaseModel):
    experiment: str
    decision: Decision
    overrides: list[str] = Field(description="Who made each, when and why")


class Report(Figures):
    """A ledger's programme over a period."""

    ledger: str
    start: datetime | None = Field(serialization_alias="from", validation_alias="from")
    to: datetime | None
    team: list[str]
    reason: str | None = Field(description="Why there is nothing to report")
    learned_from: int = Field(description="Experiments behind the prior, of every period and team")
    imported: int = Field(description="Imported experiments, which only inform the prior")
    next_alpha_reason: str | None
    slide: Slide = Slide()
    teams: list[TeamFigures]
    quarters: list[QuarterFigures] = Field(description="In UTC, the earliest first")
    launches: list[Launch] = Field(description="The latest 100")
    holdouts: list[Holdout] = Field(description="Those finalized in the period, or running at its end")
    overridden: list[Overridden] = Field(description="Experiments that an admin overrode, latest first")

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)


class UsualEffects(BaseModel):
    """What true effects on the first primary are like, going by the ledger's history."""

    learned_from: int
    chance_of_effect: float | None = Field(None, description="The chance of the plan's effect or more")
    chance_to_win: float | None = Field(None, description="The chance to win a test of the plan's size")
    usual_win: float | None = Field(None, description="The mean true improvement of such wins; 0.02 is 2%")
    reason: Reason = None


class ImportOptions(Request):
    scale: Literal["absolute", "relative"] = Field(
        "absolute",
        description="For `estimate` and `standard_error`: the metric's own units, with a `control_mean`,"
        " or shares of the control's mean (0.02 is 2%)",
    )


class Imported(BaseModel):
    """Counts of the file's experiments."""

    added: int
    corrected: int = Field(description="Imported before, with other figures")
    unchanged: int
    registered_here: int = Field(description="Left out, since the ledger has them already")
    without_a_lift: int = Field(description="Left out: no estimate, or none that gives a lift in percent")
    total: int = Field(description="All the imported experiments that the ledger now has")
