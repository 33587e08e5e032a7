"""Erase a unit: its events and exposures, and those of the anonymous ids that are linked to it."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from sqlalchemy import Connection

from alphaledger.events.identities import resolved
from alphaledger.events.packing import erasure_mark, pack, unpack
from alphaledger.schemas.events import Erasure
from alphaledger.service.access import Caller
from alphaledger.service.context import Service, now
from alphaledger.store import chunks, refusals
from alphaledger.store.chunks import Head, Kind
from alphaledger.tables.columns import PADDING, quoted
from alphaledger.tables.rows import from_blob


def erase(service: Service, caller: Caller, unit: str) -> Erasure:
    """In short transactions, so that events keep coming. If it is cut short, the same call completes it."""
    caller.reach_all()
    with service.database.snapshot() as connection:
        units = _with_linked(connection, unit.strip(PADDING))
    with service.database.write() as connection:
        mark = chunks.reserve(connection, 1) + 1
        chunks.add(connection, [erasure_mark(mark, units, now())])
        refusals.delete_quoting(connection, [quoted(each) for each in units])
    erased = Counter[Kind]()
    # Links go last: a second try needs them to find the same ids.
    for kinds in ("events", "exposures"), ("links",):
        after: int | None = 0
        while after is not None:
            after = _erase_after(service, units, kinds, after, mark, erased)
    return Erasure(events=erased["events"], exposures=erased["exposures"], links=erased["links"])


def _with_linked(connection: Connection, unit: str) -> list[str]:
    """Not a device that it has used but that counts for another user."""
    pages = chunks.pages(chunks.of_kinds(connection, ["links"]))
    links = [unpack(chunks.read(connection, page, "units", "data")) for page in pages]
    if not links:
        return [unit]
    ends = resolved(pl.concat(links).select(previous="name", unit="unit", time="time"), until=unit)
    return sorted({unit, *ends.filter(pl.col("unit") == unit)["previous"]})


def _erase_after(
    service: Service, units: list[str], kinds: tuple[Kind, ...], after: int, mark: int, erased: Counter[Kind]
) -> int | None:
    """Returns where to go on, if chunks were merged meanwhile and their rows have moved."""
    with service.database.read() as connection:
        heads = list(chunks.of_kinds(connection, kinds, after, mark))
    for page in chunks.pages(heads):
        with service.database.read() as connection:
            holders = list(_holders(connection, page, units))
        for head in holders:
            with service.database.write() as connection:
                found = chunks.read(connection, [head], "ids", "units", "data", lock=True)
                if not found:
                    return head.number
                rows = unpack(found)
                kept = rows.filter(~_is_theirs(rows, head, units))
                if kept.height < rows.height:
                    chunks.rewrite(connection, pack(found[0].head, kept, found[0].ids))
            erased[head.kind] += rows.height - kept.height
    return None


def _holders(connection: Connection, page: list[Head], units: list[str]) -> Iterator[Head]:
    """The chunks that have such rows, or that are gone."""
    are_links = page[0].kind == "links"
    found = (
        chunks.read(connection, page, "units", "data")
        if are_links
        else chunks.read(connection, page, "units")
    )
    held = {chunk.head.number: chunk for chunk in found}
    for head in page:
        chunk = held.get(head.number)
        if (
            not chunk
            or _is_theirs(unpack([chunk]) if are_links else from_blob(chunk.units), head, units).any()
        ):
            yield head


def _is_theirs(rows: pl.DataFrame, head: Head, units: list[str]) -> pl.Series:
    theirs = rows["unit"].is_in(units)
    return theirs | rows["name"].is_in(units) if head.kind == "links" else theirs
