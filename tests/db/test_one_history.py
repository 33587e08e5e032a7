"""Release 0.2.0 could leave the looks of replaced and abandoned replays beside the current ones."""

from contextlib import closing

from alembic import command
from sqlalchemy import MetaData, Table, select

from alphaledger.context import now
from alphaledger.db.database import Database
from alphaledger.db.migrate import configuration
from alphaledger.db.schema import looks


def test_only_the_current_history_is_kept(empty_database_url):
    with closing(Database(empty_database_url)) as database, database.write() as connection:
        command.upgrade(configuration(connection), "0016")
        experiments, old = (Table(n, MetaData(), autoload_with=connection) for n in ("experiments", "looks"))
        blanks = {str: "", bytes: b"", int: 0, bool: False}
        row = {c.name: blanks.get(c.type.python_type, now()) for c in experiments.c if not c.nullable}
        for number, current in (1, 5), (2, 0):
            connection.execute(
                experiments.insert(), row | {"number": number, "id": f"{number}", "history": current}
            )
            for history in 0, 5, 9:
                look = {"experiment": number, "history": history, "number": 1, "summary": f"of {history}"}
                connection.execute(old.insert(), look)
        command.upgrade(configuration(connection), "0017")
        assert sorted(connection.execute(select(looks))) == [(1, 1, "of 5"), (2, 1, "of 0")]
