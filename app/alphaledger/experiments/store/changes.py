"""Queries on the log of changes, and those that only a change of design needs."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from alphaledger.db.queries import Texts, text_page
from alphaledger.db.schema import batches, changes, experiment_metrics, experiments, tags
from alphaledger.schemas.base import Paging

c, b = changes.c, batches.c


def next_number(connection: Connection, experiment: int) -> int:
    """Give the number of the next log entry. The caller holds the experiment's lock."""
    return (connection.scalar(select(func.max(c.number)).where(c.experiment == experiment)) or 0) + 1


def add(connection: Connection, experiment: int, number: int, entry: str) -> None:
    connection.execute(changes.insert(), {"experiment": experiment, "number": number, "entry": entry})


def listing(connection: Connection, experiment: int, paging: Paging) -> Texts:
    return text_page(connection, c.entry, [c.experiment == experiment], paging)


def newest_first(connection: Connection, experiment: int) -> Sequence[str]:
    query = select(c.entry).where(c.experiment == experiment).order_by(c.number.desc())
    return connection.scalars(query).all()


def delete_draft(connection: Connection, experiment: int) -> None:
    for table in changes, experiment_metrics, tags:
        connection.execute(table.delete().where(table.c.experiment == experiment))
    connection.execute(experiments.delete().where(experiments.c.number == experiment))


def kept_rows(connection: Connection, experiment: int) -> int:
    """Estimate how many rows a replay would have to reduce again."""
    own = b.experiment == experiment
    if connection.scalar(select(b.number).where(own, b.data.is_not(None)).limit(1)) is None:
        return 0
    return int(connection.scalar(select(func.sum(b.rows)).where(own, b.kind == "observations")) or 0)


def any_without_rows(connection: Connection, experiment: int) -> bool:
    query = select(b.number).where(b.experiment == experiment, b.voided.is_(None), b.kind != "observations")
    return connection.scalar(query.limit(1)) is not None


def live_batches(connection: Connection, experiment: int) -> set[int]:
    return set(connection.scalars(select(b.number).where(b.experiment == experiment, b.voided.is_(None))))


def void_all(connection: Connection, experiment: int, reason: str) -> None:
    live = batches.update().where(b.experiment == experiment, b.voided.is_(None))
    connection.execute(live.values(voided=reason))


def delete_rows(connection: Connection, experiment: int) -> None:
    connection.execute(batches.update().where(b.experiment == experiment).values(units=None, data=None))
