"""Add what decides who counts in an experiment."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("refreshes", sa.Column("loaded", sa.BigInteger()))
