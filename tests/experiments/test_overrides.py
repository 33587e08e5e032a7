import polars as pl
import pytest

from testkit.api import GUARDRAIL, VARIANTS, ok, refused, rows, summaries

UNEVEN = summaries((10_000, 1000), (8500, 1000))
MISMATCH, WHY = "sample_ratio_mismatch", "The flag was set to 54/46"


def override(api, check=MISMATCH, reason=WHY, **options):
    return api.http.post("/experiments/test/overrides", json={"check": check, "reason": reason}, **options)


def patch(api, headers=None, **fields):
    return api.http.patch("/experiments/test", json=fields, headers=headers)


def blocks(api):
    return {flag["check"] for flag in api.get()["health"] if flag["blocks"]}


def assert_on_the_record(api, by):
    """In the gate, the readout, the log and the report, before and after the decision."""
    for _ in range(2):
        assert [reason for reason in api.get("/gate")["reasons"] if by in reason and WHY in reason]
        readout = api.http.get("/experiments/test/readout").text
        assert (WHY in readout, "No check found" in readout) == (True, False)
        assert api.finalize()["decision"] == "win"
    (entry,) = [entry for entry in api.get("/log")["items"] if entry["action"] == "override"]
    assert (entry["by"], entry["after"]["reason"]) == (by, WHY)
    api.finalize(invalid="It was bots after all")
    assert WHY in api.get("/gate")["reasons"][-1]
    (listed,) = ok(api.http.get("/ledgers/default/report"))["overridden"]
    assert (listed["experiment"], by in listed["overrides"][0]) == ("test", True)
    assert WHY in api.http.get("/ledgers/default/readout").text


def test_correcting_weights_once_estimates_were_shown_needs_an_admin_and_a_reason(api):
    api.analyse(UNEVEN)
    refused(patch(api, api.token("write"), weights=[54, 46], reason=WHY), 403, "override")
    refused(patch(api, weights=[54, 46]), 409, '"reason"')
    refused(patch(api, weights=[54, 46], reason=" "), 422, "reason")
    assert (api.gate(), api.get()["overrides"]) == ("wait", [])
    ok(patch(api, api.token("admin", name="Dana"), weights=[54, 46], reason=WHY))
    assert_on_the_record(api, "Dana")


def test_excluding_units_once_estimates_were_shown_is_an_override(api):
    api.register(segments=["agent"])
    people = rows(value=([0] * 4500 + [1] * 500, [0] * 4300 + [1] * 700)).with_columns(agent=pl.lit("person"))
    crawlers = rows(10**6, value=([0] * 700,)).with_columns(agent=pl.lit("crawler"))
    api.send(pl.concat([people, crawlers]))
    change = {"exclude": {"agent": "crawler"}, "reason": WHY}
    refused(patch(api, api.token("write"), **change), 403, '"exclude"')
    assert ok(patch(api, api.token("admin", name="Dana"), **change))["units"] == 10_000
    assert_on_the_record(api, "Dana")


def test_weights_are_free_to_change_before_any_estimate(api):
    api.register()
    assert ok(patch(api, api.token("write"), weights=[54, 46]))["overrides"] == []


def test_an_admin_lifts_a_mismatch(api):
    api.analyse(UNEVEN)
    refused(override(api, headers=api.token("write")), 403, "admin")
    dana = api.token("admin", name="Dana")
    assert [len(ok(override(api, headers=dana))["overrides"]) for _ in range(2)] == [1, 1]
    api.send(summaries((5400, 540), (4600, 541)))
    assert_on_the_record(api, "Dana")
    refused(override(api), 409, "finalized")


def test_a_split_that_gets_worse_after_an_override_blocks_again(api):
    api.analyse(UNEVEN)
    ok(override(api))
    api.send(summaries((10_000, 1000), (6000, 1000)))
    assert (api.gate(), blocks(api)) == ("wait", {MISMATCH})


def test_an_overridden_mismatch_still_shows_values_that_are_missing_unevenly(api):
    api.register(metrics=[{"name": "value", "missing": "skip"}])
    api.send(rows(value=([0, 1] * 3000, [float("nan"), 1, 0, 1] * 1200)))
    ok(override(api))
    assert (api.gate(), blocks(api)) == ("wait", {"missing_values"})
    refused(override(api, "missing_values"), 422, "can't be overridden")


def test_a_mismatch_that_is_missing_rows_cannot_be_lifted(api):
    api.register(metrics=[{"name": "value"}, GUARDRAIL])
    api.send(summaries((10_000, 1000), (10_000, 1300)) + summaries((10_000, 99), (5000, 50), metric="errors"))
    refused(override(api), 409, "can't lift")
    assert (api.gate(), api.get()["overrides"]) == ("wait", [])


@pytest.mark.parametrize("check", ["coverage", "stale_source", "unmatched_ids", "repeated_batch", "typo"])
def test_no_override_makes_up_for_missing_data(api, check):
    api.analyse(UNEVEN)
    refused(override(api, check), 422, check, MISMATCH)


def test_a_block_cannot_be_lifted_in_advance(api):
    api.win()
    refused(override(api), 409, "nothing to override")


def test_no_override_hides_proven_harm(api):
    api.analyse(summaries((10_000, 1300), (10_000, 1000)))
    refused(patch(api, weights=[9, 1], reason=WHY), 409, "proven worse")
    api.send(UNEVEN)
    assert (api.gate(), blocks(api)) == ("fail", {MISMATCH})
    refused(override(api), 409, "proven worse")
    assert api.gate() == "fail"


def test_voided_batches_cannot_come_back_under_other_weights(api):
    api.analyse(UNEVEN)
    view = ok(api.http.post("/experiments/test/batches/1/void", json={"reason": "Staging"}))
    assert [each["action"] for each in view["overrides"]] == ["voided batch 1"]
    author, split = api.token("write"), {"weights": [54, 46]}
    refused(patch(api, author, **split), 403, "override")
    refused(api.http.patch("/experiments/test/phases/1", json=split, headers=author), 403, "override")
    refused(api.http.post("/experiments/test/phases", json=split, headers=author), 403, "override")


def test_stating_a_window_that_excuses_missing_units_is_an_override(api):
    api.register(metrics=[{"name": "value"}, GUARDRAIL])
    api.send(summaries((5000, 500), (5000, 700)) + summaries((5000, 50), (5000, 50), metric="errors"))
    for _ in range(2):
        api.send(summaries((5000, 500), (5000, 700)))
    assert blocks(api) == {"coverage"}
    refused(patch(api, api.token("write"), metrics={"errors": {"window": "30d"}}), 403, '"window"')


def test_a_sync_cannot_trust_its_way_past_a_block(api):
    api.register()

    def sync(day, settings, *findings):
        value = {"definition": {"checks.settings": settings}, "findings": findings}
        body = {"as_of": f"2026-03-{day}", "rows": summaries((9000, 900), (9000, 1200))}
        return api.http.post("/experiments/test/restatements", json=body | {"metrics": {"value": value}})

    ok(sync(10, "first"))
    refused(override(api, "source"), 409, "nothing to override")
    ok(sync(11, "second", {"check": "stale_source", "detail": "No orders on Monday"}))
    refused(sync(12, "trusting Monday"), 409, "alphaledger override test source")
    ok(override(api, "source"))
    assert api.gate() == "wait"
    ok(sync(12, "trusting Monday"))
    assert (api.gate(), WHY in api.get("/gate")["reasons"][-1]) == ("pass", True)


def restate(api, day, *phases, variants=VARIANTS):
    data = [
        row | {"phase": at}
        for at, arms in enumerate(phases, 1)
        for row in summaries(*arms, variants=variants)
    ]
    body = {"as_of": f"2026-03-{day}T00:00:00Z", "rows": data, "metrics": {"value": {"definition": {}}}}
    ok(api.http.post("/experiments/test/restatements", json=body))


def test_a_phase_that_is_backdated_under_a_mismatch_is_an_override(api):
    api.register(starts="2026-03-01")
    restate(api, 10, [(10_000, 1000), (8500, 1000)])
    author, phase = api.token("write"), {"weights": [54, 46], "starts": "2026-03-02"}
    refused(api.http.post("/experiments/test/phases", json=phase, headers=author), 403, "override")
    ok(api.http.post("/experiments/test/phases", json={"weights": [54, 46]}, headers=author))
    refused(api.http.patch("/experiments/test/phases/2", json=phase, headers=author), 403, "override")
    ok(api.http.patch("/experiments/test/phases/2", json=phase | {"reason": WHY}))
    restate(api, 11, [(500, 50), (500, 59)], [(9500, 950), (8000, 941)])
    assert (api.gate(), WHY in api.get("/gate")["reasons"][-1]) == ("pass", True)


def test_a_ramp_that_is_recorded_late_needs_no_override_while_the_split_is_sound(api):
    api.register(starts="2026-03-01")
    restate(api, 10, [(10_000, 1000), (10_000, 1010)])
    phase = {"weights": [40, 60], "starts": "2026-03-09T23:00:00"}
    ok(api.http.post("/experiments/test/phases", json=phase, headers=api.token("write")))
    assert api.get()["overrides"] == []


def test_an_override_lifts_only_the_flags_that_stood(api):
    api.register(metrics=[{"name": "value"}, GUARDRAIL])
    data = summaries((9000, 900), (9000, 1200)) + summaries((9000, 90), (9000, 90), metric="errors")
    twice = {"definition": {}, "findings": [{"check": "repeated_events", "detail": "A day came twice"}]}

    def gate_after(day, errors):
        body = {"as_of": f"2026-03-{day}", "rows": data, "metrics": {"value": twice, "errors": errors}}
        ok(api.http.post("/experiments/test/restatements", json=body))
        return api.gate()

    assert gate_after(10, {"definition": {}}) == "wait"
    ok(override(api, "repeated_events"))
    assert (api.gate(), gate_after(11, twice)) == ("pass", "wait")


def test_an_overridden_finding_does_not_excuse_a_silence(api):
    api.register()
    twice = {"definition": {}, "findings": [{"check": "repeated_events", "detail": "A day came twice"}]}

    def send(day, units):
        body = {"as_of": f"2026-03-{day}", "rows": summaries((units, 900), (units, 1200))}
        ok(api.http.post("/experiments/test/restatements", json=body | {"metrics": {"value": twice}}))

    send(10, 9000)
    ok(override(api, "repeated_events"))
    send(11, 12_000)
    assert (api.gate(), blocks(api)) == ("wait", {"stale_source"})


def test_an_overridden_multiple_exposure_allows_a_win_and_still_narrows_a_margin(api):
    guardrail = GUARDRAIL | {"margin": {"absolute": 0.02}}
    data = summaries((9000, 900), (9000, 1200)) + summaries((9000, 900), (9000, 900), metric="errors")
    metrics = {"value": {"definition": {}}, "errors": {"definition": {}}}
    api.register(metrics=[{"name": "value"}, guardrail], feed="snapshots")

    def verdicts(day, mixed):
        body = {"as_of": f"2026-03-{day}", "rows": data, "metrics": metrics, "mixed": mixed}
        ok(api.http.post("/experiments/test/restatements", json=body))
        value, errors = api.get()["results"]
        return value["verdict"], errors["cleared"], api.gate()

    assert verdicts(10, 0) == ("better", True, "pass")
    assert (verdicts(11, 7000)[2], blocks(api)) == ("wait", {"multiple_exposure"})
    ok(override(api, "multiple_exposure"))
    assert (verdicts(12, 7000), blocks(api)) == (("better", False, "wait"), set())


def test_an_admin_lifts_a_covariate_imbalance(api):
    api.register(metrics=[{"name": "value", "covariate": "before"}])
    outcomes = [0] * 4500 + [1] * 500, [0] * 4300 + [1] * 700
    api.send(rows(value=outcomes, before=([0, 1] * 2500, [0, 1, 1, 1] * 1250)))
    assert (api.gate(), blocks(api)) == ("wait", {"covariate_imbalance"})
    ok(override(api, "covariate_imbalance", headers=api.token("admin", name="Dana")))
    assert_on_the_record(api, "Dana")
