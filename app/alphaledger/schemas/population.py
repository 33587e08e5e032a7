"""Who counts in an experiment: the rules that decide it, and how many units each rule left out."""

from dataclasses import dataclass
from datetime import date, datetime
from hashlib import sha256
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, computed_field
from pydantic.json_schema import SkipJsonSchema

from alphaledger.schemas.base import Count, Name, Request
from alphaledger.schemas.changes import Justified
from alphaledger.schemas.metrics.counting import Where, is_day, property_tests

MOST_EXCLUDED_UNITS, MOST_CLOSED_DAYS = 2000, 2000
Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)


def _day(value: object) -> object:
    """Refuse anything but a date. Pydantic would read a number as seconds since 1970."""
    if not (isinstance(value, date) or (isinstance(value, str) and is_day(value))):
        raise ValueError("must be a day, such as 2026-12-25")
    return value


def _time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError("must name a time zone, such as Europe/London") from None


def _some_days_open(closed: list[Weekday]) -> list[Weekday]:
    if set(closed) == set(WEEKDAYS):
        raise ValueError("leave at least one day open, or no broken pipeline would ever be noticed")
    return [day for day in WEEKDAYS if day in closed]


def filtered_columns(where: Where) -> list[str]:
    """Return the names of the properties or columns that a filter reads."""
    return list(dict.fromkeys(name for name, _ in property_tests(where.items())))


class Exclusions(Request):
    """The units that count in none of the company's experiments, such as crawlers and staff."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"where": {"is_bot": True}, "units": ["u17"]}]})

    where: Where = Field({})
    units: Annotated[list[Name], AfterValidator(lambda ids: sorted(set(ids)))] = Field(
        [], max_length=MOST_EXCLUDED_UNITS, description="Ids, as written in first exposures or in rows"
    )


class NewExclusions(Exclusions, Justified):
    """The `reason` stays on the record of each running experiment that has shown estimates."""


class ClosedDays(Request):
    """The days on which no experiment treats an absence of events as a problem."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"days": ["2026-12-25"], "weekdays": ["saturday"]}]}
    )

    days: Annotated[
        list[Annotated[date, BeforeValidator(_day)]], AfterValidator(lambda days: sorted(set(days)))
    ] = Field([], max_length=MOST_CLOSED_DAYS)
    weekdays: Annotated[list[Weekday], AfterValidator(_some_days_open)] = Field(
        [], max_length=7, description="Closed in every week"
    )
    time_zone: Annotated[Name, AfterValidator(_time_zone)] = Field("UTC", description="For both lists")


class CompanyRules(BaseModel):
    """Each experiment holds a copy, which follows the company's until the experiment is finalized."""

    exclusions: Exclusions = Exclusions()
    closed_days: ClosedDays = ClosedDays()


class Eligibility(CompanyRules):
    """All the rules of one experiment's population. Each looks only at a unit's first exposure."""

    starts: datetime | None = Field(None, description="Units first exposed earlier don't count")
    ends: datetime | None = Field(None, description="Units first exposed at or after this time don't count")
    exclude: Where = Field({})
    dropped: SkipJsonSchema[dict[int, datetime]] = Field({}, exclude=True)
    """By arm, when the service stopped serving it. Only apps with an old payload expose units to it later,
    and their users are not like the others, so those units count as first exposed after the end."""

    @property
    def excludes(self) -> bool:
        return bool(self.exclude or self.exclusions.where or self.exclusions.units)

    @property
    def columns(self) -> list[str]:
        """The properties or columns that its filters read."""
        return list(
            dict.fromkeys([*filtered_columns(self.exclude), *filtered_columns(self.exclusions.where)])
        )

    @property
    def digest(self) -> str:
        """A short text that differs between rules that could count different units."""
        return sha256(self.model_dump_json(exclude={"closed_days"}).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Omitted:
    """What was received and is in no total. The first two count exposures or rows, and the others units."""

    __pydantic_config__ = ConfigDict(extra="forbid")

    nameless: Count = 0
    repeated: Count = 0
    before_start: Count = 0
    after_end: Count = 0
    excluded: Count = 0

    @property
    def ineligible(self) -> int:
        """The units that are outside or excluded."""
        return self.before_start + self.after_end + self.excluded

    def __add__(self, other: "Omitted") -> "Omitted":
        return Omitted(**{name: count + getattr(other, name) for name, count in vars(self).items()})


class PopulationStep(BaseModel):
    label: str
    count: int
    subtracted: bool = Field(description="True if it is subtracted from the total above; else it is a total")


class Population(BaseModel):
    """The steps from what was received to the units analysed."""

    received: int = Field(description="Exposures, rows, or the units in summaries")
    nameless: int = Field(description="Exposures or rows without a unit's id")
    repeated: int = Field(description="Exposures or rows after a unit's first")
    before_start: int = Field(description="Units first exposed before a stated `starts`")
    after_end: int = Field(description="Units first exposed after the `duration`")
    excluded: int = Field(description="Units left out by the design's `exclude` or the company's exclusions")
    left_out: int = Field(description="Units seen in two variants, in an unknown order")
    counted: int = Field(description="The units of the experiment")
    waiting: int = Field(description="Counted units whose window is still open for the leading metric")
    skipped: int = Field(description="Counted units that have no value for the leading metric")
    analysed: int = Field(description="Counted units in the leading metric's result")
    metric: str = Field(description="The leading metric: the first primary, or else the first guardrail")
    columns: list[str] = Field([], description="The properties or columns that its exclusions read")

    @computed_field(description="`before_start` and `after_end` together")  # type: ignore[prop-decorator]
    @property
    def outside(self) -> int:
        return self.before_start + self.after_end

    @computed_field(description="The counts in words, without empty steps")  # type: ignore[prop-decorator]
    @property
    def steps(self) -> list[PopulationStep]:
        steps = [
            ("Exposures or rows received", self.received, False),
            ("Without a unit's id", self.nameless, True),
            ("Repeats of a unit's first", self.repeated, True),
            ("First exposed before the start", self.before_start, True),
            ("First exposed after the end", self.after_end, True),
            ("Excluded", self.excluded, True),
            ("Seen in two variants, in an unknown order", self.left_out, True),
            ("Units in the experiment", self.counted, False),
            (f'Waiting for their value of "{self.metric}"', self.waiting, True),
            (f'Without a value for "{self.metric}"', self.skipped, True),
            ("Units analysed", self.analysed, False),
        ]
        return [
            PopulationStep(label=label, count=count, subtracted=subtracted)
            for label, count, subtracted in steps
            if count or not subtracted
        ]

    @property
    def lines(self) -> list[str]:
        """One line of plain text for each step."""
        return [f"{step.label}: {'−' if step.subtracted else ''}{step.count:,}" for step in self.steps]
