"""Access tokens."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from alphaledger.schemas.base import Identifier, Name, Request

Scope = Literal["events", "gate", "read", "write", "admin"]
HOLDS: dict[Scope, tuple[Scope, ...]] = {
    "events": ("events",),
    "gate": ("gate",),
    "read": ("gate", "read"),
    "write": ("events", "gate", "read", "write"),
    "admin": ("events", "gate", "read", "write", "admin"),
}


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


class Token(BaseModel):
    id: str
    name: str
    scope: Scope
    ledgers: list[str] | None
    created_at: datetime


class IssuedToken(Token):
    token: str = Field(description="The secret, which is shown only this once")
