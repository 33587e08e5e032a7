"""What every route holds a query and a document to."""

import re

import pytest

from testkit.api import design, ok, refused, summaries


def operations(api):
    for path, methods in ok(api.http.get("/openapi.json"))["paths"].items():
        # These follow Segment's and GrowthBook's protocols, whose senders add parameters and fields.
        if path.startswith(("/v1/", "/api/features/", "/track")):
            continue
        for method, operation in methods.items():
            yield method, re.sub(r"\{\w+\}", "1", path), operation


def test_an_unknown_query_parameter_is_refused_on_every_route(api):
    for method, path, _ in operations(api):
        refused(api.http.request(method, f"{path}?limt=1"), 422, 'unknown query parameter "limt"')


@pytest.mark.parametrize(
    "call",
    [
        "GET /experiments?limit=1&limit=2",
        "GET /experiments/test/gate?variant=a&variant=treatment",
        "POST /experiments/test/gate?expect=pass&expect=fail",
        "POST /experiments/test/summaries?phase=2&phase=1",
    ],
)
def test_a_parameter_that_takes_one_value_is_refused_with_two(api, call):
    api.register()
    refused(api.http.request(*call.split()), 422, "2 times")


def test_a_repeated_filter_means_all_of_its_values(api):
    ok(api.http.post("/ledgers", json={"name": "other"}))
    api.win("a", tags=["x"], owner="Ana Bell")
    api.register("b", tags=["y"], ledger="other", owner="Cem Dorn")
    api.register("c", tags=["x", "y"], ledger=None)
    api.register("d")
    api.finalize("a"), api.finalize("d")
    for query, ids in {
        "tag=x": "ca",
        "tag=x&tag=y": "cba",
        "ledger=default&ledger=other": "dba",
        "status=running&status=finalized": "dcba",
        "decision=win&decision=inconclusive": "da",
        "q=bell ana&q=dorn": "ba",
        "tag=x&tag=y&status=running": "cb",
    }.items():
        assert "".join(each["id"] for each in ok(api.http.get(f"/experiments?{query}"))["items"]) == ids, (
            query
        )


def test_history_takes_several_metrics(api):
    metrics = [{"name": name, "role": "primary"} for name in "abc"]
    api.analyse(
        [row for name in "abc" for row in summaries((9, 0, 1), (9, 0, 1), metric=name)], metrics=metrics
    )
    (look,) = api.get("/history", metric=["a", "c"])["items"]
    assert [result["metric"] for result in look["results"]] == ["a", "c"]


def test_a_document_of_too_many_values_is_refused_before_it_is_validated(api):
    floods = {"metrics": [{}] * 30_000}, {"tags": [[0] * 200] * 200}, dict.fromkeys(map(str, range(30_000)))
    checked = 0
    for method, path, operation in operations(api):
        schema = operation.get("requestBody", {}).get("content", {})
        if list(schema) == ["application/json"] and not path.endswith("/restatements"):
            checked += 1
            for flood in floods:
                refused(api.http.request(method, path, json=flood), 422, "20,000 values")
    assert checked >= 10


def test_the_widest_design_fits_as_the_service_itself_writes_it(api):
    wide = {"variants": [f"v{n}" for n in range(50)], "metrics": [{"name": f"m{n}"} for n in range(200)]}
    metrics = api.register(**wide)["metrics"]
    ok(api.http.post("/experiments", json=design(**wide | {"metrics": metrics})), 200)


@pytest.mark.parametrize("settings", [{"max_totals": 12}])
def test_metrics_variants_and_phases_are_limited_together(api):
    def metrics(count):
        return [{"name": "value"}, *({"name": f"m{number}"} for number in range(1, count))]

    def new_phase():
        return api.http.post("/experiments/test/phases", json={"weights": [1, 2]})

    refused(
        api.http.post("/experiments", json=design(metrics=metrics(7))), 422, "7 metrics × 2 variants", "12"
    )
    api.analyse(summaries((9, 0, 1), (9, 0, 1)), metrics=metrics(3))
    ok(new_phase())
    refused(new_phase(), 409, "3 metrics × 2 variants × 3 phases")
    # One that is stored past the limits goes on.
    api.service.settings.max_totals = api.service.settings.max_metrics = 2
    assert api.send(summaries((9, 0, 1), (18, 0, 1)), phase=2)["units"] == 45
    ok(api.http.post("/experiments", json=design(metrics=metrics(3))), 200)
    ok(api.http.patch("/experiments/test", json={"owner": "Dana"}))
    assert api.finalize()["status"] == "finalized"
