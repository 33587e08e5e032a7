"""Queries on the log of changes, and those that only a change of design needs."""

from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from alphaledger.db.queries import Texts, chunks, text_page
from alphaledger.db.schema import batches, changes, experiment_metrics, experiments, looks, tags
from alphaledger.schemas.base import Paging

c, b = changes.c, batches.c
LOOKS_AT_ONCE = 50


def next_number(connection: Connection, experiment: int) -> int:
    """The experiment must be locked."""
    return (connection.scalar(select(func.max(c.number)).where(c.experiment == experiment)) or 0) + 1


def add(connection: Connection, experiment: int, number: int, entry: str) -> None:
    connection.execute(changes.insert(), {"experiment": experiment, "number": number, "entry": entry})


def listing(connection: Connection, experiment: int, paging: Paging) -> Texts:
    return text_page(connection, c.entry, [c.experiment == experiment], paging)


def newest_first(connection: Connection, experiment: int) -> Iterator[str]:
    return iter(
        connection.scalars(select(c.entry).where(c.experiment == experiment).order_by(c.number.desc())).all()
    )


def delete_draft(connection: Connection, experiment: int) -> None:
    for table in changes, experiment_metrics, tags:
        connection.execute(table.delete().where(table.c.experiment == experiment))
    connection.execute(experiments.delete().where(experiments.c.number == experiment))


def look_summaries(connection: Connection, experiment: int) -> Iterator[str]:
    query = select(looks.c.number, looks.c.summary).where(looks.c.experiment == experiment)
    for chunk in chunks(connection, query, lambda _, summary: str(summary), LOOKS_AT_ONCE):
        yield from chunk


def kept_rows(connection: Connection, experiment: int) -> int:
    """About how many rows its batches hold. Those of a group are held by its last."""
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
