"""Periodic jobs on the log: merge small chunks, and delete what is past its retention."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from alphaledger.context import Service, now
from alphaledger.events import chunks
from alphaledger.events.chunks import ChunkHeader
from alphaledger.events.packing import pack, unpack
from alphaledger.events.refresh import store as refresh_store
from alphaledger.events.required_events import fed_experiments, needed_before_exposure

SMALL_ROWS, MERGED_ROWS = 20_000, 100_000
FEWEST_MERGED, MOST_MERGED = 8, 1000
# Chunks are merged only at this age, since a refresher that has read some of a group has to start again.
SETTLED = timedelta(minutes=10)
DELETED_AT_ONCE = 16


def merge_small_chunks(service: Service) -> None:
    """Merge the small chunks that events leave when they come one at a time."""
    with service.database.read() as connection:
        groups = list(_mergeable(chunks.small(connection, SMALL_ROWS, now() - SETTLED)))
    for group in groups:
        if service.stopping.is_set():
            return
        with service.database.write() as connection:
            found = chunks.read(connection, group, "ids", "units", "data", lock=True)
            if [chunk.head for chunk in found] != group:  # Another process is merging them.
                return
            head = group[-1]._replace(first=min(head.first for head in group))
            chunks.rewrite(connection, pack(head, unpack(found), b"".join(chunk.ids for chunk in found)))
            chunks.delete(connection, group[:-1])


def _mergeable(heads: Iterator[ChunkHeader]) -> Iterator[list[ChunkHeader]]:
    """Group chunks by stream and day, so that retention deletes them together. No group spans an erasure."""
    groups = defaultdict[object, list[list[ChunkHeader]]](lambda: [[]])
    erasures = 0
    for head in heads:
        if head.kind == "erasure":
            erasures += 1
            continue
        own = groups[erasures, head.kind, head.experiment, head.received_at.date()]
        if len(own[-1]) == MOST_MERGED or sum(each.rows for each in own[-1]) >= MERGED_ROWS:
            own.append([])
        own[-1].append(head)
    return (group for own in groups.values() for group in own if len(group) >= FEWEST_MERGED)


def delete_expired(service: Service) -> None:
    """Delete the chunks that are past their retention, unless a running experiment needs them."""
    with service.database.read() as connection:
        any_ended = refresh_store.any_finalized(connection)
    if any_ended:
        with service.database.write() as connection:
            refresh_store.forget_finalized(connection)
    if (days := service.settings.events_days) is None:
        return
    cutoff = now() - timedelta(days=days)
    with service.database.snapshot() as connection:
        expired = chunks.expired(connection, cutoff, min([cutoff, *_needed_from(connection)]))
    for start in range(0, len(expired), DELETED_AT_ONCE):
        if service.stopping.is_set():
            return
        some = expired[start : start + DELETED_AT_ONCE]
        with service.database.write() as connection:
            found = [chunk.head for chunk in chunks.read(connection, some, lock=True)]
            gone = [head for head in found if head in some]  # The others have been merged since.
            chunks.delete(connection, gone)
            if times := [head.latest for head in gone if head.kind == "events"]:
                chunks.note_deleted(connection, max(times))


def _needed_from(connection: Connection) -> Iterator[datetime]:
    exposed = chunks.first_exposures(connection)
    for number, setup in fed_experiments(connection).items():
        yield min(setup.starts, exposed.get(number, setup.starts)) - needed_before_exposure(setup)
