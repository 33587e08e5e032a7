"""The record of changes to an experiment: who changed what, and the overrides of admins."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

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
