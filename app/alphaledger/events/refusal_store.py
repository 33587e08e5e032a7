"""Queries on refused events and exposures: the latest reasons, and a sample of the rows."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, or_, select

from alphaledger.db.queries import upsert
from alphaledger.db.schema import experiments, refusals, refused_rows
from alphaledger.schemas.events import MOST_REFUSALS, RecentRefusal

c, r = refusals.c, refused_rows.c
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
    for table in refusals, refused_rows:
        quoting = (table.c.reason.contains(text, autoescape=True) for text in texts)
        connection.execute(table.delete().where(or_(*quoting)))


def add_rows(
    connection: Connection, subject: str, day: int, new: Sequence[dict[str, Any]], most: int
) -> None:
    """Keep the `most` rows of this subject and day that have the lowest hashes."""
    connection.execute(upsert(connection, refused_rows).values(day=day).on_conflict_do_nothing(), new)
    own = r.subject == subject, r.day == day
    beyond = select(r.hash).where(*own).order_by(r.hash).offset(most).limit(1).scalar_subquery()
    connection.execute(refused_rows.delete().where(*own, r.hash >= beyond))


def rows(connection: Connection, wanted: Collection[str]) -> list[dict[str, Any]]:
    return [row._asdict() for row in connection.execute(select(refused_rows).where(r.subject.in_(wanted)))]


def subjects(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(r.subject).distinct()).all()


def unfinalized_experiments(connection: Connection) -> Sequence[str]:
    return connection.scalars(select(experiments.c.id).where(experiments.c.status != "finalized")).all()


def delete_rows_before(connection: Connection, subject: str, day: int) -> None:
    connection.execute(refused_rows.delete().where(r.subject == subject, r.day < day))


def delete_rows_of(connection: Connection, units: Collection[str]) -> None:
    connection.execute(refused_rows.delete().where(r.unit.in_([unit.replace("\0", "") for unit in units])))
