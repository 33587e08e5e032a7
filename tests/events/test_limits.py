"""The limits on what a token may send, and reading in bounded memory."""

import gzip
import json

import polars as pl
import pytest

from alphaledger.events import intake, store
from alphaledger.events.log import Addition, Log
from alphaledger.tables.events import EVENTS, LINKS, EventRow
from testkit.api import ok, refused
from tests.events.feed import HOUR, START, event, on_sqlite
from tests.events.test_segment import send, track, viewed

GZIPPED_JSON = {"Content-Type": "application/json", "Content-Encoding": "gzip"}


@on_sqlite
@pytest.mark.parametrize("changed", [{"events_per_second": 100}])
def test_events_with_huge_values_are_refused_and_use_up_the_bytes_a_second(feed):
    app = feed.token("events") | GZIPPED_JSON
    body = gzip.compress(json.dumps([event(time=START.isoformat(), note="x" * 5_000_000)]).encode())
    refused(feed.post("/events", body, app), 422, "row 1", "32,768 bytes")
    refused(feed.post("/events", body, app), 429, "100,000 bytes a second")
    assert feed.stored() == []


@on_sqlite
def test_a_message_with_a_huge_value_is_refused_by_itself(feed):
    feed.register()
    exposure = viewed("u1", "control")
    exposure["properties"]["note"] = "é" * 17_000
    send(feed, track(note="x" * 33_000), exposure, track(user="u2", note="x" * 32_000))
    assert ([row[0] for row in feed.stored()], feed.stored("exposures")) == (["u2"], [])
    assert ["32,768 bytes" in reason for reason in feed.reasons()] == [True, True]


@on_sqlite
def test_a_table_whose_headers_would_swell_its_rows_is_refused(feed):
    header = ",".join(["unit", "event", "time", *(f"{number}{'n' * 150}" for number in range(200))])
    body = "\n".join([header, *["u,e,2026-03-02" + "," * 200] * 2000])
    refused(feed.post("/events", body, feed.token("events")), 413, "send it in parts")


@on_sqlite
def test_event_names_are_limited_but_an_app_cannot_shut_out_those_that_matter(feed):
    feed.register()
    app = feed.token("events")
    ok(feed.post("/events", [event(name=f"/page/{n}") for n in range(intake.APP_NAMES)], app), 201)
    refused(feed.post("/events", [event(name="one more")], app), 422, '"one more" is new', "2,000")
    ok(feed.http.post("/v1/batch", json=[track("another"), track("/page/7"), track("order")], headers=app))
    assert [row[1] for row in feed.stored()[intake.APP_NAMES :]] == ["/page/7", "order"]
    feed.events([event(name="from a server")])
    ok(feed.post("/events", [event(name="from a server")], app), 201)
    refused(feed.post("/events", [event(name=str(n)) for n in range(8000)]), 422, "10,000")
    assert len(feed.counts()) == 1000


@pytest.mark.storage
def test_readers_give_every_row_once_in_pages_of_bounded_size(feed, monkeypatch):
    monkeypatch.setattr(store, "PAGE_ROWS", 7)
    monkeypatch.setattr(store, "PAGE_BYTES", 1000)
    notes = [None, '{"a":"\\u001f,\\"é"}', json.dumps({"a": "x" * 400})]
    rows = [
        EventRow(EVENTS, f"u{n % 2}", "order", START - n % 3 * HOUR, notes[n % 3], None) for n in range(40)
    ]
    odd = EventRow(LINKS, "漢" * 1000, "字" * 999 + "\0", START, None, None)
    Log(feed.service).append([Addition([*rows, odd])])

    def read(reader, *arguments):
        with feed.service.database.read() as connection:
            pages = list(reader(connection, *arguments))
        assert all(page.height <= 7 and page["properties"].str.len_bytes().sum() <= 1000 for page in pages)
        return [EventRow(*row, None) for row in pl.concat(pages).select(EventRow._fields[:-1]).rows()]

    assert read(store.rows_after, 3, 40) == rows[3:]
    in_range = sorted((row for row in rows if row.time < START), key=lambda row: row.time)
    assert read(store.events_named, "order", 41, START - 2 * HOUR, START) == in_range
    assert read(store.rows_of_units, ["u1", "nobody"], 41) == rows[1::2]
    assert read(store.links_of, [odd.name], 41) == [odd._replace(name="字" * 999 + "␀")]


@pytest.mark.storage
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_connection_that_is_lost_while_rows_are_copied_stores_nothing(feed, monkeypatch):
    def lose_connection(rows):
        with feed.service.database.engine.connect() as other:
            copying = "datname = current_database() AND starts_with(query, 'COPY')"
            other.exec_driver_sql(
                f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {copying}"
            )
        return as_stored(rows)

    as_stored = store._as_stored
    with monkeypatch.context() as patch:
        patch.setattr(store, "_as_stored", lose_connection)
        refused(feed.post("/events", [event(id="1")]), 503)
    assert feed.events([event(id="1")]) == {"stored": 1, "skipped": 0}
