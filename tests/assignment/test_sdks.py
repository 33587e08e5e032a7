"""GrowthBook's own SDKs against a real server: Python in this process, and JavaScript in Chromium."""

import json
import random
import re
import subprocess
import threading
import time
import uuid
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from growthbook import GrowthBook

from alphaledger import Client
from alphaledger.assignment.features import Feature, look_up
from testkit.api import Api, ok
from testkit.browser import chromium
from testkit.server import Server
from tests.assignment.shop import users
from tests.assignment.test_serving import AUDIENCES
from tests.cli.test_commands import run  # noqa: F401
from tests.events.feed import BOUGHT, Feed, exposure

README = (Path(__file__).parents[2] / "README.md").read_text()
ESM = "/@growthbook/growthbook/dist/esm"
MODULES = {
    "@growthbook/growthbook": f"{ESM}/index.mjs",
    "@growthbook/growthbook/plugins": f"{ESM}/plugins/index.mjs",
    "dom-mutator": "/dom-mutator/dist/dom-mutator.esm.js",
}


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url, server.token) as opened:
        yield opened


@pytest.fixture(scope="module")
def key(server):
    return Api(server.http).token("events")["Authorization"].removeprefix("Bearer ")


@pytest.fixture
def page(node_modules, server):
    """A page of another origin than the service's, which can import the SDK as a bundler would let it."""
    files = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=node_modules))
    threading.Thread(target=files.serve_forever).start()
    try:
        with chromium() as browser:  # It resolves no name but loopback's.
            opened = browser.new_page()
            opened.goto(f"http://127.0.0.1:{files.server_port}/@growthbook/")
            opened.add_script_tag(type="importmap", content=json.dumps({"imports": MODULES}))
            opened.evaluate("window.process = {env: {NODE_ENV: 'production'}}")
            yield opened
    finally:
        files.shutdown()
        files.server_close()


@pytest.fixture
def say(run):  # noqa: F811
    def printed(line):
        code, output, errors = run(line)
        assert code == 0, errors
        return output

    return printed


def register(client, id, variants=("control", "treatment"), **assignment):
    events = {"event": f"{id} order", "value": "total", "aggregate": "sum", "window": "1h"}
    design = {"id": id, "variants": variants, "feed": "events", "ledger": None}
    return client.register(design, assignment=assignment, metrics=[{"name": "revenue", "events": events}])


def arrived(client, id, event):
    """Wait for an exposure and an event, and return the variant that was reported."""
    deadline = time.monotonic() + 30
    while True:
        found = client.events.arrivals()
        variants = [each.variant for each in found.exposures if each.experiment == id and each.count]
        if variants and any(each.event == event and each.count for each in found.events):
            return variants
        assert time.monotonic() < deadline, found.refusals
        time.sleep(0.05)


def test_the_lines_for_python_work_as_the_command_prints_them(say, client, key, server):
    register(client, "py-lines", by="account", values={"control": False, "treatment": {"it's": None}})
    scope = {"user_id": 17}
    exec(say("assignment py-lines --code python").replace("EVENTS_TOKEN", key), scope)
    found = client.assignment.get("py-lines", 17)
    assert scope["variant"] == found.value
    assert arrived(client, "py-lines", "py-lines order") == [found.variant]
    assert f'17 gets "{found.variant}", as ' in say("assignment py-lines --unit 17")
    assert key not in server.log


def test_the_commands_ramp_pause_and_roll_back(say, client):
    register(client, "commands", layer="commands")
    say("amend commands --set assignment.traffic=0.25")
    assert say("pause commands") == 'Everybody gets "control", as it is paused.\n'
    assert say("resume commands") == 'It splits 25% of everybody between "control" and "treatment".\n'
    assert client.finalize("commands", shipped="treatment").assignment.layer == "commands"
    assert say("assignment commands") == 'It has rolled out "treatment" to everybody.\n'
    assert "nothing is shipped" in say("rollback commands")


@pytest.mark.slow
def test_the_lines_for_javascript_work_in_a_browser(page, client, key):
    register(client, "js-lines")
    lines = client.assignment.get("js-lines").code["javascript"].replace("EVENTS_TOKEN", key)
    page.add_script_tag(type="module", content=f"const userId = 'ü😀';\n{lines}window.variant = variant;")
    found = client.assignment.get("js-lines", "ü😀")
    assert page.wait_for_function("window.variant").json_value() == found.variant
    assert arrived(client, "js-lines", "js-lines order") == [found.variant]


@pytest.mark.slow
def test_the_javascript_sdk_keeps_to_audiences_and_holdouts(page, client, key, server):
    for at, (audience, _, _) in enumerate(AUDIENCES):
        register(client, f"audience-{at}", audience=audience)
    metrics = {"feed": "events", "metrics": [BOUGHT], "assignment": {}}
    client.register({"id": "js-launch", "variants": ["old", "new"]} | metrics)
    client.finalize("js-launch", shipped="new")
    client.register({"id": "js-holdout", "variants": ["held", "all"], "holdout_of": ["js-launch"]} | metrics)
    script = """async ([apiHost, clientKey, cases]) => {
      const sdk = new (await import("@growthbook/growthbook")).GrowthBookClient({ apiHost, clientKey });
      await sdk.init();
      return cases.map(([feature, attributes]) => {
        const seen = [];
        const trackingCallback = (_, result) => seen.push(result.key);
        return [sdk.evalFeature(feature, { attributes, trackingCallback }).value, seen];
      });
    }"""
    for at, (audience, inside, outside) in enumerate(AUDIENCES):
        cases = [[f"audience-{at}", {"id": "u1"} | each] for each in inside + outside]
        exposures = [len(seen) for _, seen in page.evaluate(script, [server.url, key, cases])]
        assert exposures == [1] * len(inside) + [0] * len(outside), audience
    found = page.evaluate(script, [server.url, key, [["js-launch", {"id": unit}] for unit in users(40)]])
    assert {(value, *seen) for value, seen in found} == {("old", "held"), ("new", "all")}
    assert [value for value, _ in found] == [client.assignment.get("js-launch", u).value for u in users(40)]


def many_ids():
    draw, letters = random.Random(0), "abcXYZ-_ üßжשלום日本語😀🧪𝒳"
    return [
        *range(1, 20_001),
        *(draw.randrange(-(2**53) + 1, 2**53) for _ in range(9_000)),
        *(number + 0.5 for number in range(1_000)),
        *(f"user-{number}" for number in range(20_000)),
        *(str(uuid.UUID(int=draw.getrandbits(128))) for _ in range(20_000)),
        *(f"é{''.join(draw.choices(letters, k=draw.randrange(30)))}{number}" for number in range(30_000)),
    ]


@pytest.mark.slow
def test_both_sdks_and_the_service_agree_on_100_000_ids(page, client, key, server):
    id, ids = "agreement", many_ids()
    register(client, f"{id}-neighbour", layer=id, traffic=0.15)
    register(client, id, ["control", "a", "b", "c"], layer=id, traffic=0.5, adaptive=True, force={"7": "c"})
    register(client, f"{id}-later", layer=id, traffic=0.1)
    client.update(id, assignment={"traffic": 0.7})
    for weights in [1, 0, 1, 1], [1, 0, 1, 0]:
        Api(server.http).http.post(f"/experiments/{id}/phases", json={"weights": weights}).raise_for_status()
    feature, now = Feature.of(client.experiment(id)), datetime.now(UTC)
    found = [look_up(feature, [], now, str(unit)) for unit in ids]
    expected = [[each.variant, each.in_experiment] for each in found]
    assert len(ids) == 100_000
    assert sum(each.in_experiment for each in found) == pytest.approx(70_000, abs=1000)
    for at in range(6, len(ids), 2500):
        assert client.assignment.get(id, str(ids[at])) == found[at]

    sdk = GrowthBook(api_host=server.url, client_key=key)
    sdk.load_features(force_refresh=True)
    in_python = []
    for unit in ids:
        sdk.set_attributes({"id": unit})
        result = sdk.eval_feature(id)
        in_python.append([result.value, result.source == "experiment"])
    sdk.destroy()
    assert in_python == expected

    script = """async ([apiHost, clientKey, feature, ids]) => {
      const sdk = new (await import("@growthbook/growthbook")).GrowthBookClient({ apiHost, clientKey });
      await sdk.init();
      const results = JSON.parse(ids).map((id) => sdk.evalFeature(feature, { attributes: { id } }));
      return JSON.stringify(results.map(({ value, source }) => [value, source === "experiment"]));
    }"""
    assert json.loads(page.evaluate(script, [server.url, key, id, json.dumps(ids)])) == expected

    rows = [exposure(each.unit, each.variant, now) for each in found if each.in_experiment]
    assert Feed(server.http).expose(rows, id)["stored"] == len(rows)


@pytest.mark.slow
def test_the_readmes_first_assigned_experiment_works_as_written(node_modules, tmp_path):
    shell = re.search(r"```sh\n(api\(\) \{.*?\})\n", README, re.DOTALL)[1]
    section = README.partition("## Assign, track and gate")[2]
    setup, app, gate = re.findall(r"```(?:sh|js)\n(.*?)```", section, re.DOTALL)[:3]
    assert len(app.splitlines()) < 15
    (tmp_path / "app.mjs").write_text(app)
    (tmp_path / "node_modules").symlink_to(node_modules)
    with Server(f"sqlite:///{tmp_path}/alphaledger.db") as server:
        script = f"{shell}\n{setup}\n{gate}"
        done = subprocess.run(
            ["bash", "-ec", script], env=server.environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        variant, *_, verdict = done.stdout.splitlines()
        assert variant == ok(server.http.get("/experiments/new-cart/assignment?unit=u1"))["variant"]
        assert json.loads(verdict)["verdict"] == "wait"
        [result] = Feed(server.http).refreshed("new-cart")["results"]
        assert result["open"]["control_units"] + result["open"]["units"] == 1
        assert (result["open"]["control_mean"] or result["open"]["mean"]) == 1
