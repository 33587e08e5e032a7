"""Exposures are checked against the hash on every route, and `POST /track` takes the plugins' events."""

import json

from testkit.api import ok, refused
from tests.assignment.shop import users
from tests.events.feed import BOUGHT, DAY, HOUR, exposure, on_sqlite

pytestmark = on_sqlite
OTHER = {"control": "treatment", "treatment": "control"}


def viewed(hashed, variant, attribute="id", **fields):
    """As the JavaScript plugin writes an exposure."""
    properties = {
        "experimentId": "test",
        "variationId": variant,
        "hashAttribute": attribute,
        "hashValue": hashed,
    }
    return {"event_name": "Experiment Viewed", "properties_json": properties} | fields


def order(**fields):
    return {"event_name": "order", "properties_json": {"total": 5}} | fields


def test_a_table_is_refused_at_the_exposure_that_disagrees(shop):
    shop.register(assignment={"traffic": 0.5})
    seen, time = shop.sdk().tested(users(200)), shop.clock.time
    rows = [exposure(unit, variant, time) for unit, variant in seen.items()]
    wrong = rows[2] | {"variant": OTHER[rows[2]["variant"]]}
    response = shop.feed.post("/experiments/test/exposures", [*rows[:2], wrong])
    refused(response, 422, f'says "{wrong["variant"]}"', f'assigns that unit "{rows[2]["variant"]}"')
    assert response.json()["row"] == 3
    outsider = exposure(next(unit for unit in users(200) if unit not in seen), "control", time.isoformat())
    refused(shop.post("exposures", json=[outsider]), 422, "never put that unit in the test")

    # An app may still hold the payload from before a ramp down or a pause. Forced units are left out.
    ok(shop.patch(traffic=0.01, force={rows[0]["unit"]: rows[0]["variant"]}))
    ok(shop.post("pause"))
    shop.clock.time += 4 * HOUR
    assert shop.feed.expose([row | {"time": shop.clock.time} for row in rows])["stored"] == len(rows) - 1


def test_an_app_that_splits_users_by_itself_blocks_the_gate_and_is_named(shop):
    shop.register()
    properties = ({"experiment_id": "test", "variation_id": variant} for variant in [*OTHER] * 100)
    batch = [
        {"type": "track", "event": "Experiment Viewed", "userId": unit, "properties": each}
        for unit, each in zip(users(200), properties, strict=True)
    ]
    ok(shop.http.post("/v1/batch", json={"batch": batch}))
    [flag] = {flag["detail"] for flag in shop.feed.refreshed()["health"] if flag["blocks"]}
    assert "but the service assigns that unit" in flag
    assert not any("user-" in reason for reason in shop.feed.reasons())


def test_tracked_events_reach_the_unit_that_was_hashed(shop):
    shop.register(segments=["country"], exclude={"is_bot": True})
    dealt = shop.sdk().tested(["plain", "visitor", "member", "17", "early", "bot"])
    events = [
        {"event_name": "Feature Evaluated", "device_id": "plain", "properties_json": {"feature": "test"}},
        viewed("plain", dealt["plain"], device_id="plain", context_json={"country": "FR"}),
        order(device_id="plain"),
        # She is hashed by her visitor's id, and orders from another device once she has signed in.
        viewed("visitor", dealt["visitor"], user_id="ann", device_id="visitor"),
        order(user_id="ann", device_id="phone"),
        # With a `device_id` beside it, the plugin leaves the `id` out of events.
        viewed("member", dealt["member"], device_id="laptop"),
        order(device_id="laptop"),
        # The plugin drops an id that is a number, except as the value that was hashed.
        viewed(17, dealt["17"], user_id=None, device_id=None),
        order(user_id=None, device_id=None),
        order(device_id="early"),
        viewed("early", dealt["early"], device_id="early"),
        viewed("bot", dealt["bot"], device_id="bot", context_json={"is_bot": True}),
    ]
    headers = {"Content-Type": "text/plain", "Authorization": ""}
    ok(shop.http.post(f"/track?client_key={shop.key}", content=json.dumps(events), headers=headers), 200)
    assert shop.feed.counts() == {"order": 4}
    [reason] = shop.feed.reasons()
    assert "only if it is a string" in reason
    shop.clock.time += DAY + 2 * HOUR
    view = shop.feed.refreshed()
    [result] = view["results"]
    assert (view["units"], view["population"]["excluded"]) == (5, 1)
    bought = sum((result[f"{arm}mean"] or 0) * result[f"{arm}units"] for arm in ("control_", ""))
    assert round(bought) == 3


def test_with_clusters_the_cluster_is_hashed_and_its_members_are_the_units(shop):
    shop.register(assignment={"by": "store"}, columns={"cluster": "store"}, metrics=[BOUGHT])
    variant = shop.sdk().evaluate({"store": "s1"}).value
    members = [
        viewed("s1", stated, "store", device_id=unit, context_json={"store": "s1"})
        for unit, stated in {"u1": variant, "u2": variant, "u3": OTHER[variant]}.items()
    ]
    assert ok(shop.track(members))["stored"] == 2
    assert shop.feed.refreshed()["units"] == 2


def test_a_body_that_no_plugin_sends_is_refused_clearly(shop):
    shop.register()
    refused(shop.track({"event_name": "order"}), 422, "JSON array")
    refused(shop.http.post("/track", json=[]), 401, "client_key")
    refused(shop.http.post("/track?client_key=wrong", json=[order(device_id="u1")]), 401)
    refused(shop.track([order(device_id="u" * 600_000)]), 413, "smaller batches")
    odd = [{}, order(device_id={"a": 1}), viewed([1], {}, [], device_id="u1"), viewed("u1", "control", "x\0")]
    odd[-1]["properties_json"]["experimentId"] = "te\0st"
    assert ok(shop.track([*odd, order(device_id="u1", properties_json=7)]))["stored"] == 1
