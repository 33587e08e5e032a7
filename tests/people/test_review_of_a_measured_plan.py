"""A draft's power can be worked out from the stored events."""

import pytest

from testkit.api import ok, refused
from testkit.people import person
from tests.events.conftest import changed, clock, feed, settings  # noqa: F401
from tests.events.feed import REVENUE
from tests.events.test_planning import ask, rows, shop  # noqa: F401


@pytest.mark.storage
def test_the_reviewer_sees_the_power_of_a_plan_with_an_entry(feed, ask):  # noqa: F811
    def assume(**assumptions):
        return feed.http.put("/experiments/test/assumptions", json=assumptions, headers=dana)

    feed.events(rows(*shop(people=600)))
    ok(feed.http.patch("/ledgers/default", json={"review": True}))
    dana, eve = person(feed.service, "dana"), person(feed.service, "eve", ledgers=["default"])
    fields = {"variants": ["a", "b"], "metrics": [REVENUE], "duration": "14d", "lateness": "0"}
    feed.register(draft=True, owner="dana@shop.example", **fields)
    effect = {"relative": 0.3}
    refused(assume(entry="vist", effect=effect), 422, 'no event "vist"')
    ok(assume(entry="visit", effect=effect, units_per_day=None))
    sheet = ok(feed.http.get("/experiments/test/review", headers=eve))
    assert sheet["power"] == ok(ask(ledger="default", effect=effect, **fields))["stated"]["power"]
    ok(feed.http.post("/experiments/test/approve", headers=eve | {"If-Match": sheet["etag"]}))
    assert ok(feed.http.post("/experiments/test/start", headers=dana))["status"] == "running"
