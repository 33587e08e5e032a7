"""An experiment shows the rows that the service refused, and a material or uneven loss blocks it."""

import re

import numpy as np
import pytest
from sqlalchemy import func, select

from alphaledger import context
from alphaledger.analysis.health.losses import Loss
from alphaledger.db.schema import refused_rows
from alphaledger.events.refused import SAMPLE_ROWS, delete_unneeded
from testkit.api import ok, refused
from tests.events.feed import BOUGHT, DAY, MINUTE, START, event, exposure, on_sqlite, shop
from tests.events.test_segment import send, track, viewed


def verdict(feed):
    return ok(feed.http.get("/experiments/test/gate"))["verdict"]


def found(feed):
    """Whether the flag blocks, and its text; None without one."""
    context.simulated_time.time += MINUTE  # A refusal alone shows at the next periodic refresh.
    flags = [flag for flag in feed.refreshed()["health"] if flag["check"] == "refused_rows"]
    return (flags[0]["blocks"], flags[0]["detail"]) if flags else None


def as_track(order, **changed):
    return track(user=order["unit"], time=order["time"], total=order["total"]) | changed


def in_control(row):
    return int(row["unit"][1:]) % 2 == 0


def rows_held(feed):
    with feed.service.database.read() as connection:
        return connection.scalar(select(func.count()).select_from(refused_rows))


def load_without(feed, is_lost, **options):
    """Returns the orders that were left out."""
    feed.register()
    exposures, orders = shop(**options)
    feed.events([order for at, order in enumerate(orders) if not is_lost(at, order)])
    feed.expose(exposures)
    return [order for at, order in enumerate(orders) if is_lost(at, order)]


def test_orders_refused_in_one_arm_block_a_false_win_until_they_are_sent_again(feed):
    lost = load_without(feed, lambda at, order: in_control(order) and at % 2, units=4000, rates=(0.25, 0.25))
    assert found(feed) is None
    assert verdict(feed) == "pass"
    for _ in range(2):
        send(feed, *(as_track(order, type="Track") for order in lost))
    feed.restart()
    blocks, detail = found(feed)
    assert blocks
    assert f'{len(lost)} in "control", 0 in "treatment"' in detail
    assert '"type" is "Track"' in detail
    assert verdict(feed) == "wait"
    send(feed, *map(as_track, lost))
    assert found(feed) is None


@pytest.mark.parametrize(
    ("is_lost", "blocks"),
    [
        (lambda at, order: at % 50 == 0, False),
        (lambda at, order: at % 10 == 0, True),
        (lambda at, order: at % 25 == 0 and in_control(order), True),
    ],
    ids=["small and even", "material", "small and uneven"],
)
@on_sqlite
def test_a_loss_is_shown_and_blocks_if_it_is_material_or_uneven(feed, is_lost, blocks):
    lost = load_without(feed, is_lost, units=8000)
    send(feed, *(as_track(order, type="Track") for order in lost))
    assert found(feed)[0] is blocks
    assert verdict(feed) == ("wait" if blocks else "pass")


@on_sqlite
def test_an_override_lifts_a_loss_only_while_it_is_even(feed):
    lost = load_without(feed, lambda at, order: at % 10 == 0 or (at % 3 == 0 and in_control(order)))
    override = {"check": "refused_rows", "reason": "They came from a load test"}
    everyone = [order for at, order in enumerate(shop()[1]) if at % 10 == 0]
    send(feed, *(as_track(order, type="Track") for order in everyone))
    assert (found(feed)[0], verdict(feed)) == (True, "wait")
    ok(feed.http.post("/experiments/test/overrides", json=override))
    assert (found(feed)[0], verdict(feed)) == (False, "pass")
    send(feed, *(as_track(order, type="Track") for order in lost))
    assert (found(feed)[0], verdict(feed)) == (True, "wait")
    refused(feed.http.post("/experiments/test/overrides", json=override), 409, "can't lift")


@on_sqlite
def test_excluded_units_are_neither_charged_nor_a_cover_for_a_loss(feed):
    feed.register(exclude={"bot": True})
    exposures, orders = shop()
    crawlers, visits = shop(units=8000, rates=(1, 1), first=10_000)
    feed.expose([row | {"bot": row["unit"] in {"u0", "u1"}} for row in exposures])
    feed.expose([row | {"bot": True} for row in crawlers])
    feed.events([order for at, order in enumerate(orders) if at % 10] + visits[200:])
    send(feed, *(as_track(visit, type="Track") for visit in visits[:200:2]))
    assert found(feed) is None
    send(feed, *(as_track(order, type="Track") for order in orders[::10]))
    assert found(feed)[0] is True


def test_chance_alone_seldom_makes_a_loss_uneven():
    draw = np.random.default_rng(0)

    def arm(rows, share):
        lost = draw.binomial(rows, share)
        return Loss(lost, rows - lost, lost)

    assert sum(arm(9000, 0.02).differs_from(arm(1000, 0.02)) for _ in range(1000)) <= 10
    assert all(arm(5000, 0.03).differs_from(arm(5000, 0.005)) for _ in range(100))


@on_sqlite
def test_a_public_tokens_few_bad_rows_and_those_that_nothing_counts_do_not_block(feed):
    feed.register()
    feed.register("visits", metrics=[BOUGHT | {"events": {"event": "visit", "window": "1d"}}])
    feed.fill()
    bad = {"type": "Track"}
    uncounted = [track("visit", f"u{n}", START + DAY) | bad for n in range(500)]
    uncounted += [track("order", f"stranger {n}", START + DAY) | bad for n in range(200)]
    uncounted += [track("order", f"u{n}", START + 2.5 * DAY) | bad for n in range(200)]
    send(feed, *uncounted)
    assert found(feed) is None
    few = [track("order", f"u{n % 10 * 2}", START + DAY) | bad | {"messageId": n} for n in range(50)]
    ok(feed.http.post("/v1/batch", json=[*few, viewed("nobody", "B")], headers=feed.token("events")))
    assert found(feed)[0] is False
    assert verdict(feed) == "pass"


@on_sqlite
def test_orders_without_an_id_block_when_they_are_many(feed):
    lost = load_without(feed, lambda at, order: in_control(order) and at % 2)
    send(feed, *(as_track(order, userId="undefined") for order in lost))
    assert found(feed)[0] is True
    assert f"{len(lost)} in no known variant" in found(feed)[1]
    send(feed, *map(as_track, lost))
    assert found(feed) is None


@on_sqlite
def test_live_orders_with_an_unreadable_time_are_charged_to_the_moment_they_came(feed, clock):
    lost = load_without(feed, lambda at, order: in_control(order) and at % 8 == 0)
    for at, order in enumerate(lost):
        clock.time = order["time"]
        if at % 2:
            send(feed, as_track(order, timestamp=1772409600))
        else:
            refused(feed.http.post("/events", json=order | {"time": "now"}), 422)
    clock.time = START + 3 * DAY
    assert f'{len(lost)} in "control"' in found(feed)[1]
    feed.events(lost)
    assert found(feed) is None


@pytest.mark.parametrize("fault", ["time", "unit", "key"])
@on_sqlite
def test_a_table_that_is_refused_whole_is_charged_until_it_is_corrected(feed, fault):
    lost = load_without(feed, lambda at, order: at % 3 == 0)
    rows, key = [order | {"time": order["time"].isoformat()} for order in lost], {"Idempotency-Key": "k"}
    ok(feed.post("/events", [event(name="visit")], key))
    bad = {"time": [event(time="soon")], "unit": [event(unit="", time=rows[0]["time"])], "key": []}[fault]
    refused(feed.post("/events", rows + bad, key), 422)
    assert found(feed)[0] is True
    assert f'refused {len(lost)} "order" events' in found(feed)[1]
    feed.events(rows)
    assert found(feed) is None


@pytest.mark.parametrize("changed", [{"events_per_second": 1}])
@pytest.mark.parametrize("route", ["table", "segment"])
@on_sqlite
def test_rows_past_the_rate_limit_are_charged_until_the_retry(feed, route):
    lost, app = load_without(feed, lambda at, order: at % 3 == 0), feed.token("events")
    ok(feed.post("/events", [event(name="visit")] * 500, app))
    if route == "table":
        refused(feed.post("/events", lost, app), 429)
    else:
        refused(feed.http.post("/v1/batch", json=list(map(as_track, lost)), headers=app), 429)
    assert found(feed)[0] is True
    feed.events(lost)
    assert found(feed) is None


@pytest.mark.parametrize("route", ["table", "segment"])
@on_sqlite
def test_exposures_sent_to_a_draft_are_charged_once_it_runs(feed, route):
    feed.register(draft=True)
    exposures, orders = shop()
    early, later = exposures[:400], exposures[400:]
    if route == "table":
        refused(feed.post("/experiments/test/exposures", early), 409)
    else:
        send(feed, *(viewed(each["unit"], each["variant"], each["time"]) for each in early))
    ok(feed.http.post("/experiments/test/start"))
    feed.events(orders)
    feed.expose(later)
    assert '(20.0%; 200 in "control", 200 in "treatment")' in found(feed)[1]
    assert verdict(feed) == "wait"
    feed.expose(early)
    assert found(feed) is None
    assert verdict(feed) == "pass"


@on_sqlite
def test_a_label_for_users_outside_the_experiment_can_be_stated_while_it_runs(feed):
    feed.register()
    feed.fill()
    send(feed, *(viewed(f"outside {n}", "off") for n in range(300)))
    assert found(feed)[0] is True
    labels, author = {"1": "treatment"}, feed.token("write")
    ok(feed.http.patch("/experiments/test", json={"variant_labels": labels}, headers=author))
    change = {"variant_labels": labels | {"off": None}, "reason": "These users are outside the rollout"}
    refused(feed.http.patch("/experiments/test", json=change, headers=author), 403)  # It lifts a block.
    ok(feed.http.patch("/experiments/test", json=change))
    assert found(feed) is None
    assert feed.expose([exposure("a", "off"), exposure("b", "1")])["stored"] == 1
    assert feed.expose([exposure("a", "off")])["stored"] == 0
    assert feed.stored("exposures")[-1][:2] == ("b", "treatment")
    for labels in {"control": "treatment"}, {"2": "third"}:
        refused(feed.http.patch("/experiments/test", json={"variant_labels": labels}), 422, "variant_labels")


@on_sqlite
def test_a_token_tied_to_another_ledger_charges_nothing(feed):
    ok(feed.http.post("/ledgers", json={"name": "own"}))
    feed.register()
    tied = feed.token("events", ledgers=["own"])
    refused(feed.post("/events", [event()], tied), 403)
    refused(feed.post("/experiments/test/exposures", [exposure()], tied), 404)
    assert rows_held(feed) == 0


def test_a_large_loss_is_estimated_from_a_bounded_sample_that_goes_with_its_experiment(feed, clock):
    feed.register()
    feed.fill()
    for part in range(4):
        refused(
            feed.post("/experiments/test/exposures", [exposure(f"{part}-{n}", "B") for n in range(5000)]), 422
        )
    assert rows_held(feed) == SAMPLE_ROWS
    estimate = re.search(r"about ([\d,]+)", found(feed)[1])[1]
    assert int(estimate.replace(",", "")) == pytest.approx(20_000, rel=0.15)
    delete_unneeded(feed.service)
    assert rows_held(feed) == SAMPLE_ROWS
    clock.time += DAY  # Finalizing would wait for a refresher that is keeping up.
    feed.finalize(invalid="The labels were wrong")
    delete_unneeded(feed.service)
    assert rows_held(feed) == 0


def test_erasing_a_unit_erases_its_refused_rows(feed):
    feed.register()
    send(feed, viewed("u1", "B"), viewed("u\0 2", "B\0"), track() | {"type": "Track"})
    assert rows_held(feed) == 3
    ok(feed.http.delete("/units/u1"))
    assert rows_held(feed) == 1
