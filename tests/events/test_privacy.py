"""What a token that is tied to a ledger may learn, and what a public token's few rows may do."""

import pytest

from alphaledger.events import privacy, retention
from alphaledger.events.required_events import fed_experiments, first_exposure
from alphaledger.server.verification import verify
from alphaledger.tables.events import EARLIEST
from testkit.api import ok, refused
from tests.events.feed import DAY, HOUR, REVENUE, START, event, exposure, flags, on_sqlite, result, shop

pytestmark = on_sqlite


def everything_shown(feed, token):
    paths = "", "/history", "/segments", "/gate", "/readout", "/eligibility"
    return " ".join(feed.http.get(f"/experiments/test{path}", headers=token).text for path in paths)


@pytest.mark.parametrize("padding", [0, 50])
@pytest.mark.parametrize("age", [2 * DAY, HOUR])
def test_a_tied_token_cannot_read_the_spend_of_the_one_user_whom_it_exposes(feed, clock, padding, age):
    tied, time = feed.token("write", ledgers=["default"]), clock.time - age
    feed.register(metrics=[REVENUE])
    spends = {"dana": 7300 * (padding + 1), "kim": 9100 * (padding + 1)}
    feed.events([event(user, time=time, total=total) for user, total in spends.items()])
    arms = zip(spends, ["control", "treatment"], strict=True)
    sent = [exposure(user + "x" * n, arm, time) for user, arm in arms for n in range(padding + 1)]
    ok(feed.post("/experiments/test/exposures", sent, tied), 201)
    assert feed.refreshed()["units"] == len(sent)
    shown = everything_shown(feed, tied)
    assert not [mean for mean in ("7300", "7,300", "9100", "9,100", "7299.9", "9099.9") if mean in shown]


def test_a_tied_token_gets_the_results_of_many_users_as_they_are(feed):
    feed.register()
    feed.fill()
    before = feed.refreshed()
    feed.token("read", ledgers=["default"])
    feed.restart()
    assert result(feed.refreshed(), "revenue")["estimate"] == result(before, "revenue")["estimate"]
    assert feed.gate() == "pass"


def test_a_tied_token_sees_only_the_shape_of_ids_and_cells(feed):
    tied = feed.token("read", ledgers=["default"])
    ok(feed.http.put("/exclusions", json={"units": ["staff-17"]}))
    feed.register()
    exposures, events = shop(400)
    feed.expose([each | {"unit": f"kim-{each['unit']}"} for each in exposures])
    feed.events([each | {"unit": f"KIM-{each['unit']}"} for each in events])
    feed.events([event("kim-u0", time=exposures[0]["time"], total="dana@example.com")])
    assert '"AAA-a9' in flags(feed.refreshed())
    assert '"total" holds "aaaa@aaaaaaa.aaa"' in flags(feed.get())
    assert not [
        text for text in ("kim-", "dana@", "staff-17") if text in everything_shown(feed, tied).lower()
    ]
    refused(feed.http.get("/exclusions", headers=tied), 403)


def test_flags_from_before_a_tied_token_was_made_are_masked(feed):
    exposures, events = shop(200)
    feed.events([each | {"unit": f"KIM-{each['unit']}"} for each in events])
    for id in "test", "running":
        feed.register(id)
        feed.expose([each | {"unit": f"kim-{each['unit']}"} for each in exposures], id)
    ended, done = ok(feed.waited("/experiments/test/finalize", json={})), set()
    privacy.mask_stored(feed.service, done)
    assert "KIM-" in flags(feed.get())
    tied = feed.token("read", ledgers=["default"])
    privacy.mask_stored(feed.service, done)
    assert '"AAA-a' in flags(feed.get())
    shown = everything_shown(feed, tied) + feed.http.get("/experiments", headers=tied).text
    assert "kim-" not in shown.lower()
    assert (feed.get()["decision"], feed.get()["results"]) == (ended["decision"], ended["results"])
    assert verify(feed.service).differences == []


@pytest.mark.parametrize("listing", [{"units": ["staff-17"]}, {"where": {"user_id": ["staff-17"]}}])
def test_a_tied_pipeline_gets_the_exclusions_only_if_they_list_no_ids(feed, listing):
    tied, path = feed.token("write", ledgers=["default"]), "/experiments/test/eligibility"
    feed.register(feed="snapshots")
    ok(feed.http.put("/exclusions", json={"where": {"is_staff": True}}))
    assert ok(feed.http.get(path, headers=tied)) == feed.get("/eligibility")
    ok(feed.http.put("/exclusions", json=listing))
    refused(feed.http.get(path, headers=tied), 403, "list ids")


def test_a_public_tokens_few_misspelt_ids_and_absurd_totals_are_set_aside_and_counted(feed):
    feed.register()
    exposures, _ = feed.fill(units=8000)
    before, app = feed.refreshed(), feed.token("events")
    misspelt = [event(each["unit"].upper(), time=each["time"], total=5) for each in exposures[:10]]
    ok(feed.post("/events", misspelt, app), 201)
    buyer = next(each for each in shop(8000)[1])
    ok(feed.post("/events", [event(buyer["unit"], time=buyer["time"], total=1e100)], app), 201)
    view = feed.refreshed()
    assert "10 ids" in flags(view)
    assert "sets aside some events of 1 unit" in flags(view)
    assert result(view, "revenue")["estimate"] == pytest.approx(result(before, "revenue")["estimate"])
    assert feed.gate() == "pass"


@pytest.mark.parametrize("changed", [{"events_days": 10}])
@pytest.mark.parametrize("stray", [EARLIEST, START - 400 * DAY])
def test_one_exposure_with_a_wrong_date_does_not_stop_retention(feed, clock, stray):
    feed.events([event(name="old", time=START - 200 * DAY)])
    feed.register()
    exposures, events = feed.fill()
    feed.expose([exposure("stray", time=stray)])
    with feed.service.database.read() as connection:
        [(number, setup)] = fed_experiments(connection).items()
        assert first_exposure(connection, number, setup) == min(each["time"] for each in exposures)
    clock.time += 11 * DAY
    retention.delete_expired(feed.service)
    assert feed.counts() == {"order": len(events)}
    assert "retention" not in flags(feed.refreshed())
    assert feed.gate() == "pass"
