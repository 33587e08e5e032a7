"""Tell whether a load of past rows is still arriving for an experiment.

A row is late if it is older than the design's `lateness` when it comes. All of this follows from the stored
log, so a refresher that has just started gives the same answer.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

import polars as pl
from sqlalchemy import Connection

from alphaledger.events import store as event_store
from alphaledger.events.refresh.mirror import Mirror
from alphaledger.events.refresh.store import RefreshRow
from alphaledger.schemas.design import DesignFields
from alphaledger.schemas.metrics.metric import event_columns
from alphaledger.tables.events import EVENTS, LINKS

QUIET = timedelta(minutes=5)
"""Late rows count for this long."""
# Late rows are a load if they exceed this share of their kind. A steady trickle's share falls with time.
LOAD_SHARE = 0.01
# This many rows or fewer are not a load, unless they are most of their kind.
FEW_ROWS = 10
LEAST_LATENESS = timedelta(minutes=1)

_TIME = pl.Datetime("us", "UTC")
_HEAD = pl.Schema({"stream": pl.Int32(), "received_at": _TIME})
_COUNT = pl.Schema(
    {
        "event": pl.String(),
        "day": _TIME,
        "lateness": pl.Duration("us"),
        "rows": pl.UInt32(),
        "number": pl.Int64(),
    }
)


def _lateness(design: DesignFields) -> timedelta:
    return max(design.lateness or LEAST_LATENESS, LEAST_LATENESS)


class LateRows:
    """The late rows that came recently, counted by chunk, event and day for each `lateness` in use."""

    def __init__(self) -> None:
        self._counts = pl.DataFrame(schema=_HEAD | _COUNT)
        self._through = 0
        self._latenesses: set[timedelta] = set()

    def follow(
        self, connection: Connection, last: int, designs: Collection[DesignFields], time: datetime
    ) -> None:
        """Read on to the chunk `last`, and forget what came before the quiet period."""
        latenesses = set(map(_lateness, designs))
        if latenesses != self._latenesses or last < self._through:
            self._counts, self._through, self._latenesses = self._counts.clear(), 0, latenesses
        parts = [self._counts.filter(pl.col("received_at") > time - QUIET)]
        if latenesses and last > self._through:
            for rows in event_store.rows_after(connection, self._through, last):
                parts += self._counted(rows.filter(pl.col("received_at") > time - QUIET))
        self._counts, self._through = pl.concat(parts, rechunk=True), last

    def _counted(self, rows: pl.DataFrame) -> list[pl.DataFrame]:
        event, day = pl.when(stream=EVENTS).then("name"), pl.col("time").dt.truncate("1d")
        return [
            rows.filter(pl.col("time") < pl.col("received_at") - lateness)
            .group_by(*_HEAD, event=event, day=day)
            .agg(lateness=pl.lit(lateness), rows=pl.len(), number=pl.max("position"))
            for lateness in self._latenesses
        ]

    def are_a_load(
        self, connection: Connection, mirror: Mirror, row: RefreshRow, design: DesignFields, began: datetime
    ) -> bool:
        """Judge its exposures, the links, and each event that its gate rests on, since the day it `began`."""
        since = began.replace(hour=0, minute=0, second=0, microsecond=0)
        columns = event_columns(metric for metric in design.metrics if metric.role != "secondary")
        events = [step.event for column in columns.values() for step in column.event_steps]
        late = self._counts.filter(
            pl.col("number") > (row.loaded or 0),
            pl.col("lateness") == _lateness(design),
            pl.col("day") >= since,
            pl.col("stream").is_in([row.experiment, LINKS]) | pl.col("event").is_in(events),
        )
        for stream, event, rows in late.group_by("stream", "event").agg(pl.sum("rows")).iter_rows():
            if event is None:
                held = event_store.count_since(connection, stream, None, since)
            else:
                held = _events_since(mirror, event, since)
            if rows > max(LOAD_SHARE * held, min(FEW_ROWS, held / 2)):
                return True
        return False


def _events_since(mirror: Mirror, event: str, since: datetime) -> int:
    with mirror.database.cursor() as cursor:
        query = "SELECT count(*) FROM events WHERE name = ? AND time >= ?"
        [(count,)] = cursor.execute(query, [event, since.replace(tzinfo=None)]).fetchall()
    return int(count)
