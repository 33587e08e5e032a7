"""A unit whose value a metric can't use is set aside and counted, and does not fail the refresh."""

import pytest

from testkit.api import ok
from tests.events.feed import BOUGHT, REVENUE, event, exposure, flags, on_sqlite, result, shop

pytestmark = on_sqlite
BOUNDED = REVENUE | {"bounds": [0, 100], "role": "guardrail", "better": "higher", "margin": {"absolute": 50}}


def overspend(feed, exposures):
    sent = [event(each["unit"], time=each["time"], total=1e6) for each in exposures]
    ok(feed.post("/events", sent, feed.token("events")), 201)
    return feed.refreshed()


def test_a_few_totals_outside_the_bounds_hold_no_gate_but_more_do(feed):
    feed.register(metrics=[BOUGHT, BOUNDED])
    exposures, events = feed.fill()
    view = overspend(feed, exposures[:10])
    assert '"revenue" sets aside 10 units: "revenue" is outside the bounds [0, 100]' in flags(view)
    others = {each["unit"] for each in exposures[10:] if each["variant"] == "treatment"}
    total = sum(each["total"] for each in events if each["unit"] in others)
    assert result(view, "revenue")["mean"] == pytest.approx(total / 995)
    assert (result(view, "revenue")["units"], result(view)["units"]) == (995, 1000)
    assert feed.gate() == "pass"
    assert "sets aside 12 units" in flags(overspend(feed, exposures[10:12]))
    assert feed.gate() == "wait"


def test_totals_outside_the_bounds_in_one_arm_withhold_the_metric(feed):
    feed.register(metrics=[BOUGHT, BOUNDED])
    exposures, _ = feed.fill()
    view = overspend(feed, exposures[:80:2])
    assert '"revenue" is withheld' in flags(view)
    assert result(view, "revenue")["estimate"] is None
    assert feed.gate() == "wait"


def test_an_exposure_without_its_cluster_is_set_aside(feed):
    feed.register(metrics=[BOUGHT], columns={"cluster": "store"})
    exposures, events = shop()
    feed.events(events)
    feed.expose([each | {"store": f"s{number % 200}"} for number, each in enumerate(exposures)])
    before = feed.refreshed()
    feed.expose([exposure("stray")])
    view = feed.refreshed()
    assert '"bought" sets aside 1 unit: "store" is empty' in flags(view)
    assert result(view) | {"covers": None} == result(before) | {"covers": None}
    assert feed.gate() == "pass"
