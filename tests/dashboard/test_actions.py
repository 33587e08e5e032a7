"""Doing things to an experiment in the browser: files, the split, and finalizing."""

import io
import re

import numpy as np
import polars as pl
from playwright.sync_api import expect

from testkit.api import NO_IDS, ok, rows, summaries
from testkit.receiver import Answer, Receiver
from tests.dashboard.kinds import ARMS, DOWN, FLAT, TIE, UP, WIN, several

DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


def choose(tab, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    tab.dialog.get_by_label("File", exact=True).set_input_files(file)


def test_a_dropped_file_shows_its_errors_by_row_and_a_fixed_one_is_stored(tab, live, name, ledger):
    live.register(name, ledger=ledger(), duration="14d", starts="2024-03-01T00:00Z")
    page = tab.open(f"experiments/{name}")
    expect(tab.section("Get its data in")).to_be_visible()
    page.evaluate(
        DROP, ["day.csv", "unit,variant,value,<b>\nu1,control,x,1\nu2,Other,2,1\nu3,treatment,3,1\n"]
    )
    errors = [
        re.compile('^Row 1, column "value": "x" is not a number'),
        re.compile('^Row 2, column "variant": "Other"'),
    ]
    expect(tab.dialog.get_by_role("listitem")).to_have_text(errors)
    expect(tab.dialog.get_by_role("row", name="<b>")).to_contain_text("not used")
    expect(tab.dialog.get_by_role("button", name="Send the file")).to_have_count(0)

    page.evaluate(DROP, ["day.csv", "unit,variant,value\nu1,control,1\nu2,treatment,\nu3,treatment,3\n"])
    tab.press("It is 0")
    expect(tab.dialog).to_contain_text("3 rows ready to send2 in treatment, 1 in control")
    assert live.get(id=name)["units"] == 0
    tab.press("Send the file")
    expect(page.get_by_label("The data runs up to")).to_be_focused()
    tab.fill({"The data runs up to": "2024-03-03T12:00"})
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 3 rows.")
    view = live.get(id=name)
    assert (view["results"][0]["mean"], view["phases"][0]["as_of"][:10]) == (1.5, "2024-03-03")


def test_a_file_without_ids_counts_once_under_any_name_and_a_large_one_is_packed(tab, live, name, ledger):
    live.register(name, ledger=ledger(), **NO_IDS)
    table = rows(value=np.random.default_rng(0).normal(size=(2, 2000)))
    content = table.with_columns(remark=pl.lit("x" * 1100)).write_csv().encode()
    page = tab.open(f"experiments/{name}")
    for file, notice in (
        ("a.csv", "Added 4,000 rows."),
        ("a (1).csv", "This file was sent before, so nothing changed."),
    ):
        tab.press("Add data")
        choose(tab, file, content)
        with page.expect_request("**/observations*") as sent:
            tab.dialog.get_by_role("button", name="Send the file").dblclick()
        expect(tab.notice).to_have_text(notice)
    assert sent.value.headers["content-encoding"] == "gzip"
    assert live.get(id=name)["units"] == 4000


def test_a_workbook_that_overlaps_an_earlier_file_can_skip_its_rows(tab, live, name, ledger):
    table, workbook = rows(value=[[1, 2, 3], [4, 5, 6]]), io.BytesIO()
    live.analyse(table[1:5], name, ledger=ledger())
    table.write_excel(workbook)
    tab.open(f"experiments/{name}")
    tab.press("Add data")
    choose(tab, "slides.pdf", b"%PDF")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("the name must end in one of .csv")
    choose(tab, "All users.xlsx", workbook.getvalue())
    expect(tab.dialog.get_by_role("status")).to_contain_text("tick “Skip rows that were sent before”")
    tab.fill({"Skip rows that were sent before": True})
    tab.press("Send the file")
    expect(tab.notice).to_have_text("Added 2 rows, and skipped 4 that were sent before.")


def test_a_design_is_made_to_match_its_file_and_an_admin_takes_the_file_back(tab, live, name, ledger):
    live.register(name, ledger=ledger(), max_units=5000)
    page, content = tab.open(f"experiments/{name}"), b"userid,version,value\n1,control,2\n2,treatment,3\n"
    tab.press("Add data")
    choose(tab, "export.csv", content)
    expect(tab.dialog.get_by_role("row", name="unit")).to_contain_text("Missing or empty")
    tab.dialog.get_by_role("link", name="edit the design").click()
    tab.fill({"Column with the user's id": "userid", "Column with the variant": "version"})
    tab.press("Save")
    tab.press("Choose a file")
    choose(tab, "export.csv", content)
    tab.press("Send the file")
    expect(tab.section("Progress")).to_contain_text("2 of at most 5,000 units")
    tab.press("Data received")
    tab.press("Take back batch 1")
    page.keyboard.type("From staging\n")
    expect(tab.section("Health")).to_contain_text("From staging")
    assert live.get(id=name)["units"] == 0


def test_an_arm_is_dropped_once_though_the_first_answer_is_lost(tab, live, name, ledger):
    live.analyse(several(DOWN, FLAT)["data"], name, variants=ARMS, ledger=ledger())
    page = tab.open(f"experiments/{name}")
    expect(tab.section("Suggested split").get_by_role("row", name="Drop")).to_have_text("a33.3%Drop")
    page.get_by_role("button", name="Change the split").dblclick()
    tab.fill({"b": "2,5"}, tab.dialog)
    expect(tab.dialog.get_by_label("b", exact=True)).to_have_accessible_description(re.compile("Use a point"))
    tab.fill({"control": "60", "b": "20 %"}, tab.dialog)
    tab.press("Drop a")
    page.route("**/phases", lambda route: (route.fetch(), route.abort()), times=1)
    tab.press("Save the split")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("nothing will be done twice")
    tab.dialog.get_by_role("button", name="Save the split").dblclick()
    expect(tab.notice).to_have_text("Dropped “a”.")
    expect(tab.headline).to_have_text("Don't ship yet: keep it running")
    assert [phase["weights"] for phase in live.get(id=name)["phases"]] == [[1, 1, 1], [75, 0, 25]]


def test_finalizing_shows_the_record_and_is_refused_if_the_data_moved(tab, live, name, ledger):
    live.analyse(TIE, name, ledger=ledger())
    page = tab.open(f"experiments/{name}")
    tab.press("Finalize")
    record = tab.section("What will be recorded")
    expect(record).to_contain_text(re.compile("Inconclusive.*2,000 units.*counts no discovery"))
    tab.fill({"Note": "Shorter is <better>."})
    live.send(summaries((9000, 10, 1), (9000, 10.2, 1)), name)
    tab.press("Finalize")
    expect(tab.dialog.get_by_role("alert")).to_contain_text("New data came in, so nothing was recorded")
    expect(record).to_contain_text(re.compile("Win.*20,000 units.*counts a discovery"))
    assert live.get(id=name)["status"] == "running"
    live.send(WIN, name)  # It leaves the decision as it is shown.
    tab.dialog.get_by_role("button", name="Finalize").dblclick()
    expect(tab.section("Verdict")).to_contain_text(
        re.compile("Win: “treatment” shipped.*Shorter is <better>.*: win")
    )
    expect(page.get_by_role("button", name="Add data")).to_have_count(0)
    assert live.ledger(name)["discoveries"] == 1


def test_among_several_winners_the_one_to_ship_has_to_be_chosen(tab, live, name, ledger):
    live.analyse(several(UP, UP)["data"], name, variants=ARMS, ledger=ledger())
    tab.open(f"experiments/{name}")
    tab.press("Finalize")
    expect(tab.section("What will be recorded")).to_contain_text("Win")
    tab.press("Finalize")
    expect(tab.dialog).to_contain_text("Several have won")
    tab.fill({"What do you ship?": ["b"]})
    tab.press("Finalize")
    expect(tab.notice).to_contain_text("is finalized: win")
    assert live.get(id=name)["shipped"] == "b"


def test_an_external_result_and_an_invalid_one_are_entered_by_keyboard(tab, live, name, ledger):
    live.external(name, ledger=ledger())
    live.win(f"{name}-bots", ledger=name)
    keys = tab.page.keyboard
    tab.open(f"experiments/{name}").get_by_role("button", name="Finalize").press("Enter")
    keys.type("0.00001")
    expect(tab.section("What will be recorded")).to_contain_text("Win: this change shipped")
    keys.press("Enter")
    expect(tab.headline).to_have_text("Win: this change shipped")

    opener = tab.open(f"experiments/{name}-bots").get_by_role("button", name="Finalize")
    expect(tab.headline).to_have_text("Ship “treatment”")
    opener.press("Enter")
    keys.press("Escape")
    expect(opener).to_be_focused()
    for key in "Enter", "Tab", "Tab", "Space", "Tab":
        keys.press(key)
    keys.type("Bots")
    expect(tab.section("What will be recorded")).to_contain_text("recorded as invalid: Bots")
    keys.press("Enter")
    expect(tab.headline).to_have_text("Invalid: nothing shipped")


def test_details_are_edited_and_the_readout_is_copied(new_tab, server, live, name, ledger):
    live.win(name, ledger=ledger(), tags=["a, b"])
    tab = new_tab(permissions=["clipboard-read", "clipboard-write"]).sign_in(server.token)
    page = tab.open(f"experiments/{name}")
    tab.press("Edit details")
    tab.fill({"Description": "One page", "Owner": "Dana"})
    tab.press("Save")
    expect(tab.section("Design")).to_contain_text("OwnerDana")
    assert live.get(id=name)["tags"] == ["a, b"]
    tab.press("Readout")
    expect(tab.dialog).to_be_visible()
    tab.press("Copy")
    expect(tab.dialog).to_contain_text("Copied.")
    assert (
        page.evaluate("navigator.clipboard.readText()") == live.http.get(f"/experiments/{name}/readout").text
    )


def test_each_token_is_offered_only_what_it_may_do(new_tab, live, name, ledger):
    live.win(name, ledger=ledger())
    for scope, ledgers, actions, sections in (
        ("read", None, 1, ["Events"]),
        ("write", None, 7, ["Events"]),
        ("admin", [name], 7, []),
    ):
        issued = ok(live.http.post("/tokens", json={"name": "ui", "scope": scope, "ledgers": ledgers}))
        page = new_tab().sign_in(issued["token"]).open(f"experiments/{name}")
        expect(page.locator(".heading button")).to_have_count(actions)
        expect(
            page.get_by_role("navigation").get_by_role("link", name=re.compile("Events|Settings"))
        ).to_have_text(sections)


def test_another_site_can_neither_write_nor_frame_the_page(tab, live, name, ledger):
    live.win(name, ledger=ledger())
    other = tab.context.new_page()
    with Receiver(Answer(200, {"Content-Type": "text/html"}, b"<p>elsewhere")) as site:
        other.goto(site.url)
        attempts = other.evaluate(
            """(url) => Promise.allSettled([
              fetch(url, { method: "POST", mode: "no-cors", credentials: "include" }),
              fetch(url, { method: "POST", headers: { Authorization: "Bearer guess" } }),
            ]).then((all) => all.map((each) => each.status))""",
            f"{tab.url}/experiments/{name}/finalize",
        )
    tab.requests = [url for url in tab.requests if not url.startswith(site.url)]
    assert attempts[1] == "rejected"
    assert live.get(id=name)["status"] == "running"
    assert tab.context.cookies() == []
    assert "frame-ancestors 'none'" in live.http.get("/").headers["content-security-policy"]
