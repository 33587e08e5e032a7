"""Queries on what is kept to recognize an experiment's data."""

from collections.abc import Sequence

from sqlalchemy import Connection, case, select

from alphaledger.store.schema import entries, experiments, traces
from alphaledger.store.upserts import upsert

c, e = traces.c, experiments.c


def add(connection: Connection, experiment: int, totals: bytes, sample: bytes | None) -> None:
    insert = upsert(connection, traces).values(experiment=experiment, totals=totals, sample=sample)
    connection.execute(insert.on_conflict_do_nothing())


def sample_of(connection: Connection, experiment: int) -> bytes | None:
    found: bytes | None = connection.scalar(select(c.sample).where(c.experiment == experiment))
    return found


def of_discoveries(
    connection: Connection, ledger: str, with_samples: int
) -> Sequence[tuple[str, bytes | None, bytes | None]]:
    """The id, totals and sample of each that stands. Only so many of the latest come with their sample."""
    discoveries = select(entries.c.experiment).where(entries.c.ledger == ledger, entries.c.discovery)
    latest = discoveries.order_by(entries.c.number.desc()).limit(with_samples)
    query = (
        select(e.id, c.totals, case((e.id.in_(latest), c.sample)))
        .select_from(experiments.outerjoin(traces))
        .where(e.id.in_(discoveries), e.decision != "invalid")
        .order_by(e.number)
    )
    return [(id, totals, sample) for id, totals, sample in connection.execute(query)]
