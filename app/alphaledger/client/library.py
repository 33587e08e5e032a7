"""The library of metrics, as `client.library`."""

from collections.abc import Iterator
from typing import Any

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.documents import Fields, body_of
from alphaledger.client.text import printable, written
from alphaledger.schemas.metrics import library
from alphaledger.schemas.metrics.library import Change, Definition, Library, LibraryEntry


class Changes(library.Changes):
    """The result of `apply`, which prints as a list of what is new and what differs."""

    def __repr__(self) -> str:
        lines = [line for change in self.changes for line in _lines(change)]
        added, changed, unchanged = (
            sum(change.action == action for change in self.changes)
            for action in ("added", "changed", "unchanged")
        )
        if self.unlisted:
            lines.append(f"In the library only, and kept: {', '.join(self.unlisted)}")
        if self.dry_run:
            lines.append(f"{added} to add, {changed} to change, {unchanged} unchanged. Nothing was stored.")
        else:
            lines.append(f"{added} added, {changed} changed, {unchanged} unchanged.")
        return "\n".join(map(printable, lines))

    __str__ = __repr__


def _lines(change: Change) -> list[str]:
    if change.action == "unchanged":
        return []
    if change.action == "added":
        fields = (f"    {each.field}: {written(each.after)}" for each in change.differences)
        return [f"+ {change.name}, version 1", *fields]
    kept = f" (running experiments that keep theirs: {change.running})" if change.running else ""
    fields = (
        f"    {each.field}: {written(each.before)} -> {written(each.after)}" for each in change.differences
    )
    return [f"~ {change.name}, version {change.version}{kept}", *fields]


class LibraryClient:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def apply(self, definitions: Library | Fields, *, dry_run: bool = False) -> Changes:
        """Store every definition under `metrics`, or none. A `dry_run` only says what would change."""
        body = body_of(Library, definitions)
        return self._connection.call(Changes, "POST", "/library", params={"dry_run": dry_run}, json=body)

    def put(self, name: str, definition: Definition | Fields | None = None, **fields: Any) -> LibraryEntry:
        """Store one definition. If nothing changed, no new version is made."""
        body = body_of(Definition, definition or {}, **fields)
        return self._connection.call(LibraryEntry, "PUT", path_of("library", name), json=body)

    def get(self, name: str, version: int | None = None) -> LibraryEntry:
        return self._connection.call(
            LibraryEntry, "GET", path_of("library", name), params={"version": version}
        )

    def archive(self, name: str, *, restore: bool = False) -> LibraryEntry:
        """Keep new designs from using a definition or, with `restore`, let them use it again."""
        return self.put(name, self.get(name).stated() | {"archived": not restore})

    def entries(self, q: str | None = None, *, archived: bool = False) -> Iterator[LibraryEntry]:
        """List the latest version of each definition. `q` searches name, description, owner and tags."""
        return self._connection.items(LibraryEntry, "/library", {"q": q, "archived": archived})
