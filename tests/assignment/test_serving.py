"""What the real Python SDK makes of the payload, as a design goes through its life."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from scipy.stats import chisquare

from alphaledger.assignment.bucketing import bucket, buckets
from alphaledger.errors import Unavailable
from testkit.api import design, ok, refused
from testkit.load import until
from testkit.postgres import Postgres, binaries
from testkit.server import Server
from tests.assignment.shop import THREE, Shop, users
from tests.db.test_outages import frozen
from tests.events.feed import BOUGHT, HOUR, Feed, exposure, on_sqlite

USERS = users(1500)


def test_the_hash_gives_the_buckets_of_growthbooks_javascript_sdk():
    assert [bucket("checkout", "u1"), bucket("checkout", "ü😀")] == [3065, 3820]
    assert buckets("checkout", ["ü😀", "u1", "u1"]).tolist() == [3820, 3065, 3065]


@pytest.mark.storage
def test_a_designs_life_drives_the_flag(shop):
    values = {"control": {"steps": 3}, "treatment": {"steps": 1}}
    shop.register(assignment={"values": values, "force": {"7": "treatment"}, "traffic": 0.2}, draft=True)
    draft = shop.sdk()
    assert (draft.value("7"), draft.value(7)) == ({"steps": 1}, {"steps": 1})
    assert all(draft.value(unit) == {"steps": 3} for unit in USERS[:100])
    assert not draft.exposures

    ok(shop.post("start"))
    few = shop.sdk().tested(USERS)
    assert 200 < len(few) < 400
    assert ok(shop.patch(traffic=1))["assignment"]["values"] == values
    everybody = shop.sdk().tested(USERS)
    assert len(everybody) == len(USERS)
    assert few.items() <= everybody.items()

    ok(shop.post("pause"))
    assert not shop.sdk().tested(USERS[:100])
    assert shop.sdk().value("7") == {"steps": 1}
    assert len(ok(shop.post("resume"))["phases"]) == 1
    assert shop.sdk().tested(USERS) == everybody

    refused(shop.post("rollback"), 409, "pause it")
    shop.feed.finalize(shipped="treatment")
    launched = shop.sdk()
    assert all(launched.value(unit) == {"steps": 1} for unit in USERS[:100])
    assert not launched.exposures
    assert ok(shop.post("rollback"))["shipped"] is None
    assert shop.sdk().value("7") == shop.sdk().value("u1") == {"steps": 3}
    actions = [entry["action"] for entry in shop.log()]
    assert actions == ["register", "start", "amend", "pause", "resume", "finalize", "rollback"]

    refused(shop.patch(traffic=0.5), 409, "shipped")
    ok(shop.http.patch("/experiments/test", json={"assignment": None}))
    assert shop.sdk().payload["features"] == {}


@on_sqlite
def test_a_pause_outlasts_finalizing_and_a_later_start_is_awaited(shop):
    shop.register(starts=(shop.clock.time + HOUR).isoformat())
    early = shop.sdk()
    assert not early.tested(USERS[:50])
    shop.clock.time += HOUR
    shop.http.app.state.payloads.reload()
    assert len(shop.sdk().tested(USERS[:50])) == 50
    assert shop.sdk().payload["dateUpdated"] > early.payload["dateUpdated"]
    assert "paused" in ok(shop.post("pause"))["headline"]["cautions"][0]
    preview = ok(shop.post("finalize/preview", json={"shipped": "treatment"}))
    assert 'Afterwards: Everybody gets "control", as it is paused.' in preview["consequences"]
    shop.feed.finalize(shipped="treatment")
    assert shop.sdk().values(USERS[:50]) == {"control"}
    ok(shop.post("resume"))
    assert shop.sdk().values(USERS[:50]) == {"treatment"}


@on_sqlite
def test_the_split_follows_the_weights_and_the_look_up_agrees(shop):
    shop.register(assignment={"traffic": 0.6, "force": {USERS[0]: "b"}}, variants=THREE, weights=[5, 3, 2])
    sdk = shop.sdk()
    counts = Counter(sdk.tested(users(10_000)).values())
    observed = [*(counts[name] for name in THREE), 10_000 - counts.total()]
    assert chisquare(observed, [3000, 1800, 1200, 4000]).pvalue > 0.001
    for unit in USERS[:25]:
        found = shop.look_up(unit)
        assert (found["value"], found["in_experiment"]) == (sdk.value(unit), unit in sdk.tested([unit]))
    assert "forced" in shop.look_up(USERS[0])["reason"]


AUDIENCES = [
    ({"country": "FR"}, [{"country": "FR"}], [{"country": "DE"}, {}]),
    ({"plan": [1, "pro"]}, [{"plan": 1}, {"plan": "1"}, {"plan": "pro"}], [{"plan": 2}, {"plan": True}]),
    ({"beta": True}, [{"beta": True}, {"beta": "true"}], [{"beta": False}, {}]),
    ({"age": {"gte": 18, "lt": 65}}, [{"age": 18}], [{"age": 65}, {"age": 17.5}, {}]),
    ({"country": {"not": ["FR", "DE"]}}, [{"country": "US"}, {}], [{"country": "DE"}]),
    ({"path": {"contains": ["/Sale (", "x.y"]}}, [{"path": "/sale (new)"}], [{"path": "xzy"}, {}]),
    ({"team": ""}, [{}, {"team": ""}], [{"team": "a"}]),
    ({"a": 1, "any_of": [{"b": 1}, {"c": 1}]}, [{"a": 1, "c": 1}], [{"a": 1}, {"b": 1, "c": 1}]),
]


@on_sqlite
def test_an_audience_limits_the_test_and_its_launch(shop):
    for at, (audience, _, _) in enumerate(AUDIENCES):
        shop.register(f"t{at}", {"audience": audience}, ledger=None)
    sdk = shop.sdk()
    for at, (_, inside, outside) in enumerate(AUDIENCES):
        sources = [sdk.evaluate({"id": "u1"} | each, f"t{at}").source for each in inside + outside]
        assert sources == ["experiment"] * len(inside) + ["defaultValue"] * len(outside), AUDIENCES[at]
    shop.feed.finalize("t0", shipped="treatment")
    assert [shop.sdk().value("u1", "t0", country=each) for each in ("FR", "DE")] == ["treatment", "control"]


@pytest.mark.storage
def test_the_tests_of_a_layer_share_no_unit(shop):
    def join(id, **assignment):
        fields = design(id, feed="events", metrics=[BOUGHT], assignment={"layer": "cart"} | assignment)
        return shop.http.post("/experiments", json=fields)

    ok(join("test", traffic=0.3))
    ok(join("other", traffic=0.4))
    first = shop.visit(USERS, {"control": 0.5, "treatment": 0.5})
    ok(shop.patch(traffic=0.6))
    wider, other = shop.sdk().tested(USERS), shop.sdk().tested(USERS, "other")
    assert first.items() <= wider.items()
    assert sorted([*wider, *other]) == sorted(USERS)
    refused(shop.patch("other", traffic=0.41), 409, "room for 0.4")
    refused(join("third", traffic=0, by="account"), 409, 'apart by "id"')

    shop.feed.refreshed()
    ok(shop.patch(traffic=0.1))
    refused(join("third", traffic=0.1), 409, "room for 0")
    ok(shop.patch("other", traffic=0.3))  # It has exposed nobody, so it gives its share back.
    ok(join("third", traffic=0.1))
    shop.feed.finalize("other")
    ok(shop.patch("third", traffic=0.4))
    assert shop.sdk().tested(USERS, "third").keys() == other.keys()


@pytest.mark.storage
def test_experiments_that_start_at_once_cannot_overfill_a_layer(shop):
    for id in (ids := "abcdef"):
        shop.register(id, {"layer": "cart", "traffic": 0.4}, ledger=None, draft=True)
    with ThreadPoolExecutor(len(ids)) as pool:
        statuses = sorted(pool.map(lambda id: shop.post("start", id).status_code, ids))
    assert statuses == [200, 200, 409, 409, 409, 409]


@on_sqlite
def test_a_holdouts_users_get_none_of_its_launches(shop):
    for id in "launch", "test", "unlisted":
        shop.register(id)
    for id in "launch", "unlisted":
        shop.feed.finalize(id, shipped="treatment")
    shop.register("q1", holdout_of=["launch", "test"], variants=["held", "all"], weights=[10, 90])
    sdk = shop.sdk()
    without = [unit for unit in USERS if sdk.value(unit, "launch") == "control"]
    # Asking for a launch has exposed every user to the holdout, in both of its variants.
    assert [unit for _, unit, variant in sdk.exposures if variant == "held"] == without
    assert len(sdk.exposures) == len(USERS)
    assert 80 < len(without) < 220
    assert not sdk.tested(without)
    assert sdk.values(without, "unlisted") == {"treatment"}
    assert shop.look_up(without[0], "launch")["reason"] == 'The holdout "q1" holds it back.'
    ok(shop.http.post("/ledgers", json={"name": "other"}))
    shop.register("theirs", holdout_of=["unlisted"], ledger="other")
    shop.feed.finalize("q1")
    assert (
        shop.sdk().values(USERS[:200], "launch")
        == shop.sdk().values(USERS[:200], "unlisted")
        == {"treatment"}
    )


@on_sqlite
def test_a_holdout_takes_nobody_out_of_a_running_test(shop):
    def register(id, **fields):
        body = design(id, feed="events", metrics=[BOUGHT], assignment={}) | fields
        return shop.http.post("/experiments", json=body)

    def listing(*ids):
        return shop.http.patch("/experiments/q1", json={"holdout_of": ids})

    for id in "test", "unlisted":
        shop.register(id)
    later = (shop.clock.time + HOUR).isoformat()
    refused(register("q2", holdout_of=["test"], starts=later), 409, 'take users out of "test"')
    ok(register("q2", holdout_of=["early"], starts=later))
    refused(register("early"), 409, '"q2" would take users out of "early"')
    ok(register("early", starts=later))

    shop.register("q1", {"traffic": 0.5}, holdout_of=["test"])
    seen = shop.visit(USERS[:200], {"control": 0.5, "treatment": 0.5})
    others = shop.sdk().tested(USERS[:200], "unlisted")
    shop.feed.expose([exposure(*pair, shop.clock.time) for pair in others.items()], "unlisted")
    shop.clock.time += HOUR / 2
    assert (shop.feed.refreshed()["units"], shop.feed.refreshed("unlisted")["units"]) == (len(seen), 200)
    refused(register("q3", holdout_of=["test"]), 409, 'take users out of "test"')
    refused(listing("test", "unlisted"), 409, 'take users out of "unlisted"')
    refused(shop.patch("q1", traffic=1), 409, 'take users out of "test"')
    ok(listing("test", "planned"))
    ok(shop.post("pause", "q1"))
    refused(shop.post("resume", "q1"), 409, 'take users out of "test"')
    assert shop.sdk().tested(seen) == seen
    ok(shop.feed.waited("/experiments/test/finalize"))
    ok(shop.post("resume", "q1"))


@on_sqlite
def test_an_erased_id_leaves_the_payload(shop):
    shop.register(
        assignment={"by": "member", "audience": {"member": ["m-41", "m-7"]}, "force": {"m-41": "control"}}
    )
    assert "m-41" in shop.fetch().text
    ok(shop.http.delete("/units/m-41"))
    shop.http.app.state.payloads.reload()
    assert ("m-41" in shop.fetch().text, "m-7" in shop.fetch().text) == (False, True)


@on_sqlite
def test_changes_that_would_move_users_and_designs_that_cannot_be_served_are_refused(shop):
    shop.register()
    for change in {"weights": [9, 1]}, {"variants": THREE}, {"assignment": None}, {"assignment": {"by": "x"}}:
        refused(shop.http.patch("/experiments/test", json=change), 409, "after its start")
    refused(shop.post("phases", json={"weights": [9, 1]}), 409, '"traffic"')
    refused(shop.http.patch("/experiments/test/phases/1", json={"weights": [9, 1]}), 409, "what was served")
    refused(shop.patch(trafic=None), 422, "assignment.trafic")
    ok(shop.patch(audience={"country": "FR"}))
    assert ok(shop.patch(audience=None))["assignment"]["audience"] is None
    endless = {"name": "bought", "type": "proportion", "events": {"event": "order"}}
    for fields, words in [
        ({"feed": "batches", "metrics": [{"name": "value"}]}, '"feed": "events"'),
        ({"weights": [1000, 1]}, "at least 1%"),
        ({"assignment": {"values": {"treatment": 1}}}, '"control" has no value'),
        ({"assignment": {"force": {"u1": "nobody"}}}, "not a variant"),
        ({"assignment": {"audience": {"$or": "x"}}}, "operator"),
        ({"assignment": {"values": {"control": "x" * 60_000, "treatment": 1}}}, "50,000 characters"),
        ({"assignment": {"adaptive": True}, "metrics": [endless]}, '"window"'),
        ({"holdout_of": [], "variants": THREE}, "two variants"),
        ({"columns": {"cluster": "store"}}, '"store"'),
    ]:
        body = design("bad", feed="events", metrics=[BOUGHT], assignment={}) | fields
        refused(shop.http.post("/experiments", json=body), 422, words)
    shop.feed.register("theirs")
    refused(shop.post("pause", "theirs"), 409, "flag tool")


@on_sqlite
def test_the_payload_is_public_cacheable_and_holds_nothing_private(shop):
    secrets = {"description": "SECRET", "hypothesis": "SECRET", "owner": "SECRET", "tags": ["SECRET"]}
    shop.register(assignment={"layer": "SECRET"}, **secrets)
    shop.register("draft", draft=True)
    shop.feed.register("SECRET-not-assigned")
    first = shop.fetch()
    assert ok(first)["features"].keys() == {"test", "draft"}
    assert "SECRET" not in first.text
    assert "bought" not in first.text
    shop.fetch(Origin="https://shop.example")  # Requests share one response, and leave nothing in it.
    assert [name for name, _ in shop.fetch().headers.raw] == [name for name, _ in first.headers.raw]
    assert first.headers["cache-control"].startswith("public, max-age=")
    assert first.headers["access-control-allow-origin"] == "*"
    assert shop.fetch(**{"If-None-Match": f"W/{first.headers['etag']}"}).status_code == 304

    ok(shop.http.delete("/experiments/draft"))
    second = ok(shop.fetch(**{"If-None-Match": first.headers["etag"]}), 200)
    assert second["features"].keys() == {"test"}
    assert second["dateUpdated"] > first.json()["dateUpdated"]  # Although the clock stands still.

    ok(shop.http.post("/ledgers", json={"name": "other"}))
    assert ok(shop.fetch(shop.new_key(ledgers=["other"])))["features"] == {}
    refused(shop.fetch(shop.new_key("write")), 403, "public")
    [token] = [
        each
        for each in ok(shop.http.get("/tokens"))["items"]
        if each["name"] == "events" and not each["ledgers"]
    ]
    ok(shop.http.delete(f"/tokens/{token['id']}"))
    refused(shop.fetch(), 401)


@pytest.mark.slow
@pytest.mark.skipif(not binaries(), reason="Postgres is not installed")
def test_replicas_follow_each_other_and_serve_their_last_payload_without_postgres():
    with (
        Postgres() as cluster,
        Server(url := cluster.url() + "?connect_timeout=2") as one,
        Server(url) as other,
    ):
        shops = [Shop(Feed(server.http), None) for server in (one, other)]
        shops[0].register()
        assert shops[1].sdk().tested(["u1"])
        ok(shops[0].post("pause"))
        until(lambda: not shops[1].sdk().tested(["u1"]), seconds=10)
        last = shops[0].fetch()
        assert shops[1].fetch().headers["etag"] == last.headers["etag"]

        ok(shops[0].patch(force={"u1": "treatment"}))
        with frozen(cluster):
            assert shops[0].fetch().status_code == 200
        cluster.stop("immediate")
        refused(one.http.get("/readyz"), 503)
        time.sleep(1.5)  # A reload has now failed.
        assert [ok(shop.fetch())["features"].keys() for shop in shops] == [{"test"}] * 2
        cluster.start()
        until(lambda: all(shop.sdk().value("u1") == "treatment" for shop in shops))
        assert shops[0].key not in one.log


@on_sqlite
def test_a_replica_without_its_database_serves_its_last_payload(shop, monkeypatch):
    def lost(*_):
        raise Unavailable("the database is gone")

    shop.register()
    last = shop.fetch().content
    ok(shop.post("pause"))
    with monkeypatch.context() as outage:
        outage.setattr(shop.feed.service.database.engine, "connect", lost)
        assert shop.fetch().content == last
    shop.http.app.state.payloads.reload()
    assert not shop.sdk().tested(USERS[:50])
