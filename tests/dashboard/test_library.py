"""The library's page."""

import re

from playwright.sync_api import expect

from testkit.api import ok
from tests.dashboard.test_designing import server  # noqa: F401


def test_a_net_amount_is_defined_edited_archived_and_restored(tab, live):
    ok(live.http.put("/library/refunds", json={"event": "refund", "value": "total", "aggregate": "sum"}))
    page = tab.open("library")
    tab.press("New metric")
    tab.fill({"Name": "net", "Event": "order", "For each user, take": ["The sum of a property"]})
    tab.fill({"Property": "total", "Count once per": "order_id", "Less": ["refunds"]})
    page.get_by_text("More settings").click()
    tab.fill({"Delay": "-5m", "Owner": "Ann", "Tags": "money, core"})
    tab.press("Save")
    row = page.get_by_role("row", name="net")
    expect(row).to_contain_text("once per “order_id”, less “refunds”")
    expect(row).to_contain_text("from 5m before exposure")
    expect(row).to_contain_text("Ann · core · money")

    for verb, archived in ("Archive", True), ("Restore", False):
        tab.press(f"{verb} net")
        tab.dialog.get_by_role("button", name=verb).click()
        expect(page.get_by_text("Archived (1)")).to_have_count(int(archived))
        stored = ok(live.http.get("/library/net"))
        assert (stored["archived"], stored["minus"], stored["delay"]) == (archived, "refunds", "-5m")
        if archived:
            page.get_by_text("Archived (1)").click()


def test_an_edit_keeps_the_alternatives_that_the_form_does_not_show(tab, live):
    where = {"any_of": [{"plan": ["pro"]}, {"app": ["true"]}]}
    ok(live.http.put("/library/loyal", json={"event": "order", "at_least": 3, "where": where}))
    page = tab.open("library")
    row = page.get_by_role("row", name="loyal")
    expect(row).to_contain_text("whether “order” happened 3 or more times, with a condition on plan or app")
    tab.press("Edit loyal")
    tab.press("Add a condition")
    tab.fill({"Only if": "page", "Test": ["contains"], "Value": "pay", "At least": "2"})
    tab.press("Save")
    expect(row).to_contain_text("2 or more times")
    stored = ok(live.http.get("/library/loyal"))
    assert (stored["where"]["any_of"], stored["where"]["page"]["contains"]) == (where["any_of"], ["pay"])


def test_an_edit_that_would_undo_another_is_refused_with_its_author(tab, live):
    ok(live.http.put("/library/shared", json={"event": "order"}))
    tab.open("library")
    tab.press("Edit shared")
    ok(live.http.put("/library/shared", json={"event": "paid"}, headers=live.token("write", name="dana")))
    tab.fill({"Event": "basket"})
    tab.press("Save")
    expect(tab.dialog).to_contain_text(re.compile("version 2 was stored by .dana."))
    assert ok(live.http.get("/library/shared"))["event"] == "paid"
