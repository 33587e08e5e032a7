"""The pages about people, with names as an identity provider might send them."""

from contextlib import closing

from playwright.sync_api import expect

from alphaledger.context import Service
from alphaledger.people import directory
from alphaledger.settings import Settings
from testkit.api import design, ok
from testkit.people import bearer, identity

ODD = "<img src=x> Zoë " + "w" * 80
TITLES = {"account": "Your account", "people": "People", "audit": "Audit trail"}


def test_odd_names_stay_text_and_fit_a_small_phone(new_tab, server, live, name, ledger):
    ok(live.http.put(f"/groups/{ODD}", json={"scope": "admin"}))
    service = Service.of(Settings(database_url=server.database_url))
    with closing(service.database):
        session = directory.sign_in(service, identity(name, [ODD], verified_email=None, full_name=ODD))
    draft = design(name, ledger=ledger(review=True), draft=True, hypothesis=ODD)
    ok(live.http.post("/experiments", json=draft, headers=bearer(session.token)))
    tab = new_tab(viewport={"width": 320, "height": 640}).sign_in(session.token)
    for path in "account", "people", f"audit?subject=experiments/{name}", f"experiments/{name}":
        page = tab.open(path)
        expect(page).to_have_title(TITLES.get(path.partition("?")[0], name) + " · alphaledger")
        expect(page.locator("main")).to_contain_text(ODD)
        expect(page.locator(".loading")).to_have_count(0)
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
    expect(tab.section("Review")).to_contain_text("somebody else has to approve it")
    ok(live.http.delete(f"/experiments/{name}"))
