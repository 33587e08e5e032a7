"""Append rows to the log of events, without duplicates. Many requests can share one commit."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl
from sqlalchemy import Connection, event

from alphaledger.context import Service, now
from alphaledger.errors import Invalid
from alphaledger.events import chunks, ids
from alphaledger.events.chunks import Chunk
from alphaledger.events.ids import Hashes, Run, SeenIds
from alphaledger.events.packing import new_head, pack
from alphaledger.events.refresh import store as refresh_store
from alphaledger.http import idempotency
from alphaledger.http.idempotency import KeyedWrite
from alphaledger.stats.arrays import Mask
from alphaledger.tables.events import EVENTS, EventRows, as_frame

# From this many rows on, a request is worth the cost of reading the ids that are too old to be in memory.
BULK_ROWS = 1000
# A duplicate has the time of its original, unless that was corrected for a wrong clock.
NEARBY = timedelta(minutes=10)
PAUSE_SECONDS = 1


@dataclass(frozen=True)
class Addition:
    """One request's rows."""

    entries: EventRows
    key: KeyedWrite | None = None


class AppendResult(NamedTuple):
    stored: int
    skipped: int


class Log:
    """A process's writer to the log. Only one thread at a time may use it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._seen: SeenIds | None = None
        self._used = 0.0
        self._followed: set[int] = set()
        event.listen(service.database.engine, "invalidate", self._forget)

    def _forget(self, *_: object) -> None:
        """Drop the cache on a lost connection, since the database may return without its latest chunks."""
        self._seen, self._followed = None, set()

    def append(self, additions: Sequence[Addition]) -> list[AppendResult | Invalid]:
        rows = _joined([addition.entries for addition in additions])
        has_id = rows["id"].is_not_null().to_numpy()
        hashes = _hashed_ids(rows if has_id.all() else rows.filter(has_id))
        streams = sorted(set(rows["stream"].unique().to_list()))
        seen, new = self._preloaded(), np.ones(rows.height, bool)
        if len(hashes) >= BULK_ROWS and seen.forgotten:
            new[has_id] = ~self._among_forgotten(seen, rows["time"], hashes)
        with self._service.database.write() as connection:
            last = chunks.reserve(connection, len(streams))
            seen = self._caught_up(connection, seen, last)
            outcomes = _deduplicate(connection, seen, additions, has_id, hashes, new)
            added = _chunks(rows, has_id, hashes, new, dict(enumerate(streams, last + 1)))
            chunks.add(connection, added)
            exposed = {chunk.head.experiment for chunk in added if chunk.head.experiment}
            for experiment in sorted(exposed - self._followed):
                refresh_store.begin(connection, experiment, now())
        seen.add(ids.unpacked(chunk.ids for chunk in added), last + len(streams))
        self._followed |= exposed
        return outcomes

    def _preloaded(self) -> SeenIds:
        """Catch up before the log is locked, since after a pause there may be many ids to read."""
        if (seen := self._seen) is None or time.monotonic() > self._used + PAUSE_SECONDS:
            with self._service.database.snapshot() as connection:
                seen = self._caught_up(connection, seen, chunks.log(connection).last)
        self._used = time.monotonic()
        return seen

    def _caught_up(self, connection: Connection, seen: SeenIds | None, last: int) -> SeenIds:
        """Add the ids that other processes have stored, up to the chunk `last`."""
        if seen is None or seen.through > last:  # Or the database was restored from a backup.
            capacity = self._service.settings.event_ids_kept
            seen, self._followed = SeenIds(capacity, chunks.before_the_latest(connection, capacity)), set()
        if seen.through < last:
            for page in chunks.pages(chunks.heads(connection, seen.through)):
                found = chunks.read(connection, page, "ids")
                seen.add(ids.unpacked(chunk.ids for chunk in found), page[-1].number)
            seen.through = last
        self._seen = seen
        return seen

    def _among_forgotten(self, seen: SeenIds, times: pl.Series, hashes: Hashes) -> Mask:
        """Find ids that are too old to be in memory, so that an old file sent again does not count twice."""
        earliest, latest = times.min(), times.max()
        assert isinstance(earliest, datetime)
        assert isinstance(latest, datetime)
        found, incoming = np.zeros(len(hashes), bool), Run(hashes["high"], hashes["low"])
        with self._service.database.snapshot() as connection:
            near = chunks.overlapping(connection, seen.forgotten, earliest - NEARBY, latest + NEARBY)
            for page in chunks.pages(near):
                old = ids.unpacked(chunk.ids for chunk in chunks.read(connection, page, "ids"))
                found |= Run.of(old).holds(incoming)
        return found


def _joined(parts: list[EventRows]) -> pl.DataFrame:
    """Join the requests' rows in order. Making one frame is much quicker than making one for each."""
    if all(isinstance(part, list) for part in parts):
        return as_frame([row for part in parts if isinstance(part, list) for row in part])
    return pl.concat(map(as_frame, parts))


def _hashed_ids(rows: pl.DataFrame) -> Hashes:
    """Hash each id within its scope: one event name, one experiment's exposures, or the links."""
    names, streams = rows["name"].to_arrow().dictionary_encode(), rows["stream"].to_numpy()
    scopes = ids.hashed(f"\0event {name}" for name in names.dictionary.to_pylist())[names.indices.to_numpy()]
    for stream in np.unique(streams[streams != EVENTS]):
        scopes[streams == stream] = ids.hashed([f"\0stream {stream}"])
    return ids.scoped(ids.hashed(rows["id"].to_list()), scopes)


def _deduplicate(
    connection: Connection,
    seen: SeenIds,
    additions: Sequence[Addition],
    has_id: Mask,
    hashes: Hashes,
    new: Mask,
) -> list[AppendResult | Invalid]:
    """Clear `new` where a row is not to be stored, and give each request's outcome."""
    ends = np.cumsum([len(addition.entries) for addition in additions]).tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    reused_keys: dict[int, Invalid] = {}
    if keys := {at: addition.key for at, addition in enumerate(additions) if addition.key}:
        # Release 0.2.0 kept a keyed request's digest among the ids, and gave its rows no ids of their own.
        unseen = seen.are_new(ids.hashed(key.digest for key in keys.values()))
        claims = idempotency.claim(connection, list(keys.values()))
        for at, is_unseen, claim in zip(keys, unseen, claims, strict=True):
            new[spans[at]] &= is_unseen and claim is True
            if isinstance(claim, Invalid):
                reused_keys[at] = claim
    new[has_id & new] = seen.are_new(hashes[new[has_id]])
    counts = np.add.reduceat(new, [span.start for span in spans], dtype=np.int64).tolist()
    return [
        reused_keys.get(at, AppendResult(count, span.stop - span.start - count))
        for at, (span, count) in enumerate(zip(spans, counts, strict=True))
    ]


def _chunks(
    rows: pl.DataFrame, has_id: Mask, hashes: Hashes, new: Mask, streams: dict[int, int]
) -> list[Chunk]:
    """Make a chunk for each stream that has new rows. `streams` maps the reserved numbers to streams."""
    added, received, of_row = list[Chunk](), now(), rows["stream"].to_numpy()
    for number, stream in streams.items():
        if (own := new & (of_row == stream)).any():
            kept = hashes[own[has_id]].tobytes()
            head = new_head(number, stream, received)
            added.append(pack(head, rows if own.all() else rows.filter(own), kept))
    return added
