"""How data reaches an experiment. Code asks a feed what it does, never what it is called."""

from dataclasses import dataclass
from typing import Literal

FeedName = Literal["batches", "snapshots", "events", "external"]


@dataclass(frozen=True)
class Feed:
    analysed: bool = True  # The service gets the data. Otherwise it is only told the result, at finalize.
    restates: bool = False  # A post replaces the totals before it, so a unit's value may keep changing.
    joins: bool = False  # It takes exposures, which the service joins to events. Nobody else posts totals.


FEEDS: dict[FeedName, Feed] = {
    "batches": Feed(),
    "snapshots": Feed(restates=True),
    "events": Feed(restates=True, joins=True),
    "external": Feed(analysed=False),
}
DEFAULT_FEED: FeedName = "batches"
