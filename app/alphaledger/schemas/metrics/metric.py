"""A metric of a design."""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from alphaledger.schemas.base import Extent, Identifier, Name, Number, Prose, Request, Serial
from alphaledger.schemas.duration import Duration, written
from alphaledger.schemas.formats import Format, formatted
from alphaledger.schemas.metrics.counting import CountingFields, EventColumn, MetricEvents, earlier_column

Role = Literal["primary", "secondary", "guardrail"]


class Amount(Request):
    """The size of an effect: a share of the control's mean (0.02 is 2%), or in the metric's own units."""

    relative: float | None = Field(None, ge=0, le=1000)
    absolute: Extent | None = None

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if (self.relative is None) == (self.absolute is None):
            raise ValueError('give either "relative" or "absolute"')
        return self

    @property
    def size(self) -> float:
        return self.relative or self.absolute or 0.0


class QuantileLimit(Request):
    """A cap or floor that is computed once, as a quantile of all variants together, and then stays fixed."""

    quantile: float = Field(ge=1e-6, le=0.999999)
    value: Number | None = Field(None, description="The limit, once it has been computed")

    @property
    def units_needed(self) -> int:
        """The units needed to compute it, so that some value can lie beyond it."""
        return max(round(1 / min(self.quantile, 1 - self.quantile)), 200)


class MetricFields(Request):
    """What a metric is in every experiment. A library definition has these fields too."""

    description: Prose | None = None
    format: Format | None = None
    column: Name | None = Field(None, description="Default: the name")
    type: Literal["mean", "proportion", "ratio", "quantile"] = "mean"
    quantile: float | None = Field(None, ge=1e-6, le=0.999999, description="0.95 for p95")
    better: Literal["higher", "lower"] = Field(
        "higher", description="A guardrail must state it, unless it is from the library"
    )
    covariate: Name | Annotated[list[Name], Field(min_length=1, max_length=20)] | None = Field(
        None, description="A numeric column measured before assignment (CUPED), or a list of any such columns"
    )
    covariate_denominator: Name | None = None
    cap: Number | QuantileLimit | None = Field(
        None, description="Higher values are lowered to it; a ratio's denominator shrinks in proportion"
    )
    floor: Number | QuantileLimit | None = Field(None, description="Lower values are raised to it")
    bounds: tuple[Number, Number] | None = Field(None, description="Values outside, once capped, are errors")
    missing: Literal["zero", "skip"] | None = Field(None, description="Default: an empty cell is an error")


class Metric(MetricFields):
    name: Name = Field("", description="Needed unless it has `use`, which is its default")
    use: Identifier | None = Field(None, description="A library definition, copied at registration")
    version: Serial | None = Field(None, description="That definition's version; default: the latest")
    denominator: Name | None = Field(None, description="A ratio's denominator column")
    role: Role | None = Field(None, description="Default: the first metric is primary, the rest secondary")
    min_effect: Amount | None = Field(None, description="What a primary must exceed to win")
    margin: Amount | None = Field(
        None,
        description="The harm that must be ruled out before a launch. A guardrail must state it; "
        "null blocks on proven harm only",
    )
    window: Duration | None = Field(None, description="How long after its exposure a unit's value is final")
    events: MetricEvents | None = Field(None, description="How its values follow from events")

    @model_validator(mode="after")
    def _validate(self) -> Self:
        if not (self.name or self.use):
            raise ValueError('a metric needs a "name", or the library definition to "use"')
        self.name = self.name or str(self.use)
        problems = self._role_problems()
        if not self.awaits_definition:
            self.column = self.column or self.name
            if self.events and "window" not in self.model_fields_set:
                self.window = self.events.longest
            if self.events and self.events.cuped and "covariate" not in self.model_fields_set:
                self.covariate = earlier_column(self.column, self.events.cuped)
                if self.denominator and not self.covariate_denominator:
                    self.covariate_denominator = earlier_column(self.denominator, self.events.cuped)
            problems |= self._field_problems() | self._event_problems()
        for problem, found in problems.items():
            if found:
                raise ValueError(f'metric "{self.name}": {problem}')
        return self

    @property
    def awaits_definition(self) -> bool:
        """Whether it only names a library definition, so that its other fields are not yet known."""
        return bool(self.use) and not (self.version and "events" in self.model_fields_set)

    def _role_problems(self) -> dict[str, Any]:
        unstated = {"better", "margin"} - self.model_fields_set
        return {
            '"version" needs the library definition to "use"': self.version and not self.use,
            'a guardrail must state "better": "higher" or "lower"': (
                self.role == "guardrail" and "better" in unstated and not self.use
            ),
            'a guardrail must state its "margin": the harm to rule out, or null for proven harm only': (
                self.role == "guardrail" and "margin" in unstated
            ),
            'only a guardrail has a "margin"; set "role": "guardrail"': self.margin
            and self.role != "guardrail",
            'a "margin" must be above 0, or null': self.margin and not self.margin.size,
        }

    def _field_problems(self) -> dict[str, Any]:
        return {
            'type "ratio" and "denominator" go together': (self.type == "ratio") != bool(self.denominator),
            'type "quantile" and "quantile" go together': (self.type == "quantile") != bool(self.quantile),
            '"covariate_denominator" needs a "covariate", and not a list': (
                self.covariate_denominator and not isinstance(self.covariate, str)
            ),
            "a covariate appears twice": len(set(self.regressors)) < len(self.regressors),
            'a listed covariate has no "=" in its name, which marks a text value': any(
                "=" in name for name in self.regressors
            ),
            "a quantile takes no covariate": self.type == "quantile" and self.covariate,
            "a covariate is measured before assignment, so it can't be the metric's own column": (
                {self.slots[2], *self.regressors} & ({self.column, self.denominator} - {None})
            ),
            'a proportion takes no "cap" or "floor"': self.type == "proportion"
            and (self.floor, self.cap) != (None, None),
            'the "floor" must be below the "cap"': _crossed(self.limits)
            or _crossed(tuple(getattr(limit, "quantile", None) for limit in (self.floor, self.cap))),
            '"bounds" are [lowest, highest]': self.bounds and self.bounds[0] >= self.bounds[1],
            "a proportion's absolute margin or min_effect is below 1 (0.02 is two points)": (
                self.type == "proportion"
                and any((amount.absolute or 0) >= 1 for amount in (self.margin, self.min_effect) if amount)
            ),
        }

    def _event_problems(self) -> dict[str, Any]:
        if not (events := self.events):
            return {}
        final = f"after {written(events.longest)}" if events.longest else "never"
        return {
            "a ratio's denominator comes from events if its value does, and only a ratio has one": (
                bool(events.denominator) != bool(self.denominator)
            ),
            "a ratio's two sides need a column each": self.column == self.denominator,
            f'a proportion is 0 or 1, so its aggregate is "any" and not "{events.aggregate}"': (
                self.type == "proportion" and not (events.is_binary or events.aggregate in ("min", "max"))
            ),
            f'its events are final {final}, and "window" says otherwise': self.window != events.longest,
            '"cuped" is a span before exposure, such as 14d': events.cuped == timedelta(0),
        }

    @property
    def event_columns(self) -> dict[str, EventColumn]:
        """The columns that are computed from events, including any that are subtracted, by name."""
        if not (events := self.events):
            return {}
        names = list(self.slots)
        if self.regressors and events.cuped:
            usual = [name and earlier_column(name, events.cuped) for name in names[:2]]
            names[2:] = [name if name in self.regressors else None for name in usual]
        timings: list[dict[str, Any]] = [{}]
        if events.cuped:
            timings.append({"window": None, "delay": events.history_ends, "before": events.cuped})
        columns = {}
        for (value, denominator), timing in zip((names[:2], names[2:]), timings, strict=False):
            subtracted = f"{value}_minus" if value and events.minus else None
            for name, part in (value, events), (denominator, events.denominator), (subtracted, events.minus):
                if name and part:
                    fields = part.model_dump(include=set(CountingFields.model_fields)) | timing
                    if timing and events.damp_history and part.is_binary:
                        fields |= part.as_count
                    columns[name] = EventColumn(**fields, minus=subtracted if part is events else None)
        return columns

    @property
    def damps_history(self) -> bool:
        return bool(self.events and self.events.damp_history)

    @property
    def slots(self) -> tuple[str | None, ...]:
        """The columns behind the value, denominator, covariate and covariate denominator."""
        covariate = self.covariate if isinstance(self.covariate, str) else None
        return self.column, self.denominator, covariate, self.covariate_denominator

    @property
    def regressors(self) -> list[str]:
        """Its covariates, if it gives a list of them. They are not in `slots`."""
        return self.covariate if isinstance(self.covariate, list) else []

    @property
    def limits(self) -> tuple[float | None, float | None]:
        """Its floor and its cap, as far as they are known."""
        floor, cap = (
            each.value if isinstance(each, QuantileLimit) else each for each in (self.floor, self.cap)
        )
        return floor, cap

    @property
    def unpinned(self) -> dict[str, QuantileLimit]:
        """Its "floor" and "cap", where they have yet to be taken from the data."""
        limits = {"floor": self.floor, "cap": self.cap}.items()
        return {name: each for name, each in limits if isinstance(each, QuantileLimit) and each.value is None}

    def pinned(self, values: Mapping[str, float | None]) -> Self:
        """Return a copy whose `unpinned` limits have these values."""
        taken = {
            name: limit.model_copy(update={"value": values.get(name)})
            for name, limit in self.unpinned.items()
        }
        return self.model_copy(update=taken) if taken else self

    def pinned_as(self, other: "Metric") -> Self:
        return self.pinned(dict(zip(("floor", "cap"), other.limits, strict=True)))

    @property
    def span(self) -> tuple[float, float] | None:
        """The range that every value lies in, if one is known."""
        return (0.0, 1.0) if self.type == "proportion" else self.bounds

    @property
    def sign(self) -> float:
        """1 if higher is better, -1 if lower is."""
        return 1.0 if self.better == "higher" else -1.0

    @property
    def shown_as(self) -> str | None:
        """Its format, which for a proportion is `percent` by default."""
        return self.format or ("percent" if self.type == "proportion" else None)

    def format_value(self, value: float | None) -> str:
        return formatted(value, self.shown_as)

    def format_change(self, difference: float | None) -> str:
        return formatted(difference, self.shown_as, difference=True)


def _crossed(ends: tuple[float | None, ...]) -> bool:
    low, high = ends
    return low is not None and high is not None and low >= high


def event_columns(metrics: Iterable[Metric]) -> dict[str, EventColumn]:
    """Every column that these metrics compute from events. Metrics that share one must agree on it."""
    columns: dict[str, EventColumn] = {}
    owners: dict[str, Metric] = {}
    for metric in metrics:
        for name, column in metric.event_columns.items():
            first = owners.setdefault(name, metric)
            if columns.setdefault(name, column) != column:
                raise ValueError(
                    f'metrics "{first.name}" and "{metric.name}" compute the column "{name}" in two ways; '
                    'give one of them another "column" or "denominator"'
                )
    return columns
