import base64

import numpy as np
import pytest
from pytest import approx

from testkit.api import GUARDRAIL, ok, refused, rows, summaries

GATE = "/experiments/test/gate"


def effect(size, n=1000, metric="value", control=10):
    return summaries((n, control, 1), (n, control + size, 1), metric=metric)


@pytest.mark.parametrize(
    ("size", "running", "decision", "final"),
    [(1, "pass", "win", "pass"), (-1, "fail", "loss", "fail"), (0, "wait", "inconclusive", "inconclusive")],
)
def test_both_gate_calls_and_the_decision_follow_the_primary(api, size, running, decision, final):
    api.analyse(effect(size))
    before = api.get()
    assert (before["significant"], api.get("/gate")["launch"], api.gate()) == (size > 0, size > 0, running)
    assert api.http.post(GATE, content=b"{not json").status_code == (200 if size > 0 else 412)
    assert api.http.post(GATE, params={"expect": "fail"}).status_code == (200 if size < 0 else 412)
    assert api.get() == before
    assert (api.finalize()["decision"], api.gate()) == (decision, final)
    assert api.ledger()["discoveries"] == (size > 0)


def test_a_misspelt_expectation_is_an_error_not_a_pass(api):
    api.win()
    refused(api.http.post(GATE, params={"expct": "fail"}), 422, "expct")


def test_the_token_may_be_the_password_of_basic_auth(api):
    api.win()
    secret = api.token("gate")["Authorization"].split()[1]
    basic = base64.b64encode(f"flagger:{secret}".encode()).decode()
    assert ok(api.http.post(GATE, headers={"Authorization": f"Basic {basic}"}))["launch"]


def test_several_treatments_share_the_level_and_each_has_a_gate(api):
    arms = (1000, 0, 1), (1000, 1, 1), (1000, -1, 1)
    good, _ = api.analyse(summaries(*arms, variants="abc"), variants=list("abc"))
    assert (good["alpha"], api.get()["p_value"]) == (approx(0.05 / 42), approx(2 * good["p_value"], abs=0))
    assert (api.gate(variant="b"), api.gate(variant="c")) == ("pass", "fail")
    for params in {}, {"variant": "a"}, {"variant": "d"}:
        refused(api.http.get(GATE, params=params), 422, '"b", "c"')
    assert api.finalize()["decision"] == "win"


@pytest.mark.parametrize("margin", [{"absolute": 0.1}, {"relative": 0.01}])
def test_a_win_waits_until_its_margin_is_cleared(api, margin):
    api.win(metrics=[{"name": "value"}, GUARDRAIL | {"margin": margin}], planned_units=40_000)
    api.send(effect(0, metric="errors"))
    reason, progress, _ = api.get("/gate")["reasons"]
    assert reason.startswith('guardrail "errors" has not cleared its margin')
    assert progress == "2,000 of 40,000 units are in (5%)"
    api.send(effect(0, 19_000, "errors") + effect(1, 19_000))
    assert api.gate() == "pass"


def test_a_harmed_guardrail_vetoes_a_win_and_the_discovery(api):
    api.analyse(effect(1) + effect(1, metric="errors"), metrics=[{"name": "value"}, GUARDRAIL])
    view = api.finalize()
    assert (view["significant"], view["decision"], api.gate()) == (True, "loss", "fail")
    assert api.ledger()["discoveries"] == 0


@pytest.mark.parametrize("better", ["higher", "lower"])
@pytest.mark.parametrize("min_effect", [{"absolute": 0.5}, {"relative": 0.05}])
def test_a_win_must_exceed_its_min_effect(api, better, min_effect):
    metrics, sign = (
        [{"name": "value", "better": better, "min_effect": min_effect}],
        1 if better == "higher" else -1,
    )
    (small,) = api.analyse(effect(0.55 * sign), "small", metrics=metrics)
    (large,) = api.analyse(effect(0.8 * sign), "large", metrics=metrics)
    assert (small["verdict"], large["verdict"]) == ("undecided", "better")
    assert 0 < min(np.abs(small["interval"])) < 0.5 < min(np.abs(large["interval"]))


def test_secondary_metrics_are_corrected_and_never_gate(api):
    metrics = [{"name": name} for name in ("value", "a", "b", "c")]
    data = effect(1) + effect(-1, metric="a") + effect(1, metric="b") + effect(0, metric="c")
    for correction, level in ("by", 0.05 * 2 / 3 / (11 / 6)), ("bh", 0.05 * 2 / 3), ("bonferroni", 0.05 / 3):
        _, *secondary = api.analyse(data, correction, metrics=metrics, correction=correction)
        assert [result["verdict"] for result in secondary] == ["worse", "better", "undecided"]
        assert [result["alpha"] for result in secondary] == approx([level] * 3)
        assert api.gate(correction) == "pass"


def test_a_safe_rollout_draws_and_earns_nothing(api):
    before = api.ledger()
    api.analyse(effect(0, metric="errors"), metrics=[GUARDRAIL | {"margin": {"absolute": 0.5}}])
    view = api.finalize()
    assert (view["alpha"], view["p_value"], view["decision"], api.gate()) == (None, None, "win", "pass")
    assert api.ledger() == before


def test_a_rehearsal_draws_nothing_and_has_no_gate(api):
    api.win(ledger=None)
    refused(api.http.post(GATE), 409, "rehearsal")
    assert (api.finalize()["alpha"], api.ledger()["registered"]) == (0.025, 0)


def test_a_mismatch_holds_the_gate_until_the_missing_rows_arrive(api):
    api.win()
    view = api.send(summaries((1000, 0, 1)))
    assert ([flag["check"] for flag in view["health"]], view["significant"]) == (
        ["sample_ratio_mismatch"],
        False,
    )
    assert api.gate() == "wait"
    view = api.send(summaries((0, 0, 0), (1000, 1, 1)))
    assert (view["health"], api.gate()) == ([], "pass")


def test_proven_harm_outlasts_a_mismatch_and_a_mismatch_finalizes_as_invalid(api):
    api.analyse(effect(-1))
    api.send(summaries((1000, 0, 1)))
    assert api.gate() == "fail"
    view = api.finalize()
    assert (view["decision"], view["invalid"][:21]) == ("invalid", "sample ratio mismatch")


def test_intervals_only_narrow_until_the_effect_leaves_them(api):
    (first,) = api.analyse(effect(0.25))
    (second,) = api.send(effect(0.0))["results"]
    assert (second["interval"][0], second["p_value"]) == (first["interval"][0], first["p_value"])
    assert second["interval"][1] < first["interval"][1]
    view = api.send(effect(-0.25))
    assert ([flag["check"] for flag in view["health"]], view["p_value"], api.gate()) == (["drift"], 1, "wait")


def test_max_units_ends_the_experiment_at_the_batch_that_reaches_it(api):
    assert api.register(max_units=3000)["method"] == "spending"
    (early,) = api.send(effect(0))["results"]
    assert api.send(effect(0, 5))["results"][0]["interval"][0] == early["interval"][0]
    (last,) = api.send(effect(0))["results"]
    assert (api.get()["units"], api.gate()) == (4010, "inconclusive")
    assert 2.82 < -last["interval"][0] / last["standard_error"] < 2.9
    api.send(effect(1))
    assert api.gate() == "inconclusive"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.3, "fail")])
def test_a_p95_guardrail_gates_a_rollout_and_has_a_band(api, factor, verdict):
    latency = np.random.default_rng(1).lognormal(5, 0.5, (2, 20_000)) * [[1], [factor]]
    metric = GUARDRAIL | {"type": "quantile", "quantile": 0.95, "margin": {"relative": 0.1}}
    api.register(metrics=[metric], planned_units=40_000)
    api.send(rows(errors=latency[:, :5000]))
    (result,) = api.send(rows(10_000, errors=latency[:, 5000:]))["results"]
    assert (result["mean"], api.gate()) == (approx(np.quantile(latency[1], 0.95), rel=0.004), verdict)
    control, _ = api.get("/quantiles", metric="errors")["bands"]
    low, high = control["quantiles"][49]["interval"]
    assert 140 < low < np.exp(5) < high < 157
    refused(api.http.get("/experiments/test/quantiles?metric=other"), 422, '"errors"')


@pytest.mark.parametrize(("rate", "verdict"), [(0.5, "wait"), (0.6, "pass")])
def test_the_exact_method_gates_even_when_each_arm_comes_in_a_file_of_its_own(api, rate, verdict):
    frame = rows(value=np.random.default_rng(1).binomial(1, [[0.5], [rate]], (2, 5000)))
    api.analyse(frame[:5000], method="exact", metrics=[{"name": "value", "type": "proportion"}])
    low, high = api.send(frame[5000:])["results"][0]["interval"]
    assert (api.gate(), low < rate - 0.5 < high) == (verdict, True)


def test_adaptive_allocation_finds_the_best_arm_and_its_win_counts(api):
    random, variants, rates = np.random.default_rng(1), list("abcd"), [0.10, 0.05, 0.11, 0.16]
    api.register(variants=variants, metrics=[{"name": "value", "type": "proportion"}])
    for _ in range(30):
        proposal = api.get("/allocation")
        if proposal["best"] and api.gate(variant="d") == "pass":
            break
        phase = ok(api.http.post("/experiments/test/phases", json={"weights": proposal["weights"]}))["phase"]
        counts = random.multinomial(2000, proposal["weights"])
        api.send(
            summaries(
                *zip(counts.tolist(), random.binomial(counts, rates).tolist(), strict=True), variants=variants
            ),
            phase=phase,
        )
    assert (proposal["best"], proposal["dropped"], proposal["weights"][0] > 0) == ("d", ["b", "c"], True)
    assert (api.finalize()["decision"], api.ledger()["discoveries"]) == ("win", 1)
