"""Keep a short outcome of each finalized experiment, and results imported from before a ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "outcomes",
        sa.Column("experiment", sa.Integer(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["experiment"], ["experiments.number"], name=op.f("fk_outcomes_experiment")),
        sa.PrimaryKeyConstraint("experiment", name=op.f("pk_outcomes")),
    )
    op.create_table(
        "past_results",
        sa.Column("ledger", sa.Text(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("ended", sa.Double(), nullable=False),
        sa.Column("primaries", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["ledger"], ["ledgers.name"], name=op.f("fk_past_results_ledger")),
        sa.PrimaryKeyConstraint("ledger", "id", name=op.f("pk_past_results")),
    )
    op.create_index(op.f("ix_past_results_ledger_ended"), "past_results", ["ledger", "ended"])
