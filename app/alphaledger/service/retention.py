"""Delete what is no longer needed, in short transactions. The next sweep completes one that was cut short."""

import logging
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import chain

from alphaledger.service.context import Service, now
from alphaledger.service.idempotency import KEPT
from alphaledger.store import answers, retention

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
        expired = retention.expired(connection, now() - timedelta(days=days))
    for experiment in expired:
        after: int | None = 0
        while after is not None:
            yield
            with service.database.write() as connection:
                after = retention.delete_rows(connection, experiment, after, now())
    if expired:
        log.info("deleted the raw rows of %d finalized experiments", len(expired))


def _answers(service: Service) -> Iterator[None]:
    while True:
        with service.database.read() as connection:
            expired = answers.older(connection, now() - KEPT)
        if not expired:
            return
        yield
        with service.database.write() as connection:
            answers.remove(connection, expired)
