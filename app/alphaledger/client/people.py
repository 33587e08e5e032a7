"""People, groups, one's own tokens and the audit trail, as `client.people` and `client.audit`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.documents import body_of
from alphaledger.errors import Invalid
from alphaledger.schemas.changes import AuditEntry, AuditPaging
from alphaledger.schemas.people import Group, Person, PersonScope, Rights
from alphaledger.schemas.previews import Access
from alphaledger.schemas.token import IssuedToken, NewToken, Scope, Token

Names = Sequence[str] | None


class PeopleClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def me(self) -> Access:
        """Say who this client's token acts as, and what it may do."""
        return self._connection.call(Access, "GET", "/me")

    def create_token(
        self, name: str, scope: Scope, ledgers: Names = None, *, expires: datetime | str | None = None
    ) -> IssuedToken:
        """Create a token that acts as you. It needs a person's token."""
        body = body_of(NewToken, {}, name=name, scope=scope, ledgers=ledgers, expires=expires)
        return self._connection.call(IssuedToken, "POST", "/me/tokens", json=body)

    def tokens(self) -> Iterator[Token]:
        """List your own tokens."""
        return self._connection.items(Token, "/me/tokens")

    def revoke_token(self, id: str) -> None:
        self._connection.send("DELETE", path_of("me", "tokens", id))

    def all(self) -> Iterator[Person]:
        return self._connection.items(Person, "/people")

    def grant(
        self, name: str, scope: PersonScope | None, ledgers: Names = None, teams: Names = None
    ) -> Person:
        """Set a person's own rights, or invite an email address. With no scope, their groups decide."""
        body = body_of(Rights, {}, scope=scope, ledgers=ledgers, teams=teams)
        return self._connection.call(Person, "PUT", _path("people", name), json=body)

    def remove(self, name: str) -> None:
        """Shut a person out, end their sessions and revoke their tokens."""
        self._connection.send("DELETE", _path("people", name))

    def groups(self) -> Iterator[Group]:
        return self._connection.items(Group, "/groups")

    def set_group(
        self, name: str, scope: PersonScope | None, ledgers: Names = None, teams: Names = None
    ) -> Group:
        """Give rights to the members of one of the identity provider's groups."""
        body = body_of(Rights, {}, scope=scope, ledgers=ledgers, teams=teams)
        return self._connection.call(Group, "PUT", _path("groups", name), json=body)

    def remove_group(self, name: str) -> None:
        self._connection.send("DELETE", _path("groups", name))


class AuditClient:
    """The filters are by, subject, action, since and until. Both methods need an admin's token."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def entries(self, **filters: Any) -> Iterator[AuditEntry]:
        """List the entries, oldest first unless `newest_first`."""
        return self._connection.items(AuditEntry, "/audit", body_of(AuditPaging, {}, **filters))

    def csv(self, **filters: Any) -> bytes:
        """Return the entries as a CSV file."""
        return self._connection.send(
            "GET", "/audit/export", params=body_of(AuditPaging, {}, **filters)
        ).content


def _path(kind: str, name: str) -> str:
    """Unlike an id, such a name may hold a slash, as Keycloak's groups do."""
    if not name.strip("./"):
        raise Invalid(f'"{name}" is not a name')
    return f"/{kind}/{quote(name, safe='')}"
