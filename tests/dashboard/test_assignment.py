"""Designing, looking into and controlling an experiment that the service assigns."""

from playwright.sync_api import expect

PAID = {"name": "paid", "type": "proportion", "events": {"event": "paid", "window": "1d"}}


def test_the_form_assigns_a_draft_and_the_page_controls_what_is_served(tab, live, name):
    live.register(
        name, draft=True, ledger=None, feed="events", metrics=[PAID], variants=["off", "on", "loud"]
    )
    page = tab.open(f"planner/{name}")
    tab.fill({"Assign the users too, through GrowthBook's SDKs": True, "Users in the test (%)": "20"})
    expect(tab.section("Assignment")).to_contain_text("anybody can read them")
    tab.press("Limit the audience")
    page.get_by_text("Values and forced users").click()
    tab.fill({"Only users whose": "country", "Value": "FR, DE", "What the app gets for “on”": '{"size": 2}'})
    tab.fill({"Ids that always get “on”": "<b>qa</b>, 7"})
    tab.press("Save as a draft")
    card = tab.section("Assignment")
    expect(card).to_contain_text('Everybody but its forced units gets "off", as it is a draft.')
    stored = live.get(id=name)["assignment"]
    assert (stored["traffic"], stored["audience"]) == (0.2, {"country": ["DE", "FR"]})
    assert stored["values"] == {"off": "off", "on": {"size": 2}, "loud": "loud"}

    tab.press("Look up a user")
    tab.fill({"The user's “id”": "<b>qa</b>"})
    tab.press("Look up")
    expect(tab.dialog).to_contain_text("“<b>qa</b>” gets “on”. It is forced")
    tab.press("Cancel")
    tab.press("Lines for Python")
    expect(tab.dialog).to_contain_text(f'api_host="{tab.url}"')
    tab.press("Close")

    for opens, confirms in ("Start", "Start it"), ("Drop a treatment", "Drop it"):
        tab.press(opens)
        tab.press(confirms)
        expect(tab.dialog).to_have_count(0)
    tab.press("Traffic and forced users")
    tab.fill({"Users in the test (%)": "50"})
    tab.press("Save")
    expect(card).to_contain_text('It splits 50% of everybody in its audience between "off" and "loud".')
    assert live.get(id=name)["assignment"] == stored | {"traffic": 0.5}

    tab.press("Pause")
    tab.press("Pause it")
    expect(card).to_contain_text("as it is paused")
    live.finalize(name, shipped="loud")
    for opens, confirms, serves in (
        ("Resume", "Resume it", "rolled out"),
        ("Roll back", "Roll it back", "nothing is"),
    ):
        tab.press(opens)
        tab.press(confirms)
        expect(card).to_contain_text(serves)
