"""Make a database ready to serve. Any number of processes may do this at once."""

from sqlalchemy import Connection, func, select

from alphaledger.analysis.programme.outcomes import encode, outcome
from alphaledger.analysis.serialization import pack_batch_stats
from alphaledger.context import Service
from alphaledger.db.migrate import migrate
from alphaledger.db.schema import batches, experiments
from alphaledger.experiments import records
from alphaledger.experiments.store import rows
from alphaledger.ingest import store as batch_store
from alphaledger.ingest import stored_rows, stored_stats
from alphaledger.ledgers import service as ledger_service
from alphaledger.people import service as token_service
from alphaledger.people.access import OPERATOR
from alphaledger.programme import store as programme_store
from alphaledger.schemas.ledger import NewLedger


def start(service: Service) -> str | None:
    """Migrate, and create the default ledger and an admin token. Return the token if it was generated."""
    configured = service.settings.admin_token
    with service.database.write() as connection:
        migrate(connection, then=_derive_what_migrations_left)
        ledger_service.ensure(connection, NewLedger(name="default"))
        return token_service.ensure_admin(connection, configured.get_secret_value() if configured else None)


def _derive_what_migrations_left(connection: Connection) -> None:
    """Fill in what only today's code can compute, since a migration imports none of it.

    A migration asks for a batch's statistics by emptying its `tally`. It asks for an experiment's headline,
    its outcome and the columns that are copied from its view by emptying its `badges`.
    """
    empty = select(experiments.c.id, batches.c.number, batches.c.phase).join(batches)
    for id, number, phase in connection.execute(empty.where(func.length(batches.c.tally) == 0)).all():
        head = records.head(connection, OPERATOR, id)
        blobs = batch_store.blobs(connection, head.number, number)
        assert blobs
        stats = stored_stats.of_rows(head.setup, stored_rows.unpacked([blobs]), phase - 1)
        batch_store.set_stats(connection, head.number, {number: pack_batch_stats(stats)})
    for id in connection.scalars(select(experiments.c.id).where(experiments.c.badges == "")).all():
        record = records.load(connection, OPERATOR, id)
        rows.update(connection, record.number, **records.view_columns(record.view))
        if record.view.finalized_at and record.view.ledger:
            programme_store.set_outcome(connection, record.number, encode(outcome(record.view)))
