"""Queries on the fingerprints by which an experiment's data is recognized under another id."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from alphaledger.db.queries import upsert
from alphaledger.db.schema import batches, entries, experiments, traces

c, e = traces.c, experiments.c


class TryRow(NamedTuple):
    """An experiment that has had data."""

    number: int
    id: str
    ledger: str | None
    first_data_at: datetime
    totals: bytes | None  # The fingerprint of its totals, once it is finalized.
    is_discovery: bool  # False again if the discovery was withdrawn.


def add(connection: Connection, experiment: int, totals: bytes, sample: bytes | None) -> None:
    insert = upsert(connection, traces).values(experiment=experiment, totals=totals, sample=sample)
    connection.execute(insert.on_conflict_do_nothing())


def sample_of(connection: Connection, experiment: int) -> bytes | None:
    found: bytes | None = connection.scalar(select(c.sample).where(c.experiment == experiment))
    return found


def tries(connection: Connection, ledger: str, everywhere: bool) -> Iterator[TryRow]:
    """List the ledger's experiments that have had data, newest first.

    With `everywhere`, rehearsals and the experiments of other ledgers are listed too.
    """
    discoveries = select(entries.c.experiment).where(entries.c.ledger == ledger, entries.c.discovery)
    is_discovery = e.id.in_(discoveries) & (e.decision != "invalid")
    # Batch 1 is gone if it was part of an upload that was discarded.
    own = select(batches.c.created_at).where(batches.c.experiment == e.number)
    first_data_at = own.order_by(batches.c.number).limit(1).scalar_subquery()
    query = (
        select(e.number, e.id, e.ledger, first_data_at, c.totals, is_discovery)
        .select_from(experiments.outerjoin(traces))
        .where(first_data_at.is_not(None))
        .order_by(e.number.desc())
    )
    rows = connection.execute(query if everywhere else query.where(e.ledger == ledger))
    return (TryRow(*row) for row in rows.all())
