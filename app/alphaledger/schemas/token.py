"""Access tokens."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from alphaledger.schemas.base import Identifier, Name, Request, Time

Scope = Literal["events", "gate", "read", "write", "admin"]
HOLDS: dict[Scope, tuple[Scope, ...]] = {
    "events": ("events",),
    "gate": ("gate",),
    "read": ("gate", "read"),
    "write": ("events", "gate", "read", "write"),
    "admin": ("events", "gate", "read", "write", "admin"),
}
PERSONAL_DAYS = 90


class NewToken(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "ci", "scope": "gate"}]})

    name: Name
    scope: Scope = Field(
        description="`events` sends events and exposures, and reads nothing. From `gate` on, each scope"
        " includes those before it, and `write` includes `events`"
    )
    ledgers: list[Identifier] | None = Field(
        None, min_length=1, max_length=1000, description="The only ledgers that it may use; default all"
    )
    expires: Time | None = Field(
        None,
        description=f"Default: never for the company's token, and in {PERSONAL_DAYS} days for a person's",
    )


class Token(BaseModel):
    id: str
    name: str
    scope: Scope
    ledgers: list[str] | None
    owner: str | None = Field(None, description="The person whom it acts as; null for the company")
    expires: datetime | None = None
    last_used_at: datetime | None = Field(None, description="It may lag by a minute")
    created_at: datetime


class IssuedToken(Token):
    token: str = Field(description="The secret, which is shown only this once")
