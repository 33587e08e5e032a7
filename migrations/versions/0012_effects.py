"""Drop a copy of each result's effects, which the prior reads from the outcomes."""

from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.drop_column("experiments", "effects")
