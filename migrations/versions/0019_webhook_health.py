"""Record since when a webhook has been failing, and the secret that it had before the last rotation."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("webhooks", sa.Column("old_secret", sa.Text()))
    op.add_column("webhooks", sa.Column("old_secret_until", sa.DateTime(timezone=True)))
    op.add_column("webhooks", sa.Column("failing_since", sa.DateTime(timezone=True)))
    op.add_column("webhooks", sa.Column("error", sa.Text()))
    # Until now, only this answer disabled a webhook.
    op.execute("UPDATE webhooks SET error = 'the endpoint answered 410' WHERE disabled")
