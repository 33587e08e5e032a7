"""Queries on the reasons for which events were refused lately."""

from collections.abc import Mapping
from datetime import datetime

from sqlalchemy import Connection, or_, select

from alphaledger.schemas.events import MOST_REFUSALS, RecentRefusal
from alphaledger.store.schema import refusals
from alphaledger.store.upserts import upsert

c = refusals.c
_LATEST = select(refusals).order_by(c.last_received.desc(), c.reason).limit(MOST_REFUSALS)


def add(connection: Connection, counts: Mapping[str, int], time: datetime) -> None:
    insert = upsert(connection, refusals)
    again = {"count": c["count"] + insert.excluded["count"], "last_received": time}
    connection.execute(
        insert.on_conflict_do_update(index_elements=["reason"], set_=again),
        [
            {"reason": reason, "count": count, "last_received": time}
            for reason, count in sorted(counts.items())
        ],
    )
    connection.execute(refusals.delete().where(c.reason.not_in(_LATEST.with_only_columns(c.reason))))


def latest(connection: Connection) -> list[RecentRefusal]:
    return [RecentRefusal.model_validate(row) for row in connection.execute(_LATEST).mappings()]


def delete_quoting(connection: Connection, texts: list[str]) -> None:
    connection.execute(refusals.delete().where(or_(*(c.reason.contains(t, autoescape=True) for t in texts))))
