"""Delete the events and exposures that are past their retention."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection, select

from alphaledger.context import Service, now
from alphaledger.db.schema import experiments
from alphaledger.events import store
from alphaledger.events.refresh import store as refresh_store
from alphaledger.events.required_events import fed_experiments, first_exposure, needed_before_exposure
from alphaledger.tables.events import EVENTS


def delete_expired(service: Service) -> None:
    """Delete what is past its retention, unless a running experiment needs it."""
    with service.database.read() as connection:
        any_ended = refresh_store.any_finalized(connection)
    if any_ended:
        with service.database.write() as connection:
            refresh_store.forget_finalized(connection)
    if (days := service.settings.events_days) is None:
        return
    cutoff = now() - timedelta(days=days)
    with service.database.snapshot() as connection:
        unneeded_before = min([cutoff, *_needed_from(connection)])
        counts = store.name_counts(connection)
        ended = set(
            connection.scalars(select(experiments.c.number).where(experiments.c.finalized_at < cutoff))
        )
    for count in counts:
        if count.stream == EVENTS:
            _delete(service, EVENTS, count.name, unneeded_before, cutoff)
    for stream in ended & {count.stream for count in counts}:
        _delete(service, stream, None, None, cutoff)
    _delete(service, store.KEYS_ONLY, None, unneeded_before, cutoff)


def _delete(
    service: Service, stream: int, name: str | None, before: datetime | None, received_before: datetime
) -> None:
    """Delete in short transactions, so that intake goes on."""
    while not service.stopping.is_set():
        with service.database.read() as connection:
            positions = store.expired_positions(connection, stream, name, before, received_before)
        if not positions:
            return
        with service.database.write() as connection:
            store.expire(connection, positions)


def _needed_from(connection: Connection) -> Iterator[datetime]:
    for number, setup in fed_experiments(connection).items():
        yield min(setup.starts, first_exposure(connection, number, setup)) - needed_before_exposure(setup)
