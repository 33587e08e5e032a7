"""Events and exposures, as `client.events`."""

from typing import Any
from urllib.parse import quote

from alphaledger.client.connection import Connection, path_of
from alphaledger.client.text import printable, table
from alphaledger.client.views import Experiment
from alphaledger.errors import Invalid
from alphaledger.schemas import events


class EventReceipt(events.EventReceipt):
    def __repr__(self) -> str:
        skipped = f" Skipped {self.skipped:,} that had come before." if self.skipped else ""
        return f"Stored {self.stored:,} rows.{skipped}"

    __str__ = __repr__


class Erasure(events.Erasure):
    def __repr__(self) -> str:
        return f"Erased {self.events:,} events, {self.exposures:,} exposures and {self.links:,} links."

    __str__ = __repr__


class Arrivals(events.Arrivals):
    """Prints as tables."""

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
    """Rows are a file, a pandas, Polars or Arrow table, or a list of dicts. The same again is a retry."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def send(self, rows: Any) -> EventReceipt:
        """Events: `unit`, `event`, `time`, an optional `id`, and properties in any other columns."""
        return self._send("/events", "event", rows)

    def expose(self, id: str, rows: Any) -> EventReceipt:
        """An experiment's exposures: `unit`, `variant` and `time`."""
        return self._send(path_of("experiments", id, "exposures"), "variant", rows)

    def refresh(self, id: str) -> Experiment:
        """The experiment, once it holds all that has been sent."""
        return self._connection.call(Experiment, "POST", path_of("experiments", id, "refresh"))

    def arrivals(self) -> Arrivals:
        """Counts and last times by name, and why anything was refused."""
        return self._connection.call(Arrivals, "GET", "/events")

    def erase(self, unit: str | int) -> Erasure:
        """Deletes a unit's events and exposures, with those of the anonymous ids that are linked to it."""
        if not (id := str(unit).strip()):
            raise Invalid("give the id of the unit to erase")
        # Dots too, or an id such as ".." would be read as a step up the path.
        path = "/units/" + quote(id, safe="").replace(".", "%2E")
        return self._connection.call(Erasure, "DELETE", path)

    def _send(self, path: str, name: str, rows: Any) -> EventReceipt:
        from alphaledger.client.event_upload import send_rows

        receipts = list(send_rows(self._connection, path, name, rows))
        return EventReceipt(stored=sum(r.stored for r in receipts), skipped=sum(r.skipped for r in receipts))
