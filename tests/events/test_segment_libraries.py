"""Segment's and RudderStack's own JavaScript libraries, in Node and in Chromium, against a real server."""

import os
import subprocess
from datetime import UTC, datetime
from http.client import HTTPConnection

import pytest

from testkit.browser import chromium
from testkit.load import until
from testkit.receiver import Answer, Receiver
from testkit.server import Server
from tests.events.feed import HOUR, Feed, sums

pytestmark = pytest.mark.slow

# Each script sets up `client` as the manual does, and `finish`.
NODE = {
    "segment": """
        const client = new (require("@segment/analytics-node").Analytics)({ writeKey: key, host: url });
        const finish = () => client.closeAndFlush();
    """,
    "rudderstack": """
        const client = new (require("@rudderstack/rudder-sdk-node"))(key, { dataPlaneUrl: url });
        const finish = () => client.flush();
    """,
}
SHOP = """
    for (let number = 0; number < 100; number++) {
      const anonymousId = `${id}-device-${number}`, userId = `${id}-${number}`;
      const seen = { experiment_id: id, variation_name: ["control", "treatment"][number % 2] };
      client.track({ anonymousId, event: "Experiment Viewed", properties: seen, timestamp: new Date(then) });
      client.identify({ userId, anonymousId });
      const order = { userId, event: id, properties: { total: 10 + (number % 2) }, messageId: userId };
      for (const _ of "twice") client.track({ ...order, timestamp: new Date(Date.parse(then) + 60_000) });
    }
    finish();
"""
SEGMENT = "@segment/analytics-next/dist/umd/index.js"
RUDDERSTACK = "@rudderstack/analytics-js/dist/npm/modern/bundled/umd/index.js"
BATCHING = '{ integrations: { "Segment.io": { deliveryStrategy: { strategy: "batching" } } } }'
LOAD_SEGMENT = (
    "[window.client] = await AnalyticsNext.AnalyticsBrowser.load({ writeKey: key, cdnURL: url }, %s);"
)
LOAD_RUDDERSTACK = """
    window.client = new rudderanalytics.RudderAnalytics();
    await new Promise((onLoaded) => client.load(key, url, { configUrl: url, onLoaded, ...%s }));
"""
BROWSER = {
    "segment": (SEGMENT, LOAD_SEGMENT % "{}", "/v1/t"),
    "segment-batches": (SEGMENT, LOAD_SEGMENT % BATCHING, "/v1/b"),
    "rudderstack": (RUDDERSTACK, LOAD_RUDDERSTACK % "{}", "/v1/track"),
    "rudderstack-beacons": (
        RUDDERSTACK,
        LOAD_RUDDERSTACK % "{ useBeacon: true, beaconQueueOptions: { flushQueueInterval: 100 } }",
        "/beacon/v1/batch",
    ),
}


def register(server, id):
    """Return the feed and an app's token, for an experiment whose orders are events of its own name."""
    feed, orders = Feed(server.http), {"event": id, "value": "total", "aggregate": "sum", "window": "1h"}
    feed.register(id, metrics=[{"name": "revenue", "events": orders}])
    return feed, feed.token("events")["Authorization"].split()[1]


@pytest.mark.parametrize("library", NODE)
def test_a_server_in_node_feeds_an_experiment(server, node_modules, library):
    id, then = f"node-{library}", (datetime.now(UTC) - 5 * HOUR).isoformat()
    feed, key = register(server, id)
    script = f"const [url, key, id, then] = process.argv.slice(1); {NODE[library]} {SHOP}"
    environment = os.environ | {"NODE_PATH": str(node_modules), "no_proxy": "127.0.0.1"}
    subprocess.run(["node", "-e", script, server.url, key, id, then], env=environment, check=True, timeout=90)
    assert sums(feed.refreshed(id), "revenue") == [500, 550]


@pytest.fixture(scope="module")
def browser():
    # It resolves no outside name. Aborting requests with Playwright would also answer the CORS preflights.
    with chromium() as started:
        yield started


@pytest.fixture
def shop(browser, server):
    """A page of another origin. A request to any third host can't connect, and fails the test."""
    with Receiver(Answer(200, {"Content-Type": "text/html"}, b"<title>Shop</title>")) as site:
        context, requested = browser.new_context(), []
        context.on("request", lambda request: requested.append(request.url))
        page = context.new_page()
        page.goto(f"{site.url}/cart")
        yield page
        context.close()
    assert [url for url in requested if not url.startswith((site.url, server.url, "blob:"))] == []


@pytest.mark.parametrize("library", BROWSER)
def test_a_page_on_another_site_feeds_an_experiment(server, node_modules, shop, library):
    id, (bundle, load, path), sent = f"page-{library}", BROWSER[library], []
    feed, key = register(server, id)
    shop.on("request", lambda request: sent.append(request.url.partition("?")[0]))
    shop.add_script_tag(path=node_modules / bundle)
    shop.evaluate(
        f"""async ([url, key, id]) => {{
          {load}
          await client.page();
          await client.track("Experiment Viewed", {{ experiment_id: id, variation_name: "treatment" }});
          await client.identify(id);
          await client.track(id, {{ total: 34.5 }});
        }}""",
        [server.url, key, id],
    )
    # Waiting through the page lets the browser's requests go on.
    until(lambda: shop.wait_for_timeout(100) or feed.counts().get(id))
    until(lambda: shop.wait_for_timeout(100) or feed.refreshed(id)["units"])
    assert server.url + path in sent
    assert (feed.counts()[id], feed.refreshed(id)["units"]) == (1, 1)


def test_a_page_may_post_an_event_without_any_library(server, shop):
    feed, key = register(server, "page-fetch")
    receipt = shop.evaluate(
        """([url, key]) => fetch(`${url}/events`, {
          method: "POST",
          headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
          body: JSON.stringify({ unit: "u1", event: "page-fetch", time: new Date() }),
        }).then((response) => response.json())""",
        [server.url, key],
    )
    assert (receipt["stored"], feed.counts()["page-fetch"]) == (1, 1)


def test_a_body_that_stalls_gets_an_answer_that_every_library_retries(tmp_path):
    with Server(f"sqlite:///{tmp_path}/a.db", body_timeout_seconds=0.2) as server:
        connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("POST", "/v1/batch", b'{"batch": [', {"Content-Length": "1000"})
        response = connection.getresponse()
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        connection.close()
