import gzip
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from pytest import approx

from alphaledger.ingest import preparation, repeats
from testkit.api import GUARDRAIL, NO_IDS, ok, refused, rows, summaries

HEADER = "unit,variant,value\n"
GZIP = {"Content-Encoding": "gzip"}


def sample(first=0, effect=0.0, n=100):
    return rows(first, value=np.random.default_rng(first).normal([[0], [effect]], 1, (2, n)))


def statuses(api):
    return [batch["status"] for batch in api.get("/batches")["items"]]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize(
    ("media_type", "write", "options"),
    [
        ("application/json", "write_json", {}),
        ("application/x-ndjson", "write_ndjson", {}),
        ("text/csv; charset=utf-8", "write_csv", {}),
        ("text/tab-separated-values", "write_csv", {"separator": "\t"}),
        ("application/vnd.apache.parquet", "write_parquet", {}),
        ("application/vnd.apache.arrow.stream", "write_ipc_stream", {}),
        ("application/vnd.apache.arrow.file", "write_ipc", {}),
    ],
)
def test_every_format_gives_the_same_result_in_any_row_order(api, media_type, write, options, compress):
    frame, buffer = sample(), io.BytesIO()
    getattr(frame.with_columns(ignored=pl.lit("x")).sample(fraction=1, shuffle=True, seed=1), write)(
        buffer, **options
    )
    body = gzip.compress(buffer.getvalue()) if compress else buffer.getvalue()
    api.register()
    receipt = ok(api.response(body, headers={"Content-Type": media_type} | (GZIP if compress else {})), 201)
    assert (receipt["batch"], receipt["rows"], receipt["skipped"]) == (1, 200, 0)
    assert receipt["experiment"] == api.get()
    assert api.get()["results"][0]["estimate"] == approx(
        frame["value"][100:].mean() - frame["value"][:100].mean()
    )


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (HEADER + "a,control,1\nb,other,1\n", {}, 422, 'row 2, column "variant": "other" is not a variant'),
        ("unit,variant\na,control\n", {}, 422, '"value" is missing'),
        (HEADER + "a,control,1\nb,control,n/a\n", {}, 422, 'row 2, column "value"'),
        (HEADER + "a,control,NaN\n", {}, 422, 'row 1, column "value"'),
        (HEADER + "a,control,\n", {}, 422, "missing"),
        (HEADER + ",control,1\n", {}, 422, 'column "unit"'),
        (HEADER + "a,control,1e200\n", {}, 422, "outside the bounds"),
        (HEADER + "a,control,1\nb,contr", {}, 422, "row 2"),
        (HEADER, {}, 422, "no rows"),
        ("", {}, 422, "empty"),
        (
            '[{"unit": "a", "variant": "control", "value": 1}, {"un',
            {"Content-Type": "application/json"},
            422,
            "JSON",
        ),
        (gzip.compress(b"unit,variant,value\na,control,1\n", mtime=0)[:-6], GZIP, 422, "cut off"),
        (HEADER, {"Content-Encoding": "br"}, 415, "br"),
        (HEADER, {"Content-Type": "application/x-www-form-urlencoded"}, 415, "text/csv"),
    ],
)
def test_bad_rows_are_refused_with_the_cause_and_nothing_is_stored(api, body, headers, status, cause):
    before = api.register()
    refused(api.response(body, headers=headers, key="k"), status, cause)
    assert (api.get(), statuses(api)) == (before, [])
    assert api.send(HEADER + "a,control,1\n", key="k")["units"] == 1


@pytest.mark.parametrize(
    "settings",
    [{"max_body_bytes": 2000, "max_rows": 50, "max_decompressed_bytes": 4000, "max_summary_bytes": 500}],
)
def test_bodies_past_a_limit_are_refused(api):
    api.register(**NO_IDS)
    refused(api.response("variant,value\n" + "control,1\n" * 300), 413, "2,000 bytes")
    refused(api.response(iter([b"variant,value\n", b"control,1\n" * 300])), 413, "2,000 bytes")
    refused(api.response("variant,value\n" + "control,1\n" * 51), 413, "50")
    refused(api.response(gzip.compress(b"variant,value\ncontrol,1" + b" " * 10**5), headers=GZIP), 413)
    refused(api.response(summaries((1, 1)) * 10), 413, "500 bytes")
    refused(api.http.post("/experiments", json={"description": "x" * 2**20}), 413)
    assert statuses(api) == []


def test_values_outside_the_bounds_are_refused(api):
    api.register(metrics=[{"name": "value", "bounds": [0, 5]}])
    refused(api.response(HEADER + "a,control,5\nb,control,6\n"), 422, "row 2", "[0, 5]")
    refused(api.response(summaries((100, 6, 1))), 422, "[0, 5]")
    refused(api.response(summaries((100, 1, 50))), 422, "variance")


def test_data_without_ids_needs_a_stated_feed(api):
    api.register(feed=..., **NO_IDS)
    refused(api.response(summaries((10, 1))), 422, '"feed"')
    refused(api.response("variant,value\ncontrol,1\n"), 422, '"feed"')
    ok(api.http.patch("/experiments/test", json={"feed": "batches"}))
    assert api.send(summaries((10, 1)))["units"] == 10


def test_summaries_may_be_a_flat_table(api):
    api.register()
    table = "Variant;Metric;n;mean;variance\ncontrol;value;100;1,5;2\ntreatment;value;100;2,25;2\n"
    response = api.http.post(
        "/experiments/test/summaries", content=table, headers={"Content-Type": "text/csv"}
    )
    assert ok(response, 201)["experiment"]["results"][0]["estimate"] == 0.75


def test_a_retry_changes_nothing_even_after_finalize(api):
    api.register()
    body = sample().write_csv().encode()
    first = ok(api.response(gzip.compress(body, mtime=1), key='"k"', headers=GZIP), 201)
    assert ok(api.response(gzip.compress(body, mtime=2), key="k", headers=GZIP), 200) == first
    refused(api.response(sample(200), key="k"), 422, "Idempotency-Key", "batch 1")
    refused(api.response(body, key="k", headers=api.token("read")), 403)
    api.finalize()
    assert ok(api.response(body, key="k"), 200)["batch"] == 1
    refused(api.response(sample(200)), 409, "finalized")


def test_requests_at_once_store_each_batch_and_unit_once(api):
    api.register()
    with ThreadPoolExecutor(8) as pool:
        same_key = sorted(pool.map(lambda _: api.response(sample(), key="k").status_code, range(8)))
        same_units = sorted(pool.map(lambda _: api.response(sample(200)).status_code, range(8)))
        list(pool.map(lambda k: api.send(sample(200 * k)), range(2, 10)))
    assert (same_key, same_units) == ([200] * 7 + [201], [201] + [409] * 7)
    assert api.get()["units"] == 2000


def test_an_identical_body_without_ids_needs_a_key_of_its_own(api):
    api.register()
    data = summaries((100, 5), (100, 6))
    api.send(data, key=None)
    refused(api.response(data, key=None), 409, "identical to batch 1")
    assert api.send(data)["units"] == 400


@pytest.mark.parametrize("settings", [{}, {"unit_cache_bytes": 0}, {"unit_cache_bytes": 5000}])
def test_repeated_units_are_refused_or_skipped_whatever_the_cache_holds(api):
    api.register()
    for first in range(0, 1000, 200):
        api.send(sample(first))
    mixed = pl.concat([sample(0)[:3], sample(800)[-2:], sample(1000), sample(1000)[:1]])
    refused(api.response(mixed.unique()), 409, "5 units", '"u0"', "on_repeat=skip")
    receipt = ok(api.response(mixed, on_repeat="skip"), 201)
    assert (receipt["rows"], receipt["skipped"], receipt["experiment"]["units"]) == (200, 6, 1200)
    assert api.send(mixed, on_repeat="skip")["looks"] == 6
    refused(
        api.response(HEADER + "u1001,control,99\n", on_repeat="skip"),
        409,
        '"u1001"',
        "closed cohorts",
        "snapshots",
    )


def test_units_whose_hashes_collide_are_still_told_apart(api, monkeypatch):
    for module in preparation, repeats:
        monkeypatch.setattr(module, "hash_units", lambda units: np.zeros(len(units), np.uint64))
    api.register()
    api.send(sample())
    assert api.send(sample(200))["units"] == 400
    refused(api.response(sample(200)[:1]), 409, '"u200"')


def test_the_parts_of_an_upload_are_one_look(api):
    frame = sample(effect=1)
    (whole,) = api.analyse(frame, "whole", ledger=None)
    api.register(ledger=None)
    assert api.send(frame[:100], upload="day", more=True, part=1)["units"] == 0
    refused(api.response(frame[:1], upload="day", more=True), 409, "repeated")
    refused(api.response(frame[100:], upload="day", part=3), 409, "part 3", "holds 1")
    refused(api.http.post("/experiments/test/finalize"), 409, '"day"')
    assert statuses(api) == ["open"]
    view = api.send(frame[100:], upload="day", part=2)
    assert (view["looks"], view["health"], view["results"][0]["interval"]) == (
        1,
        [],
        approx(whole["interval"]),
    )
    refused(api.response(sample(200), upload="day"), 409, "complete")
    refused(api.response(sample(200), more=True), 422, "upload")


def test_a_discarded_upload_frees_its_units_and_keys(api):
    api.register()
    api.send(sample(), key="k", upload="day", more=True)
    ok(api.http.delete("/experiments/test/uploads/day"), 204)
    refused(api.http.delete("/experiments/test/uploads/day"), 404)
    assert api.send(sample(), key="k", upload="day")["units"] == 200


def test_voiding_gives_the_result_without_that_batch_and_leaves_a_flag(api):
    expected = api.analyse(sample(), "clean", ledger=None)
    api.register(ledger=None)
    api.send(sample(200, effect=5)[:100], upload="bad", more=True)
    assert api.send(sample(200, effect=5)[100:], upload="bad", key="k")["significant"]
    api.send(sample())
    path = "/experiments/test/batches/2/void"
    refused(api.http.post(path, json={"reason": "staging"}, headers=api.token("write")), 403)
    view = ok(api.http.post(path, json={"reason": "staging"}))
    assert ok(api.http.post(path, json={"reason": "again"})) == view
    assert (view["results"], statuses(api)) == (expected, ["voided", "voided", "counted"])
    assert [look["batch"] for look in api.get("/history")["items"]] == [3]
    override, flag = api.send(sample(200), key="k")["health"]
    assert (override["check"], flag["check"]) == ("override", "voided")
    assert "staging" in flag["detail"]
    refused(api.response(sample(200)), 409, "repeated")
    refused(api.http.post("/experiments/test/batches/9/void", json={"reason": "x"}), 404)
    api.finalize()
    refused(api.http.post("/experiments/test/batches/3/void", json={"reason": "x"}), 409, "finalized")


def test_phases_must_be_named_and_their_weights_respected(api):
    api.register(variants=["control", "treatment", "late"])
    ok(api.http.post("/experiments/test/phases", json={"weights": {"control": 1, "treatment": 1}}))
    refused(api.response(HEADER + "a,late,1\n"), 422, '"late" has no weight in phase 1')
    api.send(sample(), key="k")
    for weights in [1, 1], [0, 1, 1], {"other": 1}:
        refused(api.http.post("/experiments/test/phases", json={"weights": weights}), 422, "weights")
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1, 1]}))
    ok(api.response(sample(), key="k"), 200)
    refused(api.response(sample(200)), 422, "?phase=")
    refused(api.response(sample(200), phase=3), 422, "no phase 3")
    api.send(HEADER + "a,late,1\n", phase=2)
    assert [phase["units"] for phase in api.send(sample(200), phase=1)["phases"]] == [
        [200, 200, 0],
        [0, 0, 1],
    ]


def test_a_snapshot_replaces_totals_and_a_metric_left_out_keeps_its_look(api):
    api.register(feed="snapshots", metrics=[{"name": "value"}, GUARDRAIL])
    first = summaries((100, 0, 1), (100, 0, 1)) + summaries((100, 0, 1), (100, 2, 1), metric="errors")
    refused(api.response(first), 422, "as_of")
    _, errors = api.send(first, as_of="2026-03-02T12:00:00+02:00")["results"]
    refused(api.response(first, as_of="2026-03-02T09:59:59Z"), 409, "older")
    view = api.send(summaries((300, 0, 1), (300, 0.1, 1)), as_of="2026-03-03")
    assert (view["units"], view["results"][1]["interval"], api.gate()) == (600, errors["interval"], "fail")


def test_snapshots_of_rows_may_repeat_units_except_within_one(api):
    api.register(feed="snapshots")
    api.send(sample(), as_of="2026-03-01")
    api.send(sample()[:150], as_of="2026-03-02", upload="two", more=True)
    refused(api.response(sample()[149:], as_of="2026-03-02", upload="two"), 409, '"u149"')
    refused(api.response(sample()[150:], as_of="2026-03-03", upload="two"), 409, "as_of")
    assert api.send(sample()[150:], as_of="2026-03-02", upload="two")["units"] == 200


def test_a_batch_feed_refuses_a_snapshot_and_a_misspelt_parameter(api):
    api.register()
    refused(api.response(sample(), as_of="2026-03-01"), 422, "snapshots")
    refused(api.response(sample(), uplod="x"), 422, "uplod")


def test_a_watermark_moves_only_from_where_it_stands(api):
    api.register()
    data = summaries((100, 5), (100, 6))
    api.send(data, until="2026-03-01", key=None)
    refused(api.response(data, until="2026-03-02"), 409, "watermark")
    view = api.send(data, after="2026-03-01", until="2026-03-02", key=None)
    assert view["phases"][0]["watermark"] == "2026-03-02T00:00:00Z"
    view = ok(api.http.post("/experiments/test/batches/2/void", json={"reason": "late events"}))
    assert view["phases"][0]["watermark"] == "2026-03-01T00:00:00Z"


def test_a_cluster_cannot_enter_two_variants_through_the_parts_of_an_upload(api):
    api.register(columns={"cluster": "store"})
    header = "unit,variant,value,store\n"
    ok(api.response(header + "a,control,1,x\n", upload="day", more=True), 201)
    refused(api.response(header + "b,treatment,1,x\n", upload="day"), 409, 'cluster "x" is in two variants')
    assert ok(api.response(header + "b,treatment,1,y\n", upload="day"), 201)["experiment"]["units"] == 2
