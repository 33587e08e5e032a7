import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic import command

from alphaledger.db.database import Database
from alphaledger.db.migrate import configuration
from alphaledger.schemas.metrics.metric import Metric
from testkit.api import design, ok, refused, rows

REVENUE = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}
ORDERS = {"event": "order", "aggregate": "count", "window": "7d"}
PER_ORDER = REVENUE | {"denominator": "orders"}
USE = {"metrics": [{"use": "revenue"}]}


def put(api, name="revenue", definition=REVENUE, headers=None, **changes):
    return api.http.put(f"/library/{name}", json=definition | changes, headers=headers)


def entry(api, name="revenue", headers=None, **params):
    return ok(api.http.get(f"/library/{name}", params=params, headers=headers))


def apply(api, dry_run=False, headers=None, **metrics):
    return api.http.post("/library", json={"metrics": metrics}, params={"dry_run": dry_run}, headers=headers)


def versions(api, **params):
    return {item["name"]: item["version"] for item in ok(api.http.get("/library", params=params))["items"]}


def register(api, *metrics, **fields):
    return api.http.post("/experiments", json=design(metrics=list(metrics), **fields))


def patch(api, *metrics):
    return api.http.patch("/experiments/test", json={"metrics": list(metrics)})


def test_only_a_definition_that_differs_is_a_new_version_and_old_ones_stay(api):
    where = {"country": ["DE", "AT"], "paid": True}
    assert ok(put(api, where=where, format="EUR"), 201)["version"] == 1
    respelt = {
        "where": {"paid": "true", "country": ["AT", "DE"]},
        "window": "1w",
        "delay": "0",
        "type": "mean",
    }
    assert ok(put(api, format="EUR", better="higher", **respelt), 200)["version"] == 1
    assert ok(put(api, cap=500, description="Before tax"), 200)["version"] == 2
    assert ok(put(api, where=where, format="EUR"), 200)["version"] == 3
    old = entry(api, version=2)
    assert (old["version"], old["latest"], old["cap"], old["description"]) == (2, 3, 500, "Before tax")
    refused(api.http.get("/library/revenue?version=4"), 404, "its latest is 3")
    refused(api.http.get("/library/revenu"), 404, 'did you mean "revenue"')


def test_the_list_has_pages_and_a_search(api):
    ok(apply(api, revenue=REVENUE | {"description": "100% of Sales"}, orders=ORDERS, visits={}))
    first = ok(api.http.get("/library?limit=2"))
    assert [item["name"] for item in first["items"]] == ["revenue", "orders"]
    assert versions(api, cursor=first["next"]) == {"visits": 1}
    assert versions(api, q="sales %") == {"revenue": 1}


def test_puts_at_the_same_time_each_get_a_version_of_their_own(api):
    caps = list(range(100, 108))
    with ThreadPoolExecutor(8) as pool:
        same = list(pool.map(lambda _: put(api), range(8)))
        stored = list(pool.map(lambda cap: ok(put(api, cap=cap)), caps))
    assert sorted(response.status_code for response in same) == [200] * 7 + [201]
    assert sorted(each["version"] for each in stored) == list(range(2, 10))
    assert [entry(api, version=each["version"])["cap"] for each in stored] == caps


def test_a_retry_with_a_key_does_not_undo_a_later_edit(api):
    key = {"Idempotency-Key": "first"}
    ok(put(api, headers=key), 201)
    ok(put(api, cap=5))
    assert ok(put(api, headers=key), 200)["version"] == 1
    assert entry(api)["cap"] == 5


FAULTS = [
    (REVENUE | {"role": "primary"}, "role: unknown field"),
    (REVENUE | {"margin": None}, "margin: unknown field"),
    ({"value": "total", "aggregate": "sum"}, 'give the "event"'),
    ({"cuped": "14d"}, 'give the "event"'),
    ({"event": "order", "value": "total"}, '"aggregate" such as sum'),
    ({"event": "order", "aggregate": "sum"}, 'needs a "value"'),
    ({"event": "visit", "delay": "7d"}, 'needs a "window"'),
    ({"event": "visit", "delay": "3000d", "window": "3000d"}, "add up to more"),
    (REVENUE | {"window": "0"}, "holds no events"),
    (REVENUE | {"cuped": "0"}, "such as 14d"),
    (REVENUE | {"type": "proportion"}, "0 or 1"),
    (REVENUE | {"quantile": 0.5, "cuped": "7d"}, "no covariate"),
    (REVENUE | {"format": "euros"}, '"EUR"'),
    (REVENUE | {"where": {"total": {"gt": 5, "lte": 5}}}, "no number passes"),
    (REVENUE | {"where": {"total": {}}}, '"gte"'),
    (REVENUE | {"where": {"total": {">": 5}}}, "unknown field"),
    (REVENUE | {"where": {"country": []}}, "at least 1"),
    (REVENUE | {"denominator": "revenue"}, "no ratio"),
    (PER_ORDER, 'has no "orders"'),
    ({"denominator": ORDERS}, "numerator"),
    ({"steps": ["view"]}, "at least 2"),
    ({"steps": ["view", "buy"], "event": "buy"}, "not both"),
    ({"steps": ["view", "buy"], "aggregate": "count"}, "finished or not"),
    ({"steps": ["view", "buy"], "where": {"page": "home"}}, "goes in its steps"),
    ({"event": "order", "cap": 3}, 'no "cap"'),
]


def test_a_definition_that_no_design_could_use_is_refused(api):
    for definition, words in FAULTS:
        refused(put(api, definition=definition), 422, words)
    assert versions(api) == {}


def test_a_design_gets_a_copy_that_later_edits_leave_alone(api):
    ok(put(api, cap=500, format="USD", delay="1d", cuped="2w"))
    guardrail = {"use": "revenue", "role": "guardrail", "margin": {"relative": 0.02}, "better": "higher"}
    first = ok(register(api, {"name": "value"}, guardrail), 201)
    shown = {
        "name": "revenue",
        "version": 1,
        "cap": 500,
        "format": "USD",
        "window": "8d",
        "role": "guardrail",
    }
    assert first["metrics"][1].items() >= (shown | {"covariate": "revenue_before_14d"}).items()
    ok(put(api, better="lower"))
    assert ok(register(api, {"name": "value"}, guardrail), 200) == first == api.get()
    assert ok(register(api, *first["metrics"]), 200) == first
    assert ok(api.http.patch("/experiments/test", json={"owner": "Dana"}))["metrics"] == first["metrics"]
    refused(register(api, {"name": "value"}, {"use": "revenue", "version": 2}), 409, "metrics")
    assert api.ledger()["registered"] == 1
    assert api.register("new", **USE)["metrics"][0]["better"] == "lower"
    assert ok(register(api, {"use": "revenue", "version": 1}, id="old"))["metrics"][0]["cap"] == 500
    used = [(use["id"], use["version"]) for use in entry(api)["experiments"]]
    assert used == [("old", 1), ("new", 2), ("test", 1)]


def test_a_design_cannot_contradict_its_definition_and_draws_nothing_when_refused(api):
    ok(put(api, cap=500))
    forged = {"version": 1, "events": {"event": "refund", "window": "7d"}, "cap": 500}
    for stated in {"better": "lower"}, {"cap": None}, {"window": "1d"}, {"type": "proportion"}, forged:
        refused(register(api, {"use": "revenue"} | stated), 422, "in the library says")
    refused(register(api, {"use": "revenues"}), 422, "metrics[0].use", 'did you mean "revenue"')
    refused(register(api, {"use": "revenue", "version": 2}), 422, "its latest is 1")
    refused(register(api, {"use": "revenue"}, {"use": "revenue"}), 422, "twice")
    refused(register(api, {"name": "value"}, {"use": "revenue", "role": "guardrail"}), 422, "margin")
    refused(register(api, {"name": "value", "version": 1}), 422, '"use"')
    refused(register(api, {"role": "primary"}), 422, '"name"')
    assert api.ledger()["registered"] == 0


def test_the_rules_of_a_design_are_checked_on_the_copy(api):
    ok(
        apply(
            api,
            revenue=REVENUE,
            bought={"event": "order", "window": "7d"},
            other=ORDERS | {"column": "revenue"},
        )
    )
    refused(register(api, {"use": "revenue"}, method="exact"), 422, "bounds")
    refused(register(api, {"use": "bought", "min_effect": {"absolute": 2}}), 422, "below 1")
    refused(register(api, {"use": "revenue"}, {"use": "other"}), 422, "in two ways")
    assert ok(register(api, {"use": "bought"}, method="exact"))["metrics"][0]["type"] == "proportion"


def test_rows_give_what_the_metric_spelt_out_gives(api):
    ok(apply(api, orders=ORDERS, per_order=PER_ORDER | {"cap": 50, "cuped": "7d", "better": "lower"}))
    data = rows(spend=[[10, 80, 30] * 50, [20, 90, 5] * 50], orders=[[1, 4, 2] * 50, [1, 3, 1] * 50])
    spelt = {
        "name": "aov",
        "column": "spend",
        "type": "ratio",
        "denominator": "orders",
        "cap": 50,
        "better": "lower",
    }
    used = {"use": "per_order", "name": "aov", "column": "spend", "covariate": None}
    results = [
        api.analyse(data, id, ledger=None, metrics=[metric]) for id, metric in (("a", spelt), ("b", used))
    ]
    assert results[0] == results[1]
    assert results[1][0]["control_mean"] == pytest.approx(90 / 5.5)


def test_a_patch_takes_the_latest_version_until_there_is_data(api):
    ok(put(api))
    api.register()
    assert ok(patch(api, {"use": "revenue"}))["metrics"][0]["version"] == 1
    ok(put(api, cap=9))
    assert ok(patch(api, {"use": "revenue"}))["metrics"][0]["cap"] == 9
    api.send(rows(revenue=[[1, 2] * 20, [3, 4] * 20]))
    ok(put(api, cap=20))
    [metric] = ok(patch(api, {"use": "revenue", "missing": "zero"}))["metrics"]
    assert (metric["version"], metric["cap"], metric["missing"]) == (2, 9, "zero")
    assert patch(api, {"use": "revenue", "version": 3}).is_client_error
    assert entry(api)["experiments"] == [{"id": "test", "version": 2, "status": "running"}]


def test_a_plan_uses_the_definition(api):
    ok(put(api, "churned", {"event": "cancel", "window": "7d", "better": "lower"}))
    spelt = {"name": "churned", "type": "proportion", "better": "lower", "window": "7d"}
    asked = {"baseline": {"mean": 0.1}, "effect": {"relative": 0.1}}
    plans = [
        ok(api.http.post("/plan", json=design(metrics=[m], **asked))) for m in ({"use": "churned"}, spelt)
    ]
    assert plans[0] == plans[1]


def test_experiments_are_found_by_metric(api):
    def found(*names):
        return [item["id"] for item in ok(api.http.get("/experiments", params={"metric": names}))["items"]]

    ok(put(api))
    api.register(**USE)
    api.register(
        "renamed", metrics=[{"use": "revenue", "name": "sales"}, {"use": "revenue", "name": "again"}]
    )
    api.register("plain")
    assert (found("revenue"), found("sales"), found("rev")) == (["renamed", "test"], ["renamed"], [])
    assert found("sales", "value") == ["plain", "renamed"]
    assert entry(api)["experiment_count"] == 2
    ok(patch(api, {"name": "value"}))
    assert (found("revenue"), found("value")) == (["renamed"], ["plain", "test"])


def test_a_ratio_gets_a_new_version_when_its_denominator_counts_otherwise(api):
    ok(apply(api, per_order=PER_ORDER, orders=ORDERS))
    ok(put(api, "orders", ORDERS, description="Of any size"))
    assert versions(api) == {"per_order": 1, "orders": 2}
    _, ratio = ok(apply(api, orders=ORDERS | {"where": {"paid": True}}))["changes"]
    assert (ratio["name"], ratio["version"]) == ("per_order", 2)
    assert ratio["differences"] == [
        {"field": "denominator.where", "before": None, "after": {"paid": ["true"]}}
    ]
    for version, where in (1, {}), (2, {"paid": ["true"]}):
        [metric] = ok(register(api, {"use": "per_order", "version": version}, id=f"v{version}"))["metrics"]
        assert metric["events"]["denominator"]["where"] == where
    refused(put(api, "orders", {}), 422, "per_order", "has to come from events")
    assert versions(api) == {"per_order": 2, "orders": 3}


def test_many_are_applied_whole_or_not_at_all_and_a_dry_run_tells_what_would_happen(api):
    ok(apply(api, revenue=REVENUE, orders=ORDERS, spare={}))
    api.register(**USE)
    wanted = {"revenue": REVENUE | {"cap": 9}, "orders": ORDERS, "per_order": PER_ORDER}
    refused(apply(api, **wanted, broken=REVENUE | {"denominator": "absent"}), 422, "broken", "absent")
    foreseen = ok(apply(api, dry_run=True, **wanted))
    assert versions(api) == {"revenue": 1, "orders": 1, "spare": 1}
    assert [(each["action"], each["version"], each["running"]) for each in foreseen["changes"]] == [
        ("changed", 2, 1),
        ("unchanged", 1, 0),
        ("added", 1, 0),
    ]
    assert foreseen["unlisted"] == ["spare"]
    assert ok(apply(api, **wanted)) == foreseen | {"dry_run": False}
    assert versions(api) == {"revenue": 2, "orders": 1, "spare": 1, "per_order": 1}


@pytest.mark.parametrize("elsewhere", ["default", None])
def test_a_tied_token_sees_its_own_experiments_and_leaves_shared_definitions_alone(api, elsewhere):
    ok(api.http.post("/ledgers", json={"name": "mine"}))
    tied = api.token("write", ledgers=["mine"])
    ok(apply(api, headers=tied, revenue=REVENUE, orders=ORDERS, per_order=PER_ORDER))
    api.register("mine", ledger="mine", **USE)
    assert ok(put(api, headers=tied, cap=9))["version"] == 2
    api.register("theirs", ledger=elsewhere, metrics=[{"use": "revenue"}, {"use": "per_order"}])
    [listed] = ok(api.http.get("/library?q=revenue", headers=tied))["items"]
    for seen in entry(api, headers=tied), listed, ok(put(api, headers=tied, cap=9)):
        assert ([use["id"] for use in seen["experiments"]], seen["experiment_count"]) == (["mine"], 1)
    assert ok(apply(api, headers=tied, revenue=REVENUE | {"cap": 9}))["changes"][0]["running"] == 1
    refused(put(api, headers=tied, cap=10), 403, '"revenue"')
    refused(apply(api, dry_run=True, headers=tied, revenue=REVENUE), 403, '"revenue"')
    refused(put(api, "orders", ORDERS, tied, window="1d"), 403, '"per_order"')
    refused(put(api, "new", headers=api.token("read")), 403, "write")
    assert versions(api) == {"revenue": 2, "orders": 1, "per_order": 1}


def test_experiments_from_before_the_library_are_indexed_by_metric(empty_database_url):
    database = Database(empty_database_url)
    with database.write() as connection:
        command.upgrade(configuration(connection), "0006")
        for id, names in ("first", ["value", "é"]), ("external", []):
            setup = json.dumps({"design": {"metrics": [{"name": name} for name in names]}})
            connection.exec_driver_sql(
                "INSERT INTO experiments (id, setup, batches, state, analysis_version, view, etag, gates,"
                f" brief, due, search, status) VALUES ('{id}', '{setup}',"
                " 0, '', 1, '', '', '', '{}', false, '', '')"
            )
    with database.write() as connection:
        command.upgrade(configuration(connection), "0008")
        indexed = connection.exec_driver_sql("SELECT experiment, name FROM experiment_metrics").all()
    database.close()
    assert set(indexed) == {(1, "value"), (1, "é")}


def test_a_cap_that_was_taken_at_a_quantile_is_no_contradiction(api):
    ok(put(api, cap={"quantile": 0.99}))
    api.register(**USE)
    api.send(rows(revenue=[range(500), range(500)]))
    cap = api.get()["metrics"][0]["cap"]
    assert cap["value"] == pytest.approx(494, abs=1)
    ok(register(api, {"use": "revenue"}), 200)
    assert ok(patch(api, {"use": "revenue", "missing": "zero"}))["metrics"][0]["cap"] == cap


def test_cuped_joins_a_list_of_covariates(api):
    ok(apply(api, orders=ORDERS, per_order=PER_ORDER | {"cuped": "7d", "covariate": ["country"]}))
    metric = Metric(**ok(register(api, {"use": "per_order"}))["metrics"][0])
    assert metric.covariate == ["per_order_before_7d", "orders_before_7d", "country"]
    assert [name for name, column in metric.event_columns.items() if column.before] == metric.covariate[:2]


def test_cuped_needs_no_name_for_its_covariate_in_a_design_either():
    assert (
        Metric(name="sales", events=REVENUE | {"cuped": "2w"}).event_columns["sales_before_14d"].before.days
        == 14
    )


REFUNDS = {"event": "refund", "value": "total", "aggregate": "sum", "window": "30d"}
NET = REVENUE | {"minus": "refunds"}


def test_a_difference_gets_a_new_version_when_what_it_subtracts_changes(api):
    ok(apply(api, net=NET | {"denominator": "orders"}, refunds=REFUNDS, orders=ORDERS))
    [first] = ok(register(api, {"use": "net"}))["metrics"]
    assert (first["window"], first["events"]["minus"]["event"]) == ("30d", "refund")
    ok(put(api, "refunds", REFUNDS, description="Money back", better="lower"))
    assert (entry(api, "net")["version"], entry(api, "net")["minus_version"]) == (1, 1)
    changes = ok(apply(api, refunds=REFUNDS | {"window": "14d"}))["changes"]
    assert changes[1]["differences"] == [{"field": "minus.window", "before": "30d", "after": "14d"}]
    assert [entry(api, "net")[f"{part}version"] for part in ("", "minus_", "denominator_")] == [2, 3, 1]
    assert api.get()["metrics"] == [first]
    assert ok(register(api, {"use": "net", "version": 1}, id="old"))["metrics"] == [first]


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        (REVENUE | {"minus": "refund"}, 'did you mean "refunds"'),
        (REVENUE | {"minus": "x"}, 'nor have a "minus"'),
        (REVENUE | {"minus": "net"}, 'nor have a "minus"'),
        (REVENUE | {"denominator": "net"}, 'nor have a "minus"'),
        (NET | {"aggregate": "mean"}, "both must be a sum or a count"),
        (REVENUE | {"minus": {"event": "refund"}}, "both must be a sum or a count"),
        (NET | {"window": None}, 'has a "window", so the metric needs one too'),
        ({"minus": "refunds"}, '"minus" is about events'),
        (REVENUE | {"at_least": 3}, '"at_least" is about a count'),
        (ORDERS | {"at_least": 0}, "at_least"),
        ({"steps": ["a", "b"], "once_per": "id"}, 'a funnel takes no "once_per"'),
        (ORDERS | {"delay": "-7d"}, 'longer than a negative "delay"'),
        (ORDERS | {"delay": "--1d"}, "delay"),
        (ORDERS | {"where": {"page": {"contains": ""}}}, "needs the text to look for"),
        (ORDERS | {"where": {"page": [{"a": 1}]}}, 'only "any_of" takes'),
        (ORDERS | {"where": {"any_of": [{"any_of": [{"a": 1}]}]}}, "can't be nested"),
    ],
)
def test_a_definition_whose_parts_do_not_fit_together_is_refused(api, definition, words):
    ok(apply(api, net=NET, refunds=REFUNDS))
    refused(put(api, "x", definition), 422, words)


def test_a_count_that_is_reached_is_a_proportion(api):
    stored = ok(put(api, "loyal", {"event": "order", "at_least": 3, "delay": "-90s"}))
    assert (stored["type"], stored["aggregate"], stored["delay"]) == ("proportion", "count", "-1m30s")


def test_definitions_are_found_by_owner_and_tag(api):
    ok(apply(api, revenue=REVENUE | {"owner": "Ann", "tags": ["money", "core"]}, orders=ORDERS))
    assert versions(api, q="ann") == versions(api, q="core") == {"revenue": 1}
    assert ok(put(api, owner="Ann", tags=["core", "money"]))["version"] == 1


def test_an_archived_definition_serves_its_experiments_and_no_new_one(api):
    ok(apply(api, revenue=REVENUE, orders=ORDERS))
    running = ok(register(api, {"use": "revenue"}))
    ok(register(api, {"use": "revenue"}, id="draft", draft=True))
    ok(put(api, archived=True))
    assert (versions(api), versions(api, archived=True)) == ({"orders": 1}, {"revenue": 2})
    assert ok(register(api, {"use": "revenue"}), 200)["metrics"] == running["metrics"]
    refused(register(api, {"use": "revenue"}, id="new"), 422, '"revenue" is archived')
    refused(api.http.post("/experiments/draft/start"), 422, '"revenue" is archived')
    assert api.ledger()["registered"] == 1
    ok(put(api))
    ok(api.http.post("/experiments/draft/start"))


def test_a_draft_starts_on_the_latest_version_and_keeps_what_it_added(api):
    ok(apply(api, revenue=REVENUE, refunds=REFUNDS | {"better": "higher"}))
    guardrail = {"use": "refunds", "name": "returned", "role": "guardrail", "margin": {"relative": 0.05}}
    metrics = {"use": "revenue"}, guardrail | {"column": "back"}
    ok(register(api, *metrics, draft=True))
    ok(put(api, "refunds", REFUNDS, better="lower", window="14d", cuped="7d"))
    started = ok(api.http.post("/experiments/test/start"))
    assert started["metrics"] == ok(register(api, *metrics, id="fresh"))["metrics"]
    assert (started["metrics"][1]["better"], started["metrics"][1]["version"]) == ("lower", 2)
    assert {use["version"] for use in entry(api, "refunds")["experiments"]} == {2}
    [logged] = [each for each in api.get("/log")["items"] if each["action"] == "amend"]
    assert [logged[side]["metrics.returned"]["better"] for side in ("before", "after")] == ["higher", "lower"]


def test_a_guardrail_from_the_library_needs_a_direction_that_somebody_stated(api):
    crashes = {"event": "crash", "window": "1d"}
    metrics = {"name": "value"}, {"use": "crashes", "role": "guardrail", "margin": None}
    ok(put(api, "crashes", crashes))
    refused(register(api, *metrics), 422, "a guardrail needs a direction")
    ok(register(api, metrics[0], metrics[1] | {"better": "higher"}, id="confirmed"))
    ok(put(api, "crashes", crashes, better="lower"))
    assert ok(register(api, *metrics))["metrics"][1]["better"] == "lower"


@pytest.mark.parametrize("at_first", [{}, {"better": "higher"}])
def test_a_draft_keeps_a_guardrails_direction_if_the_latest_version_states_none(api, at_first):
    visits = {"event": "visit", "window": "1d"}
    guardrail = {"use": "visits", "role": "guardrail", "margin": None, "better": "higher"}
    ok(put(api, "visits", visits | at_first))
    ok(register(api, {"name": "value"}, guardrail, draft=True))
    ok(put(api, "visits", visits, window="2d"))
    started = ok(api.http.post("/experiments/test/start"))["metrics"][1]
    assert (started["better"], started["version"]) == ("higher", 2)


def test_a_draft_that_contradicts_the_latest_version_is_refused_with_the_difference(api):
    ok(put(api))
    ok(register(api, {"use": "revenue", "missing": "skip"}, draft=True))
    ok(put(api, missing="zero"))
    refused(api.http.post("/experiments/test/start"), 422, '"missing":"skip"', '"missing":"zero"')
    assert api.get()["status"] == "draft"
