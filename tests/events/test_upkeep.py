"""Erasure and retention."""

from pathlib import Path

import pytest
from sqlalchemy import func, select

from alphaledger.db.schema import event_names, events
from alphaledger.events import retention
from alphaledger.experiments import finalize
from alphaledger.experiments.write.commit import write
from alphaledger.people.access import OPERATOR
from alphaledger.schemas.experiment import Finalization
from alphaledger.server import verification
from testkit.api import ok, refused
from tests.events.feed import DAY, HOUR, REVENUE, START, event, exposure, flags, on_sqlite, sums
from tests.events.test_segment import anonymous, link, send, track, viewed


def count_rows(feed):
    with feed.service.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(events))


def erase(feed, unit):
    answer = ok(feed.http.delete(f"/units/{unit}"))
    return {kind: answer[kind] for kind in ("events", "exposures", "links")}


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


@pytest.mark.parametrize("changed", [{"events_days": 10}])
def test_retention_spares_what_a_running_experiment_needs_until_it_has_ended(feed, clock):
    feed.events([event("ancient", time=START - 9 * DAY)])
    feed.events([event("u1", time=START - 6 * DAY, total=9)])
    feed.register(metrics=[REVENUE | {"covariate": "earlier", "events": REVENUE["events"] | {"cuped": "7d"}}])
    _, orders = feed.fill()
    before = feed.refreshed()["results"]
    clock.time += 40 * DAY
    retention.delete_expired(feed.service)
    assert feed.counts() == {"order": len(orders) + 1}
    feed.restart()
    assert feed.refreshed()["results"][0]["estimate"] == pytest.approx(before[0]["estimate"])
    write(feed.service, OPERATOR, "test", finalize.finalize, Finalization())
    retention.delete_expired(feed.service)
    assert (feed.counts(), len(feed.stored("exposures"))) == ({}, 2000)
    clock.time += 11 * DAY
    retention.delete_expired(feed.service)
    assert count_rows(feed) == 0

    feed.register("again")
    refused(feed.post("/experiments/again/exposures", [exposure()]), 422, "retention has deleted")


@on_sqlite
@pytest.mark.parametrize("changed", [{"events_days": 1}])
def test_exposures_that_come_just_as_their_events_are_deleted_block_the_gate(feed, clock, monkeypatch):
    feed.register()
    feed.fill()
    clock.time += 2 * DAY
    feed.fill(first=5000, start=START + 2 * DAY)
    monkeypatch.setattr(retention, "_needed_from", lambda _: [])
    retention.delete_expired(feed.service)
    assert "retention has deleted events" in flags(feed.refreshed())
    assert feed.gate() == "wait"


def test_a_count_that_differs_from_its_rows_is_found(feed):
    feed.events([event()])
    for rows, differences in (2, 1), (1, 0):
        with feed.service.database.write() as connection:
            connection.execute(event_names.update().values(rows=rows))
        assert len(verification.verify(feed.service).differences) == differences


def test_nothing_is_deleted_by_default(feed, clock):
    feed.events([event()])
    clock.time += 3000 * DAY
    retention.delete_expired(feed.service)
    assert feed.counts() == {"order": 1}
