"""Every kind of experiment, in the words that its stored gate calls for."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from testkit.api import GUARDRAIL, NO_IDS, ok, rows, summaries
from testkit.browser import UNFINISHED
from tests.dashboard.kinds import ARMS, DOWN, FLAT, KINDS, MARGIN, UP, WAIT, WIN, errors, make, several


def test_each_kind_of_experiment_leads_with_the_servers_words(tab, live, subtests):
    for case, kind in KINDS.items():
        view = make(live, f"ui-kind-{case}", kind)
        with subtests.test(case):
            page = tab.open(f"experiments/{view['id']}")
            expect(page.get_by_role("heading", level=1)).to_have_text(view["id"])
            expect(page.locator(".loading")).to_have_count(0)
            said = page.locator(".hero").text_content()
            assert said.startswith(kind.title)
            for gate in view["gates"].values() if view["units"] or "feed" in kind.given else ():
                assert gate["reasons"][0][1:] in said
            assert page.locator(".hero.good").count() == (kind.badges in ("ship", "win", "safe"))
            assert not UNFINISHED.findall(page.content())


def test_a_row_shows_harm_in_any_treatment_and_a_broken_split(tab, live, name, ledger):
    live.analyse(
        several((1000, 5, 1), (1000, 10.02, 1))["data"], f"{name}-harm", variants=ARMS, ledger=ledger()
    )
    live.analyse(summaries((40_000, 10, 1), (30_000, 11, 1)), f"{name}-split", ledger=name)
    live.analyse(several(UP, (1000, 12, 1))["data"], f"{name}-both", variants=ARMS, ledger=name)
    page = tab.open(f"experiments?ledger={name}")
    lines = (
        r"Ready to ship\+20.0% value in b.*\+10.0% value in a",
        "Data problem",
        "Doing harm\u221250.0% value in a",
    )
    expect(page.locator("tbody tr")).to_contain_text([re.compile(line) for line in lines])
    urgent = tab.section("Needs you today")
    expect(urgent.get_by_role("link")).to_have_text([f"{name}-{end}" for end in ("harm", "split", "both")])
    tab.press("Data problem: 1")
    expect(page.get_by_label("Show")).to_have_value("data_problem")
    expect(page.locator("tbody tr")).to_have_count(1)
    urgent.get_by_role("link", name=f"{name}-split").click()
    expect(tab.section("Progress")).to_contain_text("control40,00057.1%50%treatment30,00042.9%50%")
    expect(tab.section("Health")).to_contain_text(live.get(id=f"{name}-split")["health"][0]["detail"])
    expect(tab.section("Verdict")).to_contain_text("AdviceFix the data")


def test_the_outlook_stands_beside_the_verdict_and_a_win_has_its_expected_lift(tab, live, name, ledger):
    metrics = [{"name": "value"}, {"name": "revenue"}]
    data = summaries(FLAT, (1000, 10.06, 1)) + summaries(FLAT, (1000, 7, 1), metric="revenue")
    live.analyse(data, name, metrics=metrics, max_units=8000, ledger=ledger())
    outlook = tab.open(f"experiments/{name}").get_by_role("group", name="Outlook")
    chance = live.get(id=name)["outlook"]["treatment"]["chance_to_win"]
    expect(outlook).to_have_text(f"AdviceKeep it runningChance to win{chance:.0%}Units to go6,000")
    won = live.send(WIN + summaries(FLAT, (1000, 7.01, 1), metric="revenue"), name)["results"][0]
    expect(outlook).to_contain_text(f"AdviceShip itExpected lift{won['expected']['relative']:+.1%}")
    expect(tab.page.locator(".hero.good")).to_contain_text("“revenue” is worse: −")


def test_segments_other_treatments_and_quantile_bands_are_shown(tab, live, name, ledger):
    random, phones = np.random.default_rng(2), np.arange(1000) % 2
    values = [10 + random.normal(size=1000) + gain * phones for gain in (0, 2, 0)]
    data = rows(variants=ARMS, value=values).with_columns(
        device=np.tile(np.where(phones, "phone", "desk"), 3)
    )
    metrics = [{"name": "value"}, {"name": "median", "column": "value", "type": "quantile", "quantile": 0.5}]
    live.analyse(data, name, variants=ARMS, metrics=metrics, segments=["device"], ledger=ledger())
    page = tab.open(f"experiments/{name}")
    expect(tab.section("Segments")).to_contain_text(
        re.compile("differs by “device”.*desk.*Undecided.*phone.*Better")
    )
    expect(tab.section("Against the other treatments").locator("tbody tr")).to_have_text(
        re.compile("^a against b.*Better")
    )
    control, treated, _ = (
        band["quantiles"][49]["estimate"] for band in live.get("/quantiles", name)["bands"]
    )
    expect(page.get_by_role("slider", name="Quantiles")).to_have_attribute(
        "aria-valuetext", f"50% of the units are at or below {treated:.3g} in a, and {control:.3g} in control"
    )
    page.get_by_label("Treatment", exact=True).select_option("b")
    expect(tab.section("Segments")).to_contain_text("No difference by “device” is proven")


def test_choosing_a_treatment_shows_its_metrics_and_goes_into_the_address(tab, live, name, ledger):
    live.analyse(several(DOWN, UP)["data"], name, variants=ARMS, ledger=ledger())
    page = tab.open(f"experiments/{name}")
    expect(tab.section("All metrics")).to_contain_text("−10.0%")
    tab.press("b")
    expect(page.get_by_label("Treatment", exact=True)).to_have_value("b")
    page.reload()
    expect(tab.section("All metrics")).to_contain_text("+10.0%")
    expect(page.get_by_role("slider")).to_contain_text("better")


def place(mark, attribute):
    return float(mark.get_attribute(attribute).rstrip("%"))


@pytest.mark.parametrize("margin", [{"relative": 0.05}, {"absolute": 0.5}])
def test_the_forest_plot_draws_intervals_and_margins_to_scale(tab, live, name, ledger, margin):
    metrics = [{"name": "value"}, GUARDRAIL | {"margin": margin}]
    first, _ = live.analyse(WIN + errors(FLAT, FLAT), name, metrics=metrics, ledger=ledger())
    page = tab.open(f"experiments/{name}")
    zero, span = place(page.locator(".forest .zero").first, "x1"), page.locator(".forest .span").first
    per_unit = (place(page.locator(".forest .estimate").first, "cx") - zero) / 0.1
    drawn = [(place(span, end) - zero) / per_unit for end in ("x1", "x2")]
    assert drawn == pytest.approx(first["relative"]["interval"], abs=1e-4)
    # Lower is better, so harm lies to the right.
    assert (place(page.locator(".forest .margin"), "x1") - zero) / per_unit == pytest.approx(0.05, abs=1e-4)


def test_a_bar_that_ends_inside_an_open_margin_is_explained(tab, live, name, ledger):
    # With many treatments a margin is tested at a stricter level than the bar is drawn at.
    variants = [f"v{number}" for number in range(30)]
    data = summaries(*[(1000, 10, 6.5)] * 30, metric="errors", variants=variants)
    first, *_ = live.analyse(data, name, variants=variants, metrics=[MARGIN], ledger=ledger())
    assert (first["relative"]["interval"][1] < 0.05, first["cleared"]) == (True, False)
    tab.open(f"experiments/{name}")
    expect(tab.headline).to_have_text(WAIT)
    expect(tab.section("All metrics")).to_contain_text(re.compile("Not cleared.*a level of its own"))


def test_a_metric_without_a_lift_is_drawn_in_its_own_units(tab, live, name, ledger):
    data = WIN + summaries((1000, 0, 1), (1000, 0.5, 1), metric="balance")
    live.analyse(data, name, metrics=[{"name": "value"}, {"name": "balance"}], ledger=ledger())
    row = tab.open(f"experiments/{name}").get_by_role("row").filter(has_text="balance")
    expect(row).to_contain_text("+0.500")
    expect(row).to_contain_text("absolute, on its own axis")


def test_an_unbounded_end_of_a_quantile_runs_off_the_plot(tab, live, name, ledger):
    random = np.random.default_rng(1)
    data = rows(value=[random.lognormal(size=3000), random.lognormal(size=200)])
    metrics = [{"name": "value", "type": "quantile", "quantile": 0.99}]
    (result,) = live.analyse(data, name, metrics=metrics, weights=[15, 1], ledger=ledger(), **NO_IDS)
    assert result["interval"][0] is not None
    assert result["interval"][1] is None
    page = tab.open(f"experiments/{name}")
    expect(tab.section("All metrics")).to_contain_text(re.compile("p99.*at least"))
    expect(page.locator(".forest .arrow")).to_have_count(1)
    expect(page.get_by_role("slider", name="Effect")).to_contain_text("at least")


def test_snapshots_are_placed_at_their_own_times_and_read_by_keyboard(new_tab, server, live, name, ledger):
    live.register(name, feed="snapshots", ledger=ledger())
    for day in 1, 5, 9:
        live.send(summaries((day * 100, 10, 1), (day * 100, 11, 1)), name, as_of=f"2024-03-0{day}T12:00Z")
    chart = new_tab(timezone_id="UTC").sign_in(server.token).open(f"experiments/{name}").get_by_role("slider")
    expect(chart).to_have_attribute("aria-valuetext", re.compile("^Mar 9, 12:00 · 1,800 units"))
    chart.press("ArrowLeft")
    expect(chart).to_have_attribute("aria-valuetext", re.compile("^Mar 5, 12:00 · 1,000 units"))
    expect(chart).to_contain_text("Mar 5, 12:00")


def test_phases_and_a_voided_batch_are_shown(tab, live, name, ledger):
    live.analyse(WIN, name, ledger=ledger())
    ok(live.http.post(f"/experiments/{name}/phases", json={"weights": [1, 3]}))
    for _ in range(2):
        live.send(summaries(FLAT, (3000, 11, 1)), name, phase=2)
    ok(live.http.post(f"/experiments/{name}/batches/3/void", json={"reason": "sent twice"}))
    page = tab.open(f"experiments/{name}")
    expect(page.get_by_role("slider")).to_contain_text("new split")
    expect(tab.section("Progress")).to_contain_text("4,00025 / 75")
    expect(tab.section("Health")).to_contain_text("sent twice")
    expect(tab.section("Verdict")).to_contain_text("A batch of data was taken back")


def test_extreme_values_keep_their_digits(tab, live, name, ledger):
    sizes = {
        "value": (1e9, 1e9 + 1, 1),
        "tiny": (1e-12, 2e-12, 1e-24),
        "vast": (1e-30, 1e80, 1e150),
        "flat": (3, 3, 0),
    }
    data = [
        r for metric, (a, b, v) in sizes.items() for r in summaries((999, a, v), (999, b, v), metric=metric)
    ]
    live.analyse(data, name, metrics=[{"name": metric} for metric in sizes], ledger=ledger())
    tab.open(f"experiments/{name}")
    expect(tab.section("All metrics")).to_contain_text("1,000,000,000.00 → 1,000,000,001.00")
    expect(tab.section("Verdict")).to_contain_text("+1.0e−07%")


def test_a_single_unit_is_counted_in_the_singular(tab, live, name, ledger):
    live.analyse("unit,variant,value\nu1,control,2\n", name, ledger=ledger())
    tab.open(f"experiments/{name}")
    expect(tab.section("Progress")).to_contain_text("1 unit, with no planned end")
