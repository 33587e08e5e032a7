"""Keep the answers to writes that had an Idempotency-Key, and let a new history grow beside the old."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "answers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_answers")),
    )
    op.create_index(op.f("ix_answers_created_at"), "answers", ["created_at"])
    for table in "experiments", "looks":
        op.add_column(table, sa.Column("history", sa.BigInteger(), nullable=False, server_default="0"))
    with op.batch_alter_table("looks") as looks:
        looks.drop_constraint(op.f("pk_looks"), type_="primary")
        looks.create_primary_key(op.f("pk_looks"), ["experiment", "history", "number"])
