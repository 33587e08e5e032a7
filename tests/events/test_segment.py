"""Segment's tracking protocol."""

import base64
import gzip
import itertools
import json
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from alphaledger.events.identities import resolved
from testkit.api import ok, refused
from testkit.server import TOKEN
from tests.events.feed import DAY, HOUR, MINUTE, START, Feed, on_sqlite, result, sums


def track(name="order", user="u1", time=START, **properties):
    return {
        "type": "track",
        "userId": user,
        "event": name,
        "timestamp": time.isoformat(),
        "properties": properties,
    }


def viewed(user, variant, time=START):
    return track("Experiment Viewed", user, time, experiment_id="test", variation_name=variant)


def anonymous(message):
    return message | {"userId": None, "anonymousId": message["userId"]}


def link(user, device, time=START):
    return {"type": "identify", "userId": user, "anonymousId": device, "timestamp": time.isoformat()}


def send(feed, *messages, path="/v1/batch", **envelope):
    response = feed.http.post(path, content=json.dumps({"batch": messages} | envelope))
    assert ok(response, 200) == {"success": True}


def basic(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:".encode()).decode()}


@on_sqlite
def test_each_route_takes_its_message_and_a_webhook_may_post_an_array(feed):
    at = {"userId": 7, "timestamp": START.isoformat()}
    for path, fields in {
        "track": {"event": "order", "properties": {"cart": {"total": 5.0, "items": [1]}, "gift": None}},
        "page": {"name": "Home", "properties": {"path": "/"}},
        "screen": {"name": "Cart"},
        "identify": {"traits": {"email": "a@example.com"}},
        "group": {"groupId": "g"},
        "alias": {"previousId": "old"},
        "t": {"event": "short"},
    }.items():
        ok(feed.http.post(f"/v1/{path}", json=at | fields), 200)
    ok(feed.http.post("/v1/batch?source=webhook", json=[track("in array")]), 200)
    ok(feed.http.post("/v1/batch", json=track("alone")), 200)
    assert [(unit, name, json.loads(said or "{}")) for unit, name, _, said in feed.stored()] == [
        ("7", "order", {"cart.total": "5", "cart.items": "[1]"}),
        ("7", "page", {"path": "/", "name": "Home"}),
        ("7", "screen", {"name": "Cart"}),
        ("7", "short", {}),
        ("u1", "in array", {}),
        ("u1", "alone", {}),
    ]
    assert feed.stored("links") == [("7", "old", START, None)]
    assert feed.reasons() == []


@on_sqlite
def test_the_write_key_is_the_user_name_or_stands_in_the_body(feed):
    key = feed.token("events")["Authorization"].split()[1]
    del feed.http.headers["Authorization"]
    large = [track(padding="x" * 10_000)] * 40
    ok(feed.http.post("/v1/batch", json={"batch": large * 5}, headers=basic(key)), 200)
    ok(feed.http.post("/v1/batch", json={"batch": large, "writeKey": key}), 200)
    body = gzip.compress(json.dumps(track() | {"writeKey": key}).encode())
    ok(
        feed.http.post(
            "/v1/t", content=body, headers={"Content-Encoding": "gzip", "Content-Type": "text/plain"}
        )
    )
    refused(feed.http.post("/v1/batch", json={"batch": large * 5, "writeKey": key}), 413, "header")
    assert len(feed.stored()) == 241


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [(b"{}", basic("wrong"), 401), (b"{", {}, 422), (b'{"batch": 1}', {}, 422), (b"[" * 99_999, {}, 422)],
    ids=["wrong key", "not JSON", "no list", "nested"],
)
@on_sqlite
def test_a_refusal_has_the_fields_that_stop_rudderstack_from_retrying(feed, body, headers, status):
    refused(response := feed.http.post("/v1/batch", content=body, headers=headers), status)
    assert response.json()["code"]
    assert response.json()["message"] == response.json()["detail"]


@on_sqlite
def test_the_settings_name_this_service_and_never_plain_http_beyond_loopback(feed):
    del feed.http.headers["Authorization"]
    proxied = {"X-Forwarded-Host": "tools.example, inner", "X-Forwarded-Prefix": "/ab"}
    for headers, protocol, host in (
        ({"Host": "localhost:8000"}, "http", "localhost:8000/v1"),
        ({"Host": "localhost.example"}, "https", "localhost.example/v1"),
        ({"Host": "127.0.0.1:8000"} | proxied, "https", "tools.example/ab/v1"),
    ):
        settings = ok(feed.http.get("/v1/projects/revoked/settings", headers=headers))
        assert settings["integrations"] == {
            "Segment.io": {"apiKey": "revoked", "apiHost": host, "protocol": protocol}
        }
        assert settings["metrics"] == {"sampleRate": 0}
    feed.service.settings.public_url = "http://ab.internal/tools"
    stated = ok(feed.http.get("/v1/projects/key/settings"))["integrations"]["Segment.io"]
    assert (stated["protocol"], stated["apiHost"]) == ("http", "ab.internal/tools/v1")
    for path in "/sourceConfig?p=android", "/sourceConfig/?p=npm":
        assert ok(feed.http.get(path))["source"]["enabled"]


@on_sqlite
def test_a_webhooks_batch_of_4000_fits_an_apps_token(feed):
    context = {"context": {"page": {"url": "https://shop.example/?" + "x" * 3000}}}
    body = json.dumps([track(user=f"u{n}", total=n) | context for n in range(4000)])
    assert len(body) > 12 * 10**6
    ok(feed.http.post("/v1/batch", content=body, headers=feed.token("events")), 200)
    assert feed.counts() == {"order": 4000}


@on_sqlite
def test_a_batch_past_a_limit_is_refused_whole(feed):
    nested = track() | {"properties": {"a" * 200: {"b" * 200: dict.fromkeys(range(70), 1)}}}
    for body, limit in (
        (json.dumps([nested] * 1200).encode(), "33,554,432 bytes"),
        (b"[" + b"[]," * 1_000_000 + b"[]]", "1,000,000 objects"),
        (b"[" + b"1," * 25_000 + b"1]", "25,000 messages"),
        (b"[" + b" " * 2**24 + b"]", "16,777,216 bytes"),
    ):
        packed = {"Content-Encoding": "gzip"} | feed.token("events")
        refused(feed.http.post("/v1/batch", content=gzip.compress(body, 1), headers=packed), 413, limit)


@on_sqlite
def test_a_token_that_is_tied_to_a_ledger_sends_its_exposures_and_nothing_shared(feed):
    feed.register()
    tied, seen = feed.token("events", ledgers=["default"]), viewed("u1", "control") | {"anonymousId": "a1"}
    ok(feed.http.post("/v1/batch", json=[track(), seen, link("u1", "a1")], headers=tied), 200)
    refused(feed.http.post("/v1/batch", json=[track(), link("u1", "a1")], headers=tied), 403, "tied")
    assert [row[:2] for row in feed.stored("exposures")] == [("u1", "control")]
    assert feed.stored() == feed.stored("links") == []


@on_sqlite
def test_a_forwarded_deletion_is_carried_out_only_with_a_token_that_may_erase(feed):
    deletion = {"type": "delete", "channel": "server", "userId": "dana"}
    send(feed, track(user="dana"), track(user="eli"))
    for token in feed.token("events"), feed.token("write"), feed.token("admin", ledgers=["default"]):
        refused(feed.http.post("/v1/batch", json=deletion, headers=token), 403)
    ok(feed.http.post("/v1/batch", json=[deletion, track(user="fay")], headers=feed.token("events")), 200)
    assert sorted(row[0] for row in feed.stored()) == ["dana", "eli", "fay"]
    assert any("deletion was not carried out" in reason for reason in feed.reasons())
    assert "dana" not in str(feed.reasons())
    send(feed, track("refund", "dana"), deletion)
    assert sorted(row[0] for row in feed.stored()) == ["eli", "fay"]


@on_sqlite
def test_an_exposures_context_can_be_a_segment_or_an_exclusion(feed):
    crawlers = {"context.userAgent": {"contains": "bot"}}
    feed.register(segments=["context.device.type"], exclude=crawlers)
    private = {"ip": "192.0.2.1", "traits": {"email": "a@example.com"}}
    messages = [
        viewed(f"u{n}", ("control", "treatment")[n % 2])
        | {"context": private | {"userAgent": "Googlebot" if n < 10 else "Safari"}}
        for n in range(400)
    ]
    send(
        feed,
        *messages,
        track() | {"context": {"locale": "fr"}},
        context={"device": {"type": "ios", "id": "d"}},
    )
    assert feed.refreshed()["units"] == 390
    assert {key for row in feed.stored("exposures") for key in json.loads(row[3])} == {
        "context.useragent",
        "context.device.type",
    }
    assert '"ios"' in feed.http.get("/experiments/test/segments").text
    assert feed.stored()[0][3] is None


@on_sqlite
def test_only_a_flag_tools_randomized_evaluations_are_exposures(feed):
    feed.register(variant_labels={"true": "treatment", "0": "treatment", "1": "control"})
    statsig, split = "statsig::experiment_exposure", {"key": "test", "reasonKind": "FALLTHROUGH"}
    cases = [
        ("$exposure", {"flag_key": "test", "variant": "control"}, "control"),
        ("$exposure", {"flag_key": "test"}, "event"),
        ("$exposure", {"flag_key": "another flag", "variant": "on"}, "event"),
        ("$exposure", {"flag_key": "test", "variant": "on"}, "refused"),
        (statsig, {"metadata": {"config": "test", "experimentGroupName": "Treatment"}}, "treatment"),
        (statsig, {"metadata": {"config": "test", "ruleID": "layerAssignment"}}, "event"),
        ("feature", split | {"value": True, "variation": 0}, "treatment"),
        ("feature", split | {"value": {"steps": 3}, "variation": 1}, "control"),
        ("feature", split | {"value": "a", "variation": 2, "variationName": "Control"}, "control"),
        ("feature", split | {"value": 1, "variation": 0}, "refused"),
        ("feature", split | {"value": True, "reasonKind": "RULE_MATCH", "inExperiment": True}, "treatment"),
        ("feature", split | {"value": True, "inExperiment": False}, "event"),
        *(
            ("feature", split | {"value": True, "reasonKind": reason}, "event")
            for reason in ("OFF", "TARGET_MATCH", "RULE_MATCH", "PREREQUISITE_FAILED", "ERROR")
        ),
        ("feature", {"key": "test", "value": True}, "refused"),
        ("feature", {"key": "another-flag", "value": True}, "event"),
        ("Feature", {"used": "search"}, "event"),
    ]
    send(feed, *(track(name, str(at)) | {"properties": said} for at, (name, said, _) in enumerate(cases)))
    became = {row[0]: "event" for row in feed.stored()} | {row[0]: row[1] for row in feed.stored("exposures")}
    assert [became.get(str(at), "refused") for at in range(len(cases))] == [case[2] for case in cases]
    assert len(feed.reasons()) == 3


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (5, "not a JSON object"),
        (track(user=None), "neither"),
        (track(user="undefined"), "neither"),
        (track(user={"id": 1}), '"userId"'),
        (track(name=""), '"event"'),
        (track(cart=dict.fromkeys(range(1001), 1)), "1,000 properties"),
        (track(note="x" * 40_000), "32,768 bytes"),
        (track() | {"type": "purchase"}, '"type"'),
        (track() | {"timestamp": "yesterday"}, "ISO 8601"),
        (track(time=START + 900 * DAY), "future"),
        ({"type": "alias", "userId": "u1"}, "previousId"),
        (viewed("u1", "B"), "not a variant"),
        (track("Experiment Viewed", experiment_id="other", variation_id=1), 'no experiment "other"'),
        (track("Experiment Viewed", experiment_id="a\0b", variation_id=1), "no experiment"),
        (track("Experiment Viewed"), "experiment_id"),
    ],
)
def test_one_bad_message_does_not_cost_its_batch(feed, bad, reason):
    feed.register()
    send(feed, track(note="half an emoji \ud83d"), bad, track(user="u2"))
    assert [row[0] for row in feed.stored()] == ["u1", "u2"]
    assert [reason in each for each in feed.reasons()] == [True]


def test_a_copy_is_known_by_its_message_id(feed):
    message = track() | {"messageId": "m1", "anonymousId": "a1"}
    send(feed, message, message)
    send(feed, message, message | {"messageId": "m2"})
    assert (len(feed.stored()), len(feed.stored("links"))) == (2, 1)


@on_sqlite
def test_a_clock_that_is_ahead_is_undone_but_not_segments_own_correction(feed, clock):
    now, own = clock.time, {"timestamp": None}
    for ahead in timedelta(seconds=1), HOUR, 5000 * DAY:
        sent = now + ahead
        send(feed, track(time=sent - MINUTE), sentAt=sent.isoformat())
        original = {"originalTimestamp": (sent - MINUTE).isoformat(), "sentAt": sent.isoformat()}
        send(feed, track() | own | original)
    forwarded = {name: (now - HOUR).isoformat() for name in ("sentAt", "receivedAt", "originalTimestamp")}
    send(feed, track(time=now - MINUTE) | forwarded)
    send(feed, track(time=now - MINUTE))
    send(feed, track() | own)
    assert [row[2] for row in feed.stored()] == [now - MINUTE] * 8 + [now]


@pytest.mark.parametrize("delay", [timedelta(seconds=5), 2 * DAY])
@on_sqlite
def test_a_retry_or_an_offline_batch_keeps_its_time_and_so_its_order(feed, clock, delay):
    feed.register()
    clock.time = START + delay
    send(feed, track(time=START + timedelta(seconds=2), total=5))
    send(feed, viewed("u1", "control"), sentAt=START.isoformat())
    clock.time = START + 3 * DAY
    assert feed.stored("exposures")[0][2] == START
    assert sums(feed.refreshed(), "revenue") == [5, 0]


@pytest.mark.parametrize(
    ("library", "is_moved"),
    [
        ("analytics-python", False),
        ("@segment/analytics-node", False),
        ("analytics-go", False),
        ("analytics-java", False),
        ("RudderLabs JavaScript SDK", True),
        ("analytics-kotlin", True),
    ],
)
@on_sqlite
def test_a_servers_times_are_left_alone(feed, clock, library, is_moved):
    send(
        feed, track() | {"context": {"library": {"name": library}}}, sentAt=(clock.time + MINUTE).isoformat()
    )
    assert feed.stored()[0][2] == START - is_moved * MINUTE


@pytest.mark.parametrize(
    ("properties", "labels", "stored"),
    [
        ({"variation_name": "Control (A)", "variation_id": "1"}, None, []),
        ({"variation_name": "Control (A)", "variation_id": "1"}, {"1": "one_page"}, []),
        ({"variation_name": "Control (A)", "variation_id": "1"}, {"Control (A)": "control"}, ["control"]),
        ({"variation_name": "Control (A)", "variation_id": "control"}, None, ["control"]),
        ({"variation_id": 0}, None, []),
        ({"variation_id": 0}, {"0": "one_page", "1": "control"}, ["one_page"]),
    ],
)
@on_sqlite
def test_a_position_counts_only_where_the_design_says_what_it_means(feed, properties, labels, stored):
    feed.register(variants=["control", "one_page"], variant_labels=labels)
    send(feed, track("Experiment Viewed", experiment_id="test", **properties))
    assert [row[1] for row in feed.stored("exposures")] == stored
    assert ["variant_labels" in reason for reason in feed.reasons()] == [True] * (not stored)


@pytest.mark.parametrize(
    ("name", "properties", "variants", "variant"),
    [
        ("Experiment Viewed", {"experiment_id": "test", "variation_name": "New"}, ["old", "new"], "new"),
        (
            "Experiment Viewed",
            {"experiment_id": 81, "experiment_name": "test", "variation_id": "old"},
            ["old", "new"],
            "old",
        ),
        ("Experiment Viewed", {"experimentId": "test", "variationId": "new"}, ["old", "new"], "new"),
        ("Experiment Viewed", {"experimentId": "test", "variationId": "1"}, ["1", "2"], "1"),
        ("Experiment Viewed", {"experimentId": "test", "variationId": "0"}, ["1", "2"], None),
        (
            "$feature_flag_called",
            {"$feature_flag": "test", "$feature_flag_response": True},
            ["false", "true"],
            "true",
        ),
    ],
)
@on_sqlite
def test_the_usual_tools_exposures_are_understood(feed, name, properties, variants, variant):
    feed.register(variants=variants)
    send(feed, track(name, **properties))
    assert [row[1] for row in feed.stored("exposures")] == ([variant] if variant else [])
    assert feed.stored() == []


@on_sqlite
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_visitor_who_signs_in_is_one_unit_in_whatever_order_that_is_told(feed, order):
    feed.register()
    send(feed, viewed("c1", "control"), track(user="c1", time=START + HOUR, total=1))
    parts = [
        [anonymous(viewed("phone", "treatment")), anonymous(viewed("laptop", "treatment", START + MINUTE))],
        [track(time=START + HOUR, total=20), anonymous(track(user="laptop", time=START + HOUR, total=3))],
        [
            link("u1", "phone"),
            link("temp", "laptop"),
            {"type": "alias", "userId": "u1", "previousId": "temp"},
        ],
    ]
    for at in order:
        send(feed, *parts[at])
        view = feed.refreshed()
    assert (view["units"], result(view)["units"], sums(view, "revenue")) == (2, 1, [1, 23])


def ends(*links):
    frame = pl.DataFrame(links, ["previous", "unit", "time"], orient="row")
    return dict(resolved(frame).select("previous", "unit").rows())


def test_a_shared_device_stays_with_its_first_user_and_a_circle_is_one_unit():
    assert ends(("tablet", "bo", 2), ("tablet", "al", 1), ("bo", "bo", 0)) == {"tablet": "al"}
    assert ends(("b", "c", 0), ("c", "d", 0), ("d", "b", 0), ("a", "d", 0)) == dict.fromkeys("abcd", "b")


@pytest.mark.parametrize("library", ["segment", "rudderstack"])
def test_the_official_libraries_feed_an_experiment_on_a_real_server(server, library):
    analytics = pytest.importorskip(f"{library}.analytics")
    feed, errors, name = Feed(server.http), [], f"{library} order"
    metric = {
        "name": "revenue",
        "events": {"event": name, "value": "total", "aggregate": "sum", "window": "1h"},
    }
    feed.register(library, metrics=[metric], variant_labels={0: "control", 1: "treatment"})
    key = feed.token("events")["Authorization"].split()[1]
    options = {"host": server.url, "gzip": True, "on_error": lambda error, _: errors.append(error)}
    client, then = analytics.Client(key, **options), datetime.now(UTC) - 5 * HOUR
    for number in range(300):
        device, user = f"{library}-device-{number}", f"{library}-{number}"
        seen = {"experimentId": library, "variationId": number % 2}
        client.track(anonymous_id=device, event="Experiment Viewed", properties=seen, timestamp=then)
        client.page(anonymous_id=device, name="Home")
        client.identify(user, anonymous_id=device)
        for _ in range(2):
            order = {"total": 10 + number % 2}
            client.track(user, name, order, timestamp=then + 10 * MINUTE, message_id=f"{user}-order")
    client.track(f"{library}-0", name, timestamp=then + 900 * DAY)
    client.shutdown()
    assert errors == []
    assert sums(feed.refreshed(library), "revenue") == [1500, 1650]
    assert any("future" in reason for reason in feed.reasons())

    stranger = analytics.Client("not " + TOKEN, **options)
    stranger.track("u1", name)
    stranger.shutdown()
    assert [(error.status, error.code) for error in errors] == [(401, "unauthenticated")]


@on_sqlite
def test_a_total_that_is_text_counts_as_an_order_and_holds_only_the_metric_that_reads_it(feed):
    feed.register()
    send(feed, *(viewed(f"u{n}", ("control", "treatment")[n % 2]) for n in range(400)))
    send(feed, *(track(user=f"u{n}", total="$19.99" if n % 4 == 0 else 20) for n in range(100)))
    view = feed.refreshed()
    assert sums(view) == [50, 50]
    assert {(flag["check"], flag["metric"]) for flag in view["health"]} == {("invalid_values", "revenue")}


@on_sqlite
def test_a_body_that_is_nested_too_deeply_is_refused_at_every_depth(feed):
    for depth in 98, 99, *range(940, 1000):
        nested = "[" * depth + "]" * depth
        body = f'{{"userId": "u1", "event": "order", "properties": {{"cart": {nested}}}}}'
        assert feed.http.post("/v1/track", content=body).status_code == (200 if depth == 98 else 422)
