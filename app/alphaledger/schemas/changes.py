"""The log of who changed what, and an admin's overrides of blocks."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from alphaledger.schemas.base import Name, Prose, Request

# The key of `lateness` and `trusted` in a sync's definition. Changes are tracked, but it is not pinned.
SOURCE_CHECKS = "checks.settings"
# Overriding this, instead of a check, lets those settings change while a source's check blocks.
SOURCE = "source"

Justification = Annotated[
    Prose,
    StringConstraints(pattern=r"\S"),
    Field(description="Why the results can be trusted anyway. It stays on the record"),
]


class NewOverride(Request):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"check": "sample_ratio_mismatch", "reason": "The flag really splits 54/46"}]
        }
    )

    check: Name = Field(
        description='The `check` of a flag that blocks; or "source", to let a sync change what it trusts'
    )
    reason: Justification


class Justified(Request):
    """A change that an admin can force by giving a `reason`, which makes it an override."""

    reason: Justification | None = None


class Override(BaseModel):
    by: str = Field(description="The name of the admin's token")
    at: datetime
    reason: str
    action: str = Field(description='What was done, such as "changed the weights"')
    check: str | None = Field(None, description="The check that it lifted; null for a change")
    flags: list[tuple[str | None, str | None]] = Field(
        [], description="The metric and variant of each flag that it lifted; null means all"
    )
    split: list[list[float]] = Field(
        [], description="For a sample ratio mismatch: the split that was accepted, by phase"
    )

    @property
    def statement(self) -> str:
        return f"{self.by} {self.action} on {self.at:%Y-%m-%d}, because: {self.reason}"


Action = Literal[
    "register",
    "start",
    "amend",
    "phase",
    "void",
    "override",
    "finalize",
    "invalidate",
    "exclusions",
    "closed_days",
]


class LogEntry(BaseModel):
    number: int
    at: datetime
    by: str = Field(description='The name of the token, or "alphaledger" for the service itself')
    action: Action
    before: dict[str, Any] = Field(
        description='The old values by field; a metric\'s are under "metrics.NAME"'
    )
    after: dict[str, Any]
