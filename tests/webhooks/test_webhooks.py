"""Every request here goes to a receiver of the test's own, on loopback."""

import json
import socket
import threading
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from alphaledger.experiments.write import commit
from alphaledger.webhooks import delivery, dispatcher
from alphaledger.webhooks import routes as webhook_routes
from alphaledger.webhooks.delivery import is_public
from testkit.api import Api, ok, refused, summaries
from testkit.load import until
from testkit.receiver import Answer, Receiver
from testkit.server import Server

PRIVATE = {"webhooks_allow_private": True}


@pytest.fixture
def settings(monkeypatch):
    monkeypatch.setattr(dispatcher, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", (0.05, 0.05))
    return PRIVATE


@pytest.fixture
def receiver():
    with Receiver() as endpoint:
        yield endpoint


def subscribe(api, receiver, **fields):
    return ok(api.http.post("/webhooks", json={"url": f"{receiver.url}/secret-path"} | fields), 201)


def listed(api, webhook):
    return ok(api.http.get(f"/webhooks/{webhook['id']}/messages"))["items"][::-1]


def settled(api, webhook):
    """Its messages, oldest first, once none is pending."""
    until(lambda: all(message["status"] != "pending" for message in listed(api, webhook)))
    return listed(api, webhook)


def waits(api, webhook):
    """The seconds from now until each message's next attempt, once each has failed."""
    until(lambda: all(message["error"] for message in listed(api, webhook)))
    return [datetime.fromisoformat(m["due"]).timestamp() - time.time() for m in listed(api, webhook)]


def announce(api, count, name="e"):
    """One event each of this many experiments, so that none waits for another."""
    for number in range(count):
        api.win(f"{name}{number}")


def test_changes_are_sent_signed_and_in_order(api, receiver):
    webhook = subscribe(api, receiver)
    receiver.answers = [Answer(500)]
    api.win()
    api.send(summaries((1000, 0, 1), (1000, 1, 1)))
    api.send(summaries((2000, 0, 1)))
    api.send(summaries((100, 0, 1)))
    api.finalize()
    assert [message["attempts"] for message in settled(api, webhook)] == [2, 1, 1, 1, 1]
    first, *heard = receiver.heard
    assert first[0]["webhook-id"] == heard[0][0]["webhook-id"] != heard[1][0]["webhook-id"]
    events = [Webhook(webhook["secret"]).verify(body, headers) for headers, body, _ in heard]
    assert [(event["type"], (event["data"]["gate"] or {}).get("verdict")) for event in events] == [
        ("gate.changed", "pass"),
        ("health.flagged", None),
        ("gate.changed", "wait"),
        ("gate.changed", "fail"),
        ("experiment.finalized", None),
    ]
    assert events[3]["data"]["gate"] == api.get("/gate")
    assert "secret" not in api.http.get("/webhooks").text


def test_a_change_that_is_rolled_back_sends_nothing(api, receiver, monkeypatch):
    webhook, original = subscribe(api, receiver), commit.announce_change
    monkeypatch.setattr(commit, "announce_change", lambda *arguments: (original(*arguments), 1 / 0))
    api.register()
    refused(api.response(summaries((1000, 0, 1), (1000, 1, 1))), 500)
    assert (settled(api, webhook), api.get()["units"]) == ([], 0)


def test_a_redirect_is_a_failure_and_is_not_followed(api, receiver):
    webhook, receiver.answers = subscribe(api, receiver), [Answer(307, {"Location": receiver.url})] * 3
    api.win()
    (message,) = settled(api, webhook)
    assert (message["status"], message["error"], len(receiver.heard)) == (
        "failed",
        "the endpoint answered 307",
        3,
    )


def test_410_disables_the_endpoint(api, receiver):
    webhook, receiver.answers = subscribe(api, receiver), [Answer(410)]
    api.win()
    settled(api, webhook)
    api.finalize()
    assert (len(settled(api, webhook)), ok(api.http.get("/webhooks"))["items"][0]["disabled"]) == (1, True)
    ok(api.http.delete(f"/webhooks/{webhook['id']}"), 204)
    refused(api.http.get(f"/webhooks/{webhook['id']}/messages"), 404)


def state(api):
    return ok(api.http.get("/webhooks"))["items"][0]


def try_it(api, webhook):
    ok(api.http.post(f"/webhooks/{webhook['id']}/test"), 202)
    return settled(api, webhook)[-1]


def later(monkeypatch, **delay):
    monkeypatch.setattr(dispatcher, "now", lambda: datetime.now(UTC) + timedelta(**delay))


@pytest.mark.storage
def test_after_a_rotation_both_secrets_verify_for_a_day_and_then_only_the_new(api, receiver, monkeypatch):
    webhook = subscribe(api, receiver)
    old, new = webhook["secret"], ok(api.http.post(f"/webhooks/{webhook['id']}/secret"))["secret"]
    try_it(api, webhook)
    later(monkeypatch, hours=25)
    try_it(api, webhook)
    during, after = ((heard.body, heard.headers) for heard in receiver.heard)
    for secret, message in (old, during), (new, during), (new, after):
        assert Webhook(secret).verify(*message)["type"] == "webhook.test"
    with pytest.raises(WebhookVerificationError):
        Webhook(old).verify(*after)
    assert "whsec_" not in api.http.get("/webhooks").text


@pytest.mark.storage
def test_an_endpoint_that_has_failed_for_days_is_disabled_until_an_admin_enables_it(
    api, receiver, monkeypatch
):
    webhook, receiver.answers = subscribe(api, receiver, name="alerts"), [Answer(500)] * 7
    announce(api, 1, "first")
    settled(api, webhook)
    failing = state(api)
    assert (failing["disabled"], failing["error"]) == (False, "the endpoint answered 500")
    later(monkeypatch, days=4)
    assert (try_it(api, webhook)["attempts"], state(api)["disabled"]) == (1, False)
    announce(api, 1, "second")
    settled(api, webhook)
    assert (state(api)["disabled"], state(api)["failing_since"]) == (True, failing["failing_since"])
    announce(api, 1, "missed")
    enabled = ok(api.http.patch(f"/webhooks/{webhook['id']}", json={"disabled": False}))
    assert (enabled["name"], enabled["disabled"], enabled["error"]) == ("alerts", False, None)
    announce(api, 1, "third")
    assert [each["experiment"] for each in settled(api, webhook)] == ["first0", "", "second0", "third0"]
    assert listed(api, webhook)[-1]["status"] == "delivered"


def test_one_delivery_ends_a_run_of_failures(api, receiver, monkeypatch):
    webhook, receiver.answers = subscribe(api, receiver), [Answer(500)]
    try_it(api, webhook)
    later(monkeypatch, days=4)
    receiver.answers = [Answer(500)]
    announce(api, 1)
    assert settled(api, webhook)[-1]["status"] == "delivered"
    assert [state(api)[field] for field in ("disabled", "failing_since", "error")] == [False, None, None]


def test_the_next_attempt_is_shown_and_disabling_gives_it_up(api, receiver, monkeypatch):
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", (3600,))
    webhook = subscribe(api, receiver, url=f"{receiver.url}/500")
    api.win()
    waits(api, webhook)
    api.finalize()  # Its message is due now, but waits for the one before it.
    assert state(api)["next_attempt"] == listed(api, webhook)[0]["due"]
    changed = ok(api.http.patch(f"/webhooks/{webhook['id']}", json={"disabled": True, "name": "old"}))
    assert (changed["name"], changed["next_attempt"]) == ("old", None)
    assert {each["status"] for each in listed(api, webhook)} == {"failed"}


def test_an_unforeseen_exception_uses_up_the_attempts(api, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "_tls", lambda: 1 / 0)
    webhook = subscribe(api, receiver)
    announce(api, 1)
    (message,) = settled(api, webhook)
    assert (message["status"], message["attempts"]) == ("failed", 3)
    assert "ZeroDivisionError" in message["error"]


def test_slack_gets_names_as_text_for_the_chosen_events_and_ledgers(api, receiver):
    webhook = subscribe(api, receiver, format="slack", events=["gate.changed"], ledgers=["default"])
    ok(api.http.post("/ledgers", json={"name": "other"}))
    api.win("elsewhere", ledger="other")
    variants = ["a", "<!channel> & *b*"]
    api.analyse(summaries((1000, 0, 1), (1000, 1, 1), variants=variants), variants=variants)
    api.finalize()
    assert len(settled(api, webhook)) == 1
    message = json.loads(receiver.heard[0].body)
    assert message["text"].startswith(
        'test: the gate for "&lt;!channel&gt; &amp; *b*" went from wait to pass'
    )
    assert message["mrkdwn"] is False


def test_replicas_send_each_message_once(database_url, receiver):
    with Server(database_url, **PRIVATE) as one, Server(database_url, **PRIVATE) as two:
        webhook = subscribe(Api(one.http), receiver)
        for number in range(30):
            Api((one, two)[number % 2].http).win(f"e{number}")
        messages = settled(Api(two.http), webhook)
    assert sorted(heard.headers["webhook-id"] for heard in receiver.heard) == sorted(
        m["id"] for m in messages
    )
    assert len(messages) == 30


@pytest.mark.parametrize(
    ("status", "asked", "least"),
    [
        (429, "7200", 7200),
        (503, "7200", 7200),
        (503, timedelta(hours=2), 7200),
        (429, "9" * 400, 36_000),
        (429, "1", 1000),
        *(
            (503, unusable, 1000)
            for unusable in ("soon", "-5", "nan", "1 Jan 99999999999 0:0", -timedelta(1))
        ),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_retry_waits_as_long_as_asked_within_the_schedules_ends(
    api, receiver, monkeypatch, status, asked, least
):
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", (1000, 36_000))
    text = asked if isinstance(asked, str) else format_datetime(datetime.now(UTC) + asked, usegmt=True)
    webhook, receiver.answers = subscribe(api, receiver), [Answer(status, {"Retry-After": text})]
    announce(api, 1)
    (wait,) = waits(api, webhook)
    assert least - 100 < wait < least * 1.25


@pytest.mark.parametrize("format", ["json", "slack"])
@pytest.mark.parametrize(
    "answer", [Answer(503, {"Retry-After": "3600"}), Answer(429), Answer(502), Answer(504)]
)
def test_an_overloaded_endpoint_is_sent_nothing_until_its_pause_ends(
    api, receiver, monkeypatch, answer, format
):
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", (3600,))
    monkeypatch.setattr(dispatcher, "SLACK_GAP_SECONDS", 0.01)
    webhook, receiver.answers = subscribe(api, receiver, format=format), [answer]
    announce(api, 1, "refused")
    waits(api, webhook)
    with Receiver() as healthy:
        other = subscribe(api, healthy)
        announce(api, 2)
        settled(api, other)
    assert [message["attempts"] for message in listed(api, webhook)] == [1, 0, 0]
    monkeypatch.setattr(dispatcher, "now", lambda: datetime.now(UTC) + timedelta(hours=2))
    assert [message["status"] for message in settled(api, webhook)] == ["delivered"] * 3


def test_messages_that_failed_together_return_apart(api, receiver, monkeypatch):
    monkeypatch.setattr(dispatcher, "RETRY_SECONDS", (40_000,))
    webhook = subscribe(api, receiver, url=f"{receiver.url}/500")
    announce(api, 12)
    spread = sorted(waits(api, webhook))
    assert 39_900 < spread[0] < spread[-1] - 1000 < 49_000


def test_slack_gets_a_message_a_second_from_all_replicas_together(database_url, receiver):
    with Server(database_url, **PRIVATE) as one, Server(database_url, **PRIVATE) as two:
        webhook = subscribe(Api(one.http), receiver, format="slack")
        announce(Api(two.http), 4)
        settled(Api(one.http), webhook)
    assert [json.loads(heard.body)["text"][:2] for heard in receiver.heard] == ["e0", "e1", "e2", "e3"]
    assert min(later.time - earlier.time for earlier, later in pairwise(receiver.heard)) >= 1


@pytest.mark.parametrize(("hanging", "events", "most"), [(1, 64, 8), (30, 9, 64 + 8 + 30)])
def test_webhooks_that_hang_do_not_delay_a_healthy_one(api, receiver, monkeypatch, hanging, events, most):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 600)
    with Receiver() as stuck:
        stuck.answering.clear()
        slow = [subscribe(api, stuck) for _ in range(hanging)]
        announce(api, events)
        healthy = subscribe(api, receiver)
        announce(api, 3, "later")
        assert [message["status"] for message in settled(api, healthy)] == ["delivered"] * 3
        assert 0 < len(stuck.heard) <= most
        stuck.answering.set()
        for webhook in slow:
            assert [message["attempts"] for message in settled(api, webhook)] == [1] * (events + 3)


@pytest.fixture
def slow_names(monkeypatch):
    """Names in `.test` hang until `answering` is set, and then lead to loopback. No name server is asked."""
    resolver, original = SimpleNamespace(asked=[], answering=threading.Event()), socket.getaddrinfo

    def getaddrinfo(host, *arguments, **options):
        if str(host).endswith(".test"):
            resolver.asked.append(host)
            resolver.answering.wait()
            host = "127.0.0.1"
        return original(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(webhook_routes, "LOOK_UP_SECONDS", 0.001)
    yield resolver
    resolver.answering.set()


def test_slow_names_take_one_thread_each_and_delay_nobody(slow_names, api, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 600)
    names = [f"slow{number}.test" for number in range(40)]  # More than any default pool has threads.
    slow = [subscribe(api, receiver, url=receiver.url.replace("127.0.0.1", name)) for name in names]
    healthy = subscribe(api, receiver)
    try:
        announce(api, 2)
        assert [message["status"] for message in settled(api, healthy)] == ["delivered"] * 2
        assert sorted(slow_names.asked) == sorted(names)
    finally:
        slow_names.answering.set()
    assert {message["status"] for webhook in slow for message in settled(api, webhook)} == {"delivered"}


def test_a_name_that_never_resolves_times_out(slow_names, api, receiver, monkeypatch):
    monkeypatch.setattr(delivery, "TIMEOUT_SECONDS", 0.05)
    webhook = subscribe(api, receiver, url=receiver.url.replace("127.0.0.1", "never.test"))
    announce(api, 1)
    (message,) = settled(api, webhook)
    assert (message["attempts"], message["error"]) == (3, "the endpoint could not be reached (TimeoutError)")
    assert slow_names.asked == ["never.test"]


def test_a_delivery_under_way_at_sigterm_is_finished_and_recorded(tmp_path, receiver):
    receiver.answering.clear()
    with Server(f"sqlite:///{tmp_path}/a.db", **PRIVATE) as server:
        api = Api(server.http)
        webhook = subscribe(api, receiver)
        announce(api, 1)
        until(lambda: receiver.heard)
        server.process.terminate()
        until(lambda: "Waiting for application shutdown" in server.log)
        receiver.answering.set()
        assert server.process.wait(60) == 0
        server.launch().wait()
        assert [(m["status"], m["attempts"]) for m in listed(api, webhook)] == [("delivered", 1)]


def test_a_private_target_is_refused_when_it_is_set_up_and_again_at_each_delivery(api, receiver):
    webhook = subscribe(api, receiver)
    api.service.settings.webhooks_allow_private = False
    for host in "127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]":
        url = receiver.url.replace("127.0.0.1", host)
        refused(api.http.post("/webhooks", json={"url": url}), 422, "ALPHALEDGER_WEBHOOKS_ALLOW_PRIVATE")
    api.win()
    assert "private" in settled(api, webhook)[0]["error"]
    assert receiver.heard == []


def test_only_global_addresses_are_public():
    private = (
        "10.0.0.1 172.16.0.1 192.168.0.1 169.254.1.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 fe80::1 fd00::1 fec0::1"
    )
    carried = "::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert not any(map(is_public, f"{private} {carried}".split()))
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))
