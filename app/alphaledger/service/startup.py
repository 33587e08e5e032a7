"""Make a database ready to serve. Any number of processes may do this at once."""

from alphaledger.schemas.ledger import NewLedger
from alphaledger.service import ledgers, tokens
from alphaledger.service.context import Service
from alphaledger.store.migrate import migrate


def start(service: Service) -> str | None:
    """Returns the admin token, if this is the start that generated one."""
    configured = service.settings.admin_token
    with service.database.write() as connection:
        migrate(connection)
        ledgers.ensure(connection, NewLedger(name="default"))
        return tokens.ensure_admin(connection, configured.get_secret_value() if configured else None)
