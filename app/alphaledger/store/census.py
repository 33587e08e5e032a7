"""Counts of what is stored."""

from sqlalchemy import Connection, func, select

from alphaledger.store.schema import experiments, outbox


def experiments_by_state(connection: Connection) -> dict[tuple[str, ...], int]:
    """By ledger, and by decision or else "running". Drafts are not counted."""
    group = experiments.c.ledger, experiments.c.decision
    rows = connection.execute(
        select(*group, func.count()).where(experiments.c.status != "draft").group_by(*group)
    )
    return {(ledger or "", decision or "running"): count for ledger, decision, count in rows}


def pending_messages(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(outbox.c.due.is_not(None))) or 0
