from playwright.sync_api import expect

from testkit.api import summaries


def test_an_admin_lifts_a_block_and_the_report_shows_it(tab, live, name, ledger):
    live.analyse(summaries((10_000, 1000), (8500, 1000)), name, ledger=ledger(weighted=True))
    tab.open(f"experiments/{name}")
    tab.press("Override")
    tab.press("Lift the block")
    expect(tab.dialog).to_contain_text("Say why the results can be trusted.")
    tab.fill({"Why can the results be trusted?": "The flag splits <b>54/46</b>"})
    tab.press("Lift the block")
    expect(tab.headline).to_contain_text("Ship")
    expect(tab.section("Health")).to_contain_text("The flag splits <b>54/46</b>")
    live.finalize(name)
    tab.open(f"report?ledger={name}")
    expect(tab.section("Overrides")).to_contain_text("The flag splits <b>54/46</b>")
    tab.open(f"ledgers/{name}")
    expect(tab.section("Balance")).to_contain_text("each counts by its importance")
