"""A replay of many batches runs beside the service."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from sqlalchemy import func, select

from alphaledger.service import reanalysis, retention
from alphaledger.store.database import Database
from alphaledger.store.schema import looks
from tests.faults.load import assert_verified, lengthen, until
from tests.harness.api import NO_IDS, Api, ok, rows, summaries
from tests.harness.server import Server

LONG = 200
BATCH = rows(value=[[0, 1, 2], [0, 1, 2]])


def void(api, number):
    path = f"/experiments/test/batches/{number}/void"
    return ok(api.http.post(path, json={"reason": "Bots"}, headers={"Idempotency-Key": "void"}))


@pytest.fixture
def halted(monkeypatch):
    """The first replay stops in its middle, with part of its new history written, until it is let go."""
    reached, go_on, progress = threading.Event(), threading.Event(), reanalysis._report

    def report(*arguments):
        if not reached.is_set():
            reached.set()
            assert go_on.wait(60)
        progress(*arguments)

    monkeypatch.setattr(reanalysis, "_report", report)
    return reached, go_on


def test_all_writes_go_on_during_a_void_and_it_counts_them(api, database_url, halted):
    api.analyse(BATCH, **NO_IDS)
    lengthen(database_url, "test", LONG)
    with ThreadPoolExecutor() as pool:
        voiding = pool.submit(void, api, 2)
        assert halted[0].wait(60)
        api.win("other")
        api.send(BATCH)
        ok(api.http.patch("/experiments/test", json={"owner": "Dana"}))
        ok(api.http.post("/experiments/test/phases", json={"weights": [1, 2]}))
        api.send(BATCH[1:], phase=2)
        assert [look["look"] for look in api.get("/history")["items"]] == [1, 2, 3]
        halted[1].set()
    view = voiding.result()
    assert (view["units"], view["looks"], view["owner"]) == (6 * LONG + 5, LONG + 1, "Dana")
    assert api.get("/history")["items"][-1]["look"] == LONG + 1
    retention.sweep(api.service)
    with api.service.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(looks)) == LONG + 2


def test_two_voids_at_once_both_count(api, database_url):
    api.analyse(BATCH, **NO_IDS)
    lengthen(database_url, "test", LONG)
    with ThreadPoolExecutor() as pool:
        list(pool.map(void, [api] * 2, [2, 3]))
    assert api.get()["units"] == 6 * (LONG - 2)


def test_an_upload_that_is_completed_during_a_void_counts_whole(api, database_url, halted):
    api.analyse(BATCH, **NO_IDS)
    lengthen(database_url, "test", LONG)
    api.send(BATCH, upload="day", more=True)
    with ThreadPoolExecutor() as pool:
        voiding = pool.submit(void, api, 2)
        assert halted[0].wait(60)
        api.send(BATCH, upload="day")
        halted[1].set()
    assert (voiding.result()["units"], voiding.result()["looks"]) == (6 * (LONG + 1), LONG)


def test_writes_go_on_during_a_randomized_finalize_and_are_in_its_decision(
    api, database_url, halted, monkeypatch
):
    ok(api.http.post("/ledgers", json={"name": "random", "policy": "ur_lond"}))
    api.register("earlier", ledger="random")
    monkeypatch.setattr(secrets.SystemRandom, "random", lambda _: 0.99)  # It raises the level.
    api.analyse(BATCH, ledger="random", **NO_IDS)
    lengthen(database_url, "test", LONG)
    halted[0].set()
    void(api, 1)
    halted[0].clear()
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(api.finalize)
        assert halted[0].wait(60)
        api.register("other", ledger="random")
        api.send(BATCH)
        halted[1].set()
    assert ending.result()["units"] == 6 * LONG


def outdate(url):
    database = Database(url)
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE experiments SET analysis_version = 0")
    database.close()


def workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "spawn_main" in " ".join(child.cmdline())]


def test_an_upgrade_answers_probes_logs_its_progress_and_passes_nothing_from_before(database_url):
    with Server(database_url) as server:
        api = Api(server.http)
        api.analyse(summaries((1000, 0, 1), (1000, 1, 1)), **NO_IDS)
        assert api.gate() == "pass"
        server.stop()
        lengthen(database_url, "test", LONG)
        outdate(database_url)
        for stop in server.stop, lambda: server.process.kill():
            server.launch().wait()
            (worker,) = until(lambda: workers(server))
            worker.suspend()
            try:
                ok(server.http.get("/healthz"))
                assert "analysed again" in api.get("/gate")["reasons"][0]
                assert api.get()["gates"]["treatment"]["verdict"] == api.gate() == "wait"
                assert server.http.post("/experiments/test/gate").status_code == 412
            finally:
                worker.resume()
            stop()
            assert server.process.wait() in (0, -9)
            until(lambda worker=worker: not worker.is_running() or worker.status() == "zombie")
        server.launch().wait()
        until(lambda: "every running experiment is up to date" in server.log)
        assert f'of {LONG} batches of \\"test\\"' in server.log
        assert api.get()["looks"] == LONG
        assert_verified(server)
