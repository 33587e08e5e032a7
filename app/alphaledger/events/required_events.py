"""Find out which events the running experiments need."""

from datetime import timedelta

from sqlalchemy import Connection

from alphaledger.analysis.setup import Setup
from alphaledger.events.refresh import store as refresh_store
from alphaledger.experiments import records
from alphaledger.schemas.metrics.metric import event_columns


def fed_experiments(connection: Connection) -> dict[int, Setup]:
    """Return the running experiments that take exposures, by number."""
    return {number: records.parsed_setup(text) for number, text in refresh_store.fed(connection).items()}


def event_names(setup: Setup) -> set[str]:
    return {
        step.event for column in event_columns(setup.design.metrics).values() for step in column.event_steps
    }


def needed_before_exposure(setup: Setup) -> timedelta:
    """Return how long before an exposure an event can matter, as it does to a covariate."""
    return max(column.reach for column in event_columns(setup.design.metrics).values())
