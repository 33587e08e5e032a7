"""An assigned experiment as a feature of the SDK payload: its rules, and what they give a unit."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import zip_longest
from typing import Self

from pydantic import BaseModel, JsonValue

from alphaledger.assignment.bucketing import OUTSIDE, Split
from alphaledger.assignment.conditions import Json, condition, in_every_type
from alphaledger.schemas.assignment import BUCKETS, Assignment, Serving, Span, UnitAssignment
from alphaledger.schemas.experiment import Experiment, Status

HASH_VERSION = 2


class Feature(BaseModel):
    """The fields of an experiment's view that decide what its units get."""

    id: str
    ledger: str | None
    status: Status
    variants: list[str]
    weights: list[float]
    starts: datetime | None
    holdout_of: list[str] | None
    shipped: str | None
    assignment: Assignment
    serving: Serving | None

    @classmethod
    def of(cls, view: Experiment | None) -> Self | None:
        return cls.model_validate(view, from_attributes=True) if view and view.assignment else None

    @property
    def planned_weights(self) -> list[float]:
        return self.weights

    @cached_property
    def split(self) -> Split:
        assert self.serving
        return Split.of(self, self.serving)

    @property
    def default(self) -> str:
        """The variant outside the test. Outside a holdout, nobody is held back."""
        return self.variants[0 if self.holdout_of is None else 1]

    @property
    def forced(self) -> dict[str, str]:
        return {} if self.status == "finalized" else self.assignment.force or {}

    @property
    def launch(self) -> str | None:
        """The treatment that is rolled out, if any."""
        is_paused = self.serving and self.serving.paused
        return None if is_paused or self.holdout_of is not None else self.shipped

    def value(self, variant: str) -> JsonValue:
        return (self.assignment.values or {}).get(variant, variant)

    def why_not_testing(self, time: datetime) -> str | None:
        """Say why no unit is in the test at this time, or return None if some are."""
        if not self.serving:
            return "it is a draft"
        if self.serving.paused:
            return "it is paused"
        if self.status == "finalized":
            return "it is finalized" if self.shipped else "it is finalized, and nothing is shipped"
        if self.starts and time < self.starts:
            return f"it starts at {self.starts:%Y-%m-%d %H:%M} UTC"
        if not any(self.split.arms[1:]):
            return "every treatment has been stopped"
        return None if self.assignment.traffic else "its traffic is 0"

    def holds_back(self, other: "Feature") -> bool:
        is_listed = other.id in (self.holdout_of or ()) and other.holdout_of is None
        return is_listed and self.ledger == other.ledger and self.status != "finalized"

    def serves(self, time: datetime) -> str:
        """Say in a sentence what it serves."""
        everybody = "everybody in its audience" if self.assignment.audience else "everybody"
        if self.launch:
            return f'It has rolled out "{self.launch}" to {everybody}.'
        if cause := self.why_not_testing(time):
            but = " but its forced units" if self.forced else ""
            return f'Everybody{but} gets "{self.default}", as {cause}.'
        *live, last = (f'"{name}"' for name, own in zip(self.variants, self.split.arms, strict=True) if own)
        share = "" if self.assignment.traffic == 1 else f"{100 * self.assignment.traffic:g}% of "
        return f"It splits {share}{everybody} between {', '.join(live)} and {last}."


def change_between(before: Experiment, after: Experiment) -> str | None:
    """Say what an experiment serves after a change, if that differs, and why any treatment was stopped."""
    old, new, time = Feature.of(before), Feature.of(after), after.updated_at
    if not (old and new):
        return None
    stops = new.serving.stops[len(old.serving.stops) :] if old.serving and new.serving else []
    if not stops and old.serves(time) == new.serves(time):
        return None
    return " ".join([*(f"{stop.statement}." for stop in stops), new.serves(time)])


def definition(feature: Feature, holdouts: Iterable[Feature], time: datetime) -> Json:
    """Write a feature as the SDKs read it. The first rule that applies to a unit gives its value."""
    rules = [
        {
            "condition": {feature.assignment.by: {"$in": in_every_type(units)}},
            "force": feature.value(variant),
        }
        for variant in feature.variants
        if (units := [unit for unit, given in feature.forced.items() if given == variant])
    ]
    if served := list(_served_rules(feature, time)):
        # Evaluating the holdout as a prerequisite also reports its exposure, for both of its variants alike.
        rules += [
            {
                "parentConditions": [{"id": holdout.id, "condition": {"value": holdout.variants[0]}}],
                "force": feature.value(feature.default),
            }
            for holdout in holdouts
            if holdout.holds_back(feature)
        ]
    return {"defaultValue": feature.value(feature.default), "rules": rules + served}


def _served_rules(feature: Feature, time: datetime) -> Iterator[Json]:
    assignment = feature.assignment
    who: Json = {"condition": condition(assignment.audience)} if assignment.audience else {}
    if feature.launch:
        yield who | {"force": feature.value(feature.launch)}
    if feature.why_not_testing(time):
        return
    split = feature.split
    if assignment.traffic < 1:
        hashed = {"attribute": assignment.by, "seed": split.serving.traffic_seed, "hashVersion": HASH_VERSION}
        who["filters"] = [hashed | {"ranges": _ranges(split.traffic)}]
    # A rule has one range for each variant, so buckets that were shared out need further rules.
    for spans in zip_longest(*split.arms, fillvalue=(0, 0)):
        yield who | {
            "key": feature.id,
            "variations": [feature.value(variant) for variant in feature.variants],
            "meta": [{"key": variant} for variant in feature.variants],
            "hashAttribute": assignment.by,
            "seed": split.serving.seed,
            "hashVersion": HASH_VERSION,
            "ranges": _ranges(spans),
            "disableStickyBucketing": True,  # It would keep users in a treatment that was stopped.
        }


def _ranges(spans: Iterable[Span]) -> list[list[float]]:
    return [[low / BUCKETS, high / BUCKETS] for low, high in spans]


def look_up(feature: Feature, holdouts: Iterable[Feature], time: datetime, unit: str) -> UnitAssignment:
    """Follow the rules of `definition` for a unit. The app alone knows whether it is in an audience."""
    variant, in_experiment, reason = _outcome(feature, time, unit)
    if unit not in feature.forced and (in_experiment or feature.launch):
        if feature.assignment.audience:
            reason += f'. Outside the audience it gets "{feature.default}"'
        for holdout in (each for each in holdouts if each.holds_back(feature)):
            is_held = _outcome(holdout, time, unit)[0] == holdout.variants[0]
            if holdout.assignment.by != feature.assignment.by or (is_held and holdout.assignment.audience):
                reason += f'. Its other attributes may put it in the holdout "{holdout.id}"'
            elif is_held:
                variant, in_experiment = feature.default, False
                reason = f'The holdout "{holdout.id}" holds it back'
                break
    return UnitAssignment(
        serves=feature.serves(time),
        unit=unit,
        variant=variant,
        value=feature.value(variant),
        in_experiment=in_experiment,
        reason=f"{reason}.",
    )


def _outcome(feature: Feature, time: datetime, unit: str) -> tuple[str, bool, str]:
    """Return a unit's variant, whether it is in the test, and why."""
    if unit in feature.forced:
        return feature.forced[unit], False, "It is forced into this variant, and is not counted"
    if feature.launch:
        return feature.launch, False, "This treatment is rolled out"
    if cause := feature.why_not_testing(time):
        return feature.default, False, f"Nobody is in the test, as {cause}"
    if not feature.split.is_in_traffic(unit):
        return feature.default, False, "It is outside the share of the traffic that is in the test"
    arms = feature.split.arms_of(unit)
    first = f'It was dealt "{feature.variants[arms[0]]}", which has been stopped'
    if arms[-1] == OUTSIDE:
        return feature.default, False, first
    moved = f"{first}. If it saw that variant, it still counts there"
    return feature.variants[arms[-1]], True, "Its id hashes to this variant" if arms[-1] == arms[0] else moved
