"""Keep what the SDK payload needs of each experiment whose units the service assigns."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "features",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("feature", sa.Text()),
        sa.Column("layer", sa.Text()),
        sa.Column("is_holdout", sa.Boolean(), nullable=False),
        sa.Column("changes", sa.Integer(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_features")),
    )
