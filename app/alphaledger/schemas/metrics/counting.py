"""Which events count for a metric, and how they become one number for each unit."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from alphaledger.schemas.base import Name, Number, Prose, Request, Size
from alphaledger.schemas.duration import LONGEST, Duration, Offset, written

Aggregate = Literal["sum", "count", "any", "count_distinct", "mean", "min", "max"]
NEED_NO_VALUE = ("count", "any")
EMPTY_WITHOUT_EVENTS = ("mean", "min", "max")
"""A unit without events has a sum of 0, but none of these."""
COUNTS = ("count", "count_distinct")
CURRENCY = "currency"
"""The property that says which currency an event's amounts are in."""
REPEATS_LOOKBACK = timedelta(days=7)
"""How far before an exposure `once_per` looks for an event's first occurrence."""


def reach(before: timedelta | None, delay: timedelta | None, once_per: str | None) -> timedelta:
    """Return how long before a unit's first exposure an event can matter to a column."""
    none = timedelta(0)
    return (before or none) - min(delay or none, none) + (REPEATS_LOOKBACK if once_per else none)


def _texts(value: Any) -> list[Any]:
    """Make a list of the values. YAML reads true and 2026-03-01 as a boolean and a date, so undo that."""
    values = value if isinstance(value, list | tuple) else [value]
    return [str(item).lower() if isinstance(item, bool | date) else item for item in values]


Choices = Annotated[
    list[Prose],
    Field(min_length=1),
    BeforeValidator(_texts, json_schema_input_type=list[str | float | bool] | str | float | bool),
    AfterValidator(lambda values: sorted(set(values))),
]


def _as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


def is_day(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text
    except ValueError:
        return False


Trusted = Annotated[list[Annotated[Name, BeforeValidator(_as_text)]], Field(max_length=1000)]
"""Days and variants whose events are right, though they look wrong."""


class Comparison(Request):
    """All that are given must hold. An empty cell is not above or below anything, but does pass `not`."""

    model_config = ConfigDict(serialize_by_alias=True)

    gt: Number | None = None
    gte: Number | None = None
    lt: Number | None = None
    lte: Number | None = None
    none_of: Choices | None = Field(None, alias="not", description="Any value but this one, or these")
    contains: Choices | None = Field(None, description="Text with this, or one of these, in it; in any case")

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude={"none_of", "contains"}, exclude_none=True)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not (self.limits or self.none_of or self.contains):
            raise ValueError('give "gt", "gte", "lt", "lte", "contains" or "not"')
        if "" in (self.contains or ()):
            raise ValueError('"contains" needs the text to look for')
        for low in self.limits.keys() & {"gt", "gte"}:
            for high in self.limits.keys() & {"lt", "lte"}:
                room = self.limits[high] - self.limits[low]
                if room < 0 or (room == 0 and (low, high) != ("gte", "lte")):
                    raise ValueError(f'no number passes both "{low}" and "{high}"')
        return self


def _shape(value: Any) -> str:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "filters"
    return "compared" if isinstance(value, dict | Comparison) else "values"


ANY_OF = "any_of"
_Values = Annotated[Choices, Tag("values")]
_Compared = Annotated[Comparison, Tag("compared")]
_NESTED = "must be a value, a list of values or a comparison; filters can't be nested further"
PropertyTest = Annotated[
    _Values | _Compared, Discriminator(_shape, custom_error_type="nested", custom_error_message=_NESTED)
]
Alternatives = Annotated[
    list[Annotated[dict[Name, PropertyTest], Field(min_length=1, max_length=50)]], Field(max_length=20)
]
"""Filters, of which an event has to pass one."""
Condition = Annotated[_Values | _Compared | Annotated[Alternatives, Tag("filters")], Discriminator(_shape)]


def alternatives(condition: Any) -> list[dict[str, PropertyTest]]:
    """Return the filters of an `any_of`, and none for a test of one property."""
    return list(condition) if _shape(condition) == "filters" else []


def property_tests(conditions: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, PropertyTest]]:
    """Yield every test with the property that it reads, including those inside an `any_of`."""
    for name, condition in conditions:
        for each in alternatives(condition) or [{name: condition}]:
            yield from each.items()


def renamed(where: Mapping[str, Any], names: Mapping[str, str]) -> list[tuple[str, Any]]:
    """Return a filter's conditions, with its properties renamed."""
    return [
        (name, [dict(renamed(each, names)) for each in filters])
        if (filters := alternatives(condition))
        else (names.get(name, name), condition)
        for name, condition in where.items()
    ]


def _filters_under_any_of(where: dict[str, Any]) -> dict[str, Any]:
    for name, condition in where.items():
        if name != ANY_OF and alternatives(condition):
            raise ValueError(f'"{name}" has a list of filters, which only "{ANY_OF}" takes')
    return where


Where = Annotated[
    dict[Name, Condition],
    Field(
        max_length=50,
        description='By property: a value, a list of values, or such as {"gte": 10}. '
        f'"{ANY_OF}" takes a list of filters, of which one must hold',
    ),
    AfterValidator(_filters_under_any_of),
]


class Step(Request):
    """One event of a funnel. Its name alone will do."""

    event: Name
    where: Where = Field({})


def _step(value: Any) -> Any:
    return {"event": value} if isinstance(value, str) else value


Steps = Annotated[
    list[Annotated[Step, BeforeValidator(_step, json_schema_input_type=Step | str)]],
    Field(min_length=2, max_length=10),
]


class CountingFields(Request):
    event: Name | None = None
    where: Where = Field({})
    steps: Steps | None = Field(None, description="A funnel: 1 if these came in this order, in the window")
    value: Name | None = Field(None, description="The property that is aggregated")
    aggregate: Aggregate | None = Field(None, description="Default without a `value`: `any`")
    window: Duration | None = Field(None, description="For how long events count")
    delay: Offset | None = Field(
        None, description="From a unit's first exposure until its window opens; negative to open it earlier"
    )
    once_per: Name | None = Field(None, description="A unit's events that share this property count once")
    at_least: Size | None = Field(None, description="The value is 1 if the count reaches this, and else 0")

    @property
    def event_steps(self) -> list[Step]:
        """The events that count: the single event, or a funnel's steps."""
        return self.steps or ([Step(event=self.event, where=self.where)] if self.event else [])

    @property
    def final_after(self) -> timedelta | None:
        """The time from a unit's first exposure until its value is final, or None if it never is."""
        return self.window and self.window + (self.delay or timedelta(0))

    @property
    def is_binary(self) -> bool:
        return self.aggregate == "any" or bool(self.at_least)

    @property
    def is_total(self) -> bool:
        """Whether it is a sum or a count, of which one can be subtracted from another."""
        return self.aggregate in ("sum", *COUNTS) and not self.at_least

    @property
    def as_count(self) -> dict[str, Any]:
        """The fields that turn a yes-or-no value into the count of its events, or of a funnel's last step."""
        last = self.event_steps[-1]
        aggregate = self.aggregate if self.at_least else "count"
        return {"steps": None, "at_least": None, "aggregate": aggregate, **dict(last)}

    def _complete(self) -> None:
        """Fill in the defaults of a definition that has events, and refuse one that makes no sense."""
        self.delay = self.delay or None
        if not (self.aggregate or self.value):
            self.aggregate = "count" if self.at_least else "any"
        problems = {
            'give "event" or "steps", not both': self.event and self.steps,
            'a funnel\'s "where" goes in its steps: {"event": ..., "where": ...}': self.steps and self.where,
            'a funnel takes no "once_per" or "at_least"': self.steps and (self.once_per or self.at_least),
            'a funnel is finished or not, so it takes no "value" or "aggregate"': (
                self.steps and (self.value or self.aggregate != "any")
            ),
            f'say what to do with "{self.value}": an "aggregate" such as sum': not self.aggregate,
            f'aggregate "{self.aggregate}" needs a "value"': not (
                self.value or self.aggregate in NEED_NO_VALUE
            ),
            '"at_least" is about a count, so its aggregate is "count" or "count_distinct"': (
                self.at_least and self.aggregate not in COUNTS
            ),
            "a window of 0 holds no events": self.window == timedelta(0),
            'a "delay" needs a "window": day 7 is "delay": "7d", "window": "1d"': (
                self.delay and self.delay > timedelta(0) and not self.window
            ),
            'the "window" must be longer than a negative "delay"; "cuped" is for what came before exposure': (
                self.final_after is not None and self.final_after <= timedelta(0)
            ),
            f'"delay" and "window" add up to more than {written(LONGEST)}': (
                (self.final_after or LONGEST) > LONGEST
            ),
        }
        for problem, found in problems.items():
            if found:
                raise ValueError(problem)


class Counting(CountingFields):
    """One number for each unit, from its events."""

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not self.event_steps:
            raise ValueError('give the "event" that counts, or a funnel\'s "steps"')
        self._complete()
        return self


class MetricEvents(Counting):
    """How all of a metric's columns follow from events."""

    denominator: Counting | None = Field(None, description="Without a window, it takes the numerator's")
    minus: Counting | None = Field(None, description="Subtracted from each unit's value, such as refunds")
    cuped: Duration | None = Field(None, description="Use the value over this span before exposure for CUPED")
    damp_history: bool = Field(
        False,
        description="Set for new experiments: the history of a yes-or-no value is ln(1 + its number of"
        " events), and that of a capped total is capped in proportion",
    )

    @model_validator(mode="after")
    def _all_parts_close(self) -> Self:
        for name, label, whole in ("denominator", "denominator", "numerator"), ("minus", '"minus"', "metric"):
            part = getattr(self, name)
            if part and not part.window:
                timing = {"window": self.window, "delay": part.delay or self.delay}
                setattr(self, name, Counting.model_validate(part.model_dump() | timing))
            elif part and not self.window:
                raise ValueError(f'the {label} has a "window", so the {whole} needs one too')
        if self.minus and not (self.is_total and self.minus.is_total):
            raise ValueError('"minus" subtracts one total from another, so both must be a sum or a count')
        return self

    @property
    def _parts(self) -> list[Counting]:
        return [part for part in (self, self.denominator, self.minus) if part]

    @property
    def longest(self) -> timedelta | None:
        """The time from a unit's first exposure until all of the metric's parts are final."""
        return max((part.final_after for part in self._parts if part.final_after), default=None)

    @property
    def history_ends(self) -> timedelta | None:
        """The earliest negative `delay`. A covariate has to end there, before anything that is measured."""
        return min(timedelta(0), *(part.delay or timedelta(0) for part in self._parts)) or None


def earlier_column(column: str, span: timedelta) -> str:
    """Return the default name of the covariate that `cuped` makes of a column."""
    return f"{column}_before_{written(span)}"


class EventColumn(Counting):
    """How one column of a design follows from events."""

    before: Duration | None = Field(None, description="In place of a window: this span before exposure")
    minus: str | None = Field(None, description="The column that is subtracted from it")

    @property
    def reach(self) -> timedelta:
        return reach(self.before, self.delay, self.once_per)

    @property
    def properties(self) -> set[str]:
        """The properties that it reads."""
        tested = {name for step in self.event_steps for name, _ in property_tests(step.where.items())}
        return tested | set(filter(None, [self.value, self.once_per]))
