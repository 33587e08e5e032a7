import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf

from testkit.api import design, ok, refused, rows, summaries

LISTED = [{"name": "value", "covariate": ["spent", "age", "channel"]}]


def customers(n=6000, touched=0.0):
    rng = np.random.default_rng(0)
    treated, channel = rng.random(n) < 0.5, np.sort(rng.choice(["web", "phone", "shop"], n))
    spent, age = rng.lognormal(3, 0.5, n), rng.normal(40, 10, n)
    value = 0.2 * spent + 0.1 * age + 3 * (channel == "web") + 0.4 * treated + rng.normal(0, 1, n)
    return pl.DataFrame(
        {
            "unit": np.arange(n),
            "variant": np.where(treated, "treatment", "control"),
            "value": value,
            "spent": spent + touched * treated,
            "age": np.where(rng.random(n) < 0.2, np.nan, age),
            "channel": channel,
        }
    )


def test_several_covariates_give_least_squares_though_each_batch_has_other_values(api):
    table = customers()
    api.register(metrics=LISTED)
    for start in 0, 2000, 4000:
        (result,) = api.send(table[start : start + 2000])["results"]
    data = table.with_columns(unknown=pl.col("age").is_nan(), age=pl.col("age").fill_nan(0)).to_pandas()
    fit = smf.ols("value ~ variant + spent + age + unknown + channel", data).fit(cov_type="HC2")
    plain = smf.ols("value ~ variant", data).fit()
    assert result["estimate"] == pytest.approx(fit.params["variant[T.treatment]"], rel=1e-8)
    assert result["standard_error"] == pytest.approx(fit.bse["variant[T.treatment]"], rel=3e-3)
    assert result["traffic_saved"] == pytest.approx(1 - fit.ssr / plain.ssr, abs=2e-3)
    assert (api.get()["health"], api.gate()) == ([], "pass")


def test_summaries_of_listed_covariates_give_what_the_rows_give(api):
    table, names = customers(), ["spent", "channel=web", "channel=shop"]
    metrics = [{"name": "value", "covariate": ["spent", "channel"]}]
    sent = []
    for (variant,), own in table.group_by("variant"):
        columns = np.array([own["value"], own["spent"], own["channel"] == "web", own["channel"] == "shop"])
        moments = {"means": columns.mean(axis=1).tolist(), "covariance": np.cov(columns).tolist()}
        sent.append({"variant": variant, "metric": "value", "n": len(own), "covariates": names} | moments)
    (ours,), (theirs,) = api.analyse(sent, metrics=metrics), api.analyse(table, "rows", metrics=metrics)
    assert (ours["estimate"], ours["standard_error"]) == pytest.approx(
        (theirs["estimate"], theirs["standard_error"])
    )


def test_a_covariate_with_a_value_for_each_unit_fits_no_noise(api):
    table = customers(300).with_columns(channel="c" + pl.col("unit").cast(pl.String))
    (listed,) = api.analyse(table, metrics=[{"name": "value", "covariate": ["channel"]}])
    (plain,) = api.analyse(table, "plain")
    assert listed["standard_error"] >= 0.999 * plain["standard_error"]


@pytest.mark.parametrize("covariate", ["spent", ["age", "spent"]])
def test_a_covariate_that_the_treatment_touched_blocks(api, covariate):
    api.analyse(customers(touched=-3), metrics=[{"name": "value", "covariate": covariate}])
    (flag,) = api.get()["health"]
    assert (flag["check"], api.gate()) == ("covariate_imbalance", "wait")
    assert '"spent"' in flag["detail"]


def test_a_floor_and_a_cap_hold_values_from_both_sides(api):
    metrics = [{"name": "value", "floor": -1, "cap": 2}]
    (result,) = api.analyse(rows(value=[[-50, 0, 1] * 20, [0, 1, 50] * 20]), metrics=metrics)
    assert (result["control_mean"], result["mean"]) == pytest.approx((0, 1))
    refused(api.response(summaries((50, -3, 1), (50, 0, 1))), 422, "below the floor")
    refused(
        api.http.post("/experiments", json=design("b", metrics=[{"name": "v", "floor": 2, "cap": 1}])),
        422,
        "below",
    )


def test_a_quantile_cap_is_taken_once_from_all_arms_and_then_stays(api):
    fields = {"metrics": [{"name": "value", "cap": {"quantile": 0.999}}]}
    values = np.random.default_rng(0).lognormal([[0], [2]], 1, (2, 3000))
    api.register(**fields)
    refused(api.response(summaries((50, 3, 1), (50, 3, 1))), 422, "as a number")
    assert api.send(rows(value=values[:, :400]))["metrics"][0]["cap"]["value"] is None
    assert "first 1,000 units" in api.get("/gate")["reasons"][0]
    api.send(rows(800, value=values[:, 400:1000]))
    view = api.send(rows(2000, value=values[:, 1000:]))
    cap = np.quantile(values[:, :1000], 0.999)
    assert view["metrics"][0]["cap"]["value"] == pytest.approx(cap)
    assert (view["results"][0]["mean"], api.gate()) == (
        pytest.approx(np.minimum(values[1], cap).mean()),
        "pass",
    )
    ok(api.http.post("/experiments", json=design(**fields)), 200)
