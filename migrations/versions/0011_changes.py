"""Keep a log of changes and what each discovery rests on, and let lists be filtered by owner."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("experiments", sa.Column("owner", sa.Text()))
    sqlite = op.get_bind().dialect.name == "sqlite"
    owner = "json_extract(brief, '$.owner')" if sqlite else "CAST(brief AS json) ->> 'owner'"
    statement = sa.text(f"UPDATE experiments SET owner = {owner} WHERE brief LIKE :owned")
    op.execute(statement.bindparams(owned='%"owner":"%'))
    op.create_table(
        "changes",
        sa.Column("experiment", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("entry", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("experiment", "number", name="pk_changes"),
        sa.ForeignKeyConstraint(["experiment"], ["experiments.number"], name="fk_changes_experiment"),
    )
    op.create_table(
        "traces",
        sa.Column("experiment", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("totals", sa.LargeBinary(), nullable=False),
        sa.Column("sample", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("experiment", name="pk_traces"),
        sa.ForeignKeyConstraint(["experiment"], ["experiments.number"], name="fk_traces_experiment"),
    )
