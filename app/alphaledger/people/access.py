"""Who is calling, and what they may do."""

import hashlib
import json
from dataclasses import dataclass

from alphaledger.context import Service
from alphaledger.errors import Forbidden, Unauthenticated
from alphaledger.people import store
from alphaledger.people.store import GrantRow
from alphaledger.schemas.token import HOLDS, Scope


@dataclass(frozen=True)
class Caller:
    name: str
    """The person's name or, if the token belongs to the company, the token's."""
    scope: Scope
    ledgers: frozenset[str] | None = None
    token: str | None = None
    """The id of the token or session. The service itself has none."""
    is_person: bool = False

    def reaches(self, ledger: str | None) -> bool:
        """Say whether the caller may use this ledger. A token tied to ledgers reaches no rehearsal."""
        return self.ledgers is None or ledger in self.ledgers

    def reach(self, ledger: str | None) -> None:
        if not self.reaches(ledger):
            raise Forbidden(f"this token is limited to the ledgers {', '.join(sorted(self.ledgers or ()))}")

    def reach_all(self) -> None:
        self.reach(None)


# The service itself is the caller in background jobs, and in commands that open the database.
OPERATOR = Caller("alphaledger", "admin")


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def authorized(token: GrantRow | None, scope: Scope) -> Caller:
    if token is None:
        raise Unauthenticated("this token is unknown or was revoked")
    if scope not in HOLDS[token.scope]:
        raise Forbidden(f'this needs the scope "{scope}", and the token has "{token.scope}"')
    return Caller(token.name, token.scope, frozenset(json.loads(token.ledgers)) if token.ledgers else None)


def authenticate(service: Service, secret: str, scope: Scope) -> Caller:
    with service.database.read() as connection:
        return authorized(store.by_hash(connection, digest(secret)), scope)
