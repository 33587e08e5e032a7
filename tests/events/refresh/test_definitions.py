"""What a metric makes of events is the same on the events feed and in `sync`, and as plain Python has it."""

import random
import shutil
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import polars as pl
import pytest

from alphaledger import Client
from alphaledger.errors import Invalid
from alphaledger.events.refresh import engine
from alphaledger.schemas.design import Design
from alphaledger.warehouse import sync
from alphaledger.warehouse.join.pinning import definition
from alphaledger.warehouse.join.scope import Scope
from testkit.api import Api, ok, refused
from tests.events.feed import (
    BOUGHT,
    DAY,
    HOUR,
    MINUTE,
    REVENUE,
    START,
    event,
    exposure,
    flags,
    result,
    shop,
    sums,
)

NOW = START + 30 * DAY
TOTAL = REVENUE["events"]
ORDERS = {"event": "order", "aggregate": "count", "window": "1d"}
REFUNDS = {"event": "refund", "value": "total", "aggregate": "sum"}


@pytest.fixture
def database_url(sqlite_template, tmp_path):
    """Nothing here depends on where the service stores its data."""
    return f"sqlite:///{shutil.copy(sqlite_template, tmp_path)}"


@pytest.fixture(params=["events", "parquet", "csv"])
def analyse(request, tmp_path):
    """Returns an experiment's view with its gate's `verdict`, from the events feed or from `sync`."""

    def on_the_feed(metrics, exposures, events):
        feed = request.getfixturevalue("feed")
        request.getfixturevalue("clock").time = NOW
        feed.register(metrics=metrics)
        feed.events(events)
        feed.expose(exposures)
        return feed.refreshed() | {"verdict": feed.gate()}

    def synced(metrics, exposures, events, **assignments):
        server, id = request.getfixturevalue("server"), uuid4().hex
        for name, rows in ("exposures", exposures), ("events", events):
            frame = pl.DataFrame(rows, infer_schema_length=None)
            getattr(frame, f"write_{request.param}")(tmp_path / f"{name}.{request.param}")
        columns = {"unit": "unit", "time": "time"}
        source = {
            "folder": tmp_path,
            "experiment": id,
            "assignments": {"table": f"exposures.{request.param}", "variant": "variant"}
            | columns
            | assignments,
            "events": {"*": {"table": f"events.{request.param}", "event": "event"} | columns},
        }
        with Client(server.url, server.token) as client:
            client.create_ledger(id)
            design = {"id": id, "ledger": id, "variants": ["control", "treatment"], "feed": "batches"}
            client.register(design | {"metrics": metrics})
            view = sync(source, client, as_of=NOW).experiment.model_dump(mode="json")
            return view | {"verdict": client.gate(id).verdict}

    return on_the_feed if request.param == "events" else synced


def held(view):
    """By metric, the text of its flag for invalid values."""
    return {flag["metric"]: flag["detail"] for flag in view["health"] if flag["check"] == "invalid_values"}


def arm(row):
    return int(row["unit"][1:]) % 2


def by_arm(rows, value=lambda row: 1):
    return [sum(value(row) for row in rows if arm(row) == side) for side in (0, 1)]


def messy_shop():
    """Orders around each exposure, some of them sent twice, and refunds days later."""
    draw, exposures, events = random.Random(5), [], []
    ages = [-2 * DAY, -HOUR, -5 * MINUTE, -MINUTE, 0 * DAY, HOUR, 23 * HOUR, DAY - MINUTE, DAY, 2 * DAY]
    for number in range(400):
        unit, time = f"u{number}", START + draw.randrange(9 * 1440) * MINUTE
        exposures.append(exposure(unit, ("control", "treatment")[number % 2], time))
        for order in range(draw.randrange(7)):
            properties = {
                # Every user's orders are numbered from 0, and some have no number.
                "order_id": None if draw.random() < 0.2 else f"o{order}",
                "total": draw.randrange(5, 80),
                "page": draw.choice(["/Checkout/pay", "/cart", "100%_off", None]),
                "is_test": draw.choice(["t", "f", "1", "0", "Yes", "no", "TRUE", "false", "0.0", None]),
            }
            for age in draw.sample(ages, draw.choice([1, 1, 2])):
                events.append(event(unit, "order", time + age, **properties) | {"age": age})
        if draw.random() < 0.4:
            age = draw.choice([-DAY, HOUR, 2 * DAY, 4 * DAY])
            events.append(event(unit, "refund", time + age, total=draw.randrange(5, 30)) | {"age": age})
    return exposures, events


def expected_values(events):
    """One unit's value for each of `DEFINITIONS`."""

    def within(start=0 * DAY, end=DAY, name="order", rows=events):
        return [row for row in rows if row["event"] == name and start <= row["age"] < end]

    def total(rows):
        return sum(row["total"] for row in rows)

    firsts = {}
    for position, row in enumerate(sorted(within(-9 * DAY, 9 * DAY), key=lambda row: row["age"])):
        firsts.setdefault(row["order_id"] or position, row)
    unique, tests = list(firsts.values()), ("t", "1", "Yes", "TRUE")
    return {
        "once": total(within(rows=unique)),
        "three": len(within()) >= 3,
        "two_different": len(within(rows=unique)) >= 2,
        "two_pages": len({row["page"] for row in within()} - {None}) >= 2,
        "net": total(within()) - total(within(end=3 * DAY, name="refund")),
        "kept": len(within()) - len(within(name="refund")),
        "early": total(within(-5 * MINUTE, DAY - 5 * MINUTE)),
        "checkout": sum(row["page"] == "/Checkout/pay" for row in within()),
        "literal": sum(row["page"] == "100%_off" for row in within()),
        "either": sum(
            row["page"] == "/cart" or (row["total"] > 50 and row["is_test"] in tests) for row in within()
        ),
        "real": sum(row["is_test"] not in tests for row in within()),
        "marked_real": sum(row["is_test"] not in (*tests, None) for row in within()),
    }


DEFINITIONS = {
    "once": TOTAL | {"once_per": "order_id"},
    "three": {"event": "order", "at_least": 3, "window": "1d"},
    "two_different": ORDERS | {"once_per": "order_id", "at_least": 2},
    "two_pages": ORDERS | {"aggregate": "count_distinct", "value": "page", "at_least": 2},
    "net": TOTAL | {"minus": REFUNDS | {"window": "3d"}},
    "kept": ORDERS | {"minus": {"event": "refund", "aggregate": "count"}},
    "early": TOTAL | {"delay": "-5m"},
    "checkout": ORDERS | {"where": {"page": {"contains": "checkout"}}},
    "literal": ORDERS | {"where": {"page": {"contains": ["%_", "it's"]}}},
    "either": ORDERS | {"where": {"any_of": [{"page": "/cart"}, {"total": {"gt": 50}, "is_test": True}]}},
    "real": ORDERS | {"where": {"is_test": {"not": True}}},
    "marked_real": ORDERS | {"where": {"is_test": False}},
}
METRICS = [
    {
        "name": name,
        "events": events,
        "type": "proportion" if "at_least" in events else "mean",
        "covariate": None,
    }
    for name, events in DEFINITIONS.items()
]


def by_unit(exposures, events):
    own = defaultdict(list)
    for row in events:
        own[row["unit"]].append(row)
    return [(row, own[row["unit"]]) for row in exposures]


def sent(events):
    return [{name: cell for name, cell in row.items() if name != "age"} for row in events]


def test_every_kind_of_definition_gives_what_plain_python_gives(analyse):
    exposures, events = messy_shop()
    view = analyse(METRICS, exposures, sent(events))
    units = [row | expected_values(own) for row, own in by_unit(exposures, events)]
    for name in DEFINITIONS:
        expected = by_arm(units, lambda unit, name=name: unit[name])
        assert min(expected) > 0
        assert sums(view, name) == pytest.approx(expected), name
    assert held(view) == {}
    assert next(metric["window"] for metric in view["metrics"] if metric["name"] == "net") == "3d"


def test_history_ends_where_an_early_window_opens_and_is_net_too(analyse, api):
    exposures, events = messy_shop()
    net = TOTAL | {"delay": "-5m", "minus": REFUNDS, "cuped": "3d"}
    view = analyse([{"name": "net", "events": net}], exposures, sent(events))

    def between(rows, start, end):
        inside = [row for row in rows if start <= row["age"] + 5 * MINUTE < end]
        return sum(row["total"] * (1 if row["event"] == "order" else -1) for row in inside)

    rows = [
        {"unit": row["unit"], "variant": row["variant"]}
        | {"net": between(own, 0 * DAY, DAY), "before": between(own, -3 * DAY, 0 * DAY)}
        for row, own in by_unit(exposures, events)
    ]
    [posted] = Api(api.http).analyse(
        pl.DataFrame(rows), "rows", metrics=[{"name": "net", "covariate": "before"}]
    )
    assert result(view, "net")["estimate"] == pytest.approx(posted["estimate"], rel=1e-9)


def test_late_events_before_an_exposure_reach_its_closed_cohort(feed, clock):
    """The order's first copy, two days before the exposure, arrives after the windows have closed."""
    clock.time = NOW
    feed.register(metrics=[metric for metric in METRICS if metric["name"] in ("once", "early", "net")])
    exposures, events = messy_shop()
    feed.expose(exposures)
    feed.events(sent([row for row in events if 0 * DAY <= row["age"] < DAY]))
    before = feed.refreshed()
    feed.events(sent([row for row in events if not 0 * DAY <= row["age"] < DAY]))
    after = feed.refreshed()
    units = [row | expected_values(own) for row, own in by_unit(exposures, events)]
    for name in "once", "early", "net":
        expected = by_arm(units, lambda unit, name=name: unit[name])
        assert sums(before, name) != sums(after, name) == pytest.approx(expected)


def test_an_order_that_a_reload_sends_again_counts_once(analyse):
    exposures, events = shop(rates=(0.25, 0.25))
    orders = [row | {"order_id": row["id"]} for row in events]
    reloads = [row | {"id": f"{row['id']}b", "time": row["time"] + MINUTE} for row in orders if arm(row)]
    once = {"name": "once", "events": TOTAL | {"once_per": "order_id"}}
    view = analyse([once, REVENUE], exposures, orders + reloads)
    control, treatment = by_arm(orders, lambda row: row["total"])
    assert (sums(view, "once"), sums(view, "revenue")) == ([control, treatment], [control, 2 * treatment])
    assert view["verdict"] == "wait"


def with_dollars(events):
    """Half of the control's orders have a total that is no number."""
    return [
        row | {"total": "$19.99" if not arm(row) and place % 2 else str(row["total"])}
        for place, row in enumerate(events)
    ]


def test_totals_that_are_not_finite_are_invalid_values(analyse):
    exposures, events = shop(rates=(0.25, 0.25))
    orders = [row | {"total": str(row["total"])} for row in events]
    for row, total in zip(orders, ["NaN", "inf", "-Infinity", "1e200"], strict=False):
        row["total"] = total
    view = analyse([BOUGHT, REVENUE], exposures, orders)
    assert "some events of 4 units" in held(view)["revenue"]
    assert sums(view) == by_arm(events)
    assert sums(view, "revenue") == by_arm(events[4:], lambda x: x["total"])


def test_a_total_that_is_no_number_holds_only_the_metrics_that_read_it(analyse):
    exposures, events = shop(rates=(0.25, 0.25))
    large = {"name": "large", "events": ORDERS | {"where": {"total": {"gt": 50}}}}
    readable = {"name": "readable", "events": TOTAL | {"where": {"total": {"not": "$19.99"}}}}
    net = {"name": "net", "events": ORDERS | {"minus": TOTAL}}
    bounded = {
        "name": "bounded",
        "events": TOTAL | {"aggregate": "mean"},
        "missing": "skip",
        "bounds": [5, 80],
    }
    orders = with_dollars(events)
    view = analyse([BOUGHT, REVENUE, large, readable, net, bounded], exposures, orders)
    assert held(view).keys() == {"revenue", "large", "net", "bounded"}
    count = sum(row["total"] == "$19.99" for row in orders)
    assert f'{count} units: "total" holds "$19.99" where it should be a number' in held(view)["revenue"]
    assert result(view, "revenue")["estimate"] is None
    assert sums(view) == by_arm(events)
    assert sums(view, "readable") == by_arm(
        [x for x in orders if "$" not in x["total"]], lambda x: int(x["total"])
    )
    assert [flag["detail"] for flag in view["health"] if flag["blocks"]] == []


def test_a_held_guardrail_keeps_a_winner_from_passing(analyse):
    exposures, events = shop(rates=(0.2, 0.5))
    guardrail = REVENUE | {"role": "guardrail", "better": "higher", "margin": None}
    view = analyse([BOUGHT, guardrail], exposures, with_dollars(events))
    assert (view["verdict"], held(view).keys()) == ("wait", {"revenue"})


def test_invalid_events_that_no_window_holds_change_nothing(analyse):
    exposures, events = shop(rates=(0.2, 0.5))
    strays = [
        event("stranger"),
        event("u1", time=START + 5 * DAY),
        event("u2", time=START - DAY),
        event("u3", "view"),
    ]
    rows = [row | {"total": str(row["total"])} for row in events] + [row | {"total": "n/a"} for row in strays]
    view = analyse([{"name": "revenue", "events": TOTAL | {"cuped": "7d"}}], exposures, rows)
    assert (view["verdict"], flags(view)) == ("pass", "")


def test_text_that_is_no_boolean_holds_the_metric_that_filters_by_it(analyse):
    exposures, events = shop()
    rows = [row | {"is_test": "f" if place % 10 else "qa"} for place, row in enumerate(events)]
    real = {"name": "real", "events": DEFINITIONS["real"]}
    # These events count whatever `is_test` was meant to say, or not at all.
    other = {"name": "other", "events": ORDERS | {"where": {"is_test": True, "total": {"lt": 0}}}}
    view = analyse([real, BOUGHT, other], exposures, rows)
    assert (view["verdict"], held(view).keys()) == ("wait", {"real"})
    assert '"is_test" holds "qa" where it should be true or false' in held(view)["real"]
    assert sums(view, "real") == by_arm([row for row in rows if row["is_test"] == "f"])


def test_a_few_invalid_events_are_set_aside_and_counted(analyse):
    exposures, events = shop(4000)
    odd = [row | {"total": "$19.99", "is_test": "qa"} for row in events if not arm(row)][:8]
    rows = [row | {"total": str(row["total"]), "is_test": "f"} for row in events]
    rows = [row for row in rows if row["id"] not in {each["id"] for each in odd}]
    steps = [{"event": "view"}, {"event": "order", "where": {"is_test": False}}]
    funnel = {"name": "funnel", "type": "proportion", "events": {"steps": steps, "window": "1d"}}
    views = [event(row["unit"], "view", row["time"]) for row in exposures]
    view = analyse([REVENUE | {"cap": {"quantile": 0.99}}, funnel], exposures, rows + odd + views)
    assert (view["verdict"], view["metrics"][0]["cap"]["value"]) == ("pass", 76)
    assert 'sets aside some events of 8 units: "total" holds "$19.99"' in held(view)["revenue"]
    assert sums(view, "revenue") == by_arm(rows, lambda row: min(int(row["total"]), 76))
    assert sums(view, "funnel") == by_arm(rows)


def test_a_metric_whose_events_are_all_invalid_has_no_value(analyse):
    exposures, events = shop()
    view = analyse([REVENUE], exposures, [row | {"total": "$19.99"} for row in events])
    assert (view["verdict"], held(view).keys()) == ("wait", {"revenue"})
    assert result(view, "revenue")["estimate"] is None


def test_amounts_in_another_currency_than_the_format_are_held(analyse):
    exposures, events = shop(rates=(0.25, 0.25))
    rows = [
        row
        | {"total_eur": row["total"], "currency": ("EUR", "eur", None)[place % 3]}
        | ({"total": 3200, "currency": "JPY"} if arm(row) and place % 2 else {})
        for place, row in enumerate(events)
    ]
    euros = {"format": "EUR"}
    metrics = [
        REVENUE | euros,
        {"name": "cents", "events": TOTAL, "format": "EUR cents"},
        {"name": "domestic", "events": TOTAL | {"where": {"currency": {"not": "JPY"}}}} | euros,
        {"name": "converted", "events": TOTAL | {"value": "total_eur"}} | euros,
        BOUGHT,
    ]
    view = analyse(metrics, exposures, rows)
    assert (view["verdict"], held(view).keys()) == ("wait", {"revenue", "cents"})
    assert '"currency" holds "JPY" where it should be EUR' in held(view)["revenue"]
    assert sums(view, "converted") == by_arm(events, lambda row: row["total"])
    assert sums(view, "domestic") == by_arm([x for x in rows if x["currency"] != "JPY"], lambda x: x["total"])


def held_after_a_pass(feed):
    """A tenth of every arm's orders come in another currency. Returns the exposures and the other orders."""
    feed.register(metrics=[REVENUE | {"format": "EUR"}])
    exposures, orders = feed.fill()
    assert (flags(feed.refreshed()), feed.gate()) == ("", "pass")
    feed.events([row | {"id": f"{row['id']}b", "currency": "CHF"} for row in orders[::10]])
    assert (held(feed.refreshed()).keys(), feed.gate()) == ({"revenue"}, "wait")
    return exposures, orders


def test_changing_the_currency_of_a_held_metric_is_an_override(feed):
    held_after_a_pass(feed)
    author, change = feed.token("write"), {"metrics": {"revenue": {"format": "currency"}}}
    refused(feed.http.patch("/experiments/test", json=change, headers=author), 403, '"format"')
    label = {"metrics": {"revenue": {"format": "EUR cents"}}}
    assert ok(feed.http.patch("/experiments/test", json=label, headers=author))["overrides"] == []
    ok(feed.http.patch("/experiments/test", json=change | {"reason": "The totals are converted"}))
    assert (held(feed.refreshed()), feed.gate()) == ({}, "pass")
    assert "The totals are converted" in feed.get("/gate")["reasons"][-1]


def test_an_override_sets_invalid_events_aside_while_the_arms_lose_alike(feed):
    exposures, orders = held_after_a_pass(feed)
    override = {"check": "invalid_values", "reason": "The Swiss shop is not in this test"}
    ok(feed.http.post("/experiments/test/overrides", json=override))
    assert sums(feed.refreshed(), "revenue") == by_arm(orders, lambda row: row["total"])
    assert feed.gate() == "pass"
    feed.events([event(row["unit"], time=row["time"], total="n/a") for row in exposures[:400:2]])
    assert (result(feed.refreshed(), "revenue")["estimate"], feed.gate()) == (None, "wait")
    refused(feed.http.post("/experiments/test/overrides", json=override), 409, "can't lift")


def test_a_pin_from_before_these_fields_is_unchanged():
    """The digest is that of release 0.2.0. It covers every part of a column that has many neighbours."""
    where = {"time": {"gt": 1, "not": [3]}, "is_test": {"not": True}, "é": ["ü"], "Currency": "EUR"}
    metric = {
        "name": "a",
        "events": TOTAL | {"window": "7d", "cuped": "14d", "where": where},
        "format": "EUR",
    }
    metric["covariate"] = ["a_before_14d", *"bcde"]
    design = Design(id="x", variants=["a", "b"], feed="events", metrics=[metric])
    scope = Scope.of(engine.definitions(design), design, {}, NOW)
    pinned = definition(design.metrics[0], scope, SimpleNamespace(folder=Path()))
    assert pinned["metrics.covariates"] == "sha256:9ca101b1ba9c1455"
    assert '"time (property 2)": {"gt": 1.0, "not": ["3"]}' in pinned["metrics.a.where"]


def test_amounts_that_name_no_currency_are_taken_to_be_in_the_format(analyse):
    exposures, events = shop()
    view = analyse([REVENUE | {"format": "EUR"}], exposures, events)
    assert (view["verdict"], sums(view, "revenue")) == ("pass", by_arm(events, lambda row: row["total"]))


@pytest.mark.parametrize("analyse", ["parquet", "csv"], indirect=True)
def test_a_boolean_filter_on_the_assignments_reads_its_spellings_and_refuses_other_text(analyse):
    exposures, events = shop(400)
    rows = [row | {"staff": ("t", "1", "f", "no")[place // 2 % 4]} for place, row in enumerate(exposures)]
    assert analyse([BOUGHT], rows, events, where={"staff": False})["units"] == 200
    with pytest.raises(Invalid, match='assignments: "staff" holds "ex" where it should be true or false'):
        analyse([BOUGHT], [*rows[1:], rows[0] | {"staff": "ex"}], events, where={"staff": False})
