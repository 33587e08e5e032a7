"""Postgres restarts, freezes, or turns into a standby under a running server."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import psycopg
import pytest

from testkit.api import Api, ok, refused
from testkit.load import Load, assert_counted_once, assert_verified, batch, until
from testkit.postgres import Postgres, binaries
from testkit.server import Server

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not binaries(), reason="Postgres is not installed")]


@pytest.fixture(scope="module")
def cluster():
    """Its own, since other tests share theirs."""
    with Postgres() as running:
        yield running


@pytest.fixture(scope="module")
def server(cluster):
    url = cluster.url() + "?connect_timeout=2"
    with Server(url, database_timeout_seconds=2) as running:
        Api(running.http).win("winner")
        yield running


def assert_away(server):
    """No verdict, although the gate would pass; and the process itself is alive."""
    calls = [("GET", "/readyz"), ("GET", "/experiments/winner"), ("GET", "/metrics")]
    calls += [(method, "/experiments/winner/gate") for method in ("GET", "POST")] * 10
    calls += [("POST", "/experiments/winner/finalize")]
    with ThreadPoolExecutor(len(calls)) as pool:
        responses = pool.map(lambda call: server.http.request(*call, timeout=20), calls)
        ok(server.http.get("/healthz", timeout=1.9))
        for response in responses:
            refused(response, 503, "database")
            assert response.headers["Retry-After"]


def passes(server):
    return server.http.post("/experiments/winner/gate").status_code == 200


@contextmanager
def frozen(cluster):
    """Its sockets stay open and the kernel still accepts connections, but nothing answers."""
    postmaster = psutil.Process(int((cluster.folder / "data/postmaster.pid").read_text().split()[0]))
    postmaster.suspend()
    processes = [postmaster, *postmaster.children()]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def test_outages_under_load_lose_and_repeat_nothing(cluster, server):
    Api(server.http).register()
    with Load(server) as load:
        for mode in "fast", "immediate":
            load.advance()
            cluster.stop(mode)
            assert_away(server)
            cluster.start()
        load.advance()
        with frozen(cluster):
            assert_away(server)
        load.advance()
    assert load.refusals
    assert not load.cut_off
    assert passes(server)
    assert_counted_once(server, load.acknowledged)
    assert_verified(server)
    assert "the database is not available" in server.log


def test_connections_that_went_stale_while_idle_cost_no_request(cluster, server):
    others = "FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    with ThreadPoolExecutor(8) as pool, psycopg.connect(cluster.url(), autocommit=True) as connection:
        # Several times, since the server's own look at its outbox may get there first.
        for _ in range(4):
            assert all(pool.map(passes, [server] * 24))
            ended = connection.execute(f"SELECT pid, pg_terminate_backend(pid) {others}").fetchall()
            until(lambda ended=ended: not any(psutil.pid_exists(pid) for pid, _ in ended))
        assert passes(server)


def test_a_lock_that_is_never_freed_is_503_and_leaves_no_waiter_behind(cluster, server):
    api = Api(server.http)
    api.register("locked")
    with psycopg.connect(cluster.url()) as holder:
        holder.execute("SELECT 1 FROM experiments WHERE id = 'locked' FOR UPDATE")
        refused(api.response(batch(0), "locked", key="0"), 503)
        until(lambda: not waiting(holder), 1)
        assert passes(server)
    ok(api.response(batch(0), "locked", key="0"), 201)


def waiting(connection):
    return connection.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]


def test_a_batch_cut_off_between_its_statements_leaves_nothing(cluster, server):
    api = Api(server.http)
    api.register("cut")
    with ThreadPoolExecutor() as pool, psycopg.connect(cluster.url()) as holder:
        holder.execute("LOCK looks")  # The batch's own row is written before its look.
        sending = pool.submit(api.response, batch(0), "cut", key="0")
        until(
            lambda: holder.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE NOT granted"
            ).fetchone()
        )
        refused(sending.result(), 503)
    assert (api.get(id="cut")["units"], api.get("/batches", "cut")["items"]) == (0, [])
    ok(api.response(batch(0), "cut", key="0"), 201)


def test_writes_to_a_read_only_server_are_503_until_it_takes_them_again(cluster, server):
    api = Api(server.http)
    api.register("standby")
    signal = cluster.folder / "data/standby.signal"
    cluster.stop()
    signal.touch()
    cluster.start()
    try:
        until(lambda: passes(server))
        refused(api.response(batch(0), "standby", key="0"), 503)
    finally:
        with psycopg.connect(cluster.url(), autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")
    ok(api.response(batch(0), "standby", key="0"), 201)
