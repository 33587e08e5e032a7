"""Append rows to the log of events, without duplicates. Many requests can share one commit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection
from xxhash import xxh3_128_digest

from alphaledger import metrics
from alphaledger.context import Service, now
from alphaledger.errors import Invalid
from alphaledger.events import store
from alphaledger.events.refresh import store as refresh_store
from alphaledger.http import idempotency
from alphaledger.http.idempotency import KeyedWrite
from alphaledger.stats.arrays import Mask
from alphaledger.tables.events import EVENTS, LINKS, EventRows, as_frame
from alphaledger.tables.spellings import TIME

KEY_BYTES = 12
"""With 96 bits, none among a trillion events is likely ever to be taken for another."""


@dataclass(frozen=True)
class Addition:
    """One request's rows."""

    entries: EventRows
    key: KeyedWrite | None = None


class AppendResult(NamedTuple):
    stored: int
    skipped: int


class Log:
    """A writer to the log."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def append(self, additions: Sequence[Addition]) -> list[AppendResult | Invalid]:
        rows = _joined([addition.entries for addition in additions])
        ends = np.cumsum([len(addition.entries) for addition in additions]).tolist()
        spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        with self._service.database.write() as connection:
            first, salt = store.reserve(connection, rows.height)
            claims, is_new = _claims(connection, additions, salt), np.ones(rows.height, bool)
            for at, claim in claims.items():
                is_new[spans[at]] = claim is True
            keys = row_keys(rows, salt)
            is_new[is_new] = _are_new(connection, keys.filter(is_new))
            added = rows.with_columns(key=keys, received_at=pl.lit(now(), TIME)).filter(is_new)
            if added.height:
                store.add(connection, added, first)
            for experiment in sorted(stream for stream in added["stream"].unique() if stream > EVENTS):
                refresh_store.begin(connection, experiment, now())
        for outcome, streams in ("stored", added["stream"]), ("skipped", rows["stream"].filter(~is_new)):
            for stream, count in zip(*np.unique(streams.to_numpy(), return_counts=True), strict=True):
                metrics.ROWS.labels(kind_of(stream), outcome).inc(int(count))
        counts = [int(is_new[span].sum()) for span in spans]
        results = [
            AppendResult(new, len(each.entries) - new) for each, new in zip(additions, counts, strict=True)
        ]
        refusals = {at: claim for at, claim in claims.items() if isinstance(claim, Invalid)}
        return [refusals.get(at, result) for at, result in enumerate(results)]


def kind_of(stream: int) -> str:
    return {EVENTS: "events", LINKS: "links"}.get(stream, "exposures")


def row_keys(rows: pl.DataFrame, salt: int) -> pl.Series:
    """Hash each row's id within its scope: one event name, one experiment's exposures, or the links."""
    of_event = pl.when(stream=EVENTS).then("\0event " + pl.col("name"))
    scope = of_event.otherwise("\0stream " + pl.col("stream").cast(pl.String))
    has_id = rows["id"].is_not_null()
    named = rows.filter(has_id)
    scopes = named.select(scope).to_series().to_arrow().dictionary_encode()
    hashes = _hashed(named["id"]) ^ _hashed(scopes.dictionary.to_pylist())[scopes.indices.to_numpy()]
    keys = pl.Series(_salted(hashes, salt), dtype=pl.Binary)
    return keys if has_id.all() else keys.gather(has_id.cum_sum().set(~has_id, None) - 1)


def _hashed(texts: Iterable[str]) -> NDArray[np.uint8]:
    """XXH3's output is fixed for all its versions, so it can be stored."""
    digests = b"".join(map(xxh3_128_digest, map(str.encode, texts)))
    return np.frombuffer(digests, np.uint8).reshape(-1, 16)[:, :KEY_BYTES]


def _salted(hashes: NDArray[np.uint8], salt: int) -> list[bytes]:
    """Hash again with the database's own salt, since a key outlasts the erasure of its row."""
    each_hash = np.ascontiguousarray(hashes).view(f"V{KEY_BYTES}").ravel().tolist()
    return [xxh3_128_digest(each, salt)[:KEY_BYTES] for each in each_hash]


def _joined(parts: list[EventRows]) -> pl.DataFrame:
    """Join the requests' rows in order. Making one frame is much quicker than making one for each."""
    if all(isinstance(part, list) for part in parts):
        return as_frame([row for part in parts if isinstance(part, list) for row in part])
    return pl.concat(map(as_frame, parts))


def _claims(connection: Connection, additions: Sequence[Addition], salt: int) -> dict[int, bool | Invalid]:
    """Say of each request with an Idempotency-Key whether it is new, or refuse a key that is reused."""
    if not (writes := {at: addition.key for at, addition in enumerate(additions) if addition.key}):
        return {}
    # Release 0.2.0 kept a keyed request's digest among the ids, and gave its rows no ids of their own.
    digests = _salted(_hashed(write.digest for write in writes.values()), salt)
    stored = store.known_keys(connection, digests)
    claims = zip(writes, digests, idempotency.claim(connection, list(writes.values())), strict=True)
    return {at: digest not in stored if claim is True else claim for at, digest, claim in claims}


def _are_new(connection: Connection, keys: pl.Series) -> Mask:
    """Return False for the keys that are stored, and for all but the first of any that repeat."""
    is_new = keys.is_first_distinct()
    if stored := store.known_keys(connection, keys.drop_nulls().sort().to_list()):
        is_new &= ~keys.is_in(pl.Series(list(stored)).implode())
    return (keys.is_null() | is_new).to_numpy()
