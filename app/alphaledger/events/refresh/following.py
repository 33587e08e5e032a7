"""Bring the mirror up to date with the database, a bounded piece at a time."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

import polars as pl

from alphaledger.context import Service
from alphaledger.events import store as event_store
from alphaledger.events.refresh import store
from alphaledger.events.refresh.mirror import Mirror
from alphaledger.events.refresh.sources import Source
from alphaledger.tables.events import EVENTS, LINKS

PIECE_BYTES = 48 * 2**20


def follow(service: Service, mirror: Mirror, last: int, time: datetime) -> Iterator[None]:
    """Read on to the position `last`, and yield after each piece."""
    database, name, through = service.database, mirror.state.name, mirror.state.through
    with database.read() as connection:
        # A database that was restored from a backup has given the positions since then to other rows.
        if through > min(last, store.position_of(connection, name)):
            mirror.clear()
    mirror.admit(time)
    if (through := mirror.state.through) == last:
        return
    with database.write() as connection:
        store.note_position(connection, mirror.state.name, last, time)
    if sources := mirror.state.sources:
        names = {source.event for source in sources if source.stream == EVENTS}
        streams = {source.stream for source in sources} - {EVENTS}
        with database.read() as connection:
            if (erased := event_store.erased_after(connection, through, last)).height:
                mirror.erase(erased)
            for rows in _pieces(event_store.rows_after(connection, through, last, names, streams)):
                mirror.follow(rows, rows["position"].max(), time)  # type: ignore[arg-type]
                yield
    if mirror.state.through < last:
        mirror.follow(None, last, time)


def backfill(service: Service, mirror: Mirror, source: Source, time: datetime) -> Iterator[None]:
    """Give a new table the rows from before its creation, and yield after each piece."""
    through = mirror.state.unfilled[source]
    with service.database.read() as connection:
        if source.stream == EVENTS:
            pages = event_store.events_named(connection, source.event, through, source.since)
        else:
            pages = event_store.rows_of_stream(connection, source.stream, through)
        for rows in _pieces(pages):
            mirror.fill(source, rows, time)
            yield
    mirror.fill(source, None, time)


def forget_expired(service: Service, mirror: Mirror, deleted_through: datetime | None) -> None:
    """Delete the rows that retention has deleted from the database, since no erasure could reach them."""
    state = mirror.state
    with service.database.read() as connection:
        for source in state.sources:
            if source.stream == EVENTS and deleted_through:
                gone = mirror.positions(source, end := deleted_through + event_store.MICROSECOND)
                for kept in event_store.events_named(
                    connection, source.event, state.through, source.since, end
                ):
                    gone = gone.join(kept, on="position", how="anti")
            elif source.stream not in (EVENTS, LINKS) and not event_store.stream_size(
                connection, source.stream
            ):
                gone = mirror.positions(source, datetime.max.replace(tzinfo=UTC))
            else:
                continue
            if gone.height:
                mirror.erase(gone.with_columns(stream=source.stream, name=pl.lit(source.event)))


def next_to_fill(mirror: Mirror) -> Source | None:
    """Choose among the new tables. The links go first, since every row's unit depends on them."""
    new = mirror.state.unfilled
    return min(new, key=lambda source: (source.stream != LINKS, source.stream == EVENTS), default=None)


def _pieces(pages: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Join small pages, since each piece costs a pass over all ids."""
    held, size = [], 0.0
    for page in pages:
        held.append(page)
        if (size := size + page.estimated_size()) >= PIECE_BYTES:
            yield pl.concat(held)
            held, size = [], 0
    if held:
        yield pl.concat(held)
