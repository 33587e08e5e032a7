"""Nothing is decided on a load that is still arriving."""

from datetime import timedelta

import pytest

from alphaledger.events.refresh.loads import QUIET
from alphaledger.experiments.finalize import finalize_settled
from alphaledger.server.verification import verify
from testkit.api import ok, refused
from testkit.receiver import Receiver
from tests.events.feed import BOUGHT, DAY, HOUR, MINUTE, REVENUE, START, event, exposure, on_sqlite, shop

SECOND = timedelta(seconds=1)
FINALIZE = "/experiments/test/finalize"
SOON = BOUGHT | {"events": {"event": "order", "window": "1h"}}
EVER = BOUGHT | {"events": {"event": "order"}}
REFUNDED = {
    "name": "refunded",
    "type": "proportion",
    "role": "guardrail",
    "better": "lower",
    "margin": None,
    "events": {"event": "refund", "window": "1h"},
}
FINISHED = {"duration": "1d", "starts": START.isoformat(), "metrics": [SOON]}


def following(exposures, name="refund"):
    return [event(each["unit"], name, each["time"] + MINUTE) for each in exposures]


def passing(feed, **fields):
    """A finished test that passes, with refunds from a tenth of each arm. Returns its exposures."""
    feed.register(**FINISHED | {"metrics": [SOON, REFUNDED]} | fields)
    exposures, events = shop()
    feed.events(events)
    feed.events(following(exposures[::20] + exposures[1::20]))
    feed.expose(exposures)
    return exposures


def harm(exposures):
    return following(exposures[3::4])


@pytest.fixture
def changed():
    return {"webhooks_allow_private": True}


@pytest.fixture
def heard(feed):
    """A function that lists the webhook messages so far."""
    with Receiver() as receiver:
        webhook = ok(feed.http.post("/webhooks", json={"url": receiver.url}), 201)
        yield lambda: ok(feed.http.get(f"/webhooks/{webhook['id']}/messages"))["items"]


@pytest.mark.parametrize("is_announced_complete", [False, True])
@pytest.mark.parametrize(
    "plan",
    [{}, {"method": "mixture"}, {"metrics": [EVER]}, {"duration": ..., "max_units": 800}],
    ids=["duration", "mixture", "no window", "max_units"],
)
@on_sqlite
def test_two_files_give_the_same_last_look_as_one(feed, clock, plan, is_announced_complete):
    exposures, events = shop(rates=(0.2, 0.31))
    feed.events(events)
    for id in "whole", "test":
        feed.register(id, **FINISHED | {"ledger": None} | plan)
    feed.expose(exposures, "whole")
    for part in exposures[:1000], exposures[1000:]:
        feed.expose(part)
        feed.refreshed() if is_announced_complete else feed.unasked()
        clock.time += 10 * SECOND
    whole, parts = feed.refreshed("whole"), feed.get()
    assert (whole["significant"], parts["results"][0]["final"], parts["units"]) == (True, True, 2000)
    # A mixture's bound widens with any rise in the variance since the first look that counted.
    close = 0.05 if "method" in plan and is_announced_complete else 1e-6
    assert parts["p_value"] == pytest.approx(whole["p_value"], rel=close)
    assert parts["results"][0]["interval"] == pytest.approx(whole["results"][0]["interval"], rel=close)
    assert verify(feed.service).differences == []


@on_sqlite
def test_a_correction_replaces_a_last_look_that_had_passed(feed, clock):
    exposures = passing(feed)
    feed.refreshed()
    assert feed.gate() == "pass"
    clock.time += HOUR
    feed.events(following(exposures[::8], "order"))
    feed.refreshed()
    assert feed.gate() == "inconclusive"
    assert verify(feed.service).differences == []


@pytest.mark.parametrize(
    "plan",
    [{}, {"metrics": [EVER]}, {"duration": ..., "max_units": 2000}],
    ids=["duration", "no window", "max_units"],
)
@on_sqlite
def test_what_happens_after_the_last_look_is_no_second_try(feed, clock, plan):
    feed.register(**FINISHED | plan)
    exposures, _ = feed.fill(rates=(0.2, 0.2), seed=1)
    before = feed.refreshed()["p_value"]
    assert feed.gate() == "inconclusive"
    clock.time += 2 * DAY
    feed.fill(rates=(0.2, 0.9), start=START + 3 * DAY + MINUTE, first=2000)
    feed.events([event(each["unit"], time=START + 4 * DAY) for each in exposures[1::2]])
    assert (feed.refreshed()["p_value"], feed.gate()) == (pytest.approx(before), "inconclusive")


def test_nothing_passes_or_ends_by_itself_while_the_past_is_arriving(feed, clock, heard):
    refunds = harm(passing(feed, auto_finalize=True))
    for part in [], *(refunds[at::5] for at in range(5)):
        if part:
            feed.events(part)
        view = feed.unasked()
        finalize_settled(feed.service)
        assert (view["units"], feed.get()["status"]) == (2000, "running")
        assert feed.gate() != "pass"
        assert part or (heard() == [] and "being loaded" in feed.get("/gate")["reasons"][0])
        clock.time += 2 * SECOND
        feed.restart()
    ok(feed.waited("/experiments/test/refresh"))
    assert feed.get()["decision"] == "loss"
    assert verify(feed.service).differences == []


@on_sqlite
def test_a_pause_ends_a_load_and_leaves_one_look(feed, clock):
    passing(feed)
    for _ in range(2):
        assert feed.unasked()["gates"]["treatment"]["verdict"] == "wait"
        clock.time += QUIET / 2
    assert (feed.unasked()["looks"], feed.gate()) == (1, "pass")


@on_sqlite
def test_a_trickle_of_late_rows_holds_nothing_and_a_load_does(feed, clock):
    feed.register(metrics=[SOON, REFUNDED])
    exposures, _ = feed.fill(span=3 * DAY)
    feed.events(following(exposures[::20] + exposures[1::20]))
    for minute, each in enumerate(exposures[:12]):
        feed.events(following([each], "order") + following([each]))
        feed.expose([exposure(f"phone{minute}", each["variant"], each["time"])])
        feed.unasked()
        assert feed.gate() == ("pass" if minute * MINUTE >= QUIET else "wait")
        clock.time += MINUTE
    feed.events(following(exposures[:500], "unrelated"))
    assert feed.unasked()["gates"]["treatment"]["verdict"] == "pass"
    feed.events(following(exposures[100:160]))
    assert feed.unasked()["gates"]["treatment"]["verdict"] == "wait"


@on_sqlite
def test_a_cap_is_not_taken_from_part_of_a_load(feed):
    feed.register(metrics=[REVENUE | {"cap": {"quantile": 0.9}}])
    feed.fill()
    assert feed.unasked()["metrics"][0]["cap"]["value"] is None
    assert feed.refreshed()["metrics"][0]["cap"]["value"] > 0


def test_a_preview_and_a_confirmed_finalize_hold_all_that_was_acknowledged(feed):
    exposures = passing(feed)
    feed.refreshed()
    win = ok(feed.waited(f"{FINALIZE}/preview"))
    feed.events(harm(exposures))
    refused(feed.waited(FINALIZE, headers={"If-Match": win["etag"]}), 412, "has changed")
    loss = ok(feed.waited(f"{FINALIZE}/preview"))
    assert (win["decision"], loss["decision"]) == ("win", "loss")
    assert ok(feed.waited(FINALIZE, headers={"If-Match": loss["etag"]}))["decision"] == "loss"


@pytest.mark.parametrize(("body", "decision"), [({}, "win"), ({"invalid": "A wrong file"}, "invalid")])
@on_sqlite
def test_only_a_finalize_that_decides_takes_a_load_as_complete(feed, heard, body, decision):
    passing(feed)
    preview = ok(feed.waited(f"{FINALIZE}/preview"))
    assert (preview["decision"], "more may follow" in preview["consequences"][0]) == ("win", True)
    waiting = {"If-Match": feed.http.get("/experiments/test").headers["etag"]}
    refused(feed.waited(FINALIZE, headers=waiting), 412, "still be arriving")
    refused(feed.waited(FINALIZE, json={"shipped": "nobody"}), 422, "shipped")
    assert (feed.gate(), heard()) == ("wait", [])
    confirmed = {} if body else {"If-Match": preview["etag"]}
    assert ok(feed.waited(FINALIZE, json=body, headers=confirmed))["decision"] == decision


@on_sqlite
def test_events_that_leave_the_grounds_alone_refuse_no_finalize(feed, clock):
    feed.register()
    feed.fill(span=3 * DAY)
    feed.refreshed()
    seen = feed.http.get("/experiments/test").headers["etag"]
    for second in range(5):
        clock.time += SECOND
        feed.events([event("stranger", name, clock.time) for name in ("page", "order")])
        feed.expose([exposure(f"new{second}", time=clock.time)])
        feed.unasked()
    assert feed.http.get("/experiments/test").headers["etag"] != seen
    assert ok(feed.waited(FINALIZE, headers={"If-Match": seen}))["decision"] == "win"


@pytest.mark.parametrize("first_part", ["one arm's events", "one arm's exposures"])
@on_sqlite
def test_subscribers_hear_nothing_that_the_rest_of_a_load_would_undo(feed, clock, heard, first_part):
    feed.register(metrics=[SOON])
    exposures, events = shop(rates=(0.3, 0.3), seed=1)
    whole, halved = (feed.expose, exposures), (feed.events, events)
    if first_part == "one arm's exposures":
        whole, halved = halved, whole
    whole[0](whole[1])
    for arm in 0, 1:
        halved[0]([row for row in halved[1] if int(row["unit"][1:]) % 2 == arm])
        view = feed.unasked()
        assert (feed.gate(), view["health"], heard()) == ("wait", [], [])
        assert [badge["name"] for badge in view["headline"]["badges"]] == ["running"]
        clock.time += 10 * SECOND
    feed.refreshed()
    assert (feed.gate(), heard()) == ("wait", [])


@on_sqlite
def test_harm_is_announced_when_its_load_ends_and_stands_through_the_next(feed, clock, heard):
    feed.register(metrics=[SOON])
    exposures, _ = feed.fill(rates=(0.4, 0.2))
    feed.unasked()
    assert (feed.gate(), heard()) == ("wait", [])
    feed.refreshed()
    assert (feed.gate(), [each["type"] for each in heard()]) == ("fail", ["gate.changed"])
    feed.events(following(exposures[1::8], "order"))
    for _ in range(2):
        clock.time += SECOND
        feed.unasked()
        assert (feed.gate(), len(heard())) == ("fail", 1)
        feed.restart()


@on_sqlite
def test_a_load_does_not_bring_back_harm_that_had_cleared(feed, clock):
    feed.register(metrics=[SOON])
    feed.expose(exposures := shop()[0])
    for buyers, verdict in (exposures[:2], "wait"), (exposures[::8], "fail"), (exposures[1::8], "wait"):
        clock.time += SECOND
        feed.events(following(buyers, "order"))
        feed.refreshed()
        assert feed.gate() == verdict
    feed.events(following(exposures[2::8], "order"))
    feed.unasked()
    assert feed.gate() == "wait"


@on_sqlite
def test_a_load_replays_with_a_harmed_secondary_and_reused_data(feed, clock):
    refunded = {"name": "refunded", "type": "proportion", "better": "lower", "events": REFUNDED["events"]}
    exposures, events = shop()
    feed.events(events)
    feed.events(following(exposures[::20]) + harm(exposures))
    for id in "first", "test":
        feed.register(id, metrics=[SOON, refunded])
        feed.expose(exposures, id)
        view = feed.refreshed(id)
        if id == "first":
            assert ok(feed.waited("/experiments/first/finalize"))["decision"] == "win"
    assert [flag["check"] for flag in view["health"]] == ["reused_data"]
    assert view["results"][1]["verdict"] == "worse"
    clock.time += SECOND
    feed.events(following(exposures[::16], "order"))
    view = feed.unasked()
    assert "being loaded" in view["results"][0]["awaits"]
    assert ([flag["check"] for flag in view["health"]], feed.gate()) == (["reused_data"], "wait")
    assert verify(feed.service).differences == []
