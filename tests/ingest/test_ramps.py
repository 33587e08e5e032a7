"""After a change of the split, dated data finds its own phases, and no unit counts twice."""

import json

import numpy as np
import polars as pl
import pytest
from pytest import approx

from alphaledger import Client
from alphaledger.server.verification import verify
from testkit.api import NO_IDS, Api, ok, refused, rows, summaries

RAMP = "2024-03-04T00:00Z"


def day(number):
    return f"2024-03-{number:02}T00:00Z"


def users(first, control, treatment, mean, seen="2024-03-02T10:00"):
    random = np.random.default_rng(first)
    frame = rows(first, value=[random.normal(mean, 1, size) for size in (control, treatment)])
    return frame.with_columns(seen=pl.lit(seen))


# The base rate moves with the ramp, so pooling the two splits would show a large false effect.
EARLY, LATE = users(0, 1800, 200, 0), users(5000, 1000, 1000, 3, "2024-03-05T10:00")
ALL = pl.concat([LATE, EARLY])


def ramped(api, feed, id="test", at=RAMP, **fields):
    api.register(id, feed=feed, weights=[90, 10], starts=day(1), duration="28d", **fields)
    ok(api.http.post(f"/experiments/{id}/phases", json={"weights": [50, 50], "starts": at}), 201)


def units(view):
    return [phase["units"] for phase in view["phases"]]


def stratified(*frames):
    """The difference within each frame, weighted by its information."""
    arms = [[f.filter(variant=name)["value"] for name in ("control", "treatment")] for f in frames]
    weights = [len(c) * len(t) / (len(c) + len(t)) for c, t in arms]
    return np.average([t.mean() - c.mean() for c, t in arms], weights=weights)


@pytest.mark.storage
@pytest.mark.parametrize("params", [{}, {"phase": 2}])
def test_a_snapshot_after_a_ramp_restates_the_earlier_users_in_their_own_phase(api, params):
    ramped(api, "snapshots")
    assert units(api.send(EARLY, as_of=RAMP)) == [[1800, 200], [0, 0]]
    changed = EARLY.with_columns(pl.col("value") * 2)
    for number in 6, 7:
        view = api.send(pl.concat([LATE, changed]), as_of=day(number), **params)
        assert (units(view), view["health"]) == ([[1800, 200], [1000, 1000]], [])
        assert view["results"][0]["estimate"] == approx(stratified(changed, LATE))
    # A new metric on the same column makes the stored rows be reduced again.
    view = ok(api.http.patch("/experiments/test", json={"metrics": {"again": {"column": "value"}}}))
    assert [each["estimate"] for each in view["results"]] == approx([stratified(changed, LATE)] * 2)
    assert verify(api.service).differences == []
    ok(api.http.post("/experiments/test/batches/3/void", json={"reason": "A wrong export"}))
    assert units(api.send(ALL, as_of=day(8), **params)) == [[1800, 200], [1000, 1000]]


def test_the_parts_of_a_snapshot_may_each_hold_one_phase(api):
    ramped(api, "snapshots")
    api.send(EARLY, as_of=RAMP)
    api.send(EARLY[:900], as_of=day(6), upload="u", more=True)
    api.send(LATE, as_of=day(6), upload="u", more=True)
    assert units(api.send(EARLY[900:], as_of=day(6), upload="u")) == [[1800, 200], [1000, 1000]]


def test_a_snapshot_may_not_replace_a_phase_with_a_few_of_its_users_or_move_one(api):
    ramped(api, "snapshots")
    api.send(EARLY, as_of=RAMP)
    refused(api.response(pl.concat([LATE, EARLY[:50]]), as_of=day(6)), 409, "only 50 of the 2,000 units")
    moved = ALL.with_columns(variant=pl.when(unit="u3").then(pl.lit("treatment")).otherwise("variant"))
    refused(api.response(moved, as_of=day(6)), 409, '"u3" is in two variants')
    assert units(api.send(LATE, as_of=day(6))) == [[1800, 200], [1000, 1000]]


def test_a_snapshot_keeps_the_users_of_a_dropped_treatment(api):
    names = ["control", "treatment", "other"]
    api.register(feed="snapshots", variants=names, starts=day(1))
    first = rows(0, names, value=[range(50)] * 3)
    api.send(first, as_of=RAMP)
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1, 0], "starts": RAMP}))
    later = pl.concat([first, rows(500, value=[range(20)] * 2)])
    wrong = pl.concat([later, rows(900, ["other"], value=[[1]])])
    refused(api.response(wrong, as_of=day(6)), 422, "row 191", '"other" has no weight in phase 2')
    assert units(api.send(later, as_of=day(6))) == [[50, 50, 50], [20, 20, 0]]


def test_batches_and_summaries_go_by_their_dates_in_any_order(api):
    ramped(api, "batches")
    api.send(LATE, as_of=day(6), phase=2)
    assert units(api.send(EARLY, as_of=day(3))) == [[1800, 200], [1000, 1000]]
    ramped(api, "batches", "totals", **NO_IDS)
    api.send(summaries((900, 0, 1), (100, 0, 1)), "totals", as_of=day(3))
    api.send(summaries((90, 0, 1), (10, 0, 1)), "totals", as_of="2024-03-03T23:59Z")
    view = api.send(summaries((500, 3, 1), (500, 3, 1)), "totals", as_of=day(6))
    assert units(view) == [[990, 110], [500, 500]]


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_a_file_that_mixes_two_splits_is_divided_by_its_times_or_else_refused(api, feed):
    ramped(api, feed)
    response = api.response(ALL, as_of=day(6))
    refused(response, 422, "the split changed at 2024-03-04 00:00 UTC", "?time=")
    assert response.json()["code"] == "phase_unknown"
    view = api.send(ALL, as_of=day(6), time="seen")
    assert units(view) == [[1800, 200], [1000, 1000]]
    assert view["results"][0]["estimate"] == approx(stratified(EARLY, LATE))


def test_times_put_right_a_snapshot_that_came_before_its_ramp_was_recorded(api):
    api.register(feed="snapshots", weights=[90, 10], starts=day(1))
    assert api.send(ALL, as_of=day(6))["health"][0]["check"] == "sample_ratio_mismatch"
    ok(api.http.post("/experiments/test/phases", json={"weights": [50, 50], "starts": RAMP}))
    for number, params in (7, {"time": "seen"}), (8, {}):
        view = api.send(ALL, as_of=day(number), **params)
        assert (units(view), view["health"]) == ([[1800, 200], [1000, 1000]], [])


def test_the_client_sends_a_files_times_and_its_name(server, tmp_path):
    ramped(Api(server.http), "snapshots", "ramp-by-client", ledger=None)
    ALL.write_csv(tmp_path / "march.csv")
    with Client(server.url, server.token) as client:
        view = client.ingest("ramp-by-client", tmp_path / "march.csv", as_of=day(6), time="seen").experiment
        assert [phase.units for phase in view.phases] == [[1800, 200], [1000, 1000]]
        assert [batch.name for batch in client.batches("ramp-by-client")] == ["march"]


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_counts_that_fit_one_split_do_not_place_a_file_that_spans_a_change(api, feed):
    """With a drifting base rate, a few units of the other split multiply the false wins."""
    ramped(api, feed)
    api.send(EARLY[40:1990], as_of=day(3))
    spanning = pl.concat([EARLY if feed == "snapshots" else EARLY[:40].vstack(EARLY[1990:]), LATE])
    refused(api.response(spanning, as_of=day(6)), 422, "both before and after")


def test_a_bare_date_does_not_place_the_day_of_a_change(api):
    ramped(api, "batches", at="2024-03-04T05:00Z")
    early, late = EARLY.with_columns(seen=pl.lit("2024-03-03")), LATE.with_columns(seen=pl.lit("2024-03-04"))
    refused(api.response(early.vstack(late), as_of=day(6), time="seen"), 422, "dated 2024-03-04")
    view = api.send(early.vstack(late), as_of=day(6), time="seen", phase=2)
    assert units(view) == [[1800, 200], [1000, 1000]]
    ramped(api, "batches", "at-midnight")
    assert units(api.send(early.vstack(late), "at-midnight", as_of=day(6), time="seen")) == units(view)


def test_the_time_of_a_last_visit_does_not_move_users_to_a_later_phase(api):
    ramped(api, "snapshots")
    api.send(EARLY, as_of=RAMP)
    returned = pl.concat([LATE, EARLY[:900], EARLY[900:].with_columns(seen=pl.lit(day(6)))])
    refused(api.response(returned, as_of=day(7), time="seen"), 422, "1,100 units", "first time")
    all_later = ALL.with_columns(seen=pl.lit("2024-03-04T10:00"))
    refused(api.response(all_later, as_of=day(7), time="seen"), 409, "count again")


@pytest.mark.parametrize(("weights", "first"), [([90, 10], (90, 10)), ([50, 50], (300, 300))])
def test_totals_that_name_a_later_phase_may_not_hold_the_earlier_units(api, weights, first):
    api.register(feed="snapshots", weights=weights, starts=day(1), **NO_IDS)
    ok(api.http.post("/experiments/test/phases", json={"weights": [50, 50], "starts": RAMP}), 201)
    api.send(summaries(*((n, 0, 1) for n in first)), as_of=RAMP)
    so_far = summaries(*((n + 700, 0, 1) for n in first))
    refused(api.response(so_far, as_of=day(6), phase=2), 409, "count twice")
    for number, size in (5, 50), (6, 700):
        view = api.send(summaries((size, 0, 1), (size, 0, 1)), as_of=day(number), phase=2)
    assert units(view) == [list(first), [700, 700]]


def test_a_snapshot_of_clusters_that_names_a_later_phase_may_not_hold_the_earlier_units(api):
    ramped(api, "snapshots", columns={"cluster": "store"})
    store = (pl.col("unit").str.slice(1).cast(int) // 20).cast(str)
    early, late = (each.with_columns(store=store) for each in (EARLY, users(6000, 2000, 2000, 3)))
    api.send(early, as_of=RAMP)
    refused(api.response(early.vstack(late), as_of=day(6), phase=2), 409, "count twice")
    expected = units(api.send(late, as_of=day(6), phase=2))
    assert units(api.send(early.vstack(late), as_of=day(7))) == expected


def test_users_do_not_count_twice_once_the_rows_that_placed_them_are_gone(api):
    ramped(api, "snapshots")
    api.send(ALL, as_of=day(6), time="seen")
    api.send(ALL, as_of=day(7))
    ok(api.http.post("/experiments/test/batches/2/void", json={"reason": "A wrong export"}))
    refused(api.response(ALL, as_of=day(8), phase=2), 409, "count twice")
    assert units(api.send(ALL, as_of=day(8), time="seen")) == [[1800, 200], [1000, 1000]]


def test_totals_of_everything_so_far_are_refused_after_a_ramp(api):
    ramped(api, "snapshots")
    api.send(summaries((900, 0, 1), (100, 0, 1)), as_of=RAMP)
    refused(api.response(summaries((1400, 1, 1), (600, 2, 1)), as_of=day(6)), 422, "without unit ids")


@pytest.mark.parametrize(("design", "phase"), [({"starts": day(1)}, {}), ({}, {"starts": "now"})])
def test_a_change_before_the_first_file_keeps_the_earlier_split(api, design, phase):
    api.register(weights=[90, 10], **design)
    now = api.register("clock")["created_at"]
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1]} | dict.fromkeys(phase, now)))
    assert [each["weights"] for each in api.get()["phases"]] == [[90, 10], [1, 1]]


def test_a_later_file_may_have_other_column_names_and_keeps_its_own(api):
    api.register()
    api.send(EARLY[1700:1900], name="week 1.csv")
    renamed, headers = (
        LATE.rename({"unit": "User ID", "value": "spend"}),
        {"unit": "User ID", "value": "spend"},
    )
    refused(api.response(renamed, columns='{"unit": "spend", "value": "spend"}'), 422, "twice")
    refused(api.response(renamed, columns='{"unit": "value"}'), 422, "two purposes")
    refused(api.response(renamed, columns='{"user": "User ID"}'), 422, 'not "user"')
    refused(api.response(renamed, columns="unit"), 422, "as JSON")
    assert api.send(renamed, columns=json.dumps(headers))["units"] == 2200
    refused(api.response(LATE), 409, "repeated")
    assert [each["name"] for each in api.get("/batches")["items"]] == ["week 1.csv", None]
