"""Queries on the badges that are copied from each experiment's headline."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, Connection, func, or_, select

from alphaledger.store.schema import experiments

c = experiments.c


def packed(names: Iterable[str]) -> str:
    """Each has a space on both sides, so that none is found inside another."""
    return f" {' '.join(names)} "


def has_any(names: Collection[str]) -> ColumnElement[bool]:
    # The subquery reads the index alone. The rows themselves are wide.
    held = experiments.alias("held").c
    wanted = or_(*(held.badges.contains(packed([name]), autoescape=True) for name in names))
    return c.number.in_(select(held.number).where(wanted))


def counts(connection: Connection, ledgers: Collection[str] | None) -> dict[tuple[str, ...], int]:
    """How many experiments have each combination of badges."""
    query = select(c.badges, func.count()).group_by(c.badges)
    rows = connection.execute(query if ledgers is None else query.where(c.ledger.in_(ledgers)))
    return {tuple((badges or "").split()): count for badges, count in rows}


def latest_wins(connection: Connection, ledger: str, limit: int) -> Sequence[str]:
    latest = select(c.number).where(c.ledger == ledger, has_any(["win"]))
    order = c.finalized_at.desc(), c.number.desc()
    numbers = connection.scalars(latest.order_by(*order).limit(limit)).all()
    return connection.scalars(select(c.brief).where(c.number.in_(numbers)).order_by(*order)).all()


def lacking(connection: Connection) -> Sequence[str]:
    """Finalized experiments that were stored without badges, the newest first."""
    query = select(c.id).where(c.badges.is_(None), c.status == "finalized")
    return connection.scalars(query.order_by(c.number.desc())).all()
