"""What a health check reports: a problem with the data, or data that a pass has to wait for."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from alphaledger.schemas.design import Design
from alphaledger.schemas.experiment import Check, Flag


class Trust(IntEnum):
    """Which conclusions the data still supports: none, only harm, or all."""

    NONE = 0
    HARM = 1
    FULL = 2


@dataclass(frozen=True)
class Concern:
    check: Check
    detail: str
    metrics: Sequence[int]
    blocks: bool
    trust: Trust
    variant: int = 0  # A concern about the control (0) applies to every treatment.

    def flag(self, design: Design) -> Flag:
        whole = (
            self.check in ("multiple_exposure", "placeholder_id", "repeated_batch") or len(self.metrics) > 1
        )
        return Flag(
            check=self.check,
            detail=self.detail,
            blocks=self.blocks,
            metric=None if whole else design.metrics[self.metrics[0]].name,
            variant=design.variants[self.variant] if self.variant else None,
        )


@dataclass(frozen=True)
class Awaited:
    metric: int
    what: str


def decides(design: Design, metric: int) -> bool:
    """Whether the gate depends on this metric, that is, whether it is a primary or a guardrail."""
    return design.metrics[metric].role != "secondary"
