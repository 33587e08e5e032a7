"""The report's page and a ledger's presets, in the browser, the client and the CLI."""

from pathlib import Path

from playwright.sync_api import expect
from typer.testing import CliRunner

from alphaledger import Client
from alphaledger.cli import app


def test_a_ledger_is_made_from_a_preset_and_its_report_is_exported(tab, server, live, name):
    def cli(*words):
        environment = {"ALPHALEDGER_URL": server.url, "ALPHALEDGER_TOKEN": server.token}
        result = CliRunner().invoke(app, words, env=environment)
        assert result.exit_code == 0, result.output
        return result.output

    with Client(server.url, server.token) as client:
        small = next(preset for preset in client.presets() if preset.name == "small")
    page = tab.open("ledgers")
    tab.press("New ledger")
    tab.fill({"Name": name, "Preset": ["Small"]})
    expect(tab.dialog).to_contain_text(small.measured)
    tab.press("Create it")
    expect(page.locator(".tile", has_text=name)).to_contain_text(small.promise)
    assert small.measured in cli("ledger", "--presets")
    assert "at most 1 in 100 wins" in cli("ledger", name, "--preset", "strict")

    for number in range(6):
        live.external(f"{name}-{number}", ledger=name, team="web")
        live.finalize(f"{name}-{number}", p_value=1e-9)
    tab.open(f"ledgers/{name}")
    tab.press("Show earlier entries")
    expect(tab.section("Latest entries").locator("tbody tr")).to_have_count(12)

    tab.open(f"report?ledger={name}")
    (quarter,) = (each["quarter"] for each in live.http.get(f"/ledgers/{name}/report").json()["quarters"])
    tab.fill({"Period": [quarter]})
    expect(tab.section("Summary")).to_contain_text("(UTC)")
    expect(tab.section("Summary").locator("tbody tr").last).to_contain_text("web66600")
    with page.expect_download() as download:
        tab.press("Export as CSV")
    assert Path(download.value.path()).read_text() == cli("report", name, "--quarter", quarter, "--csv")

    tab.open("report?ledger=misspelt")
    expect(page.locator("main")).to_contain_text("There is no ledger “misspelt”")
