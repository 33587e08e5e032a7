"""Add what decides who counts in an experiment."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("refreshes", sa.Column("loaded", sa.BigInteger()))
    op.add_column(
        "definitions", sa.Column("archived", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("definition_versions", sa.Column("minus", sa.Text()))
    op.add_column("definition_versions", sa.Column("minus_version", sa.Integer()))
