"""Results stay right, and refreshing goes on, when something changes under a refresher that is at work."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from alphaledger.db.database import Locked
from alphaledger.events.refresh import job, join, process, rounds
from testkit.load import until
from tests.events.feed import BOUGHT, DAY, Feed, event, exposure, flags, on_sqlite, result, sums

pytestmark = on_sqlite


def during_the_next_join(monkeypatch, action):
    real = join.IncrementalJoin.restatement

    def restatement(*arguments):
        monkeypatch.setattr(join.IncrementalJoin, "restatement", real)
        action()
        return real(*arguments)

    monkeypatch.setattr(join.IncrementalJoin, "restatement", restatement)


@pytest.mark.parametrize("fails", [False, True])
def test_a_refresh_from_before_anothers_is_dropped_though_no_event_has_come(feed, clock, monkeypatch, fails):
    feed.register()
    feed.expose([exposure("a", time=clock.time), exposure("b", "treatment", clock.time)])
    feed.events([event(unit, time=clock.time, total=1) for unit in "ab"])
    other = Feed(feed.http, feed.service, feed.folder.with_name("other"))

    def overtake():
        clock.time += 2 * DAY
        assert result(other.refreshed())["units"] == 1
        assert not fails

    during_the_next_join(monkeypatch, overtake)
    view = feed.unasked()
    assert (result(view)["units"], "The results lack" in flags(view)) == (1, False)


def test_a_refresh_that_a_restore_has_overtaken_is_dropped(feed, database_url, monkeypatch):
    feed.register()
    feed.expose([exposure("a"), exposure("b", "treatment")])
    feed.refreshed()
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"), check_same_thread=False)) as live:
        live.backup(backup := sqlite3.connect(":memory:", check_same_thread=False))
        feed.events([event("a", total=5), event("a", total=6)])
        during_the_next_join(monkeypatch, lambda: backup.backup(live))
        assert sums(feed.unasked(), "revenue") == [0, 0]
    feed.events([event("b", total=1)])
    assert sums(feed.refreshed(), "revenue") == [0, 1]


def test_an_automatic_stop_that_met_a_lock_is_tried_again_at_once(feed, monkeypatch):
    tries = []

    def stop_if_due(_, view):
        tries.append(view)
        if len(tries) == 1:
            raise Locked("test")
        return view

    monkeypatch.setattr(job, "stop_if_due", stop_if_due)
    feed.register()
    feed.expose([exposure()])
    feed.refreshed()
    feed.unasked()
    assert len(tries) == 2


@pytest.mark.parametrize("size", [0, 100])
def test_progress_that_was_cut_short_is_computed_again(feed, size):
    feed.register()
    feed.expose([exposure()])
    before = flags(feed.refreshed())
    feed.restart(keeps_files=True)
    [file] = feed.folder.glob("*/1")
    file.write_bytes(file.read_bytes()[:size])
    assert flags(feed.refreshed()) == before


def test_a_deleted_folder_does_not_come_back_as_a_file(feed):
    shutil.rmtree(feed.folder)
    for step in feed.refresher.round, process._Pace(feed.service, feed.folder).round_if_due:
        with pytest.raises(FileNotFoundError):
            step()
    assert not feed.folder.exists()


def test_two_heavy_designs_do_not_hold_up_one_that_was_slow_once(feed, clock, monkeypatch):
    for id in "heavy", "heavier", "test":
        feed.register(id, metrics=[BOUGHT])
        feed.expose([exposure(time=clock.time)], id)
    feed.unasked()
    release, real = threading.Event(), join.IncrementalJoin.restatement

    def restatement(self, *arguments):
        assert self.setup.design.id == "test" or release.wait(60)
        return real(self, *arguments)

    monkeypatch.setattr(join.IncrementalJoin, "restatement", restatement)
    for each in feed.refresher._jobs.values():
        each.seconds = rounds.SLOW_SECONDS if each.row.id == "test" else 300
        feed.expose([exposure("u2", time=clock.time)], each.row.id)
    try:
        until(lambda: [feed.refresher.round(1)] and feed.get()["units"] == 2, seconds=30)
    finally:
        release.set()
        feed.refresher.round()
