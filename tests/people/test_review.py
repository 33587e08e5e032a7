"""Ownership and review, on a ledger that asks for them."""

import json

import pytest
from sqlalchemy import select

from alphaledger.db.schema import outbox
from testkit.api import design, ok, refused, summaries
from testkit.people import SIGN_ON, person

DANA, EVE = "dana@shop.example", "eve@shop.example"
PATH = "/experiments/test"
DEFINITION = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}


@pytest.fixture
def dana(api):
    ok(api.http.patch("/ledgers/default", json={"review": True}))
    return person(api.service, "dana")


@pytest.fixture
def eve(api):
    return person(api.service, "eve")


def draft(api, headers, **fields):
    return ok(api.http.post("/experiments", json=design(draft=True, **fields), headers=headers), 201)


def approve(api, headers):
    return api.http.post(f"{PATH}/approve", headers=headers)


def start(api, headers=None):
    return api.http.post(f"{PATH}/start", headers=headers)


def awaiting(api):
    return [each["id"] for each in ok(api.http.get("/experiments?badge=needs_review"))["items"]]


@pytest.mark.storage
@pytest.mark.parametrize("settings", [SIGN_ON | {"webhooks_allow_private": True}])
def test_a_draft_draws_its_level_only_after_a_second_person_approves_it(api, dana, eve):
    ok(api.http.post("/webhooks", json={"url": "http://127.0.0.1:9/never-answers"}))
    refused(api.http.post("/experiments", json=design()), 409, '"draft": true')
    assert draft(api, dana)["owner"] == DANA
    ok(api.http.post("/experiments", json=design(draft=True), headers=dana), 200)
    assert (awaiting(api), ok(api.http.get("/badges"))["need_attention"]) == (["test"], 1)
    assert start(api).json()["code"] == "needs_approval"
    refused(approve(api, dana), 403, "somebody else")
    refused(approve(api, None), 403, "only a person")
    assert ok(approve(api, eve))["review"]["approved_by"] == EVE
    ok(api.http.patch(PATH, json={"description": "Wording", "tags": ["x"]}, headers=dana))
    assert awaiting(api) == []
    seen = {"If-Match": api.get("/review")["etag"]}
    ok(api.http.patch(PATH, json={"stake": 3}, headers=dana))
    assert (awaiting(api), start(api, dana).status_code, api.ledger()["registered"]) == (["test"], 409, 0)
    refused(approve(api, eve | seen), 412)
    for _ in range(2):
        ok(approve(api, eve | {"If-Match": api.get("/review")["etag"]}))
    started = ok(start(api, dana))
    assert (started["status"], started["review"]["approved_by"]) == ("running", EVE)
    log = [(each["action"], each["by"]) for each in api.get("/log")["items"]]
    assert log[-3:] == [("amend", DANA), ("approve", EVE), ("start", DANA)]
    with api.service.database.read() as connection:
        sent = [
            json.loads(body) for body in connection.scalars(select(outbox.c.body).order_by(outbox.c.number))
        ]
    assert [each["type"] for each in sent] == ["review.requested", "review.approved"] * 2
    assert (sent[0]["data"]["owner"], sent[1]["data"]["approved_by"]) == (DANA, EVE)


def test_nobody_who_owns_or_has_edited_a_draft_approves_it(api, dana):
    admin, colleague = person(api.service, "ada", "admin"), person(api.service, "eve", groups=["growth"])
    draft(api, None, owner="Dana@shop.example", team="growth")
    ok(api.http.patch(PATH, json={"hypothesis": "It helps"}, headers=colleague))
    ok(api.http.patch(PATH, json={"stake": 2}, headers=admin))
    for author in dana, colleague, admin:
        refused(approve(api, author), 403, "somebody else")


@pytest.mark.parametrize("settings", [{}])
def test_without_sign_on_tokens_stand_for_people_and_review_can_be_switched(api):
    api.win("earlier")
    api.register(draft=True)
    refused(approve(api, api.token("write")), 409, "not on a ledger with review")
    refused(api.http.patch("/ledgers/default", json={"review": True, "alpha": 0.1}), 409)
    for review in True, False, True:
        assert ok(api.http.patch("/ledgers/default", json={"review": review}))["review"] is review
        assert awaiting(api) == ["test"] * review
    refused(approve(api, None), 403, '"admin" owns this draft or has written to it')
    ok(approve(api, api.token("write")))
    ok(start(api))


def test_a_new_version_of_a_metric_needs_a_new_approval(api, dana, eve):
    ok(api.http.put("/library/revenue", json=DEFINITION))
    draft(api, dana, feed="events", metrics=[{"use": "revenue"}], duration="14d")
    assumptions = {"baseline": {"mean": 10, "variance": 400}, "units_per_day": 1000}
    assert ok(api.http.put(f"{PATH}/assumptions", json=assumptions, headers=dana))["power"] > 0.79
    ok(approve(api, eve))
    ok(api.http.put("/library/revenue", json=DEFINITION | {"window": "1d"}, headers=dana))
    refused(start(api, dana), 409, "changed in the library")
    assert api.get("/review")["approved_by"] is None
    ok(approve(api, eve))
    assert ok(start(api, dana))["metrics"][0]["version"] == 2


def test_the_reviewer_sees_the_power_and_what_is_unusual(api, dana, eve):
    fields = {"metrics": [{"name": "paid", "type": "proportion"}], "duration": "14d"}
    draft(api, dana, hypothesis="Fewer steps sell more", **fields)
    assert "power is unknown" in " ".join(api.get("/review")["unusual"])
    assumptions = {"baseline": {"mean": 0.1}, "effect": {"relative": 0.02}, "units_per_day": 1000}
    refused(api.http.put(f"{PATH}/assumptions", json={"stake": 2}, headers=dana), 422, "design")
    refused(api.http.put(f"{PATH}/assumptions", json={"baseline": {"mean": 7}}, headers=dana), 422)
    ok(approve(api, eve))
    ok(api.http.put(f"{PATH}/assumptions", json=assumptions, headers=dana))
    sheet = ok(api.http.get(f"{PATH}/review", headers=eve))
    planned = ok(api.http.post("/plan", json=design(**fields) | assumptions))
    assert (sheet["power"], sheet["alpha"]) == (planned["stated"]["power"], planned["alpha"])
    assert (sheet["approved_by"], sheet["cannot_approve"], sheet["authors"]) == (None, None, [DANA])
    assert ["has only a" in each for each in sheet["unusual"]] == [True]
    ok(api.http.patch(PATH, json={"starts": "2020-01-01"}, headers=dana))
    assert "starts in the past" in api.get("/review")["unusual"][0]
    draft(api, dana, id="outside", feed="external", variants=..., metrics=..., stake=3)
    unusual = " ".join(api.get("/review", "outside")["unusual"])
    assert all(words in unusual for words in ("no hypothesis", "stake of 3", "external"))


def test_only_its_owners_change_an_experiment(api, dana, eve):
    colleague, admin = person(api.service, "cy", teams=["growth"]), person(api.service, "ada", "admin")
    refused(api.http.post("/experiments", json=design(draft=True, owner="Dana"), headers=dana), 422, DANA)
    draft(api, dana, team="growth")
    ok(approve(api, eve))
    ok(start(api, colleague))
    totals = summaries((1000, 0, 1), (1000, 1, 1))
    refused(api.response(totals, headers=eve), 403, DANA, '"growth"')
    refused(api.http.post(f"{PATH}/finalize", headers=eve), 403)
    for headers in dana, colleague, admin, api.token("write"):
        ok(api.response(totals, headers=headers), 201)
    senders = [each["by"] for each in api.get("/batches")["items"]]
    assert senders == [DANA, "cy@shop.example", "ada@shop.example", "write"]
    ok(api.http.post("/experiments", json=design("rehearsal", ledger=None), headers=dana))
    ok(api.response(totals, "rehearsal", headers=eve), 201)
    ok(api.http.patch(PATH, json={"owner": EVE}, headers=dana))
    for headers, ids in (dana, ["rehearsal"]), (eve, ["test"]):
        assert [
            each["id"] for each in ok(api.http.get("/experiments?mine=true", headers=headers))["items"]
        ] == ids
    refused(api.http.post(f"{PATH}/finalize", headers=dana), 403)
    assert ok(api.http.post(f"{PATH}/finalize", headers=eve))["decision"] == "win"


def test_what_was_approved_stays_after_the_start(api, dana, eve):
    draft(api, dana, duration="14d")
    ok(approve(api, eve))
    ok(start(api, dana))
    for change in {"duration": "2d"}, {"starts": "2020-01-01"}, {"metrics": {"value": {"better": "lower"}}}:
        refused(api.http.patch(PATH, json=change, headers=dana), 403, "only an admin")
    ok(api.http.patch(PATH, json={"metrics": {"more": {}}, "columns": {"unit": "user"}}, headers=dana))
    ok(api.http.patch(PATH, json={"duration": "21d"}))


def test_an_assigned_draft_is_reviewed_and_anybody_may_pause_it(api, dana, eve):
    assignment = {"layer": "checkout", "traffic": 0.5, "force": {"u-41": "treatment"}}
    assignment |= {"by": "member", "audience": {"member": {"not": ["u-43"]}}}
    draft(api, dana, feed="events", metrics=[{"name": "value", "events": DEFINITION}], assignment=assignment)
    ok(approve(api, eve))
    ok(start(api, dana))
    ok(
        api.http.patch(
            PATH, json={"assignment": {"traffic": 0.8, "force": {"u-42": "control"}}}, headers=dana
        )
    )
    for change in (
        {"assignment": {"audience": {"country": "FR"}}},
        {"assignment": {"values": {"control": 1, "treatment": 2}}},
        {"exclude": {"plan": "free"}},
    ):
        refused(api.http.patch(PATH, json=change, headers=dana), 403, "only an admin")
    ok(api.http.post(f"{PATH}/pause", headers=eve))
    refused(api.http.post(f"{PATH}/resume", headers=eve), 403)
    assert "u-4" not in api.http.get("/audit/export").text
