"""Keep events and exposures, and how far each experiment's results have followed them."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

TIME = sa.DateTime(timezone=True)


def _experiment(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["experiment"], ["experiments.number"], name=op.f(f"fk_{table}_experiment")
    )


def upgrade() -> None:
    op.create_table(
        "event_log",
        sa.Column("id", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("last", sa.BigInteger(), nullable=False),
        sa.Column("deleted_through", TIME),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_event_log")),
    )
    op.create_table(
        "chunks",
        sa.Column("number", sa.BigInteger(), nullable=False, autoincrement=False),
        sa.Column("first", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("experiment", sa.Integer()),
        sa.Column("rows", sa.Integer(), nullable=False),
        sa.Column("earliest", TIME, nullable=False),
        sa.Column("latest", TIME, nullable=False),
        sa.Column("received_at", TIME, nullable=False),
        sa.Column("names", sa.Text(), nullable=False),
        sa.Column("ids", sa.LargeBinary(), nullable=False),
        sa.Column("units", sa.LargeBinary(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        _experiment("chunks"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_chunks")),
    )
    op.create_table(
        "refreshes",
        sa.Column("experiment", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("through", sa.BigInteger(), nullable=False),
        sa.Column("current_at", TIME, nullable=False),
        sa.Column("asked", sa.BigInteger(), nullable=False),
        sa.Column("answered", sa.BigInteger(), nullable=False),
        sa.Column("problem", sa.Text()),
        _experiment("refreshes"),
        sa.PrimaryKeyConstraint("experiment", name=op.f("pk_refreshes")),
    )
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("until", TIME, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_leases")),
    )
    op.create_table(
        "refusals",
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("last_received", TIME, nullable=False),
        sa.PrimaryKeyConstraint("reason", name=op.f("pk_refusals")),
    )
    if op.get_bind().dialect.name == "postgresql":
        # These are hashes or compressed already, and Postgres would try again at every write.
        plain = ", ".join(f"ALTER {name} SET STORAGE EXTERNAL" for name in ("ids", "units", "data"))
        op.execute(f"ALTER TABLE chunks SET (toast_tuple_target = 8160), {plain}")
