"""Issue, list and revoke tokens."""

import json
import secrets

from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.errors import Conflict, NotFound
from alphaledger.ledgers.service import load_ledger
from alphaledger.people import store
from alphaledger.people.access import Caller, digest
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.token import IssuedToken, NewToken, Token

# The id of the token that ALPHALEDGER_ADMIN_TOKEN sets.
CONFIGURED = "configured"


def issue(service: Service, caller: Caller, request: NewToken) -> IssuedToken:
    caller.reach_all()
    with service.database.write() as connection:
        for name in request.ledgers or ():
            load_ledger(connection, name, named_in_body=True)
        return _add(connection, request)


def _add(connection: Connection, request: NewToken, id: str = "", secret: str = "") -> IssuedToken:
    token = IssuedToken(
        **dict(request),
        id=id or secrets.token_hex(8),
        token=secret or f"al_{secrets.token_hex(24)}",
        created_at=now(),
    )
    store.add(
        connection,
        **token.model_dump(exclude={"token", "ledgers"}),
        hash=digest(token.token),
        ledgers=token.ledgers and json.dumps(token.ledgers),
    )
    return token


def ensure_admin(connection: Connection, configured: str | None) -> str | None:
    """Store the configured admin token in place of the previous one. With no admin, return a new one."""
    request = NewToken(name="admin", scope="admin")
    if configured:
        store.remove(connection, CONFIGURED, unless_hash=digest(configured))
        if not store.by_hash(connection, digest(configured)):
            _add(connection, request, CONFIGURED, configured)
    return None if store.any_admin(connection) else _add(connection, request).token


def listing(service: Service, caller: Caller, paging: Paging) -> Page[Token]:
    caller.reach_all()
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging)
    items = [
        Token.model_validate(row._asdict() | {"ledgers": json.loads(row.ledgers or "null")}) for row in rows
    ]
    return Page[Token](items=items, next=cursor)


def revoke(service: Service, caller: Caller, id: str) -> None:
    caller.reach_all()
    # Without the lock, two admins could revoke each other at once and leave none.
    with service.database.writing("the list of tokens") as connection:
        if not store.remove(connection, id):
            raise NotFound(f'there is no token with the id "{id}"')
        if not store.any_admin(connection):
            raise Conflict("this is the last admin token; create another before you revoke it")
