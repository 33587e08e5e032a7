"""The library: metrics that are defined once, and that designs name with `use`."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from alphaledger.schemas.base import Identifier, Name, Paging, Prose, Request, Serial
from alphaledger.schemas.duration import Duration
from alphaledger.schemas.experiment import Status
from alphaledger.schemas.metrics.counting import EMPTY_WITHOUT_EVENTS, Counting, CountingFields
from alphaledger.schemas.metrics.metric import MetricFields

LARGEST_FILE = 1000
"""The most definitions that one request may hold."""
LATEST_USES = 100
_ABOUT_EVENTS = "where", "value", "aggregate", "delay", "once_per", "at_least", "minus", "cuped"


def _shape(value: Any) -> str:
    return "events" if isinstance(value, dict | Counting) else "name"


OtherDefinition = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Counting, Tag("events")], Discriminator(_shape)
]
EXAMPLE: dict[str, Any] = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}


class Definition(CountingFields, MetricFields):
    """Unless it is stated, `type` follows from `denominator`, `quantile` and `aggregate`."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    denominator: OtherDefinition | None = Field(
        None, description="For a ratio: another definition, by name or spelt out. Without events, a column"
    )
    cuped: Duration | None = Field(None, description="Use the value over this span before exposure for CUPED")
    minus: OtherDefinition | None = Field(
        None, description="Subtracted from each unit's value: another definition, by name or spelt out"
    )
    owner: Name | None = Field(None, description="Whom to ask about it")
    tags: list[Name] = Field([], max_length=50)
    archived: bool = Field(False, description="New designs can't use it, and lists leave it out")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if self.event_steps:
            self._complete()
            if self.aggregate in EMPTY_WITHOUT_EVENTS:
                self.missing = self.missing or "skip"
        elif stray := [name for name in _ABOUT_EVENTS if getattr(self, name)]:
            raise ValueError(f'"{stray[0]}" is about events; give the "event" that counts, or "steps"')
        elif isinstance(self.denominator, Counting):
            raise ValueError('the denominator comes from events, so give the numerator\'s "event" too')
        self.tags = sorted(set(self.tags))
        if "type" not in self.model_fields_set:
            plain: Literal["mean", "proportion"] = "proportion" if self.is_binary else "mean"
            self.type = "ratio" if self.denominator else "quantile" if self.quantile else plain
        return self

    @property
    def built_on(self) -> dict[str, str]:
        """The other definitions that it names, by the field that names each."""
        fields = {"denominator": self.denominator, "minus": self.minus} if self.event_steps else {}
        return {field: name for field, name in fields.items() if isinstance(name, str)}

    @property
    def can_be_a_part(self) -> bool:
        """Whether another definition can divide by it or subtract it."""
        return bool(self.event_steps) and self.type in ("mean", "proportion") and not self.minus

    def stated(self) -> dict[str, Any]:
        """Return the fields that have a value, in their JSON form."""
        fields = self.model_dump(mode="json", include=set(Definition.model_fields), exclude_none=True)
        return {name: value for name, value in fields.items() if value not in ({}, []) and value is not False}


class Use(BaseModel):
    id: str
    version: int
    status: Status


class LibraryEntry(Definition):
    """One version of a definition."""

    model_config = ConfigDict(extra="ignore", json_schema_extra=None)

    name: str
    version: int
    latest: int = Field(description="Its newest version; all from 1 up can be read")
    denominator_version: int | None = Field(description="The version that `denominator` refers to")
    minus_version: int | None = Field(description="The version that `minus` refers to")
    created_at: datetime = Field(description="When this version was stored")
    by: str | None = Field(None, description="Who stored this version, if that is known")
    experiments: list[Use] = Field(description=f"The latest {LATEST_USES} that use any version of it")
    experiment_count: int


class LibraryFilter(Paging):
    q: Prose | None = Field(None, description="Text in the name, description, owner or tags")
    archived: bool = Field(False, description="List the archived definitions in place of the others")


class EntryFilter(Request):
    version: Serial | None = Field(None, description="Default: the latest")


class Library(Request):
    """Definitions that are stored together, or not at all. Those that it leaves out stay as they are."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"metrics": {"revenue": EXAMPLE}}]})

    metrics: dict[Identifier, Definition] = Field(min_length=1, max_length=LARGEST_FILE)


class ApplyOptions(Request):
    dry_run: bool = Field(False, description="Say what would change, and store nothing")


class Difference(BaseModel):
    field: str
    before: Any
    after: Any


class Change(BaseModel):
    name: str
    action: Literal["added", "changed", "unchanged"]
    version: int = Field(description="Its latest version, once this is applied")
    differences: list[Difference] = Field(description="Differences from the previous version, if any")
    running: int = Field(description="Running experiments that use it. Each keeps the version it has")


class Changes(BaseModel):
    dry_run: bool
    changes: list[Change] = Field(description="Includes those whose `denominator` or `minus` changed")
    unlisted: list[str] = Field(description="The library's other definitions, which stay")
