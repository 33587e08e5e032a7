"""Which rows are copies of stored ones."""

import polars as pl
import pytest
from alembic import command
from sqlalchemy import text

from alphaledger.client import Client
from alphaledger.db.database import Database
from alphaledger.db.migrate import configuration, migrate
from alphaledger.events import chunks, ids
from alphaledger.events.log import _hashed_ids
from alphaledger.events.packing import erasure_mark, new_head, pack
from alphaledger.tables.events import EVENTS, LINKS, EventRow, as_frame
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
    return as_frame([EventRow(stream, "u1", name, START, None, id) for name, id in pairs])


OLD = [("refund" if number % 5 == 0 else "order", f"e{number}") for number in range(40)]


@pytest.mark.parametrize("history", ["plain", "keyed", "erased", "some without ids"])
def test_events_stored_before_ids_had_a_scope_are_still_known_under_their_own_name(
    empty_database_url, history
):
    hashes = ids.hashed([id for _, id in OLD] + ["a key", "its body"] * (history == "keyed"))
    kept = OLD[2:] if history == "erased" else OLD
    rows = entries([("visit", None)] * 3 * (history == "some without ids") + kept)
    database = Database(empty_database_url)
    with database.write() as connection:
        command.upgrade(configuration(connection), "0012")
        links = pack(new_head(2, LINKS, START), entries([("a1", "l1")]), ids.hashed(["l1"]).tobytes())
        marks = [erasure_mark(3, ["u2"], START)] * (history == "erased")
        chunks.add(connection, [pack(new_head(1, EVENTS, START), rows, hashes.tobytes()), links, *marks])
    with database.write() as connection:
        migrate(connection)
        seen = ids.SeenIds(1000)
        seen.add(ids.unpacked(connection.scalars(text("SELECT ids FROM chunks"))), 3)
    database.close()

    def are_new(pairs, stream=EVENTS):
        return seen.are_new(_hashed_ids(entries(pairs, stream)))

    assert not are_new(kept).any()
    assert not are_new([("a1", "l1")], LINKS).any()
    assert are_new([("chargeback", id) for _, id in OLD]).all()
    if history in ("plain", "keyed"):
        assert are_new([("refund", id) for name, id in OLD if name == "order"]).all()
        assert not seen.are_new(hashes[-2:]).any()


@pytest.mark.parametrize("form", ["file", "semicolons", "frame"])
def test_rows_without_ids_are_a_retry_under_any_token_however_they_are_cut(server, tmp_path, form):
    """An app's token may send 5 MiB at once, so it sends in parts what an admin's sends whole."""
    feed, name = Feed(server.http), f"{form} order"
    notes = [ids.hashed(f"{row}-{part}" for part in range(170)).tobytes().hex() for row in range(1500)]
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
