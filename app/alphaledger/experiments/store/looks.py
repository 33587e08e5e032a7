"""Queries on an experiment's history of looks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from alphaledger.db.queries import Texts, chunks, text_page
from alphaledger.db.schema import looks
from alphaledger.schemas.base import Paging

c = looks.c
_INSERT = looks.insert()
LOOKS_AT_ONCE = 50


class LookRow(NamedTuple):
    number: int
    summary: str


def add(connection: Connection, experiment: int, added: Sequence[LookRow]) -> None:
    if added:
        connection.execute(_INSERT, [{"experiment": experiment, **look._asdict()} for look in added])


def delete_after(connection: Connection, experiment: int, kept: int) -> None:
    connection.execute(looks.delete().where(c.experiment == experiment, c.number > kept))


def summaries(connection: Connection, experiment: int) -> Iterator[str]:
    query = select(c.number, c.summary).where(c.experiment == experiment)
    for chunk in chunks(connection, query, lambda _, summary: str(summary), LOOKS_AT_ONCE):
        yield from chunk


def evenly_spaced(connection: Connection, experiment: int, most: int, paging: Paging) -> Texts:
    """Give at most `most` evenly spaced looks, including the first and the last."""
    scope = [c.experiment == experiment]
    last = connection.scalar(select(func.max(c.number)).where(*scope)) or 0
    if last > most:
        scope.append(c.number.in_([1 + step * (last - 1) // (most - 1) for step in range(most)]))
    return text_page(connection, c.summary, scope, paging)
