"""The kinds of feed and of plan. Code asks a kind what it does, never what it is called."""

from dataclasses import dataclass
from typing import Literal

FeedName = Literal["batches", "snapshots", "events", "external"]


@dataclass(frozen=True)
class Feed:
    analysed: bool = True  # The service gets the data. Otherwise it is only told the result, at finalize.
    restates: bool = False  # A batch replaces the totals before it, so a unit's value may keep changing.
    joins: bool = False  # The service joins exposures to events, and takes no totals from senders.


FEEDS: dict[FeedName, Feed] = {
    "batches": Feed(),
    "snapshots": Feed(restates=True),
    "events": Feed(restates=True, joins=True),
    "external": Feed(analysed=False),
}
DEFAULT_FEED: FeedName = "batches"

Method = Literal["mixture", "planned", "spending", "last_look", "exact"]


@dataclass(frozen=True)
class Horizon:
    for_final_values: Method
    for_restated_totals: Method
    ends: bool = False  # The batch that reaches it is the last look.
    dated: bool = False  # It is a length of time, not a number of units.


# The key is the design's field that states the horizon.
HORIZONS = {
    "duration": Horizon("spending", "last_look", ends=True, dated=True),
    "max_units": Horizon("spending", "last_look", ends=True),
    "planned_units": Horizon("planned", "mixture"),
}
NO_PLAN = Horizon("mixture", "mixture")
# These hold however long an experiment runs, so any design may ask for them.
ALWAYS_VALID: tuple[Method, ...] = "mixture", "exact"
