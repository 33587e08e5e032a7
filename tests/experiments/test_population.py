"""Who counts among posted rows and summaries."""

import io
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from alphaledger.experiments.store import rows as store_rows
from alphaledger.experiments.write import rebuild
from alphaledger.server.verification import verify
from testkit.api import ok, refused, rows, summaries

CRAWLERS = {"exclude": {"is_bot": True}}


def visitors(first_unit=0, crawlers=700):
    """A thousand people in each arm, and crawlers in the control."""
    draw = np.random.default_rng(first_unit)
    frame = rows(first_unit, value=[draw.normal(size=1000 + crawlers), draw.normal(size=1000)])
    return frame.with_columns(is_bot=pl.int_range(pl.len()) < crawlers)


def counts(view):
    return {name: count for name, count in view["population"].items() if count and isinstance(count, int)}


def blocks(view):
    return [flag["check"] for flag in view["health"] if flag["blocks"]]


def patch(api, **fields):
    return api.http.patch("/experiments/test", json=fields | {"reason": "Crawlers"})


@pytest.fixture(autouse=True)
def _everything_replays(api):
    yield
    assert verify(api.service).differences == []


def test_excluded_rows_give_the_results_of_a_file_without_them(api):
    api.register(**CRAWLERS, ledger=None)
    view = api.send(visitors())
    assert view["results"] == api.analyse(visitors().filter(~pl.col("is_bot")), "clean", ledger=None)
    assert counts(view) == {"received": 2700, "excluded": 700, "counted": 2000, "analysed": 2000}


def test_a_typed_column_is_filtered_like_its_text(api):
    api.register(**CRAWLERS)
    visitors().write_parquet(file := io.BytesIO())
    view = api.send(file.getvalue(), headers={"Content-Type": "application/vnd.apache.parquet"})
    assert counts(view)["excluded"] == 700


def test_the_steps_add_up_over_batches_with_copies_gaps_and_mixed_units(api):
    api.register(**CRAWLERS, metrics=[{"name": "value", "missing": "skip"}])
    api.send(visitors(crawlers=5), left_out=3)
    api.send(visitors(5000, crawlers=4).head(4))
    gaps = visitors(9000, crawlers=0).with_columns(
        value=pl.when(pl.int_range(pl.len()) % 100 > 0).then("value")
    )
    view = api.send(pl.concat([visitors(crawlers=5).tail(10), gaps]), on_repeat="skip")
    assert [(step["count"], step["subtracted"]) for step in view["population"]["steps"]] == [
        (2005 + 3 + 4 + 2010, False),
        (10, True),
        (9, True),
        (3, True),
        (4000, False),
        (20, True),
        (3980, False),
    ]


def test_a_snapshot_replaces_the_counts(api):
    api.register(**CRAWLERS, feed="snapshots")
    api.send(visitors(), as_of="2026-03-02")
    assert counts(api.send(visitors(crawlers=800), as_of="2026-03-03"))["excluded"] == 800


def test_a_filter_on_a_kept_column_applies_to_stored_rows_and_can_be_lifted(api):
    api.register(segments=["is_bot"])
    assert blocks(api.send(visitors())) == ["sample_ratio_mismatch"]
    view = ok(patch(api, **CRAWLERS))
    assert (blocks(view), view["units"], counts(view)["excluded"]) == ([], 2000, 700)
    assert verify(api.service).differences == []
    assert ok(patch(api, exclude=None))["units"] == 2700


def test_a_filter_on_a_column_that_was_not_kept_is_refused_and_changes_no_batch(api):
    api.register()
    api.send(visitors())
    refused(patch(api, **CRAWLERS), 409, '"is_bot", which was not kept')
    assert api.get()["units"] == 2700


def test_a_long_replay_stores_its_tallies_with_the_change(api, monkeypatch):
    monkeypatch.setattr(rebuild, "SHORT_ROWS", 10)
    api.register(segments=["is_bot"])
    api.send(visitors())
    assert ok(patch(api, **CRAWLERS))["units"] == 2000


def test_rows_need_the_designs_column_and_summaries_cannot_be_filtered(api):
    api.register("other", **CRAWLERS)
    refused(api.response(visitors().drop("is_bot"), "other"), 422, '"is_bot" is missing')
    refused(api.response(summaries((100, 5), (100, 6)), "other"), 422, "summaries can't be filtered")
    api.register()
    assert counts(api.send(summaries((100, 5), (100, 6))))["received"] == 200
    refused(patch(api, **CRAWLERS), 409, "summaries can't be filtered")


@pytest.mark.parametrize(
    "exclude", [{"value": {"gt": 100}}, {"any_of": [{"a": "b"}, {"Variant": "control"}]}]
)
def test_no_design_excludes_by_the_variant_or_an_outcome(api, exclude):
    design = {"id": "test", "variants": ["a", "b"], "metrics": [{"name": "value"}], "exclude": exclude}
    refused(api.http.post("/experiments", json=design), 422, "is the variant or an outcome")


def test_the_companys_filter_never_excludes_by_an_outcome(api):
    ok(api.http.put("/exclusions", json={"where": {"value": {"gt": 0}}}))
    api.register()
    assert api.send(visitors(crawlers=0))["units"] == 2000


def test_the_companys_exclusions_are_an_override_and_leave_decisions_alone(api):
    for first, id in enumerate(["test", "ended"]):
        api.register(id)
        api.send(visitors(first, crawlers=0), id)
    decided = api.finalize("ended")
    change = {"where": {"is_bot": True}, "units": ["u5", "u1500"], "reason": "Staff and crawlers"}
    for _ in range(2):
        ok(api.http.put("/exclusions", json=change))
    view = api.get()
    assert (view["units"], [each["reason"] for each in view["overrides"]]) == (1998, ["Staff and crawlers"])
    assert counts(api.send(visitors(5000)))["excluded"] == 702
    assert api.send(visitors(9000, crawlers=0).drop("is_bot"))["units"] == 5998
    assert api.get(id="ended") == decided
    assert api.get("/eligibility", "ended")["exclusions"]["units"] == []


def test_a_draft_takes_the_exclusions_of_the_day_it_starts(api):
    api.register(draft=True)
    ok(api.http.put("/exclusions", json={"units": ["u1"]}))
    ok(api.http.post("/experiments/test/start"))
    assert counts(api.send(visitors(crawlers=0)))["excluded"] == 1


@pytest.mark.parametrize(("closed", "expected"), [("2026-03-04", []), ("2026-03-03", ["stale_source"])])
def test_dated_totals_without_events_are_no_fault_on_a_closed_day(api, closed, expected):
    ok(api.http.put("/closed-days", json={"days": [closed], "time_zone": "Asia/Tokyo"}))
    api.register(metrics=[{"name": "value", "type": "proportion"}], starts="2026-03-01", duration="14d")
    midnight = datetime(2026, 3, 2, 15, tzinfo=UTC)
    for day, buyers in enumerate([200, 210, 0]):
        as_of = (midnight + timedelta(days=day)).isoformat()
        view = api.send(summaries((1000, buyers), (1000, buyers)), as_of=as_of)
    assert blocks(view) == expected


def test_a_new_exclusion_also_holds_for_the_parts_of_an_open_upload(api):
    api.register(segments=["is_bot"])
    api.send(visitors(), upload="day", more=True)
    ok(patch(api, **CRAWLERS))
    ok(api.http.put("/exclusions", json={"units": ["u1500"]}))
    view = api.send(visitors(5000), upload="day")
    assert (view["units"], counts(view)["excluded"]) == (3999, 1401)


@pytest.mark.storage
def test_a_busy_experiment_does_not_keep_the_others_on_the_old_exclusions(api, monkeypatch):
    for id in "busy", "test":
        api.analyse(visitors(crawlers=0), id, ledger=None)
    change, database = {"units": ["u5"]}, api.service.database
    with monkeypatch.context() as brief, ThreadPoolExecutor() as pool, database.transaction():
        brief.setattr(database, "lock_seconds", 0.2)
        store_rows.lock(database, "busy")
        refused(pool.submit(api.http.put, "/exclusions", json=change).result(), 503, '"busy"')
    assert (api.get(id="busy")["units"], api.get()["units"]) == (2000, 1999)
    ok(api.http.put("/exclusions", json=change))
    assert api.get(id="busy")["units"] == 1999


@pytest.mark.parametrize(
    ("path", "first", "second"),
    [
        ("/exclusions", {"units": ["a"]}, {"units": ["b"]}),
        ("/closed-days", {"weekdays": ["sunday"]}, {"weekdays": ["monday"]}),
    ],
)
def test_an_edit_of_the_companys_rules_does_not_undo_one_that_it_has_not_seen(api, path, first, second):
    def current():
        return {"If-Match": api.http.get(path).headers["etag"]}

    seen = current()
    for _ in "the edit", "its retry":
        ok(api.http.put(path, json=first, headers=seen))
    refused(api.http.put(path, json=second, headers=seen), 412, "have changed since you read them")
    ok(api.http.put(path, json=second, headers=current()))
