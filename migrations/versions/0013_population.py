"""Add what decides who counts in an experiment."""

import numpy as np
import polars as pl
import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_128_digest

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_table(
        "company_rules",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("document", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_company_rules"),
    )
    op.add_column("refreshes", sa.Column("loaded", sa.BigInteger()))
    op.add_column(
        "definitions", sa.Column("archived", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("definition_versions", sa.Column("minus", sa.Text()))
    op.add_column("definition_versions", sa.Column("minus_version", sa.Integer()))
    _add_refused_rows()
    _add_announced_holds()
    _scope_event_ids()


def _add_announced_holds() -> None:
    op.create_table(
        "announced_holds",
        sa.Column("experiment", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("hold", sa.Text, nullable=False),
        sa.ForeignKeyConstraint(["experiment"], ["experiments.number"], name="fk_announced_holds_experiment"),
        sa.PrimaryKeyConstraint("experiment", name="pk_announced_holds"),
    )
    op.create_index("ix_experiments_status_analysis_version", "experiments", ["status", "analysis_version"])


def _add_refused_rows() -> None:
    op.create_table(
        "refused_rows",
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("day", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("hash", sa.BigInteger, nullable=False, autoincrement=False),
        sa.Column("unit", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("time", sa.DateTime(timezone=True), nullable=False),
        sa.Column("exact", sa.Boolean, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("subject", "day", "hash", name="pk_refused_rows"),
    )


def _scope_event_ids() -> None:
    """Combine each stored hash of an id with the hash of its event's name, or of its stream."""
    connection = op.get_bind()
    erased = connection.scalar(sa.text("SELECT max(number) FROM chunks WHERE kind = 'erasure'")) or 0
    read = sa.text("SELECT first, kind, experiment, ids, data FROM chunks WHERE number = :number")
    write = sa.text("UPDATE chunks SET ids = :ids WHERE number = :number")
    for number in connection.scalars(sa.text("SELECT number FROM chunks WHERE length(ids) > 0")).all():
        first, kind, experiment, ids, data = connection.execute(read, {"number": number}).one()
        hashes = np.frombuffer(ids, np.uint8).reshape(-1, 12)
        names = pl.read_ipc_stream(bytes(data))["name"]
        # Hashes stand in the order of their rows, and each request's Idempotency-Key adds two, which stay
        # as they are. Rows without ids and erased rows shift that order by up to the surplus.
        surplus = abs(len(hashes) - len(names))
        shift = 0 if surplus == 2 and first == number > erased else surplus
        parts = [hashes if shift else hashes[-2:]]
        if kind != "events":
            parts.append(hashes ^ _hash(f"\0stream {experiment or -1}"))
        else:
            places = np.arange(len(hashes))
            for name, rows in names.to_frame().with_row_index().group_by("name").agg("index").iter_rows():
                near = np.searchsorted(rows, places - shift) < np.searchsorted(rows, places + shift, "right")
                parts.append(hashes[near] ^ _hash(f"\0event {name}"))
        connection.execute(write, {"number": number, "ids": np.concatenate(parts).tobytes()})


def _hash(text: str) -> np.ndarray:
    return np.frombuffer(xxh3_128_digest(text.encode())[:12], np.uint8)
