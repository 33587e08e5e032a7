"""Expected lifts, the report and imported results, through the API."""

import gzip
import json
import math
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy.stats import norm

from alphaledger.ledgers import store as ledger_store
from alphaledger.programme import learning
from alphaledger.stats.prior import CAUTIOUS, Fit
from testkit.api import GUARDRAIL, design, ok, refused, rows, summaries

RATE = [{"name": "value", "type": "proportion"}]
N = 200_000


def arms(lift, mean=10.0, metric="value", error=0.01):
    """The lift's standard error is `error`."""
    variance = (error * mean) ** 2 * N / 2
    return summaries((N, mean, variance), (N, mean + lift * abs(mean), variance), metric=metric)


def finished(api, id, lift, **fields):
    api.analyse(arms(lift), id, **fields)
    return api.finalize(id)


def past(spread, count=200, error=0.01, prefix="old", **columns):
    """Of true lifts with this standard deviation, on a mean of 1."""
    estimates = np.random.default_rng(0).normal(0, math.hypot(spread, error), count)
    return [
        {"id": f"{prefix}-{at}", "estimate": estimate, "standard_error": error, "control_mean": 1} | columns
        for at, estimate in enumerate(estimates.tolist())
    ]


def importing(api, results, ledger="default", **options):
    return api.http.post(f"/ledgers/{ledger}/imports", json=results, **options)


def report(api, ledger="default", **params):
    return ok(api.http.get(f"/ledgers/{ledger}/report", params=params))


def test_a_new_ledger_expects_less_than_a_winner_shows(api):
    (result,) = api.analyse(arms(0.095, error=0.028))
    assert result["relative"]["estimate"] == approx(0.095)
    expected, after = result["expected"], CAUTIOUS.given(math.log(1.095), 0.028 * math.log(1.095) / 0.095)
    assert expected["relative"] == approx(math.expm1(after.mean[0]))
    assert 0.03 < expected["relative"] < 0.075
    assert expected["interval"][0] < expected["relative"] < expected["interval"][1]
    assert 0.9 < result["chance_to_beat_control"] < 0.9996
    assert (expected["learned_from"], result["expected_reason"]) == (0, None)
    assert api.get("/history")["items"][0]["results"][0]["expected"] == expected


@pytest.mark.parametrize("mean", [10, -10])
@pytest.mark.parametrize("better", ["higher", "lower"])
def test_the_expected_lift_has_the_sign_of_the_observed_one(api, mean, better):
    lift = 0.04 if better == "higher" else -0.04
    (result,) = api.analyse(arms(lift, mean), metrics=[{"name": "value", "better": better}], max_units=2 * N)
    low, high = result["expected"]["interval"]
    assert 0.7 < result["expected"]["relative"] / lift < 1
    assert low < lift < high
    assert result["chance_to_beat_control"] > 0.99
    api.finalize()
    (gain,) = report(api)["gains"]
    assert gain["observed"] == approx({"relative": lift, "absolute": 10 * lift})
    assert 0.7 < gain["expected"]["relative"] / lift < 1
    assert 0.7 < gain["expected"]["absolute"] / (10 * lift) < 1


@pytest.mark.parametrize(
    ("data", "fields", "reason"),
    [
        (summaries((1000, 0, 1), (1000, 1, 1)), {}, "the control's mean is 0"),
        (summaries((1000, 0.01, 1), (1000, 1, 1)), {}, "can't be told from 0"),
        (summaries((1000, -1, 1), (1000, 1, 1)), {}, "across 0"),
        (summaries((3, 1, 1), (3, 2, 1)), {}, "each arm needs"),
        (summaries((10_000, 1, 1), (7000, 2, 1)), {}, "sample ratio mismatch"),
        (
            rows(value=[range(1, 500), range(100, 599)]),
            {"metrics": [{"name": "value", "type": "quantile", "quantile": 0.5}]},
            "no standard error",
        ),
    ],
)
def test_a_missing_expectation_has_its_reason(api, data, fields, reason):
    (result,) = api.analyse(data, **fields)
    assert (result["expected"], result["chance_to_beat_control"]) == (None, None)
    assert reason in result["expected_reason"]
    api.finalize()
    assert report(api)["learned_from"] == 0
    for gain in report(api)["gains"]:
        assert (gain["expected"], gain["left_out"]) == (None, 1)
        assert reason in gain["reason"]


def test_the_exact_method_has_an_expected_lift(api):
    (result,) = api.analyse(summaries((N, 20_000), (N, 21_000)), method="exact", metrics=RATE)
    assert 0.04 < result["expected"]["relative"] < 0.05


def test_an_experiment_found_invalid_leaves_the_prior_and_the_totals(api):
    finished(api, "test", 0.06)
    assert report(api)["learned_from"] == 1
    (result,) = api.finalize(invalid="Tracking was broken")["results"]
    assert (result["expected"], result["expected_reason"]) == (None, "the experiment is invalid")
    found = report(api)
    assert (found["learned_from"], found["gains"], found["tests"]["invalid"]) == (0, [], 1)
    assert "invalid" in found["days_to_decision"]["reason"]


def test_history_moves_the_expected_lift_and_never_the_verdict(api):
    results = {}
    for name, spread in ("flat", 0), ("lively", 0.08):
        ok(api.http.post("/ledgers", json={"name": name}))
        ok(importing(api, past(spread), name))
        (results[name],) = api.analyse(arms(0.03), name, ledger=name, max_units=2 * N)
        assert results[name].pop("expected_reason") is None
    flat, lively = (results[name].pop("expected") for name in results)
    assert flat["relative"] < 0.015
    assert lively["relative"] == approx(0.03, rel=0.1)
    assert flat["learned_from"] == 200
    assert results["flat"].pop("chance_to_beat_control") < results["lively"].pop("chance_to_beat_control")
    assert results["flat"] == results["lively"]
    assert results["flat"]["verdict"] == "better"


def test_an_experiment_keeps_the_prior_of_its_registration(api):
    api.register("before")
    ok(importing(api, past(0)))
    api.register("after")
    ok(api.http.delete("/ledgers/default/imports"), 204)
    before, after = (api.send(arms(0.03), id)["results"][0]["expected"] for id in ("before", "after"))
    assert (before["learned_from"], after["learned_from"]) == (0, 200)
    assert report(api)["imported"] == 0


def test_each_primary_has_the_prior_of_its_own_metric(api):
    ok(importing(api, past(0, metric="value") + past(0.08, prefix="other", metric="clicks")))
    metrics = [{"name": name, "role": "primary"} for name in ("value", "clicks", "new")] + [{"name": "more"}]
    data = [row for metric in metrics for row in arms(0.025, metric=metric["name"])]
    value, clicks, new, more = api.analyse(data, metrics=metrics)
    assert value["expected"]["relative"] < new["expected"]["relative"] < clicks["expected"]["relative"]
    assert more["expected"] is None


def test_finalized_experiments_teach_the_prior_and_the_mixture(api):
    for at, lift in enumerate(np.random.default_rng(1).normal(0, 0.03, 20).tolist()):
        finished(api, f"t{at}", lift)
    assert api.register()["mixing_fitted"]
    assert api.send(arms(0.02))["results"][0]["expected"]["learned_from"] == 20


def test_nothing_is_learned_across_ledgers_or_shown_to_a_strangers_token(api):
    ok(importing(api, past(0)))
    finished(api, "secret", 0.06)
    ok(api.http.post("/ledgers", json={"name": "own"}))
    stranger = api.token("admin", ledgers=["own"])
    for id, ledger in ("theirs", "own"), ("rehearsal", None):
        assert api.analyse(arms(0.03), id, ledger=ledger)[0]["expected"]["learned_from"] == 0
    api.register("holdout", ledger="own", holdout_of=["secret"])
    (holdout,) = ok(api.http.get("/ledgers/own/report", headers=stranger))["holdouts"]
    assert (holdout["not_shipped"], holdout["metrics"][0]["expected"]) == (["secret"], None)
    for path in "/ledgers/default/report", "/ledgers/default/readout":
        refused(api.http.get(path, headers=stranger), 403)
    refused(api.http.get("/experiments/secret/readout", headers=stranger), 404)
    refused(importing(api, past(0), headers=stranger), 403)
    refused(api.http.delete("/ledgers/default/imports", headers=stranger), 403)
    refused(importing(api, past(0), headers=api.token("write")), 403)


def test_a_fit_is_made_before_the_ledger_is_locked_and_not_for_looks(api, monkeypatch):
    ok(importing(api, past(0.0123)))
    steps, fit, lock = [], Fit._after, ledger_store.lock
    monkeypatch.setattr(Fit, "_after", lambda *given: steps.append("fit") or fit(*given))
    monkeypatch.setattr(ledger_store, "lock", lambda *given: steps.append("lock") or lock(*given))
    learning._history.cache_clear()
    ok(api.http.post("/experiments", json=design(), headers={"Idempotency-Key": "once"}), 201)
    assert steps == ["fit", "lock"]
    api.send(arms(0.06))
    api.get()
    api.finalize()
    assert steps == ["fit", "lock", "lock"]
    report(api)
    assert steps == ["fit", "lock", "lock", "fit"]


def test_the_report_counts_and_adds_up_what_happened(api):
    now = datetime.now(UTC)
    won = [
        finished(api, "a", 0.06, team="search", max_units=4 * N, starts=str(now - timedelta(4))),
        finished(api, "b", 0.08, team="ads", starts=str(now - timedelta(10))),
    ]
    others = [finished(api, "c", 0.0, team="ads", max_units=2 * N), finished(api, "d", -0.1, team="ads")]
    api.analyse(arms(0.06) + arms(0.2, metric="errors"), "e", metrics=[{"name": "value"}, GUARDRAIL])
    api.external("f")
    api.analyse(arms(0, metric="errors"), "g", metrics=[GUARDRAIL | {"margin": {"relative": 0.1}}])
    api.register("running")
    others += [api.finalize("e"), api.finalize("f", p_value=1e-9)]
    api.finalize("g")
    found = report(api)
    assert found["tests"] == {
        "shipped_again": 0,
        "holdouts": 0,
        "holdouts_won": 0,
        **{"run": 6, "won": 3, "lost": 2, "inconclusive": 1, "invalid": 0, "rollouts": 1},
        **{"shipped": 3, "shipped_without_a_win": 0, "shipped_external": 1},
    }
    assert found["false_wins"]["expected"] == approx(sum(view["alpha"] for view in won + others))
    assert found["false_wins"]["at_most"] == 2
    (gain,) = found["gains"]
    assert gain["observed"] == approx({"relative": 1.06 * 1.08 - 1, "absolute": 1.4})
    each = [1 + launch["expected"] for launch in found["launches"]]
    assert gain["expected"]["relative"] == approx(math.prod(each) - 1)
    assert 0.11 < gain["expected"]["interval"][0] < 0.14 < gain["expected"]["interval"][1] < 0.18
    assert found["harm"]["experiments"] == 2
    assert {m["metric"]: m["median"] for m in found["harm"]["metrics"]} == approx(
        {"value": -0.1, "errors": 0.2}
    )
    traffic = found["traffic"]
    assert (traffic["used"], traffic["saved"], traffic["stopped_early"]) == (4 * N, 2 * N, 1)
    assert found["days_to_decision"]["nine_in_ten"] == approx(10, abs=0.01)
    assert [(t["team"], t["tests"]["run"]) for t in found["teams"]] == [("ads", 3), ("search", 1), (None, 2)]
    ads = report(api, team="ads")
    assert ads["teams"][0] == {name: ads[name] for name in ads["teams"][0]} | {"team": "ads"}
    assert ads["gains"] == found["teams"][0]["gains"]
    assert report(api, team=["ads", "search"])["tests"]["run"] == 4


def test_only_the_treatment_that_shipped_counts(api):
    variants = ["control", "good", "best", "bad"]
    data = summaries(*((N, mean, 1000) for mean in (10, 10.6, 10.9, 9)), variants=variants)
    assert all(result["expected"] for result in api.analyse(data, variants=variants))
    api.finalize()
    found = report(api)
    assert [(launch["variant"], launch["observed"]) for launch in found["launches"]] == [
        ("best", approx(0.09))
    ]
    assert (found["learned_from"], found["harm"]["experiments"], found["harm"]["shipped_anyway"]) == (1, 1, 0)


def test_the_totals_follow_what_shipped_rather_than_what_won(api):
    for id, lift, shipped in (
        ("shelved", 0.06, None),
        ("anyway", 0.01, "treatment"),
        ("harmful", -0.1, "treatment"),
    ):
        api.analyse(arms(lift), id)
        api.finalize(id, shipped=shipped)
    found = report(api)
    assert [found["tests"][name] for name in ("won", "shipped", "shipped_without_a_win")] == [1, 2, 2]
    assert found["gains"][0]["observed"]["relative"] == approx(1.01 * 0.9 - 1)
    assert (found["harm"]["experiments"], found["harm"]["shipped_anyway"]) == (0, 1)
    ok(api.http.patch("/experiments/harmful", json={"shipped": None}))
    assert report(api)["gains"][0]["observed"]["relative"] == approx(0.01)


def test_a_change_that_won_twice_is_worth_its_rerun_alone(api):
    finished(api, "first", 0.09)
    finished(api, "second", 0.0, follows="first")
    finished(api, "third", 0.06, follows="second")
    (gain,) = report(api)["gains"]
    assert (gain["launches"], gain["observed"]["relative"]) == (1, approx(0.06))


def test_a_draft_learns_from_the_history_of_the_day_it_starts(api):
    api.register(draft=True)
    api.register("holdout", draft=True, holdout_of=[])
    ok(importing(api, past(0)))
    ok(api.http.post("/experiments/test/start"))
    assert api.send(arms(0.03))["results"][0]["expected"]["learned_from"] == 200
    assert report(api)["holdouts"] == []


def test_a_period_includes_its_last_day_and_an_empty_one_says_so(api):
    day = datetime.fromisoformat(finished(api, "test", 0.06)["finalized_at"]).date()
    assert report(api, **{"from": str(day), "to": str(day)})["tests"]["won"] == 1
    for period in {"to": str(day - timedelta(1))}, {"from": str(day + timedelta(1))}, {"team": "nobody"}:
        found = report(api, **period)
        assert (found["tests"]["run"], found["gains"], found["false_wins"]["expected"]) == (0, [], None)
        for part in found, found["false_wins"], found["traffic"], found["days_to_decision"]:
            assert part["reason"] == "no experiment was finalized in this period"
    assert report(api, **{"from": "2020-01-01"})["from"] == "2020-01-01T00:00:00Z"
    for query, words in (
        ("from=2030-01-01&to=2020-01-01", "after"),
        ("from=2026", "date"),
        ("start=1", "unknown"),
    ):
        refused(api.http.get(f"/ledgers/default/report?{query}"), 422, words)
    refused(api.http.get("/ledgers/nope/report"), 404)


@pytest.mark.parametrize(("lift", "agrees"), [(0.13, True), (0.03, False)])
def test_a_holdout_stands_beside_what_its_launches_promised(api, lift, agrees):
    api.register("holdout", holdout_of=[])
    for id, each in ("a", 0.06), ("b", 0.08), ("c", 0.07), ("flat", 0):
        finished(api, id, each)
    (result,) = api.send(arms(lift), "holdout")["results"]
    assert "holdout" in result["expected_reason"]
    ok(api.http.patch("/experiments/holdout", json={"holdout_of": ["a", "b", "flat", "typo"]}))
    refused(api.http.patch("/experiments/holdout", json={"holdout_of": None}), 409, "holdout")
    for status in "running", "finalized":
        found = report(api)
        (holdout,) = found["holdouts"]
        (metric,) = holdout["metrics"]
        assert (holdout["status"], holdout["not_shipped"]) == (status, ["flat", "typo"])
        assert (metric["launches"], metric["agrees"]) == (2, agrees)
        assert metric["measured"]["estimate"] == approx(lift)
        assert metric["expected"]["relative"] == approx(0.14, abs=0.01)
        assert (found["tests"]["run"], found["learned_from"], found["gains"][0]["launches"]) == (4, 4, 3)
        api.finalize("holdout")


def test_a_holdout_needs_a_ledger_and_its_own_data(api):
    refused(api.http.post("/experiments", json=design(holdout_of=["a"], ledger=None)), 422, "holdout")
    refused(
        api.http.post("/experiments", json={"id": "x", "feed": "external", "holdout_of": []}), 422, "holdout"
    )


def test_an_import_draws_and_earns_nothing_and_adds_nothing_twice(api):
    api.register("old-0")
    ledger, results = api.ledger(), [*past(0.02, 50), {"id": "unfinished"}]
    results[1]["control_mean"] = 0
    left_out = {"registered_here": 1, "without_a_lift": 2, "total": 48}
    assert ok(importing(api, results)) == {"added": 48, "corrected": 0, "unchanged": 0} | left_out
    assert ok(importing(api, results[::-1])) == {"added": 0, "corrected": 0, "unchanged": 48} | left_out
    results[2]["estimate"] = 0.5
    assert ok(importing(api, results)) == {"added": 0, "corrected": 1, "unchanged": 47} | left_out
    assert ok(importing(api, results))["corrected"] == 0
    found = report(api)
    assert (found["imported"], found["learned_from"], found["tests"]["run"]) == (48, 48, 0)
    assert api.ledger() == ledger


def test_an_import_reads_any_table_on_either_scale(api):
    results = past(0.02, 30, better="Lower", ended="2024-05-01", p_value=0.3)
    ok(importing(api, results))
    frame = pl.DataFrame(results).drop("control_mean").rename({"standard_error": "Standard Error"})
    headers = {"Content-Type": "text/csv", "Content-Encoding": "gzip", "Idempotency-Key": "once"}
    body = gzip.compress(frame.write_csv(separator=";", decimal_comma=True).encode())
    response = api.http.post("/ledgers/default/imports?scale=relative", content=body, headers=headers)
    assert ok(response)["unchanged"] == 30


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (past(0, 3, control_mean=None), ['row 1: "old-0"', "control_mean", "relative"]),
        (past(0, 3, standard_error=0), ["standard_error"]),
        (past(0, 3, control_mean=1e308), ["larger"]),
        (past(0, 3, better="up"), ["higher"]),
        (past(0, 3, id="same"), ["row 2", "repeated"]),
        (past(0, 3, metric="x" * 201), ["longer"]),
        (past(0, 3, control_mean=0), ["no row gives a lift"]),
        (past(0, 12, estimate=0.05), ["12 of these 12", "every experiment"]),
        (past(0, 12, estimate=2.5, standard_error=3), ["percentages"]),
        ([{"id": "a", "p_value": 0.01}], ["estimate", "missing"]),
    ],
    ids=lambda value: json.dumps(value[0])[:30],
)
def test_an_import_that_would_mislead_is_refused_whole(api, results, words):
    refused(importing(api, results), 422, *words)
    assert report(api)["imported"] == 0


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_extreme_results_break_no_later_experiment_or_report(api):
    sizes = 1e-300, 1e-100, 1, 1e100
    extremes = [
        {"id": f"{mean} {error} {change}", "control_mean": mean, "standard_error": error, "estimate": change}
        for mean in sizes
        for error in sizes
        for change in (0, -mean * 0.999999, min(mean * 1e8, 1e100))
    ]
    ok(importing(api, extremes))
    for at, (mean, variance, ratio) in enumerate([(1e90, 1e-300, 2), (1e-90, 1e-200, 1e8), (1, 1, 1e8)] * 2):
        api.analyse(summaries((N, mean, variance), (N, mean * ratio, variance)), f"t{at}")
        api.finalize(f"t{at}")
    (result,) = api.analyse(arms(0.2))
    assert result["expected"]["relative"] == approx(0.2, rel=0.1)
    assert report(api)["gains"][0]["expected"]["relative"] > 1e30
    assert "e+" in api.http.get("/ledgers/default/readout").text


def test_a_level_says_why_it_is_what_it_is_and_what_it_costs(api):
    ledger = api.ledger()
    first = api.register("first")
    assert first["alpha_reason"] == ledger["next_alpha_reason"]
    days = 14 * ((norm.isf(first["alpha"]) + norm.ppf(0.8)) / (norm.isf(0.025) + norm.ppf(0.8))) ** 2
    assert f"{first['alpha']:.2g} because" in first["alpha_reason"]
    assert f"takes 14 days at the usual 0.025 takes about {days:.0f} " in first["alpha_reason"]
    finished(api, "won", 0.06)
    later = api.register("later", duration="28d", stake=2)["alpha_reason"]
    assert all(
        words in later for words in ("2 earlier tests", "1 win)", "a stake of 2", "takes 28 days at this")
    )
    assert "rehearsal" in api.register("rehearsal", ledger=None)["alpha_reason"]
    assert (
        "rollout" in api.register("safe", metrics=[GUARDRAIL | {"margin": {"relative": 0.1}}])["alpha_reason"]
    )
