"""The list, ledger, report and docs pages; and all pages on a phone, in the dark and with odd names."""

import pytest
from playwright.sync_api import expect

from testkit.api import ok, summaries
from tests.dashboard.kinds import FLAT, LOSS, MARGIN, WIN, errors

HOSTILE = '<script>alert(1)</script><img src=/x onerror=alert(1)>"&amp;'


def test_the_list_is_searched_filtered_and_paged_and_back_returns_to_the_place(tab, live, name, ledger):
    live.win(f"{name}-won", ledger=ledger(), owner="Zoë Quist")
    for number in range(26):
        live.external(f"{name}-{number}", ledger=name)
    page = tab.open(f"experiments?ledger={name}")
    found = page.locator("tbody tr")
    expect(found.first).to_contain_text(f"{name}-25")
    expect(found).to_have_count(25)
    page.get_by_role("button", name="Older").click()
    expect(found).to_contain_text([f"{name}-0", f"{name}-won"])
    page.get_by_role("button", name="Newer").click()
    expect(found).to_have_count(25)
    found.nth(20).get_by_role("link").scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    found.nth(20).get_by_role("link").click()
    expect(tab.headline).to_be_visible()
    assert page.evaluate("scrollY") == 0 < scrolled
    page.go_back()
    expect(found).to_have_count(25)
    assert page.evaluate("scrollY") == scrolled
    page.get_by_role("button", name="Older").click()
    page.get_by_role("link", name=f"{name}-0").click()
    expect(tab.headline).to_be_visible()
    page.go_back()
    expect(found).to_have_count(2)
    page.get_by_label("Search").press_sequentially("zoë q")
    expect(found).to_have_count(1)
    expect(page.get_by_label("Search")).to_be_focused()
    page.get_by_label("Show").select_option("Finalized")
    expect(page.locator("main")).to_contain_text("No experiment matches")


def test_focus_stays_on_its_experiment_when_a_new_one_arrives(tab, live, name, ledger):
    live.external(f"{name}-old", ledger=ledger())
    page = tab.open(f"experiments?ledger={name}")
    page.get_by_role("link", name=f"{name}-old").focus()
    live.external(f"{name}-new", ledger=name)
    expect(page.locator("tbody tr")).to_have_count(2)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{name}-old")


def test_a_ledger_shows_its_balance_and_what_to_finalize_and_follows_its_entries(tab, live, name, ledger):
    live.win(f"{name}-ready", ledger=ledger())
    live.register(f"{name}-open", ledger=name)
    page = tab.open(f"ledgers/{name}")
    stored = live.ledger(name)
    for words in (
        f"Next level{stored['next_alpha']:.3g}",
        f"Wealth{stored['wealth']:.3g}",
        stored["guarantee"],
    ):
        expect(tab.section("Balance")).to_contain_text(words)
    expect(tab.section("Should be finalized").get_by_role("link")).to_have_text([f"{name}-ready"])
    live.finalize(f"{name}-ready")
    for number in range(12):
        live.external(f"{name}-{number}", ledger=name)
    wealth = page.get_by_role("slider", name="Wealth")
    expect(wealth).to_have_attribute("aria-valuemax", "14")
    expect(tab.section("Should be finalized")).to_contain_text("Nothing is waiting")
    expect(tab.section("Balance")).to_contain_text(
        "It has 1 win. On average, at most 5 in 100 wins are false."
    )
    expect(tab.section("Latest wins").get_by_role("link", name=f"{name}-ready")).to_be_visible()
    assert wealth.locator(".dots").get_attribute("d").count("M") == 1
    live.finalize(f"{name}-ready", invalid="bots")
    page.reload()
    expect(tab.section("Latest entries")).to_contain_text("Invalidated")
    expect(wealth.locator(".dots")).to_have_attribute("d", "")


def test_a_long_ledger_shows_its_latest_entries_and_the_rest_on_request(tab, live, name, ledger):
    ledger()
    for number in range(7):
        live.external(f"{name}-{number}", ledger=name)
    # Pages of three stand for pages of a thousand.
    tab.page.route(
        "**/entries?*", lambda route: route.continue_(url=route.request.url.replace("=1000", "=3"))
    )
    page = tab.open(f"ledgers/{name}")
    expect(page.locator("main")).to_contain_text("the latest 3 of 7 entries")
    page.get_by_role("button", name="Show all").click()
    expect(page.get_by_role("slider", name="Wealth")).to_have_attribute("aria-valuemax", "6")
    expect(page.get_by_role("button", name="Show all")).to_have_count(0)


def test_a_ledger_that_has_drawn_nothing_lists_what_is_due(tab, live, name, ledger):
    live.analyse(errors(FLAT, FLAT), name, metrics=[MARGIN], ledger=ledger())
    tab.open(f"ledgers/{name}")
    expect(tab.section("Should be finalized").get_by_role("link")).to_have_text([name])
    expect(tab.page.locator("main")).to_contain_text("Nothing drawn yet")


def test_the_report_shows_the_figures_of_the_api_by_team_and_period(tab, live, name, ledger):
    ledger()
    for team, data in ("web", WIN), ("app", LOSS):
        live.analyse(data, f"{name}-{team}", ledger=name, team=team)
        live.finalize(f"{name}-{team}")
    (gain,) = ok(live.http.get(f"/ledgers/{name}/report"))["gains"]
    page = tab.open(f"report?ledger={name}")
    expect(tab.section("Summary")).to_contain_text("Tests21 lost")
    expect(tab.section("What the launches are worth")).to_contain_text(
        f"+10.0%{gain['expected']['relative']:+.1%}"
    )
    tab.press("app")
    expect(tab.section("Summary")).to_contain_text("Wins0")
    tab.press("Readout")
    expect(tab.dialog.locator("pre")).to_have_text(live.http.get(f"/ledgers/{name}/readout?team=app").text)
    page.keyboard.press("Escape")
    tab.fill({"Period": ["Between dates"], "To": "2001-01-01"})
    expect(page.locator("main")).to_contain_text("Nothing to report")


@pytest.fixture
def odd_paths(live, name, ledger):
    """The pages of an experiment whose every name is markup, long, or special to JavaScript."""
    variants, long = ["__proto__", HOSTILE, "constructor"], "w" * 150
    labels = {"description": HOSTILE + long, "owner": HOSTILE, "team": HOSTILE, "tags": [HOSTILE, long]}
    metrics = [{"name": HOSTILE + "m"}, {"name": long}]
    arms = (1000, 10, 1), (1000, 11, 1), (1000, 9, 1)
    data = [row for metric in metrics for row in summaries(*arms, metric=metric["name"], variants=variants)]
    live.analyse(data, name, variants=variants, metrics=metrics, ledger=ledger(teams={HOSTILE: 1}), **labels)
    return [f"experiments/{name}", f"experiments?ledger={name}", f"ledgers/{name}", f"planner?ledger={name}"]


def test_names_stay_text_and_fit_a_small_phone(new_tab, server, odd_paths):
    tab = new_tab(viewport={"width": 320, "height": 640}).sign_in(server.token)
    for path in odd_paths:
        page = tab.open(path)
        page.reload()
        expect(page.locator("main")).to_contain_text(HOSTILE)
        expect(page.locator(".loading")).to_have_count(0)
        assert page.locator("main script, main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, path
    tab.open(odd_paths[0])
    expect(tab.headline).to_contain_text(f"Ship “{HOSTILE}”")
    for dialog in "Finalize", "Change the split", "Edit details", "Readout":
        tab.press(dialog)
        expect(tab.dialog).to_contain_text(
            {"Finalize": "It rests on", "Readout": "alert"}.get(dialog, "Cancel")
        )
        assert tab.dialog.evaluate(
            "node => node.scrollWidth <= node.clientWidth && !node.querySelector('img, script')"
        )
        page.keyboard.press("Escape")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("tbody tr").first).to_contain_text("Ready to ship")


# Text that takes several lines, with fewer than eight letters on each.
SQUEEZED = """() => {
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode()) {
    const range = new Range(), text = walker.currentNode.data;
    range.selectNode(walker.currentNode);
    const lines = range.getClientRects().length;
    const hidden = walker.currentNode.parentNode.closest(".unseen");
    if (lines > 2 && text.length / lines < 8 && !hidden) found.push(text);
  }
  return found;
}"""

# WCAG 2 contrast of each piece of text against the nearest background behind it.
WORST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const luminance = (colour) => channels(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return channels(colour)[3] === 0 ? behind(node.parentElement) : colour;
  };
  const texts = [...document.querySelectorAll("body *")]
    .filter((n) => [...n.childNodes].some((c) => c.nodeType === 3));
  const ratios = texts.map((n) => luminance(getComputedStyle(n).color) / luminance(behind(n)));
  return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
}"""


def test_text_is_readable_in_light_and_dark(new_tab, server, live, name, odd_paths):
    live.analyse(summaries((1000, 10, 1), (2000, 10, 1)), f"{name}-split", ledger=name, team=HOSTILE)
    live.register(f"{name}-new", ledger=name, team=HOSTILE)
    tab, grounds = new_tab(color_scheme="dark").sign_in(server.token), []
    for _ in range(2):
        for path in odd_paths:
            page = tab.open(path)
            expect(page.locator("main")).to_contain_text(HOSTILE)
            assert page.evaluate(WORST_CONTRAST) >= 4.5, path
        page.reload()
        grounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        page.get_by_label("Switch between light and dark").click()
    assert grounds == ["rgb(15, 17, 22)", "rgb(246, 246, 248)"]


def test_no_text_is_squeezed_to_a_letter_a_line_on_a_phone(new_tab, server, live, name, ledger):
    variants, guardrail = (
        ["control", *(f"a_rather_long_name_{end}" for end in "abc")],
        "time_to_first_paint_" * 4,
    )
    data = summaries(FLAT, *[(1000, 11, 1)] * 3, variants=variants)
    data += summaries(FLAT, FLAT, FLAT, (1000, 12, 1), metric=guardrail, variants=variants)
    live.analyse(
        data,
        name,
        variants=variants,
        metrics=[{"name": "value"}, MARGIN | {"name": guardrail}],
        ledger=ledger(),
    )
    tab = new_tab(viewport={"width": 390, "height": 800}).sign_in(server.token)
    for path in f"experiments/{name}", f"experiments?ledger={name}", f"ledgers/{name}":
        expect(tab.open(path).locator("main")).to_contain_text(guardrail)
        assert tab.page.evaluate(SQUEEZED) == [], path


def test_the_docs_page_calls_the_api_without_leaving_the_server(tab, server):
    expect(tab.page.locator("h1")).to_have_text("Experiments")
    tab.page.get_by_role("link", name="API", exact=True).click()
    tab.page.locator("#operations-ledgers-list_ledgers .opblock-summary-control").click()
    tab.page.get_by_role("button", name="Try it out").click()
    with tab.page.expect_response("**/ledgers?*") as answer:
        tab.page.get_by_role("button", name="Execute").click()
    assert answer.value.status == 200
