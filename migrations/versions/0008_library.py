"""Keep a library of metrics, and which metrics each experiment has."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "definitions",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("latest", sa.Integer(), nullable=False),
        sa.Column("search", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_definitions")),
        sa.UniqueConstraint("name", name=op.f("uq_definitions_name")),
    )
    op.create_table(
        "definition_versions",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("denominator", sa.Text()),
        sa.Column("denominator_version", sa.Integer()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", "version", name=op.f("pk_definition_versions")),
        sa.ForeignKeyConstraint(["name"], ["definitions.name"], name=op.f("fk_definition_versions_name")),
    )
    metrics = op.create_table(
        "experiment_metrics",
        sa.Column("experiment", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("definition", sa.Text()),
        sa.Column("version", sa.Integer()),
        sa.PrimaryKeyConstraint("experiment", "name", name=op.f("pk_experiment_metrics")),
        sa.ForeignKeyConstraint(
            ["experiment"], ["experiments.number"], name=op.f("fk_experiment_metrics_experiment")
        ),
    )
    for column in "name", "definition":
        op.create_index(op.f(f"ix_experiment_metrics_{column}"), "experiment_metrics", [column])
    query = sa.text("SELECT number, setup FROM experiments WHERE number > :after ORDER BY number LIMIT 500")
    after = 0
    while rows := op.get_bind().execute(query, {"after": after}).all():
        op.bulk_insert(
            metrics,
            [
                {"experiment": number, "name": metric["name"]}
                for number, setup in rows
                for metric in json.loads(setup)["design"]["metrics"]
            ],
        )
        after = rows[-1].number
