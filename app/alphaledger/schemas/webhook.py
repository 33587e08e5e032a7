"""Webhooks, and the events that they carry."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from alphaledger.schemas.base import Identifier, Request
from alphaledger.schemas.experiment import Decision, Flag, Gate, Outlook

EventType = Literal["gate.changed", "health.flagged", "outlook.changed", "experiment.finalized"]
Format = Literal["json", "slack"]


class NewWebhook(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"url": "https://hooks.example.com/alphaledger"}]}
    )

    url: HttpUrl
    format: Format = "json"
    events: list[EventType] = Field(
        list(get_args(EventType)), min_length=1, max_length=len(get_args(EventType))
    )
    ledgers: list[Identifier] | None = Field(None, min_length=1, max_length=1000, description="Default: all")


class Webhook(BaseModel):
    id: str
    host: str = Field(description="The rest of the URL is not shown, as it may be a secret")
    format: Format
    events: list[EventType]
    ledgers: list[str] | None
    disabled: bool = Field(description="True once the endpoint has answered 410")
    created_at: datetime


class IssuedWebhook(Webhook):
    secret: str = Field(description="For checking signatures; shown this once")


class EventData(BaseModel):
    experiment: str
    ledger: str | None
    variant: str | None = None
    gate: Gate | None = None
    previous: str | None = Field(None, description="The gate's verdict, or the advice, before this change")
    outlook: Outlook | None = None
    flag: Flag | None = None
    decision: Decision | None = None


class Event(BaseModel):
    type: EventType
    timestamp: datetime
    data: EventData


class Message(BaseModel):
    id: str = Field(description="The `webhook-id` header")
    type: EventType
    experiment: str
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    error: str | None
    due: datetime | None
    created_at: datetime
