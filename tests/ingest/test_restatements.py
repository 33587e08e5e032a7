import pytest

from alphaledger.schemas.population import Eligibility
from testkit.api import GUARDRAIL, ok, refused, summaries

METRICS = [{"name": "value", "type": "proportion"}, GUARDRAIL | {"type": "proportion"}]
STALE = {"check": "stale_source", "detail": "No event since 2 March"}


def restate(api, day=1, errors=(400, 400), table="crashes", findings=(), n=10_000, **fields):
    body = {
        "as_of": f"2026-03-{day:02}T00:00:00Z",
        "rows": summaries((n, n // 10), (n, n // 5)) + summaries(*((n, k) for k in errors), metric="errors"),
        "metrics": {
            "value": {"definition": {}},
            "errors": {"definition": {"table": table}, "findings": findings},
        },
    }
    return api.http.post("/experiments/test/restatements", json=body | fields)


@pytest.mark.parametrize("design", [{}, {"feed": "snapshots"}, {"max_units": 20_000}, {"method": "exact"}])
def test_a_finding_blocks_until_a_restatement_brings_the_late_events(api, design):
    api.register(metrics=METRICS, **design)
    view = ok(restate(api, errors=(2, 8), findings=[STALE]), 201)["experiment"]
    assert (view["health"][0]["metric"], api.gate()) == ("errors", "wait")
    view = ok(restate(api, 2, errors=(1000, 4000)), 201)["experiment"]
    assert (view["health"], api.gate()) == ([], "fail")


def test_a_definition_is_pinned_until_its_restatements_are_voided(api):
    api.register(metrics=METRICS)
    ok(restate(api), 201)
    refused(restate(api, 2, table="errors"), 409, '"errors"', "table", "from crashes to errors")
    ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "The wrong table"}))
    ok(restate(api, 2, table="errors"), 201)


@pytest.mark.parametrize(
    ("mixed", "left_out", "found"),
    [(150, 0, []), (360, 0, [False]), (360, 360, [True]), (2800, 0, [False]), (5400, 0, [True])],
)
def test_multiple_exposure_shows_above_one_percent_and_blocks_when_it_halves_an_effect(
    api, mixed, left_out, found
):
    api.register(metrics=METRICS)
    view = ok(restate(api, mixed=mixed, left_out=left_out), 201)["experiment"]
    assert [flag["blocks"] for flag in view["health"]] == found
    assert api.gate() == ("wait" if any(found) else "pass")


def test_restatements_and_batches_never_erase_each_other(api):
    batch = summaries((100, 10), (100, 10))
    api.register(metrics=METRICS)
    api.send(batch)
    refused(restate(api), 409, "no sync sent")
    ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "A trial"}))
    ok(restate(api, 2), 201)
    refused(api.response(batch), 409, "erase")
    refused(restate(api, 1), 409, "older")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"metrics": {}}, "each metric"),
        ({"left_out": 1}, "mixed"),
        ({"rows": [summaries((10, 1))[0] | {"phase": 2}]}, "no phase 2"),
        ({"as_of": "2072-01-01"}, "future"),
    ],
)
def test_a_faulty_restatement_is_refused_with_the_cause(api, fields, cause):
    api.register(metrics=METRICS)
    refused(restate(api, **fields), 422, cause)


def test_a_win_that_an_older_sync_found_with_outside_units_does_not_outlast_them(api):
    api.register(starts="2026-03-01")

    def gate_after(day, units, control, treatment, **more):
        body = {"as_of": f"2026-03-{day}", "rows": summaries((units, control), (units, treatment))}
        body |= {"metrics": {"value": {"definition": {}}}} | more
        ok(api.http.post("/experiments/test/restatements", json=body))
        return api.gate()

    assert gate_after(10, 10_000, 1000, 1200) == "pass"
    digest = Eligibility(**api.get("/eligibility")).digest
    assert gate_after(11, 9000, 900, 990, eligibility=digest, omitted={"before_start": 2000}) == "wait"
