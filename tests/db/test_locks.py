"""Somebody holds a lock, and more writers wait for it than there are threads, connections or turns."""

import gzip
import sqlite3
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import polars as pl
import psycopg
import pytest

from alphaledger.db.database import Database
from testkit.api import Api, design, ok, refused
from testkit.load import assert_verified, batch, until
from testkit.server import Server
from tests.db.release import opened

WAITERS = 45
# With these, a waiter that held anything would leave the others nothing.
SCARCE = {"database_connections": 4, "concurrent_bodies": 1}


@pytest.fixture(scope="module")
def server(postgres):
    with Server(postgres.new_database(), database_timeout_seconds=100, **SCARCE) as running:
        ok(running.http.post("/ledgers", json={"name": "other"}))
        Api(running.http).win("winner", ledger="other")
        yield running
        assert_verified(running)


def packed(api, number, id):
    body = gzip.compress(batch(number).write_csv().encode())
    return api.response(body, id, headers={"Content-Encoding": "gzip"})


WRITES = {
    "batch": lambda api, number, id: api.response(batch(number), id),
    "packed": packed,
    "patch": lambda api, number, id: api.http.patch(f"/experiments/{id}", json={"owner": f"{number}"}),
    "void": lambda api, _, id: api.http.post(f"/experiments/{id}/batches/1/void", json={"reason": "Bots"}),
    "finalize": lambda api, _, id: api.http.post(f"/experiments/{id}/finalize"),
    "register": lambda api, number, id: api.http.post("/experiments", json=design(f"{id}-{number}")),
}


def assert_unnoticed(api, id):
    """These end while the lock is held, since it is freed only afterwards."""
    api.register(id, ledger="other")
    for number in range(1, 4):
        ok(api.response(batch(number), id), 201)
        ok(packed(api, 10 + number, id), 201)
        ok(api.http.get("/readyz"))
        assert api.gate("winner") == "pass"
    api.finalize(id)


@pytest.mark.parametrize(
    ("table", "write"),
    [("experiments", write) for write in WRITES if write != "register"]
    + [("ledgers", "register"), ("ledgers", "finalize")],
)
def test_others_do_not_notice_and_the_waiters_get_their_turn(server, table, write):
    api, id = Api(server.http), f"{table}-{write}"
    api.analyse(batch(0), id)
    row = f"id = '{id}'" if table == "experiments" else "name = 'default'"
    with ThreadPoolExecutor(WAITERS) as pool, psycopg.connect(server.database_url) as holder:
        holder.execute(f"SELECT 1 FROM {table} WHERE {row} FOR UPDATE")
        waiting = [pool.submit(WRITES[write], api, number, id) for number in range(1, WAITERS + 1)]
        until(lambda: holder.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
        assert_unnoticed(api, f"beside-{id}")
        assert not any(each.done() for each in waiting)
    for each in waiting:
        ok(each.result())


def test_large_bodies_that_wait_have_room_of_their_own_and_no_more(postgres):
    with Server(postgres.new_database(), max_buffered_bytes=2**20) as server:
        api = Api(server.http)
        api.register()
        api.register("other")
        large = [pl.concat(map(batch, range(first, first + 8))) for first in (0, 8)]
        with ThreadPoolExecutor() as pool, psycopg.connect(server.database_url) as holder:
            holder.execute("SELECT 1 FROM experiments WHERE id = 'test' FOR UPDATE")
            sent = [pool.submit(api.response, body) for body in large]
            (left,), (waiting,) = wait(sent, return_when=FIRST_COMPLETED)
            refused(left.result(), 503, "busy with other batches")
            api.send(pl.concat([*large, batch(16)]), "other")
        ok(waiting.result(), 201)


def test_small_bodies_that_wait_count_against_the_memory_too(postgres):
    small = [batch(number).write_csv() for number in range(3)]
    with Server(postgres.new_database(), max_buffered_bytes=5 * len(small[-1])) as server:
        api = Api(server.http)
        api.register()
        api.register("other")
        with ThreadPoolExecutor() as pool, psycopg.connect(server.database_url) as holder:
            holder.execute("SELECT 1 FROM experiments WHERE id = 'test' FOR UPDATE")
            sent = [pool.submit(api.response, body) for body in small]
            (left,), waiting = wait(sent, 20, return_when=FIRST_COMPLETED)
            refused(left.result(), 503, "busy with other batches")
            api.send(batch(0).head(10), "other")
            api.send(pl.concat(map(batch, range(1, 12))), "other")
        assert [each.result().status_code for each in waiting] == [201, 201]
        api.send(batch(3))


def test_a_finalize_that_waits_for_its_experiment_leaves_the_ledger_free(server):
    api = Api(server.http)
    api.register("stuck", ledger="other")
    with ThreadPoolExecutor() as pool, psycopg.connect(server.database_url) as holder:
        holder.execute("SELECT 1 FROM experiments WHERE id = 'stuck' FOR UPDATE")
        ending = pool.submit(api.finalize, "stuck")
        for _ in range(20):
            until(lambda: holder.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
            holder.execute("SELECT 1 FROM ledgers WHERE name = 'other' FOR UPDATE NOWAIT")
    assert ending.result()["status"] == "finalized"


def test_many_finalizes_that_wait_for_one_ledger_hold_up_no_data(postgres):
    with Server(postgres.new_database(), database_timeout_seconds=100) as server:
        api, ids = Api(server.http), [f"ending-{number}" for number in range(20)]
        for id in "test", *ids:
            api.register(id)
        with ThreadPoolExecutor(len(ids)) as pool, psycopg.connect(server.database_url) as holder:
            holder.execute("SELECT 1 FROM ledgers FOR NO KEY UPDATE")
            endings = [pool.submit(api.finalize, id) for id in ids]
            until(lambda: holder.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0] > 5)
            for number in range(3):
                ok(api.response(batch(number)), 201)
                ok(packed(api, 10 + number, "test"), 201)
            assert not any(each.done() for each in endings)
        assert {each.result()["status"] for each in endings} == {"finalized"}


def test_a_read_that_gives_up_on_a_locked_table_leaves_no_waiter_behind(postgres):
    with Server(postgres.new_database(), database_timeout_seconds=1) as server:
        with psycopg.connect(server.database_url) as holder:
            holder.execute("LOCK ledgers")
            refused(server.http.get("/ledgers"), 503)
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'ledgers'::regclass"
            until(lambda: not holder.execute(waiting).fetchone()[0], 10)
        ok(server.http.get("/ledgers"))


@contextmanager
def locked_file(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        yield


def test_writers_on_a_locked_sqlite_file_wait_side_by_side_and_reads_go_on(tmp_path):
    with Server(f"sqlite:///{tmp_path}/a.db", database_timeout_seconds=3, **SCARCE) as server:
        api = Api(server.http)
        api.win("winner")
        api.analyse(batch(0))
        server.http.timeout = 20  # One after another, they would take 3 seconds each.
        with locked_file(tmp_path / "a.db"), ThreadPoolExecutor(48) as pool:
            waiting = [pool.submit(write, api, n, "test") for n in range(1, 9) for write in WRITES.values()]
            while wait(waiting, 0.05).not_done:
                assert api.gate("winner") == "pass"
        for each in waiting:
            refused(each.result(), 503, "busy")
        assert api.send(batch(1))["units"] == 4000


def test_lock_files_exclude_one_another_and_none_is_left(tmp_path):
    (counter := tmp_path / "counter").write_text("0")

    def count(_):
        with closing(Database(f"sqlite:///{tmp_path}/a.db")) as database:
            for _ in range(50):
                with database.transaction():
                    database.lock("the counter")
                    assert list(tmp_path.glob("a.db-locks/*"))
                    counter.write_text(str(int(counter.read_text()) + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, range(6)))
    assert counter.read_text() == "300"
    with opened(f"sqlite:///{tmp_path}/a.db") as api:
        refused(api.http.patch("/experiments/absent", json={"owner": "Dana"}), 404)
        api.register()
    assert not list(tmp_path.glob("a.db-locks/*"))
