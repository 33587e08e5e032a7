"""On the events feed, a new experiment uses each unit's own history."""

import ibis
import numpy as np
import polars as pl
import pytest

from alphaledger.library import service as library_service
from alphaledger.schemas.experiment import Experiment
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.savings import history_advice
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.units import Join
from testkit.api import design, ok, refused
from tests.events.feed import BOUGHT, DAY, HOUR, REVENUE, START, event, exposure, flags, on_sqlite, result
from tests.events.test_links import message, send, track, viewed

pytestmark = on_sqlite
ORDERS = {"event": "order", "aggregate": "count", "window": "1d"}
FUNNEL = {"name": "funnel", "type": "proportion", "events": {"steps": ["view", "order"], "window": "1d"}}
BASKET = REVENUE | {"name": "basket", "type": "ratio", "denominator": "orders"}
BASKET["events"] = REVENUE["events"] | {"denominator": ORDERS}
P95 = REVENUE | {"name": "p95", "type": "quantile", "quantile": 0.95}
LOYAL = {"name": "loyal", "type": "proportion", "events": ORDERS | {"at_least": 2}}


def covariates(view):
    return [metric["covariate"] for metric in view["metrics"]]


def regulars(units=400):
    """Exposures over two days, and each unit's orders with their ages in days."""
    rng = np.random.default_rng(24)
    times = [START + float(day) * DAY for day in rng.uniform(0, 2, units)]
    exposures = [exposure(f"u{i}", ("control", "treatment")[i % 2], time) for i, time in enumerate(times)]
    owner = np.repeat(np.arange(units), rng.poisson(100 * rng.gamma(0.5, 1, units)))
    age, total = rng.uniform(-99, 1, len(owner)), rng.gamma(4, 5 + owner % 7).round(2)
    times = [times[i] + float(days) * DAY for i, days in zip(owner, age, strict=True)]
    orders = pl.DataFrame({"unit": [f"u{i}" for i in owner], "event": "order", "time": times, "total": total})

    def per_unit(start, end, values=None):
        return np.bincount(owner, ((start <= age) & (age < end)) * (1 if values is None else values), units)

    return exposures, orders, lambda *span: (per_unit(*span), per_unit(*span, total))


def least_squares(value, covariate):
    arm = np.arange(len(value)) % 2
    return np.linalg.lstsq(np.column_stack([arm, arm * 0 + 1, covariate]), value)[0][0]


def test_every_kind_of_metric_is_adjusted_as_least_squares_would(feed, clock):
    clock.time = START + 4 * DAY
    exposures, orders, between = regulars()
    capped = REVENUE | {"name": "capped", "cap": 20}
    feed.register(metrics=[REVENUE, BOUGHT, FUNNEL, LOYAL, capped, BASKET], starts=START.isoformat())
    views = orders.filter(pl.col("time") > START - DAY).with_columns(event=pl.lit("view"))
    feed.events(pl.concat([orders, views]).write_csv())
    feed.expose(exposures)
    view = feed.refreshed()
    (count, total), (past_count, past_total) = between(0, 1), between(-91, 0)
    expected = {
        "revenue": (total, past_total),
        "bought": (count > 0, np.log1p(past_count)),
        "funnel": (count > 0, np.log1p(past_count)),
        "loyal": (count > 1, np.log1p(past_count)),
        "capped": (np.minimum(total, 20), np.minimum(past_total, 91 * 20)),
    }
    for name, columns in expected.items():
        assert result(view, name)["estimate"] == pytest.approx(least_squares(*columns)), name
    assert result(view, "basket")["traffic_saved"] > 0.1
    saved, days = (result(view, "revenue")[field] for field in ("traffic_saved", "days_saved"))
    assert saved > 0.3
    assert days == pytest.approx(2 * saved / (1 - saved))
    readout = feed.http.get("/experiments/test/readout").text
    assert f"saves {saved:.0%} of the traffic, or about {round(days)} day" in readout


def test_clusters_are_adjusted_for_the_history_of_their_units(feed, clock):
    clock.time = START + 4 * DAY
    exposures, orders, between = regulars()
    feed.register(metrics=[REVENUE], columns={"cluster": "store"}, starts=START.isoformat())
    feed.events(orders.write_csv())
    feed.expose([row | {"store": at % 40} for at, row in enumerate(exposures)])
    found = result(feed.refreshed(), "revenue")
    value, past = (between(*span)[1].reshape(-1, 40).mean(axis=0) for span in ((0, 1), (-91, 0)))
    columns = np.column_stack([np.arange(40) % 2, np.ones(40), past])
    slopes, [squares], *_ = np.linalg.lstsq(columns, value)
    assert found["clusters"] == [20, 20]
    assert found["estimate"] == pytest.approx(slopes[0])
    error = np.sqrt(squares / 37 * np.linalg.inv(columns.T @ columns)[0, 0])
    assert found["standard_error"] == pytest.approx(error, rel=0.05)
    assert found["traffic_saved"] > 0.3


def test_sign_ins_that_the_treatment_causes_add_nothing_to_a_history(feed, clock):
    """Most of a visitor's past is under her user id. The links come once the history has been computed."""
    rng, size = np.random.default_rng(24), 600
    clock.time, arm = START + 4 * DAY, np.arange(size) % 2
    own, signed_in, value = rng.poisson(rng.gamma(2, 1, size) * [[1], [2], [1]])
    was_known, signs_in = rng.random(size) < 0.2, rng.random(size) < 0.1 + 0.7 * arm
    messages, links = [], []
    for at in range(size):
        time, user, device = START + rng.random() * DAY, f"u{at}", f"d{at}"
        messages.append(viewed(arm[at], time, device=device))
        for count, days, ids in (
            (own, -9, [None, device]),
            (signed_in, -20, [user]),
            (value, 0, [None, device]),
        ):
            messages += [track("order", time + (days + rng.random()) * DAY, *ids) for _ in range(count[at])]
        if was_known[at]:
            messages.append(message("identify", time - HOUR, user, device))
        elif signs_in[at]:
            links.append(message("identify", time + HOUR, user, device))
    feed.register(metrics=[{"name": "orders", "events": ORDERS}])
    expected = least_squares(value, own + was_known * signed_in)
    assert least_squares(value, own + (was_known | signs_in) * signed_in) < expected - 0.3
    for batch in messages, links:
        send(feed, batch)
        view = feed.refreshed()
        assert result(view, "orders")["estimate"] == pytest.approx(expected)
        assert "covariate_imbalance" not in flags(view)


def test_a_history_that_is_missing_or_under_other_ids_changes_nothing(feed):
    for id, more in ("test", {}), ("plain", {"covariate": None}):
        feed.register(id, metrics=[BOUGHT | more, REVENUE | more, BASKET | more], ledger=None)
        feed.fill(id, units=400)
    feed.events(
        [event(f"U{number}", time=START - 30 * DAY - number * HOUR, total=9) for number in range(400)]
    )
    ours, plain = feed.refreshed(), feed.get(id="plain")
    assert ours["health"] == plain["health"] == []
    for field in "estimate", "p_value", "interval":
        for with_it, without in zip(ours["results"], plain["results"], strict=True):
            assert with_it[field] == pytest.approx(without[field])


def test_it_is_on_for_events_alone_unless_a_metric_says_otherwise(feed):
    ok(feed.http.put("/library/spend", json=REVENUE["events"]))
    ok(feed.http.put("/library/recent", json=ORDERS | {"cuped": "14d"}))
    off = {"use": "spend", "name": "off", "covariate": None}
    metrics = [{"use": "spend"}, BASKET, {"use": "recent"}, off, BOUGHT | {"covariate": None}, P95]
    view = feed.register(metrics=metrics)
    assert covariates(view) == [
        "spend_before_91d",
        "basket_before_91d",
        "recent_before_14d",
        None,
        None,
        None,
    ]
    assert view["metrics"][0]["events"]["cuped"] == "91d"
    ok(feed.http.post("/experiments", json=design(feed="events", metrics=metrics)), 200)
    assert covariates(feed.register("sync", feed="batches", metrics=metrics[:2])) == [None, None]
    assert feed.register("copy", metrics=view["metrics"])["metrics"] == view["metrics"]


def test_amending_and_starting_keep_each_metrics_choice(feed):
    ok(feed.http.put("/library/spend", json=REVENUE["events"]))
    metrics = [{"use": "spend"}, {"use": "spend", "name": "off", "covariate": None}, BASKET]
    expected = covariates(feed.register(metrics=metrics, draft=True))
    assert covariates(ok(feed.http.patch("/experiments/test", json={"owner": "ann"}))) == expected
    ok(feed.http.put("/library/spend", json=REVENUE["events"] | {"cap": 500}))
    assert covariates(ok(feed.http.post("/experiments/test/start"))) == expected
    longer = {"events": BASKET["events"] | {"window": "2d"}}
    assert (
        covariates(ok(feed.http.patch("/experiments/test", json={"metrics": {"basket": longer}}))) == expected
    )
    off = {"metrics": {"basket": {"covariate": None}, "spend": {"covariate": None}}}
    assert covariates(ok(feed.http.patch("/experiments/test", json=off))) == [None] * 3


def test_an_existing_experiment_stays_as_it_was(feed, monkeypatch):
    ok(feed.http.put("/library/spend", json=REVENUE["events"]))
    metrics = [BOUGHT | {"events": BOUGHT["events"] | {"cuped": "14d"}}, {"use": "spend"}, REVENUE]
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(library_service, "with_default_history", lambda design, *_: design)
        stored = feed.register(metrics=metrics)["metrics"]
    assert ok(feed.http.post("/experiments", json=design(feed="events", metrics=metrics)), 200)
    assert ok(feed.http.patch("/experiments/test", json={"owner": "ann"}))["metrics"] == stored
    feed.fill(units=400)
    feed.refreshed()
    assert ok(feed.http.patch("/experiments/test", json={"metrics": metrics}))["metrics"] == stored


def test_history_is_no_choice_once_results_have_been_seen(feed):
    feed.register()
    feed.fill(units=400)
    stored = feed.refreshed()["metrics"]
    assert ok(feed.http.patch("/experiments/test", json={"metrics": [BOUGHT, REVENUE]}))["metrics"] == stored
    refused(feed.http.patch("/experiments/test", json={"metrics": {"bought": {"covariate": None}}}), 409)


def test_a_dry_run_says_what_history_would_save(feed):
    exposures, orders, between = regulars()
    backend = ibis.duckdb.connect(threads=1)
    for name, rows in ("seen", pl.DataFrame(exposures)), ("orders", orders):
        backend.con.register(name, rows.to_arrow())
    place = {"unit": "unit", "time": "time"}
    source = Definitions(
        assignments=place | {"table": "seen", "variant": "variant"},
        events={"order": place | {"table": "orders"}},
    )
    stored = Experiment(**feed.register(feed="batches", metrics=[REVENUE, BOUGHT]))

    def advice(days):
        return history_advice(Join(Scope.of(source, stored, {}, START + days * DAY), Engine(backend)), source)

    value, past = (
        total - np.tile([total[::2].mean(), total[1::2].mean()], 200)
        for _, total in (between(0, 1), between(-91, 0))
    )
    [line] = advice(9)
    assert f'"revenue": earlier data saves {np.corrcoef(value, past)[0, 1] ** 2:.0%} of the traffic' in line
    assert "not known until" in advice(1)[0]
