"""Changes to a design that has data. The `api` fixture verifies every batch and view afterwards."""

import numpy as np
import pytest

from alphaledger.experiments.write import rebuild
from testkit.api import GUARDRAIL, NO_IDS, ok, refused, rows, summaries

WIN = summaries((1000, 0, 1), (1000, 1, 1))
MARGIN = GUARDRAIL | {"margin": {"absolute": 2}}
TWO = [{"name": "value"}, {"name": "other"}]


def patch(api, **changes):
    return api.http.patch("/experiments/test", json=changes)


def change(api, *metrics, **removed):
    return ok(patch(api, metrics={metric["name"]: metric for metric in metrics} | removed))


def result(view, metric):
    return next(each for each in view["results"] if each["metric"] == metric)


def figures(each):
    return [each[name] for name in ("units", "control_mean", "mean", "standard_error")]


def batch(seed, *columns, n=200):
    """Batches with other seeds have other units."""
    draw = np.random.default_rng(seed).normal
    values = {name: (draw(5, size=n), draw(5 + (name == "value"), size=n)) for name in ("value", *columns)}
    return rows(seed * 10_000, **values)


def void(api, number):
    return ok(api.http.post(f"/experiments/test/batches/{number}/void", json={"reason": "bots"}))


def level(n, metric="errors", lift=0):
    return summaries((n, 0, 1), (n, lift, 1), metric=metric)


def test_a_secondary_on_a_new_column_says_what_it_missed(api):
    api.register()
    before = api.send(batch(1))
    view = change(api, {"name": "other"})
    assert (figures(result(view, "value")), view["gates"]) == (
        figures(result(before, "value")),
        before["gates"],
    )
    refused(api.response(batch(2)), 422, "other")
    late = result(api.send(batch(2, "other")), "other")
    assert (late["units"], late["missed"], bool(late["since"] and late["added_at"])) == (200, 400, True)
    assert "lacks the 400 units" in api.http.get("/experiments/test/readout").text
    late = result(void(api, 1), "other")
    assert (late["units"], late["missed"], late["since"]) == (200, 0, None)


@pytest.mark.parametrize("beside_the_service", [False, True])
def test_metrics_on_stored_columns_cover_the_past(api, monkeypatch, beside_the_service):
    if beside_the_service:
        monkeypatch.setattr(rebuild, "SHORT_ROWS", 0)
    metrics = [
        {"name": "other", "cap": 5.5},
        {"name": "adjusted", "column": "value", "covariate": ["other"]},
        {"name": "median", "column": "other", "type": "quantile", "quantile": 0.5},
    ]
    api.register(metrics=TWO)
    api.register("all-along", metrics=[TWO[0], *metrics])
    for seed in 1, 2:
        api.send(batch(seed, "other"))
        expected = api.send(batch(seed, "other"), "all-along")
    for found, wanted in zip(change(api, *metrics)["results"], expected["results"], strict=True):
        assert (figures(found), found["missed"]) == (pytest.approx(figures(wanted)), 0)


def test_removing_a_secondary_moves_no_other_metrics_totals(api):
    api.register(metrics=[*TWO, GUARDRAIL], segments=["even"])
    first, second = (batch(seed, "other", "errors") for seed in (1, 2))
    before = api.send(first.with_columns(even=np.arange(400) % 2))
    view = change(api, other=None)
    assert view["results"] == [result(before, "value"), result(before, "errors")]
    api.send(second.drop("other").with_columns(even=np.arange(400) % 2))
    again = result(change(api, {"name": "other"}), "other")
    assert (figures(again), again["missed"]) == (pytest.approx(figures(result(before, "other"))), 400)
    assert {each["units"] for each in api.get("/segments", by="even", metric="errors")["items"]} == {200}
    refused(patch(api, metrics={"othre": None}), 422, "othre")


def test_summaries_under_an_old_reading_are_not_added_to_the_new(api):
    api.register(metrics=TWO)
    api.send(WIN + level(1000, "other", lift=9))
    assert result(change(api, {"name": "other", "better": "lower"}), "other")["verdict"] == "worse"
    change(api, {"name": "other", "cap": 5})
    late = result(api.send(WIN + level(1000, "other")), "other")
    assert (late["units"], late["mean"], late["missed"]) == (1000, 0, 2000)


def test_a_metric_that_stored_rows_do_not_fit_is_refused(api):
    api.register(metrics=[TWO[0], {"name": "other", "missing": "skip"}])
    before = api.send(rows(value=([1, 2] * 50, [2, 3] * 50), other=([1, np.nan] * 50,) * 2))
    for metric, cause in [
        ({"column": "other"}, "empty cells"),
        ({"column": "value", "type": "proportion"}, "0 or 1"),
        ({"column": "value", "bounds": [0, 2]}, "bounds"),
    ]:
        refused(patch(api, metrics=[{"name": "new"} | metric]), 409, "batch 1", cause)
    assert (api.get(), len(api.get("/log")["items"])) == (before, 1)


def test_repeats_are_found_across_a_change(api):
    api.register(metrics=TWO)
    api.send(batch(1, "other"))
    change(api, {"name": "new"}, other=None)
    api.send(batch(2, "new"))
    both = batch(1, "new").vstack(batch(2, "new")).vstack(batch(3, "new"))
    refused(api.response(both), 409, "800 units")
    assert api.send(both, on_repeat="skip")["units"] == 1200


def test_a_batch_without_ids_is_known_again_after_a_change(api):
    api.register(**NO_IDS)
    api.send(batch(1).drop("unit"))
    change(api, {"name": "other"})
    assert [flag["check"] for flag in api.send(batch(1, "other").drop("unit"))["health"]] == [
        "repeated_batch"
    ]


@pytest.mark.parametrize("plan", [{}, {"planned_units": 8000}, {"max_units": 2000}, {"max_units": 4000}])
def test_a_late_guardrail_needs_evidence_of_its_own_and_then_passes(api, plan):
    api.win(**plan)
    assert api.gate() == "pass"
    change(api, MARGIN)
    assert api.gate() == "wait"
    api.send(level(10, "value", 1) + level(10))
    assert api.gate() == "wait"
    view = api.send(level(990, "value", 1) + level(990))
    assert (view["health"], api.gate(), api.finalize()["decision"]) == ([], "pass", "win")


def test_a_late_guardrail_must_keep_up_from_when_it_was_added(api):
    api.win()
    change(api, MARGIN)
    api.send(WIN + level(1000))
    for _ in range(3):
        view = api.send(WIN)
    assert "2,000 of 8,000 units since it was added" in view["health"][0]["detail"]
    assert api.gate() == "wait"
    api.send(level(3000))
    assert api.gate() == "pass"


def test_adding_guardrails_never_removes_proven_harm(api):
    for step in range(100):
        api.register(f"t{step}", metrics=[TWO[0], GUARDRAIL], ledger=None)
        data = WIN + level(1000, lift=0.1 + step * 0.005)
        if result(api.send(data, f"t{step}"), "errors")["verdict"] == "worse":
            break
    api.register(metrics=[TWO[0], GUARDRAIL])
    barely = result(api.send(data), "errors")
    assert barely["alpha"] / 10 < barely["p_value"] <= barely["alpha"]
    view = change(api, *(GUARDRAIL | {"name": f"g{at}"} for at in range(9)))
    assert (result(view, "errors"), api.gate()) == (barely, "fail")


def test_a_secondary_becomes_a_guardrail_with_its_past(api):
    api.register(metrics=TWO)
    api.send(WIN + level(1000, "other", lift=1))
    refused(patch(api, metrics=[{"name": "other", "role": "guardrail", "margin": None}]), 422, "better")
    change(api, GUARDRAIL | {"name": "other"})
    assert api.gate() == "fail"


def test_a_late_guardrails_column_can_be_corrected_until_it_has_a_value(api):
    api.register()
    api.send(batch(1))
    change(api, MARGIN | {"column": "erors"})
    change(api, {"name": "errors", "column": "errors"})
    api.send(batch(2, "errors"))
    refused(patch(api, metrics=[{"name": "errors", "column": "other"}]), 409, "guardrail")


@pytest.mark.parametrize("voided", [False, True])
def test_nothing_that_could_turn_a_loss_into_a_win_changes_after_a_counted_look(api, voided):
    api.register(metrics=[*TWO, MARGIN], segments=["country"])
    api.send(WIN + level(1000) + level(1000, "other"))
    if voided:
        void(api, 1)
    metrics = [
        {"name": "value", "cap": 1},
        {"name": "value", "better": "lower"},
        {"name": "other", "role": "primary"},
        {"name": "new", "role": "primary"},
        {"name": "errors", "role": "secondary", "margin": None},
        {"name": "errors", "margin": {"absolute": 9}},
    ]
    fields = [
        {"metrics": TWO},
        {"metrics": {"errors": None}},
        {"max_units": 2000},
        {"variants": ["treatment", "control"]},
    ]
    for changes in *fields, *({"metrics": [metric]} for metric in metrics):
        refused(patch(api, **changes), 409, "after a counted look", '"follows": "test"')
    refused(patch(api, segments=[]), 409, "only be added")


def test_a_secondary_that_shows_the_primary_to_be_incomplete_stays(api):
    api.register(metrics=TWO)
    api.send(WIN + level(5000, "other"))
    api.send(level(5000, "other"))
    refused(patch(api, metrics={"other": None}), 409, "holds the launch back", "coverage")


@pytest.mark.parametrize(
    ("changes", "renamed"),
    [
        ({"columns": {"unit": "user"}}, {"unit": "user"}),
        ({"columns": {"variant": "arm"}}, {"variant": "arm"}),
        ({"metrics": [{"name": "value", "column": "revenue"}]}, {"value": "revenue"}),
    ],
)
def test_before_a_counted_look_a_column_is_corrected_and_its_units_sent_again(api, changes, renamed):
    api.register()
    api.send(batch(1, n=5))
    view = ok(patch(api, **changes))
    assert (view["units"], "Send that data again" in view["health"][0]["detail"]) == (0, True)
    assert api.send(batch(1).rename(renamed))["units"] == 400


def test_before_a_counted_look_data_stays_where_it_still_fits(api):
    api.register()
    api.send(batch(1, n=5))
    view = ok(patch(api, max_units=900, metrics=[{"name": "value", "cap": 1}]))
    assert (view["units"], view["method"], view["results"][0]["mean"], view["health"]) == (
        10,
        "spending",
        1,
        [],
    )


def test_under_a_mismatch_the_weights_can_be_corrected_but_not_the_primary(api):
    api.register()
    api.send(summaries((9000, 0, 1), (1000, 1, 1)))
    refused(patch(api, metrics=[{"name": "value", "better": "lower"}]), 409, "estimates have been shown")
    corrected = ok(patch(api, weights=[9, 1], reason="A typo"))
    assert ([flag["check"] for flag in corrected["health"]], api.gate()) == (["override"], "pass")


def test_metrics_do_not_change_during_an_upload(api):
    api.register()
    api.send(batch(1), upload="night", more=True)
    refused(patch(api, metrics=[{"name": "other"}]), 409, "night")


def test_a_segment_covers_the_past_only_if_its_column_was_kept(api):
    api.register(metrics=[{"name": "value", "covariate": ["channel"]}])
    columns = {"channel": np.array(["web", "app"] * 200), "country": np.array(["DE", "DE", "FR", "FR"] * 100)}
    api.send(batch(1).with_columns(**columns))
    ok(patch(api, segments=["channel", "country"]))
    api.send(batch(2).with_columns(**columns))
    found = {each["by"]: (each["units"], bool(each["since"])) for each in api.get("/segments")["columns"]}
    assert (found["channel"], found["country"]) == ((800, False), (400, True))


def test_the_next_snapshot_covers_a_late_guardrails_past_in_its_own_phase(api):
    api.register(feed="snapshots")
    api.send(WIN, as_of="2026-03-01")
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1]}))
    api.send(level(100, "value"), as_of="2026-03-02", phase=2)
    api.send(WIN, as_of="2026-03-08", phase=2)
    change(api, MARGIN)
    view = api.send(WIN + level(1000), as_of="2026-03-09", phase=2)
    assert (result(view, "errors")["missed"], view["health"], api.gate()) == (2000, [], "pass")
    assert result(api.send(WIN + level(1000), as_of="2026-03-09", phase=1), "errors")["missed"] == 0


def test_a_restatement_covers_the_past_and_a_corrected_secondary_is_pinned_anew(api):
    def restate(day, **tables):
        metrics = {name: {"definition": {"table": table}} for name, table in tables.items()}
        data = [row for name in tables for row in level(1000, name, lift=int(name == "value"))]
        body = {"as_of": f"2026-03-{day:02}T00:00:00Z", "rows": data, "metrics": metrics}
        return api.http.post("/experiments/test/restatements", json=body)

    api.register(metrics=TWO)
    ok(restate(1, value="a", other="b"))
    refused(restate(2, value="a", other="c"), 409, "add it again")
    view = change(api, {"name": "other", "cap": 9}, MARGIN)
    assert (result(view, "errors")["missed"], api.gate()) == (2000, "wait")
    refused(restate(2, value="z", other="c", errors="d"), 409, '"value"')
    view = ok(restate(2, value="a", other="c", errors="d"))["experiment"]
    assert ([each["missed"] for each in view["results"]], api.gate()) == ([0, 0, 0], "pass")
    refused(restate(3, value="a", other="c", errors="e"), 409, '"errors"')


def test_a_team_is_set_only_where_it_does_not_set_the_level(api):
    api.win()
    api.finalize()
    assert ok(patch(api, team="growth"))["team"] == "growth"
    ok(api.http.post("/ledgers", json={"name": "shared", "teams": {"a": 0.5, "b": 0.5}}), 201)
    api.register("other", ledger="shared", team="a")
    refused(api.http.patch("/experiments/other", json={"team": "b"}), 409, "level was set")


@pytest.mark.parametrize(
    ("listed", "names"),
    [
        ([{"name": "new"}], ["value", "other", "new"]),
        ([*TWO, {"name": "new"}], ["value", "other", "new"]),
        ([{"name": "value"}], ["value"]),
        ([{"name": "value", "type": "mean", "missing": "zero"}], ["value", "other"]),
    ],
)
def test_a_list_with_the_primary_is_the_whole_list_unless_it_states_missing(api, listed, names):
    api.win(metrics=TWO)
    for _ in range(2):
        assert [metric["name"] for metric in ok(patch(api, metrics=listed))["metrics"]] == names
