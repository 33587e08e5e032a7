"""Plans by date, and the minimum duration. One look meets a new ledger's first level at z = 2.82."""

import pytest

from testkit.api import design, ok, refused, rows, summaries
from testkit.dated import DAILY, Diary, day

FEEDS = pytest.mark.parametrize("feed", ["batches", "snapshots"])
LATENCY = {"name": "latency", "role": "guardrail", "better": "lower", "margin": {"absolute": 0.05}}
EVEN = summaries((1000, 0, 1), (1000, 0, 1))


def test_a_plan_that_makes_no_sense_is_refused_with_its_cause(api):
    for fields, words in (
        ({"duration": "0d"}, "longer than 0"),
        ({"duration": 0}, "longer than 0"),
        ({"duration": 14}, "14d"),
        ({"duration": "-3d"}, "14d"),
        ({"duration": "9999w"}, "3650d"),
        ({"duration": "14d", "max_units": 1000}, "not both"),
        ({"duration": "14d", "planned_units": 1000}, "not both"),
        ({"duration": "3d", "min_duration": "7d"}, "longer than the duration"),
        ({"duration": "14d", "futility": 2}, "futility"),
    ):
        refused(api.http.post("/experiments", json=design(**fields)), 422, words)
    assert api.ledger()["spent"] == 0


@pytest.mark.parametrize("starts", ["9999-12-31T00:00:00Z", "0001-01-01T00:00:00Z"])
def test_a_start_at_the_edge_of_the_calendar_is_no_server_error(api, starts):
    assert api.http.post("/experiments", json=design(duration="14d", starts=starts)).status_code < 500


@FEEDS
def test_a_post_without_a_fitting_time_is_refused(api, feed):
    Diary(api, feed=feed)
    refused(api.response(EVEN), 422, "as_of")
    refused(api.response(rows(value=[[1, 2], [3, 4]])), 422, "as_of")
    refused(api.response(EVEN, as_of=day(-1)), 422, '"starts"')
    refused(api.response(EVEN, as_of="2072-01-01T00:00:00Z"), 422, "future")
    assert api.get()["units"] == 0


def test_only_a_duration_over_a_week_has_a_min_duration_by_default(api):
    cases = [({"duration": "8d"}, "7d"), ({"duration": "1w"}, None), ({"max_units": 9}, None)]
    for number, (fields, least) in enumerate([*cases, ({"duration": "2w", "min_duration": None}, None)]):
        assert api.register(f"e{number}", **fields)["min_duration"] == least


def test_the_default_min_duration_follows_a_corrected_duration(api):
    api.register(duration="5d")
    assert ok(api.http.patch("/experiments/test", json={"duration": "14d"}))["min_duration"] == "7d"
    assert ok(api.http.patch("/experiments/test", json={"duration": "3d"}))["min_duration"] is None


def test_the_same_dated_design_again_draws_nothing(api):
    first = api.register(duration="2w")
    again = ok(api.http.post("/experiments", json=design(duration="14d")), 200)
    assert (again["starts"], again["alpha"]) == (first["starts"], first["alpha"])


@FEEDS
def test_a_first_days_novelty_never_ships(api, feed):
    diary = Diary(api, feed=feed)
    assert diary.post(1, value=12)["advice"] == "continue"
    assert (diary.gate, diary.view["significant"]) == ("wait", False)
    assert "minimum duration" in " ".join(api.get("/gate")["reasons"])
    diary.post(7, value=1)
    assert diary.gate == "wait"
    assert api.finalize()["decision"] == "inconclusive"


@FEEDS
def test_finalizing_inside_the_min_duration_gives_no_win(api, feed):
    Diary(api, feed=feed).post(6.9, value=12)
    assert api.finalize()["decision"] == "inconclusive"


@FEEDS
def test_a_lasting_effect_ships_when_the_min_duration_ends(api, feed):
    diary = Diary(api, feed=feed)
    diary.post(6, value=12)
    assert (diary.post(7, value=13)["advice"], diary.gate) == ("ship", "pass")


@FEEDS
def test_the_min_duration_does_not_delay_harm(api, feed):
    diary = Diary(api, feed=feed)
    assert (diary.post(1, value=-5)["advice"], diary.gate) == ("stop", "fail")


@FEEDS
@pytest.mark.parametrize(("z", "verdict"), [(3.0, "pass"), (2.8, "inconclusive")])
def test_the_first_post_at_or_past_the_end_is_the_last_look(api, feed, z, verdict):
    diary = Diary(api, feed=feed)
    diary.post(14, value=3.0)
    assert diary.gate == "wait"
    diary.post(31, value=z)
    assert diary.gate == verdict
    diary.post(32, value=4)
    assert diary.gate == verdict


@FEEDS
def test_harm_is_still_watched_after_the_end(api, feed):
    diary = Diary(api, feed=feed)
    diary.post(28, value=0)
    diary.post(29, value=-6)
    assert diary.gate == "fail"


@FEEDS
def test_metrics_posted_apart_each_get_their_last_look(api, feed):
    diary = Diary(api, feed=feed, metrics=[{"name": "value"}, LATENCY])
    diary.post(27, value=2, latency=0)
    diary.post(28, value=3.5)
    assert diary.gate == "wait"
    diary.post(28, latency=0)
    assert diary.gate == "pass"


@pytest.mark.parametrize(("first", "second", "verdict"), [(3.5, 1, "inconclusive"), (1, 3.5, "pass")])
def test_a_corrected_last_snapshot_takes_its_place(api, first, second, verdict):
    diary = Diary(api, feed="snapshots")
    for on, z in (14, 2), (28, first), (28, second):
        diary.post(on, value=z)
    assert diary.gate == verdict


@pytest.mark.parametrize("earlier", [[], [(7, 1), (21, 2)]])
@pytest.mark.parametrize(("part", "z", "verdict"), [(4, 1, "inconclusive"), (1, 3.5, "pass")])
def test_a_last_batch_in_two_files_gives_the_same_as_in_one(api, earlier, part, z, verdict):
    whole, parts = (Diary(api, id, feed="batches", ledger=None) for id in ("whole", "parts"))
    for diary in whole, parts:
        for on, so_far in earlier:
            diary.post(on, value=so_far)
    parts.post(28, units=25 * DAILY, value=part)
    for diary in whole, parts:
        diary.post(28, value=z)
    assert parts.view["significant"] == (verdict == "pass")
    assert parts.view["p_value"] == pytest.approx(whole.view["p_value"], rel=0.02)


def test_max_units_ends_a_snapshot_feed_with_most_of_its_level(api):
    diary = Diary(api, feed="snapshots", duration=..., max_units=20 * DAILY)
    diary.post(9, value=2.95)
    assert diary.gate == "wait"
    diary.post(10, value=2.95)
    assert (diary.gate, diary.view["method"]) == ("pass", "last_look")
    # The normal table gives 0.001589 beyond 2.95, and the last look has 0.8 of the level.
    assert diary.view["p_value"] == pytest.approx(0.001589 / 0.8, rel=1e-3)


@FEEDS
def test_a_split_that_is_broken_at_the_end_does_not_use_up_the_last_look(api, feed):
    Diary(api, feed=feed)
    api.send(summaries((10_000, 0, 1), (7000, 0.1, 1)), as_of=day(28))
    assert api.gate() == "wait"
    mended = [(10_000, 0, 1), (10_000, 0.1, 1)] if feed == "snapshots" else [(100, 0, 1), (3100, 0.1, 1)]
    api.send(summaries(*mended), as_of=day(29))
    assert api.gate() == "pass"
