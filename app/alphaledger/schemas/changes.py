"""The audit trail, an experiment's log, and an admin's overrides of blocks."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from alphaledger.schemas.base import Name, Paging, Prose, Request, Time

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
    by: str = Field(description="The admin, or the name of their token")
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
    "pause",
    "resume",
    "stop",
    "rollback",
    "void",
    "override",
    "finalize",
    "invalidate",
    "exclusions",
    "closed_days",
    "plan",
    "approve",
    "discard",
    # An experiment's log leaves out its batches, which have a list of their own.
    "batch",
    # These apply to other subjects too.
    "create",
    "delete",
    "import",
    "erase",
    "sign_in",
    "sign_out",
    # A write that described itself no further.
    "request",
]


class LogEntry(BaseModel):
    number: int
    at: datetime
    by: str = Field(description='A person, a company token\'s name, or "alphaledger" for the service itself')
    action: Action
    before: dict[str, Any] = Field(
        description='The old values by field; a metric\'s are under "metrics.NAME"'
    )
    after: dict[str, Any]


class AuditEntry(LogEntry):
    subject: str = Field(description='What was changed, such as "experiments/checkout" or "exclusions"')
    person: bool = Field(description="Whether `by` is a person")
    token: str | None = Field(description="The id of the token or session that was used, if known")


class AuditFilter(Request):
    by: Name | None = Field(None, description="A person, or a company token's name")
    subject: Name | None = Field(
        None,
        description='One, such as "ledgers/growth"; a kind, such as "ledgers"; or the id of an experiment',
    )
    action: Action | None = None
    since: Time | None = Field(None, description="At or after this time")
    until: Time | None = Field(None, description="Before this time")


class AuditPaging(AuditFilter, Paging):
    newest_first: bool = False
