"""The library: metrics that are defined once, and that designs name with `use`."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from alphaledger.schemas.base import Identifier, Name, Paging, Prose, Request, Serial
from alphaledger.schemas.counting import EMPTY_WITHOUT_EVENTS, Counting, CountingFields
from alphaledger.schemas.duration import Duration
from alphaledger.schemas.experiment import Status
from alphaledger.schemas.metric import MetricFields

LARGEST_FILE = 1000
"""Definitions in one request."""
LATEST_USES = 100


def _shape(value: Any) -> str:
    return "events" if isinstance(value, dict | Counting) else "name"


Denominator = Annotated[
    Annotated[Name, Tag("name")] | Annotated[Counting, Tag("events")], Discriminator(_shape)
]
EXAMPLE: dict[str, Any] = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}


class Definition(CountingFields, MetricFields):
    """Unless it is stated, `type` follows from `denominator`, `quantile` and `aggregate`."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLE]})

    denominator: Denominator | None = Field(
        None, description="For a ratio: another definition, by name or spelt out. Without events, a column"
    )
    cuped: Duration | None = Field(None, description="The same over this span before exposure is a covariate")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.sought:
            self._settle()
            if self.aggregate in EMPTY_WITHOUT_EVENTS:
                self.missing = self.missing or "skip"
        elif stray := [
            name for name in ("where", "value", "aggregate", "delay", "cuped") if getattr(self, name)
        ]:
            raise ValueError(f'"{stray[0]}" is about events; give the "event" that counts, or "steps"')
        elif isinstance(self.denominator, Counting):
            raise ValueError('the denominator comes from events, so give the numerator\'s "event" too')
        if "type" not in self.model_fields_set:
            plain: Literal["mean", "proportion"] = "proportion" if self.aggregate == "any" else "mean"
            self.type = "ratio" if self.denominator else "quantile" if self.quantile else plain
        return self

    @property
    def divides_by(self) -> str | None:
        """The other definition that it is built on."""
        return self.denominator if self.sought and isinstance(self.denominator, str) else None

    @property
    def can_divide(self) -> bool:
        return bool(self.sought) and self.type in ("mean", "proportion")

    def stated(self) -> dict[str, Any]:
        """The fields that have a value, as JSON has them."""
        fields = self.model_dump(mode="json", include=set(Definition.model_fields), exclude_none=True)
        return {name: value for name, value in fields.items() if value != {}}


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
    denominator_version: int | None = Field(description="Of the definition that `denominator` names")
    created_at: datetime = Field(description="Of this version")
    experiments: list[Use] = Field(description=f"The latest {LATEST_USES} that use any version of it")
    experiment_count: int


class LibraryFilter(Paging):
    q: Prose | None = Field(None, description="Text in the name or description")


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
    version: int = Field(description="Its latest, once this is applied")
    differences: list[Difference] = Field(description="From the version before, if there is one")
    running: int = Field(description="Running experiments that use it. Each keeps the version it has")


class Changes(BaseModel):
    dry_run: bool
    changes: list[Change] = Field(description="With the ratios whose denominator changed")
    unlisted: list[str] = Field(description="The library's other definitions, which stay")
