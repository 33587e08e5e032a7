"""Issue, list and revoke tokens. A session is a person's token too, which expires within hours."""

import json
import secrets
from datetime import timedelta

from sqlalchemy import Connection

from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Conflict, Forbidden, Invalid, NotFound
from alphaledger.ledgers.service import load_ledger
from alphaledger.people import store
from alphaledger.people.access import OPERATOR, PERSONAL_PREFIX, Caller, digest, unsaved_uses
from alphaledger.people.store import TokenRow
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.token import HOLDS, PERSONAL_DAYS, IssuedToken, NewToken, Token

# The id of the token that ALPHALEDGER_ADMIN_TOKEN sets.
CONFIGURED = "configured"
# An expired session is kept for a while, so that its holder is told why it no longer works.
SESSIONS_KEPT = timedelta(days=7)


def issue(service: Service, caller: Caller, request: NewToken) -> IssuedToken:
    """Issue a token that belongs to the company."""
    caller.reach_all()
    with service.database.write() as connection:
        _check(connection, request)
        return _add(connection, caller, request)


def issue_own(service: Service, caller: Caller, request: NewToken) -> IssuedToken:
    """Issue a token that belongs to the caller. It has no more rights, and no longer life, than their own."""
    _require_person(caller)
    if request.scope == "events":
        raise Invalid(
            "an app's token has to be the company's, since yours would expire or stop when you leave, and"
            " switch its flags off. An admin makes one under Settings",
            field="scope",
        )
    if request.scope not in HOLDS[caller.scope]:
        raise Forbidden(f'you have the scope "{caller.scope}", so your token can\'t have "{request.scope}"')
    for name in request.ledgers or ():
        caller.reach(name)
    with service.database.writing(store.LOCK) as connection:
        # The caller may have been removed since they were authenticated.
        parent = _find(connection, caller.token or "", caller.name)
        limit = None if parent.is_session else parent.expires
        if limit and request.expires and request.expires > limit:
            raise Invalid(
                f"it can't outlast the token that creates it, which expires at {limit:%Y-%m-%d %H:%M} UTC",
                field="expires",
            )
        usual = now() + timedelta(days=PERSONAL_DAYS)
        defaults = {
            "expires": request.expires or min(usual, limit or usual),
            "ledgers": request.ledgers or (caller.ledgers and sorted(caller.ledgers)),
        }
        _check(connection, request)
        return _add(connection, caller, request.model_copy(update=defaults), owner=caller.name)


def _require_person(caller: Caller) -> None:
    if not caller.is_person:
        raise Conflict("this token belongs to the company, not to a person; sign in, or use your own token")


def _check(connection: Connection, request: NewToken) -> None:
    if request.expires and request.expires <= now():
        raise Invalid("must be in the future", field="expires")
    for name in request.ledgers or ():
        load_ledger(connection, name, named_in_body=True)


def _add(
    connection: Connection, caller: Caller, request: NewToken, owner: str | None = None, secret: str = ""
) -> IssuedToken:
    token = _stored(connection, request, owner, configured=secret)
    trail.record(connection, caller, f"tokens/{token.id}", "create", {}, _described(token))
    return token


def _stored(
    connection: Connection,
    request: NewToken,
    owner: str | None,
    configured: str = "",
    is_session: bool = False,
) -> IssuedToken:
    token = IssuedToken(
        **dict(request),
        id=CONFIGURED if configured else secrets.token_hex(8),
        token=configured or f"{PERSONAL_PREFIX if owner else 'al_'}{secrets.token_hex(24)}",
        owner=owner,
        created_at=now(),
    )
    store.add(
        connection,
        **token.model_dump(exclude={"token", "ledgers"}),
        hash=digest(token.token),
        ledgers=token.ledgers and json.dumps(token.ledgers),
        is_session=is_session,
    )
    return token


def _described(token: Token) -> trail.Fields:
    return token.model_dump(include={"name", "scope", "ledgers", "owner", "expires"}, exclude_none=True)


def open_session(service: Service, connection: Connection, person: str) -> IssuedToken:
    """Start a session. It sets no limit of its own, so it has whatever rights its person has."""
    expires = now() + timedelta(hours=service.settings.session_hours)
    request = NewToken(name="session", scope="admin", expires=expires)
    return _stored(connection, request, person, is_session=True)


def close_session(service: Service, caller: Caller) -> None:
    with service.database.writing(store.LOCK) as connection:
        if not _find(connection, caller.token or "").is_session:
            raise Conflict("this is a token, not a session; revoke it instead")
        store.remove(connection, caller.token or "")
        trail.record(connection, caller, f"people/{caller.name}", "sign_out", {}, {})


def ensure_admin(connection: Connection, configured: str | None) -> str | None:
    """Store the configured admin token in place of the previous one. With no admin, return a new one."""
    request = NewToken(name="admin", scope="admin")
    if configured:
        known, previous = store.by_hash(connection, digest(configured)), store.find(connection, CONFIGURED)
        if previous and not (known and known.id == CONFIGURED):
            _remove(connection, OPERATOR, previous)
        if not known:
            _add(connection, OPERATOR, request, secret=configured)
    return None if store.any_admin(connection) else _add(connection, OPERATOR, request).token


def listing(service: Service, caller: Caller, paging: Paging) -> Page[Token]:
    caller.reach_all()
    return _page(service, paging, None)


def own_listing(service: Service, caller: Caller, paging: Paging) -> Page[Token]:
    _require_person(caller)
    return _page(service, paging, caller.name)


def _page(service: Service, paging: Paging, owner: str | None) -> Page[Token]:
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging, owner)
    return Page[Token](items=list(map(_token, rows)), next=cursor)


def _token(row: TokenRow) -> Token:
    uses = filter(None, [row.last_used_at, unsaved_uses.get(row.id)])
    current = {"ledgers": json.loads(row.ledgers or "null"), "last_used_at": max(uses, default=None)}
    return Token.model_validate(row._asdict() | current)


def revoke(service: Service, caller: Caller, id: str) -> None:
    caller.reach_all()
    # Without the lock, two admins could revoke each other at once and leave none.
    with service.database.writing(store.LOCK) as connection:
        _remove(connection, caller, _find(connection, id))
        if not store.any_admin(connection):
            raise Conflict(
                "this is the last admin token that belongs to the company and never expires;"
                " create another before you revoke it"
            )


def revoke_own(service: Service, caller: Caller, id: str) -> None:
    _require_person(caller)
    with service.database.writing(store.LOCK) as connection:
        _remove(connection, caller, _find(connection, id, caller.name))


def revoke_all_of(connection: Connection, caller: Caller, person: str) -> None:
    """Revoke a person's tokens and end their sessions. The caller holds the lock."""
    for row in store.owned_by(connection, person):
        if row.is_session:
            store.remove(connection, row.id)
        else:
            _remove(connection, caller, row)


def _find(connection: Connection, id: str, owner: str | None = None) -> TokenRow:
    row = store.find(connection, id)
    if row is None or owner not in (None, row.owner):
        raise NotFound(f'there is no token with the id "{id}"')
    return row


def _remove(connection: Connection, caller: Caller, row: TokenRow) -> None:
    store.remove(connection, row.id)
    trail.record(connection, caller, f"tokens/{row.id}", "delete", _described(_token(row)), {})


def save_uses(service: Service) -> None:
    """Store when tokens were last used through this process, and delete old sessions."""
    if uses := unsaved_uses.copy():
        with service.database.writing(store.LOCK) as connection:
            store.note_uses(connection, uses)
            store.delete_sessions(connection, expired_before=now() - SESSIONS_KEPT)
        for id, time in uses.items():
            if unsaved_uses.get(id) == time:
                unsaved_uses.pop(id, None)
