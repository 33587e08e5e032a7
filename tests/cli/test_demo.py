import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest

from alphaledger import Client
from alphaledger.context import Service
from alphaledger.server.verification import verify
from alphaledger.settings import Settings


@contextmanager
def demo(folder, *arguments):
    """A demo that can write only to `folder`, in an environment that names a real database and token."""
    named = {"DATABASE_URL": f"sqlite:///{folder}/real.db", "ALPHALEDGER_ADMIN_TOKEN": "the-real-admin-token"}
    with subprocess.Popen(
        [sys.executable, "-m", "alphaledger", "demo", *arguments],
        env=os.environ | named | {"TMPDIR": str(folder), "ALPHALEDGER_MAX_VARIANTS": "2"},
        cwd=folder,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_the_demo_is_a_live_company_with_every_verdict_that_leaves_nothing_behind(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with demo(tmp_path, "--port", str(port), "--json") as process:
            access = json.loads(process.stdout.readline())
            url = httpx.URL(access["url"])
            assert (url.host, url.port != port) == ("127.0.0.1", True)
            assert access["link"] == f"{url}/#token={access['token']}"
            assert access["token"] != "the-real-admin-token"
            for path in "/", "/docs":
                assert '<aside id="simulated"><strong>Simulated' in httpx.get(url.join(path), timeout=60).text
            with Client(access["url"], access["token"]) as client:
                check_company(client)
                check_shop(client, access["shop"])
            (database,) = tmp_path.glob("*/demo.db")
            service = Service.of(Settings(database_url=f"sqlite:///{database}"))
            assert verify(service).differences == []
            service.database.close()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
    assert list(tmp_path.iterdir()) == []


def check_company(client):
    found = list(client.experiments())
    running = [each for each in found if each.status == "running"]
    assert {each.decision for each in found} == {None, "win", "loss", "inconclusive", "invalid"}
    verdicts = {gate.verdict for each in running for gate in each.gates.values()}
    assert verdicts == {"pass", "fail", "wait", "inconclusive"}
    flagged = {each.id: [flag.check for flag in each.health] for each in found if each.health}
    assert flagged == {"app-banner": ["sample_ratio_mismatch"]}
    times = [entry.created_at for entry in client.entries()]
    assert times == sorted(times)
    assert times[0] + timedelta(weeks=8) < times[-1] <= datetime.now(UTC)

    # Its exposures and events come apart, and the service's refresher joins them.
    deadline = time.monotonic() + 60
    while not client.experiment("search-suggestions").units:
        assert time.monotonic() < deadline
        time.sleep(0.2)
    assert {each.event for each in client.events.arrivals().events} == {
        "result_clicked",
        "results_shown",
        "order",
    }

    # Ending one live experiment must not stop the traffic of the others.
    client.finalize("product-reviews")
    looks, deadline = client.experiment("flash-sale-timer").looks, time.monotonic() + 60
    while client.experiment("flash-sale-timer").looks < looks + 2:
        assert time.monotonic() < deadline
        time.sleep(0.2)


def check_shop(client, url):
    page = httpx.get(url, follow_redirects=True, timeout=60)
    found = client.assignment.get("buy-button", page.url.path.rpartition("/")[2])
    assert f">{found.value}</button>" in page.text
    httpx.post(page.url, timeout=60).raise_for_status()
    deadline = time.monotonic() + 60
    while (received := httpx.get(f"{page.url}/received", timeout=60).text).count("<li>") < 2:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert f"your exposure to {found.variant}" in received
    assert "your order" in received


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
def test_a_demo_that_is_told_to_end_deletes_its_data(tmp_path, stop):
    with demo(tmp_path, "--port", "0") as process:
        link = next(line.strip() for line in process.stdout if "#token=" in line)
        assert httpx.get(link, timeout=60).is_success
        process.send_signal(stop)
        assert process.wait(60) == 0
    assert list(tmp_path.iterdir()) == []
