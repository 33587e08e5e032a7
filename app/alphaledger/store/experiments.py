"""Queries on experiments."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, RowMapping, bindparam, select

from alphaledger.schemas.experiment import ExperimentFilter
from alphaledger.store.locks import waiting_for
from alphaledger.store.paging import Texts, text_page
from alphaledger.store.schema import experiments, tags

c = experiments.c
_HEAD = select(c.number, c.ledger, c.setup, c.batches).where(c.id == bindparam("experiment"))
_WHOLE = _HEAD.add_columns(c.draw, c.finalization, c.state, c.analysis_version, c.view, c.gates)
_LOCK = _WHOLE.with_for_update(key_share=True)
_UPDATE = experiments.update().where(c.number == bindparam("experiment"))


def head(connection: Connection, experiment: str) -> RowMapping | None:
    """The row without its state and view."""
    return connection.execute(_HEAD, {"experiment": experiment}).mappings().first()


def find(connection: Connection, experiment: str, lock: bool = False) -> RowMapping | None:
    with waiting_for(f'"{experiment}"'):
        return connection.execute(_LOCK if lock else _WHOLE, {"experiment": experiment}).mappings().first()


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
        c[name] == value
        for name in ("status", "decision", "ledger", "team")
        if (value := getattr(wanted, name))
    ]
    if wanted.due is not None:
        conditions.append(c.due == wanted.due)
    if only is not None:
        conditions.append(c.ledger.in_(only))
    if wanted.finalized_from:
        conditions.append(c.finalized_at >= wanted.finalized_from)
    if wanted.finalized_to:
        conditions.append(c.finalized_at <= wanted.finalized_to)
    if wanted.tag:
        conditions.append(c.number.in_(select(tags.c.experiment).where(tags.c.tag == wanted.tag)))
    conditions += [
        c.search.contains(word, autoescape=True) for word in (wanted.q or "").casefold().split()[:20]
    ]
    return text_page(connection, c.brief if wanted.brief else c.view, conditions, wanted, newest_first=True)


def ids(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(c.id).order_by(c.number)).all()


def outdated(connection: Connection, analysis_version: int) -> Sequence[str]:
    return connection.scalars(
        select(c.id).where(c.status == "running", c.analysis_version < analysis_version)
    ).all()


def latest_effects(connection: Connection, ledger: str, limit: int) -> Sequence[str]:
    """Of the ledger's last finalized experiments, those that left any."""
    query = select(c.effects).where(c.ledger == ledger, c.finalized_at.is_not(None))
    return [
        found for found in connection.scalars(query.order_by(c.finalized_at.desc()).limit(limit)) if found
    ]
