"""An ordinary slip can be put right in the browser, and nothing is ignored in silence."""

import re

import polars as pl
from playwright.sync_api import expect

from testkit.api import ok, rows
from tests.dashboard.kinds import ARMS, DOWN, UP, several
from tests.dashboard.test_actions import choose
from tests.ingest.test_ramps import ALL, EARLY, RAMP, day, units
from tests.programme.test_imports import PAST

DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of Object.entries(files)) dataTransfer.items.add(new File([text], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def test_dropped_files_go_one_by_one_under_their_own_columns_and_names(tab, live, name, ledger):
    live.register(name, ledger=ledger(), draft=True)
    page = tab.open(f"experiments/{name}")
    expect(tab.headline).to_contain_text("draft")
    files = {"a.csv": "unit,variant,value\n1,control,2\n", "b.csv": "id,arm,value\n2,treatment,3\n"}
    page.evaluate(DROP, files)
    expect(tab.notice).to_contain_text("A draft takes no data")
    tab.press("Start")
    tab.press("Start it")
    expect(tab.section("Get its data in")).to_be_visible()
    page.evaluate(DROP, files)
    expect(tab.dialog).to_contain_text("Next: b.csv")
    tab.press("Send the file")
    tab.fill({"Which column holds “unit”?": ["id"], "Which column holds “variant”?": ["arm"]})
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 1 row.")
    tab.press("Data received")
    expect(tab.dialog).to_contain_text(re.compile("a.csv · batch 1.*b.csv · batch 2"))
    tab.press("Close")


def test_a_metric_of_the_wrong_type_is_corrected_from_the_file_that_it_blocks(tab, live, name, ledger):
    live.analyse(rows(value=[range(50)] * 2), name, ledger=ledger())
    tab.open(f"experiments/{name}")
    tab.press("Add a metric")
    tab.fill({"Column": "spend"})
    tab.press("Add it")
    expect(tab.dialog).to_contain_text("Say what the column holds")
    tab.fill({"It holds": ["proportion"]})
    tab.press("Add it")
    expect(tab.section("All metrics")).to_contain_text("spend")
    later = rows(100, value=[range(50)] * 2, spend=[range(50)] * 2).write_csv().encode()
    tab.press("Add data")
    choose(tab, "later.csv", later)
    tab.press("edit the metrics")
    tab.press("Correct spend")
    tab.fill({"It holds": ["mean"]})
    tab.press("Save")
    expect(tab.section("Changes")).to_contain_text(re.compile("type yes or no.* → .*type a number"))
    tab.press("Add data")
    choose(tab, "later.csv", later)
    tab.press("Send the file")
    expect(tab.section("All metrics")).to_contain_text("24.5 → 24.5")
    tab.press("Edit metrics")
    tab.press("Remove spend")
    tab.press("Remove it")
    expect(tab.section("All metrics")).not_to_contain_text("spend")


def test_a_mistyped_ramp_is_corrected_and_files_find_their_split(tab, live, name, ledger):
    live.register(name, ledger=ledger(), feed="snapshots", weights=[90, 10], starts=day(1))
    tab.open(f"experiments/{name}")
    tab.press("Change the split")
    tab.fill({"control": "50", "treatment": "50", "From": "2042-03-04T00:00"}, tab.dialog)
    tab.press("Save the split")
    expect(tab.section("Changes")).to_contain_text("split: 50 / 50")
    tab.press("Change the split")
    tab.press("Correct split 2")
    tab.fill({"From": RAMP[:-1]})
    tab.press("Save the split")
    expect(tab.notice).to_have_text("The split is corrected.")
    tab.press("Add data")
    choose(tab, "early.csv", EARLY[1350:1850].write_csv().encode())
    tab.fill({"The data runs up to": "2024-03-03T00:00"})
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 500 rows.")
    tab.press("Add data")
    choose(tab, "all.csv", ALL.write_csv().encode())
    tab.fill({"The data runs up to": "2024-03-06T00:00", "Column with each user's first time": ["seen"]})
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 4,000 rows.")
    assert units(live.get(id=name)) == [[1800, 200], [1000, 1000]]


def test_the_planner_saves_on_a_small_screen_and_shows_only_what_was_typed(new_tab, server, name, ledger):
    tab = new_tab(viewport={"width": 1366, "height": 680}).sign_in(server.token)
    page = tab.open(f"planner?ledger={ledger()}")
    expect(tab.section("Plan")).to_contain_text("Users needed")
    expect(page.get_by_role("button", name="Save as a draft")).to_be_in_viewport(ratio=1)
    tab.fill({"Longest run (days)": "3"})
    expect(tab.section("Plan")).to_contain_text(re.compile(r"A run of 3 days.*if it works\d\d days"))
    tab.fill({"Name": name, "Column": "paid", "Rate today (%)": ""})
    expect(page.get_by_label("Rate today (%)")).to_have_accessible_description("The plan needs this.")
    tab.press("Save as a draft")
    page.get_by_role("link", name="Edit", exact=True).click()
    for label in "Rate today (%)", "New users a day", "Improvement to look for (%)":
        expect(page.get_by_label(label)).to_have_value("")


def test_comparisons_and_the_readout_say_what_they_mean(tab, live, name, ledger):
    live.analyse(several(DOWN, UP)["data"], name, variants=ARMS, ledger=ledger(), description="a | **b** <i>")
    page = tab.open(f"experiments/{name}?variant=a")
    expect(tab.section("Against the other treatments")).to_contain_text("a is worse than b")
    tab.press("Readout")
    readout = tab.dialog.get_by_role("article")
    expect(readout.locator("strong").first).to_be_in_viewport()
    expect(readout).to_contain_text("a | **b** <i>")
    expect(readout.get_by_role("cell", name="value").first).to_be_visible()
    tab.press("Close")
    tab.open(f"experiments?q={name}")
    expect(page.get_by_role("row", name=name)).to_be_in_viewport()
    expect(tab.section("Needs you today")).to_have_count(0)


def test_weeks_are_labelled_as_weeks(tab, live, name, ledger):
    live.register(name, ledger=ledger(), duration="28d", starts=day(1))
    for number in 5, 12:
        live.send(rows(1000 * number, value=[range(200)] * 2), name, as_of=day(number))
    tab.open(f"experiments/{name}")
    expect(tab.section("Segments")).to_contain_text(re.compile("Week 1.*Week 2"))


def test_past_results_are_imported_searched_and_deleted(tab, ledger):
    page = tab.open(f"imports/{ledger()}")
    tab.press("Import a file")
    choose(tab, "past.csv", pl.DataFrame(PAST).write_csv().encode())
    tab.press("Import them")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.get_by_role("searchbox").fill("red")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r"Bannerredorders\+10.0%.*May 1, 2023")])
    tab.press("Delete all")
    tab.press("Delete them")
    expect(page.locator("tbody tr")).to_have_count(0)


def test_a_token_for_events_is_never_tied_and_revoking_ones_own_warns(new_tab, server, live, name, ledger):
    ledger()
    own = ok(live.http.post("/tokens", json={"name": name, "scope": "admin"}))
    tab = new_tab().sign_in(own["token"])
    tab.open("settings")
    tab.press("New token")
    tab.fill({"Name": f"{name}-shop", "For": [name], "It may": ["events"]})
    with tab.page.expect_response("**/tokens") as created:
        tab.press("Create it")
    assert (created.value.json()["scope"], created.value.json()["ledgers"]) == ("events", None)
    tab.press("Close")
    tab.press(f"Revoke {name}")
    expect(tab.dialog).to_contain_text("you will be signed out")


def test_a_writer_learns_who_can_take_a_file_back(new_tab, live, name, ledger):
    live.win(name, ledger=ledger())
    tab = new_tab().sign_in(live.token("write")["Authorization"].split()[1])
    tab.open(f"experiments/{name}")
    tab.press("Data received")
    expect(tab.dialog).to_contain_text("ask an admin")


def test_a_draft_can_start_once_its_ledger_stops_asking_for_review(tab, live, name, ledger):
    live.register(name, ledger=ledger(review=True), draft=True)
    page = tab.open(f"experiments/{name}")
    expect(page.get_by_role("button", name="Delete")).to_be_visible()
    expect(page.get_by_role("button", name="Start")).to_have_count(0)
    ok(live.http.patch(f"/ledgers/{name}", json={"review": False}))
    tab.press("Start")
    tab.press("Start it")
    expect(tab.notice).to_contain_text("has started")
