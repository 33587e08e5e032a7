"""The design form shows only some of a design's fields, and keeps all the others."""

import json

import pytest
from playwright.sync_api import expect

from alphaledger.schemas.design import Design
from testkit.api import summaries

CLUSTERED = {
    "description": "Stores, not customers",
    "columns": {"unit": "customer", "cluster": "store"},
    "max_units": 40_000,
    "weights": [1, 2.123456789],
    "tags": ["north, south"],
    "lag": 900,
    "futility": None,
    "min_duration": "3d",
    "correction": "bh",
}
EVENTS = {
    "feed": "events",
    "duration": "21d",
    "min_duration": None,
    "method": "mixture",
    "lateness": "6h",
    "trusted": {"paid": ["2024-12-25"]},
    "columns": {"cluster": "store"},
    "metrics": [{"name": "paid", "type": "proportion", "events": {"event": "paid", "window": "1d"}}],
}
DESIGNS = {
    "clustered": CLUSTERED,
    "events": EVENTS,
    "exact": {"method": "exact", "planned_units": 5000, "metrics": [{"name": "value", "bounds": [0, 9]}]},
    "hours": {"duration": "36h", "columns": {"unit": None}},
}


def design_of(view):
    return {field: view[field] for field in Design.model_fields}


def run_again(tab, live, name):
    live.finalize(name)
    tab.open(f"experiments/{name}").get_by_role("link", name="Run it again").click()


def saved(tab, live, name):
    tab.press("Save as a draft")
    expect(tab.headline).to_have_text("A draft: it has not started")
    return design_of(live.get(id=name))


@pytest.mark.parametrize("kind", DESIGNS)
def test_a_rerun_has_the_whole_design(tab, live, name, ledger, kind):
    first = design_of(live.register(name, ledger=ledger(), **DESIGNS[kind]))
    run_again(tab, live, name)
    new = {"id": f"{name}-again", "follows": name, "draft": True, "starts": None}
    assert saved(tab, live, new["id"]) == first | new


def test_a_reruns_file_and_form_show_what_is_kept(tab, live, name, ledger):
    first = design_of(live.register(name, ledger=ledger(), **CLUSTERED))
    run_again(tab, live, name)
    expect(tab.page.get_by_text("Also kept as it is")).to_contain_text("cluster: store")
    expect(tab.section("Plan")).to_contain_text("Say how")
    tab.press("Copy as a file")
    text = tab.dialog.locator("pre, textarea").first.text_content()
    copied = design_of(live.register(**json.loads(text)))
    assert copied == first | {"id": f"{name}-again", "follows": name, "starts": copied["starts"]}


def test_what_followed_from_the_old_plan_follows_from_the_new_one(tab, live, name, ledger):
    live.analyse(summaries((99, 0, 1), (99, 0, 1)), name, ledger=ledger(), max_units=5000, futility=0.1)
    run_again(tab, live, name)
    tab.fill({"Longest run (days)": "14"})
    again = saved(tab, live, f"{name}-again")
    assert (again["duration"], again["max_units"], again["futility"]) == ("14d", None, 0.1)
    assert again["min_duration"] == "7d"


@pytest.mark.parametrize("kind", DESIGNS)
def test_editing_a_draft_changes_only_what_was_typed(tab, live, name, ledger, kind):
    first = design_of(live.register(name, ledger=ledger(), draft=True, **DESIGNS[kind]))
    tab.open(f"experiments/{name}").get_by_role("link", name="Edit", exact=True).click()
    tab.fill({"Hypothesis": "It sells more"})
    assert saved(tab, live, name) == first | {"hypothesis": "It sells more"}
