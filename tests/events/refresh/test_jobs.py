"""Each experiment's refresh is a job: who runs it, when, and what a slow one does to the others."""

import os
import tempfile
import threading
import time

import pytest

from alphaledger.errors import Unavailable
from alphaledger.events.refresh import job, join, rounds, store, supervision
from alphaledger.settings import Settings
from testkit.load import until
from tests.events.feed import BOUGHT, DAY, MINUTE, Feed, exposure, flags, on_sqlite


@pytest.fixture
def joined(monkeypatch):
    """The experiments that have been joined, in order."""
    ids, real = [], join.IncrementalJoin.restatement
    monkeypatch.setattr(
        join.IncrementalJoin, "restatement", lambda *a: ids.append(a[0].setup.design.id) or real(*a)
    )
    return ids


def lags(feed):
    with feed.service.database.read() as connection:
        return {lag.experiment: (lag.seconds, lag.failed) for lag in store.lags(connection)}


def start(feed, clock, ids):
    for id in ids:
        feed.register(id, metrics=[BOUGHT])
        feed.expose([exposure(time=clock.time)], id)


@on_sqlite
def test_replicas_share_the_experiments_and_a_hung_one_loses_its_share(feed, clock, joined, monkeypatch):
    monkeypatch.setattr(rounds, "RENEW_SECONDS", 0)
    other, ids = Feed(feed.http, feed.service, feed.folder.with_name("other")), list("abcd")
    for each, name in (feed, "first"), (other, "second"):  # The names settle who gets which.
        each.refresher._mirror.state.name = name
        each.refresher.round()
    start(feed, clock, ids)
    feed.refresher.round()
    assert 0 < len(joined) < len(ids)
    other.refresher.round()
    assert sorted(joined) == ids
    clock.time += 2 * rounds.LEASE
    for id in ids:
        feed.expose([exposure("u2", time=clock.time)], id)
    other.refresher.round()
    assert [feed.get(id=id)["units"] for id in ids] == [2] * len(ids)


@on_sqlite
def test_an_idle_experiment_is_only_confirmed_until_its_pause_is_over(feed, clock, joined):
    start(feed, clock, ["test"])
    for _ in range(6):
        feed.unasked()
        assert (joined, lags(feed)) == (["test"], {"test": (0, False)})
        clock.time += job.PAUSE_SHARE * DAY / 6
    feed.unasked()
    assert joined == ["test"] * 2


@on_sqlite
def test_a_slow_design_delays_only_itself_and_says_so(feed, clock, monkeypatch, caplog):
    release, real = threading.Event(), join.IncrementalJoin.restatement

    def restatement(self, *arguments):
        assert self.setup.design.id == "test" or release.wait(60)
        return real(self, *arguments)

    def is_refreshed():
        feed.refresher.round(1)
        return feed.get()["units"] == 2

    monkeypatch.setattr(join.IncrementalJoin, "restatement", restatement)
    monkeypatch.setattr(rounds, "AT_ONCE", 1)
    monkeypatch.setattr(rounds, "SLOW_SECONDS", 0.1)
    monkeypatch.setattr(feed.service.settings, "refresh_lag_seconds", 0.2)
    start(feed, clock, ["heavy", "test"])
    try:
        until(lambda: feed.refresher.round(1) or feed.get()["units"])
        clock.time += MINUTE
        feed.expose([exposure("u2", time=clock.time)])
        until(is_refreshed)
        assert (job.TOO_SLOW in flags(feed.get(id="heavy")), flags(feed.get())) == (True, "")
        assert lags(feed) == {"heavy": (60, True), "test": (0, False)}
        assert caplog.messages.count('"heavy" takes too long to refresh, so its gate waits') == 1
    finally:
        release.set()
    feed.refresher.round()
    assert flags(feed.unasked("heavy")) == ""


@on_sqlite
def test_folders_that_nobody_keeps_current_are_deleted(api, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    own = supervision.folder_of(api.service.settings)
    old, recent = (tmp_path / f"{supervision.PREFIX}{name}" for name in ("old", "recent"))
    for folder in old, recent:
        folder.mkdir()
    os.utime(old, (0, time.time() - 2 * supervision.ABANDONED_SECONDS))
    supervision.Supervisor(api.service).check()
    assert [each.exists() for each in (own, old, recent)] == [False, False, True]


@on_sqlite
def test_a_folder_that_others_can_write_to_or_that_is_missing_is_refused(api, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    supervision.folder_of(api.service.settings, 1).chmod(0o777)
    with pytest.raises(Unavailable, match="not this user's alone"):
        supervision.folder_of(api.service.settings, 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(Unavailable, match="without a writable temporary folder"):
        supervision.folder_of(api.service.settings)


def test_the_name_of_the_folder_does_not_depend_on_the_password(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    urls = [f"postgresql://user:{rest}" for rest in ("one@host/a", "other@host/a", "one@host/b")]
    first, same, another = (supervision.folder_of(Settings(database_url=url)) for url in urls)
    assert first == same != another


@pytest.mark.slow
@on_sqlite
def test_a_refresher_that_takes_too_much_memory_is_replaced(feed, clock, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(supervision, "OTHER_BYTES", 0)
    monkeypatch.setattr(feed.service.settings, "refresher_memory_bytes", 2**20)
    monkeypatch.setattr(feed.service.settings, "refresh_events", True)
    start(feed, clock, ["test"])
    supervisor = supervision.Supervisor(feed.service)
    try:
        until(lambda: supervisor.check() or "has taken too much memory" in caplog.text)
    finally:
        supervisor.stop()
