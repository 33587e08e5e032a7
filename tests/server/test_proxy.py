"""Everything works below a path prefix of a real nginx, set up as the recipe says."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest

from alphaledger import Client
from testkit.api import Api, design, ok, refused, rows
from testkit.browser import Tab, chromium
from testkit.load import command
from testkit.nginx import nginx as serving
from testkit.postgres import free_port

RECIPES = Path(__file__).parents[2] / "docs/recipes"
# The recipe's own, one that is also the name of a route, and one that the proxy does not announce.
ANNOUNCED = "/alphaledger", "/experiments"
SILENT = "/tools/ab"


@pytest.fixture(scope="module")
def nginx(server, tmp_path_factory):
    """Its URL. It has nothing outside the prefixes."""
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    recipe = (RECIPES / "nginx.conf").read_text().replace("http://127.0.0.1:8000", server.url)
    locations = [recipe.replace("/alphaledger", prefix) for prefix in ANNOUNCED]
    locations.append(f"location {SILENT}/ {{ proxy_pass {server.url}/; }}")
    with serving(folder, port, "".join(locations)) as url:
        yield url


@pytest.fixture(scope="module")
def winner(server):
    ok(server.http.post("/ledgers", json={"name": "proxied"}))
    Api(server.http).win("proxied", ledger="proxied")
    return "proxied"


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser, nginx):
    tab = Tab(browser, nginx)
    yield tab
    tab.close()
    assert tab.errors == []


@pytest.mark.parametrize("prefix", ANNOUNCED)
def test_a_location_and_the_openapi_server_lead_back_through_the_proxy(nginx, server, winner, prefix):
    id = f"located-{prefix[1:]}"
    with httpx.Client(headers=server.http.headers) as http:
        created = http.post(f"{nginx}{prefix}/experiments", json=design(id, ledger=winner))
        assert created.headers["Location"] == f"{prefix}/experiments/{id}"
        assert ok(http.get(created.url.join(created.headers["Location"])))["id"] == id
        assert ok(http.get(f"{nginx}{prefix}/openapi.json"))["servers"] == [{"url": prefix}]
        refused(http.get(f"{nginx}{prefix}/experiments/absent"), 404, "absent")
    assert "servers" not in ok(server.http.get("/openapi.json"))


@pytest.mark.parametrize(
    ("given", "prefix"),
    [
        ([], ""),
        (["/"], ""),
        (["ab/"], "/ab"),
        (["/tools, /ab"], "/tools/ab"),
        (["/tools", "/ab"], "/tools/ab"),
        (["/a%20b"], "/a%20b"),
        (["//host.test"], "/host.test"),
        (["/\\host.test"], "/%5Chost.test"),
        (["https://host.test"], "/https:/host.test"),
        (["/../a?b#{c}"], "/a%3Fb%23%7Bc%7D"),
    ],
)
def test_a_prefix_is_only_ever_a_path_on_this_host(server, winner, given, prefix):
    headers = [("X-Forwarded-Prefix", value) for value in given]
    created = server.http.post("/experiments", json=design("prefixed", ledger=winner), headers=headers)
    assert created.headers["Location"] == f"{prefix}/experiments/prefixed"
    document = server.http.get("/openapi.json", headers=headers)
    assert ok(document).get("servers") == ([{"url": prefix}] if prefix else None)
    assert document.headers["Vary"] == "X-Forwarded-Prefix"


@pytest.mark.parametrize("slash", ["", "/"])
def test_the_client_the_commands_and_the_gate_script_work_below_a_prefix(nginx, server, winner, slash):
    url, id = f"{nginx}/alphaledger{slash}", f"below-{len(slash)}"
    first = 100_000 * len(slash)  # The same data gets only one try on a ledger.
    data = rows(first, value=[range(first, first + 50_000), range(first + 5000, first + 55_000)]).write_csv()
    assert len(data) > 2**20, "nginx's own limit"
    with Client(url, server.token) as client:
        client.register(design(id, ledger=winner))
        with httpx.Client(base_url=url, headers=server.http.headers, timeout=120) as http:
            Api(http).send(data, id)
        assert client.gate(id).launch
    assert json.loads(command(server, "gate", id, "--json", ALPHALEDGER_URL=url).stdout)["verdict"] == "pass"
    environment = server.environment | {"ALPHALEDGER_URL": url}
    assert subprocess.run(["sh", RECIPES / "gate.sh", id], env=environment).returncode == 0


@pytest.mark.parametrize("prefix", [ANNOUNCED[0], SILENT])
def test_the_dashboard_and_the_docs_page_stay_below_the_prefix(tab, nginx, server, winner, prefix):
    tab.url = nginx + prefix
    tab.sign_in(server.token).page.get_by_role("heading", name="Experiments").wait_for()
    page = tab.open(f"experiments/{winner}")
    tab.headline.filter(has_text="Ship “treatment”").wait_for()
    page.get_by_role("link", name="API", exact=True).click()
    page.locator("#operations-ledgers-list_ledgers .opblock-summary-control").click()
    page.get_by_role("button", name="Try it out").click()
    with page.expect_response("**/ledgers?*") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.status == 200
    assert page.get_by_text("Resolver error").count() == 0
    page.get_by_role("link", name="Dashboard").click()
    page.get_by_role("heading", name="Experiments").wait_for()
    assert tab.outside_requests == []


def test_a_token_is_not_sent_to_a_service_below_another_prefix(tab, nginx, server):
    tab.url = nginx + ANNOUNCED[0]
    tab.sign_in(server.token).page.get_by_role("heading", name="Experiments").wait_for()
    tab.page.goto(nginx + SILENT)
    tab.page.get_by_role("heading", name="Sign in").wait_for()
