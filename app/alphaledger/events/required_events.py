"""Find out which events the running experiments need."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from alphaledger.analysis.setup import Setup
from alphaledger.events import store
from alphaledger.events.refresh import store as refresh_store
from alphaledger.experiments import records
from alphaledger.schemas.metrics.metric import event_columns

UNSET_CLOCKS_END = datetime(2002, 1, 1, tzinfo=UTC)
"""A device whose clock was never set says that it is 1970, 1980, 2000 or 2001."""
STRAY_ROWS, STRAY_SHARE, STRAY_GAP = 10, 0.01, timedelta(days=30)


def fed_experiments(connection: Connection) -> dict[int, Setup]:
    """Return the running experiments that take exposures, by number."""
    return {number: records.parsed_setup(text) for number, text in refresh_store.fed(connection).items()}


def event_names(setup: Setup) -> set[str]:
    return {
        step.event for column in event_columns(setup.design.metrics).values() for step in column.event_steps
    }


def first_exposure(connection: Connection, number: int, setup: Setup) -> datetime:
    """Return the time of the first exposure that can count, or the experiment's start if it has none.

    Without a stated start, a few exposures that precede all the others by a month have a wrong time.
    """
    if not (start := setup.design.starts):
        rows = store.stream_size(connection, number)
        strays = min(max(STRAY_ROWS, int(STRAY_SHARE * rows)), rows // 2)
        usual = store.earliest_time(connection, number, UNSET_CLOCKS_END, strays) or setup.starts
        start = min(usual, setup.starts) - STRAY_GAP
    return store.earliest_time(connection, number, start) or setup.starts


def needed_before_exposure(setup: Setup) -> timedelta:
    """Return how long before an exposure an event can matter, as it does to a covariate."""
    return max(column.reach for column in event_columns(setup.design.metrics).values())
