"""Metrics and logs, from a real server with two workers."""

import json
import logging
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from alphaledger import context
from alphaledger.logs import JsonFormatter
from alphaledger.webhooks.announcements import announce_holds
from testkit.api import Api, ok, refused
from testkit.load import batch, until
from testkit.receiver import receiver
from testkit.server import TOKEN, Server
from tests.events.feed import HOUR, Clock, Feed, exposure


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('monitoring')}/a.db"
    with Server(url, "--workers", "2", webhooks_allow_private=True) as running:
        until(lambda: running.log.count("startup complete") == 2)
        running.http.headers["Connection"] = "close"
        yield running


def measured(http, name, **labels):
    response = http.get("/metrics").raise_for_status()
    return sum(
        sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
        if sample.name == f"alphaledger_{name}" and labels.items() <= sample.labels.items()
    )


def lines(server, **fields):
    every = [json.loads(line) for line in server.log.split("\n")[:-1]]
    return [line for line in every if fields.items() <= line.items()]


def test_requests_are_counted_over_all_workers_by_route(server):
    Api(server.http).register("counted")
    route = {"method": "GET", "route": "/experiments/{id}/gate", "status": "200"}
    workers = [
        each for each in psutil.Process(server.process.pid).children() if "spawn_main" in str(each.cmdline())
    ]
    assert len(workers) == 2
    for done, resting in enumerate(workers, 1):
        resting.suspend()  # So that the other one takes them all.
        try:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(server.http.get, ["/experiments/counted/gate"] * 20))
            until(lambda done=done: measured(server.http, "request_seconds_count", **route) == 20 * done, 10)
        finally:
            resting.resume()


def test_rows_and_refusals_of_the_events_feed_are_counted(server):
    order = {"type": "track", "userId": "u1", "event": "order", "messageId": "1"}
    ok(server.http.post("/v1/batch", json=[order, order, order | {"messageId": "2"}, {"type": "track"}]))
    refused(server.http.post("/events", json=[{"unit": "u1"}]), 422)
    rows = [measured(server.http, "event_rows_total", outcome=each) for each in ("stored", "skipped")]
    assert rows == [2, 1]
    for extent in "message", "request":
        assert measured(server.http, "event_refusals_total", extent=extent) == 1


@pytest.mark.parametrize("settings", [{"refresh_events": False}])
def test_a_refresh_that_stalls_is_measured_and_logged_and_every_alert_has_its_metric(
    api, monkeypatch, caplog
):
    feed = Feed(api.http)
    feed.register()
    feed.expose([exposure(time=datetime.now(UTC))])
    monkeypatch.setattr(context, "simulated_time", Clock(datetime.now(UTC) + HOUR))
    assert 3600 <= measured(api.http, "refresh_lag_seconds", experiment="test") < 3700
    announce_holds(api.service)
    until(lambda: '"test" has stale results' in caplog.text)
    refused(api.http.post("/events", json=[{"unit": "u1"}]), 422)
    rules = (Path(__file__).parents[2] / "docs/recipes/alerts.yml").read_text()
    served = re.findall(r"(?m)^alphaledger_\w+", api.http.get("/metrics").text)
    assert set(re.findall(r"alphaledger_\w+", rules)) - set(served) == set()


def test_metrics_tell_what_is_stored_and_name_no_path(api):
    api.win("won")
    api.finalize("won")
    api.register("going")
    api.http.get("/made/up")
    api.http.request("BREW", "/experiments/going")
    assert measured(api.http, "experiments", ledger="default", state="win") == 1
    assert measured(api.http, "experiments", state="running") == 1
    assert measured(api.http, "ledger_wealth", ledger="default") == api.ledger()["wealth"]
    assert measured(api.http, "request_seconds_count", route="unmatched", status="404") == 1
    assert measured(api.http, "request_seconds_count", method="OTHER", status="405") == 1
    assert not any(word in api.http.get("/metrics").text for word in ("going", "made", "BREW"))


def test_a_request_id_is_echoed_and_logged(server):
    Api(server.http).register("logged")
    for given in "from-the-proxy", 'not "fit" for a log', None:
        response = server.http.get("/experiments/logged", headers={"X-Request-ID": given} if given else {})
        id = response.headers["X-Request-ID"]
        assert (id == given) == (given == "from-the-proxy")
        (line,) = until(lambda id=id: lines(server, request_id=id))
        assert (line["route"], line["experiment"], line["status"]) == ("/experiments/{id}", "logged", 200)
    refused(server.http.get('/experiments/a"%0A%FF'), 422)
    until(lambda: lines(server, experiment='a"\n\ufffd'))


def test_logs_hold_no_token_unit_id_or_webhook_url_even_in_tracebacks(server):
    api, unit = Api(server.http), "dana@example.com"
    token = api.token("read")["Authorization"].split()[1]
    with receiver() as hooks:
        hook = ok(server.http.post("/webhooks", json={"url": f"{hooks}/500/secret-path"}))
        api.win("private")
        until(lambda: ok(server.http.get(f"/webhooks/{hook['id']}/messages"))["items"][0]["error"])
        ok(server.http.delete(f"/webhooks/{hook['id']}"))
    refused(api.response(f"unit,variant,value\n{unit},control,1\n{unit},treatment,1", "private"), 409, unit)
    for path in f"/tokens/{token}", f"/{token}", f"/experiments/{token}", f"/experiments?token={token}":
        server.http.get(path)
        server.http.delete(path)
    # A failure that nothing foresees, with a message that quotes a unit.
    with closing(sqlite3.connect(server.database_url.removeprefix("sqlite:///"))) as connection:
        connection.execute(
            f"CREATE TRIGGER t BEFORE INSERT ON batches BEGIN SELECT RAISE(ABORT, '{unit}'); END"
        )
        failed = api.response(batch(0), "private")
        connection.execute("DROP TRIGGER t")
    id = failed.headers["X-Request-ID"]
    refused(failed, 500, id)
    until(lambda: lines(server, request_id=id, status=500))
    (error,) = lines(server, request_id=id, level="error")
    assert error["exceptions"][-1]["type"] == "sqlite3.IntegrityError"
    assert any("ingest/" in frame for frame in error["exceptions"][0]["frames"])
    assert not [
        secret for secret in (TOKEN, token, unit, "secret-path", hook["secret"]) if secret in server.log
    ]


def test_a_library_s_message_is_logged_without_its_values():
    for message, values in (
        ("Request to %s failed", ("https://secret",)),
        ("Task failed\nfuture: <secret>", ()),
    ):
        record = logging.LogRecord("library", logging.ERROR, "", 0, message, values, None)
        assert "secret" not in JsonFormatter().format(record)


@pytest.mark.parametrize("settings", [{"webhooks_allow_private": True}])
def test_webhooks_are_counted_by_state(api):
    with receiver() as url:
        hooks = [
            ok(api.http.post("/webhooks", json={"url": f"{url}/{code}"})) for code in (204, 204, 410, 500)
        ]
        ok(api.http.patch(f"/webhooks/{hooks[0]['id']}", json={"disabled": True}))
        for hook in hooks[1:]:
            ok(api.http.post(f"/webhooks/{hook['id']}/test"), 202)
        until(lambda: not measured(api.http, "webhook_messages_pending"))
    states = "active", "failing", "dead", "off"
    assert [measured(api.http, "webhooks", state=state) for state in states] == [1, 1, 1, 1]
