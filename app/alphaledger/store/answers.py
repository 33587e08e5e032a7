"""Queries on the kept answers to writes."""

from datetime import datetime

from sqlalchemy import Connection, select

from alphaledger.store.locks import waiting_for
from alphaledger.store.schema import answers

c = answers.c
CHUNK = 200


def find(connection: Connection, id: str) -> bytes | None:
    sealed: bytes | None = connection.scalar(select(c.sealed).where(c.id == id))
    return sealed


def add(connection: Connection, id: str, sealed: bytes, time: datetime) -> None:
    with waiting_for("this Idempotency-Key"):
        connection.execute(answers.insert(), {"id": id, "sealed": sealed, "created_at": time})


def older(connection: Connection, time: datetime) -> list[str]:
    """The ids of a few."""
    return list(connection.scalars(select(c.id).where(c.created_at < time).limit(CHUNK)))


def remove(connection: Connection, ids: list[str]) -> None:
    connection.execute(answers.delete().where(c.id.in_(ids)))
