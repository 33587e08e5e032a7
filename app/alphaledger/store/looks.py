"""Queries on an experiment's history.

A replay writes a new one beside the current one, a little at a time. Its number is the microsecond at
which it began, and it counts from when the experiment's row names it.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select

from alphaledger.schemas.base import Paging
from alphaledger.store.paging import Texts, text_page
from alphaledger.store.schema import experiments, looks

c = looks.c
CHUNK = 200
_INSERT = looks.insert()


class LookRow(NamedTuple):
    number: int
    summary: str


def history_begun(time: datetime) -> int:
    return int(time.timestamp() * 1e6)


def add(connection: Connection, experiment: int, history: int, added: Sequence[LookRow]) -> None:
    if added:
        own = {"experiment": experiment, "history": history}
        connection.execute(_INSERT, [own | look._asdict() for look in added])


def delete_after(connection: Connection, experiment: int, kept: int) -> None:
    connection.execute(looks.delete().where(c.experiment == experiment, c.number > kept))


def thinned(connection: Connection, experiment: int, history: int, most: int, paging: Paging) -> Texts:
    """Evenly spaced looks, the first and the last among them."""
    scope = [c.experiment == experiment, c.history == history]
    last = connection.scalar(select(func.max(c.number)).where(*scope)) or 0
    if last > most:
        scope.append(c.number.in_([1 + step * (last - 1) // (most - 1) for step in range(most)]))
    return text_page(connection, c.summary, scope, paging)


def unused_histories(connection: Connection, abandoned_before: datetime) -> list[tuple[int, int]]:
    """By experiment, those that were replaced, or that a replay began long ago and never finished."""
    current, own = experiments.c.history, c.experiment == experiments.c.number
    found: list[tuple[int, int]] = []
    for unused in c.history < current, (c.history > current) & (c.history < history_begun(abandoned_before)):
        oldest = select(func.min(c.history)).where(own, unused).scalar_subquery()
        query = select(experiments.c.number, oldest).where(exists().where(own, unused))
        found += [(experiment, history) for experiment, history in connection.execute(query)]
    return found


def delete_some(connection: Connection, experiment: int, history: int) -> bool:
    """Says whether there were any."""
    scope = c.experiment == experiment, c.history == history
    some = select(c.number).where(*scope).order_by(c.number).limit(CHUNK)
    return connection.execute(looks.delete().where(*scope, c.number.in_(some))).rowcount > 0
