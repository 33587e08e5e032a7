"""Erase a unit, with the anonymous ids that are linked to it."""

import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl
from sqlalchemy import Connection

from alphaledger.audit import trail
from alphaledger.context import Service, now
from alphaledger.events import mentions, store
from alphaledger.events.identities import (
    anonymous_ids,
    as_links,
    link_id,
    placeholders,
    resolved,
    senders_of,
    without_anonymous_id,
)
from alphaledger.events.log import kind_of, row_keys
from alphaledger.people.access import Caller
from alphaledger.schemas.events import Erasure
from alphaledger.tables.columns import PADDING
from alphaledger.tables.events import LINKS, EventRow, as_frame

REMAINS = [
    "Totals that were finalized or sent as batches still count the unit, so that decisions stand."
    " Its rows in batches are kept under a random id.",
    "Your warehouse is only read from here. Erase the unit there too.",
    "Backups, and the database's logs and freed space, hold the unit until they expire or are overwritten."
    " After a restore, erase it again.",
    "The refresher's copy of the events marks the unit's rows as deleted, but its file can keep their bytes"
    " until its folder is deleted. To clear it, stop the service and delete alphaledger-refresher-* from the"
    " temporary folder.",
    "Answers that are kept for retries may quote the id. Only their callers' tokens can decrypt them,"
    " and they are deleted after 24 hours.",
    "Webhook messages that were delivered, other units' properties, and text that people wrote, such as notes"
    " and the filters of metrics, are as they were.",
    "Salted hashes of its events' own ids stay, so that a copy that is still on its way is skipped.",
]
# An erasure holds two connections, so many at once could exhaust the pool.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class _Person:
    """The person who is erased."""

    ids: list[str]
    stored_under: list[str]
    """The units whose rows may name one of the ids."""
    placeholders: pl.Series

    def named_in(self, rows: pl.DataFrame) -> pl.DataFrame:
        is_named = rows["unit"].is_in(self.ids) | anonymous_ids(rows).is_in(self.ids)
        return rows.filter(is_named, pl.col("stream") != LINKS)

    def removed_from(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the other people's rows, without these ids. A placeholder's rows belong to their devices."""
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
    erased = Counter[str]()
    with _ONE_AT_A_TIME, service.database.read() as connection:
        last = store.state(connection).last
        person = _person(connection, store.storable([unit.strip(PADDING)])[0], last)
        for rows in _in_parts(store.rows_of_units(connection, person.stored_under, last)):
            erased.update(map(kind_of, _erase_rows(service, person, person.named_in(rows))))
        erased["rows"] = mentions.remove(service, caller, {*person.ids, unit.strip(PADDING)})
        # Links go last: a second try needs them to find the same ids.
        for links in _in_parts(store.links_of(connection, person.ids, last)):
            erased["links"] += _erase_links(service, links)
    counts = {kind: erased[kind] for kind in ("events", "exposures", "links", "rows")}
    with service.database.write() as connection:
        trail.record(connection, caller, "units", "erase", {}, counts)
    return Erasure(**counts, remains=REMAINS)


def _person(connection: Connection, unit: str, last: int) -> _Person:
    """Find the unit's ids, without any device that the user has used but that counts for another user."""
    own, candidates = dict[str, pl.DataFrame](), [unit]
    while candidates:
        if (id := candidates.pop()) not in own:
            own[id] = _links_of(connection, id, last)
            if id not in placeholders(own[id])["placeholder"]:
                candidates += own[id]["previous"].to_list()
    # Whom a device counts for depends on which of its users are placeholders.
    users = {
        user
        for id, links in own.items()
        if id not in placeholders(links)["placeholder"]
        for user in links["unit"]
    }
    links = pl.concat([*own.values(), *(_links_of(connection, user, last) for user in users - own.keys())])
    ids = sorted({unit, *resolved(links, until=unit).filter(pl.col("unit") == unit)["previous"]})
    holders = {holder for rows in store.links_of(connection, ids, last) for holder in rows["unit"]}
    return _Person(ids, sorted({*ids, *holders}), placeholders(links)["placeholder"])


def _links_of(connection: Connection, id: str, last: int) -> pl.DataFrame:
    """Return each of an id's links at its earliest, or enough of them to show that it is a placeholder."""
    links = as_links(pl.DataFrame(schema=store.ROWS))
    for rows in store.links_of(connection, [id], last):
        links = pl.concat([links, as_links(rows)]).group_by("previous", "unit").agg(pl.min("time"))
        if id in placeholders(links)["placeholder"]:
            break
    return links


def _in_parts(pages: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    return (part for page in pages for part in page.iter_slices(store.VALUES_AT_ONCE))


def _erase_rows(service: Service, person: _Person, rows: pl.DataFrame) -> list[int]:
    """Delete the rows, store other people's again without the ids, and list the streams of the rest."""
    if rows.is_empty():
        return []
    with service.database.write() as connection:
        gone = rows.filter(
            pl.col("position").is_in(store.erase(connection, rows["position"].to_list(), now()))
        )
        if (kept := person.removed_from(gone)).height:
            first = store.reserve(connection, kept.height).first
            store.add(connection, kept.with_columns(key=pl.lit(None, pl.Binary)), first)
    return gone.join(kept, on="position", how="anti")["stream"].to_list()


def _erase_links(service: Service, links: pl.DataFrame) -> int:
    """Delete links with their keys, which a migrated link holds in a row of its own."""
    pairs = links.select("unit", "name", "time").iter_rows()
    sent = as_frame(
        [EventRow(LINKS, unit, name, time, None, link_id(unit, name)) for unit, name, time in pairs]
    )
    with service.database.write() as connection:
        gone = store.erase(connection, links["position"].to_list(), now())
        store.forget_keys(connection, row_keys(sent, store.reserve(connection, 0).salt).to_list())
    return len(gone)
