from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from testkit.api import design, ok, refused, rows, summaries

WIN = summaries((1000, 0, 1), (1000, 1, 1))


def patch(api, id="test", **changes):
    return api.http.patch(f"/experiments/{id}", json=changes)


def start(api, id="test"):
    return ok(api.http.post(f"/experiments/{id}/start"), 200)


def test_a_draft_draws_nothing_and_cannot_pass(api):
    before = api.ledger()
    view = api.register(draft=True, hypothesis="Fewer steps sell more", duration="14d")
    assert (view["status"], view["alpha"], view["starts"], view["started_at"]) == ("draft", None, None, None)
    assert (api.ledger(), api.gate()) == (before, "wait")
    for path in "/history", "/segments", "/comparisons", "/readout", "/batches", "/quantiles":
        assert api.http.get(f"/experiments/test{path}").status_code < 500


def test_a_draft_takes_no_data_phase_or_decision(api):
    api.register(draft=True)
    for response in (
        api.response(WIN),
        api.response(rows(value=([1, 2], [3, 4]))),
        api.http.post("/experiments/test/phases", json={"weights": [1, 2]}),
        api.http.post("/experiments/test/finalize", json={"invalid": "no"}),
        api.http.post("/experiments", json=design()),
        patch(api, draft=False),
    ):
        refused(response, 409, "is a draft", "/start")


def test_a_draft_is_edited_whole_and_draws_when_it_starts(api):
    ok(api.http.post("/ledgers", json={"name": "other"}), 201)
    api.register(draft=True)
    ok(patch(api, ledger="other", stake=2, duration="14d", variants=["a", "b", "c"], metrics=[{"name": "x"}]))
    time = datetime.now(UTC)
    view = start(api)
    assert (view["status"], view["draft"], list(view["gates"])) == ("running", False, ["b", "c"])
    assert datetime.fromisoformat(view["starts"]) >= time
    assert view["alpha"] == pytest.approx(api.ledger("other")["spent"])
    assert api.ledger()["registered"] == 0
    assert start(api) == view
    refused(patch(api, draft=True), 409, "draft")


def test_starts_at_the_same_time_draw_once(api):
    api.register(draft=True)
    with ThreadPoolExecutor(4) as pool:
        levels = {view["alpha"] for view in pool.map(lambda _: start(api), range(4))}
    assert (len(levels), api.ledger()["registered"]) == (1, 1)
    assert ok(api.http.post("/experiments", json=design(draft=True)), 200)["status"] == "running"


def test_only_a_draft_can_be_deleted(api):
    api.register(draft=True, tags=["idea"])
    ok(api.http.delete("/experiments/test"), 204)
    refused(api.http.get("/experiments/test"), 404)
    api.register()
    assert [entry["action"] for entry in api.get("/log")["items"]] == ["register"]
    refused(api.http.delete("/experiments/test"), 409, "only a draft")


def test_lists_filter_by_owner_and_by_draft(api):
    api.register("a", owner="Dana", draft=True)
    api.register("b")
    ok(patch(api, "b", owner="Dana"))
    api.register("c", owner="Eli")
    for wanted, ids in ({"owner": "Dana"}, "ba"), ({"draft": True}, "a"), ({"draft": False}, "cb"):
        assert [each["id"] for each in ok(api.http.get("/experiments", params=wanted))["items"]] == list(ids)


def test_a_token_cannot_move_a_draft_beyond_its_ledgers(api):
    api.register(draft=True)
    headers = api.token("write", ledgers=["default"])
    refused(api.http.patch("/experiments/test", json={"ledger": None}, headers=headers), 403)
