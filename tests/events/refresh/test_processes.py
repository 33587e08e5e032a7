"""Real servers with their refreshers: killed, replicated and moved, and used from the client and the CLI."""

import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx
import pandas as pd
import polars as pl
import psutil
import psycopg
import pytest

from alphaledger import Client
from alphaledger.client import events as client_events
from alphaledger.errors import Invalid
from alphaledger.events.refresh.supervision import folder_of
from alphaledger.settings import Settings
from testkit.load import assert_verified, command, until
from testkit.server import Server
from tests.events.feed import BOUGHT, DAY, REVENUE, Feed, event, exposure, flags, shop, sums

THEN = datetime.now(UTC) - 4 * DAY


def refreshers(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    return [child for child in children if is_refresher(child)]


def is_refresher(process):
    with suppress(psutil.Error):
        return "refresher" in process.cmdline()


@contextmanager
def traffic(*servers):
    """Each order is worth 1, and is sent to one server after another until it is acknowledged."""
    numbers, acknowledged, stopping = itertools.count(), [], threading.Event()

    def send():
        while not stopping.is_set():
            order = [event("u0", time=THEN.isoformat(), id=f"o{next(numbers)}", total=1)]
            for server in itertools.cycle(servers):
                with suppress(httpx.TransportError):
                    if server.http.post("/events", json=order).is_success:
                        break
                stopping.wait(0.05)
            acknowledged.append(order)
            stopping.wait(0.01)

    def advance():
        goal = len(acknowledged) + 40
        until(lambda: len(acknowledged) >= goal)

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send) for _ in range(4)]
        try:
            yield acknowledged, advance
        finally:
            stopping.set()
    for sender in senders:
        sender.result()


def start(server):
    feed = Feed(server.http)
    feed.register()
    feed.expose([exposure("u0", time=THEN), exposure("u1", "treatment", THEN)])
    return feed


@pytest.mark.slow
def test_every_acknowledged_event_counts_once_after_kill_9(database_url):
    with Server(database_url) as server:
        assert refreshers(server) == []
        feed = start(server)
        with traffic(server) as (acknowledged, advance):
            until(lambda: feed.get()["looks"])
            [orphan] = refreshers(server)
            advance()
            server.process.kill()
            server.process.wait()
            server.launch().wait()
            advance()
        assert not is_refresher(orphan)
        assert feed.counts() == {"order": len(acknowledged)}
        assert sums(feed.refreshed(), "revenue") == [len(acknowledged), 0]
        assert_verified(server)
        [last] = refreshers(server)
    assert not is_refresher(last)


@pytest.mark.slow
def test_a_replica_that_dies_in_mid_refresh_is_replaced(postgres):
    url, lag = postgres.new_database(), {"refresh_lag_seconds": 4}
    with Server(url, **lag) as one, Server(url, **lag) as other, psycopg.connect(url) as blocker:
        start(one).refreshed()
        [dying], [survivor] = (
            [s for s in (one, other) if bool(refreshers(s)) == busy] for busy in (True, False)
        )
        feed = Feed(survivor.http)
        # The refresher then stops inside its transaction, with its batch written and its look not.
        blocker.execute("LOCK TABLE looks IN EXCLUSIVE MODE")
        with traffic(one, other) as (acknowledged, advance):
            until(
                lambda: blocker.execute(
                    "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'looks'::regclass"
                ).fetchone()
            )
            for process in *refreshers(dying), dying.process:
                process.kill()
            blocker.rollback()
            advance()
        assert sums(feed.refreshed(), "revenue") == [len(acknowledged), 0]
        assert_verified(survivor)


@pytest.mark.slow
def test_a_hung_refresher_holds_the_gate_and_is_replaced_by_one_without_the_admin_token(tmp_path):
    with Server(f"sqlite:///{tmp_path}/alphaledger.db", refresh_lag_seconds=4) as server:
        feed = start(server)
        feed.refreshed()
        [hung] = refreshers(server)
        hung.suspend()
        feed.events([event("u0", time=THEN, total=1)])
        until(lambda: "fallen behind" in feed.get("/gate")["reasons"][0])
        until(lambda: sums(feed.get(), "revenue") == [1, 0], seconds=120)
        [new] = refreshers(server)
        assert (new != hung, "has stopped working" in server.log) == (True, True)
        assert server.token not in new.environ().values()


@pytest.mark.slow
def test_a_refresher_whose_folder_is_deleted_starts_afresh_in_a_private_one(tmp_path):
    with Server(f"sqlite:///{tmp_path}/alphaledger.db") as server:
        feed = start(server)
        feed.refreshed()
        shutil.rmtree(folder := folder_of(Settings(database_url=server.database_url)), ignore_errors=True)
        feed.events([event("u0", time=THEN, total=1)])
        assert sums(feed.refreshed(), "revenue") == [1, 0]
        assert (folder.stat().st_mode & 0o077, len(list(folder.glob("*/mirror.duckdb")))) == (0, 1)


@pytest.mark.slow
def test_results_follow_by_themselves_outlive_their_refresher_and_move_to_postgres(tmp_path, postgres):
    file, target = tmp_path / "alphaledger.db", postgres.new_database()
    exposures, events = shop(start=THEN)
    with Server(f"sqlite:///{file}") as server:
        feed = Feed(server.http)
        feed.register()
        feed.events(events[:-2])
        feed.expose(exposures)
        until(lambda: feed.get()["looks"] and sum(sums(feed.get())) == len(events) - 2)
        feed.refreshed()  # The rows are days old, so nothing passes until their load is said to be complete.
        assert feed.gate() == "pass"
        refreshers(server)[0].kill()
        feed.events(events[-2:-1])
        until(lambda: sum(sums(feed.get())) == len(events) - 1)
    moved = command(server, "move", str(file), DATABASE_URL=target)
    assert moved.returncode == 0, moved.stderr
    with Server(target) as server:
        feed = Feed(server.http)
        assert feed.events(events) == {"stored": 1, "skipped": len(events) - 1}
        decided = feed.finalize()
        assert (decided["decision"], sum(sums(decided)), flags(decided)) == ("win", len(events), "")
        assert_verified(server)


def named(metric, event):
    return metric | {"events": metric["events"] | {"event": event}}


def test_the_command_line_goes_from_files_to_a_gate(server, tmp_path):
    exposures, events = shop(start=THEN, first=100_000)
    Feed(server.http).register("by-command", metrics=[named(BOUGHT, "typed order")])
    pl.DataFrame(exposures).write_parquet(tmp_path / "exposures.parquet")
    pl.DataFrame(events).with_columns(event=pl.lit("typed order")).drop("id").write_csv(
        tmp_path / "events.csv"
    )

    def run(*arguments):
        done = command(server, "events", *map(str, arguments))
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("send", tmp_path / "events.csv") == f"Stored {len(events)} rows.\n"
    assert f"Skipped {len(events)}" in run("send", tmp_path / "events.csv")
    assert run("expose", "by-command", tmp_path / "exposures.parquet") == "Stored 2,000 rows.\n"
    assert run("erase", events[0]["unit"]).startswith(
        "Erased 1 events, 1 exposures and 0 links. What remains"
    )
    assert json.loads(run("refresh", "by-command", "--json"))["gates"]["treatment"]["verdict"] == "pass"
    assert any(
        line.split()[:3] == ["typed", "order", str(len(events) - 1)] for line in run("list").splitlines()
    )


def test_the_client_sends_any_table_in_as_many_parts_as_it_takes(server, tmp_path, monkeypatch):
    Feed(server.http).register("by-client", metrics=[named(REVENUE, "client order")])
    rows = [event(f"c{number}", "client order", THEN, total=2.0, note="x" * 2000) for number in range(3000)]
    with Client(server.url, server.token) as client:
        with Client(server.url, client.create_token("app", "events").token) as app:
            assert app.events.send(pd.DataFrame(rows)).stored == 3000
            assert (
                app.events.expose("by-client", [exposure("c1", time=THEN), exposure("..", time=THEN)]).stored
                == 2
            )
        assert client.events.erase("..").exposures == 1
        assert client.events.refresh("by-client").results[0].control_mean == 2

        monkeypatch.setattr(client_events, "WHOLE_BYTES", 0)
        monkeypatch.setattr(client_events, "PART_ROWS", 2)
        file, table = (
            tmp_path / "large.csv",
            pl.DataFrame(rows[:5]).with_columns(time=pl.lit(THEN.isoformat())),
        )
        table.with_columns(
            time=pl.Series([THEN.isoformat()] * 4 + [(THEN + 30 * DAY).isoformat()])
        ).write_csv(file)
        with pytest.raises(Invalid, match=r'row 5, column "time".*the first 4 rows were stored'):
            client.events.send(file)
        table.write_csv(file)
        assert client.events.send(file).model_dump() == {"stored": 1, "skipped": 4}
