"""Queries on the log of changes, and the deletion of a draft."""

from sqlalchemy import Connection, func, select

from alphaledger.schemas.base import Paging
from alphaledger.store.paging import Texts, text_page
from alphaledger.store.schema import changes, experiment_metrics, experiments, tags

c = changes.c


def next_number(connection: Connection, experiment: int) -> int:
    """The experiment's row must be locked."""
    return (connection.scalar(select(func.max(c.number)).where(c.experiment == experiment)) or 0) + 1


def add(connection: Connection, experiment: int, number: int, entry: str) -> None:
    connection.execute(changes.insert(), {"experiment": experiment, "number": number, "entry": entry})


def listing(connection: Connection, experiment: int, paging: Paging) -> Texts:
    return text_page(connection, c.entry, [c.experiment == experiment], paging)


def delete_draft(connection: Connection, experiment: int) -> None:
    for table in changes, experiment_metrics, tags:
        connection.execute(table.delete().where(table.c.experiment == experiment))
    connection.execute(experiments.delete().where(experiments.c.number == experiment))
