"""The past results that were imported into a ledger, as they are listed."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from alphaledger.schemas.base import Paging


class ImportFilter(Paging):
    q: str = Field("", max_length=1000, description="Words that the id, metric and variant must all hold")


class ImportedResult(BaseModel):
    """One treatment of a past experiment, on one metric."""

    id: str
    ended: datetime | None = Field(description="Null if the file had no dates")
    metric: str | None
    variant: str | None
    better: Literal["higher", "lower"]
    lift: float = Field(description="The change as a share of the control's mean; 0.02 is 2%")
    interval: tuple[float, float] = Field(description="An ordinary 95% interval, which allows for one look")
