"""How the service assigns an experiment's units: what a design asks for, and what is being served."""

import json
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

from alphaledger.schemas.base import FieldError, Identifier, Name, Request
from alphaledger.schemas.metrics.counting import Where, property_tests

BUCKETS = 10_000
"""The SDKs hash each unit into one of this many buckets."""
# Rounding to whole buckets would visibly change a smaller share.
SMALLEST_SHARE = 0.01
PERSON_ATTRIBUTES = "id", "user_id", "device_id", "anonymous_id"
"""The attributes from which the tracking plugins take the user of an event."""
MOST_CHARACTERS = 50_000
SERVICE_URL = "ALPHALEDGER_URL"
"""Stands in the lines to paste for the service's address, which behind a proxy only its caller knows."""
PUBLIC = "Anybody can read this in the SDK payload, so keep email addresses and secrets out of it"

Span = tuple[int, int]
"""The buckets from the first number up to, but not including, the second."""
StopCause = Literal["harm_stopped", "dropped"]


class Assignment(Request):
    by: Annotated[Name, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]*$")] = Field(
        "id", description="The attribute that is hashed"
    )
    traffic: float = Field(1.0, ge=0, le=1, description="The share of the audience that is in the test")
    audience: Where | None = Field(None, description=f"A filter on attributes, as in `where`. {PUBLIC}")
    layer: Identifier | None = Field(None, description="Experiments of one layer share no unit")
    values: dict[Name, JsonValue] | None = Field(
        None, description=f"By variant: what the app gets. Default: the variant's name. {PUBLIC}"
    )
    force: dict[Name, Name] | None = Field(
        None, max_length=1000, description=f"By unit: the variant that it always gets, uncounted. {PUBLIC}"
    )
    on_harm: Literal["stop", "continue"] = Field(
        "stop", description="Whether a treatment that is proven to do harm stops being served"
    )
    adaptive: bool = Field(
        False, description="Drop each treatment that another variant beats, and share out its traffic"
    )

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if 0 < self.traffic < 1 / BUCKETS:
            raise FieldError("traffic", f"it is 0, or at least {1 / BUCKETS:g}")
        for name, _ in property_tests((self.audience or {}).items()):
            if name.startswith("$"):
                raise FieldError("audience", f'the SDKs would take "{name}" for an operator; drop the "$"')
        if self.adaptive and self.on_harm == "continue":
            raise FieldError("on_harm", "adaptive allocation always drops a treatment that does harm")
        try:
            size = len(json.dumps(self.model_dump(), allow_nan=False))
        except ValueError:
            raise FieldError("values", "JSON has no NaN or infinity") from None
        if size > MOST_CHARACTERS:
            raise ValueError(f"every app downloads it, so it has at most {MOST_CHARACTERS:,} characters")
        return self

    def errors(self, variants: list[str], weights: list[float], is_holdout: bool) -> Iterator[FieldError]:
        """List what does not fit the rest of the design."""
        for field, names in ("values", self.values or ()), ("force", (self.force or {}).values()):
            for name in names:
                if name not in variants:
                    yield FieldError(f"assignment.{field}", f'"{name}" is not a variant')
        if self.values and (missing := [name for name in variants if name not in self.values]):
            yield FieldError("assignment.values", f'"{missing[0]}" has no value; give one for every variant')
        if round(min(weights) / sum(weights), 9) < SMALLEST_SHARE:
            yield FieldError(
                "weights",
                f'each variant needs at least {SMALLEST_SHARE:.0%}; to reach fewer users, lower "traffic"',
            )
        if is_holdout and (len(variants) != 2 or self.values or self.adaptive):
            yield FieldError(
                "assignment", 'a holdout has two variants, and takes neither "values" nor "adaptive"'
            )


class RampStep(BaseModel):
    at: datetime
    traffic: float = Field(description="The share that was served from then on, which is 0 in a pause")


class Stop(BaseModel):
    """A treatment that is no longer served. It never returns."""

    variant: str
    at: datetime
    cause: StopCause
    reason: str

    @property
    def statement(self) -> str:
        return f'"{self.variant}" has not been served since {self.at:%Y-%m-%d %H:%M} UTC, as {self.reason}'


class Serving(BaseModel):
    """What the service drew when an assigned experiment started, and what has happened to it since."""

    model_config = ConfigDict(frozen=True)

    seed: str = Field(description="Of the hash that picks a unit's variant")
    traffic_seed: str = Field(description="Of the hash that picks who is in the test. A layer shares it")
    reserved: list[Span] = Field(description="Its buckets of that hash, in the order that `traffic` fills")
    paused: bool = False
    ramp: list[RampStep]
    stops: list[Stop] = []

    @property
    def stopped(self) -> dict[str, StopCause]:
        return {stop.variant: stop.cause for stop in self.stops}


class UnitAssignment(BaseModel):
    """What an experiment serves now, and what one unit gets."""

    serves: str = Field(description="What the experiment serves, in a sentence")
    unit: str | None = None
    variant: str | None = Field(None, description="The variant that the unit gets")
    value: JsonValue = Field(None, description="What the app gets for it")
    in_experiment: bool = Field(False, description="Whether an exposure of the unit would count")
    reason: str | None = Field(None, description="Why it gets that variant")
    code: dict[str, str] = Field(
        {}, description="Without a unit: the lines to paste into an app, by language"
    )
