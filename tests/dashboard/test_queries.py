"""What the dashboard asks of the server, without a browser."""

import re
from pathlib import Path

import httpx

from alphaledger.reporting.headline import TERMS
from testkit.api import GUARDRAIL, ok, summaries

FLAT, UP, DOWN = (1000, 10, 1), (1000, 11, 1), (1000, 9, 1)
ARMS = ["control", "a", "b"]


def listed(api, **filters):
    return ok(api.http.get("/experiments", params=filters))["items"]


def test_due_experiments_have_a_verdict_or_have_reached_their_plan(api):
    for id, arms, fields in (
        ("passes", (FLAT, UP, FLAT), {}),
        ("fails", (FLAT, DOWN, DOWN), {}),
        ("reached", (FLAT, FLAT, FLAT), {"planned_units": 3000}),
        ("one-waits", (FLAT, DOWN, FLAT), {"planned_units": 3001, "futility": None}),
        ("rehearsal", (FLAT, UP, UP), {"ledger": None}),
        ("finalized", (FLAT, UP, UP), {}),
    ):
        api.analyse(summaries(*arms, variants=ARMS), id, variants=ARMS, **fields)
    api.finalize("finalized")
    assert [each["id"] for each in listed(api, due=True)] == ["rehearsal", "reached", "fails", "passes"]
    assert [each["id"] for each in listed(api, due=False)] == ["finalized", "one-waits"]


def test_brief_lists_and_narrowed_histories_hold_the_same_results(api):
    data = [
        row for name in ("value", "errors") for row in summaries(FLAT, UP, DOWN, metric=name, variants=ARMS)
    ]
    results = api.analyse(data, variants=ARMS, metrics=[{"name": "value"}, GUARDRAIL])
    (brief,) = listed(api, brief=True)
    assert brief["results"] == results[:2]
    assert [gate["verdict"] for gate in brief["gates"].values()] == [api.gate(variant=arm) for arm in "ab"]
    assert api.get("/history", metric="errors", variant="a")["items"][0]["results"] == [results[2]]
    assert api.get("/history", variant="b")["items"][0]["results"] == results[1::2]


def test_entries_page_backwards(api):
    for id in "abc":
        api.external(id)
    path, newest = "/ledgers/default/entries", {"newest_first": True, "limit": 2}
    first = ok(api.http.get(path, params=newest))
    second = ok(api.http.get(path, params=newest | {"cursor": first["next"]}))
    assert [entry["experiment"] for entry in first["items"] + second["items"]] == ["c", "b", "a"]


def test_pages_need_no_token_and_forbid_other_origins(server):
    for path in "/", "/docs":
        response = httpx.get(server.url + path)
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
        assert 'id="simulated" hidden' in response.text
    assert not {"/", "/docs", "/assets/{path}"} & set(ok(server.http.get("/openapi.json"))["paths"])


def test_assets_are_revalidated_and_nothing_else_is_served(server):
    script = server.http.get("/assets/js/main.js")
    assert script.headers["content-type"].startswith("text/javascript")
    again = server.http.get("/assets/js/main.js", headers={"If-None-Match": script.headers["etag"]})
    assert again.status_code == 304
    for path in "missing.js", "js", "index.html", "..%2F__init__.py", "js%2F..%2Ficon.svg":
        assert server.http.get(f"/assets/{path}").status_code == 404


def test_a_browser_may_keep_only_the_assets_of_this_version(server):
    (path,) = re.findall(r'"(assets/v-\w+/js/main.js)"', server.http.get("/").text)
    assert "immutable" in server.http.get(f"/{path}").headers["cache-control"]
    other = server.http.get("/assets/v-0/js/main.js")
    assert (other.status_code, other.headers["cache-control"]) == (200, "no-cache")


def test_a_browser_at_a_dead_end_gets_a_way_back_and_the_status_stays(server):
    browser = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
    for path, status, target in (
        ("/planner", 404, "./#/planner"),
        ("/docs/", 404, "../docs"),
        ("/experiments/x/gate?variant=b", 401, "../../#/experiments/x/gate?variant=b"),
        ('/"><b>', 404, "./#/%22%3E%3Cb%3E"),
    ):
        response = httpx.get(server.url + path, headers=browser)
        assert (response.status_code, response.text.count(f'{target}"')) == (status, 2)
        assert httpx.get(server.url + path, headers={"Accept": "text/html"}).json()["status"] == status


def test_the_manual_lists_every_badge_with_its_meaning():
    manual = (Path(__file__).parents[2] / "docs/guide/read-results.md").read_text()
    for name, term in TERMS.items():
        assert f"| {term.label} | `{name}` | {term.meaning} |" in manual


def test_a_search_finds_the_names_of_metrics_and_treatments(api):
    api.register("one", variants=["control", "Semantic"], metrics=[{"name": "clicks"}])
    api.register("two")
    assert [[each["id"] for each in listed(api, q=q)] for q in ("semantic", "click")] == [["one"], ["one"]]
