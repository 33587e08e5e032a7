"""A library definition, copied into a design's metric."""

from dataclasses import dataclass
from typing import Any

from alphaledger.errors import Invalid
from alphaledger.schemas.counting import CountingFields, earlier_column
from alphaledger.schemas.explain import checked
from alphaledger.schemas.library import Change, Definition, Difference
from alphaledger.schemas.metric import Metric, MetricFields

OWN_FIELDS = {"name", "role", "min_effect", "margin"}
"""What a metric is for in one experiment."""
COLUMN_FIELDS = {"column", "denominator", "covariate", "covariate_denominator"}
"""Where its values are, which does not change what they mean."""
_COUNTING = set(CountingFields.model_fields)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    definition: Definition
    denominator: "Version | None" = None
    """Of the definition that it divides by, as that stood when this version was made."""

    @classmethod
    def following(
        cls, last: "Version | None", name: str, definition: Definition, denominator: "Version | None"
    ) -> "Version":
        """The version after `last`, or `last` itself if nothing differs."""
        new = cls(name, last.number + 1 if last else 1, definition, denominator)
        new.metric()  # Refuses what no design could use.
        return last if last and last._shown() == new._shown() else new

    def change_from(self, last: "Version | None", running: int) -> Change:
        before, after = last._shown() if last else {}, self._shown()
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

    def _shown(self) -> dict[str, Any]:
        """All that it says. Of a denominator that is only the part which a ratio takes over."""
        below = self.denominator.definition.stated() if self.denominator else {}
        taken = {f"denominator.{name}": below[name] for name in below if name in {*_COUNTING, "column"}}
        return self.definition.stated() | taken

    def _metric_fields(self) -> dict[str, Any]:
        definition, below = self.definition, self._divisor()
        fields = definition.model_dump(include=set(MetricFields.model_fields))
        column = definition.column or self.name
        denominator = f"{column}_denominator" if below else definition.denominator
        if self.denominator:
            denominator = self.denominator.definition.column or self.denominator.name
        fields |= {"use": self.name, "version": self.number, "column": column, "denominator": denominator}
        if not definition.sought:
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
        return fields | {"events": events | {"denominator": below}}

    def _divisor(self) -> dict[str, Any] | None:
        below = self.denominator.definition if self.denominator else self.definition.denominator
        return below.model_dump(include=_COUNTING) if isinstance(below, CountingFields) else None

    def metric(self) -> Metric:
        """As a design gets it that adds nothing."""
        try:
            return checked(Metric, self._metric_fields())
        except Invalid as error:
            subject = f'metric "{self.name}": '
            raise Invalid(subject + str(error).removeprefix(subject).removeprefix("events: ")) from None


def copied(version: Version, asked: Metric) -> dict[str, Any]:
    """The fields of the metric that `asked` names. It may repeat what the definition says, and no more."""
    defined, stated = (
        version.metric().pinned_as(asked),
        asked.model_dump(include=asked.model_fields_set - {"version"}),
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
