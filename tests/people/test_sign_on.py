"""Signing in with Chromium and a real provider, to two replicas that take turns below nginx's path prefix."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from sqlalchemy import create_engine, text

from testkit.api import ok, refused
from testkit.browser import UNFINISHED, Tab, chromium
from testkit.load import command
from testkit.nginx import nginx
from testkit.postgres import free_port
from testkit.receiver import Answer, Receiver
from testkit.server import Server

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
SECRET = "a secret: with+signs/that%need=escaping"
DESIGN = {
    "Name": "one-page",
    "Hypothesis": "Fewer steps sell more",
    "Column": "paid",
    "Rate today (%)": "10",
    "New users a day": "2000",
    "Improvement to look for (%)": "5",
}
SIGN_IN = "Sign in with your company account"


@pytest.fixture(scope="module")
def site(node_modules, tmp_path_factory):
    folder, port, providers_port = tmp_path_factory.mktemp("sign-on"), free_port(), free_port()
    url, issuer = f"http://127.0.0.1:{port}/tools/ab", f"http://127.0.0.1:{providers_port}"
    script = ["node", Path(__file__).with_name("provider.mjs"), str(providers_port), SECRET, f"{url}/"]
    settings = {"oidc_issuer": issuer, "oidc_client_id": "alphaledger", "oidc_client_secret": SECRET}
    with ExitStack() as stack:
        environment = os.environ | {"NODE_PATH": str(node_modules)}
        provider = stack.enter_context(subprocess.Popen(script, env=environment, stdout=subprocess.PIPE))
        stack.callback(provider.terminate)
        assert b"listening\n" in iter(provider.stdout.readline, b"")
        database = f"sqlite:///{folder}/alphaledger.db"
        replicas = [stack.enter_context(Server(database, public_url=url, **settings)) for _ in range(2)]
        upstream = "".join(f"server 127.0.0.1:{each.port};" for each in replicas)
        location = "location /tools/ab/ { proxy_pass http://replicas/; }"
        stack.enter_context(nginx(folder, port, location, f"upstream replicas {{ {upstream} }}"))
        admin = replicas[0].http
        for group, scope in ("growth", "write"), ("staff", "write"), ("admins", "admin"):
            ok(admin.put(f"/groups/{group}", json={"scope": scope}))
        browser = stack.enter_context(chromium())
        yield SimpleNamespace(url=url, issuer=issuer, admin=admin, replicas=replicas, browser=browser)
        logs = "".join(each.log for each in replicas)
        assert [word for word in ('"level":"error"', SECRET, "alp_") if word in logs] == []


@pytest.fixture
def new_tab(site):
    tabs = []

    def opened():
        tabs.append(Tab(site.browser, site.url))
        return tabs[-1]

    yield opened
    behave(site, "usual")
    for tab in tabs:
        shown = tab.page.locator("body").inner_text()
        tab.close()
        assert (tab.errors, UNFINISHED.findall(shown)) == ([], [])
        assert [url for url in tab.outside_requests if not url.startswith("http://127.0.0.1:")] == []


def behave(site, mode):
    httpx.post(f"{site.issuer}/control/{mode}").raise_for_status()


def at_provider(tab, path=""):
    tab.open(path)
    tab.press(SIGN_IN)
    tab.page.get_by_label("Account").wait_for()
    return tab


def sign_in(tab, account, path=""):
    at_provider(tab, path).fill({"Account": account})
    tab.press("Continue")
    tab.page.locator("h1").wait_for()
    return tab


def secret_of(tab):
    return tab.page.evaluate("localStorage.getItem('alphaledger.token/tools/ab')")


def is_refused(tab, words):
    expect(tab.page.locator(".signin").get_by_role("alert")).to_contain_text(words)
    assert secret_of(tab) is None


def code_for(site, account):
    """Sign in at the provider without a browser. Return what the dashboard would send to finish."""
    started = ok(httpx.post(f"{site.url}/sign-in", headers={"X-Forwarded-Host": "elsewhere.example"}))
    with httpx.Client(base_url=site.issuer) as http:
        form = http.get(started["url"]).headers["location"]
        back = http.get(http.get(form, params={"account": account}).headers["location"]).headers["location"]
    assert back.startswith(f"{site.url}/?")
    answer = dict(parse_qsl(urlsplit(back).query))
    return {"code": answer["code"], "state": answer["state"], "verifier": started["verifier"]}


def test_a_person_signs_in_works_on_every_replica_and_signs_out(site, new_tab):
    tab = sign_in(new_tab(), "dana", "ledgers")
    expect(tab.page.locator("h1")).to_have_text("Ledgers")
    assert tab.page.url == f"{site.url}/#/ledgers"
    headers = {"Authorization": f"Bearer {secret_of(tab)}"}
    for replica in site.replicas:
        me = ok(replica.http.get("/me", headers=headers))
        assert (me["name"], me["scope"], me["teams"]) == ("dana@shop.example", "write", ["growth"])
    tab.page.get_by_role("link", name="Account").click()
    tab.press("New token")
    tab.fill({"Name": "laptop"})
    tab.press("Create it")
    own = tab.dialog.locator("code").inner_text()
    assert "dana@shop.example" in command(site.replicas[1], "whoami", ALPHALEDGER_TOKEN=own).stdout
    tab.press("Close")
    with tab.page.expect_response(f"{site.url}/session"):
        tab.press("Sign out")
    for replica in site.replicas:
        refused(replica.http.get("/me", headers=headers), 401)


@pytest.mark.parametrize(
    ("account", "words"),
    [("stranger", "no access"), ("unverified", "no access"), ("nobody", "access_denied")],
)
def test_signing_in_is_no_permission(site, new_tab, account, words):
    ok(site.admin.put("/people/invited@shop.example", json={"scope": "admin"}))
    is_refused(sign_in(new_tab(), account), words)


def test_a_code_works_once_and_only_where_its_sign_in_began(site, new_tab):
    theirs = code_for(site, "eve")
    link = f"{site.url}/?code={theirs['code']}&state={theirs['state']}"
    for tab in new_tab(), at_provider(new_tab()):
        tab.page.goto(link)
        is_refused(tab, "not started in this browser tab")
    mixed = code_for(site, "dana") | {"code": code_for(site, "ada")["code"]}
    refused(httpx.post(f"{site.url}/session", json=mixed), 401, "invalid_grant")
    ok(httpx.post(f"{site.url}/session", json=theirs), 201)
    refused(httpx.post(f"{site.url}/session", json=theirs), 401, "invalid_grant")


def test_an_expired_session_leads_back_to_the_same_page(site, new_tab):
    tab = sign_in(new_tab(), "eve", "experiments?show=mine")
    expect(tab.page.locator("h1")).to_have_text("Experiments")
    with create_engine(site.replicas[0].database_url).begin() as connection:
        connection.execute(text("UPDATE tokens SET expires = created_at WHERE is_session"))
    is_refused(tab, "session expired")
    tab.press(SIGN_IN)  # The provider still knows her.
    expect(tab.page.locator("h1")).to_have_text("Experiments")
    assert tab.page.url.endswith("#/experiments?show=mine")


def test_rotated_keys_are_followed_and_wrong_ones_refused(site, new_tab):
    for mode in "usual", "rotated", "rotated":
        behave(site, mode)
        assert secret_of(sign_in(new_tab(), "dana"))
    behave(site, "wrong-keys")
    is_refused(sign_in(new_tab(), "dana"), "bad_signature")


def test_a_provider_that_is_down_stops_only_new_sign_ins(site, new_tab):
    working, halfway, late = sign_in(new_tab(), "dana"), code_for(site, "eve"), new_tab()
    behave(site, "down")
    late.open("")
    late.press(SIGN_IN)
    is_refused(late, "identity provider is not answering")
    refused(httpx.post(f"{site.url}/session", json=halfway), 503, "identity provider")
    expect(working.open("ledgers").locator("h2")).to_contain_text(["default"])
    late.page.get_by_text("Use a token instead").click()
    late.fill({"Token": site.replicas[0].token})
    late.press("Sign in")
    expect(late.page.locator("h1")).to_have_text("Experiments")


def test_a_page_on_another_site_cannot_use_the_session(site, new_tab):
    tab = sign_in(new_tab(), "ada")
    assert not any(secret_of(tab) in cookie["value"] for cookie in tab.context.cookies())
    with Receiver(Answer(200, {"Content-Type": "text/html"}, b"<p>Another site</p>")) as other:
        page = tab.context.new_page()
        page.goto(other.url)
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).then(() => {})"
        for path in "experiments/any/start", "events":
            with page.expect_response(f"{site.url}/{path}") as answered:
                page.evaluate(post, f"{site.url}/{path}")
            assert answered.value.status == 401


def test_a_draft_goes_through_review_in_the_dashboard(site, new_tab):
    ok(site.admin.post("/ledgers", json={"name": "launches"}))
    ada = sign_in(new_tab(), "ada", "ledgers/launches")
    ada.press("Require review")
    ada.press("Require it")
    expect(ada.page.get_by_role("button", name="Stop requiring review")).to_be_visible()

    dana = sign_in(new_tab(), "dana", "planner?ledger=launches")
    dana.fill(DESIGN)
    expect(dana.section("Plan")).to_contain_text("days")
    dana.press("Save as a draft")
    expect(dana.section("Review")).to_contain_text("somebody else has to approve it")
    expect(dana.page.get_by_role("button", name="Start", exact=True)).to_have_count(0)

    eve = sign_in(new_tab(), "eve")
    eve.section("Needs you today").get_by_role("link", name="one-page").click()
    expect(eve.section("Review")).to_contain_text(re.compile(r"Fewer steps.*dana@shop.example.*Power\d+%"))
    expect(eve.page.get_by_role("button", name="Delete")).to_have_count(0)
    eve.press("Approve")
    eve.press("Approve it")
    dana.press("Start")
    dana.press("Start it")
    expect(dana.section("Changes")).to_contain_text(re.compile("Started it.*Approved it.*eve@shop.example"))
    for tab, count in (dana, 1), (eve, 0):
        page = tab.open("experiments")
        page.get_by_label("Show").select_option("Mine")
        expect(page.locator("table.experiments tbody tr")).to_have_count(count)

    ada.open("people")
    ada.press("Edit dana@shop.example")
    ada.fill({"They may": ["read"], "Only on launches": True})
    ada.press("Save")
    expect(ada.section("People")).to_contain_text("launches, from an admin")
    ada.press("Remove eve@shop.example")
    ada.press("Remove")
    is_refused(eve, "signed out")
    ada.open("audit?by=eve@shop.example&subject=experiments")
    expect(ada.page.locator("tbody tr")).to_have_text([re.compile("Approve.*experiments/one-page")])
    with ada.page.expect_download() as download:
        ada.press("Export as CSV")
    assert len(Path(download.value.path()).read_text("utf-8-sig").splitlines()) == 2
    for name in "dana", "eve":
        ok(site.admin.put(f"/people/{name}@shop.example", json={}))
