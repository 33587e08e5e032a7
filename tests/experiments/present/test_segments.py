import numpy as np
import polars as pl
import pytest

from testkit.api import GUARDRAIL, ok, refused, summaries


def shoppers(n=20_000, seed=0, first=0, effect=lambda country: 0.3 * (country == "DE")):
    rng = np.random.default_rng(seed)
    country, treated = rng.choice(["DE", "FR", "US", ""], n, p=[0.4, 0.3, 0.2, 0.1]), rng.random(n) < 0.5
    return pl.DataFrame(
        {
            "unit": np.arange(first, first + n),
            "variant": np.where(treated, "treatment", "control"),
            "country": country,
            "device": rng.choice(["phone", "desk"], n),
            "city": rng.integers(0, 100_000, n),
            "value": rng.normal(10 + treated * effect(country), 1),
        }
    )


def by_value(api, **filters):
    return {item["value"]: item for item in api.get("/segments", **filters)["items"]}


def test_each_segment_has_the_plain_difference_of_its_units_and_one_test_says_they_differ(api):
    api.register(segments=["country", "device", "city"])
    table = shoppers()
    for part in table[:12_000], table[12_000:12_010], table[12_010:]:
        api.send(part)
    found = by_value(api, by="country")
    assert list(found) == ["DE", "FR", "US", ""]
    for (country,), own in table.group_by("country"):
        control, treatment = (own.filter(variant=name)["value"] for name in ("control", "treatment"))
        assert found[country]["estimate"] == pytest.approx(treatment.mean() - control.mean())
        assert found[country]["units"] == len(treatment)
    assert [item["verdict"] for item in found.values()] == ["better"] + ["undecided"] * 3
    assert list(by_value(api, by="city")) == ["other"]
    differences = api.get("/segments")["differences"]
    assert {d["by"]: d["differs"] for d in differences} == {
        "country": True,
        "device": False,
        "city": False,
        "week": False,
    }
    refused(api.http.get("/experiments/test/segments?by=county"), 422, '"country"')


def test_a_segment_never_opens_the_gate_and_its_harm_is_named_beside_a_pass(api):
    api.analyse(shoppers(effect=lambda c: 0.3 * (c == "DE") - 0.4 * (c == "FR")), segments=["country"])
    assert (by_value(api)["DE"]["verdict"], api.gate()) == ("better", "wait")
    api.analyse(shoppers(effect=lambda c: 0.6 - 1.1 * (c == "US")), "wins", segments=["country"])
    api.finalize("wins")
    gate = api.get("/gate", "wins")
    assert gate["launch"]
    assert gate["reasons"][-1] == 'but primary "value" is worse where "country" is "US": -4.6%'


def test_a_segment_with_a_broken_split_is_not_judged(api):
    table = shoppers(60_000).with_columns(
        country=pl.when((pl.col("unit") % 20 == 0) & (pl.col("variant") == "treatment"))
        .then(pl.lit("US"))
        .otherwise("country")
    )
    api.analyse(table, segments=["country"])
    assert api.get("/segments", by="country")["columns"][0]["mismatched"] == ["US"]
    assert (by_value(api)["US"]["interval"], by_value(api)["DE"]["verdict"]) == (None, "better")


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
@pytest.mark.parametrize("kinds", [[["country"]], [["country", "device"]], [[], ["device"], ["country"]]])
def test_summaries_by_segment_give_what_the_rows_give(api, feed, kinds):
    table, segments = shoppers(), sorted({column for kind in kinds for column in kind})
    api.analyse(table, "rows", segments=segments)
    value = pl.col("value")
    sent = [
        {"metric": "value", "segment": {name: row.pop(name) for name in kind} or None} | row
        for kind in kinds
        for row in table.group_by("variant", *kind)
        .agg(n=pl.len(), mean=value.mean(), variance=value.var())
        .to_dicts()
    ]
    api.register(feed=feed, segments=segments)
    for when in [{"as_of": "2026-03-01"}, {"as_of": "2026-03-02"}] if feed == "snapshots" else [{}]:
        assert api.send(sent, **when)["units"] == 20_000
    ours, theirs = (api.get("/segments", id, by=segments)["items"] for id in ("test", "rows"))
    assert [(i["value"], i["units"]) for i in ours] == [(i["value"], i["units"]) for i in theirs]
    assert [i["standard_error"] for i in ours] == pytest.approx([i["standard_error"] for i in theirs])


def test_summaries_of_an_unknown_segment_or_of_more_than_the_total_are_refused(api):
    api.register(segments=["country"])
    total = summaries((100, 0, 1), (100, 0, 1))
    refused(api.response([row | {"segment": {"city": "Ulm"}} for row in total]), 422, '"city"', "segments")
    refused(
        api.response(total + [row | {"n": 200, "segment": {"country": "DE"}} for row in total]), 422, "more"
    )


def test_a_quantile_has_segments_too(api):
    api.analyse(
        shoppers(effect=lambda c: 1.0 * (c == "DE")),
        segments=["country"],
        metrics=[{"name": "value", "type": "quantile", "quantile": 0.5}],
    )
    found = by_value(api, by="country")
    assert (found["DE"]["verdict"], found["FR"]["verdict"]) == ("better", "undecided")
    assert found["DE"]["estimate"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("later", "flags"), [(0.3, []), (0.1, ["fading"])])
def test_the_effect_is_shown_by_week_with_a_flag_when_it_fades(api, later, flags):
    api.register(duration="21d", starts="2026-03-01")
    for day in range(1, 22):
        effect = 0.3 if day <= 7 else later
        view = api.send(summaries((1000, 0, 1), (1000, effect, 1)), as_of=f"2026-03-{day + 1:02}")
    weeks = {week: item["estimate"] for week, item in by_value(api, by="week").items()}
    assert weeks == pytest.approx({"1": 0.3, "2": later, "3": later})
    assert ([f["check"] for f in view["health"] if f["check"] != "drift"], api.gate()) == (flags, "pass")


def test_two_treatments_are_compared_directly(api):
    variants = "control", "a", "b"
    arms = (5000, 0, 1), (5000, 0.2, 1), (5000, 0.4, 1)
    both = summaries(*arms, variants=variants) + summaries(*arms, variants=variants, metric="errors")
    api.analyse(both, variants=variants, metrics=[{"name": "value"}, GUARDRAIL])
    found = api.get("/comparisons", variant="b", against="a")["items"]
    assert [(r["metric"], r["verdict"]) for r in found] == [("value", "better"), ("errors", "worse")]
    assert (found[0]["estimate"], found[0]["standard_error"]) == pytest.approx((0.2, 0.02))
    assert ok(api.http.get("/experiments/test/comparisons?variant=a"))["items"][0]["verdict"] == "worse"


def test_too_many_comparisons_are_refused_until_a_metric_is_named(api):
    api.register(variants=[f"v{at}" for at in range(40)], metrics=[{"name": f"m{at}"} for at in range(4)])
    refused(api.http.get("/experiments/test/comparisons"), 422, "name the metrics")
    assert len(api.get("/comparisons", metric="m1", variant="v3")["items"]) == 38
