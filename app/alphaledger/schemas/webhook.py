"""Webhooks, and the events that they carry."""

from datetime import datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, HttpUrl

from alphaledger.schemas.base import Identifier, Name, Request
from alphaledger.schemas.experiment import Decision, Flag, Gate, Outlook

EventType = Literal[
    "gate.changed",
    "health.flagged",
    "outlook.changed",
    "experiment.finalized",
    "review.requested",
    "review.approved",
    "assignment.changed",
]
TEST: Literal["webhook.test"] = "webhook.test"
Format = Literal["json", "slack"]


class NewWebhook(Request):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"url": "https://hooks.example.com/alphaledger"}]}
    )

    url: HttpUrl
    name: Name | None = Field(None, description="For people, such as the channel that it posts to")
    format: Format = "json"
    events: list[EventType] = Field(
        list(get_args(EventType)), min_length=1, max_length=len(get_args(EventType))
    )
    ledgers: list[Identifier] | None = Field(None, min_length=1, max_length=1000, description="Default: all")


class WebhookChange(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"disabled": False}]})

    name: Name | None = None
    disabled: bool | None = Field(None, description="A disabled webhook misses the events of that time")


class Webhook(BaseModel):
    id: str
    name: str | None
    host: str = Field(description="The rest of the URL is not shown, as it may be a secret")
    format: Format
    events: list[EventType]
    ledgers: list[str] | None
    disabled: bool = Field(description="By an admin, by an answer of 410, or after days of failures")
    failing_since: datetime | None = Field(description="The first failed attempt since the last delivery")
    error: str | None = Field(description="Why the latest attempt failed")
    next_attempt: datetime | None = Field(description="When its next message is due")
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
    owner: str | None = Field(None, description="For a review")
    approved_by: str | None = None
    serves: str | None = Field(None, description="What an assigned experiment now serves, and why it changed")


class Event(BaseModel):
    type: EventType
    timestamp: datetime
    data: EventData


class Message(BaseModel):
    id: str = Field(description="The `webhook-id` header")
    type: EventType | Literal["webhook.test"]
    experiment: str = Field(description="Empty for a test message")
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    error: str | None
    due: datetime | None
    created_at: datetime
