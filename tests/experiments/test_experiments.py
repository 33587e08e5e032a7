import pytest
from pytest import approx

from alphaledger.experiments.present import reading
from testkit.api import GUARDRAIL, design, ok, refused, summaries

PATH = "/experiments/test"


def metric(**fields):
    return {"metrics": [{"name": "value"} | fields]}


def test_registration_draws_once_however_often_it_is_sent(api):
    view = api.register(planned_units=1000)
    assert (view["alpha"], view["method"], view["status"]) == (approx(0.05 / 21), "planned", "running")
    assert ok(api.http.post("/experiments", json=design(planned_units=1000, ledger="default")), 200) == view
    refused(api.http.post("/experiments", json=design(planned_units=2000)), 409, "planned_units")
    assert api.ledger()["registered"] == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"planed_units": 5}, "planed_units: unknown field"),
        (metric(typ="mean"), "metrics[0].typ: unknown field"),
        ({"id": "a/b"}, "id:"),
        ({"ledger": "nowhere"}, 'no ledger "nowhere"'),
        ({"variants": ["a"]}, "at least one treatment"),
        ({"variants": ["a", "a"]}, "twice"),
        ({"variants": ["a", "b\x00"]}, "control characters"),
        ({"variants": list(range(51))}, "limit is 50"),
        ({"metrics": [{"name": n} for n in range(201)]}, "limit is 200"),
        ({"metrics": []}, "needs a primary"),
        ({"metrics": [GUARDRAIL]}, "needs a primary"),
        ({"weights": [1]}, "one for each"),
        ({"planned_units": 5, "max_units": 5}, "not both"),
        ({"duration": "14d", "max_units": 5}, "not both"),
        ({"duration": "0"}, "longer than 0"),
        ({"duration": 14}, "with units"),
        ({"duration": "3d", "min_duration": "7d"}, "longer than the duration of 3d"),
        ({"feed": "snapshots", "method": "exact"}, "exact"),
        ({"feed": "external"}, '"variants"'),
        ({"method": "spending"}, "does not follow"),
        ({"method": "exact"}, '"bounds"'),
        ({"stake": 6}, "stake"),
        (metric(role="guardrail", margin=None), '"better"'),
        (metric(role="guardrail", better="lower"), '"margin"'),
        (metric(margin={"absolute": 1}), "only a guardrail"),
        (metric(type="ratio"), '"denominator"'),
        (metric(type="proportion", min_effect={"absolute": 2}), "below 1"),
        (metric(min_effect={}), '"relative" or "absolute"'),
        (metric(covariate="value"), "own column"),
        (metric(column="unit"), "unit or variant column"),
    ],
)
def test_a_faulty_design_is_refused_with_the_cause_and_draws_nothing(api, fields, cause):
    refused(api.http.post("/experiments", json=design() | fields), 422, cause)
    assert api.ledger()["registered"] == 0


@pytest.mark.parametrize(
    ("body", "media_type", "status", "cause"),
    [
        ('{"id": ', "application/json", 422, "not valid JSON"),
        ('{"id": "a", "importance": NaN}', "application/json", 422, "importance"),
        ('{"id": "a", "owner": "\\ud800", "\\ud800": 1}', "application/json", 422, ""),
        ("", "application/json", 422, "body"),
        ("[" * 100_000, "application/json", 422, "nested"),
        ('{"id": "a"}', "application/x-www-form-urlencoded", 415, "application/json"),
    ],
    ids=range(6),
)
def test_an_unreadable_design_is_refused(api, body, media_type, status, cause):
    refused(api.http.post("/experiments", content=body, headers={"Content-Type": media_type}), status, cause)


def test_what_is_not_there_is_a_problem_document(api):
    for path in PATH, f"{PATH}/gate", f"{PATH}/history", "/ledgers/none", "/none":
        refused(api.http.get(path), 404)
    refused(api.http.put("/experiments"), 405)


def test_a_poll_is_304_until_something_changes(api):
    api.register()
    cached = {"If-None-Match": api.http.get(PATH).headers["ETag"]}
    assert api.http.get(PATH, headers=cached).status_code == 304
    api.send(summaries((10, 1)))
    assert api.http.get(PATH, headers=cached).status_code == 200


def test_a_design_is_corrected_until_the_first_batch(api):
    api.register()
    view = ok(api.http.patch(PATH, json={"variants": list("abc"), "max_units": 900}))
    assert (view["method"], view["weights"], len(view["results"])) == ("spending", [1, 1, 1], 2)
    rollout = {"metrics": [GUARDRAIL | {"margin": {"absolute": 1}}]}
    for change in {"stake": 2}, {"ledger": None}, {"importance": 2}, {"id": "x"}, rollout:
        refused(api.http.patch(PATH, json=change), 409, "level was set")
    refused(api.http.patch(PATH, json={"colour": 1}), 422, "colour")
    assert api.send(summaries((10, 1), variants="c"))["units"] == 10


def test_after_a_counted_look_labels_and_an_unset_missing_still_change(api):
    api.win()
    results = api.get()["results"]
    for change in {"planned_units": 2000}, metric(better="lower"):
        refused(api.http.patch(PATH, json=change), 409, "after a counted look")
    view = ok(api.http.patch(PATH, json={"owner": "Dana", "tags": ["a"]} | metric(missing="zero")))
    assert (view["owner"], view["metrics"][0]["missing"], view["results"]) == ("Dana", "zero", results)
    refused(api.http.patch(PATH, json=metric(missing="skip")), 409)
    api.finalize()
    assert ok(api.http.patch(PATH, json={"description": "Shipped"}))["decision"] == "win"


def test_lists_filter_and_page(api):
    api.win("a", tags=["Web"], team="growth", description="100% Éclair")
    api.register("b", tags=["web"], ledger=None)
    api.register("c")
    time = api.finalize("a")["finalized_at"]

    def listed(**params):
        return [item["id"] for item in ok(api.http.get("/experiments", params=params))["items"]]

    only_a = {
        "status": "finalized",
        "decision": "win",
        "tag": "Web",
        "team": "growth",
        "q": "éCLAIR",
        "finalized_from": time,
        "finalized_to": time,
    }
    assert [listed(**{name: value}) for name, value in only_a.items()] == [["a"]] * len(only_a)
    assert (listed(q="%"), listed(q="_"), listed(ledger="default")) == (["a"], [], ["c", "a"])
    assert listed(finalized_to="2020-01-01") == []
    cursor = ok(api.http.get("/experiments?limit=2"))["next"]
    assert (listed(limit=2), listed(cursor=cursor)) == (["c", "b"], ["a"])
    assert ok(api.http.get("/experiments?limit=3"))["next"] is None


def test_history_has_each_look_and_is_thinned_when_long(api, monkeypatch):
    api.register(metrics=[{"name": "value"}, {"name": "other"}])
    views = [api.send(summaries((100, 0, 1), (100, 0.1, 1))) for _ in range(10)]
    history = api.get("/history")["items"]
    assert [look["results"] for look in history] == [view["results"][:1] for view in views]
    monkeypatch.setattr(reading, "HISTORY_POINTS", 4)
    assert [look["units"] for look in api.get("/history")["items"]] == [200, 800, 1400, 2000]


def test_a_plan_quotes_the_next_level_and_draws_nothing(api):
    request = design(
        ..., max_units=1, baseline={"mean": 10, "variance": 4}, effect={"relative": 0.01}, units_per_day=1000
    )
    plan = ok(api.http.post("/plan", json=request))
    # 16·(z(0.05/21) + z(0.2))²/0.1², with z = 2.8227 and 0.8416.
    assert plan["fixed_horizon_units"] == approx(21_484, abs=2)
    assert 1 < plan["units"] / plan["fixed_horizon_units"] < 1.03
    assert (plan["days"], plan["alpha"]) == (22, api.register()["alpha"])
    for change, cause in (
        ({"effect": None}, "effect"),
        ({"baseline": {"mean": 1}}, "variance"),
        ({"effect": {"absolute": 1e-10}}, "small"),
    ):
        refused(api.http.post("/plan", json=request | change), 422, cause)


def test_the_mixture_is_fitted_once_twenty_experiments_are_finalized(api):
    for number in range(20):
        assert not api.register(f"e{number}")["mixing_fitted"]
        api.send(summaries((10**6, 0, 1), (10**6, 0.005 * (-1) ** number, 1)), f"e{number}")
        api.finalize(f"e{number}")
    view = api.register()
    assert view["mixing_fitted"]
    assert view["mixing_variance"] < 1 / 5000
    assert api.register("planned", planned_units=10)["mixing_variance"] is None
    assert api.send(summaries((10, 1)))["mixing_variance"] == view["mixing_variance"]
