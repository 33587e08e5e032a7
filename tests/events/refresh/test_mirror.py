"""What the refresher keeps: it is right after any history, and a restart goes on from it."""

import random
import sqlite3
from contextlib import closing

import polars as pl
import pytest

from alphaledger.events import retention
from alphaledger.events import store as event_store
from alphaledger.events.identities import placeholders, resolved
from alphaledger.events.refresh import following, join
from alphaledger.events.refresh.mirror import Mirror
from alphaledger.events.refresh.sources import Source
from alphaledger.tables.events import EARLIEST, LINKS
from testkit.api import ok
from tests.events.feed import (
    BOUGHT,
    DAY,
    HOUR,
    MINUTE,
    REVENUE,
    START,
    event,
    exposure,
    on_sqlite,
    shop,
    sums,
)


def held(feed, query):
    return feed.refresher._mirror.snapshot().execute(query).fetchall()


@pytest.fixture
def rows_read(monkeypatch):
    heights, real = [], event_store._pages

    def counted(*arguments):
        for page in real(*arguments):
            heights.append(page.height)
            yield page

    monkeypatch.setattr(event_store, "_pages", counted)
    return heights


def test_links_that_come_and_go_resolve_as_they_do_from_scratch(tmp_path):
    draw = random.Random(1)
    pairs = [(f"a{draw.randrange(150)}", f"a{draw.randrange(150)}") for _ in range(170)]
    pairs += [(f"long{n}", f"long{n + 1}") for n in range(45)] + [
        (f"o{n}", f"o{(n + 1) % 5}") for n in range(5)
    ]
    pairs += [(f"a{n}", "0") for n in range(110)]
    draw.shuffle(pairs)
    links = pl.DataFrame(
        [
            (position, LINKS, unit, previous, START + draw.randrange(3) * HOUR, None, START)
            for position, (previous, unit) in enumerate(pairs, 1)
        ],
        event_store.ROWS,
        orient="row",
    )
    mirror = Mirror(tmp_path / "mirror", 2**28)
    mirror.keep([Source(LINKS)])

    def assert_equal(rows):
        rows = rows.rename({"name": "previous"})
        expected = {id: (id, None) for id in [*rows["unit"], *rows["previous"]]}
        expected |= dict.fromkeys(placeholders(rows)["placeholder"], (None, None))
        expected |= {id: (unit, time.replace(tzinfo=None)) for id, unit, time in resolved(rows).rows()}
        query = (
            "SELECT own.id, whom.id, own.linked FROM ids AS own LEFT JOIN ids AS whom ON own.unit = whom.code"
        )
        assert {id: tuple(rest) for id, *rest in mirror.snapshot().execute(query).fetchall()} == expected

    for start, end in (0, 100), (100, 101), (101, 250), (250, 330):
        mirror.follow(links[start:end], end, START)
        assert_equal(links[:end])
    for end in 329, 200:
        mirror.erase(links[end:])
        assert_equal(links[:end])


@on_sqlite
def test_a_restart_reads_only_what_is_new_and_joins_only_the_open_windows(
    feed, clock, rows_read, monkeypatch
):
    feed.register()
    _, events = feed.fill(start=START - 20 * DAY, span=23 * DAY - HOUR)
    feed.refreshed()
    joined, real = set(), join._CohortJoin._of_cohort
    monkeypatch.setattr(join._CohortJoin, "_of_cohort", lambda *a: joined.add(a[1].end) or real(*a))
    join._shared_queries.cache_clear()
    rows_read.clear()
    feed.restart(keeps_files=True)
    feed.expose([exposure("new", time=clock.time)])
    view = feed.unasked()
    assert (view["units"], sum(rows_read), joined) == (2001, 1, {join.NO_END})
    # An order of a closed cohort, which came while no refresher ran.
    first = min(events, key=lambda each: each["time"])
    feed.restart(keeps_files=True)
    feed.events([event(first["unit"], time=first["time"], total=1000)])
    assert sum(sums(feed.unasked(), "revenue")) == sum(sums(view, "revenue")) + 1000


@on_sqlite
def test_a_restored_backup_is_noticed_though_the_log_has_grown_past_the_copy(feed, database_url):
    feed.register()
    feed.expose([exposure("a"), exposure("b", "treatment")])
    feed.refreshed()
    with closing(sqlite3.connect(database_url.removeprefix("sqlite:///"))) as live:
        live.backup(backup := sqlite3.connect(":memory:"))
        feed.events([event("a", total=5)])
        assert sums(feed.refreshed(), "revenue") == [5, 0]
        backup.backup(live)
    feed.events([event("b", total=1), event("b", total=2)])
    assert sums(feed.refreshed(), "revenue") == [0, 3]


@on_sqlite
def test_the_copy_forgets_an_erased_unit_and_a_finalized_experiment(feed):
    feed.register()
    _, events = feed.fill(units=200)
    feed.refreshed()
    unit = events[0]["unit"]
    feed.restart(keeps_files=True)
    ok(feed.http.delete(f"/units/{unit}"))
    assert feed.unasked()["units"] == 199
    ids = [id for (id,) in held(feed, "SELECT id FROM ids")]
    assert (len(ids), unit in ids) == (199, False)
    ok(feed.waited("/experiments/test/finalize", json={"invalid": "A trial"}))
    feed.refresher.round()
    assert (held(feed, "FROM ids"), list(feed.folder.glob("*/1"))) == ([], [])


@on_sqlite
@pytest.mark.parametrize("changed", [{"events_days": 10}])
def test_the_copy_holds_no_id_that_an_erasure_could_not_reach(feed, clock):
    def ids():
        feed.refreshed()
        return {id for (id,) in held(feed, "SELECT id FROM ids")}

    for id in "test", "ended":
        feed.register(id, metrics=[BOUGHT | {"covariate": None}])
        feed.expose([exposure(f"in {id}")], id)
    feed.events([event("expired", time=START - DAY), event("needed", time=START + DAY)])
    assert ids() == {"in test", "in ended", "expired", "needed"}
    feed.events([event("too old for any table", time=START - 400 * DAY)])
    ok(feed.waited("/experiments/ended/finalize", json={"invalid": "A trial"}))
    assert ids() == {"in test", "in ended", "expired", "needed"}
    clock.time += 11 * DAY
    feed.events([event("came late", time=START - 2 * DAY)])
    retention.delete_expired(feed.service)
    assert ids() == {"in test", "needed", "came late"}


@on_sqlite
def test_an_exposure_dated_1970_reads_no_old_events_and_changes_no_result(feed, rows_read):
    feed.events(shop(start=START - 300 * DAY, first=5000)[1])
    for id in "test", "clean":
        feed.register(id, ledger=None)
    feed.expose([exposure("u1", "treatment", EARLIEST), exposure("stray", time=EARLIEST)])
    exposures, events = feed.fill()
    feed.expose(exposures, "clean")
    assert feed.refreshed()["results"] == feed.get(id="clean")["results"]
    assert sum(rows_read) == 2 * len(exposures) + 2 + len(events)


@on_sqlite
def test_a_new_property_is_read_piece_by_piece_and_misses_nothing_that_comes_meanwhile(feed, monkeypatch):
    feed.register(metrics=[BOUGHT])
    exposures, events = feed.fill()
    feed.refreshed()
    monkeypatch.setattr(event_store, "PAGE_ROWS", 250)
    monkeypatch.setattr(following, "PIECE_BYTES", 1)
    real = following.backfill

    def interrupted(*arguments):
        for number, _ in enumerate(real(*arguments)):
            yield
            if arguments[2].event and number == 0:
                feed.events([event("u0", time=exposures[0]["time"] + MINUTE, total=1000)])
                assert list(following.follow(feed.service, arguments[1], last(), arguments[3]))

    def last():
        with feed.service.database.read() as connection:
            return event_store.state(connection).last

    monkeypatch.setattr(following, "backfill", interrupted)
    feed.register("later", metrics=[REVENUE])
    feed.expose(exposures, "later")
    assert sum(sums(feed.refreshed("later"), "revenue")) == sum(each["total"] for each in events) + 1000
    feed.refresher.round()
    assert len(held(feed, "FROM duckdb_tables() WHERE table_name LIKE 'events%'")) == 1


@on_sqlite
def test_a_units_history_is_computed_once(feed, clock, monkeypatch):
    feed.register(metrics=[REVENUE | {"events": REVENUE["events"] | {"window": "7d", "cuped": "91d"}}])
    exposures, _ = feed.fill(units=200)
    feed.events([event(each["unit"], time=START - 60 * DAY, total=1) for each in exposures])
    feed.refreshed()
    sizes, real = [], join.pa.concat_tables
    monkeypatch.setattr(
        join.pa, "concat_tables", lambda parts: sizes.append([*map(len, parts)]) or real(parts)
    )
    feed.expose([exposure("new", time=clock.time)])
    feed.refreshed()
    feed.events([event("new", time=START + 2 * DAY, total=1)])
    feed.refreshed()
    assert sizes == [[200, 0], [200, 1]]


@on_sqlite
def test_an_experiment_whose_only_exposure_is_erased_goes_on_refreshing(feed, clock):
    """Its events are then needed from the design's start, whose UTC prints differently."""
    feed.register()
    feed.expose([exposure("dana", time=clock.time)])
    feed.refreshed()
    ok(feed.http.delete("/units/dana"))
    assert feed.refreshed()["units"] == 0
