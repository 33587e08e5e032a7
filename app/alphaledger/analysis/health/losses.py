"""Decide when lost rows matter: rows that the service refused, or invalid events that a metric skipped."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from alphaledger.schemas.experiment import SourceCheck
from alphaledger.schemas.restatement import Finding

LOSS_CHECKS: tuple[SourceCheck, ...] = "refused_rows", "invalid_values"
LOST_SHARE = 0.05
"""Rows that are lost alike in every arm shrink an effect by their share, so a few do no harm."""
FEW_UNITS = 10
"""Anyone with an app's token can send bad rows, so losses from this few units prove nothing."""
# A loss is uneven if an arm's excess is this many standard deviations from what chance gives, and would
# move the comparison of the arms' counts by this part of its standard error.
BEYOND_CHANCE, LARGEST_BIAS = 3.0, 0.25


@dataclass(frozen=True)
class Loss:
    lost: float
    kept: float
    units: int
    """The units that the lost rows belong to. A unit's rows are not independent, so chance counts these."""

    @property
    def share(self) -> float:
        return self.lost and self.lost / (self.lost + self.kept)

    def differs_from(self, other: "Loss") -> bool:
        units, lost = self.units + other.units, self.lost + other.lost
        own, others = self.lost + self.kept, other.lost + other.kept
        if units <= FEW_UNITS or not (own and others):
            return False
        part = own / (own + others)
        excess, spread = abs(self.lost - part * lost), sqrt(part * (1 - part))
        bias = excess / (spread * sqrt(own + others))
        return excess / lost > BEYOND_CHANCE * spread / sqrt(units) and bias > LARGEST_BIAS


def is_uneven(arms: Sequence[Loss]) -> bool:
    """Whether any treatment lost a different share of its rows than the control, which comes first."""
    return any(arm.differs_from(arms[0]) for arm in arms[1:])


def uneven_findings(check: SourceCheck, detail: str, variants: Sequence[str]) -> list[Finding]:
    """Report an uneven loss under each treatment's name. No override lifts a loss that names one."""
    return [Finding(check=check, variant=variant, detail=detail) for variant in variants[1:]]
