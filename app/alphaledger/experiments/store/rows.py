"""Queries on experiments."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, select

from alphaledger.db.database import Database
from alphaledger.db.queries import select_shape
from alphaledger.db.schema import experiments, tags
from alphaledger.schemas.experiment import Status


class HeadRow(NamedTuple):
    """The small columns of an experiment's row, which are enough to parse a batch."""

    number: int
    ledger: str | None
    setup: str
    batches: int
    history: int
    status: Status
    analysis_version: int


class ExperimentRow(NamedTuple):
    number: int
    ledger: str | None
    setup: str
    batches: int
    history: int
    status: Status
    analysis_version: int
    draw: str | None
    finalization: str | None
    state: bytes
    view: str


c = experiments.c
_NAMED = c.id == bindparam("experiment")
_HEAD = select_shape(HeadRow, experiments).where(_NAMED)
_WHOLE = select_shape(ExperimentRow, experiments).where(_NAMED)
_UPDATE = experiments.update().where(c.number == bindparam("experiment"))


def subject(experiment: str) -> str:
    """Name an experiment's lock and its queue of writers."""
    return f'"{experiment}"'


def lock(database: Database, experiment: str) -> None:
    row = select(c.number).where(c.id == experiment)
    database.lock(subject(experiment), row.with_for_update(key_share=True))


def head(connection: Connection, experiment: str) -> HeadRow | None:
    row = connection.execute(_HEAD, {"experiment": experiment}).first()
    return HeadRow(*row) if row else None


def find(connection: Connection, experiment: str) -> ExperimentRow | None:
    row = connection.execute(_WHOLE, {"experiment": experiment}).first()
    return ExperimentRow(*row) if row else None


def gates(connection: Connection, number: int) -> str:
    return str(connection.scalar(select(c.gates).where(c.number == number)))


def add(connection: Connection, **values: Any) -> int:
    return int(connection.execute(experiments.insert().returning(c.number), values).scalar_one())


def update(connection: Connection, number: int, **values: Any) -> None:
    connection.execute(_UPDATE, {"experiment": number, **values})


def set_tags(connection: Connection, number: int, names: Collection[str]) -> None:
    connection.execute(tags.delete().where(tags.c.experiment == number))
    if names:
        connection.execute(tags.insert(), [{"experiment": number, "tag": name} for name in set(names)])


def ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(c.id).order_by(c.number)).all()


def outdated(connection: Connection, analysis_version: int) -> list[str]:
    """List the running experiments that an earlier analysis left."""
    query = select(c.id).where(c.status == "running", c.analysis_version < analysis_version)
    return list(connection.scalars(query))


def due_to_finalize_themselves(connection: Connection) -> Sequence[str]:
    query = select(c.id).where(c.due, c.setup.contains('"auto_finalize":true', autoescape=True))
    return connection.scalars(query).all()
