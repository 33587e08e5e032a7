"""The people who have signed in or been invited, and the rights that they get from groups and admins.

A person's row holds the rights that result, so that checking a token takes one query.
"""

import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

from sqlalchemy import Connection

from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.errors import Forbidden, Invalid, NotFound, quoted
from alphaledger.ledgers.service import load_ledger
from alphaledger.people import directory_store as store
from alphaledger.people import service as token_service
from alphaledger.people.access import Caller
from alphaledger.people.directory_store import PersonRow
from alphaledger.people.store import LOCK
from alphaledger.schemas.base import Page, Paging
from alphaledger.schemas.people import Group, Person, PersonScope, Rights
from alphaledger.schemas.token import IssuedToken

SCOPES: tuple[PersonScope, ...] = get_args(PersonScope)
EMAIL = re.compile(r"[^@\s]{1,64}@[^@\s]{1,135}")


@dataclass(frozen=True)
class Identity:
    """What the identity provider says of somebody. The issuer and the subject say who they are."""

    issuer: str
    subject: str
    verified_email: str | None
    full_name: str | None
    groups: list[str]


def sign_in(service: Service, identity: Identity) -> IssuedToken:
    """Open a session. Somebody with no rights is refused, but listed, so that an admin can give them some."""
    with service.database.writing(LOCK) as connection:
        old = _recognized(connection, identity)
        row = old._replace(
            issuer=identity.issuer,
            subject=identity.subject,
            full_name=identity.full_name,
            groups=json.dumps(identity.groups),
            signed_in_at=now(),
        )
        row = _saved(connection, row)
        session = token_service.open_session(service, connection, row.name) if row.scope else None
        caller = Caller(row.name, row.scope or "read", token=session.id if session else None, is_person=True)
        before, after = trail.differing(_described(old), _described(row))
        trail.record(
            connection, caller, f"people/{row.name}", "sign_in", before, after | {"admitted": bool(session)}
        )
    if session is None:
        raise Forbidden(f'you signed in as "{row.name}", who has no access yet; ask an admin for it')
    return session


def _recognized(connection: Connection, identity: Identity) -> PersonRow:
    """Find or add the person. An email address claims an invitation, but never somebody else's name."""
    if known := store.by_identity(connection, identity.issuer, identity.subject):
        return known
    email = (identity.verified_email or "").lower()
    if EMAIL.fullmatch(email):
        holder = store.find(connection, email)
        if holder is None or holder.subject is None:
            return holder or store.add(connection, email)
    return store.add(connection, f"{identity.full_name or 'Somebody'} ({secrets.token_hex(3)})")


def _with_rights(row: PersonRow, by_group: Mapping[str, Rights]) -> PersonRow:
    """Work out a person's rights. The highest scope counts, and only on the ledgers that it was given for."""
    groups: list[str] = json.loads(row.groups)
    own = Rights.model_validate_json(row.granted or "{}")
    inherited = [by_group[name] for name in groups if name in by_group]
    grants = [] if row.removed else [own] if own.scope else inherited
    scope = max((each.scope for each in grants if each.scope), key=SCOPES.index, default=None)
    reaches = [each.ledgers for each in grants if scope and each.scope == scope]
    ledgers = sorted({name for each in reaches for name in each or ()}) if all(reaches) else []
    teams = sorted({*groups, *(team for each in (own, *inherited) for team in each.teams)})
    return row._replace(
        scope=scope, ledgers=json.dumps(ledgers) if ledgers else None, teams=json.dumps(teams)
    )


def _saved(connection: Connection, row: PersonRow) -> PersonRow:
    row = _with_rights(row, store.rights_by_group(connection))
    store.save(connection, row)
    return row


def as_person(row: PersonRow) -> Person:
    documents = {
        name: json.loads(getattr(row, name) or "null") for name in ("groups", "granted", "ledgers", "teams")
    }
    return Person.model_validate(row._asdict() | documents)


def _described(row: PersonRow) -> trail.Fields:
    return as_person(row).model_dump(exclude={"name", "full_name", "signed_in_at"})


def teams_of(connection: Connection, caller: Caller) -> list[str]:
    row = store.find(connection, caller.name) if caller.is_person else None
    return as_person(row).teams if row else []


def listing(service: Service, caller: Caller, paging: Paging) -> Page[Person]:
    caller.reach_all()
    with service.database.read() as connection:
        rows, cursor = store.listing(connection, paging)
    return Page[Person](items=list(map(as_person, rows)), next=cursor)


def grant(service: Service, caller: Caller, name: str, rights: Rights) -> Person:
    """Give a person rights of their own. This invites an unknown email address, and undoes a removal."""
    caller.reach_all()
    with service.database.writing(LOCK) as connection:
        _check(connection, rights)
        old = store.find(connection, name)
        if old is None and not EMAIL.fullmatch(name):
            raise NotFound(
                f"nobody called {quoted(name)} has signed in; to invite somebody, give their email"
            )
        row = old or store.add(connection, name.lower())
        row = row._replace(granted=None if rights == Rights() else rights.model_dump_json(), removed=False)
        if row.issuer != service.settings.oidc_issuer:
            # The company has changed its provider, so the name is an invitation again.
            row = row._replace(issuer=None, subject=None)
        row = _saved(connection, row)
        before, subject = _described(old) if old else {}, f"people/{row.name}"
        trail.record(connection, caller, subject, "amend" if old else "create", before, _described(row))
    return as_person(row)


def remove(service: Service, caller: Caller, name: str) -> None:
    """Shut a person out, whatever their groups. Their name stays theirs, since the audit trail uses it."""
    caller.reach_all()
    with service.database.writing(LOCK) as connection:
        old = store.find(connection, name)
        if old is None:
            raise NotFound(f"there is nobody called {quoted(name)}")
        if old.removed:
            return trail.nothing_changed()
        _saved(connection, old._replace(granted=None, removed=True))
        token_service.revoke_all_of(connection, caller, old.name)
        trail.record(connection, caller, f"people/{old.name}", "delete", _described(old), {})


def group_listing(service: Service, caller: Caller, paging: Paging) -> Page[Group]:
    caller.reach_all()
    with service.database.read() as connection:
        items, cursor = store.group_listing(connection, paging)
    return Page[Group](items=items, next=cursor)


def set_group(service: Service, caller: Caller, name: str, rights: Rights) -> Group:
    caller.reach_all()
    with service.database.writing(LOCK) as connection:
        _check(connection, rights)
        old = store.rights_by_group(connection).get(name)
        store.put_group(connection, name, rights)
        _update_members(connection)
        trail.record(
            connection, caller, f"groups/{name}", "amend" if old else "create", dict(old or {}), dict(rights)
        )
    return Group(name=name, **dict(rights))


def remove_group(service: Service, caller: Caller, name: str) -> None:
    caller.reach_all()
    with service.database.writing(LOCK) as connection:
        old = store.rights_by_group(connection).get(name)
        if old is None:
            raise NotFound(f"the group {quoted(name)} has been given no rights")
        store.remove_group(connection, name)
        _update_members(connection)
        trail.record(connection, caller, f"groups/{name}", "delete", dict(old), {})


def _update_members(connection: Connection) -> None:
    by_group = store.rights_by_group(connection)
    for row in store.everybody(connection):
        if (current := _with_rights(row, by_group)) != row:
            store.save(connection, current)


def _check(connection: Connection, rights: Rights) -> None:
    if rights.ledgers and not rights.scope:
        raise Invalid('they limit a "scope", so give one too', field="ledgers")
    for name in rights.ledgers or ():
        load_ledger(connection, name, named_in_body=True)
