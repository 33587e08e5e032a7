"""What the metrics in use ask of events."""

from datetime import timedelta

from sqlalchemy import Connection

from alphaledger.analysis.setup import Setup
from alphaledger.schemas.metric import event_columns
from alphaledger.service import records
from alphaledger.store import refreshes


def fed_experiments(connection: Connection) -> dict[int, Setup]:
    """By number, the running experiments that take exposures."""
    return {number: records.parsed_setup(text) for number, text in refreshes.fed(connection).items()}


def event_names(setup: Setup) -> set[str]:
    return {step.event for column in event_columns(setup.design.metrics).values() for step in column.sought}


def needed_before_exposure(setup: Setup) -> timedelta:
    """How long before an exposure an event can matter, as it does to a covariate."""
    return max(column.reach for column in event_columns(setup.design.metrics).values())
