"""Signing in and out, staying current, and what is shown when that fails."""

import re

from playwright.sync_api import expect

from testkit.api import Api, ok, summaries
from testkit.server import Server

TIE, WIN = summaries((1000, 10, 1), (1000, 10, 1)), summaries((9000, 10, 1), (9000, 10.1, 1))


def issue(live, scope, **fields):
    return ok(live.http.post("/tokens", json={"name": "ui", "scope": scope} | fields))


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_signing_in_checks_the_token_and_leads_to_the_page_asked_for(new_tab, live, name, ledger):
    live.win(name, ledger=ledger())
    tab = new_tab()
    page = tab.open(f"experiments/{name}")
    for token, cause in (
        ("wrong", "unknown"),
        ("“pasted”", "plain letters"),
        (issue(live, "gate")["token"], "scope"),
    ):
        sign_in(page, token)
        expect(page.locator("form").get_by_role("alert")).to_contain_text(cause)
    token = issue(live, "read")["token"]
    sign_in(page, f" {token} ")
    expect(tab.headline).to_have_text("Ship “treatment”")
    assert page.evaluate("localStorage.length") == 0
    assert not any(token in url for url in tab.requests)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")
    assert token not in page.evaluate("Object.values(sessionStorage)")


def test_a_remembered_token_serves_other_tabs_until_one_signs_out(new_tab, server):
    tab = new_tab()
    page = tab.open("")
    page.get_by_label("Stay signed in").check()
    sign_in(page, server.token)
    expect(page.locator("h1")).to_have_text("Experiments")
    other = tab.context.new_page()
    other.goto(server.url)
    other.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_a_token_in_a_link_leaves_the_address_and_the_history(new_tab, server):
    tab = new_tab().sign_in(server.token)
    expect(tab.page.locator("h1")).to_have_text("Experiments")
    assert tab.page.url == f"{server.url}/#/"
    tab.page.go_back()
    assert tab.page.url == "about:blank"


def test_a_new_tab_is_signed_in_for_as_long_as_another_is_open(tab, live, name, ledger):
    live.win(name, ledger=ledger())
    other = tab.context.new_page()
    other.goto(f"{tab.url}/#/experiments/{name}")
    expect(other.locator("h1")).to_have_text(name)
    assert other.evaluate("localStorage.length") == 0
    other.get_by_role("button", name="Sign out").click()
    expect(tab.page.locator("h1")).to_have_text("Sign in")


def test_an_outdated_link_leaves_a_good_token_alone(tab):
    tab.page.goto(f"{tab.url}/#token=outdated")
    expect(tab.notice).to_contain_text("The token in that link was not used")
    tab.page.reload()
    expect(tab.page.locator("h1")).to_have_text("Experiments")


def test_an_address_without_the_hash_leads_to_its_page(tab, live, name, ledger):
    live.win(name, ledger=ledger())
    for path, words in {
        "planner": "Plan an experiment",
        f"experiments/{name}": name,
        "nope/deeper": "no such page",
    }.items():
        tab.page.goto(f"{tab.url}/{path}", wait_until="commit")
        expect(tab.page.locator("main")).to_contain_text(words)


def test_an_update_keeps_focus_and_scroll(tab, live, name, ledger):
    live.analyse(TIE, name, ledger=ledger())
    page = tab.open(f"experiments/{name}")
    expect(page.get_by_role("slider")).to_be_visible()
    link = tab.section("Design").get_by_role("link")
    link.focus()
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    with page.expect_response(lambda response: response.url.endswith(name) and response.status == 304):
        pass
    live.send(WIN, name)
    expect(tab.headline).to_have_text("Ship “treatment”")
    expect(page.get_by_role("slider")).to_contain_text("20,000 units")
    expect(link).to_be_focused()
    assert abs(link.bounding_box()["y"] - top) < 2
    assert sum("/history" in url for url in tab.requests) == 2


def test_a_revoked_token_takes_the_verdict_off_the_screen(new_tab, live, name, ledger):
    live.win(name, ledger=ledger())
    issued = issue(live, "read")
    tab = new_tab().sign_in(issued["token"])
    page = tab.open(f"experiments/{name}")
    expect(tab.headline).to_have_text("Ship “treatment”")
    ok(live.http.delete(f"/tokens/{issued['id']}"))
    expect(page.locator("main")).to_contain_text("You were signed out: this token is unknown or was revoked")
    assert "Ship" not in page.content()


def test_no_verdict_stands_while_the_server_is_away(new_tab, tmp_path):
    with Server(f"sqlite:///{tmp_path}/away.db") as server:
        listing, tab = (new_tab(server.url).sign_in(server.token) for _ in range(2))
        expect(listing.page.locator("main")).to_contain_text("No experiments yet")
        Api(server.http).win()
        page = tab.open("experiments/test")
        expect(tab.headline).to_have_text("Ship “treatment”")
        expect(listing.page.locator(".badge")).to_have_text(
            ["Ready to ship: 1", "Ready to ship", "Ready to ship"]
        )
        server.stop()
        expect(tab.headline).to_have_text("Verdict unavailable")
        expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
        expect(listing.page.locator(".badge")).to_have_text(["Unknown"])
        assert "Ship" not in page.content()
        listing.page.get_by_label("Show").select_option("Finalized")
        expect(listing.page.locator("main")).to_contain_text("This list could not be loaded")
        expect(listing.page.locator("tbody tr")).to_have_count(0)
        listing.open("ledgers")
        expect(listing.page.locator("main")).to_contain_text("This page could not be loaded")
        server.launch().wait()
        expect(tab.headline).to_have_text("Ship “treatment”")
        expect(page.get_by_role("alert")).to_be_empty()


def test_no_verdict_stands_while_a_request_hangs(new_tab, server, live, name, ledger):
    live.win(name, ledger=ledger())
    tab = new_tab()
    tab.page.clock.install()
    page = tab.sign_in(server.token).open(f"experiments/{name}")
    expect(tab.headline).to_have_text("Ship “treatment”")
    held = []
    page.route(f"**/experiments/{name}", lambda route: held.append(route))
    with page.expect_request(f"**/experiments/{name}"):
        page.clock.fast_forward(2500)
    page.clock.fast_forward(9000)
    expect(page.get_by_role("alert")).to_contain_text("Waiting for the server")
    expect(tab.headline).to_have_text("Verdict unavailable")
    held[0].continue_()
    expect(tab.headline).to_have_text("Ship “treatment”")


def test_what_is_missing_or_out_of_reach_is_explained(new_tab, live, name, ledger):
    tab = new_tab().sign_in(issue(live, "read", ledgers=[ledger()])["token"])
    for path, words in {
        "experiments/no-such": 'There is no experiment "no-such"',
        "ledgers/default": "Your token can't see this",
        "experiments/../tokens": "There is no such page",
        f"ledgers/{name}": "Nothing drawn yet",
        "nowhere": "There is no such page",
    }.items():
        expect(tab.open(path).locator("main")).to_contain_text(words)
    assert not any(re.search(r"/tokens(\?|$)", url) for url in tab.requests)
