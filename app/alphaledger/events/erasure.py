"""Erase a unit: its events and exposures, and those of the anonymous ids that are linked to it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.events import chunks, refusal_store
from alphaledger.events.chunks import ChunkHeader, Kind
from alphaledger.events.identities import (
    anonymous_ids,
    as_links,
    placeholders,
    resolved,
    senders_of,
    without_anonymous_id,
)
from alphaledger.events.packing import erasure_mark, pack, unpack
from alphaledger.people.access import Caller
from alphaledger.schemas.events import Erasure
from alphaledger.tables.columns import PADDING, quoted
from alphaledger.tables.reduce.rows import from_blob


@dataclass(frozen=True)
class _Subject:
    """The person who is erased."""

    ids: list[str]
    stored_under: list[str]
    """The units whose rows may name one of the ids."""
    placeholders: pl.Series

    def removed_from(self, rows: pl.DataFrame, kind: Kind) -> pl.DataFrame:
        """Return the other people's rows, without these ids. A placeholder's rows belong to their devices."""
        if kind == "links":
            return rows.filter(~pl.col("unit").is_in(self.ids), ~pl.col("name").is_in(self.ids))
        senders = senders_of(rows, self.placeholders)
        rows = rows.with_columns(unit=senders.zip_with(rows["unit"].is_in(self.ids), rows["unit"]))
        kept = rows.filter(~senders.is_in(self.ids))
        named = anonymous_ids(kept).is_in(self.ids).arg_true()
        cleaned = pl.Series(
            [without_anonymous_id(each) for each in kept["properties"][named]], dtype=pl.String
        )
        return kept.with_columns(kept["properties"].scatter(named, cleaned))


def erase(service: Service, caller: Caller, unit: str) -> Erasure:
    """Erase in short transactions, so that intake goes on. Repeating an interrupted call completes it."""
    caller.reach_all()
    with service.database.snapshot() as connection:
        subject = _subject(connection, unit.strip(PADDING))
    with service.database.write() as connection:
        mark = chunks.reserve(connection, 1) + 1
        chunks.add(connection, [erasure_mark(mark, subject.ids, now())])
        refusal_store.delete_quoting(connection, [quoted(each) for each in subject.ids])
        refusal_store.delete_rows_of(connection, subject.ids)
    erased = Counter[Kind]()
    # Links go last: a second try needs them to find the same ids.
    for kinds in ("events", "exposures"), ("links",):
        after: int | None = 0
        while after is not None:
            after = _erase_after(service, subject, kinds, after, mark, erased)
    return Erasure(events=erased["events"], exposures=erased["exposures"], links=erased["links"])


def _subject(connection: Connection, unit: str) -> _Subject:
    """Find the unit's ids, without any device that the user has used but that counts for another user."""
    pages = chunks.pages(chunks.of_kinds(connection, ["links"]))
    found = [unpack(chunks.read(connection, page, "units", "data")) for page in pages]
    if not found:
        return _Subject([unit], [unit], pl.Series(dtype=pl.String))
    links = as_links(pl.concat(found))
    ids = sorted({unit, *resolved(links, until=unit).filter(pl.col("unit") == unit)["previous"]})
    users = links.filter(pl.col("previous").is_in(ids))["unit"]
    return _Subject(ids, sorted({*ids, *users}), placeholders(links)["placeholder"])


def _erase_after(
    service: Service, subject: _Subject, kinds: tuple[Kind, ...], after: int, mark: int, erased: Counter[Kind]
) -> int | None:
    """Erase from the chunks after this number. Return where to resume if a merge moved rows meanwhile."""
    with service.database.read() as connection:
        heads = list(chunks.of_kinds(connection, kinds, after, mark))
    for page in chunks.pages(heads):
        with service.database.read() as connection:
            holders = list(_holders(connection, page, subject))
        for head in holders:
            with service.database.write() as connection:
                found = chunks.read(connection, [head], "ids", "units", "data", lock=True)
                if not found:
                    return head.number
                rows = unpack(found)
                kept = subject.removed_from(rows, head.kind)
                if not kept.equals(rows):
                    chunks.rewrite(connection, pack(found[0].head, kept, found[0].ids))
            erased[head.kind] += rows.height - kept.height
    return None


def _holders(connection: Connection, page: list[ChunkHeader], subject: _Subject) -> Iterator[ChunkHeader]:
    """Yield the chunks that may name the subject, or that are gone."""
    held = {chunk.head.number: chunk for chunk in chunks.read(connection, page, "units")}
    for head in page:
        chunk = held.get(head.number)
        if not chunk or from_blob(chunk.units)["unit"].is_in(subject.stored_under).any():
            yield head
