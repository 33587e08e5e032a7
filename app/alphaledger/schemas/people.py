"""People, their groups, and signing in."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from alphaledger.schemas.base import Identifier, Name, Request

PersonScope = Literal["read", "write", "admin"]


class Rights(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"scope": "write", "teams": ["growth"]}]})

    scope: PersonScope | None = Field(None, description="Null gives none, and leaves it to other groups")
    ledgers: list[Identifier] | None = Field(
        None, min_length=1, max_length=1000, description="The only ledgers that the scope is for; default all"
    )
    teams: list[Name] = Field([], max_length=100, description="Teams whose experiments they may change")


class Group(Rights):
    name: str = Field(description="As the identity provider gives it")


class Person(BaseModel):
    name: str = Field(description="Their verified email address, if they had one. It never changes")
    full_name: str | None
    scope: PersonScope | None = Field(description="Null if they have no access")
    ledgers: list[str] | None
    teams: list[str]
    groups: list[str] = Field(description="As of their last sign-in")
    granted: Rights | None = Field(description="What an admin gave them. Its scope replaces their groups'")
    removed: bool
    signed_in_at: datetime | None


class SignOn(BaseModel):
    enabled: bool = Field(description="Whether people can sign in through an identity provider")


class SignInStart(BaseModel):
    url: str = Field(description="The provider's page, to send the browser to")
    verifier: str = Field(description="The browser keeps this secret until it returns")


class SignInReturn(Request):
    """What the provider sent the browser back with, and the secret that the browser kept."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"code": "a", "state": "b", "verifier": "c"}]})

    code: str = Field(max_length=10_000)
    state: str = Field(max_length=200)
    verifier: str = Field(max_length=200)


class Session(BaseModel):
    token: str
    expires: datetime
