"""Queries on the kept answers to writes."""

from datetime import datetime

from sqlalchemy import Connection, select

from alphaledger.store.locks import waiting_for
from alphaledger.store.schema import answers

c = answers.c
CHUNK = 200


def find(connection: Connection, ids: list[str]) -> dict[str, bytes]:
    return dict(connection.execute(select(c.id, c.sealed).where(c.id.in_(ids))).all())


def add(connection: Connection, sealed: dict[str, bytes], time: datetime) -> None:
    rows = [{"id": id, "sealed": answer, "created_at": time} for id, answer in sealed.items()]
    with waiting_for("this Idempotency-Key"):
        connection.execute(answers.insert(), rows)


def older(connection: Connection, time: datetime) -> list[str]:
    """The ids of a few."""
    return list(connection.scalars(select(c.id).where(c.created_at < time).limit(CHUNK)))


def remove(connection: Connection, ids: list[str]) -> None:
    connection.execute(answers.delete().where(c.id.in_(ids)))
