"""An events feed in a test's words."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from alphaledger.events import store
from alphaledger.events.refresh import store as refresh_store
from alphaledger.events.refresh.rounds import Refresher
from alphaledger.tables.events import EVENTS, LINKS
from testkit.api import Api, ok

START = datetime(2026, 3, 2, tzinfo=UTC)
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
BOUGHT = {"name": "bought", "type": "proportion", "events": {"event": "order", "window": "1d"}}
REVENUE = {
    "name": "revenue",
    "events": {"event": "order", "value": "total", "aggregate": "sum", "window": "1d"},
}
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
CSV = {"Content-Type": "text/csv"}


def event(unit="u1", name="order", time=START, **more):
    return {"unit": unit, "event": name, "time": time} | more


def exposure(unit="u1", variant="control", time=START):
    return {"unit": unit, "variant": variant, "time": time}


def shop(units=2000, rates=(0.2, 0.4), start=START, span=DAY, seed=0, first=0):
    """Exposures spread over a span, and the orders that follow them within the hour."""
    draw, exposures, events = random.Random(seed), [], []
    for number in range(first, first + units):
        time = start + draw.random() * span
        exposures.append(exposure(f"u{number}", ("control", "treatment")[number % 2], time))
        if draw.random() < rates[number % 2]:
            total = draw.randrange(5, 80)
            events.append(event(f"u{number}", time=time + draw.random() * HOUR, id=f"o{number}", total=total))
    return exposures, events


class Clock:
    """Stands in for the service's own, in every thread."""

    def __init__(self, time):
        self.time = time

    def get(self):
        return self.time


class Feed(Api):
    """With a refresher in this process if it has the `service`, and else with the server's own."""

    def __init__(self, http, service=None, folder=None):
        super().__init__(http)
        self.service, self.folder, self.refresher = service, folder, None
        self.restart()

    def restart(self, keeps_files=False):
        """Start another refresher, by default as on a new machine."""
        if self.refresher:
            self.refresher.close()
            if not keeps_files:
                shutil.rmtree(self.folder)
        self.refresher = self.service and Refresher(self.service, self.folder)

    def register(self, id="test", **fields):
        return super().register(id, **{"feed": "events", "metrics": [BOUGHT, REVENUE]} | fields)

    def post(self, path, rows, headers=None):
        """A list goes as CSV."""
        body = pl.DataFrame(rows, infer_schema_length=None).write_csv() if isinstance(rows, list) else rows
        return self.http.post(path, content=body, headers=CSV | (headers or {}))

    def events(self, rows):
        return ok(self.post("/events", rows))

    def expose(self, rows, id="test"):
        return ok(self.post(f"/experiments/{id}/exposures", rows))

    def fill(self, id="test", **options):
        exposures, events = shop(**options)
        self.events(events)
        self.expose(exposures, id)
        return exposures, events

    def refreshed(self, id="test"):
        """As after a call of `refresh`, which also says that the past is all in."""
        if not self.refresher:
            return ok(self.http.post(f"/experiments/{id}/refresh"))
        with self.service.database.write() as connection:
            for row in refresh_store.followed(connection):
                refresh_store.note_loaded(connection, row.refresh.experiment)
                if row.id == id:
                    refresh_store.ask(connection, row.refresh.experiment)
        return self.unasked(id)

    def unasked(self, id="test"):
        """After a round that nobody asked for."""
        self.refresher.round()
        return self.get(id=id)

    def waited(self, path, **request):
        """The response to a POST that waits for the refresher in this process."""
        with ThreadPoolExecutor() as pool:
            response = pool.submit(self.http.post, path, **request)
            while not wait([response], timeout=0.05).done:
                self.refresher.round()
        return response.result()

    def arrivals(self):
        return ok(self.http.get("/events"))

    def counts(self):
        return {each["event"]: each["count"] for each in self.arrivals()["events"]}

    def reasons(self):
        return [each["reason"] for each in self.arrivals()["refusals"]]

    def stored(self, kind="events"):
        """The log's rows, as (unit, name, time, properties)."""
        with self.service.database.read() as connection:
            pages = list(store.rows_after(connection, 0, store.state(connection).last))
        kinds = {EVENTS: "events", LINKS: "links"}
        rows = [
            row
            for page in pages
            for row in page.select("stream", "unit", "name", "time", "properties").rows()
        ]
        return [row[1:] for row in rows if kinds.get(row[0], "exposures") == kind]


def result(view, metric="bought"):
    return next(each for each in view["results"] if each["metric"] == metric)


def sums(view, metric="bought"):
    """Over the closed windows of the control and of the treatment."""
    found = result(view, metric)
    return [round((found[f"{arm}mean"] or 0) * found[f"{arm}units"], 6) for arm in ("control_", "")]


def flags(view):
    return " | ".join(f"{flag['check']}: {flag['detail']}" for flag in view["health"])
