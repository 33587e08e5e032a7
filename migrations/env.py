"""Alembic's entry point. The service passes in the connection, inside its own transaction."""

from alembic import context

from alphaledger.db.schema import metadata

context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
