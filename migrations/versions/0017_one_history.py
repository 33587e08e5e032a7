"""Keep one history of looks for each experiment, and record who stored each version of a definition.

Release 0.2.0 wrote a replay's looks beside the current ones, and deleted the unused ones some time later.
"""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.execute(
        "DELETE FROM looks WHERE history <> (SELECT history FROM experiments WHERE number = experiment)"
    )
    with op.batch_alter_table("looks") as looks:
        looks.drop_constraint(op.f("pk_looks"), type_="primary")
        looks.drop_column("history")
        looks.create_primary_key(op.f("pk_looks"), ["experiment", "number"])
    op.add_column("definition_versions", sa.Column("created_by", sa.Text()))
