import pytest

from testkit.api import ok, refused
from tests.events.feed import BOUGHT, DAY, START, flags, on_sqlite, shop

pytestmark = on_sqlite
CRASHED = {"name": "crashed", "role": "guardrail", "better": "lower", "margin": None}
CRASHED |= {"type": "proportion", "events": {"event": "crash", "window": "1d"}}
TRUSTED = {"crashed": ["control", "treatment"]}


@pytest.mark.parametrize(
    "change", [{"trusted": TRUSTED}, {"lateness": "2h"}, {"weights": [2, 1]}, {"exclude": {"bot": True}}]
)
def test_a_change_that_could_lift_a_block_is_an_override(feed, change):
    feed.register(metrics=[BOUGHT, CRASHED])
    feed.fill()
    assert "stale_source" in flags(feed.refreshed())
    refused(feed.http.patch("/experiments/test", json=change, headers=feed.token("write")), 403, "override")
    ok(feed.http.patch("/experiments/test", json=change | {"reason": "I checked the logs"}))
    feed.refreshed()
    assert any("I checked the logs" in reason for reason in feed.get("/gate")["reasons"])


def test_trusting_less_is_no_override(feed):
    feed.register(metrics=[BOUGHT, CRASHED], trusted=TRUSTED)
    feed.fill()
    feed.refreshed()
    view = ok(feed.http.patch("/experiments/test", json={"trusted": None}, headers=feed.token("write")))
    assert view["overrides"] == []


def test_an_overridden_mismatch_stays_lifted_over_later_refreshes(feed):
    feed.register(weights=[1, 2])
    feed.fill()
    assert "sample_ratio_mismatch" in flags(feed.refreshed())
    ok(
        feed.http.post(
            "/experiments/test/overrides", json={"check": "sample_ratio_mismatch", "reason": "50/50"}
        )
    )
    feed.fill(units=400, first=2000, seed=1)
    assert (feed.refreshed()["units"], feed.gate()) == (2400, "pass")


def test_the_same_exposures_get_one_try_and_the_same_users_any_number(feed, clock):
    feed.register("first")
    exposures, _ = feed.fill("first")
    feed.refreshed("first")
    clock.time += DAY / 100
    feed.register("again")
    feed.expose(exposures[50:], "again")
    # Another assignment of the same users, which happens to favour its treatment too.
    feed.register("neighbour")
    swapped = {"control": "treatment", "treatment": "control"}
    others = [e | {"variant": swapped[e["variant"]]} if at % 14 < 2 else e for at, e in enumerate(exposures)]
    feed.expose(others, "neighbour")
    for _ in range(2):
        clock.time += DAY / 100
        feed.refreshed("again")
        assert [feed.gate(id) for id in ("first", "again", "neighbour")] == ["pass", "wait", "pass"]


def test_exposures_from_before_a_stake_do_not_count(feed, clock):
    feed.register(stake=5)
    feed.fill()
    exposures, events = shop(units=200, first=5000, start=START + 3 * DAY)
    clock.time += 3 * DAY
    feed.events(events)
    feed.expose(exposures)
    assert feed.refreshed()["units"] == 200
