"""An erased user is gone from every table, on every feed."""

import json
from urllib.parse import quote

import polars as pl
import pytest
from sqlalchemy import select
from xxhash import xxh3_64_intdigest

from alphaledger.db.schema import metadata
from alphaledger.events import mentions, store
from alphaledger.server.verification import verify
from alphaledger.tables.reduce.rows import from_blob
from testkit.api import Api, ok, rows
from tests.events.feed import HOUR, START, event, exposure, flags, on_sqlite, shop
from tests.events.test_segment import send, track

DANA = "dana-q8zr1x"


def places(feed, id=DANA):
    """The columns that hold the id, or the hash by which samples know it."""
    forms, found = [id.encode(), xxh3_64_intdigest(id.encode()).to_bytes(8, "little")], set()
    with feed.service.database.read() as connection:
        for table in metadata.sorted_tables:
            for row in connection.execute(select(table)).mappings():
                for name, value in row.items():
                    if table.name == "batches" and name in ("units", "data") and value:
                        value = from_blob(value).write_csv()
                    if any(
                        form in (value if isinstance(value, bytes) else str(value).encode()) for form in forms
                    ):
                        found.add(f"{table.name}.{name}")
    return found


def erase(feed, id=DANA):
    return ok(feed.http.delete(f"/units/{id}"))


@pytest.mark.storage
@pytest.mark.parametrize("changed", [{"webhooks_allow_private": True}])
def test_an_id_that_flags_and_webhooks_have_quoted_is_erased_from_them(hooks, feed):
    ok(feed.http.post("/webhooks", json={"url": hooks}), 201)
    for id in "test", "ended":
        feed.register(id)
        exposures, events = shop(200)
        feed.expose([*exposures, exposure(DANA)], id)
    feed.events([each | {"unit": each["unit"].upper()} for each in events])
    feed.events([event(DANA.upper(), total=1), event(DANA, time=START + HOUR, total=5)])
    feed.post("/experiments/test/exposures", [exposure(DANA, variant=DANA)])
    assert DANA in flags(feed.refreshed())
    ok(feed.waited("/experiments/ended/finalize", json={}))
    ended = feed.get(id="ended")
    quoting = {"experiments.view", "experiments.state", "batches.tally", "outbox.body", "refusals.reason"}
    assert places(feed) > quoting | {"events.unit", "traces.sample"}

    answer = erase(feed)
    assert places(feed) == set()
    assert (answer["events"], answer["exposures"]) == (1, 2)
    assert all(place in " ".join(answer["remains"]) for place in ("finalized", "Backups", "warehouse"))
    assert feed.get(id="ended") == json.loads(json.dumps(ended).replace(DANA, "(erased)"))
    assert verify(feed.service).differences == []
    assert feed.refreshed()["units"] == 200


@pytest.mark.storage
def test_rows_of_batches_and_exclusions_lose_the_id_and_no_result_changes(feed):
    api, names = Api(feed.http), {"u3": DANA, "u4": "crawler"}
    ok(api.http.put("/exclusions", json={"units": ["crawler", "staff"]}))
    table = rows(value=[range(30), range(1, 31)]).with_columns(pl.col("unit").replace(names))
    for id in "running", "ended":
        api.register(id, ledger=None, exclude={"unit": ["u9", DANA]} if id == "running" else None)
        api.send(table, id)
    api.finalize("ended")
    before = [api.get(id=id)["results"] for id in ("running", "ended")]
    assert places(feed) >= {"batches.units", "experiments.setup", "traces.sample"}
    assert "company_rules.document" in places(feed, "crawler")

    assert [erase(feed, id)["rows"] for id in (DANA, "crawler", DANA)] == [2, 2, 0]
    assert places(feed) == places(feed, "crawler") == set()
    assert verify(feed.service).differences == []
    # This reduces the stored rows again, and the two units are still left out.
    listed = ok(api.http.get("/exclusions"))["units"]
    ok(api.http.put("/exclusions", json={"units": [*listed, "absent"]}))
    assert [api.get(id=id)["results"] for id in ("running", "ended")] == before


@on_sqlite
def test_a_forced_unit_leaves_the_assignment(feed):
    feed.register(assignment={"force": {DANA: "treatment", "kim": "control"}})
    assert "experiments.setup" in places(feed)
    erase(feed)
    assert places(feed) == set()
    assert feed.get()["assignment"]["force"] == {"kim": "control"}


@on_sqlite
@pytest.mark.parametrize("name", ["userId", "device_id", "user_ids", "customer_email"])
def test_erasing_a_numbered_user_leaves_the_store_with_that_number_in_filters(feed, name):
    where = {"any_of": [{"store_id": ["17"]}, {name: ["17"]}]}
    ok(feed.http.put("/exclusions", json={"where": where}))
    feed.register(assignment={"audience": {"plan_id": 17}}, exclude={"campaign_id": 17})
    erase(feed, "17")
    stores, users = ok(feed.http.get("/exclusions"))["where"]["any_of"]
    assert (stores["store_id"], users[name][0][:7]) == (["17"], "erased-")
    view = feed.get()
    assert (view["assignment"]["audience"], view["exclude"]) == ({"plan_id": ["17"]}, {"campaign_id": ["17"]})


@on_sqlite
def test_a_short_id_opens_only_the_experiments_that_name_it(feed, monkeypatch):
    api, opened, without = Api(feed.http), [], mentions._without
    api.register("long-number", metrics=[{"name": "value", "cap": 1947.947}])
    for id, units in ("number", [3, 947]), ("text", ["947", "a (b)+"]):
        api.register(id, exclude={"unit": units})
    monkeypatch.setattr(
        mentions,
        "_without",
        lambda snapshot, *more: opened.append(snapshot.view.id) or without(snapshot, *more),
    )
    erase(feed, 947)
    assert sorted(opened) == ["number", "text"]
    erase(feed, "a (b)+")
    left = [*api.get(id="number")["exclude"]["unit"][1:], *api.get(id="text")["exclude"]["unit"]]
    assert [str(each)[:7] for each in left] == ["erased-"] * 3


def test_an_id_with_a_slash_and_a_line_break_can_be_erased(feed):
    feed.events([event(id := "a/b\nc")])
    assert erase(feed, quote(id, safe=""))["events"] == 1


@on_sqlite
def test_a_user_who_returns_is_linked_again_and_readers_learn_no_id(feed):
    for erasures in 1, 2:
        send(feed, track(user=DANA) | {"anonymousId": "phone"})
        assert erase(feed)["links"] == 1
        with feed.service.database.read() as connection:
            notices = store.erased_after(connection, 0, store.state(connection).last)
        assert notices["name"].to_list() == ["order", ""] * erasures
    assert places(feed) == places(feed, "phone") == set()
    entries = ok(feed.http.get("/audit", params={"subject": "units"}))["items"]
    assert [entry["after"]["events"] for entry in entries] == [1, 1]
