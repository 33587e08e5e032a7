import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

from testkit.api import design, ok, refused

STORES = {"columns": {"cluster": "store"}}
RATE = {"name": "value", "type": "proportion"}


def customers(rng, rates, treated, each=200, first_unit=0):
    store = np.repeat(np.arange(len(rates)), each)
    return pl.DataFrame(
        {
            "unit": first_unit + np.arange(len(store)),
            "store": store,
            "variant": np.where(treated[store], "treatment", "control"),
            "value": (rng.random(len(store)) < rates[store]) * 1,
        }
    )


def robust(formula, rows):
    table = rows.to_pandas()
    fit = smf.ols(formula, table).fit(cov_type="cluster", cov_kwds={"groups": table.store})
    return fit.params["variant[T.treatment]"], fit.bse["variant[T.treatment]"]


def test_a_clustered_proportion_is_the_clustered_mean(api):
    rng, treated = np.random.default_rng(0), np.arange(100) % 2 == 1
    rows = customers(rng, 0.1 + 0.1 * treated + rng.normal(0, 0.02, 100), treated)
    (rate,) = api.analyse(rows, "rate", metrics=[RATE], ledger=None, **STORES)
    (mean,) = api.analyse(rows, "mean", ledger=None, **STORES)
    assert (rate["estimate"], rate["standard_error"]) == pytest.approx(
        robust("value ~ variant", rows), rel=0.01
    )
    assert (rate["verdict"], rate["interval"]) == ("better", mean["interval"])


def test_a_cluster_with_rows_in_several_phases_counts_once(api):
    rng, treated, sent = np.random.default_rng(1), np.arange(60) % 2 == 1, []
    rates = rng.uniform(0.1, 0.5, 60)
    api.register(metrics=[RATE], **STORES)
    for phase, each in enumerate([200, 5, 100]):
        if phase:
            ok(api.http.post("/experiments/test/phases", json={"weights": [50 + phase, 50]}))
        rows = customers(rng, rates + 0.1 * phase, treated, each, first_unit=100_000 * phase)
        (result,) = api.send(rows, phase=phase + 1)["results"]
        sent.append(rows.with_columns(phase=phase))
    expected = robust("value ~ variant + C(phase)", pl.concat(sent))
    assert (result["estimate"], result["standard_error"]) == pytest.approx(expected, rel=0.02)
    assert result["clusters"] == [30, 30]


@pytest.mark.parametrize(
    ("later", "blocks"),
    [
        (np.r_[np.arange(200) < 20, np.arange(40) < 20], False),
        (np.r_[np.arange(200) < 20, np.zeros(100, bool)], True),
        (np.arange(200) < 100, False),
        (np.arange(200) < 30, True),
    ],
    ids=["new stores split evenly", "new stores in one arm", "stores moved", "too few stores moved"],
)
def test_the_split_counts_a_cluster_again_only_if_the_clusters_were_assigned_afresh(api, later, blocks):
    rng = np.random.default_rng(6)
    api.register(metrics=[RATE], weights=[90, 10], **STORES)
    api.send(customers(rng, np.full(200, 0.2), np.arange(200) < 20, 10))
    ok(api.http.post("/experiments/test/phases", json={"weights": [50, 50]}))
    view = api.send(customers(rng, np.full(len(later), 0.2), later, 10, first_unit=10_000), phase=2)
    assert [flag["check"] for flag in view["health"]] == ["sample_ratio_mismatch"] * blocks


def test_treatments_are_compared_with_each_other_as_with_the_control(api):
    rng, arms = np.random.default_rng(2), np.array(["control", "a", "b"])
    rows = customers(rng, rng.uniform(0.1, 0.2, 90), np.zeros(90, bool))
    rows = rows.with_columns(variant=arms[rows["store"].to_numpy() % 3])
    api.analyse(rows, variants=arms.tolist(), metrics=[RATE], **STORES)
    (pair,) = api.get("/comparisons", variant="b", against="a")["items"]
    both = rows.filter(pl.col("variant") != "control").with_columns(
        pl.col("variant").replace({"a": "control", "b": "treatment"})
    )
    assert (pair["estimate"], pair["standard_error"]) == pytest.approx(
        robust("value ~ variant", both), rel=0.02
    )
    assert (pair["control_units"], pair["units"]) == (6000, 6000)


@pytest.mark.parametrize(("moved", "flags"), [(0, []), (3, ["covariate_imbalance"])])
def test_a_covariate_that_the_treatment_moved_blocks_with_clusters_too(api, moved, flags):
    rng, treated = np.random.default_rng(3), np.arange(60) % 2 == 1
    rows = customers(rng, np.full(60, 0.2), treated)
    before = (rng.normal(10, 1, 60) + moved * treated)[rows["store"].to_numpy()]
    api.register(metrics=[RATE | {"covariate": "before"}], **STORES)
    health = api.send(rows.with_columns(before=before))["health"]
    assert [flag["check"] for flag in health if flag["blocks"]] == flags


@pytest.mark.parametrize("covariate", [None, "before", ["before"]])
def test_a_proportion_without_events_clears_its_margin_with_any_covariate(api, covariate):
    rng = np.random.default_rng(4)
    rows = customers(rng, np.zeros(2), np.arange(2) == 1, 5000).with_columns(before=rng.random(10_000))
    guardrail = RATE | {"role": "guardrail", "better": "lower", "margin": {"absolute": 0.01}}
    (plain,) = api.analyse(rows, "plain", metrics=[guardrail], ledger=None)
    (result,) = api.analyse(rows, metrics=[guardrail | {"covariate": covariate}], ledger=None)
    assert (result["cleared"], result["interval"]) == (True, plain["interval"])


def test_clusters_without_events_count_as_one_trial_each_whatever_their_phases(api):
    rng, treated = np.random.default_rng(5), np.arange(100) % 2 == 1
    api.register(metrics=[RATE], **STORES)
    (first,) = api.send(customers(rng, np.zeros(100), treated, 20))["results"]
    ok(api.http.post("/experiments/test/phases", json={"weights": [51, 50]}))
    (second,) = api.send(customers(rng, np.zeros(100), treated, 20, 10_000), phase=2)["results"]
    # Fifty trials without an event leave room for a rate of 3 in 50.
    assert 3 / 50 < first["interval"][1] < 0.3
    assert second["interval"] == pytest.approx(first["interval"])


def test_the_planner_refuses_to_take_a_clusters_rows_as_independent(api):
    question = design(metrics=[RATE], baseline={"mean": 0.1}, effect={"relative": 0.1}, **STORES)
    refused(api.http.post("/plan", json=question), 422, "each cluster as one unit")
