"""Delete what is no longer needed, in short transactions. The next sweep completes one that was cut short."""

import logging
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import chain

from sqlalchemy import Connection, select

from alphaledger.context import Service, now
from alphaledger.db.schema import batches, experiments
from alphaledger.http import idempotency
from alphaledger.http.idempotency import KEPT

CHUNK = 16


def expired_experiments(connection: Connection, finalized_before: datetime) -> Sequence[int]:
    c = experiments.c
    query = select(c.number).where(c.finalized_at < finalized_before, c.rows_deleted_at.is_(None))
    return connection.scalars(query.order_by(c.number)).all()


def delete_rows(connection: Connection, experiment: int, after: int, time: datetime) -> int | None:
    """Of the next few batches. Returns the last of them, or None once the experiment has no more."""
    c, own = batches.c, batches.c.experiment == experiment
    # The experiment's lock keeps two replicas from taking its batches' locks in different orders.
    row = experiments.c.number == experiment
    connection.execute(select(experiments.c.number).where(row).with_for_update(key_share=True))
    numbers = connection.scalars(
        select(c.number).where(own, c.number > after).order_by(c.number).limit(CHUNK)
    ).all()
    if not numbers:
        connection.execute(experiments.update().where(row).values(rows_deleted_at=time))
        return None
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA secure_delete=ON")  # Or the bytes would stay in free pages.
    connection.execute(
        batches.update().where(own, c.number.in_(numbers), c.data.is_not(None)).values(units=None, data=None)
    )
    return int(numbers[-1])


# Between two transactions, so that SQLite's one writer is mostly free.
REST_SECONDS = 0.005

log = logging.getLogger(__name__)


def sweep(service: Service, stopping: Callable[[], bool] | None = None) -> None:
    for _ in chain(_raw_rows(service), _answers(service)):
        if stopping() if stopping else service.stopping.wait(REST_SECONDS):
            return


# Each of these yields before each of its transactions.
def _raw_rows(service: Service) -> Iterator[None]:
    """Some days after their experiment is finalized."""
    if (days := service.settings.raw_rows_days) is None:
        return
    with service.database.read() as connection:
        expired = expired_experiments(connection, now() - timedelta(days=days))
    for experiment in expired:
        after: int | None = 0
        while after is not None:
            yield
            with service.database.write() as connection:
                after = delete_rows(connection, experiment, after, now())
    if expired:
        log.info("deleted the raw rows of %d finalized experiments", len(expired))


def _answers(service: Service) -> Iterator[None]:
    while True:
        with service.database.read() as connection:
            expired = idempotency.older(connection, now() - KEPT)
        if not expired:
            return
        yield
        with service.database.write() as connection:
            idempotency.remove(connection, expired)
