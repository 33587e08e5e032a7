"""The kinds of plan: how a design says how long it runs, and which method follows from that."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["mixture", "planned", "spending", "last_look", "exact"]


@dataclass(frozen=True)
class Horizon:
    for_final_values: Method
    for_restated_totals: Method
    ends: bool = False  # The post that reaches it is the last look.
    dated: bool = False  # It is a length of time, not a number of units.


# By the design's field that states it.
HORIZONS = {
    "duration": Horizon("spending", "last_look", ends=True, dated=True),
    "max_units": Horizon("spending", "last_look", ends=True),
    "planned_units": Horizon("planned", "mixture"),
}
NO_PLAN = Horizon("mixture", "mixture")
# These hold however long an experiment runs, so any design may ask for them.
ALWAYS_VALID: tuple[Method, ...] = "mixture", "exact"
