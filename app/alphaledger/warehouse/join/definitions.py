"""Where an experiment's assignments and events are, and how they become one row per unit."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from alphaledger.schemas.base import Name, Request, Time
from alphaledger.schemas.duration import Duration, Offset
from alphaledger.schemas.metrics.counting import (
    COUNTS,
    NEED_NO_VALUE,
    Aggregate,
    Comparison,
    Condition,
    Trusted,
    Where,
    is_day,
    property_tests,
    reach,
)

OTHER_EVENTS = "*"


class Relation(Request):
    table: str | None = Field(None, min_length=1, description="`name`, `schema.name`, or a file on DuckDB")
    query: str | None = Field(None, min_length=1, description="A SELECT in the engine's own dialect")
    where: Where = Field({})
    unit: str | None = None
    time: str | None = None
    partition: str | None = Field(None, description="A column with the day or hour when an event was loaded")

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        """The filters that a row must pass, each with the name of its column."""
        return list(self.where.items())

    @property
    def compared(self) -> list[str]:
        """The columns that a condition reads as numbers."""
        tests = property_tests(self.conditions)
        return [name for name, test in tests if isinstance(test, Comparison) and test.limits]

    @property
    def filtered(self) -> list[str]:
        """The columns that any condition reads."""
        return [name for name, _ in property_tests(self.conditions)]

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.table and self.query:
            raise ValueError('give "table" or "query", not both')
        return self


class Assignments(Relation):
    unit: str
    variant: str
    phase: str | None = Field(None, description="A column with the phase's number")
    experiment: str | None = Field(None, description="A column with the experiment's id")

    @model_validator(mode="after")
    def _has_origin(self) -> Self:
        if not (self.table or self.query):
            raise ValueError('give "table" or "query"')
        if self.partition:
            raise ValueError('"partition" is for events, since every assignment is read, however old')
        if self.compared:
            raise ValueError(f'where.{self.compared[0]}: give the values to keep, or compare in a "query"')
        if self.experiment in self.where:
            raise ValueError(f'"{self.experiment}" is the "experiment" column, so leave it out of "where"')
        return self

    def of(self, id: str) -> Self:
        """Restrict the assignments to the rows of one experiment."""
        where = self.where | ({self.experiment: [id]} if self.experiment else {})
        return self.model_copy(update={"where": where, "experiment": None})


class EventTable(Relation):
    """The table that holds an event. The design says how a metric counts it."""

    unit: str
    time: str
    event: str | None = Field(None, description="A column with the event's name, if the table holds several")
    properties: dict[Name, str] = Field({}, description="The column of each property that has another name")
    trusted: Trusted = Field([], description="Days (UTC) whose events are right, though they look wrong")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not (self.table or self.query):
            raise ValueError('give "table" or "query"')
        if wrong := [entry for entry in self.trusted if not is_day(entry)]:
            raise ValueError(f'trusted: "{wrong[0]}" is not a day, such as 2026-12-25')
        return self


class ColumnDefinition(Relation):
    """How one column of the design is computed. With no table or query it is read from the assignments."""

    value: str | None = None
    aggregate: Aggregate | None = None
    window: Duration | None = Field(None, description="Events count for this long, from the first exposure")
    delay: Offset | None = Field(None, description="The window opens this much later, or earlier if negative")
    before: Duration | None = Field(None, description="Events in this span before the first exposure")
    trusted: Trusted = Field(
        [], description="Days (UTC) and variants whose events are right, though they look missing or repeated"
    )

    @property
    def has_events(self) -> bool:
        return bool(self.table or self.query)

    @property
    def final_after(self) -> timedelta | None:
        """The time from a unit's first exposure until its window closes."""
        return self.window and self.window + (self.delay or timedelta(0))

    @property
    def offsets(self) -> tuple[timedelta, timedelta | None]:
        """The start and end of the window, relative to a unit's first exposure."""
        delay = self.delay or timedelta(0)
        return (delay - self.before, delay) if self.before else (delay, self.final_after)

    @property
    def reads_numbers(self) -> bool:
        return self.aggregate not in COUNTS

    @property
    def counts_copies(self) -> bool:
        """Whether a duplicated event changes a unit's value."""
        return self.aggregate in ("sum", "count", "mean")

    @property
    def scan(self) -> tuple[str | None, ...]:
        """A key shared by the columns that can be computed in one pass over their events."""
        return self.table, self.query, self.unit, self.time

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if not self.has_events:
            if self.aggregate or self.before or self.delay or self.unit or self.time or self.where:
                raise ValueError('give the "table" or "query" that holds the events')
        elif not (self.unit and self.time and self.aggregate):
            raise ValueError('events need "unit", "time" and "aggregate"')
        elif not self.value and self.aggregate not in NEED_NO_VALUE:
            raise ValueError(f'aggregate "{self.aggregate}" needs a "value" column')
        elif timedelta(0) in (self.window, self.before):
            raise ValueError("a span of 0 holds no events")
        elif self.window and self.before:
            raise ValueError('give "window" or "before", not both')
        elif self.delay and self.delay > timedelta(0) and not self.window:
            raise ValueError('a "delay" needs a "window"')
        elif self.final_after is not None and self.final_after <= timedelta(0):
            raise ValueError('the "window" must be longer than a negative "delay"')
        return self


class BoundColumn(ColumnDefinition):
    """A column as the join computes it, defined either in the source or by the design and an event table."""

    event: str | None = None
    also: list[tuple[str, Condition]] = Field([], description="Conditions beside its table's own `where`")
    after: list[str] = Field([], description="Of a funnel's last step: the columns of the earlier ones")
    once_per: str | None = None
    at_least: int | None = None
    minus: str | None = Field(None, description="The column that is subtracted from it")
    currency: tuple[str, str] | None = Field(None, description="A column, and the code that it has to hold")

    @property
    def parts(self) -> list[str]:
        """The other columns that its value is made from."""
        return [*self.after, *([self.minus] if self.minus else [])]

    @property
    def reach(self) -> timedelta:
        return reach(self.before, self.delay, self.once_per)

    @property
    def texts(self) -> list[str]:
        """The columns that it reads as text, apart from its value and its currency."""
        matched = [name for name in self.filtered if name not in self.compared]
        return [*matched, self.once_per] if self.once_per else matched

    @property
    def conditions(self) -> list[tuple[str, Condition]]:
        return [*self.where.items(), *self.also]


class Definitions(Request):
    assignments: Assignments
    events: dict[Name, EventTable] = Field({}, description=f'By event; "{OTHER_EVENTS}" holds all others')
    metrics: dict[Name, ColumnDefinition] = Field({}, description="By the design's column names")
    lateness: Duration = Field(timedelta(days=1), description="How long a row may take to reach its table")
    phase_starts: dict[int, Time] = Field({}, description="By phase, from 2; default: when it was posted")

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.assignments.phase and self.phase_starts:
            raise ValueError('give a "phase" column or "phase_starts", not both')
        if OTHER_EVENTS in self.events and not self.events[OTHER_EVENTS].event:
            raise ValueError(
                f'events.{OTHER_EVENTS}: name the column that tells its events apart, as "event"'
            )
        if not self.assignments.time and (self.events or any(x.has_events for x in self.metrics.values())):
            raise ValueError('assignments need a "time" column, to tell which events came after them')
        return self
