"""Who counts, on an experiment's page and under Settings."""

import polars as pl
from playwright.sync_api import expect

from testkit.api import ok, rows
from tests.dashboard.test_designing import server  # noqa: F401


def test_exclusions_and_closed_days_are_stated_and_an_experiment_shows_their_effect(tab, live):
    live.register(segments=["agent"])
    frame = rows(value=[range(100), range(100)])
    live.send(frame.with_columns(agent=pl.Series(["GoogleBot"] * 7 + ["Firefox"] * 193)))
    tab.open("settings")
    tab.press("Edit exclusions")
    tab.press("Add a condition")
    tab.fill({"Exclude if": "is_staff", "Value": "true", "Ids": "u150\nu151"})
    tab.press("Add a condition")
    tab.dialog.get_by_label("Or if").fill("plan")
    tab.dialog.get_by_label("Value").last.fill("test, demo")
    tab.press("Save")
    expect(tab.section("Exclusions")).to_contain_text("is_staff is true; or plan is demo, test")
    tab.press("Edit closed days")
    tab.fill({"Dates": "2026-12-25"})
    tab.dialog.get_by_label("Every Saturday").check()
    tab.press("Save")
    expect(tab.section("Closed days")).to_contain_text("2026-12-25")
    assert ok(live.http.get("/closed-days"))["weekdays"] == ["saturday"]

    tab.open("experiments/test")
    tab.press("Exclude units")
    tab.press("Add a condition")
    tab.fill({"Exclude if": "agent", "Test": ["contains"], "Value": "bot", "Reason": "Crawlers"})
    tab.press("Save")
    expect(tab.section("Who counts").get_by_role("row", name="Excluded")).to_contain_text("−9")
    expect(tab.section("Who counts").get_by_role("row", name="Units analysed")).to_contain_text("191")
