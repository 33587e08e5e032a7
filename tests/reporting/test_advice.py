"""Every state has one next step that is true today, fits each treatment and says who can take it."""

import math
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.stats import norm

from alphaledger.client.views import Experiment
from alphaledger.experiments.present.rewording import reword_outdated
from alphaledger.reporting.headline import headline as word
from alphaledger.reporting.readout import readout
from testkit.api import GUARDRAIL, ok, rows, summaries
from tests.dashboard.kinds import ARMS, DOWN, FLAT, GUARDED, MARGIN, NOISY, UP, WIN
from tests.reporting.consistency import check_advice

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
START, DAY = datetime(2026, 3, 2, tzinfo=UTC), timedelta(days=1)
DATED = {"starts": START.isoformat(), "duration": "28d"}
RATE = [{"name": "value", "type": "proportion"}]


class Clock:
    day = 0

    def get(self):
        return START + self.day * DAY


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("alphaledger.context.simulated_time", clock := Clock())
    return clock


def send_today(api, clock, day, data, id="test"):
    clock.day = day
    return api.send(data, id, as_of=clock.get().isoformat())


def badges(view):
    return [badge["name"] for badge in view["headline"]["badges"]]


def checked(api, id="test"):
    view = api.get(id=id)
    check_advice(Experiment(**view), api.http.get(f"/experiments/{id}/readout").text)
    return view


def test_a_near_miss_is_promising_and_its_rerun_has_the_power_that_it_claims(api):
    api.analyse(summaries((5000, 500), (5000, 572)), metrics=RATE, max_units=10_000)
    view = checked(api)
    (result,), headline = view["results"], view["headline"]
    assert (api.gate(), badges(view)) == ("inconclusive", ["stop", "promising"])
    assert headline["title"] == "“treatment” is promising, but not proven"
    assert "p = 0.0099 on “value”, above its threshold of 0.0024" in headline["cautions"][0]
    units, change = re.search(r"About ([\d,]+) units.*\(\+([\d.]+) pp\)", headline["next_step"]).groups()
    arm, treated = int(units.replace(",", "")) / 2, 0.1 + float(change) / 100
    error = math.sqrt((0.1 * 0.9 + treated * (1 - treated)) / arm)
    assert norm.cdf((treated - 0.1) / error - norm.isf(result["alpha"])) == pytest.approx(0.83, abs=0.04)
    final = api.finalize()
    assert (final["decision"], badges(final)) == ("inconclusive", ["inconclusive", "promising"])
    assert final["headline"]["next_step"] in str(Experiment(**checked(api)))
    assert [each["id"] for each in ok(api.http.get("/experiments?badge=promising"))["items"]] == ["test"]


@pytest.mark.parametrize(
    ("data", "fields"),
    [
        (summaries((5000, 500), (5000, 550)), {"metrics": RATE}),
        (summaries((5000, 500), (5000, 572)), {"metrics": [RATE[0] | {"min_effect": {"relative": 0.1}}]}),
        (summaries((5000, 500), (5000, 572)), {"metrics": [RATE[0] | {"better": "lower"}]}),
        (
            summaries((5000, 500), (5000, 572)) + summaries((5000, 9, 1), (5000, 8, 1), metric="other"),
            {"metrics": [*RATE, {"name": "other"}]},
        ),
    ],
)
def test_a_weak_result_or_one_with_harm_is_not_promising(api, data, fields):
    api.analyse(data, max_units=10_000, **fields)
    assert badges(api.finalize()) == ["inconclusive"]


@pytest.mark.parametrize(
    ("day", "fields", "reason"),
    [
        (6, {}, "before its minimum duration is covered, on 2026-03-09"),
        (4, {"min_duration": "1d"}, "until a quarter of its data is in, by about 2026-03-0"),
        (20, {"futility": None}, "runs until somebody finalizes it"),
    ],
)
def test_a_slim_chance_says_what_it_waits_for(api, clock, day, fields, reason):
    api.register(**DATED, **fields)
    outlook = send_today(api, clock, day, summaries(FLAT, (1000, 9.92, 1)))["outlook"]["treatment"]
    assert (outlook["advice"], outlook["chance_to_win"] < 0.01) == ("continue", True)
    assert reason in outlook["reason"]
    assert reason in checked(api)["headline"]["steps"][0]["action"]


def test_a_clear_winner_has_an_earliest_and_a_latest_end_that_count_from_today(api, clock):
    api.register(**DATED)
    (step,) = send_today(api, clock, 6.9, WIN)["headline"]["steps"]
    assert (step["earliest_end"], step["latest_end"]) == ("2026-03-09 (in 1 day)", "2026-03-30 (in 22 days)")
    clock.day = 9
    reword_outdated(api.service)
    (step,) = checked(api)["headline"]["steps"]
    assert (step["earliest_end"], step["latest_end"]) == ("with the next data", "2026-03-30 (in 19 days)")


def test_data_that_has_stopped_needs_attention_until_more_comes(api, clock):
    api.register(**DATED, owner="Dana")
    for day in 1, 2:
        before = send_today(api, clock, day, summaries((1000 + day, 10, 1), (1000, 10.05, 1)))
    assert (badges(before), ok(api.http.get("/badges"))["need_attention"]) == (["running"], 0)
    clock.day = 22
    reword_outdated(api.service)
    view = checked(api)
    headline = view["headline"]
    assert (badges(view), ok(api.http.get("/badges"))["need_attention"]) == (["no_recent_data"], 1)
    assert headline["cautions"] == ["There is no data since 2026-03-04 (20 days ago)."]
    assert headline["steps"][0]["latest_end"] == "after 26 more days of data"
    assert (headline["who"].startswith("Dana"), view["updated_at"]) == (True, before["updated_at"])
    assert "no_recent_data" not in badges(send_today(api, clock, 22, summaries(FLAT, (1000, 10.05, 1))))


def test_a_broken_treatment_is_to_be_dropped_and_its_flag_says_when_it_clears(api):
    noise = np.random.default_rng(1).normal(10, 1, (3, 2000))
    api.register(
        variants=ARMS, metrics=[{"name": "value"}, GUARDRAIL | {"missing": "zero", "better": "lower"}]
    )
    api.send(
        rows(
            variants=ARMS,
            value=[noise[0], noise[1] + 1, noise[2]],
            errors=[*noise[:2], np.full(2000, np.nan)],
        )
    )
    headline = checked(api)["headline"]
    assert headline["next_step"] == (
        "Launch “a”, and finalize the experiment to record the win."
        " The broken data of “b” does not affect that, so drop it."
    )
    broken = headline["steps"][1]
    assert broken["advice"] == "Fix the data"
    assert "The flag clears once" in broken["action"]
    assert api.finalize()["decision"] == "win"


def test_harm_to_a_segment_is_a_caution_in_the_box_and_the_list(api):
    table = rows(value=np.random.default_rng(1).normal(10, 1, (2, 2000)))
    is_french = np.arange(4000) % 10 == 0
    effect = np.where(is_french, -4, 2) * (np.arange(4000) >= 2000)
    table = table.with_columns(value=table["value"] + effect, country=np.where(is_french, "FR", "US"))
    api.analyse(table, segments=["country"])
    (listed,) = ok(api.http.get("/experiments?brief=true"))["items"]
    assert (api.gate(), listed["headline"]) == ("pass", checked(api)["headline"])
    assert re.search(r'"country" is "FR": −(39|40)\.\d%', listed["headline"]["cautions"][0])
    assert listed["headline"]["next_step"].startswith("Weigh the harm to one segment")


def test_the_suggested_split_says_why_the_best_arm_is_left_out(api):
    data = summaries(FLAT, (1000, 13, 1), UP, variants=ARMS)
    data += summaries(FLAT, UP, FLAT, metric="errors", variants=ARMS)
    api.analyse(data, variants=ARMS, metrics=[{"name": "value"}, MARGIN])
    summary = api.get("/allocation")["summary"]
    assert summary.startswith('“a” is left out, as guardrail "errors" is worse: +10.0%')
    assert summary.endswith("“b” is the best among the others on “value”.")


def test_a_gain_whose_guardrail_was_never_cleared_is_not_called_no_case(api):
    api.analyse(WIN + NOISY, metrics=GUARDED, max_units=2000)
    assert checked(api)["headline"]["title"].endswith("it is better, but harm is not ruled out")


def test_a_finalized_experiment_says_what_was_decided_and_shipped(api):
    api.analyse(summaries(FLAT, DOWN, UP, variants=ARMS), variants=ARMS)
    assert api.finalize()["headline"]["title"] == "Win: “b” shipped"
    for shipped, title, step in (
        (None, "Win: nothing shipped", "If you launch “b”"),
        ("a", "Win: “a” shipped without a pass", "Roll back “a”"),
    ):
        ok(api.http.patch("/experiments/test", json={"shipped": shipped}))
        headline = checked(api)["headline"]
        assert (headline["title"], headline["next_step"].startswith(step)) == (title, True)


def test_a_win_that_is_withdrawn_is_not_said_to_have_shipped_without_a_pass(api):
    api.win()
    api.finalize()
    assert api.finalize(invalid="Tracking broke")["headline"]["title"] == "Invalid: “treatment” shipped"


def test_a_clear_gain_that_is_finalized_too_early_has_a_way_on(api, clock):
    api.register(**DATED)
    send_today(api, clock, 3, WIN)
    api.finalize()
    assert "run it again" in checked(api)["headline"]["next_step"]


def test_a_dropped_treatment_is_not_to_be_kept_running(api, clock):
    api.register(variants=ARMS, **DATED)
    send_today(api, clock, 3, summaries(*[FLAT] * len(ARMS), variants=ARMS))
    ok(api.http.post("/experiments/test/phases", json={"weights": [1] * (len(ARMS) - 1) + [0]}), 201)
    advice = {step["variant"]: step["advice"] for step in checked(api)["headline"]["steps"]}
    assert (advice[ARMS[1]], advice[ARMS[-1]][:12]) == ("Keep it running", "Leave it off")


def test_a_draft_in_review_waits_for_somebody_else_and_then_for_its_owner(api):
    ok(api.http.patch("/ledgers/default", json={"review": True}))
    assert "other than its authors" in api.register(draft=True, owner="Dana")["headline"]["who"]
    ok(api.http.post("/experiments/test/approve", headers=api.token("write")))
    headline = checked(api)["headline"]
    assert (headline["next_step"][:21], headline["who"][:4]) == ("It is approved. Start", "Dana")


def test_a_small_product_is_told_what_it_could_run_instead(api):
    question = {"variants": ["a", "b"], "metrics": RATE, "baseline": {"mean": 0.03}, "units_per_day": 500}
    plan = ok(api.http.post("/plan", json=question | {"effect": {"relative": 0.15}}))
    assert "15% (0.450 pp)" in plan["advice"][0]
    assert plan["instead"][0].startswith("This test can't be run")
    assert set(plan["instead"]) <= set(plan["advice"])
    assert not any("generous" in sentence for sentence in plan["advice"])
    assert all(way in " ".join(plan["instead"]) for way in ("funnel", "safe rollout", '"small"'))
    bolder = float(re.search(r"56 days would find an improvement of ([\d.]+)%", plan["instead"][1])[1])
    plan = ok(
        api.http.post("/plan", json=question | {"effect": {"relative": bolder / 100}, "duration": "56d"})
    )
    assert (plan["instead"], plan["stated"]["power"]) == ([], pytest.approx(0.8, abs=0.02))


def live_through(api, clock, draw, id):
    """Take an experiment of a random design through a random life, and pause after each step."""
    arms = ["control", "a", "b", "c"][: draw.choice([2, 2, 3, 4])]
    plan = draw.choice([{}, DATED, DATED, {"max_units": 1900 * len(arms)}, {"planned_units": 3000}])
    metrics = draw.choice([[{"name": "value"}], [{"name": "value"}, MARGIN], [MARGIN]])
    fields = {"ledger": draw.choice([id] * 6 + [None]), "futility": draw.choice([0.02, 0.02, None])}
    clock.day = 0
    ok(api.http.post("/ledgers", json={"name": id, "controls": draw.choice(["fdr"] * 5 + ["fsr"])}))
    api.register(id, variants=arms, metrics=metrics, **plan, **fields)
    yield
    effects = {
        metric["name"]: [0, *(draw.choice([0, 0, 0.075, 0.075, -0.06, 1, 1, -1]) for _ in arms[1:])]
        for metric in metrics
    }
    weights = [1] * len(arms)
    for day in draw.choice([3, 6]), draw.choice([8, 28]):
        data, broken = [], draw.choice([None] * 6 + arms[1:2])
        for metric, shifts in effects.items():
            means = [
                10 + (-shift if metric == "errors" else shift) + draw.random() / 1000 for shift in shifts
            ]
            cells = [(500 if arm == broken else 1000, mean, 1) for arm, mean in zip(arms, means, strict=True)]
            data += [
                row
                for row, w in zip(summaries(*cells, metric=metric, variants=arms), weights, strict=True)
                if w
            ]
        clock.day = day
        api.send(
            data, id, phase=1 if all(weights) else 2, **{"as_of": str(clock.get())} if plan == DATED else {}
        )
        yield
        if len(arms) > 2 and all(weights) and draw.random() < 0.4:
            weights[1] = 0
            ok(api.http.post(f"/experiments/{id}/phases", json={"weights": weights}))
            yield
    clock.day += draw.choice([1, 20])
    reword_outdated(api.service)
    yield
    endings = [{}, {}, {}, {"invalid": "bots"}, {"shipped": None}, {"shipped": arms[-1]}]
    api.finalize(id, **draw.choice(endings))
    yield


def check_as_if_assigned(stored, now, is_paused):
    """Where the service serves the variants, nobody is told to switch one in their own product."""
    serving = {"seed": "s", "traffic_seed": "t", "reserved": [], "ramp": [], "paused": is_paused}
    view = Experiment(**stored | {"assignment": {}, "serving": serving})
    view.headline = word(view, now)
    check_advice(view, readout(view))
    step = view.headline.next_step
    assert not re.search("Switch off|Launch “|Send its first", step)
    assert not (is_paused and "Keep it running" in step)


def test_the_box_the_list_the_readout_and_the_gate_agree_in_generated_states(api, clock):
    draw, seen = random.Random(26), Counter()
    for id in (f"test-{number}" for number in range(28)):
        for _ in live_through(api, clock, draw, id):
            view = checked(api, id)
            (listed,) = ok(
                api.http.get("/experiments", params={"brief": True, "limit": 1, "badge": badges(view)[0]})
            )["items"]
            assert listed["headline"] == view["headline"]
            for variant in list(view["gates"])[-1:]:
                assert api.get("/gate", id, variant=variant) == view["gates"][variant]
            check_as_if_assigned(view, clock.get(), is_paused=draw.random() < 0.3)
            seen.update([*badges(view), *(step["advice"] for step in view["headline"]["steps"])])
    assert set(seen) >= {
        *("harm", "data_problem", "ship", "stop", "no_recent_data", "past_plan", "harm_stopped", "promising"),
        *(
            "win",
            "safe",
            "loss",
            "inconclusive",
            "invalid",
            "rehearsal",
            "Leave it off",
            "Passed, not shipped",
        ),
    }
