from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from testkit.api import NO_IDS, design, ok, refused, rows, summaries


def purchases(seed, n=3000, first_unit=0):
    draw = np.random.default_rng(seed).binomial
    return rows(first_unit, value=(draw(1, 0.1, n), draw(1, 0.2, n)))


def revenue(seed):
    draw = np.random.default_rng(seed).normal
    return rows(value=(draw(5, size=300), draw(6, size=300)))


def decided(api, id, *batches, **fields):
    api.register(id, **fields)
    for batch in batches:
        api.send(batch, id)
    return api.finalize(id)


def test_both_show_the_tie_once_the_rerun_has_started(api):
    api.win("first")
    api.register("second", follows="first", draft=True)
    assert api.get(id="first")["followed_by"] == []
    refused(api.http.post("/experiments", json=design("third", follows="second")), 422, "draft")
    refused(api.http.post("/experiments", json=design("third", follows="frist")), 422, "follows", "frist")
    assert ok(api.http.post("/experiments/second/start"))["follows"] == "first"
    api.register("third")
    ok(api.http.patch("/experiments/third", json={"follows": "first"}))
    ok(api.http.post("/experiments/first/batches/1/void", json={"reason": "bots"}))
    assert (api.get(id="first")["followed_by"], api.ledger()["registered"]) == (["second", "third"], 3)
    refused(api.http.patch("/experiments/first", json={"follows": "third"}), 422, "itself a rerun")
    refused(api.http.patch("/experiments/third", json={"follows": None}), 409, "follows")


COPIES = {
    "reordered and split": lambda data: list(data.sample(fraction=1, shuffle=True, seed=1).iter_slices(2500)),
    "with more rows": lambda data: [data, purchases(9, 500, first_unit=10**6)],
    "with fewer rows": lambda data: [data.sample(fraction=0.7, seed=1)],
}


@pytest.mark.parametrize("copy", COPIES)
def test_the_same_rows_earn_one_discovery(api, copy):
    assert decided(api, "first", purchases(1))["decision"] == "win"
    view = decided(api, "second", *COPIES[copy](purchases(1).reverse()[1:]))
    assert (view["decision"], '"first"' in view["invalid"], view["shipped"]) == ("invalid", True, None)
    assert (api.ledger()["discoveries"], api.gate("second")) == (1, "fail")


def test_rows_are_recognized_without_ids_and_as_summaries(api):
    data = revenue(1)
    decided(api, "first", data)
    arms = [(len(arm), arm["value"].mean(), arm["value"].var()) for arm in data.partition_by("variant")]
    assert decided(api, "summed", summaries(*arms))["decision"] == "invalid"
    parts = data.drop("unit").sample(fraction=1, shuffle=True, seed=1).iter_slices(250)
    assert decided(api, "no-ids", *parts, **NO_IDS)["decision"] == "invalid"


@pytest.mark.parametrize("rules", [{"policy": "ue_lond"}, {"controls": "fsr"}, {"controls": "fcr"}])
def test_a_copy_is_invalid_and_verifies_on_any_ledger(api, rules):
    ok(api.http.post("/ledgers", json={"name": "own"} | rules), 201)
    for id, decision in ("a", "win"), ("b", "invalid"):
        api.analyse(revenue(1), id, ledger="own")
        assert api.finalize(id, report=rules.get("controls") == "fcr" or None)["decision"] == decision


def test_large_counts_are_recognized(api):
    counts = summaries((48_213, 4790), (48_377, 5611))
    assert [decided(api, id, counts)["decision"] for id in "ab"] == ["win", "invalid"]


def test_honest_experiments_may_share_users_arms_and_small_counts(api):
    other_arms = purchases(1).with_columns(
        variant=pl.when(pl.col("value") + pl.int_range(6000) % 2 > 0)
        .then(pl.lit("treatment"))
        .otherwise(pl.lit("control"))
    )
    other_arms = pl.concat(arm.head(2500) for arm in other_arms.partition_by("variant"))
    small = summaries((203, 11), (197, 68))
    data = [purchases(1), purchases(2), other_arms, revenue(1), revenue(2), small, small]
    assert {decided(api, f"t{at}", each)["decision"] for at, each in enumerate(data)} == {"win"}
    assert decided(api, "rerun", purchases(3), follows="t0")["decision"] == "win"


def test_rows_get_one_try_on_each_ledger_even_after_a_retraction(api):
    ok(api.http.post("/ledgers", json={"name": "other"}), 201)
    assert decided(api, "rehearsal", revenue(1), ledger=None)["decision"] == "win"
    assert (
        decided(api, "a", revenue(1))["decision"] == decided(api, "b", revenue(1), ledger="other")["decision"]
    )
    api.finalize("a", invalid="Registered on the wrong team")
    assert decided(api, "c", revenue(1))["decision"] == "invalid"


def test_a_rerun_cannot_win_on_rows_that_its_original_lost_on(api):
    lost = decided(api, "first", revenue(1), metrics=[{"name": "value", "better": "lower"}])
    api.register(follows="first")
    refused(api.response(revenue(1).sample(200, seed=1)), 409, '"first"', "new data")
    api.send(rows(10**6, value=([5, 6], [6, 7])))
    api.send(revenue(1))
    assert ok(api.http.post("/experiments/test/finalize/preview"))["decision"] == "invalid"
    assert (lost["decision"], api.finalize()["decision"], api.ledger()["discoveries"]) == (
        "loss",
        "invalid",
        0,
    )


def test_a_rerun_is_told_at_once_that_its_data_is_the_originals(api):
    api.win("first")
    api.register(follows="first")
    refused(api.response(summaries((1000, 0, 1), (1000, 1, 1))), 409, '"first"', "new data")
    api.send(summaries((1000, 0, 1), (1000, 0.9, 1)))


def restate(api, id, n, where):
    source = {"assignments.table": "exposures", "assignments.where": where}
    data = summaries((n + 13, n // 10), (n, n // 5))
    body = {"as_of": "2026-03-01T00:00:00Z", "rows": data, "metrics": {"value": {"definition": source}}}
    return api.http.post(f"/experiments/{id}/restatements", json=body)


def test_a_synced_rerun_needs_exposures_of_its_own(api):
    api.register("first")
    ok(restate(api, "first", 5000, "first"))
    api.register(follows="first")
    refused(restate(api, "test", 7000, "first"), 409, "exposures", '"where"')
    ok(restate(api, "test", 7000, "test"))


@pytest.mark.storage
def test_data_is_recognized_though_its_first_upload_was_discarded(api):
    api.register("first")
    api.send(purchases(2), "first", upload="mistake", more=True)
    ok(api.http.delete("/experiments/first/uploads/mistake"))
    api.send(purchases(1), "first")
    assert api.finalize("first")["decision"] == "win"
    assert decided(api, "second", purchases(1))["decision"] == "invalid"


@pytest.mark.storage
def test_the_same_rows_finalized_at_once_earn_one_discovery(api):
    ids = [f"copy-{number}" for number in range(4)]
    for id in ids:
        api.register(id)
    with ThreadPoolExecutor(len(ids)) as pool:
        list(pool.map(lambda id: api.send(purchases(1), id), ids))
        decisions = sorted(view["decision"] for view in pool.map(api.finalize, ids))
    assert (decisions, api.ledger()["discoveries"]) == (["invalid"] * 3 + ["win"], 1)
