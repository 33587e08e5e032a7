"""Erasure, retention, and the merging of chunks."""

from pathlib import Path

import pytest
from sqlalchemy import func, select

from alphaledger.db.schema import chunks
from alphaledger.events import erasure, upkeep
from alphaledger.events.intake import Intake
from alphaledger.experiments import finalize
from alphaledger.experiments.write.commit import write
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.experiment import Finalization
from alphaledger.server import verification
from testkit.api import ok, refused
from tests.events.feed import DAY, HOUR, REVENUE, START, event, exposure, flags, on_sqlite, sums
from tests.events.test_segment import anonymous, link, send, track, viewed
from tests.events.test_sending import request_of


def count_chunks(feed):
    with feed.service.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(chunks))


def erase(feed, unit):
    return ok(feed.http.delete(f"/units/{unit}"))


def test_erasing_a_user_takes_their_devices_rows_too_out_of_the_log_and_the_results(feed):
    feed.register()
    order = track(user="dana/1", time=START + HOUR, total=20) | {"messageId": "m1"}
    send(feed, anonymous(viewed("phone", "control")), link("dana/1", "phone"), order)
    send(
        feed,
        anonymous(track(user="phone", time=START + HOUR, total=3)),
        link("dana/1", "tablet", START + HOUR),
    )
    send(feed, link("kim", "tablet"), anonymous(viewed("tablet", "control")), track(user="kim", total=1))
    feed.post("/experiments/test/exposures", [exposure("x", variant="dana/1")])
    assert sums(feed.refreshed(), "revenue") == [24, 0]
    assert erase(feed, "dana/1") == {"events": 2, "exposures": 1, "links": 2}
    kept = [row[:2] for kind in ("events", "exposures", "links") for row in feed.stored(kind)]
    assert kept == [("kim", "order"), ("tablet", "control"), ("kim", "tablet")]
    assert (feed.counts(), feed.reasons()) == ({"order": 1}, [])
    send(feed, order)  # A copy that was still on its way.
    for _ in range(2):
        view = feed.refreshed()
        assert (view["units"], sums(view, "revenue")) == (1, [1, 0])
        feed.restart()
    assert erase(feed, "dana/1") == {"events": 0, "exposures": 0, "links": 0}


@on_sqlite
def test_an_erased_id_is_nowhere_in_the_file(feed, database_url):
    # Too random for compression to hide it.
    unit = "q8Zr1xKp0vT7mWc3"
    feed.events([event(unit, id=f"{unit}-1"), event("other")])
    file = Path(database_url.removeprefix("sqlite:///"))
    for is_there in True, False:
        with feed.service.database.read() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        assert (unit.encode() in file.read_bytes()) == is_there
        erase(feed, unit)


def test_rows_that_are_merged_elsewhere_during_an_erasure_are_still_erased(feed, clock, monkeypatch):
    for number in range(10):
        feed.events([event(f"u{number}")])
    clock.time += HOUR
    real = erasure._holders

    def merging_meanwhile(*arguments):
        found = list(real(*arguments))
        upkeep.merge_small_chunks(feed.service)
        return found

    monkeypatch.setattr(erasure, "_holders", merging_meanwhile)
    assert erase(feed, "u3")["events"] == 1
    assert (count_chunks(feed), len(feed.stored())) == (2, 9)


def test_small_chunks_are_merged_with_their_rows_and_ids_even_under_a_refresher(feed, clock):
    feed.register()
    for number in range(20):
        feed.expose([exposure(f"u{number}")])
        feed.events([event(f"u{number}", id=str(number), total=1)])
        if number == 12:
            feed.refreshed()
    before = feed.stored(), feed.stored("exposures"), feed.arrivals()
    upkeep.merge_small_chunks(feed.service)
    assert count_chunks(feed) == 40
    clock.time += HOUR
    upkeep.merge_small_chunks(feed.service)
    assert (count_chunks(feed), feed.stored(), feed.stored("exposures"), feed.arrivals()) == (2, *before)
    assert sums(feed.refreshed(), "revenue") == [20, 0]
    assert Intake(feed.service).take([request_of([event(id="3")])]) == [(0, 1)]


@pytest.mark.parametrize("changed", [{"events_days": 10}])
def test_retention_spares_what_a_running_experiment_needs_until_it_has_ended(feed, clock):
    feed.events([event("ancient", time=START - 9 * DAY)])
    feed.events([event("u1", time=START - 6 * DAY, total=9)])
    feed.register(metrics=[REVENUE | {"covariate": "earlier", "events": REVENUE["events"] | {"cuped": "7d"}}])
    _, events = feed.fill()
    before = feed.refreshed()["results"]
    clock.time += 40 * DAY
    upkeep.delete_expired(feed.service)
    assert feed.counts() == {"order": len(events) + 1}
    feed.restart()
    assert feed.refreshed()["results"][0]["estimate"] == pytest.approx(before[0]["estimate"])
    write(feed.service, OPERATOR, "test", finalize.finalize, Finalization())
    upkeep.delete_expired(feed.service)
    assert (feed.counts(), len(feed.stored("exposures"))) == ({}, 2000)
    clock.time += 11 * DAY
    upkeep.delete_expired(feed.service)
    assert count_chunks(feed) == 0

    feed.register("again")
    refused(feed.post("/experiments/again/exposures", [exposure()]), 422, "retention has deleted")


@on_sqlite
@pytest.mark.parametrize("changed", [{"events_days": 1}])
def test_exposures_that_come_just_as_their_events_are_deleted_block_the_gate(feed, clock, monkeypatch):
    feed.register()
    feed.fill()
    clock.time += 2 * DAY
    feed.fill(first=5000, start=START + 2 * DAY)
    monkeypatch.setattr(upkeep, "_needed_from", lambda _: [])
    upkeep.delete_expired(feed.service)
    assert "retention has deleted events" in flags(feed.refreshed())
    assert feed.gate() == "wait"


@pytest.mark.parametrize("damage", [{"rows": 2}, {"names": "{}"}, {"data": b"junk"}, {"ids": b"x"}])
def test_a_damaged_chunk_is_found(feed, damage):
    feed.events([event()])
    with feed.service.database.write() as connection:
        connection.execute(chunks.update().values(damage))
    assert [found[:17] for found in verification.verify(feed.service).differences] == ["chunk 1 of events"]
    with feed.service.database.write() as connection:
        connection.execute(chunks.delete())


def test_nothing_is_deleted_by_default(feed, clock):
    feed.events([event()])
    clock.time += 3000 * DAY
    upkeep.delete_expired(feed.service)
    assert feed.counts() == {"order": 1}
