"""A library definition, copied into a design's metric."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from alphaledger.errors import Invalid
from alphaledger.schemas.base import checked
from alphaledger.schemas.metrics.counting import CountingFields, earlier_column
from alphaledger.schemas.metrics.history import with_history
from alphaledger.schemas.metrics.library import Change, Definition, Difference
from alphaledger.schemas.metrics.metric import Metric, MetricFields

OWN_FIELDS = {"name", "role", "min_effect", "margin"}
"""These fields say what a metric is for in one experiment."""
COLUMN_FIELDS = {"column", "denominator", "covariate", "covariate_denominator"}
"""These fields say where a metric's values are, which does not change what they mean."""
_COUNTING = set(CountingFields.model_fields)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    definition: Definition
    parts: Mapping[str, "Version"]
    """The definitions that its `denominator` and `minus` name, as they were when this version was made."""

    @classmethod
    def following(
        cls, last: "Version | None", name: str, definition: Definition, parts: Mapping[str, "Version"]
    ) -> "Version":
        """Return the version after `last`, or `last` itself if nothing differs."""
        new = cls(name, last.number + 1 if last else 1, definition, parts)
        new.metric()  # Refuses what no design could use.
        return last if last and last._all_fields() == new._all_fields() else new

    @property
    def states_direction(self) -> bool:
        """Whether its author said which way is better, rather than leave that to the default."""
        return "better" in self.definition.model_fields_set

    def change_from(self, last: "Version | None", running: int) -> Change:
        before, after = last._all_fields() if last else {}, self._all_fields()
        return Change(
            name=self.name,
            action="unchanged" if last is self else "changed" if last else "added",
            version=self.number,
            differences=[
                Difference(field=field, before=before.get(field), after=after.get(field))
                for field in {**after, **before}
                if before.get(field) != after.get(field)
            ],
            running=running,
        )

    def _all_fields(self) -> dict[str, Any]:
        """Return the definition's fields, and those that it takes from the definitions that it names."""
        taken = {
            f"{role}.{name}": value
            for role, part in self.parts.items()
            for name, value in part.definition.stated().items()
            if name in _COUNTING or (role, name) == ("denominator", "column")
        }
        return self.definition.stated() | taken

    def _metric_fields(self) -> dict[str, Any]:
        definition, below = self.definition, self._events_of("denominator")
        fields = definition.model_dump(include=set(MetricFields.model_fields))
        column = definition.column or self.name
        denominator = f"{column}_denominator" if below else definition.denominator
        if named := self.parts.get("denominator"):
            denominator = named.definition.column or named.name
        fields |= {"use": self.name, "version": self.number, "column": column, "denominator": denominator}
        if not definition.event_steps:
            return fields | {"events": None, "window": definition.window}
        if definition.cuped is not None:
            earlier = [
                earlier_column(name, definition.cuped)
                for name in (column, denominator)
                if isinstance(name, str)
            ]
            if isinstance(definition.covariate, list):
                fields["covariate"] = list(dict.fromkeys([*earlier, *definition.covariate]))
            else:
                for field, name in zip(("covariate", "covariate_denominator"), earlier, strict=False):
                    fields[field] = fields[field] or name
        events = definition.model_dump(include={*_COUNTING, "cuped"})
        return fields | {"events": events | {"denominator": below, "minus": self._events_of("minus")}}

    def _events_of(self, role: str) -> dict[str, Any] | None:
        part = self.parts[role].definition if role in self.parts else getattr(self.definition, role)
        return part.model_dump(include=_COUNTING) if isinstance(part, CountingFields) else None

    def metric(self) -> Metric:
        """Return the metric that a design gets if it only names this version."""
        try:
            return checked(Metric, self._metric_fields())
        except Invalid as error:
            first = error.errors[0]
            if first.field is None:  # The metric's own rules name it already.
                raise
            cause = first.message if first.field == "events" else first
            raise Invalid(f'metric "{self.name}": {cause}') from None

    def metric_like(self, copy: Metric) -> Metric:
        """Return its metric, with the history that registration gave an earlier `copy` of it."""
        return with_history(self.metric()) if copy.damps_history else self.metric()


def request_for_latest(copy: Metric, version: Version, latest: Version) -> Metric:
    """Return what a design added to its `copy` of a version, as a request for the latest version."""
    defined = version.metric_like(copy)
    optional = COLUMN_FIELDS | {"missing", "window"}
    added = {name for name in optional if getattr(copy, name) != getattr(defined, name)}
    if copy.role == "guardrail" and not (version.states_direction and latest.states_direction):
        added.add("better")  # Where the library leaves it out, the design states it.
    return checked(Metric, copy.model_dump(include={"use", *OWN_FIELDS, *added}))


def copied(version: Version, asked: Metric) -> dict[str, Any]:
    """Return the fields of the metric that `asked` names, and refuse any that contradict the library."""
    defined, stated = (
        version.metric_like(asked).pinned_as(asked),
        asked.model_dump(include=asked.model_fields_set - {"version"}),
    )
    if asked.role == "guardrail" and not (version.states_direction or "better" in stated):
        raise Invalid(
            f'metric "{asked.name}": a guardrail needs a direction, and "{version.name}" in the library does'
            ' not state one. If higher is better, add "better": "higher" to this metric in the design.'
            ' Otherwise give the definition "better": "lower"'
        )
    may_be_added = ("missing",) if defined.events else ("missing", "window")
    free = OWN_FIELDS | COLUMN_FIELDS | {field for field in may_be_added if getattr(defined, field) is None}
    for field in sorted(stated.keys() - free):
        if getattr(asked, field) != getattr(defined, field):
            theirs, ours = (metric.model_dump_json(include={field})[1:-1] for metric in (defined, asked))
            raise Invalid(
                f'metric "{asked.name}": the design says {ours}, but version {version.number} of '
                f'"{version.name}" in the library says {theirs}. Leave it out, or define another metric'
            )
    if "covariate" in stated and not isinstance(asked.covariate, str):
        stated.setdefault("covariate_denominator", None)
    return defined.model_dump(exclude=OWN_FIELDS) | stated
