"""Recognize the exposures that flag tools send as Segment events."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from alphaledger.errors import Invalid, NotFound, Refusal, Unavailable, quoted
from alphaledger.events.intake import Sender
from alphaledger.tables.events import RowRules, property_key

_EXPERIMENT_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


@dataclass(frozen=True)
class ExposureFormat:
    """How one tool writes an exposure. Each tuple lists properties, in the order in which they are tried."""

    experiment: tuple[str, ...]
    variant: tuple[str, ...]
    position: str | None = None
    """The property with the variant's position, which counts only if the design's labels list it."""
    is_randomized: "Callable[[Exposure], bool] | None" = None
    """A tool that reports every evaluation of every flag has this test, which picks out the exposures."""


@dataclass(frozen=True)
class Exposure:
    """What a message says about an exposure, before it is compared with any design."""

    event: str
    format: ExposureFormat
    experiments: list[str]
    labels: list[str]
    position: str | None
    properties: dict[str, str]  # Those that name neither the experiment nor the variant.

    @property
    def ids(self) -> list[str]:
        return list(filter(_EXPERIMENT_ID.fullmatch, self.experiments))

    def is_randomized(self) -> bool:
        return self.format.is_randomized is None or self.format.is_randomized(self)


def _has_variant(exposure: Exposure) -> bool:
    return bool(exposure.labels)


def _is_launchdarkly_split(exposure: Exposure) -> bool:
    """Leave out the evaluations of a flag that is off, and those of users whom a rule or a list picked."""
    if in_experiment := exposure.properties.get(property_key("inExperiment")):
        return in_experiment == "true"
    if reason := exposure.properties.get(property_key("reasonKind")):
        return reason == "FALLTHROUGH"
    raise Invalid(
        'LaunchDarkly\'s "feature" has no "reasonKind", so its user may not have been randomized;'
        " evaluate the flag with variationDetail"
    )


_VIEWED = ExposureFormat(
    ("experiment_id", "experimentId", "experiment_name", "experimentName"),
    ("variation_name", "variationName", "variation_id", "variationId"),
)
FORMATS = {
    "experiment viewed": _VIEWED,
    "viewed experiment": _VIEWED,
    # PostHog, Amplitude, Statsig and LaunchDarkly send these, in this order.
    "$feature_flag_called": ExposureFormat(("$feature_flag",), ("$feature_flag_response",)),
    "$exposure": ExposureFormat(("flag_key",), ("variant",), is_randomized=_has_variant),
    "statsig::experiment_exposure": ExposureFormat(
        ("metadata.config",), ("metadata.experimentGroupName",), is_randomized=_has_variant
    ),
    "feature": ExposureFormat(("key",), ("variationName", "value"), "variation", _is_launchdarkly_split),
}


def exposure_in(event: str, properties: Mapping[str, str]) -> Exposure | None:
    """Read an event as an exposure, if some tool reports exposures under its name."""
    if not (format := FORMATS.get(event.lower())):
        return None
    rest = dict(properties)
    experiments, labels = (
        [rest.pop(key) for key in map(property_key, names) if key in rest]
        for names in (format.experiment, format.variant)
    )
    position = rest.pop(format.position, None) if format.position else None
    return Exposure(event, format, experiments, labels, position, rest)


def is_ordinary_event(exposure: Exposure, sender: Sender) -> bool:
    """Say whether it evaluates a flag that is no experiment here, or is for a user outside the test."""
    if exposure.format.is_randomized is None:
        return False
    return isinstance(_rules(exposure, sender), NotFound) or not exposure.is_randomized()


def resolve(exposure: Exposure, sender: Sender) -> tuple[RowRules, str | None]:
    """Return the experiment's rules, and the variant unless the label says that the user is not in it."""
    format, labels, position = exposure.format, exposure.labels, exposure.position
    if not (exposure.experiments and (labels or position)):
        needed = f'"{format.experiment[0]}" and "{format.variant[0]}"'
        raise Invalid(f"{quoted(exposure.event)} needs the properties {needed}")
    if isinstance(rules := _rules(exposure, sender), Refusal):
        raise rules
    variants = rules.variants
    assert variants
    # If the variation's name matches nothing, its id is tried, unless that may be only a position.
    names = [*labels[:1], *(label for label in labels[1:] if not label.isdigit())]
    known = [name for name in names if variants.meant_by(name) or variants.leaves_out(name)][:1]
    if position and position in variants.labels:
        known.append(position)
    if not known:
        raise Invalid(f"{quoted(labels[0] if labels else position)} {rules.unknown_variant}")
    if variants.meant_by(known[0]) != variants.meant_by(known[-1]):
        raise Invalid(
            f"{quoted(known[0])} and its position {position} stand for different variants;"
            ' correct "variant_labels"'
        )
    return rules, variants.meant_by(known[0])


def _rules(exposure: Exposure, sender: Sender) -> RowRules | Refusal:
    """Return the rules of the first experiment named that takes exposures, or else the first refusal."""
    refusals: list[Refusal] = []
    for id in exposure.ids:
        try:
            return sender.exposures(id)
        except Unavailable:
            raise
        except Refusal as refusal:
            refusals.append(refusal)
    named = next(iter(exposure.experiments), "")
    return refusals[0] if refusals else NotFound(f"there is no experiment {quoted(named)}")
