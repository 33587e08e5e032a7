"""Who is calling, and what they may do."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime

from alphaledger.context import Service, now
from alphaledger.errors import Forbidden, Unauthenticated
from alphaledger.people import store
from alphaledger.people.store import GrantRow
from alphaledger.schemas.token import HOLDS, Scope

# The secrets of people's tokens and sessions start with this. So the company's tokens, which send most
# requests, are spared the checks that only apply to people.
PERSONAL_PREFIX = "alp_"

# When each token was last used, by id. A periodic job stores these, so that no poll has to write.
unsaved_uses: dict[str, datetime] = {}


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
            who = "you are" if self.is_person else "this token is"
            raise Forbidden(f"{who} limited to the ledgers {', '.join(sorted(self.ledgers or ()))}")

    def reach_all(self) -> None:
        self.reach(None)


# The service itself is the caller in background jobs, and in commands that open the database.
OPERATOR = Caller("alphaledger", "admin")


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def authorized(token: GrantRow | None, scope: Scope, is_use: bool = True) -> Caller:
    if token is None:
        raise Unauthenticated("this token is unknown or was revoked")
    time = now()
    if token.expires and token.expires <= time:
        what = "your session" if token.is_session else "this token"
        raise Unauthenticated(f"{what} expired at {token.expires:%Y-%m-%d %H:%M} UTC")
    caller = _person(token, token.owner) if token.owner else _company(token)
    if is_use:
        unsaved_uses[token.id] = time
    if scope not in HOLDS[caller.scope]:
        holder = "you have" if caller.is_person else "the token has"
        raise Forbidden(f'this needs the scope "{scope}", and {holder} "{caller.scope}"')
    return caller


def authenticate(service: Service, secret: str, scope: Scope, is_use: bool = True) -> Caller:
    """Without `is_use`, the token is only checked, and its time of last use stays."""
    with service.database.read() as connection:
        return authorized(store.by_hash(connection, digest(secret)), scope, is_use)


def _company(token: GrantRow) -> Caller:
    return Caller(token.name, token.scope, _names(token.ledgers), token.id)


def _person(token: GrantRow, owner: str) -> Caller:
    """Give a person's token only those of its rights that the person still has."""
    own, allowed = _names(token.ledgers), _names(token.owners_ledgers)
    ledgers = own & allowed if own and allowed else own or allowed
    shared = [each for each in HOLDS[token.scope] if token.owners_scope and each in HOLDS[token.owners_scope]]
    if not shared or ledgers == frozenset():
        raise Unauthenticated(f'"{owner}" no longer has this access; an admin can give it back')
    return Caller(owner, shared[-1], ledgers, token.id, is_person=True)


def _names(text: str | None) -> frozenset[str] | None:
    return frozenset(json.loads(text)) if text else None
