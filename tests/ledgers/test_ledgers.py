import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx
from sqlalchemy import exc

from alphaledger import policies
from testkit.api import GUARDRAIL, design, ok, refused, summaries

FINALIZE = "/experiments/test/finalize"


def create(api, **rules):
    return ok(api.http.post("/ledgers", json={"name": "own"} | rules), 201)


def entries(api, name="default"):
    return ok(api.http.get(f"/ledgers/{name}/entries?limit=1000"))["items"]


def test_a_win_is_credited_once(api):
    api.win()
    view = api.finalize()
    assert ok(api.http.post(FINALIZE), 200) == view == api.get()
    ledger = api.ledger()
    assert (ledger["discoveries"], ledger["spent"], ledger["fdp_estimate"]) == (
        1,
        approx(0.05 / 21),
        approx(0.05 / 21),
    )
    assert [entry["kind"] for entry in entries(api)] == ["register", "finalize"]
    assert api.register("next")["alpha"] == ledger["next_alpha"]


def test_fifty_at_once_leave_a_ledger_that_replays_within_its_budget(api):
    def run(number):
        api.external(f"e{number}")
        api.external(f"late{number}") if number % 5 == 0 else None
        for _ in range(2):
            api.finalize(f"e{number}", p_value=1e-9 if number % 3 == 0 else 0.5)

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(run, range(50)))
    found = entries(api)
    assert [entry["number"] for entry in found] == list(range(1, 111))
    # LORD++ written out: the first stream holds alpha, and so does each discovery's after the first.
    starts, registered, discoveries, spent, wealth = [0], 0, 0, 0, 0.05
    for entry in found:
        if entry["kind"] == "register":
            registered, spent = registered + 1, spent + entry["alpha"]
            assert entry["alpha"] == approx(
                sum(0.05 * 20 / ((19 + registered - s) * (20 + registered - s)) for s in starts)
            )
        elif entry["discovery"]:
            discoveries += 1
            starts += [registered] * (discoveries > 1)
        assert spent <= 0.05 * max(1, discoveries)
        assert entry["wealth_before"] == approx(wealth)
        wealth = entry["wealth_after"]
    assert discoveries == 17


def test_one_id_raced_across_ledgers_is_registered_once(api):
    create(api)
    with ThreadPoolExecutor(8) as pool:
        bodies = [design(ledger=name) for name in ("own", "default") * 4]
        found = sorted(pool.map(lambda body: api.http.post("/experiments", json=body).status_code, bodies))
    assert found == [200] * 3 + [201] + [409] * 4
    assert api.ledger()["registered"] + api.ledger("own")["registered"] == 1


@pytest.mark.parametrize("statement", ["UPDATE entries SET alpha = 1", "DELETE FROM entries"])
def test_the_database_refuses_to_change_an_entry(api, statement):
    api.register()
    with pytest.raises(exc.DBAPIError, match="append-only"), api.service.database.write() as connection:
        connection.exec_driver_sql(statement)


@pytest.mark.parametrize(
    "rules",
    [{"policy": name} for name in policies.POLICIES]
    + [{"lag": 2}, {"memory": 0.9}, {"teams": {"x": 0.7, "y": 0.3}}, {"gamma": [0.05] * 20, "initial": 0.01}],
    ids=str,
)
def test_overlapping_experiments_get_the_levels_of_the_python_api(api, rules):
    create(api, **rules)
    ledger, choices, running = policies.Ledger(policies.Rules(**rules)), random.Random(1), {}
    for number in range(12):
        request = {"team": choices.choice("xy"), "stake": 1 if "memory" in rules else choices.randint(1, 2)}
        id = f"e{number}"
        running[id] = ledger.register(**request)
        assert api.register(id, ledger="own", planned_units=2000, **request)["alpha"] == running[id].level
        api.send(summaries((1000, 0, 1), (1000, choices.choice([-0.05, 0.1, 1]), 1)), id)
        if len(running) > 2:
            id = choices.choice(sorted(running))
            view = api.finalize(id)
            assert (view["decision"] == "win") == (view["p_value"] <= (view["final_alpha"] or view["alpha"]))
            ledger.finalize(running.pop(id), p_value=view["p_value"], discovery=view["decision"] == "win")
    assert api.ledger("own")["discoveries"] == ledger.discoveries > 0


def test_importance_divides_the_level(api):
    ok(api.http.patch("/ledgers/default", json={"weighted": True}))
    assert api.register(importance=2)["alpha"] == approx(0.05 / 42)


def test_rules_are_checked_and_change_only_before_the_first_draw(api):
    refused(
        api.http.post("/ledgers", json={"name": "x", "policy": "saffron", "controls": "fcr"}),
        422,
        "no guarantee",
    )
    ledger = create(api, teams={"x": 1})
    assert ok(api.http.post("/ledgers", json={"name": "own", "teams": {"x": 1}}), 200) == ledger
    refused(api.http.post("/ledgers", json={"name": "own"}), 409)
    refused(api.http.post("/experiments", json=design(ledger="own", team="z")), 422, "team")
    assert ok(api.http.patch("/ledgers/own", json={"alpha": 0.21}))["next_alpha_by_team"] == {
        "x": approx(0.01)
    }
    api.register(ledger="own", team="x")
    refused(api.http.patch("/ledgers/own", json={"alpha": 0.1}), 409, "first draw")
    assert [item["name"] for item in ok(api.http.get("/ledgers"))["items"]] == ["default", "own"]


def test_an_e_value_ledger_judges_the_latest_look_alone(api):
    create(api, policy="e_lond")
    assert api.register(ledger="own", planned_units=4000)["method"] == "mixture"
    assert api.send(summaries((1000, 0, 1), (1000, 0.2, 1)))["significant"]
    view = api.send(summaries((1000, 0, 1), (1000, 0, 1)))
    assert (view["significant"], view["health"], view["e_value"]) == (False, [], approx(1 / view["p_value"]))


def test_a_false_sign_ledger_halves_each_side_and_counts_a_loss(api):
    create(api, controls="fsr")
    data = summaries((1000, 0, 1), (1000, -1, 1))
    (result,) = api.analyse(data, ledger="own")
    assert (result["alpha"], api.finalize()["decision"]) == (approx(0.05 / 42), "loss")
    harm = summaries((1000, 0, 1), (1000, 0, 1)) + summaries((1000, 0, 1), (1000, 1, 1), metric="errors")
    api.analyse(harm, "harm", ledger="own", metrics=[{"name": "value"}, GUARDRAIL])
    api.finalize("harm")
    assert api.ledger("own")["discoveries"] == 1


def test_a_coverage_ledger_counts_what_is_reported_and_has_no_gate(api):
    create(api, controls="fcr")
    api.analyse(summaries((1000, 0, 1), (1000, 0, 1)), ledger="own")
    refused(api.http.get("/experiments/test/gate"), 409, "fcr")
    refused(api.http.post(FINALIZE), 422, '"report"')
    assert (api.finalize(report=True)["reported"], api.ledger("own")["discoveries"]) == (True, 1)
    refused(api.http.post(FINALIZE, json={"report": False}), 409, "report")


@pytest.mark.parametrize(
    ("rules", "result", "verdict", "discoveries"),
    [
        ({}, {"p_value": 0.002}, "pass", 1),
        ({}, {"p_value": 0.003}, "inconclusive", 0),
        ({}, {"e_value": 500}, "pass", 1),
        ({"policy": "e_lond"}, {"e_value": 400}, "inconclusive", 0),
        ({"policy": "ue_lond"}, {"e_value": 500}, "pass", 1),
        ({"controls": "fsr"}, {"p_value": 0.002}, "inconclusive", 1),
        ({"controls": "fsr"}, {"p_value": 0.002, "direction": "worse"}, "fail", 1),
        ({"controls": "fsr"}, {"p_value": 0.002, "direction": "better"}, "pass", 1),
    ],
)
def test_an_external_result_passes_only_as_a_discovery(api, rules, result, verdict, discoveries):
    create(api, **rules)
    api.external("test", ledger="own")
    assert api.gate() == "wait"
    refused(api.response(summaries((1, 1))), 409, "external")
    refused(api.http.post(FINALIZE), 422, '"p_value" or "e_value"')
    assert api.finalize(**result) == api.finalize(**result)
    assert (api.gate(), api.ledger("own")["discoveries"]) == (verdict, discoveries)


def test_a_result_is_refused_where_it_does_not_belong(api):
    create(api, policy="e_lond")
    api.external("outside", ledger="own")
    refused(api.http.post("/experiments/outside/finalize", json={"p_value": 0.001}), 422, "e_value")
    api.register()
    refused(api.http.post(FINALIZE, json={"p_value": 0}), 422, "external")
    refused(api.http.post(FINALIZE, json={"report": True}), 422, "fcr")


def test_an_invalid_experiment_earns_nothing(api):
    api.win()
    assert api.finalize(invalid="bot traffic")["decision"] == "invalid"
    assert (api.get("/gate")["reasons"], api.ledger()["discoveries"]) == (
        ["the experiment is invalid: bot traffic"],
        0,
    )


def test_only_an_admin_withdraws_a_win_and_levels_drawn_stand(api):
    api.win()
    api.finalize()
    level = api.register("next")["alpha"]
    refused(api.http.post(FINALIZE, json={"invalid": "bug"}, headers=api.token("write")), 403, "admin")
    assert api.finalize(invalid="bug") == api.finalize(invalid="again")
    assert (api.gate(), api.ledger()["discoveries"], api.get(id="next")["alpha"]) == ("fail", 0, level)
    assert [entry["kind"] for entry in entries(api)] == ["register", "finalize", "register", "invalidate"]
