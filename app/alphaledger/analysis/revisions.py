"""What an experiment remembers of changes to its metrics, so that older posts keep their meaning.

A post holds its metrics by position. A key says which metric a position stands for: its name, or, once the
way to read it has changed, a new key, so that totals under the old reading are never added to the new.
"""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

# What its results have ever shown: nothing to go by, estimates from looks that did not count, or more.
Seen = Literal["nothing", "estimates", "counted"]


class Layout(BaseModel):
    """How batches were stored until a change."""

    model_config = ConfigDict(frozen=True)

    through: int  # The last such batch.
    keys: list[str]
    columns: list[str]  # That their rows hold.


class Revision(BaseModel):
    """Of a metric that was added, corrected or made a guardrail when there was data."""

    model_config = ConfigDict(frozen=True)

    key: str
    at: datetime
    guardrails: int | None = None  # If it became one: how many there were then, itself included.
