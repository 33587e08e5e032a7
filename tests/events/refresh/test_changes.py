"""Designs that change, on an events feed."""

from testkit.api import ok, refused
from tests.events.feed import BOUGHT, HOUR, REVENUE, START, shop


def fed(feed, id, exposures, **fields):
    feed.register(id, **fields)
    ok(feed.post(f"/experiments/{id}/exposures", exposures))
    return feed.refreshed(id)


def test_the_next_refresh_covers_a_late_metrics_and_segments_past(feed):
    exposures, events = shop()
    ok(feed.post("/events", events))
    exposures = [each | {"country": "DE" if at % 3 else "FR"} for at, each in enumerate(exposures)]
    whole = fed(feed, "whole", exposures)["results"][1]
    fed(feed, "test", exposures, metrics=[BOUGHT])
    guardrail = REVENUE | {"role": "guardrail", "better": "higher", "margin": None}
    ok(feed.http.patch("/experiments/test", json={"metrics": [guardrail], "segments": ["country"]}))
    assert feed.gate() == "wait"
    late = feed.refreshed()["results"][1]
    assert (late["mean"], late["missed"], feed.gate()) == (whole["mean"], 0, "pass")
    assert feed.get("/segments", by="country")["columns"][0]["units"] == 2000


def test_the_same_exposures_earn_one_discovery(feed):
    exposures, events = shop()
    ok(feed.post("/events", events))
    later = [each | {"time": each["time"] - HOUR} for each in exposures[:1500]]
    for id, sent, decision in ("a", exposures, "win"), ("b", exposures[300:], "invalid"), ("c", later, "win"):
        fed(feed, id, sent, metrics=[BOUGHT], trusted={"bought": ["2026-03-03", "2026-03-04"]})
        assert ok(feed.waited(f"/experiments/{id}/finalize"))["decision"] == decision


def test_a_draft_takes_no_exposures(feed):
    feed.register(draft=True, starts=START.isoformat())
    refused(feed.post("/experiments/test/exposures", shop(10)[0]), 409, "draft")
