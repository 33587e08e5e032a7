"""Queries on the outcomes of finalized experiments, and on imported results."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from alphaledger.db.queries import select_shape
from alphaledger.db.schema import experiments, outcomes, past_results


class ImportedRow(NamedTuple):
    id: str
    ended: float
    primaries: str


c = experiments.c
_FINALIZED = (
    select(outcomes.c.summary)
    .join(experiments)
    .where(c.ledger == bindparam("ledger"), c.finalized_at.is_not(None))
    .order_by(c.finalized_at.desc(), c.number.desc())
)


def finalized(connection: Connection, ledger: str, limit: int | None = None) -> Sequence[str]:
    """Return the outcomes of a ledger's finalized experiments as JSON, the latest first."""
    return connection.scalars(_FINALIZED.limit(limit), {"ledger": ledger}).all()


def set_outcome(connection: Connection, experiment: int, summary: str) -> None:
    """Store a finalized experiment's outcome. Its row must be locked."""
    connection.execute(outcomes.delete().where(outcomes.c.experiment == experiment))
    connection.execute(outcomes.insert(), {"experiment": experiment, "summary": summary})


def holdouts(connection: Connection, ledger: str, finalized_ids: Sequence[str]) -> list[str]:
    """Return the brief views of these finalized holdouts, and of the ledger's running ones."""
    briefs = select(c.brief).where(c.ledger == ledger).order_by(c.number)
    unfinished = briefs.where(c.finalized_at.is_(None))  # This condition can use the index.
    running = unfinished.where(c.status == "running", c.setup.contains('"holdout_of":[', autoescape=True))
    ended = connection.scalars(briefs.where(c.id.in_(finalized_ids))).all() if finalized_ids else []
    return [*ended, *connection.scalars(running)]


def ids_on(connection: Connection, ledger: str) -> set[str]:
    return set(connection.scalars(select(c.id).where(c.ledger == ledger)))


def imported(connection: Connection, ledger: str, limit: int | None = None) -> list[ImportedRow]:
    """Return a ledger's imported results, the latest first."""
    query = select_shape(ImportedRow, past_results).where(past_results.c.ledger == ledger)
    rows = connection.execute(query.order_by(past_results.c.ended.desc(), past_results.c.id).limit(limit))
    return [ImportedRow(*row) for row in rows]


def save_imported(
    connection: Connection, ledger: str, added: list[ImportedRow], changed: list[ImportedRow]
) -> None:
    if changed:
        same = past_results.c.ledger == ledger, past_results.c.id == bindparam("named")
        values = [{"named": row.id, "ended": row.ended, "primaries": row.primaries} for row in changed]
        connection.execute(past_results.update().where(*same), values)
    if added:
        connection.execute(past_results.insert(), [{"ledger": ledger, **row._asdict()} for row in added])


def delete_imported(connection: Connection, ledger: str) -> None:
    connection.execute(past_results.delete().where(past_results.c.ledger == ledger))
