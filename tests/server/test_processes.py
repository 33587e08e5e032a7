"""The server is killed, stopped, or started on a port that is taken."""

import re
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from testkit.api import Api, ok
from testkit.load import Load, assert_counted_once, assert_verified, batch, command, until
from testkit.server import Server


def refuses_connections(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.port)) != 0


@pytest.mark.slow
def test_every_acknowledged_batch_is_there_once_after_kill_9(database_url):
    with Server(database_url) as server:
        Api(server.http).register()
        with Load(server) as load:
            for _ in range(2):
                load.advance()
                server.process.kill()
                server.process.wait()
                server.launch().wait()
            load.advance()
        assert load.cut_off
        assert_counted_once(server, load.acknowledged)
        assert_verified(server)
        # The new process knows the units and keys from before the first kill.
        assert load.api.response(batch(0), key="0").status_code == 200
        assert load.api.response(batch(0), key="another").status_code == 409


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_a_request_under_way(tmp_path, workers):
    body, begun, go_on = batch(1).write_csv().encode(), threading.Event(), threading.Event()

    def slowly():
        yield body[:100]
        begun.set()
        go_on.wait(60)
        yield body[100:]

    with Server(f"sqlite:///{tmp_path}/a.db", "--workers", workers) as server, ThreadPoolExecutor() as pool:
        api = Api(server.http)
        api.register()
        sending = pool.submit(api.response, slowly(), key="1")
        begun.wait(60)
        api.get()
        server.process.terminate()
        until(lambda: server.log.count("Shutting down") == int(workers))
        go_on.set()
        assert ok(sending.result(), 201)["experiment"]["units"] == 2000
        assert server.process.wait(60) == 0
        assert_verified(server)


def test_workers_do_not_outlive_a_killed_parent(tmp_path):
    with Server(f"sqlite:///{tmp_path}/a.db", "--workers", "2") as server:
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        try:
            until(lambda: refuses_connections(server), 30)
        except AssertionError:
            for child in children:
                child.kill()
            raise


def test_a_start_on_a_taken_port_changes_nothing(server, tmp_path):
    port = "serve", "--port", str(server.port)
    fresh = command(server, *port, DATABASE_URL=f"sqlite:///{tmp_path}/a.db", ALPHALEDGER_ADMIN_TOKEN="")
    assert (fresh.returncode, fresh.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert fresh.stderr == f"error: can't listen on 127.0.0.1 port {server.port}: Address already in use\n"
    assert command(server, *port, ALPHALEDGER_ADMIN_TOKEN="would-replace-the-token").returncode == 2
    ok(server.http.get("/tokens"))


def test_the_first_start_prints_a_token_that_is_in_no_log_line(tmp_path):
    server = Server(f"sqlite:///{tmp_path}/a.db", admin_token="")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(server.command, env=server.environment, **pipes) as process:
        try:
            token = re.search(r"al_\w+", process.stdout.readline())[0]
            ok(httpx.get(f"{server.url}/tokens", auth=("", token), timeout=60))
        finally:
            process.terminate()
        rest, log = process.communicate(timeout=60)
    assert rest == ""
    assert "/tokens" in log
    assert token not in log
