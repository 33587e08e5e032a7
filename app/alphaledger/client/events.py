"""Events and exposures, as `client.events`.

Polars and the table readers are imported only when rows are sent, so that every command starts quickly.
"""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import file_digest, sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.text import printable, table
from alphaledger.client.views import Experiment
from alphaledger.errors import Invalid, TooLarge
from alphaledger.schemas import events
from alphaledger.schemas.events import ROW_IDS_HEADER

if TYPE_CHECKING:
    import polars as pl

WHOLE_BYTES = 64 << 20
"""A file up to this size is sent in one request, and so is stored whole or not at all."""
PART_ROWS = 500_000


class EventReceipt(events.EventReceipt):
    def __repr__(self) -> str:
        skipped = f" Skipped {self.skipped:,} that had come before." if self.skipped else ""
        return f"Stored {self.stored:,} rows.{skipped}"

    __str__ = __repr__


class Erasure(events.Erasure):
    def __repr__(self) -> str:
        done = f"Erased {self.events:,} events, {self.exposures:,} exposures and {self.links:,} links."
        done += f" Removed the id from {self.rows:,} rows of batches." if self.rows else ""
        return "\n- ".join([done + " What remains:" * bool(self.remains), *self.remains])

    __str__ = __repr__


class Arrivals(events.Arrivals):
    """What has arrived, which prints as tables."""

    def __repr__(self) -> str:
        last = "last time (UTC)"
        named = [(e.event, e.count or "none yet", e.last_time, ", ".join(e.experiments)) for e in self.events]
        exposed = [(e.experiment, e.variant, e.count or "none yet", e.last_time) for e in self.exposures]
        parts = [table(named, ("event", "count", last, "counted by")) if named else "No event has arrived."]
        if exposed:
            parts.append(table(exposed, ("experiment", "variant", "exposures", last)))
        if self.refusals:
            lines = (
                f"  {r.last_received:%Y-%m-%d %H:%M}  {r.count:,}x  {printable(r.reason)}"
                for r in self.refusals
            )
            parts.append("\n".join(["Refused lately:", *lines]))
        return "\n\n".join(parts)

    __str__ = __repr__


class EventsClient:
    """Rows are a file, a pandas, Polars or Arrow table, or a list of dicts. Resending them is a retry."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, rows: Any) -> EventReceipt:
        """Send events: `unit`, `event`, `time`, an optional `id`, and properties in any other columns."""
        return self._send("/events", "event", rows)

    def expose(self, id: str, rows: Any) -> EventReceipt:
        """Send an experiment's exposures: `unit`, `variant` and `time`."""
        return self._send(path_of("experiments", id, "exposures"), "variant", rows)

    def refresh(self, id: str) -> Experiment:
        """Wait until the experiment holds all that has been sent, and return it."""
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "refresh"))

    def arrivals(self) -> Arrivals:
        """Return counts and last times by name, and why anything was refused."""
        return self._connection.call(Arrivals, "GET", "/events")

    def erase(self, unit: str | int) -> Erasure:
        """Erase a unit and the anonymous ids that are linked to it, on every feed."""
        if not (id := str(unit).strip()):
            raise Invalid("give the id of the unit to erase")
        # Dots are escaped too, or an id such as ".." would be read as a step up the path.
        path = "/units/" + quote(id, safe="").replace(".", "%2E")
        return self._connection.call(Erasure, "DELETE", path)

    def _send(self, path: str, name: str, rows: Any) -> EventReceipt:
        receipts = list(self._receipts(path, name, rows))
        return EventReceipt(stored=sum(r.stored for r in receipts), skipped=sum(r.skipped for r in receipts))

    def _receipts(self, path: str, name: str, rows: Any) -> Iterator[EventReceipt]:
        """Send the rows, with a receipt for each request. `name` is the column beside `unit` and `time`."""
        from alphaledger.tables.cells import Reading
        from alphaledger.tables.columns import NO_LIMITS
        from alphaledger.tables.events import MOST_PROPERTIES, fixed_columns
        from alphaledger.tables.read import media_type_of, read_frame, stream_file, stream_named

        columns = fixed_columns(name)
        if not isinstance(rows, str | Path):
            frame = read_frame(rows, columns, MOST_PROPERTIES)
            digest = sha256(frame.write_csv().encode()).hexdigest()
            for before in range(0, frame.height, PART_ROWS):
                yield from self._send_part(path, frame.slice(before, PART_ROWS), digest, before)
            return
        file = Path(rows)
        if file.is_file() and 0 < file.stat().st_size <= WHOLE_BYTES:
            headers = {"Content-Encoding": "gzip"} if file.name.lower().endswith(".gz") else {}
            headers |= {"Content-Type": media_type_of(file), ROW_IDS_HEADER: f"{_digest(file)}:0"}
            with suppress(TooLarge):
                yield self._post(path, file.read_bytes(), headers)
                return
        for _ in stream_file(file, columns, others=MOST_PROPERTIES):
            pass  # A cell that can't be read is found before any part is stored.
        digest, before, reading = _digest(file), 0, Reading(columns, NO_LIMITS, MOST_PROPERTIES)
        with file.open("rb") as source:
            for frame in stream_named(source, file, reading):
                for part in frame.iter_slices(PART_ROWS):
                    yield from self._send_part(path, part, digest, before, reading.point)
                    before += part.height

    def _send_part(
        self, path: str, rows: "pl.DataFrame", digest: str, before: int, decimal_point: bool = True
    ) -> Iterator[EventReceipt]:
        """Send the rows, halving them while the service finds them too large.

        `digest` is that of the whole input, and `before` counts its earlier rows. Together they identify
        each row, however the input is cut.
        """
        from alphaledger.client.parts import ARROW, encoded

        # Semicolons tell the service that the point in 1.234 may separate thousands.
        body = encoded(rows) if decimal_point else rows.write_csv(separator=";").encode()
        headers = {
            "Content-Type": ARROW if decimal_point else "text/csv",
            ROW_IDS_HEADER: f"{digest}:{before}",
        }
        try:
            yield self._post(path, body, headers)
        except TooLarge:
            if not (half := rows.height // 2):
                raise
            yield from self._send_part(path, rows[:half], digest, before, decimal_point)
            yield from self._send_part(path, rows[half:], digest, before + half, decimal_point)
        except Invalid as refusal:
            refusal.renumber(lambda row: before + row)
            if before:
                refusal.add(f"the first {before:,} rows were stored")
            raise

    def _post(self, path: str, body: bytes, headers: dict[str, str]) -> EventReceipt:
        keyed = headers | {"Idempotency-Key": sha256(body).hexdigest()[:32]}
        return self._connection.call(EventReceipt, "POST", path, content=body, headers=keyed)


def _digest(file: Path) -> str:
    with file.open("rb") as source:
        return file_digest(source, sha256).hexdigest()
