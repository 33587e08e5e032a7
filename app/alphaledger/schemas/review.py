"""The review of a draft by a second person."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field


class Review(BaseModel):
    """Where an experiment stands on a ledger with `review`. Until it is approved, it awaits a reviewer."""

    approved_by: str | None = None
    approved_at: datetime | None = None
    approved_digest: str | None = Field(None, description="Identifies the design that was approved")
    assumptions: dict[str, Any] | None = Field(None, description="What its power is worked out from")


class ReviewSheet(BaseModel):
    """What a reviewer needs to know about a draft, as it would start now."""

    etag: str = Field(description="Send it as `If-Match`, to approve exactly what you saw")
    approved_by: str | None = Field(description="Null while it needs an approval")
    authors: list[str] = Field(description="Its owner, and everybody who has written to it")
    hypothesis: str | None
    stake: int
    alpha: float | None = Field(description="The level that it would draw now; null for a safe rollout")
    power: float | None = Field(description="The chance that its plan finds the effect that it assumes")
    plan: list[str] = Field(description="Its plan in plain sentences")
    unusual: list[str] = Field(description="What deserves a second look")
    cannot_approve: str | None = Field(description="Why the caller may not approve it, if so")
