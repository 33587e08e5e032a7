"""Add people, their groups and tokens, and review. The experiments' logs become part of one audit trail."""

import json
import re
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"

REFUSAL = "'the audit trail is append-only'"
TIME = sa.DateTime(timezone=True)
# A filter on a property with such a name may list units.
IDENTIFYING = re.compile(
    r"(?i:unit|user|customer|visitor|account|email|[gu]uid)s?$"
    r"|(?i:(^|[\W_])ids?$)|[a-z]I[dD]s?$|(?i:(user|anonymous|client)id$)"
)


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text()),
        sa.Column("subject", sa.Text()),
        sa.Column("full_name", sa.Text()),
        sa.Column("groups", sa.Text(), nullable=False),
        sa.Column("granted", sa.Text()),
        sa.Column("removed", sa.Boolean(), nullable=False),
        sa.Column("scope", sa.Text()),
        sa.Column("ledgers", sa.Text()),
        sa.Column("teams", sa.Text(), nullable=False),
        sa.Column("signed_in_at", TIME),
        sa.PrimaryKeyConstraint("number", name="pk_people"),
        sa.UniqueConstraint("name", name="uq_people_name"),
        sa.UniqueConstraint("issuer", "subject", name="uq_people_issuer_subject"),
    )
    op.create_table(
        "groups",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("granted", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_groups"),
        sa.UniqueConstraint("name", name="uq_groups_name"),
    )
    op.add_column("tokens", sa.Column("owner", sa.Text()))
    op.add_column("tokens", sa.Column("is_session", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("tokens", sa.Column("expires", TIME))
    op.add_column("tokens", sa.Column("last_used_at", TIME))
    op.add_column("ledgers", sa.Column("review", sa.Boolean(), nullable=False, server_default=sa.false()))
    _move_logs(_create_audit())


def _create_audit() -> sa.Table:
    audit = op.create_table(
        "audit",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("by", sa.Text(), nullable=False),
        sa.Column("person", sa.Boolean(), nullable=False),
        sa.Column("token", sa.Text()),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("batch", sa.Integer()),
        sa.Column("before", sa.Text(), nullable=False),
        sa.Column("after", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("number", name="pk_audit"),
    )
    op.create_index("ix_audit_subject_number", "audit", ["subject", "number"])
    op.create_index("ix_audit_by_number", "audit", ["by", "number"])
    op.create_index("ix_audit_subject_batch_number", "audit", ["subject", "batch", "number"])
    if op.get_bind().dialect.name == "sqlite":
        for change in "update", "delete":
            op.execute(
                f"CREATE TRIGGER audit_no_{change} BEFORE {change} ON audit"
                f" BEGIN SELECT RAISE(ABORT, {REFUSAL}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ BEGIN RAISE EXCEPTION {REFUSAL}; END $$"
        )
        op.execute(
            "CREATE TRIGGER audit_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit"
            " FOR EACH STATEMENT EXECUTE FUNCTION refuse_audit_change()"
        )
    return audit


def _move_logs(audit: sa.Table) -> None:
    """Interleave the logs by time. Each keeps its own order, even where a clock went back."""
    query = (
        "SELECT id, entry FROM changes JOIN experiments ON experiments.number = experiment"
        " ORDER BY changes.number"
    )
    latest, timed = dict[str, datetime](), []
    setups = op.get_bind().execute(sa.text("SELECT id, setup FROM experiments"))
    units = {id: json.loads(setup)["design"].get("columns", {}).get("unit") for id, setup in setups}
    for id, text in op.get_bind().execute(sa.text(query)):
        entry = json.loads(text)
        at = datetime.fromisoformat(entry["at"])
        latest[id] = max(at, latest.get(id, at))
        row = {"at": at, "by": entry["by"], "person": False, "subject": f"experiments/{id}"}
        row |= {side: json.dumps(_without_ids(entry[side], units[id])) for side in ("before", "after")}
        timed.append((latest[id], row | {"action": entry["action"]}))
    op.bulk_insert(audit, [row for _, row in sorted(timed, key=lambda pair: pair[0])])
    op.drop_table("changes")


def _without_ids(value: Any, unit: str | None, in_filter: bool = False) -> Any:
    """Hide units' ids, as new entries do, since no erasure can reach the trail. Designs keep theirs."""
    if isinstance(value, list):
        return [_without_ids(each, unit, in_filter) for each in value]
    if not isinstance(value, dict):
        return value
    kept: dict[str, Any] = {}
    for name, each in value.items():
        if in_filter and (name == unit or IDENTIFYING.search(name)):
            kept[name] = "(hidden)"
        elif name == "units" and isinstance(each, list):
            kept[name] = len(each)
        else:
            kept[name] = _without_ids(each, unit, in_filter or name in ("where", "exclude"))
    return kept
