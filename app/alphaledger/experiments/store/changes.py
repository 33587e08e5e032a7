"""The queries that only a change of design needs."""

from sqlalchemy import Connection, func, select

from alphaledger.db.schema import batches, experiment_metrics, experiments, tags

b = batches.c


def delete_draft(connection: Connection, experiment: int) -> None:
    for table in experiment_metrics, tags:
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
