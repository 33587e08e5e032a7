"""Ledgers and their entries."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from alphaledger.ledger_limits import MAX_LAG, MAX_STAKE
from alphaledger.schemas.base import Identifier, Name, Paging, Request

PresetName = Literal["standard", "strict", "small"]


class LedgerRules(Request):
    alpha: float = Field(0.05, ge=1e-12, le=0.5, description="The error rate to stay under")
    controls: Literal["fdr", "fsr", "fcr"] = "fdr"
    policy: Literal[
        "lord", "saffron", "addis", "alpha_investing", "lond", "r_lond", "ur_lond", "e_lond", "ue_lond"
    ] = "lord"
    pace: float | None = Field(
        None, gt=0, le=1e9, description="Experiments over which half of a reward is spent; default 20"
    )
    gamma: list[float] | None = Field(None, description="An explicit schedule, in place of `pace`")
    initial: float | None = Field(None, gt=0, description="The starting wealth; default `alpha`")
    lag: int | None = Field(None, ge=0, le=MAX_LAG, description="How many of the latest results to ignore")
    memory: float | None = Field(None, description="Decay per experiment, for decaying-memory FDR")
    teams: dict[Name, float] | None = Field(None, description="Shares of the starting wealth")
    max_stake: int = Field(5, ge=1, le=MAX_STAKE)
    weighted: bool = Field(False, description="Allows `importance`; the guarantee is then a weighted one")


class Preset(BaseModel):
    name: PresetName
    purpose: str
    promise: str = Field(description="Its guarantee in one plain sentence")
    measured: str = Field(description="What it found and risked in simulations")
    alpha: float
    policy: str
    pace: float
    first_alpha: float = Field(description="The level of its first experiment")


class LedgerSettings(LedgerRules):
    preset: PresetName | None = Field(
        None, description="Ready-made rules; see `GET /presets`. A ledger with other rules has none"
    )
    review: bool = Field(
        False,
        description="A second person approves each draft, and only its owners change an experiment."
        " Unlike the rules, this can change at any time",
    )


class NewLedger(LedgerSettings):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "growth", "alpha": 0.1}]})

    name: Identifier


class Ledger(LedgerSettings):
    model_config = ConfigDict(extra="ignore")

    name: str
    promise: str = Field(description="Its guarantee in one plain sentence")
    guarantee: str
    registered: int
    discoveries: int
    spent: float = Field(description="The sum of the levels given to experiments")
    wealth: float = Field(description="The alpha that is still available")
    next_alpha: float | None = Field(description="null where it depends on the team, or nothing is left")
    next_alpha_reason: str | None = Field(
        None, description="Why it has that value, and what that costs in days"
    )
    next_alpha_by_team: dict[str, float | None] | None
    fdp_estimate: float | None = Field(description="The policy's estimate of the share of false wins")
    fdp_bound: float | None = Field(description="A bound on that share, always valid with 95% probability")
    created_at: datetime


class EntryPaging(Paging):
    newest_first: bool = False


class Entry(BaseModel):
    number: int
    kind: Literal["register", "finalize", "invalidate"] = Field(
        description="`invalidate` withdraws any discovery of that experiment"
    )
    experiment: str
    alpha: float = Field(description="The experiment's level")
    stake: int | None = None
    importance: float | None = None
    team: str | None = None
    lag: int | None = None
    p_value: float | None = None
    discovery: bool | None = None
    uniform: float | None = Field(None, description="The random number that a randomized policy used")
    wealth_before: float
    wealth_after: float
    created_at: datetime
