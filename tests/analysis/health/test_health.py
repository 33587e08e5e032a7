"""Data that can't bear a pass, as teams really send it."""

import numpy as np
import pytest

from testkit.api import GUARDRAIL, NO_IDS, ok, refused, rows, summaries

RATE = {"name": "value", "type": "proportion"}
ERRORS = GUARDRAIL | {"type": "proportion"}
MARGINS = [None, {"absolute": 0.05}]


def day(number):
    return f"2026-03-{number:02}T00:00:00Z"


def win(n=10_000):
    return summaries((n, n // 10), (n, n // 5))


def calm(n, metric="errors", **fields):
    return [row | fields for row in summaries((n, n // 25), (n, n // 25), metric=metric)]


def flags(view):
    return [(flag["check"], flag["metric"], flag["blocks"]) for flag in view["health"]]


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_a_balanced_secondary_does_not_hide_a_mismatch(api, feed):
    api.register(feed=feed, metrics=[RATE, RATE | {"name": "other"}])
    when = [{"as_of": day(number)} if feed == "snapshots" else {} for number in (1, 2)]
    api.send(summaries((10_000, 1000), (7000, 1000)) + calm(10_000, "other"), **when[0])
    view = api.send(calm(10_001, "other"), **when[1])
    assert ("sample_ratio_mismatch", "value", True) in flags(view)
    assert (api.gate(), view["significant"], api.finalize()["decision"]) == ("wait", False, "invalid")


def test_a_mismatch_in_a_lagging_secondary_stops_only_its_own_looks(api):
    api.register(metrics=[RATE, RATE | {"name": "other"}])
    view = api.send(win() + summaries((5000, 500), (3000, 900), metric="other"))
    assert (flags(view), api.gate()) == ([("sample_ratio_mismatch", "other", False)], "pass")
    assert view["results"][1]["verdict"] == "undecided"


def test_a_dropped_arms_mismatch_leaves_the_healthy_pair_its_verdict(api):
    variants = "control", "treatment", "broken"
    api.register(variants=variants, metrics=[RATE])
    api.send(summaries((5000, 500), (5000, 600), (3000, 900), variants=variants))
    assert api.gate(variant="treatment") == "wait"
    ok(api.http.post("/experiments/test/phases", json={"weights": [1, 1, 0]}))
    view = api.send(summaries((50_000, 5000), (50_000, 6000)), phase=2)
    assert [flag["variant"] for flag in view["health"]] == ["broken"]
    assert (api.gate(variant="treatment"), api.gate(variant="broken")) == ("pass", "wait")
    assert api.finalize()["decision"] == "win"


@pytest.mark.parametrize("margin", MARGINS)
@pytest.mark.parametrize("posts", [1, 9])
@pytest.mark.parametrize("window", [None, "1h", "14d"])
def test_a_guardrail_that_stopped_coming_blocks_until_it_catches_up(api, margin, posts, window):
    api.register(metrics=[RATE, ERRORS | {"margin": margin, "window": window}])
    api.send(win(2000) + calm(2000))
    for _ in range(posts):
        view = api.send(win(198_000 // posts))
    assert (flags(view), api.gate()) == ([("coverage", "errors", True)], "wait")
    assert "4,000 of 400,000" in api.get("/gate")["reasons"][0]
    assert (flags(api.send(calm(198_000))), api.gate()) == ([], "pass")


def test_proven_harm_fails_a_gate_that_is_blocked(api):
    api.register(metrics=[RATE, ERRORS])
    api.send(calm(2000, "value") + calm(2000))
    view = api.send(summaries((50_000, 5000), (50_000, 4000)))
    assert (flags(view), api.gate()) == ([("coverage", "errors", True)], "fail")


def test_metrics_posted_apart_wait_for_each_other_without_a_flag(api):
    api.register(metrics=[RATE, ERRORS])
    for size in 2000, 5000, 4000:
        assert (flags(api.send(win(size))), api.gate()) == ([], "wait")
        assert (flags(api.send(calm(size))), api.gate()) == ([], "pass")


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_a_guardrail_may_lag_by_its_window_and_no_more(api, feed):
    api.register(feed=feed, metrics=[RATE, ERRORS | {"window": "7d"}])
    verdicts = []
    for today in range(1, 14):
        sizes = (today, today - 7) if feed == "snapshots" else (1, 1)
        guardrail = calm(1000 * sizes[1]) if 7 < today <= 10 else []
        view = api.send(win(1000 * sizes[0]) + guardrail, as_of=day(today))
        verdicts.append(api.gate())
    assert verdicts == ["wait"] * 7 + ["pass"] * 3 + ["wait"] * 3
    assert flags(view) == [("coverage", "errors", True)]
    assert [result["covers"][:10] for result in view["results"]] == ["2026-03-13", "2026-03-03"]


def test_a_window_may_be_stated_late_but_never_changed(api):
    api.register(metrics=[RATE, ERRORS])
    for today in range(1, 8):
        api.send(
            win(1000) + (calm(1000) if today > 3 else []),
            until=day(today),
            **({"after": day(today - 1)} if today > 1 else {}),
        )
    assert api.gate() == "wait"
    late = {"metrics": [{"name": "errors", "window": "3d"}], "reason": "Errors take three days to be counted"}
    ok(api.http.patch("/experiments/test", json=late))
    assert api.gate() == "pass"
    refused(api.http.patch("/experiments/test", json={"metrics": [{"name": "errors", "window": "9d"}]}), 409)


def test_a_guardrails_old_snapshot_of_the_same_units_is_not_current(api):
    api.register(feed="snapshots", metrics=[RATE, ERRORS])
    api.send(win() + calm(10_000), as_of=day(1))
    assert flags(api.send(win(), as_of=day(9))) == [("coverage", "errors", True)]


def test_a_slow_secondary_holds_nothing_back(api):
    api.register(metrics=[RATE | {"window": "1h"}, RATE | {"name": "retained", "window": "28d"}])
    for today in 1, 2, 3:
        view = api.send(win(), as_of=day(today))
    assert (flags(view), api.gate()) == ([], "pass")


def test_a_snapshot_of_open_windows_shows_harm_and_clears_nothing(api):
    refunds = ERRORS | {"window": "14d", "margin": {"absolute": 0.01}}
    api.register(feed="snapshots", metrics=[RATE, refunds])
    verdicts = []
    for today in range(1, 9):
        n, come = 10_000 * today, sum(min(age, 13) for age in range(today)) / 13 * 10_000
        so_far = summaries((n, round(0.04 * come)), (n, round(0.07 * come)), metric="errors")
        view = api.send(win(n) + so_far, as_of=day(today))
        verdicts.append(api.gate())
    assert verdicts[:2] == ["wait"] * 2
    assert verdicts[5:] == ["fail"] * 3
    assert "pass" not in verdicts
    assert (view["results"][1]["units"], view["results"][1]["open"]["units"]) == (0, 80_000)
    assert "windows still open" in api.get("/gate")["reasons"][0]


def test_a_snapshot_closes_once_its_last_unit_is_older_than_the_window(api):
    api.register(feed="snapshots", metrics=[RATE | {"window": "7d"}])
    assert [(api.send(win(), as_of=day(today)), api.gate())[1] for today in (1, 7, 8)] == [
        "wait",
        "wait",
        "pass",
    ]


def test_a_sender_may_tell_closed_windows_from_open(api):
    api.register(feed="snapshots", metrics=[RATE | {"window": "7d"}])
    (result,) = api.send(
        [row | {"open": False} for row in win()] + calm(500, "value", open=True), as_of=day(1)
    )["results"]
    assert (api.gate(), result["units"], result["open"]["units"]) == ("pass", 10_000, 500)


@pytest.mark.parametrize("missing", [None, "skip"])
def test_an_empty_covariate_drops_no_unit(api, missing):
    rng, known = np.random.default_rng(0), np.arange(4000) % 2 == 0
    before = rng.normal(1000, 1, (2, 4000))
    value = before - 990 + rng.normal(0, 0.1, before.shape) + np.outer([0, 1], np.where(known, 1, -6))
    metric = {"name": "value", "covariate": "before", "missing": missing}
    (result,) = api.analyse(rows(value=value, before=np.where(known, before, np.nan)), metrics=[metric])
    assert (result["estimate"], result["units"], api.gate()) == (pytest.approx(-2.5, abs=0.06), 4000, "fail")


def test_a_covariate_that_one_arm_often_lacks_makes_no_win(api):
    before = np.random.default_rng(0).normal(100, 5, (2, 4000))
    value = before + np.random.default_rng(1).normal(0, 1, before.shape)
    before[1, ::2] = np.nan
    (result,) = api.analyse(
        rows(value=value, before=before), metrics=[{"name": "value", "covariate": "before"}]
    )
    assert result["interval"][0] < 0 < result["interval"][1]


@pytest.mark.parametrize(("role", "blocks"), [("primary", True), ("secondary", False)])
@pytest.mark.parametrize("share", [0.3, 0.02, 0.97])
def test_skipping_that_differs_between_the_arms_is_flagged(api, role, blocks, share):
    value = np.sort(np.random.default_rng(0).exponential(1, (2, 5000)))
    value[1, : int(share * 5000)] = np.nan
    metrics = [{"name": "other"}, {"name": "value", "role": role, "missing": "skip"}]
    api.register(metrics=metrics)
    view = api.send(rows(value=value, other=np.random.default_rng(1).normal([[0], [1]], 1, (2, 5000))))
    assert (flags(view), api.gate()) == ([("missing_values", "value", blocks)], "wait" if blocks else "pass")
    assert view["results"][1]["skipped"] == [0, int(share * 5000)]


def test_even_skipping_passes_from_summaries_too(api):
    api.analyse([row | {"units": 30_000} for row in win()], metrics=[RATE | {"missing": "skip"}])
    assert (flags(api.get()), api.gate()) == ([], "pass")


@pytest.mark.parametrize(("control", "found"), [(np.nan, []), (1, [("missing_values", "errors", True)])])
def test_a_column_that_was_never_filled_is_not_a_row_of_zeros(api, control, found):
    errors = np.full((2, 3000), np.nan)
    errors[0, ::10] = control
    api.analyse(rows(errors=errors), metrics=[ERRORS | {"missing": "zero", "margin": {"absolute": 0.05}}])
    assert (flags(api.get()), api.gate()) == (found, "wait")
    assert "send 0" in api.get("/gate")["reasons"][0]


def test_a_load_that_stops_blocks_until_its_zeros_are_voided(api):
    api.register(metrics=[ERRORS | {"margin": {"absolute": 0.01}}])
    api.send(summaries((1000, 100), (1000, 115), metric="errors"))
    view = api.send(summaries((50_000, 0), (50_000, 0), metric="errors"))
    assert (flags(view), api.gate()) == ([("stale_source", "errors", True)], "wait")
    assert flags(api.send(calm(1000))) == [("stale_source", "errors", True)]
    view = ok(api.http.post("/experiments/test/batches/2/void", json={"reason": "The load was down"}))
    assert flags(view) == [("override", None, False), ("voided", None, False)]


def test_snapshots_whose_events_stop_in_one_arm_block_until_they_are_whole(api):
    api.register(feed="snapshots", metrics=[RATE | {"better": "lower"}])
    api.send(summaries((5000, 500), (5000, 500)), as_of=day(1))
    view = api.send(summaries((10_000, 1000), (10_000, 500)), as_of=day(2))
    assert (view["health"][0]["variant"], view["significant"], api.gate()) == ("treatment", False, "wait")
    assert flags(api.send(summaries((10_000, 1000), (10_000, 990)), as_of=day(2))) == []


def test_a_batch_sent_again_under_a_new_key_blocks_unless_chance_explains_it(api):
    table = rows(value=np.random.default_rng(0).normal([[0], [0.1]], 1, (2, 500))).drop("unit")
    api.register(**NO_IDS)
    api.send(table)
    assert flags(api.send(table)) == [("repeated_batch", None, True)]
    api.register("counts", metrics=[RATE])
    assert [flags(api.send(win(), "counts")) for _ in range(2)] == [[], []]


@pytest.mark.parametrize(("left_out", "found"), [(150, []), (400, [("multiple_exposure", None, True)])])
def test_units_left_out_for_two_variants_block_above_one_percent(api, left_out, found):
    api.register(metrics=[RATE])
    assert flags(api.send(win(), left_out=left_out)) == found


def test_a_cap_scales_both_sides_of_a_ratio(api):
    orders = np.ones((2, 500))
    orders[0, :10] = orders[1, :60] = 20
    metric = {"name": "value", "type": "ratio", "denominator": "orders", "cap": 100}
    (result,) = api.analyse(rows(value=20 * orders, orders=orders), metrics=[metric])
    assert (result["control_mean"], result["mean"], api.gate()) == (
        pytest.approx(20),
        pytest.approx(20),
        "wait",
    )


@pytest.mark.parametrize(("feed", "name"), [("snapshots", "as_of"), ("batches", "until")])
def test_a_time_in_the_future_is_refused(api, feed, name):
    api.register(feed=feed, metrics=[RATE])
    refused(api.response(win(), **{name: "2072-03-01"}), 422, name, "future")
    api.send(win(), **{name: day(1)})


def test_a_minimum_effect_is_named_on_its_own_scale(api):
    api.analyse(
        summaries((100_000, 10_000), (100_000, 11_000)), metrics=[RATE | {"min_effect": {"relative": 0.2}}]
    )
    assert "its minimum of 20%: +10.0%, between +" in api.get("/gate")["reasons"][0]


def test_a_null_lift_has_its_reason(api):
    (result,) = api.analyse(summaries((1000, 0, 1), (1000, 1, 1)))
    assert (result["relative"], api.gate()) == (None, "pass")
    assert "control's mean is 0" in result["reason"]


def test_a_win_waits_while_its_split_is_in_doubt_but_is_not_yet_a_mismatch(api):
    api.analyse(summaries((10_000, 1000), (9500, 2000)), metrics=[RATE])
    assert (flags(api.get()), api.gate()) == ([], "wait")
    assert "10,000 to 9,500" in api.get("/gate")["reasons"][0]
    api.send(win())
    assert api.gate() == "pass"


def test_snapshots_stay_blocked_while_the_events_of_a_gap_are_missing(api):
    api.register(feed="snapshots", metrics=[RATE])
    for today, (n, events) in enumerate([(2000, 200), (10_000, 200), (12_000, 400)], 1):
        view = api.send(summaries((n, events), (n, events)), as_of=day(today))
    assert flags(view) == [("stale_source", "value", True)]
    assert flags(api.send(summaries((14_000, 1400), (14_000, 1400)), as_of=day(4))) == []


def test_reasons_give_sizes_in_the_metrics_format(api):
    api.analyse(summaries((10_000, 20, 4), (10_000, 21.5, 4)), metrics=[{"name": "value", "format": "EUR"}])
    assert api.get("/gate")["reasons"][0].startswith('primary "value" is better: +€1.50, between +€1.')
