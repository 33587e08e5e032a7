"""Let lists be filtered by badge. The service fills the column in, beside its other work."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("badges", sa.Text()))
    op.create_index("ix_experiments_badges_ledger_number", "experiments", ["badges", "ledger", "number"])
