"""Inputs of the kinds that trip experiment tools, through the whole service."""

import numpy as np
import pytest
from pytest import approx

from testkit.api import GUARDRAIL, NO_IDS, design, ok, refused, rows, summaries

PROPORTION = [{"name": "value", "type": "proportion"}]
RATIO = {"name": "ratio", "column": "value", "type": "ratio", "denominator": "visits"}


@pytest.fixture
def noise():
    return np.random.default_rng(1).standard_normal((4, 500))


def z(result):
    return result["estimate"] / result["standard_error"]


@pytest.mark.parametrize(("better", "verdict"), [("higher", "better"), ("lower", "worse")])
def test_a_rise_from_a_negative_mean_is_a_positive_lift(api, better, verdict):
    (result,) = api.analyse(
        summaries((500, -10, 4), (500, -5, 4)), metrics=[{"name": "value", "better": better}]
    )
    low, high = result["relative"]["interval"]
    assert (result["relative"]["estimate"], result["verdict"]) == (approx(0.5), verdict)
    assert 0.4 < low < 0.5 < high < 0.6


@pytest.mark.parametrize("sizes", [(5, 0), (0, 5), (5, 1), (1, 1), (12, 7)])
def test_an_arm_with_too_few_units_waits_without_an_error(api, noise, sizes):
    (result,) = api.analyse(rows(value=[noise[0, : sizes[0]], noise[1, : sizes[1]] + 100]))
    assert (result["interval"], result["p_value"], api.gate()) == (None, 1, "wait")
    assert "30 units" in result["reason"]


@pytest.mark.parametrize("constant", [0, 0.1, 1e9 + 0.1])
def test_a_constant_covariate_changes_nothing(api, noise, constant):
    frame = rows(value=noise[:2] + 3, before=np.full((2, 500), constant))
    plain, adjusted = api.analyse(
        frame,
        metrics=[
            {"name": "value"},
            {"name": "cuped", "column": "value", "covariate": "before", "role": "primary"},
        ],
    )
    assert adjusted.pop("traffic_saved") == 0
    assert adjusted | {"metric": "value", "traffic_saved": None} == plain


def test_a_covariate_narrows_the_interval_as_a_regression_does(api, noise):
    before, value = noise[2:], noise[:2] + 2 * noise[2:]
    (result,) = api.analyse(
        rows(value=value, before=before), metrics=[{"name": "value", "covariate": "before"}]
    )
    regressors = np.column_stack([np.repeat([0, 1], 500), before.ravel(), np.ones(1000)])
    (effect, *_), (squares,), *_ = np.linalg.lstsq(regressors, value.ravel())
    assert result["estimate"] == approx(effect)
    assert result["standard_error"] == approx(np.sqrt(squares / 998 / 250))


@pytest.mark.parametrize("denominator", [0, 1e-200])
def test_a_ratio_without_a_denominator_is_null_and_leaves_other_metrics_alone(api, noise, denominator):
    frame = rows(value=noise[:2] + np.array([[5], [6]]), visits=np.full((2, 500), denominator))
    value, ratio = api.analyse(frame, metrics=[{"name": "value"}, RATIO])
    assert [ratio[field] for field in ("mean", "estimate", "interval", "relative")] == [None] * 4
    assert '"visits" is 0' in ratio["reason"]
    assert value["verdict"] == "better"


@pytest.mark.parametrize("errors", [[0, 1, 2, 1, 0, 0], [1] * 6])
def test_errors_that_the_control_never_has_fail_the_gate(api, errors):
    frame = rows(value=[np.arange(600)] * 2, errors=[np.zeros(600), np.tile(errors, 100)])
    _, result = api.analyse(frame, metrics=[{"name": "value"}, GUARDRAIL])
    assert (result["verdict"], result["relative"], api.gate()) == ("worse", None, "fail")


def test_a_win_waits_for_its_guardrail_to_have_data(api):
    api.win(metrics=[{"name": "value"}, GUARDRAIL])
    assert api.get()["significant"]
    assert api.get("/gate") == {
        "verdict": "wait",
        "launch": False,
        "reasons": ['guardrail "errors" has no counted look: no data yet'],
    }
    assert api.send(summaries((1000, 3, 1), (1000, 3, 1), metric="errors"))["units"] == 2000
    assert api.gate() == "pass"
    assert "harm isn't ruled out" in api.get("/gate")["reasons"][1]


@pytest.mark.parametrize("plan", [{}, {"planned_units": 200_000}, {"max_units": 200_000}])
def test_a_margin_is_cleared_without_a_single_event_once_there_are_enough_units(api, plan):
    api.register(metrics=[GUARDRAIL | {"type": "proportion", "margin": {"absolute": 0.001}}], **plan)
    (result,) = api.send(summaries((1000, 0), (1000, 0), metric="errors"))["results"]
    assert (result["cleared"], api.gate()) == (False, "wait")
    (result,) = api.send(summaries((99_000, 0), (99_000, 0), metric="errors"))["results"]
    assert (result["cleared"], api.gate()) == (True, "pass")
    assert -0.001 < result["interval"][0] < 0 < result["interval"][1] < 0.001


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"mean": 1, "variance": -1}, 'column "variance"'),
        ({"successes": 101}, '"successes" (101) is above "n"'),
        ({"n": -1, "successes": 0}, 'column "n"'),
        ({"n": 1.5, "successes": 0}, 'column "n"'),
        ({"mean": float("nan"), "variance": 1}, 'column "mean"'),
        ({"mean": 1, "variance": float("inf")}, 'column "variance"'),
        ({"mean": 1}, '"variance"'),
        ({"mean": 1, "variance": 1, "successes": 1}, '"successes"'),
        ({"successes": 1, "sum": 1}, "unknown field"),
        ({"successes": 1, "variant": "control"}, "twice"),
        ({"successes": 1, "variant": "other"}, '"other" is not a variant'),
        ({"successes": 1, "metric": "other"}, '"other" is not a metric'),
        ({"means": [1, 2], "covariance": [[1]]}, '"covariance"'),
    ],
)
def test_an_impossible_summary_is_refused_by_row_and_nothing_is_stored(api, fields, cause):
    before = api.register()
    bad = {"variant": "treatment", "metric": "value", "n": 100} | fields
    refused(api.response([*summaries((100, 5)), bad]), 422, "row 2", cause)
    assert (api.get(), api.get("/batches")["items"]) == (before, [])


def test_a_covariance_that_no_data_could_have_is_refused(api):
    api.register(metrics=[RATIO])
    row = {"variant": "control", "metric": "ratio", "n": 100, "means": [1, 1], "covariance": [[1, 2], [2, 1]]}
    refused(api.response([row]), 422, "correlation")


@pytest.mark.parametrize("plan", [{}, {"planned_units": 2000}, {"max_units": 2000}])
def test_a_tiny_level_is_not_rounded_and_gives_a_finite_interval(api, plan):
    ok(api.http.post("/ledgers", json={"name": "strict", "alpha": 21e-9}))
    (result,) = api.analyse(summaries((1000, 0, 1), (1000, 0, 1)), ledger="strict", **plan)
    assert result["alpha"] == approx(1e-9, rel=1e-12)
    assert 5.99 < result["interval"][1] / result["standard_error"] < 10


@pytest.mark.parametrize("plan", [{}, {"planned_units": 2_000_000}, {"max_units": 2_000_000}])
def test_an_overwhelming_difference_has_a_p_value_that_is_a_number(api, plan):
    (result,) = api.analyse(summaries((10**6, 100), (10**6, 2000)), metrics=PROPORTION, **plan)
    assert result["verdict"] == "better"
    assert 0 <= result["p_value"] < 1e-100


def test_large_values_give_the_z_of_the_shifted_or_scaled_data(api):
    bits = np.random.default_rng(2).binomial(1, [[0.4], [0.5]], (2, 500))
    frame = rows(value=bits, shifted=bits + 10**9, scaled=bits * 4 * 10**9)
    api.register(metrics=[{"name": name} for name in ("value", "shifted", "scaled")])
    api.send(frame.gather_every(2))
    value, shifted, scaled = api.send(frame.gather_every(2, 1))["results"]
    assert (z(shifted), z(scaled)) == (approx(z(value), rel=1e-5), approx(z(value), rel=1e-12))


def test_a_constant_that_sums_round_differently_is_no_win(api):
    (result,) = api.analyse(summaries((10**6, 0.10000000000133, 0), (10**6, 0.10000000000267, 0)))
    assert (result["estimate"], result["verdict"]) == (0, "undecided")


@pytest.mark.parametrize(
    ("counts", "weights", "flagged"),
    [
        ((0, 500, 500), None, True),
        ((30, 150), None, True),
        ((9500, 500), [95, 5], False),
        ((9500, 500), {"a": 0.95, "b": 0.05}, False),
    ],
)
def test_counts_are_checked_against_the_weights(api, counts, weights, flagged):
    variants = list("abc"[: len(counts)])
    api.analyse(
        summaries(*((n, 0, 1) for n in counts), variants=variants), variants=variants, weights=weights
    )
    assert [flag["check"] for flag in api.get()["health"]] == ["sample_ratio_mismatch"] * flagged


def test_a_ramp_up_while_conversion_rises_shows_no_effect(api):
    api.register(metrics=PROPORTION)
    assert ok(api.http.post("/experiments/test/phases", json={"weights": [90, 10]}), 201)["phase"] == 1
    api.send(summaries((9000, 900), (1000, 100)))
    assert ok(api.http.post("/experiments/test/phases", json={"weights": [50, 50]}), 201)["phase"] == 2
    view = api.send(summaries((5000, 1000), (5000, 1000)), phase=2)
    assert (view["results"][0]["estimate"], view["health"]) == (approx(0), [])


@pytest.mark.parametrize("apart", [False, True])
def test_a_unit_in_two_variants_is_named(api, apart):
    api.register()
    header, first, second = "unit,variant,value\n", "ann,control,1\n", "ann,treatment,1\n"
    if apart:
        api.send(header + first)
    refused(
        api.response(header + first * (not apart) + second, on_repeat="skip"), 409, '"ann"', "two variants"
    )


@pytest.mark.parametrize("as_of", ["2026-03-01", "2026-03-02T00:00:00+00:00"])
def test_a_corrected_snapshot_withdraws_a_win(api, as_of):
    api.register(feed="snapshots")
    assert api.send(summaries((1000, 0, 1), (1000, 1, 1)), as_of="2026-03-01")["significant"]
    view = api.send(summaries((1000, 0, 1), (1000, 0.01, 1)), as_of=as_of)
    assert (view["results"][0]["verdict"], view["units"], api.gate()) == ("undecided", 2000, "wait")


def test_each_comparison_uses_its_own_two_arms(api):
    arms = (10_000, 0, 1), (100, 0.2, 2), (1_000_000, 0.1, 50)
    small, large = api.analyse(
        summaries(*arms, variants="abc"), variants=list("abc"), weights=[100, 1, 10_000]
    )
    assert small["standard_error"] == approx(np.sqrt(1 / 10_000 + 2 / 100))
    pooled = (9999 * 1 + 999_999 * 50) / 1_009_998
    assert large["standard_error"] == approx(np.sqrt(pooled * (1 / 10_000 + 1 / 1_000_000)))


def test_types_come_from_the_design_not_from_the_first_rows(api):
    lines = [f"x{row},{row % 2},0" for row in range(4998)] + ["007,0,0", "7,1,2.5"]
    (result,) = api.analyse("\n".join(["unit,variant,value", *lines]), variants=[0, 1])
    assert (result["variant"], result["control_units"], result["units"], result["mean"]) == (
        "1",
        2500,
        2500,
        approx(0.001),
    )


def test_a_proportion_reads_true_and_false_but_no_other_number(api):
    cells = "variant,value\ncontrol,TRUE\ncontrol,false\ntreatment,1\ntreatment,0\n"
    (result,) = api.analyse(cells, metrics=PROPORTION, **NO_IDS)
    assert (result["control_mean"], result["mean"]) == (0.5, 0.5)
    refused(api.response(cells + "control,2\n"), 422, "row 5", '"value"')


def test_a_cap_counts_larger_values_as_itself_and_says_when_it_flattens_a_metric(api):
    metrics = [{"name": "value", "cap": 2}, {"name": "flat", "column": "value", "cap": 0.5}]
    capped, flat = api.analyse(rows(value=[[1, 1000] * 50] * 2), metrics=metrics)
    assert capped["mean"] == 1.5
    assert (flat["interval"], flat["reason"]) == (None, "the cap of 0.5 flattens every value to a constant")


def test_empty_cells_are_zeros_or_skipped_as_each_metric_says(api):
    metrics = [{"name": name, "column": "value", "missing": name} for name in ("zero", "skip")]
    zero, skip = api.analyse(rows(value=[[4, np.nan] * 50] * 2), metrics=metrics)
    assert [(r["units"], r["mean"]) for r in (zero, skip)] == [(100, 2), (50, 4)]
    assert api.get()["units"] == 200


def test_rows_and_summaries_give_the_same_adjusted_ratio(api, noise):
    columns = np.random.default_rng(3).gamma(4, size=(4, 2, 500)) + noise[:2] ** 2
    names = "value", "visits", "before", "visits_before"
    metrics = [RATIO | {"covariate": "before", "covariate_denominator": "visits_before"}]
    (from_rows,) = api.analyse(
        rows(**dict(zip(names, columns, strict=True))), "rows", metrics=metrics, ledger=None
    )
    summarized = [
        {
            "variant": variant,
            "metric": "ratio",
            "n": 500,
            "means": arm.mean(axis=1).tolist(),
            "covariance": np.cov(arm).tolist(),
        }
        for variant, arm in zip(design()["variants"], columns.swapaxes(0, 1), strict=True)
    ]
    (result,) = api.analyse(summarized, metrics=metrics, ledger=None)
    assert result["interval"] == approx(from_rows["interval"], rel=1e-9)
    assert result["relative"]["interval"] == approx(from_rows["relative"]["interval"], rel=1e-9)
