"""Make a database ready to serve. Any number of processes may do this at once."""

from alphaledger.context import Service
from alphaledger.db.migrate import migrate
from alphaledger.ledgers import service as ledger_service
from alphaledger.people import service as token_service
from alphaledger.schemas.ledger import NewLedger


def start(service: Service) -> str | None:
    """Migrate, and create the default ledger and an admin token. Return the token if it was generated."""
    configured = service.settings.admin_token
    with service.database.write() as connection:
        migrate(connection)
        ledger_service.ensure(connection, NewLedger(name="default"))
        return token_service.ensure_admin(connection, configured.get_secret_value() if configured else None)
