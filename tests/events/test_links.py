"""Signing in decides nothing: links through the events feed."""

import random
from datetime import timedelta

import pytest

from alphaledger.experiments import records
from alphaledger.people.access import OPERATOR
from testkit.api import ok
from tests.events.feed import BOUGHT, DAY, HOUR, MINUTE, REVENUE, START, flags, on_sqlite, result, sums
from tests.events.test_upkeep import erase

ARMS = "control", "treatment"
pytestmark = on_sqlite


def message(kind, time, user=None, device=None, **more):
    return {"type": kind, "timestamp": time.isoformat(), "userId": user, "anonymousId": device} | more


def track(name, time, user=None, device=None, **properties):
    return message("track", time, user, device, event=name, properties=properties)


def viewed(arm, time, user=None, device=None):
    return track("Experiment Viewed", time, user, device, experiment_id="test", variation_name=ARMS[arm])


def send(feed, messages):
    for start in range(0, len(messages), 2000):
        ok(feed.http.post("/v1/batch", json={"batch": messages[start : start + 2000]}))
    assert feed.reasons() == []


def register(feed, metrics=(BOUGHT, REVENUE)):
    """All visitors come on the first day, so the shop is quiet afterwards."""
    feed.register(metrics=metrics, trusted={each["name"]: ["2026-03-03", "2026-03-04"] for each in metrics})


def visitors(people, signs_in=(0.3, 0.3), buys=(0.3, 0.3), second=0.0, name="order", both_ids=False):
    """Anonymous visitors. Each device is assigned by itself, and its variant decides whether it signs in."""
    draw, messages = random.Random(1), []
    for person in range(people):
        time, arms = START + draw.random() * DAY, [draw.randrange(2)]
        arms += [draw.randrange(2)] if draw.random() < second else []
        user, readiness = f"u{person}", draw.random()
        for at, arm in enumerate(arms):
            messages.append(viewed(arm, time + at * HOUR, device=f"d{person}.{at}"))
            if readiness < signs_in[arm]:
                messages.append(message("identify", time + at * HOUR + MINUTE, user, f"d{person}.{at}"))
        if draw.random() < buys[arms[0]]:
            device = f"d{person}.0" if both_ids else None
            then = time + draw.random() * 3 * HOUR
            messages.append(track(name, then, user, device, total=draw.randrange(5, 80)))
    return messages


def biases(feed):
    with feed.service.database.read() as connection:
        origins = records.load(connection, OPERATOR, "test").state.totals.origins
    return [tuple(vars(origin.link_bias["treatment"]).values()) for origin in origins]


def gate(view):
    return view["gates"]["treatment"]["verdict"]


@pytest.mark.parametrize("second", [0, 0.3])
def test_a_prompt_that_only_raises_sign_ins_wins_nothing(feed, second):
    register(feed)
    send(feed, visitors(6000, signs_in=(0.3, 0.55), second=second))
    view = feed.refreshed()
    assert gate(view) == "wait"
    for metric in "bought", "revenue":
        found = result(view, metric)
        assert found["estimate"] > 5 * found["standard_error"]
        assert found["verdict"] == "undecided"
        assert found["interval"][0] < 0
        assert found["relative"]["interval"][0] < 0
    assert "uneven_links" in flags(view)


@pytest.mark.parametrize("signs_in", [(0.5, 0.5), (0.4, 0.6)])
def test_a_real_gain_passes_with_or_without_a_prompt(feed, signs_in):
    register(feed)
    send(feed, visitors(12000, signs_in, buys=(0.4, 0.5)))
    view = feed.refreshed()
    assert gate(view) == "pass"
    assert ("uneven_links" in flags(view)) == (signs_in[0] != signs_in[1])


@pytest.mark.parametrize(("elsewhere", "verdict"), [(0, "pass"), (2000, "wait")])
def test_sign_ins_at_the_checkout_are_a_gain_unless_other_orders_could_have_been_revealed(
    feed, elsewhere, verdict
):
    """Nine in ten who sign in buy, and 30% more sign in."""
    register(feed, [BOUGHT])
    strangers = [track("order", START + at * DAY / elsewhere, f"x{at}") for at in range(elsewhere)]
    messages = visitors(6000, signs_in=(0.3, 0.39), buys=(0.9, 0.9))
    known = {each["userId"] for each in messages if each["type"] == "identify"}
    send(feed, [each for each in messages if each["userId"] in known or each["anonymousId"]] + strangers)
    view = feed.refreshed()
    assert (gate(view), "uneven_links" in flags(view)) == (verdict, bool(elsewhere))


def test_events_that_carry_the_exposed_id_need_no_allowance(feed):
    register(feed)
    send(feed, visitors(3000, signs_in=(0.1, 0.7), buys=(0.3, 0.4), both_ids=True))
    view = feed.refreshed()
    assert (gate(view), flags(view)) == ("pass", "")


@pytest.mark.parametrize("margin", [{"relative": 0.1}, {"absolute": 0.02}, None])
def test_fewer_sign_ins_hide_no_harm_from_a_guardrail(feed, margin):
    """Refunds rise by a third, and half as many are seen."""
    refunds = {"name": "refunded", "type": "proportion", "role": "guardrail", "better": "lower"}
    refunds |= {"events": {"event": "refund", "window": "1d"}, "margin": margin}
    register(feed, [BOUGHT, refunds])
    messages = visitors(6000, signs_in=(0.6, 0.3), buys=(0.3, 0.4), name="refund")
    draw = random.Random(2)
    for each in list(messages):
        variant = each.get("properties", {}).get("variation_name")
        if variant and draw.random() < (0.2, 0.4)[ARMS.index(variant)]:
            messages.append(each | {"event": "order", "properties": {}})
    send(feed, messages)
    view = feed.refreshed()
    assert result(view)["verdict"] == "better"
    assert result(view, "refunded")["estimate"] < -0.04
    assert gate(view) == "wait"
    assert [flag["blocks"] for flag in view["health"]] == [margin is None]


def test_a_real_gain_passes_when_three_in_ten_meet_it_on_a_second_device(feed):
    register(feed)
    send(feed, visitors(6000, signs_in=(1, 1), buys=(0.3, 0.375), second=0.3))
    view = feed.refreshed()
    assert (view["units"], gate(view)) == (6000, "pass")
    assert [(flag["check"], flag["blocks"]) for flag in view["health"]] == [("multiple_exposure", False)]


@pytest.mark.parametrize(("linked", "saves"), [(-HOUR, True), (MINUTE, False)])
def test_history_comes_only_through_links_from_before_the_exposure(feed, linked, saves):
    register(feed, [REVENUE | {"events": REVENUE["events"] | {"cuped": "7d"}}])
    draw, messages = random.Random(0), []
    for person in range(400):
        time, total, user = START + draw.random() * DAY, draw.randrange(5, 80), f"u{person}"
        messages += [
            viewed(person % 2, time, device=f"d{person}"),
            message("identify", time + MINUTE, user, f"d{person}"),
            track("order", time - 2 * DAY, user, total=total),
            track("order", time + HOUR, user, total=total + draw.randrange(5)),
        ]
    send(feed, messages)
    feed.refreshed()
    earlier = [each for each in messages if each["type"] == "identify"]
    exposed = [each for each in messages if each.get("event") == "Experiment Viewed"]
    for link, exposure in zip(earlier, exposed, strict=True):
        link["timestamp"] = (START.fromisoformat(exposure["timestamp"]) + linked).isoformat()
    send(feed, earlier)
    saved = result(feed.refreshed(), "revenue")["traffic_saved"]
    assert saved > 0.9 if saves else not saved


def test_every_kind_of_metric_allows_for_a_prompt(feed):
    order = {"event": "order", "window": "1d"}
    total = order | {"value": "total", "aggregate": "sum"}
    metrics = [
        {"name": "orders", "events": order | {"aggregate": "count", "cuped": "7d"}},
        {"name": "capped", "events": total, "cap": 40},
        {"name": "large", "type": "proportion", "events": order | {"where": {"total": {"gt": 30}}}},
        {"name": "p90", "type": "quantile", "quantile": 0.9, "events": total},
        {
            "name": "basket",
            "denominator": "baskets",
            "type": "ratio",
            "events": total | {"denominator": order | {"aggregate": "count"}},
        },
    ]
    register(feed, [metric | {"role": "primary"} for metric in metrics])
    send(feed, visitors(4000, signs_in=(0.3, 0.55)))
    view = feed.refreshed()
    assert [each["verdict"] for each in view["results"]] == ["undecided"] * 5
    assert [(flag["metric"], flag["blocks"]) for flag in view["health"]] == [
        ("p90", True),
        *((name, False) for name in ("orders", "capped", "large")),
    ]


def test_a_prompt_that_merges_away_second_devices_wins_nothing(feed):
    """Only the first device orders, so merging the second takes a zero out of its arm."""
    register(feed, [BOUGHT])
    messages = visitors(4000, signs_in=(0, 0), buys=(0.8, 0.8), second=1, both_ids=True)
    for each in list(messages):
        if each.get("properties", {}).get("variation_name") == "treatment":
            person, device = each["anonymousId"][1:].split(".")
            if device == "1" and int(person) % 5 == 0:
                messages.append(message("identify", START + DAY + 5 * HOUR, f"u{person}", f"d{person}.1"))
    send(feed, messages)
    assert gate(feed.refreshed()) == "wait"
    [(low, high, _)] = biases(feed)
    # The control's mean is 0.4, and 8% of the treatment's devices are gone.
    assert (low, high) == pytest.approx((-0.033, 0.033), abs=0.003)


def test_devices_from_before_the_start_are_not_taken_for_units_that_a_link_merged(feed):
    feed.register(
        metrics=[BOUGHT], starts=START.isoformat(), trusted={"bought": ["2026-03-03", "2026-03-04"]}
    )
    messages = visitors(4000, signs_in=(0, 0), buys=(0.3, 0.4), both_ids=True)
    for person in range(1000):  # Before the start, each of them saw the control on two devices.
        for at in 0, 1:
            device, time = f"early{person}.{at}", START - DAY + at * HOUR
            messages += [
                viewed(0, time, device=device),
                message("identify", time + MINUTE, f"e{person}", device),
            ]
    send(feed, messages)
    view = feed.refreshed()
    assert (view["population"]["before_start"], gate(view)) == (1000, "pass")


def test_links_that_come_in_any_order_give_what_a_fresh_start_gives(feed, clock):
    clock.time = START + 12 * DAY  # The cohorts have closed, so their totals are kept.
    register(feed)
    messages = visitors(600, signs_in=(0.3, 0.55), second=0.3)
    random.Random(0).shuffle(messages)
    spare = [message("identify", START + 2 * DAY, f"u{person}", f"spare{person}") for person in range(300)]
    signed_in = [viewed(person % 2, START, f"member{person}") for person in range(100)]
    later = [
        message("identify", START + DAY, f"member{person}", f"tv{person}") for person in range(0, 100, 2)
    ]
    for part in messages[::2] + signed_in, messages[1::2], spare, later:
        send(feed, part)
        feed.refreshed()
    kept = biases(feed)
    feed.restart()
    feed.refreshed()
    assert biases(feed) == [pytest.approx(each) for each in kept]


def with_placeholder(people):
    """Three in ten visitors have the user id "0". Every fourth orders for 1."""
    messages = []
    for person in range(people):
        ids = {"user": "0" if person % 10 < 3 else None, "device": f"d{person}"}
        time = START + timedelta(seconds=60 * person)
        messages.append(viewed(person // 20 % 2, time, **ids))
        messages += [track("order", time + MINUTE, **ids, total=1)] * (person % 4 == 0)
    return messages


@pytest.mark.parametrize("first", [0, 200, 700])
def test_a_placeholder_links_nobody_whenever_it_shows_and_erasing_it_deletes_nobody(feed, first):
    register(feed)
    messages = with_placeholder(1000)
    if first:
        send(feed, messages[:first])
        feed.refreshed()
    send(feed, [*messages[first:], viewed(0, START, "0"), track("order", START + HOUR, "0", total=500)])
    view = feed.refreshed()
    assert (view["units"], sums(view, "revenue")) == (1000, [125, 125])
    [flag] = view["health"]
    assert (flag["check"], flag["blocks"], flag["metric"]) == ("placeholder_id", False, None)
    assert '"0" was sent together with 300 other ids' in flag["detail"]
    assert erase(feed, "0") == {"events": 1, "exposures": 1, "links": 300}
    assert "0" not in {row[0] for kind in ("events", "exposures", "links") for row in feed.stored(kind)}
    for _ in range(2):
        view = feed.refreshed()
        assert (view["units"], sums(view, "revenue"), flags(view)) == (1000, [125, 125], "")
        feed.restart()


def test_erasing_a_visitor_takes_their_rows_from_under_a_placeholder(feed):
    register(feed)
    send(feed, [*with_placeholder(1000), message("identify", START + HOUR, "dana", "d0")])
    feed.refreshed()
    assert erase(feed, "dana") == {"events": 1, "exposures": 1, "links": 2}
    for _ in range(2):
        view = feed.refreshed()
        assert (view["units"], sums(view, "revenue")) == (999, [124, 125])
        feed.restart()


def test_an_erased_anonymous_id_leaves_the_rows_of_its_user(feed):
    send(feed, [track("order", START, "kim", "tablet", total=5)])
    assert erase(feed, "tablet") == {"events": 0, "exposures": 0, "links": 1}
    assert feed.stored() == [("kim", "order", START, '{"total":"5"}')]
