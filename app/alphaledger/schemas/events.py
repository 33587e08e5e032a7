"""What the service says about events and exposures."""

from datetime import datetime

from pydantic import BaseModel, Field

MOST_NAMES = 1000
MOST_REFUSALS = 100
ROW_IDS_HEADER = "Row-Ids"


class EventReceipt(BaseModel):
    stored: int
    skipped: int = Field(description="Rows that were skipped as duplicates")


class EventCount(BaseModel):
    event: str
    count: int
    last_time: datetime | None = Field(description="The latest `time` among them")
    last_received: datetime | None
    experiments: list[str] = Field(description="Running experiments with a metric that counts it")


class ExposureCount(BaseModel):
    experiment: str
    variant: str
    count: int = Field(description="The number of exposures; a unit may have many")
    last_time: datetime | None
    last_received: datetime | None


class RecentRefusal(BaseModel):
    reason: str
    count: int
    last_received: datetime


class Arrivals(BaseModel):
    """The events and exposures that are stored now. Retention and erasure lower the counts."""

    events: list[EventCount] = Field(
        description=f"Every event that a running experiment counts, then the commonest, up to {MOST_NAMES}"
    )
    exposures: list[ExposureCount] = Field(description="The exposures of running experiments")
    links: int = Field(description="Messages that tied an anonymous id to a user")
    refusals: list[RecentRefusal] = Field(description=f"The latest {MOST_REFUSALS} reasons, newest first")


class Erasure(BaseModel):
    """How many rows were erased, and what an erasure leaves."""

    events: int
    exposures: int
    links: int
    rows: int = Field(0, description="Rows of batches, in which a random id has replaced the unit's")
    remains: list[str] = Field([], description="Where something of the unit may remain, and why")
