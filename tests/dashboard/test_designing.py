"""From an empty install to a running experiment: the library, the planner, drafts, events and settings."""

import re

import pytest
from playwright.sync_api import expect

from alphaledger import Client
from testkit.api import Api, design, ok
from testkit.receiver import Receiver
from testkit.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The library, events and webhooks belong to a whole install, so these tests have their own."""
    with Server(f"sqlite:///{tmp_path_factory.mktemp('own')}/own.db", webhooks_allow_private=True) as running:
        yield running


def metric(tab, number):
    return tab.page.get_by_role("group", name=f"Metric {number}")


def test_library_metrics_become_a_draft_that_is_edited_and_started(tab, live, name, ledger):
    page = tab.open("library")
    tab.press("New metric")
    tab.fill({"Name": "ordered", "Event": "order"})
    tab.press("Save")
    expect(page.get_by_role("row", name="ordered")).to_contain_text("whether “order” happened")
    ok(live.http.put("/library/crashed", json={"event": "crash", "window": "1d", "better": "lower"}))

    tab.open(f"planner?ledger={ledger(teams={'web': 0.25, 'app': 0.75})}")
    tab.fill(
        {"Name": name, "Hypothesis": "Fewer steps, more orders", "Team": ["app"], "Treatment 1": "one_page"}
    )
    tab.fill({"Metric": ["ordered"], "How the data comes": ["Events from the product"]})
    tab.press("Add a guardrail")
    tab.fill({"Metric": ["crashed"], "Harm you can accept": "20", "Rate today (%)": "3"}, metric(tab, 2))
    metrics = [{"use": "ordered"}, {"use": "crashed", "role": "guardrail", "margin": {"relative": 0.2}}]
    asked = {
        "baseline": {"mean": 0.1},
        "guardrails": {"crashed": {"mean": 0.03}},
        "effect": {"relative": 0.05},
    }
    same = design(
        ledger=name, team="app", feed="events", duration="14d", metrics=metrics, units_per_day=10_000
    )
    plan = ok(live.http.post("/plan", json=same | asked))
    expect(tab.section("Plan")).to_contain_text(f"Users needed{plan['units']:,}")
    page.get_by_role("button", name="Allow up to").click()
    page.get_by_role("button", name="Save as a draft").dblclick()
    expect(tab.headline).to_have_text("A draft: it has not started")
    draft = live.get(id=name)
    assert (draft["duration"], draft["variants"][1]) == (plan["recommended"]["duration"], "one_page")

    page.get_by_role("link", name="Edit", exact=True).click()
    tab.fill({"Harm you can accept": "7"})
    tab.press("Save as a draft")
    expect(tab.section("Metrics")).to_contain_text("at most 7% worse")
    assert live.ledger(name)["registered"] == 0
    tab.press("Start")
    tab.dialog.get_by_role("button", name="Start it").dblclick()
    expect(tab.headline).to_have_text("Don't ship yet: waiting for the first data")
    started = live.get(id=name)
    assert (started["alpha"], started["hypothesis"]) == (plan["alpha"], "Fewer steps, more orders")
    assert live.ledger(name)["registered"] == 1


def test_a_metric_is_added_to_a_running_experiment(tab, live, name, ledger):
    ok(live.http.put("/library/basket", json={"type": "mean"}))
    live.win(name, ledger=ledger())
    tab.open(f"experiments/{name}")
    tab.press("Add a metric")
    tab.fill({"Metric": ["basket"]}, tab.dialog)
    tab.press("Add it")
    expect(tab.section("All metrics")).to_contain_text(
        re.compile("basketsecondary.*without the first 2,000 units")
    )


def test_a_decision_is_annotated_and_run_again_as_a_draft_that_can_be_deleted(tab, live, name, ledger):
    live.win(name, ledger=ledger(), metrics=[{"name": "value", "cap": 9, "min_effect": {"absolute": 0.1}}])
    first = live.finalize(name)
    page = tab.open(f"experiments/{name}")
    tab.press("Edit details")
    tab.fill({"What was shipped?": ["Nothing"], "Note": "Legal said no"})
    tab.press("Save")
    expect(tab.section("Changes").locator("tbody tr").first).to_contain_text("shipped: treatment → none")
    page.get_by_role("link", name="Run it again").click()
    tab.press("Save as a draft")
    expect(tab.section("Design").get_by_role("link", name=name).last).to_have_attribute(
        "href", f"#/experiments/{name}"
    )
    assert live.get(id=f"{name}-again")["metrics"] == first["metrics"]
    tab.press("Delete")
    tab.press("Delete it")
    expect(page.locator("h1")).to_have_text("Experiments")
    assert live.http.get(f"/experiments/{name}-again").status_code == 404


def test_finalizing_takes_in_the_events_that_have_come(tab, live, name, ledger):
    metrics = [{"name": "paid", "type": "proportion", "events": {"event": "paid", "window": "1d"}}]
    live.register(name, feed="events", metrics=metrics, starts="2024-03-01T00:00Z", ledger=ledger())
    lines = [f"u{number},{'treatment' if number % 2 else 'control'},2024-03-02" for number in range(40)]
    tab.open(f"experiments/{name}")
    tab.press("Add data")
    file = {
        "name": "seen.csv",
        "mimeType": "text/csv",
        "buffer": "\n".join(["unit,variant,time", *lines]).encode(),
    }
    tab.dialog.get_by_label("File", exact=True).set_input_files(file)
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 40 rows.")
    tab.press("Finalize")
    expect(tab.section("What will be recorded")).to_contain_text("It rests on 40 units", timeout=60_000)


def test_wrong_input_is_explained_under_its_field(new_tab, server, name, ledger):
    ok(server.http.put("/library/basket", json={"type": "mean"}))
    tab = new_tab(viewport={"width": 390, "height": 800}).sign_in(server.token)
    page = tab.open(f"planner?ledger={ledger()}")
    # Other tests add to the library, whose first metric sets the feed that the form starts with.
    tab.fill({"Metric": ["A column in my data"], "How the data comes": ["batches"]})
    for label, wrong, message, right in (
        ("Rate today (%)", "150", "It has to be below 100.", "60"),
        ("Improvement to look for (%)", "90", "must still lie inside", "5"),
        ("New users a day", "lots", "This is not a number.", "12 500"),
        ("Longest run (days)", "0", "It must be longer than 0", "14"),
        ("Treatment 1", "control", '"control" appears twice', "b"),
        ("Treatment 1", "", "It must not be empty.", "b"),
        ("Segments", "unit", "is the unit or variant column", ""),
        ("Column with the variant", "unit", "need a column each", "variant"),
        ("Name", "my test", "without spaces", ""),
    ):
        tab.fill({label: wrong})
        expect(page.get_by_label(label, exact=True)).to_have_accessible_description(re.compile(message))
        tab.fill({label: right})
    expect(tab.section("Plan")).to_contain_text("Users needed")
    tab.press("Save as a draft")
    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    expect(page.get_by_text("It must not be empty.").first).to_be_in_viewport()
    expect(page.get_by_label("Column", exact=True)).to_have_accessible_description("It must not be empty.")


def test_the_server_checks_a_design_that_cannot_be_planned_yet(tab, live, name, ledger):
    ok(live.http.put("/library/basket", json={"type": "mean"}))
    page = tab.open(f"planner?ledger={ledger(max_stake=2)}")
    tab.fill({"Metric": ["A column in my data"]})
    tab.fill({"Name": name, "Column": "paid", "Rate today (%)": "", "How the data comes": ["batches"]})
    expect(tab.section("Plan")).to_contain_text("Say how “paid” stands today.")
    share = page.get_by_label("Share", exact=True).last
    for wrong, message in (("-1", "greater than or equal to 0"), ("0", "need a weight above 0")):
        share.fill(wrong)
        expect(share).to_have_accessible_description(re.compile(message))
    expect(tab.section("Plan")).to_contain_text("Fix the fields that are marked")
    tab.press("Copy as a file")
    expect(share).to_be_focused()
    expect(tab.dialog).to_have_count(0)
    share.fill("50")
    page.get_by_text("More settings").click()
    for label, wrong, message, right in (
        ("Stake", "3", r"max_stake \(2\)", "1"),
        ("Chance of finding it (%)", "5", "between 10% and 99%", "80"),
        ("Role", ["secondary"], "needs a primary metric", ["primary"]),
    ):
        tab.fill({label: wrong})
        expect(page.get_by_label(label, exact=True)).to_have_accessible_description(re.compile(message))
        tab.fill({label: right})
    tab.press("Copy as a file")
    expect(tab.dialog).to_contain_text(name)


def test_the_plan_follows_its_ledger_retries_and_gives_a_file_that_registers(
    new_tab, server, live, name, ledger, tmp_path
):
    ok(live.http.put("/library/basket", json={"type": "mean"}))
    tab = new_tab()
    tab.page.clock.install()
    tab.page.route("**/plan", lambda route: route.abort(), times=1)
    page = tab.sign_in(server.token).open(f"planner?ledger={ledger()}")
    tab.press("Try again")
    expect(tab.section("Plan")).to_contain_text(f"now{live.ledger(name)['next_alpha']:.3g}")
    live.external(f"{name}-other", ledger=name)
    page.clock.fast_forward(5000)
    expect(tab.section("Plan")).to_contain_text(f"now{live.ledger(name)['next_alpha']:.3g}")
    tab.fill(
        {
            "Name": name,
            "Metric": ["basket"],
            "How the data comes": ["batches"],
            "Improvement to look for (%)": "",
        }
    )
    expect(tab.section("Plan")).to_contain_text("It can find")
    page.reload()
    tab.press("Copy as a file")
    (tmp_path / "design.json").write_text(tab.dialog.locator("pre").inner_text())
    with Client(server.url, server.token) as client:
        assert client.register(tmp_path / "design.json").metrics[0].use == "basket"
    page.keyboard.press("Escape")
    tab.fill({"Owner": "Dana"})
    tab.press("Save as a draft")
    expect(page.get_by_label("Name", exact=True)).to_have_accessible_description(
        "Another experiment has this name."
    )


def test_an_edit_keeps_what_the_form_cannot_say(tab, live):
    where = {"city": ["Paris, TX"], "total": {"gte": 10, "lt": 500}}
    stated = {
        "event": "order",
        "value": "total",
        "aggregate": "sum",
        "where": where,
        "cap": {"quantile": 0.99},
    }
    first = ok(live.http.put("/library/spent", json=stated | {"window": "7d", "bounds": [0, 1e6]}))
    tab.open("library")
    tab.press("Edit spent")
    tab.fill({"Window": "a week"})
    expect(tab.dialog).to_contain_text("Write it as 7d")
    tab.fill({"Window": "14d"})
    tab.press("Save")
    expect(tab.notice).to_have_text("“spent” is saved as version 2.")
    second = ok(live.http.get("/library/spent"))
    assert {field for field in first if first[field] != second[field]} == {
        "window",
        "version",
        "latest",
        "created_at",
    }
    tab.press("Edit spent")
    tab.fill({"It comes from": ["A funnel of events"], "Events, in order": "cart, order"})
    tab.press("Save")
    expect(tab.page.get_by_role("row", name="spent")).to_contain_text("cart → order")
    assert ok(live.http.get("/library/spent"))["type"] == "proportion"


def test_a_new_token_sends_events_that_are_seen_arriving_until_it_is_revoked(tab, server):
    page = tab.open("events")
    tab.press("New token")
    tab.fill({"Name": "the <shop>"})
    tab.dialog.get_by_role("button", name="Create it").dblclick()
    headers = {"Authorization": f"Bearer {tab.dialog.locator('pre').inner_text()}"}
    tab.press("Close")
    event = {"unit": "u1", "event": "<b>signup", "time": "2024-03-01T12:00Z"}
    ok(server.http.post("/events", json=[event] * 3, headers=headers))
    server.http.post("/events", json=[event | {"time": "soon"}], headers=headers)
    expect(tab.section("Arriving events").get_by_role("row", name="<b>signup")).to_contain_text("3just now")
    expect(tab.section("Refused")).to_contain_text('"soon"')
    tab.open("settings")
    expect(page.get_by_role("row", name="the <shop>")).to_contain_text("Events")
    tab.press("Revoke the <shop>")
    tab.press("Revoke it")
    expect(page.get_by_role("row", name="the <shop>")).to_have_count(0)
    assert server.http.post("/events", json=[event], headers=headers).status_code == 401


def test_a_webhook_is_added_shows_its_messages_and_is_removed(tab, server, name, ledger):
    ledger()
    with Receiver() as receiver:
        tab.open("settings")
        tab.press("New webhook")
        tab.fill({"Address": receiver.url, "Format": ["json"], "For": [name]}, tab.dialog)
        tab.press("Add it")
        expect(tab.dialog).to_contain_text("whsec_")
        tab.press("Close")
        Api(server.http).win(name, ledger=name)
        tab.press("Messages")
        expect(tab.dialog).to_contain_text("A verdict changes")
        tab.press("Close")
        tab.press("Remove")
        tab.press("Remove it")
        expect(tab.section("Webhooks")).to_contain_text("There are none yet")
