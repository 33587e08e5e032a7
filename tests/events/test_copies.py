"""Which rows are copies of stored ones."""

import json
import random
from datetime import timedelta
from hashlib import sha256

import polars as pl
import pytest
from alembic import command
from sqlalchemy import MetaData, Table
from xxhash import xxh3_128_digest

from alphaledger.client import Client
from alphaledger.context import Service
from alphaledger.db.migrate import configuration, migrate
from alphaledger.events import arrivals, store
from alphaledger.events.log import Addition, Log
from alphaledger.people.access import OPERATOR
from alphaledger.settings import Settings
from alphaledger.tables.events import EVENTS, LINKS, EventRow, as_frame
from alphaledger.tables.reduce.rows import to_blob
from testkit.api import ok
from testkit.server import TOKEN
from tests.events.feed import START, Feed, event, exposure, on_sqlite


def test_an_id_is_a_copy_only_within_one_event_name_or_one_experiments_exposures(feed):
    feed.register()
    feed.register("other")
    for stored in 1, 0:
        assert feed.events([event(id=1), event(name="refund", id=1)])["stored"] == 2 * stored
        for id in "test", "other":
            assert feed.expose([exposure() | {"id": 1}], id)["stored"] == stored
    for name in "order", "refund", "visit":
        ok(feed.http.post("/v1/track", json={"userId": "u1", "event": name, "messageId": "1"}))
    assert [row[1] for row in feed.stored()] == ["order", "refund", "visit"]


def entries(pairs, stream=EVENTS):
    return [EventRow(stream, "u1", name, START, None, id) for name, id in pairs]


def chunk(kind, rows=(), ids=(), erased=()):
    """A row of the table in which release 0.2.0 kept events."""
    frame = as_frame(list(rows) or entries([("", None)]))
    return {
        "kind": kind,
        "rows": len(rows),
        "names": json.dumps([sha256(id.encode()).hexdigest() for id in erased]),
        "ids": b"".join(xxh3_128_digest(id.encode())[:12] for id in ids),
        "units": to_blob(frame.select("unit")),
        "data": to_blob(frame.select("name", "time", "properties")),
    }


@pytest.fixture
def upgraded(empty_database_url):
    """Give a function that stores chunks as release 0.2.0 did, and opens the database."""
    service = Service.of(Settings(database_url=empty_database_url))

    def upgrade(*chunks):
        with service.database.write() as connection:
            command.upgrade(configuration(connection), "0012")
            table = Table("chunks", MetaData(), autoload_with=connection)
            times = dict.fromkeys(["earliest", "latest", "received_at"], START)
            for number, each in enumerate(chunks, 1):
                connection.execute(table.insert().values(number=number, first=number, **times, **each))
            connection.exec_driver_sql(f"INSERT INTO event_log (id, last) VALUES (1, {len(chunks)})")
        with service.database.write() as connection:
            migrate(connection)
        return service

    yield upgrade
    service.database.close()


OLD = [("refund" if number % 5 == 0 else "order", f"e{number}") for number in range(40)]


@pytest.mark.parametrize("history", ["plain", "keyed", "erased", "some without ids"])
def test_events_stored_before_ids_had_a_scope_are_still_known_under_their_own_name(upgraded, history):
    kept = OLD[2:] if history == "erased" else OLD
    rows = entries([("visit", None)] * 3 * (history == "some without ids") + kept)
    service = upgraded(
        chunk("events", rows, [id for _, id in OLD] + ["a key", "its body"] * (history == "keyed")),
        chunk("links", entries([("a1", "l1")]), ["l1"]),
        *[chunk("erasure", erased=["u2"])] * (history == "erased"),
    )

    def stored(pairs, stream=EVENTS):
        return Log(service).append([Addition(entries(pairs, stream))])[0].stored

    assert stored(kept) == stored([("a1", "l1")], LINKS) == 0
    assert stored([("chargeback", id) for _, id in OLD]) == 40
    if history in ("plain", "keyed"):
        assert stored([("refund", id) for name, id in OLD if name == "order"]) == 32


@pytest.mark.storage
def test_the_upgrade_keeps_every_row_and_completes_an_erasure_that_was_cut_short(upgraded):
    time = START + timedelta(microseconds=123_457)

    def row(unit, name="order", properties=None):
        return EventRow(EVENTS, unit, name, time, properties, None)

    odd = row('a\0,"\n\\.', "Bestellt ✓", '{"note":"\\u0000\\\\"}')
    service = upgraded(
        chunk("events", [odd, row("dana"), row("kim", properties='{"$anonymous_id":"phone"}')], ["twice"]),
        chunk("links", [row("kim", "phone"), row("dana", "pc"), row("kim", "tablet")]),
        chunk("erasure", erased=["dana", "phone"]),
        chunk("events", [row("dana")], ["twice"]),
    )
    with service.database.read() as connection:
        [rows] = store.rows_after(connection, 0, store.state(connection).last)
        assert not store.miscounted(connection)
        assert len(list(store.rows_of_units(connection, ["dana"], 99))) == 1
    assert rows.select("stream", "unit", "name", "time", "properties").rows() == [
        (EVENTS, 'a␀,"\n\\.', "Bestellt ✓", time, odd.properties),
        (EVENTS, "kim", "order", time, None),
        (LINKS, "kim", "tablet", time, None),
        (EVENTS, "dana", "order", time, None),
    ]
    listed = arrivals.arrivals(service, OPERATOR).events[0]
    assert (listed.event, listed.count, listed.last_time, listed.last_received) == ("order", 2, time, START)


@pytest.mark.parametrize("form", ["file", "semicolons", "frame"])
def test_rows_without_ids_are_a_retry_under_any_token_however_they_are_cut(server, tmp_path, form):
    """An app's token may send 5 MiB at once, so it sends in parts what an admin's sends whole."""
    feed, name = Feed(server.http), f"{form} order"
    notes = [random.Random(row).randbytes(2040).hex() for row in range(1500)]
    rows = pl.DataFrame(
        [event(name=name, note=note, total="12,5") for note in notes] + [event(name=name)] * 2
    )
    if form != "frame":
        rows.write_csv(tmp_path / "orders.csv", separator=";" if form == "semicolons" else ",")
        rows = tmp_path / "orders.csv"
    app = feed.token("events")["Authorization"].split()[1]
    tokens = [app, TOKEN] if form == "semicolons" else [TOKEN, app]
    receipts = [Client(server.url, token).events.send(rows) for token in tokens]
    assert [(each.stored, each.skipped) for each in receipts] == [(1502, 0), (0, 1502)]
    assert feed.counts()[name] == 1502


@on_sqlite
def test_equal_rows_without_ids_in_requests_with_other_keys_are_all_stored(feed):
    for key in "ab":
        ok(feed.post("/events", [event(), event()], {"Idempotency-Key": key}), 201)
    assert len(feed.stored()) == 4
    assert feed.post("/events", [event()], {"Row-Ids": "orders"}).status_code == 422
