"""The query parameters that filter lists."""

from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field

from alphaledger.schemas.base import Identifier, Name, Paging, Prose, Time
from alphaledger.schemas.experiment import Decision, Status
from alphaledger.schemas.headline import BadgeName

Value = TypeVar("Value")
# A filter that is given more than once matches any of its values.
Several = Annotated[
    list[Value],
    Field(max_length=100),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given or []),
]


class ExperimentFilter(Paging):
    status: Several[Status] = Field([])
    decision: Several[Decision] = Field([])
    badge: Several[BadgeName] = Field([], description="A badge that its `headline` shows")
    finalized_from: Time | None = Field(None, description="Finalized at or after this time")
    finalized_to: Time | None = Field(None, description="Finalized at or before this time")
    ledger: Several[Identifier] = Field([])
    team: Several[Name] = Field([])
    owner: Several[Name] = Field([])
    mine: bool = Field(False, description="Only those whose `owner` is the caller")
    draft: bool | None = Field(None, description="true lists only drafts, and false leaves them out")
    tag: Several[Name] = Field([])
    metric: Several[Name] = Field([], description="Has this metric, or uses this definition")
    q: Several[Prose] = Field(
        [], max_length=10, description="Text in the id, description, owner, team or tags"
    )
    due: bool | None = Field(
        None,
        description="Running, and the advice is to ship a treatment or to stop all, or the plan is reached",
    )
    brief: bool = Field(False, description="Only primary metrics and results, and gates without reasons")


class HistoryFilter(Paging):
    metric: Several[Name] = Field([], description="Only this metric's results")
    variant: Several[Name] = Field([], description="Only this treatment's results")
