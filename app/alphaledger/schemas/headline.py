"""An experiment at a glance. Lists are filtered by the same badges that they show."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

Tone = Literal["good", "bad", "warn", "wait", "flat", "info"]
BadgeName = Literal[
    "harm",
    "data_problem",
    "ship",
    "stop",
    "gain_in_doubt",
    "no_recent_data",
    "past_plan",
    "needs_review",
    "draft",
    "no_data",
    "running",
    "awaiting_result",
    "harm_stopped",
    "win",
    "safe",
    "loss",
    "inconclusive",
    "promising",
    "invalid",
    "rehearsal",
    "estimate",
]


class Badge(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: BadgeName
    label: str
    tone: Tone


class BadgeCount(Badge):
    meaning: str
    needs_attention: bool = Field(description="Whether somebody has to act on an experiment that has it")
    count: int


class BadgeCounts(BaseModel):
    items: list[BadgeCount] = Field(description="Every badge, the most urgent first")
    total: int
    need_attention: int = Field(description="The experiments that need attention, each counted once")


class Highlight(BaseModel):
    """One result, in words."""

    variant: str
    metric: str
    change: str = Field(description="In percent of the control, or else in the metric's own units")
    detail: str
    tone: Tone


class Step(BaseModel):
    """What to do about one treatment, or what became of it."""

    variant: str
    advice: str = Field(description="In a few words")
    action: str | None = Field(None, description="In full, where there is more to say")
    earliest_end: str | None = None
    latest_end: str | None = None


class Headline(BaseModel):
    """The gates, advice and flags in a few words. It decides nothing, and its wording may change."""

    title: str
    tone: Tone = Field(description="`good` only while a gate passes")
    badges: list[Badge] = Field(description="The most urgent first")
    variants: list[str] = Field(description="The treatments: those that do harm, then the most promising")
    highlights: list[Highlight] = Field(description="The few results that explain the verdict")
    more_highlights: int = Field(description="Further results that are better or worse")
    cautions: list[str] = Field(description="What is wrong, though it does not stop the gate")
    remarks: list[str]
    next_step: str | None
    who: str | None = Field(None, description="Who can take the next step; null if there is nothing to do")
    steps: list[Step] = Field([], description="In the order of `variants`")
    valid_until: datetime | None = Field(None, description="Its words count from today, and then change")

    @classmethod
    def blank(cls) -> Self:
        """Return a placeholder, which is replaced just before the view is stored or shown."""
        return cls(
            title="",
            tone="wait",
            badges=[],
            variants=[],
            highlights=[],
            more_highlights=0,
            cautions=[],
            remarks=[],
            next_step=None,
        )
