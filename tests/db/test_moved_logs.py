"""Release 0.2.0 logged metrics' filters whole, and the audit trail that takes over its logs can't forget."""

import json
from contextlib import closing

from alembic import command
from sqlalchemy import MetaData, Table, select

from alphaledger.context import now
from alphaledger.db.database import Database
from alphaledger.db.migrate import configuration
from alphaledger.db.schema import audit


def test_the_logs_enter_the_trail_without_units_ids(empty_database_url):
    def metrics(buyer, user):
        where = {"buyer": buyer, "userId": user, "country": ["FR"]}
        return {"metrics": [{"name": "paid", "events": {"steps": [{"event": "order", "where": where}]}}]}

    with closing(Database(empty_database_url)) as database, database.write() as connection:
        command.upgrade(configuration(connection), "0017")
        experiments, old = (
            Table(n, MetaData(), autoload_with=connection) for n in ("experiments", "changes")
        )
        blanks = {str: "", bytes: b"", int: 0, bool: False}
        row = {c.name: blanks.get(c.type.python_type, now()) for c in experiments.c if not c.nullable}
        setup = json.dumps({"design": {"columns": {"unit": "buyer"}}})
        connection.execute(experiments.insert(), row | {"number": 1, "id": "test", "setup": setup})
        entry = {"at": now().isoformat(), "by": "admin", "action": "amend", "before": {"units": ["u1", "u2"]}}
        entry["after"] = metrics(["u1"], {"not": ["u2"]})
        connection.execute(old.insert(), {"experiment": 1, "number": 1, "entry": json.dumps(entry)})
        command.upgrade(configuration(connection), "0018")
        sides = connection.execute(select(audit.c.before, audit.c.after)).one()
        assert list(map(json.loads, sides)) == [{"units": 2}, metrics("(hidden)", "(hidden)")]
