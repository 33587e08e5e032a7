"""Treatments that stop being served, and what the analysis makes of that and of pauses."""

import json
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import select

from alphaledger.analysis.health.serving import served_share
from alphaledger.assignment.bucketing import Split, buckets_in
from alphaledger.db.schema import outbox
from alphaledger.schemas.assignment import Assignment, RampStep, Serving, Stop
from testkit.api import ok, refused
from tests.assignment.shop import THREE, users
from tests.events.feed import BOUGHT, DAY, HOUR, START, on_sqlite

QUICK = {"metrics": [BOUGHT | {"events": {"event": "order", "window": "1m"}}], "lateness": "1m"}
USERS = users(2400)


def settled(shop):
    """The view once the windows have closed, and the refresh after any stop has been made too."""
    shop.clock.time += timedelta(minutes=3)
    shop.feed.refreshed()
    shop.clock.time += timedelta(seconds=1)
    shop.http.app.state.payloads.reload()  # As its job would within a second.
    return shop.feed.refreshed()


def finalized(shop):
    return ok(shop.feed.waited("/experiments/test/finalize"))


def announced(shop):
    with shop.feed.service.database.read() as connection:
        bodies = connection.scalars(select(outbox.c.body).where(outbox.c.type == "assignment.changed"))
        return [json.loads(body)["data"]["serves"] for body in bodies]


def verdicts(view):
    return {name: gate["verdict"] for name, gate in view["gates"].items()}


@on_sqlite
@pytest.mark.parametrize("changed", [{"webhooks_allow_private": True}])
def test_a_harmful_treatment_is_switched_off_and_never_passes(hooks, shop):
    shop.register(**QUICK)
    ok(shop.http.post("/webhooks", json={"url": hooks, "events": ["assignment.changed"]}))
    stale = shop.sdk()
    shop.visit(USERS[:600], {"control": 0.5, "treatment": 0.2})
    view = settled(shop)
    assert shop.sdk().values(USERS[:200]) == {"control"}
    assert not shop.sdk().tested(USERS[:200])
    assert view["headline"]["title"] == "The service switched off “treatment” for doing harm"
    entry = shop.log()[-1]
    assert (entry["action"], entry["by"], entry["after"]["variant"]) == ("stop", "alphaledger", "treatment")
    [message] = announced(shop)
    assert 'primary "bought" is worse' in message
    refused(shop.patch(audience={"country": "FR"}), 409, "estimates have been shown")

    # Its users no longer get it, so what they do now says nothing about it.
    shop.visit(USERS[600:], {"control": 0.3, "treatment": 0.8}, stale)
    view = settled(shop)
    assert [flag["check"] for flag in view["health"]] == ["harm_stopped"]
    assert verdicts(view) == {"treatment": "fail"}
    assert finalized(shop)["decision"] == "loss"


@on_sqlite
def test_harm_is_served_on_if_the_design_says_so_until_somebody_drops_it(shop):
    shop.register(assignment={"on_harm": "continue"}, variants=THREE, **QUICK)
    before = shop.visit(USERS[:900], {"control": 0.5, "a": 0.5, "b": 0.15})
    assert verdicts(settled(shop))["b"] == "fail"
    assert shop.sdk().tested(before) == before
    assert ok(shop.post("phases", json={"weights": {"control": 50, "a": 50}}))["weights"] == [1, 1, 0]
    assert shop.sdk().tested(before) == {unit: variant for unit, variant in before.items() if variant != "b"}
    assert shop.feed.get()["serving"]["stops"][0]["cause"] == "harm_stopped"


@on_sqlite
def test_adaptive_allocation_hands_a_beaten_arms_traffic_on_and_old_payloads_bias_nothing(shop):
    shop.register(assignment={"adaptive": True}, variants=THREE, weights=[2, 1, 1], **QUICK)
    stale, rates = shop.sdk(), {"control": 0.3, "a": 0.3, "b": 0.6}
    before = shop.visit(USERS, rates)
    view = settled(shop)
    assert [phase["weights"] for phase in view["phases"]] == [[2, 1, 1], [2, 0, 1]]
    assert [entry["action"] for entry in shop.log()[-2:]] == ["stop", "phase"]
    assert shop.feed.get("/allocation")["weights"] == pytest.approx([2 / 3, 0, 1 / 3])

    after = shop.visit(USERS, rates)  # Everybody comes back.
    assert all(after[unit] == variant for unit, variant in before.items() if variant != "a")
    moved = [after[unit] for unit, variant in before.items() if variant == "a"]
    assert moved.count("control") + moved.count("b") == len(moved)
    assert moved.count("b") / len(moved) == pytest.approx(1 / 3, abs=0.1)
    fresh, late = shop.visit(users(1500, 10_000), rates), shop.visit(users(1500, 20_000), rates, stale)
    view, new = settled(shop), [*fresh.values(), *late.values()]
    assert view["phases"][0]["units"] == [list(before.values()).count(name) for name in THREE]
    assert view["phases"][1]["units"] == [new.count("control"), 0, new.count("b")]
    assert view["population"]["after_end"] == new.count("a") > 0
    assert [flag["check"] for flag in view["health"]] == ["dropped"]
    assert verdicts(view) == {"a": "inconclusive", "b": "pass"}
    assert finalized(shop)["shipped"] == "b"
    assert shop.sdk().values(USERS[:100]) == {"b"}


@on_sqlite
def test_a_guardrail_does_not_clear_on_units_that_a_pause_kept_from_the_treatment(shop):
    errors = {"name": "errors", "type": "proportion", "role": "guardrail", "better": "lower"}
    errors |= {"margin": {"absolute": 0.1}, "events": {"event": "error", "window": "1d"}}
    for id in "test", "unpaused":
        shop.register(id, metrics=[errors])
    shop.visit(USERS, {"control": 0.1, "treatment": 0.1}, name="error")
    seen = shop.sdk().tested(USERS, "unpaused").items()
    shop.feed.expose([{"unit": u, "variant": v, "time": shop.clock.time} for u, v in seen], "unpaused")
    ok(shop.post("pause"))
    shop.clock.time += DAY + 2 * HOUR
    assert shop.feed.refreshed()["results"][0]["cleared"] is False
    assert shop.feed.get()["health"] == []
    assert shop.feed.refreshed("unpaused")["results"][0]["cleared"] is True


@pytest.mark.parametrize("seed", range(10))
def test_whichever_arms_are_dropped_the_others_keep_their_units_and_their_ratio(seed):
    draw = np.random.default_rng(seed)
    weights = draw.uniform(1, 2, arms := draw.integers(3, 30)).tolist()
    names, order = [str(arm) for arm in range(arms)], draw.permutation(range(1, arms))[:-1]
    stops = [Stop(variant=str(arm), at=START, cause="dropped", reason="") for arm in order]
    design = SimpleNamespace(variants=names, planned_weights=weights, assignment=Assignment(adaptive=True))
    serving = Serving(seed="s", traffic_seed="t", reserved=[(0, 10_000)], ramp=[], stops=stops)
    earlier, shares = [set()] * arms, np.array(weights)
    for version, dropped in zip(Split.of(design, serving).versions, [[], *order], strict=True):
        shares[dropped], held = 0, [set(buckets_in(spans)) for spans in version]
        assert [len(own) for own in held] == pytest.approx(10_000 * shares / shares.sum(), abs=1.01)
        assert len(set().union(*held)) == sum(map(len, held)) == 10_000
        assert all(before <= own for before, own in zip(earlier, held, strict=True) if own)
        earlier = held


@pytest.mark.parametrize("duration", [None, 12])
@pytest.mark.parametrize("window", [1, 7, None])
@pytest.mark.parametrize("ramp", [{0: 1, 10: 0, 11: 1}, {0: 0.1, 5: 1, 12: 0.5}, {0: 1, 4: 0, 9: 0.2, 15: 1}])
def test_the_served_share_is_no_more_than_simulated_units_get(ramp, window, duration):
    steps = [RampStep(at=START + day * DAY, traffic=share) for day, share in ramp.items()]
    guardrail = SimpleNamespace(margin=True, window=window and window * DAY)
    setup = SimpleNamespace(serving=SimpleNamespace(ramp=steps), design=SimpleNamespace(metrics=[guardrail]))
    setup.starts, setup.ends = START, duration and START + duration * DAY
    bound = served_share(setup, SimpleNamespace(last_batch_at=np.array([(START + 30 * DAY).timestamp()])))

    def traffic(days):
        return np.array(list(ramp.values()))[np.searchsorted(list(ramp), days, "right") - 1]

    entered, place, part = np.random.default_rng(0).random((3, 100_000))
    entered *= duration or 30
    is_in = place < traffic(entered)
    some_time_in_window = entered + part * np.minimum(window or 30, 30 - entered)
    served = (place < traffic(some_time_in_window))[is_in].mean()
    assert served - (0.45 if duration else 0.25) < bound <= served + 0.002
    assert bound < 1
