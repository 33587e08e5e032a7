import pytest

from testkit.api import ok, refused, summaries

THREE = ["control", "good", "best"]


def three_arms(api):
    api.register(variants=THREE)
    api.send(summaries((1000, 0, 1), (1000, 1, 1), (1000, 2, 1), variants=THREE))


def test_the_log_says_who_changed_what(api):
    api.register(draft=True)
    writer = api.token("write")
    ok(api.http.patch("/experiments/test", json={"metrics": [{"name": "value", "cap": 9}]}, headers=writer))
    ok(api.http.post("/experiments/test/start", headers=writer))
    refused(api.http.patch("/experiments/test", json={"stake": 2}), 409)
    ok(api.http.patch("/experiments/test", json={"owner": None}))
    api.send(summaries((1000, 0, 1), (1000, 1, 1)))
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 3]}))
    ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "bots"}))
    api.finalize(note="No traffic")
    api.finalize(invalid="Broken")
    log = api.get("/log")["items"]
    actions = ["register", "amend", "start", "phase", "void", "override", "finalize", "invalidate"]
    assert [entry["action"] for entry in log] == actions
    assert (log[1]["by"], log[1]["before"], log[1]["after"]) == (
        "write",
        {"metrics.value": {"cap": None}},
        {"metrics.value": {"cap": 9}},
    )
    assert log[6]["after"] == {"status": "finalized", "decision": "inconclusive", "note": "No traffic"}
    assert api.get("/log", limit=2, cursor=2)["items"] == log[2:4]


@pytest.mark.parametrize(
    ("body", "shipped"),
    [({}, "best"), ({"shipped": "good"}, "good"), ({"shipped": None}, None), ({"shipped": "control"}, None)],
)
def test_what_shipped_is_the_best_passing_treatment_unless_stated(api, body, shipped):
    three_arms(api)
    refused(api.http.post("/experiments/test/finalize", json={"shipped": "bset"}), 422, '"good", "best"')
    assert api.finalize(**body)["shipped"] == api.finalize(**body)["shipped"] == shipped


def test_a_note_and_what_shipped_can_be_corrected(api):
    three_arms(api)
    refused(api.http.patch("/experiments/test", json={"note": "early"}), 409, "finalize")
    api.finalize(note="Clear")
    refused(api.http.post("/experiments/test/finalize", json={"shipped": "good"}), 409, "PATCH")
    view = ok(api.http.patch("/experiments/test", json={"shipped": "good", "owner": "Dana"}))
    assert (view["note"], view["shipped"], view["owner"], view["decision"]) == (
        "Clear",
        "good",
        "Dana",
        "win",
    )


def test_finalize_is_refused_if_the_data_moved_since_it_was_read(api):
    api.win()
    seen = {"If-Match": api.http.get("/experiments/test").headers["etag"]}
    api.send(summaries((10, 0, 1), (10, 1, 1)))
    refused(api.http.post("/experiments/test/finalize", headers=seen), 412, "has changed")
    assert api.get()["status"] == "running"
    seen = {"If-Match": "W/" + api.http.get("/experiments/test").headers["etag"]}
    for _ in range(2):
        assert ok(api.http.post("/experiments/test/finalize", headers=seen))["decision"] == "win"
