"""Delete what is no longer needed, in short transactions. The next sweep completes one that was cut short."""

import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import chain

from sqlalchemy import Connection, select

from alphaledger.context import Service, now
from alphaledger.db.schema import batches, experiments
from alphaledger.http import idempotency

BATCHES_AT_ONCE = 16
# A pause between two transactions leaves SQLite's one writer mostly free.
REST_SECONDS = 0.005

log = logging.getLogger(__name__)


def sweep(service: Service, stopping: Callable[[], bool] | None = None) -> None:
    # Both generators yield before each of their transactions.
    for _ in chain(_delete_raw_rows(service), _delete_stored_answers(service)):
        if stopping() if stopping else service.stopping.wait(REST_SECONDS):
            return


def _delete_raw_rows(service: Service) -> Iterator[None]:
    if (days := service.settings.raw_rows_days) is None:
        return
    c, cutoff = experiments.c, now() - timedelta(days=days)
    query = select(c.number).where(c.finalized_at < cutoff, c.rows_deleted_at.is_(None))
    with service.database.read() as connection:
        expired = connection.scalars(query.order_by(c.number)).all()
    for experiment in expired:
        after: int | None = 0
        while after is not None:
            yield
            with service.database.write() as connection:
                after = _clear_batches(connection, experiment, after)
    if expired:
        log.info("deleted the raw rows of %d finalized experiments", len(expired))


def _clear_batches(connection: Connection, experiment: int, after: int) -> int | None:
    """Delete the rows of the next few batches. Return the last one's number, or None if there were none."""
    c, own = batches.c, batches.c.experiment == experiment
    # The experiment's lock keeps two replicas from taking its batches' locks in different orders.
    row = experiments.c.number == experiment
    connection.execute(select(experiments.c.number).where(row).with_for_update(key_share=True))
    numbers = connection.scalars(
        select(c.number).where(own, c.number > after).order_by(c.number).limit(BATCHES_AT_ONCE)
    ).all()
    if not numbers:
        connection.execute(experiments.update().where(row).values(rows_deleted_at=now()))
        return None
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete=ON")  # Or the bytes would stay in free pages.
    connection.execute(
        batches.update().where(own, c.number.in_(numbers), c.data.is_not(None)).values(units=None, data=None)
    )
    return int(numbers[-1])


def _delete_stored_answers(service: Service) -> Iterator[None]:
    while True:
        with service.database.read() as connection:
            expired = idempotency.older(connection, now() - idempotency.KEPT)
        if not expired:
            return
        yield
        with service.database.write() as connection:
            idempotency.remove(connection, expired)
