"""A primary's effect by days since exposure, and in the arms of other experiments."""

from dataclasses import dataclass, field

from alphaledger.schemas.base import Count, Extent, Name, Number


@dataclass(frozen=True)
class Effect:
    """The control and a treatment in one group of units. `errors` are the means' standard errors."""

    units: tuple[Count, Count]
    means: tuple[Number, Number]
    errors: tuple[Extent, Extent]


@dataclass(frozen=True)
class Period:
    """The effect from `start` until before `end`, in days since each unit's exposure.

    `early` is the effect over as many days from the exposure on, in the same units, and `correlations` are
    those of each arm's two means. There is none for an event that a unit has only once. `root_change` is
    the change in the log lift of a total's square root, and the variance of that.
    """

    variant: Name
    start: Count
    end: Count
    effect: Effect
    early: Effect | None = None
    correlations: tuple[Number, Number] = (0, 0)
    root_change: tuple[Number, Extent] | None = None


@dataclass(frozen=True)
class Overlap:
    """The effect in the control of another experiment (`alone`), and in one of its treatments."""

    variant: Name
    experiment: Name
    ledger: Name | None
    other_variant: Name
    other_shipped: bool
    other_first: bool  # These units met the other experiment first.
    alone: Effect
    together: Effect
    other_running: bool = False


@dataclass(frozen=True)
class FollowUp:
    periods: list[Period] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
