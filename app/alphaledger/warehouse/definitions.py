"""Where an experiment's assignments and events are, and how they become one row per unit."""

from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from alphaledger.schemas.base import Name, Request, Time
from alphaledger.schemas.duration import Duration


def _texts(value: Any) -> list[Any]:
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item).lower() if isinstance(item, bool) else item for item in values]


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


Choices = Annotated[list[str], Field(min_length=1), BeforeValidator(_texts)]


class Relation(Request):
    table: str | None = Field(None, min_length=1, description="`name`, `schema.name`, or a file on DuckDB")
    query: str | None = Field(None, min_length=1, description="A SELECT in the engine's own dialect")
    where: dict[str, Choices] = Field(
        {}, description="Keeps the rows whose column has this value, or one of these"
    )
    unit: str | None = None
    time: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.table and self.query:
            raise ValueError('give "table" or "query", not both')
        return self


class Assignments(Relation):
    unit: str
    variant: str
    phase: str | None = Field(None, description="A column with the phase's number")

    @model_validator(mode="after")
    def _has_origin(self) -> Self:
        if not (self.table or self.query):
            raise ValueError('give "table" or "query"')
        return self


class ColumnDefinition(Relation):
    """How one column of the design is computed. With no table or query it is read from the assignments."""

    value: str | None = None
    aggregate: Literal["sum", "count", "any", "count_distinct", "mean", "min", "max"] | None = None
    window: Duration | None = Field(None, description="Events from the first exposure until this much later")
    before: Duration | None = Field(None, description="Events in this span before the first exposure")
    trusted: list[Annotated[Name, BeforeValidator(_as_text)]] = Field(
        [], description="Days (UTC) and variants whose events are right, though they look missing or repeated"
    )

    @property
    def has_events(self) -> bool:
        return bool(self.table or self.query)

    @property
    def counts_copies(self) -> bool:
        """Whether an event that stands twice changes a unit's value."""
        return self.aggregate in ("sum", "count", "mean")

    @property
    def scan(self) -> tuple[str | None, ...]:
        """Columns for which this is equal are computed in one pass over their events."""
        return self.table, self.query, self.unit, self.time

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.has_events:
            if self.aggregate or self.before or self.unit or self.time or self.where:
                raise ValueError('give the "table" or "query" that holds the events')
        elif not (self.unit and self.time and self.aggregate):
            raise ValueError('events need "unit", "time" and "aggregate"')
        elif not self.value and self.aggregate not in ("count", "any"):
            raise ValueError(f'aggregate "{self.aggregate}" needs a "value" column')
        elif timedelta(0) in (self.window, self.before):
            raise ValueError("a span of 0 holds no events")
        elif self.window and self.before:
            raise ValueError('give "window" or "before", not both')
        return self


class Definitions(Request):
    assignments: Assignments
    metrics: dict[Name, ColumnDefinition] = Field({}, description="By the design's column names")
    lateness: Duration = Field(timedelta(days=1), description="How long a row may take to reach its table")
    phase_starts: dict[int, Time] = Field({}, description="By phase, from 2; default: when it was posted")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.assignments.phase and self.phase_starts:
            raise ValueError('give a "phase" column or "phase_starts", not both')
        if not self.assignments.time and any(column.has_events for column in self.metrics.values()):
            raise ValueError('assignments need a "time" column, to tell which events came after them')
        return self
