"""Queries on experiments."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, or_, select, true

from alphaledger.schemas.experiment import Status
from alphaledger.schemas.filters import ExperimentFilter
from alphaledger.store import badges
from alphaledger.store.database import Database
from alphaledger.store.library import has_metric
from alphaledger.store.locks import waiting_for
from alphaledger.store.paging import Texts, text_page
from alphaledger.store.rows import select_shape
from alphaledger.store.schema import experiments, tags


class HeadRow(NamedTuple):
    """What is small, and enough to read a batch."""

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
_LOCK = _WHOLE.with_for_update(key_share=True)
_UPDATE = experiments.update().where(c.number == bindparam("experiment"))


def subject(experiment: str) -> str:
    """Name an experiment's lock and its queue of writers."""
    return f'"{experiment}"'


def lock(database: Database, experiment: str) -> None:
    row = select(c.number).where(c.id == experiment).with_for_update(key_share=True)
    database.lock(subject(experiment), row)


def head(connection: Connection, experiment: str) -> HeadRow | None:
    row = connection.execute(_HEAD, {"experiment": experiment}).first()
    return HeadRow(*row) if row else None


def find(
    connection: Connection, experiment: str, lock: bool = False, only: Collection[str] | None = None
) -> ExperimentRow | None:
    """One that is on none of the ledgers in `only` is neither found nor waited for."""
    query = _LOCK if lock else _WHOLE
    with waiting_for(f'"{experiment}"'):
        row = connection.execute(
            query if only is None else query.where(c.ledger.in_(only)), {"experiment": experiment}
        ).first()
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


def listing(connection: Connection, wanted: ExperimentFilter, only: Collection[str] | None) -> Texts:
    conditions: list[ColumnElement[bool]] = [
        c[name].in_(values)
        for name in ("status", "decision", "ledger", "team", "owner")
        if (values := getattr(wanted, name))
    ]
    if wanted.due is not None:
        conditions.append(c.due == wanted.due)
    if wanted.draft is not None:
        conditions.append(c.status == "draft" if wanted.draft else c.status != "draft")
    if only is not None:
        conditions.append(c.ledger.in_(only))
    if wanted.finalized_from:
        conditions.append(c.finalized_at >= wanted.finalized_from)
    if wanted.finalized_to:
        conditions.append(c.finalized_at <= wanted.finalized_to)
    if wanted.metric:
        conditions.append(has_metric(wanted.metric))
    if wanted.badge:
        conditions.append(badges.has_any(wanted.badge))
    if wanted.tag:
        conditions.append(c.number.in_(select(tags.c.experiment).where(tags.c.tag.in_(wanted.tag))))
    if wanted.q:
        conditions.append(or_(*map(_has_words, wanted.q)))
    return text_page(connection, c.brief if wanted.brief else c.view, conditions, wanted, newest_first=True)


def _has_words(text: str) -> ColumnElement[bool]:
    return and_(true(), *(c.search.contains(word, autoescape=True) for word in text.casefold().split()[:20]))


def ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(c.id).order_by(c.number)).all()


def outdated(connection: Connection, analysis_version: int, passing: bool = False) -> list[str]:
    """Running experiments that an earlier analysis left; with `passing`, only if a gate may say so."""
    query = select(c.id).where(c.status == "running", c.analysis_version < analysis_version)
    return list(connection.scalars(query.where(c.gates.contains('"pass"')) if passing else query))


def due_to_finalize_themselves(connection: Connection) -> Sequence[str]:
    query = select(c.id).where(c.due, c.setup.contains('"auto_finalize":true', autoescape=True))
    return connection.scalars(query).all()
