"""Values at the edges of what the contract allows, which generated requests seldom combine."""

import json

import pytest

from testkit.api import design, ok, refused, rows, summaries

JSON = {"Content-Type": "application/json"}

pytestmark = pytest.mark.storage


def test_half_a_surrogate_pair_is_refused_as_a_key(api):
    api.register()
    odd = {"weights": {"\ud800": 1}}
    for method, path, body in [
        ("POST", "/experiments", design("other") | odd),
        ("PATCH", "/experiments/test", odd),
        ("POST", "/experiments/test/phases", odd),
    ]:
        refused(api.http.request(method, path, content=json.dumps(body), headers=JSON), 422, "weights")


@pytest.mark.parametrize("quantile", [1e-6, 0.999999])
def test_the_farthest_quantile_is_analysed_and_one_beyond_is_refused(api, quantile):
    metric = {"name": "value", "type": "quantile", "quantile": quantile}
    (result,) = api.analyse(rows(value=[range(200), range(200)]), metrics=[metric])
    assert result["verdict"] == "undecided"
    beyond = design("beyond", metrics=[metric | {"quantile": 1e-300}])
    refused(api.http.post("/experiments", json=beyond), 422, "quantile")


def test_the_largest_alpha_serves_every_route(api):
    refused(api.http.post("/ledgers", json={"name": "half", "alpha": 0.51}), 422, "alpha")
    ok(api.http.post("/ledgers", json={"name": "wide", "alpha": 0.5, "gamma": [1]}))
    api.analyse(summaries((1000, 0, 1), (1000, 1, 1)), ledger="wide")
    assert api.get("/allocation")["best"] == "treatment"
    assert api.finalize()["decision"] == "win"


@pytest.mark.parametrize(
    "fields",
    [
        {"max_units": 400},
        {"planned_units": 400},
        {"method": "exact", "metrics": [{"name": "value", "bounds": [0, 400]}]},
        {"metrics": [{"name": "value", "type": "quantile", "quantile": 0.5}]},
    ],
    ids=["spending", "planned", "exact", "quantile"],
)
def test_the_largest_level_suits_every_method(api, fields):
    ok(api.http.post("/ledgers", json={"name": "wide", "alpha": 0.5, "gamma": [1]}))
    (result,) = api.analyse(rows(value=[range(200), range(200, 400)]), ledger="wide", **fields)
    assert (result["alpha"], result["verdict"], api.get("/allocation")["best"]) == (
        0.5,
        "better",
        "treatment",
    )
