"""What a container's runtime needs from the service, and the files that describe it to one."""

import socket
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from alphaledger.cli import serve
from alphaledger.errors import Unavailable
from alphaledger.settings import Settings
from alphaledger.webhooks import delivery
from testkit.api import ok, refused
from testkit.load import until
from testkit.server import Server

ROOT = Path(__file__).parents[2]


def test_a_long_migration_is_alive_and_not_ready_and_then_serves(tmp_path):
    server = Server(f"sqlite:///{tmp_path}/a.db")
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as another_replica:
        another_replica.execute("PRAGMA journal_mode = WAL")
        another_replica.execute("BEGIN IMMEDIATE")
        try:
            server.launch()
            until(lambda: "migrating" in server.log)
            ok(server.http.get("/healthz"))
            for response in server.http.get("/readyz"), server.http.post("/v1/batch", json=[]):
                refused(response, 503, "migrating")
                assert response.headers["Retry-After"]
            another_replica.execute("COMMIT")
            ok(server.wait().http.get("/ledgers"))
        finally:
            server.__exit__()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="this machine has no IPv6")
def test_listening_on_every_ipv6_address_also_answers_the_images_health_check():
    with serve._listen("::", 0) as listener:
        socket.create_connection(("127.0.0.1", listener.getsockname()[1]), 5).close()


def test_a_start_without_a_temporary_folder_says_what_to_mount(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setattr(tempfile, "_candidate_tempdir_list", lambda: [str(tmp_path / "missing")])
    with pytest.raises(Unavailable, match="TMPDIR"):
        serve.serve(port=0, workers=2)


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_replica_that_loses_its_temporary_folder_is_not_ready(api, monkeypatch, tmp_path):
    with monkeypatch.context() as patched:
        patched.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
        refused(api.http.get("/readyz"), 503, "TMPDIR")
    ok(api.http.get("/readyz"))


def seconds_to_stop():
    defaults = Settings.model_construct()
    return defaults.shutdown_seconds + delivery.TIMEOUT_SECONDS + defaults.database_timeout_seconds


def test_compose_waits_for_requests_and_then_for_webhooks():
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["alphaledger"]
    assert int(service["stop_grace_period"].removesuffix("s")) > seconds_to_stop()


def test_kubernetes_waits_as_long_after_its_pause_and_never_runs_two_releases():
    deployment = next(yaml.safe_load_all((ROOT / "docs/recipes/kubernetes.yml").read_text()))["spec"]
    pod = deployment["template"]["spec"]
    pause = int(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][-1])
    assert pod["terminationGracePeriodSeconds"] > pause + seconds_to_stop()
    assert deployment["strategy"] == {"type": "Recreate"}
