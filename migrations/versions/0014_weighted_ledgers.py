"""Mark the ledgers that have used `importance` as weighted, since their guarantee is a weighted one."""

import json

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    connection = op.get_bind()
    used = "SELECT name, rules FROM ledgers WHERE name IN (SELECT ledger FROM entries WHERE importance <> 1)"
    for name, rules in connection.execute(sa.text(used)).all():
        connection.execute(
            sa.text("UPDATE ledgers SET rules = :rules WHERE name = :name"),
            {"name": name, "rules": json.dumps(json.loads(rules) | {"weighted": True})},
        )
