import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from scipy.stats import t

from testkit.api import refused, rows

CLUSTERED = {"columns": {"cluster": "store"}}


def stores(lift, n=20):
    return np.random.default_rng(0).normal(100, 15, (2, n)) * [[1], [1 + lift]]


@pytest.mark.parametrize("plan", [{}, {"planned_units": 40}, {"max_units": 40}])
def test_forty_stores_show_a_lift_of_a_half(api, plan):
    (result,) = api.analyse(rows(value=stores(0.5)), **plan)
    assert result["relative"]["interval"][0] > 0
    assert api.gate() == "pass"


def test_one_look_at_few_units_is_a_t_test_on_the_smaller_arms_freedom(api):
    values = stores(0.1, 10)
    (result,) = api.analyse(rows(value=values), max_units=20)
    statistic = np.diff(values.mean(axis=1))[0] / np.sqrt(values.var(axis=1, ddof=1).sum() / 10)
    assert result["p_value"] == pytest.approx(t.sf(statistic, 9), rel=0.02)


@pytest.mark.parametrize("sizes", [(7, 7), (8, 25)])
def test_fewer_or_unbalanced_units_get_no_interval(api, sizes):
    (result,) = api.analyse(
        rows(value=[arm[:n] for arm, n in zip(stores(3, 30), sizes, strict=True)]), max_units=30
    )
    assert (result["interval"], result["verdict"]) == (None, "undecided")


def visits(lift=0.0, n=40_000):
    rng = np.random.default_rng(0)
    store = rng.choice(40, n, p=(sizes := rng.uniform(1, 2, 40)) / sizes.sum())
    value = rng.normal(10, 1, 40)[store] + lift * (store % 2) + rng.normal(0, 3, n)
    variant = np.where(store % 2, "treatment", "control")
    return pl.DataFrame({"unit": np.arange(n), "store": store, "variant": variant, "value": value})


def test_users_of_one_store_are_not_counted_as_independent(api):
    table = visits()
    api.register(**CLUSTERED)
    for start in 0, 20_000:
        view = api.send(table[start : start + 20_000])
    (result,) = view["results"]
    fit = smf.ols("value ~ variant", table.to_pandas()).fit(
        cov_type="cluster", cov_kwds={"groups": table["store"].to_numpy()}
    )
    assert result["estimate"] == pytest.approx(fit.params.iloc[1])
    assert result["standard_error"] == pytest.approx(fit.bse.iloc[1], rel=0.03)
    assert (result["clusters"], view["units"], view["health"], api.gate()) == ([20, 20], 40_000, [], "wait")


def test_summaries_by_cluster_win_as_their_rows_do(api):
    table, value = visits(3), pl.col("value")
    sent = table.group_by("variant", cluster="store").agg(
        metric=pl.lit("value"), n=pl.len(), mean=value.mean(), variance=value.var()
    )
    (ours,), (theirs,) = api.analyse(sent.to_dicts(), **CLUSTERED), api.analyse(table, "rows", **CLUSTERED)
    assert (ours["standard_error"], api.gate()) == (pytest.approx(theirs["standard_error"]), "pass")
    refused(api.response(sent.drop("cluster").to_dicts()), 422, '"cluster"')


def test_a_cluster_in_two_variants_is_refused(api):
    api.register(**CLUSTERED)
    api.send(visits(n=1000))
    refused(api.response("unit,store,variant,value\nnew,3,control,1\n"), 409, 'cluster "3"', "two variants")


def test_uneven_skipping_within_clusters_blocks(api):
    table = visits().with_columns(
        value=pl.when((pl.col("variant") == "control") | (pl.col("value") > 8)).then("value")
    )
    api.analyse(table, metrics=[{"name": "value", "missing": "skip"}], **CLUSTERED)
    assert ([flag["check"] for flag in api.get()["health"]], api.gate()) == (["missing_values"], "wait")
