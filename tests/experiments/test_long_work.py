"""A replay of many batches holds its own experiment's lock, and everybody else goes on."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import psutil
import pytest
from sqlalchemy import func, select

from alphaledger.db.database import Database
from alphaledger.db.schema import looks
from alphaledger.experiments.write import rebuild
from testkit.api import NO_IDS, Api, ok, refused, rows, summaries
from testkit.load import assert_verified, lengthen, until
from testkit.server import Server

LONG = 200
BATCH = rows(value=[[0, 1, 2], [0, 1, 2]])

pytestmark = pytest.mark.storage


def void(api, number):
    path = f"/experiments/test/batches/{number}/void"
    return ok(api.http.post(path, json={"reason": "Bots"}, headers={"Idempotency-Key": "void"}))


@pytest.fixture
def halted(monkeypatch):
    """Start a request, and stop its replay in the middle until the block ends."""

    @contextmanager
    def halting(pool, request, *arguments):
        reached, go_on = threading.Event(), threading.Event()

        def report(*_):
            reached.set()
            assert go_on.wait(60)

        monkeypatch.setattr(rebuild, "_report", report)
        answer = pool.submit(request, *arguments)
        try:
            assert reached.wait(60)
            yield answer
        finally:
            go_on.set()

    return halting


def test_during_a_void_only_the_writers_of_its_experiment_wait(api, database_url, halted):
    api.analyse(BATCH, **NO_IDS)
    lengthen(database_url, "test", LONG)
    with ThreadPoolExecutor() as pool, halted(pool, void, api, 2) as voiding:
        waiting = [
            pool.submit(api.send, BATCH, phase=1),
            pool.submit(lambda: ok(api.http.patch("/experiments/test", json={"owner": "Dana"}))),
            pool.submit(lambda: ok(api.http.post("/experiments/test/phases", json={"weights": [1, 2]}))),
        ]
        api.win("other")
        api.finalize("other")
        assert (api.gate(), api.get()["units"]) == ("wait", 6)
        assert [look["look"] for look in api.get("/history")["items"]] == [1]
        assert not any(each.done() for each in waiting)
    assert voiding.result()["units"] == 6 * (LONG - 1)
    for each in waiting:
        each.result()
    view = api.get()
    assert (view["units"], view["looks"], view["owner"], len(view["phases"])) == (6 * LONG, LONG, "Dana", 2)
    assert api.get("/history")["items"][-1]["look"] == LONG
    with api.service.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(looks)) == LONG + 1


@pytest.mark.parametrize("settings", [{"database_timeout_seconds": 2}])
def test_a_writer_that_outwaits_the_timeout_is_refused_and_stores_nothing(api, database_url, halted):
    api.analyse(BATCH, **NO_IDS)
    lengthen(database_url, "test", LONG)
    with ThreadPoolExecutor() as pool, halted(pool, void, api, 2) as voiding:
        refused(api.response(BATCH), 503, '"test" is busy')
    assert voiding.result()["units"] == api.get()["units"] == 6 * (LONG - 1)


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
    with ThreadPoolExecutor() as pool, halted(pool, void, api, 2):
        completing = pool.submit(api.send, BATCH, upload="day")
        assert not wait([completing], 0.2).done
    assert (completing.result()["units"], completing.result()["looks"]) == (6 * (LONG + 1), LONG)


def test_a_randomized_finalize_leaves_its_ledger_free_while_it_replays(
    api, database_url, halted, monkeypatch
):
    ok(api.http.post("/ledgers", json={"name": "random", "policy": "ur_lond"}))
    api.register("earlier", ledger="random")
    monkeypatch.setattr(secrets.SystemRandom, "random", lambda _: 0.99)  # It raises the level.
    api.analyse(BATCH, ledger="random", **NO_IDS)
    lengthen(database_url, "test", LONG)
    void(api, 1)
    with ThreadPoolExecutor() as pool, halted(pool, api.finalize) as ending:
        api.register("other", ledger="random")
        late = pool.submit(api.response, BATCH)
    assert ending.result()["units"] == 6 * (LONG - 1)
    refused(late.result(), 409, "finalized")
    kinds = [entry["kind"] for entry in ok(api.http.get("/ledgers/random/entries"))["items"]]
    assert kinds == ["register"] * 3 + ["finalize"]


def outdate(url):
    database = Database(url)
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE experiments SET analysis_version = 0")
    database.close()


def workers(server):
    children = psutil.Process(server.process.pid).children()
    return [child for child in children if "replay" in child.cmdline()]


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
