"""Who counts on the events feed: the plan's dates, exclusions and closed days."""

import pytest

from alphaledger.server.verification import verify
from testkit.api import ok, refused
from tests.events.feed import BOUGHT, DAY, HOUR, START, exposure, flags, on_sqlite, shop, sums

pytestmark = on_sqlite


def counts(view):
    return {name: count for name, count in view["population"].items() if count and isinstance(count, int)}


def checks(view):
    return {flag["check"] for flag in view["health"]}


def crawlers(size=700, **properties):
    return [exposure(f"bot{n}", "control", START + n * DAY / size) | properties for n in range(size)]


@pytest.fixture
def stated(feed, clock):
    """Registers at the start, as an honest author does, and returns to today."""

    def register(id="test", **fields):
        today, clock.time = clock.time, START
        feed.register(id, **{"starts": START.isoformat()} | fields)
        clock.time = today

    return register


def test_units_first_exposed_before_a_stated_start_are_counted_apart(feed, stated):
    stated()
    early, _ = feed.fill(units=1000, rates=(0.2, 0.5), start=START - 2 * DAY)
    feed.fill(units=1000, rates=(0.2, 0.2), first=1000, seed=1)
    feed.expose([each | {"time": START + HOUR} for each in early[:100]])
    view = feed.refreshed()
    assert (view["units"], feed.gate()) == (1000, "wait")
    assert counts(view) == {
        "received": 2100,
        "repeated": 100,
        "before_start": 1000,
        "outside": 1000,
        "counted": 1000,
        "analysed": 1000,
    }


def test_without_a_stated_start_earlier_exposures_count(feed):
    feed.register(duration="14d")
    feed.fill(units=1000)
    assert feed.refreshed()["units"] == 1000


def test_the_plan_holds_its_start_and_not_its_end(feed, stated):
    stated(duration="1d")
    tick = HOUR / 3.6e9
    times = START - tick, START, START + DAY - tick, START + DAY
    feed.expose([exposure(f"u{n}", time=time) for n, time in enumerate(times)])
    found = counts(feed.refreshed())
    assert (found["before_start"], found["counted"], found["after_end"]) == (1, 2, 1)


def test_a_launched_winner_whose_flag_keeps_logging_stays_a_win(feed, clock, stated):
    stated(duration="14d")
    clock.time = START + 16 * DAY
    exposures, _ = feed.fill(units=2000, span=14 * DAY)
    feed.refreshed()
    clock.time += HOUR
    before = feed.refreshed()
    assert feed.gate() == "pass"
    clock.time = START + 400 * DAY
    launch = START + 17 * DAY
    feed.expose([exposure(f"new{n}", "treatment", launch) for n in range(700)])
    feed.expose([exposure(each["unit"], "treatment", launch) for each in exposures])
    feed.refreshed()
    clock.time += HOUR
    view = feed.refreshed()
    assert (flags(view), feed.gate(), sums(view)) == ("", "pass", sums(before))
    assert (counts(view)["after_end"], counts(view)["repeated"], view["progress"]["fraction"]) == (
        700,
        2000,
        1,
    )
    assert ok(feed.waited("/experiments/test/finalize", json={}))["decision"] == "win"
    assert verify(feed.service).differences == []


def test_a_second_variant_within_the_plan_is_still_noticed(feed, stated):
    stated(duration="14d")
    exposures, _ = feed.fill()
    feed.expose([exposure(each["unit"], "treatment", START + 2 * DAY) for each in exposures])
    assert "multiple_exposure: 1,000 units" in flags(feed.refreshed())


def test_exclude_leaves_marked_crawlers_out_of_every_arm(feed):
    feed.register("plain")
    feed.register(exclude={"agent": {"contains": "bot"}})
    for id in "plain", "test":
        feed.fill(id)
        feed.expose(crawlers(agent="GoogleBot/2.1"), id)
    assert "sample_ratio_mismatch" in flags(feed.refreshed("plain"))
    view = feed.refreshed()
    assert (flags(view), view["phases"][0]["units"], counts(view)["excluded"]) == ("", [1000, 1000], 700)
    assert "Excluded: −700" in feed.http.get("/experiments/test/readout").text


def test_only_the_first_exposure_decides_an_exclusion(feed):
    feed.register(exclude={"plan": "staff"})
    later = START + HOUR
    feed.expose([exposure("a") | {"plan": "free"}, exposure("b") | {"plan": "staff"}, exposure("c")])
    feed.refreshed()
    feed.expose(
        [
            exposure(unit, "treatment", later) | {"plan": plan}
            for unit, plan in [("a", "staff"), ("b", "free")]
        ]
        + [exposure("c", time=later) | {"plan": "staff"}]
    )
    found = counts(feed.refreshed())
    assert (found["counted"], found["excluded"]) == (2, 1)


def test_a_design_can_exclude_units_by_id(feed):
    feed.register(exclude={"unit": ["u1", "u2", "nobody"]})
    feed.fill(units=100)
    assert counts(feed.refreshed())["excluded"] == 2


def test_the_companys_exclusions_reach_running_and_new_experiments_but_no_decision(feed):
    for id in "test", "ended":
        feed.register(id)
        feed.fill(id, seed=len(id), first=0 if id == "test" else 5000, span=3 * DAY - 2 * HOUR)
        feed.expose(crawlers(20, is_bot="t"), id)
        feed.refreshed(id)
    decided = ok(feed.waited("/experiments/ended/finalize", json={}))
    ok(feed.http.put("/exclusions", json={"where": {"is_bot": True}, "units": ["u1", "u2"]}))
    assert feed.gate() == "wait"
    assert "The next refresh applies them" in flags(feed.get())
    feed.register("new")
    feed.expose([*crawlers(5, is_bot="true"), exposure("u2"), exposure("u3")], "new")
    view = feed.refreshed()
    assert (counts(view)["excluded"], checks(view), feed.gate()) == (22, {"override"}, "pass")
    assert counts(feed.get(id="new"))["excluded"] == 6
    assert feed.get(id="ended") == decided
    [entry] = [each for each in feed.get("/log")["items"] if each["action"] == "exclusions"]
    assert entry["after"] == {"where": {"is_bot": ["true"]}, "units": 2}
    assert verify(feed.service).differences == []


def test_a_change_of_the_companys_exclusions_keeps_the_earlier_looks(feed, clock):
    feed.register()
    feed.fill()
    for _ in range(3):
        clock.time += DAY
        feed.refreshed()
    first = feed.get("/history")["items"][0]
    ok(feed.http.put("/exclusions", json={"units": ["u1"]}))
    assert first["significant"]
    assert feed.get("/history")["items"][0] == first


def test_signing_in_as_an_excluded_user_after_the_exposure_excludes_nobody(feed):
    ok(feed.http.put("/exclusions", json={"units": ["staff"]}))
    feed.register()
    feed.expose([exposure("visitor"), exposure("u2")])
    link = {"type": "identify", "anonymousId": "visitor", "userId": "staff"}
    ok(feed.http.post("/v1/batch", json={"batch": [link | {"timestamp": (START + HOUR).isoformat()}]}))
    assert counts(feed.refreshed())["counted"] == 2


def test_the_companys_filter_spares_exposures_without_its_properties(feed):
    ok(feed.http.put("/exclusions", json={"where": {"environment": {"not": "production"}}}))
    feed.register()
    places = {"a": "production", "b": "staging", "c": None}
    feed.expose([exposure(unit) | {"environment": place} for unit, place in places.items()])
    assert counts(feed.refreshed())["excluded"] == 1


def shop_that_closes(feed, clock, closed, only=None):
    """Five weeks of steady orders, but none on the `closed` days, in every arm or `only` in one."""
    clock.time = START + 37 * DAY
    feed.register(metrics=[BOUGHT])
    exposures, events = shop(units=10_000, span=35 * DAY, rates=(0.3, 0.3))
    arms = {each["unit"]: each["variant"] for each in exposures}
    feed.events(
        [e for e in events if (e["time"] - START).days not in closed or only not in (None, arms[e["unit"]])]
    )
    feed.expose(exposures)
    return feed.refreshed()


def dates(days):
    return [f"{START + day * DAY:%Y-%m-%d}" for day in days]


def test_closed_days_are_stated_once_for_the_company(feed, clock):
    assert "the company's closed days" in flags(shop_that_closes(feed, clock, range(22, 26)))
    ok(feed.http.put("/closed-days", json={"days": dates(range(1, 5))}))
    assert "stale_source" in flags(feed.refreshed())
    ok(feed.http.put("/closed-days", json={"days": dates(range(22, 26))}))
    assert checks(feed.refreshed()) == {"override"}
    assert verify(feed.service).differences == []


def test_a_closed_day_does_not_excuse_the_silence_of_one_arm(feed, clock):
    ok(feed.http.put("/closed-days", json={"days": dates(range(22, 26))}))
    assert 'no event in "control"' in flags(shop_that_closes(feed, clock, range(22, 26), only="control"))


@pytest.mark.parametrize("path", ["/exclusions", "/closed-days"])
def test_only_an_admin_of_every_ledger_changes_the_companys_rules(feed, path):
    refused(feed.http.put(path, json={}, headers=feed.token("write")), 403, "admin")
    assert ok(feed.http.get(path, headers=feed.token("read"))) == ok(feed.http.put(path, json={}))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"days": ["25/12/2026"]}, "such as 2026-12-25"),
        ({"days": [0]}, "such as 2026-12-25"),
        ({"time_zone": "../BST"}, "Europe/London"),
        ({"weekdays": ["sat"]}, "saturday"),
    ],
)
def test_closed_days_that_could_be_misread_are_refused(feed, body, words):
    refused(feed.http.put("/closed-days", json=body), 422, words)
