"""Two replicas, one of them with two workers, started together on an empty database."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from alphaledger.context import Service
from alphaledger.policies import Ledger, Rules
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import Api, design, ok, refused, summaries
from testkit.load import assert_counted_once, assert_verified, batch, until
from testkit.server import Server
from tests.db.release import opened


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def replicas(request, tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('replicas')}/a.db"
    url = url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    servers = [Server(url, admin_token=""), Server(url, "--workers", "2", admin_token="")]
    with ExitStack() as stack:
        for server in servers:
            stack.push(server.launch())
        for server in servers:
            server.wait()
        until(lambda: servers[1].log.count("startup complete") == 2)
        (token,) = re.findall(r"al_[0-9a-f]{48}", servers[0].log + servers[1].log)
        for server in servers:
            # A connection for each request, so that both workers get some.
            server.http.headers.update({"Authorization": f"Bearer {token}", "Connection": "close"})
        yield servers
        assert_verified(servers[0])


def on_both(replicas, call, items):
    """Each item goes to both replicas at once; returns the pairs of responses."""
    with ThreadPoolExecutor(8) as pool:
        sent = [[pool.submit(call, Api(server.http), item) for server in replicas] for item in items]
    return [[future.result() for future in pair] for pair in sent]


def statuses(pairs):
    return {tuple(sorted(response.status_code for response in pair)) for pair in pairs}


def test_each_registration_draws_once_and_each_win_is_credited_once(replicas):
    api, ids = Api(replicas[0].http), [f"e{number}" for number in range(12)]
    assert statuses(
        on_both(replicas, lambda api, name: api.http.post("/ledgers", json={"name": name}), "x")
    ) == {(200, 201)}

    def register(api, id):
        return api.http.post("/experiments", json=design(id, ledger="x"))

    drawn = on_both(replicas, register, ids)
    assert statuses(drawn) == {(200, 201)}
    alone = Ledger(Rules())
    levels = sorted(alone.register().level for _ in ids)
    assert sorted(pair[0].json()["alpha"] for pair in drawn) == pytest.approx(levels)

    def live(api, id):
        """Draws and credits race one another too."""
        ok(api.response(summaries((1000, 0, 1), (1000, 1, 1)), id, key="only"))
        ok(register(api, f"after-{id}"))
        return api.finalize(id)

    assert all(one == other and one["decision"] == "win" for one, other in on_both(replicas, live, ids))
    entries = ok(api.http.get("/ledgers/x/entries"))["items"]
    assert [entry["number"] for entry in entries] == list(range(1, 37))
    assert [entry["wealth_before"] for entry in entries[1:]] == [
        entry["wealth_after"] for entry in entries[:-1]
    ]
    assert (api.ledger("x")["registered"], api.ledger("x")["discoveries"]) == (24, 12)


def test_a_batch_sent_to_both_counts_once(replicas):
    Api(replicas[0].http).register()
    pairs = on_both(replicas, lambda api, number: api.response(batch(number), key=str(number)), range(20))
    assert statuses(pairs) == {(200, 201)}
    assert_counted_once(replicas[1], range(20))


def test_a_keyed_write_sent_to_both_is_carried_out_once(replicas):
    def issue(api, key):
        return api.http.post("/tokens", json={"name": key, "scope": "gate"}, headers={"Idempotency-Key": key})

    pairs = on_both(replicas, issue, "abcdefgh")
    assert statuses(pairs) == {(200, 201)}
    assert all(one.json() == other.json() for one, other in pairs)
    names = [token["name"] for token in ok(replicas[0].http.get("/tokens"))["items"]]
    assert sorted(name for name in names if len(name) == 1) == list("abcdefgh")


def test_units_sent_to_both_without_a_key_count_once(replicas):
    Api(replicas[0].http).register("keyless")
    pairs = on_both(replicas, lambda api, number: api.response(batch(number), "keyless", key=None), range(10))
    assert statuses(pairs) == {(201, 409)}
    assert Api(replicas[1].http).get(id="keyless")["units"] == 20_000


def test_a_batch_that_races_finalize_is_in_the_decision_or_refused(replicas):
    sender, finisher = (Api(server.http) for server in replicas)
    sender.register("raced")
    with ThreadPoolExecutor(4) as pool:
        sending = [pool.submit(sender.response, batch(number), "raced") for number in range(30)]
        sending[3].result()
        final = finisher.finalize("raced")
    codes = [future.result().status_code for future in sending]
    assert set(codes) <= {201, 409}
    assert final["units"] == 2000 * codes.count(201)
    assert sender.get(id="raced") == final


def test_a_revoked_token_stops_working_on_both(replicas):
    issued = ok(replicas[0].http.post("/tokens", json={"name": "brief", "scope": "write"}))
    headers = {"Authorization": f"Bearer {issued['token']}"}
    Api(replicas[0].http).win("revoked")
    calls = [
        lambda api: api.http.get("/experiments/revoked", headers=headers),
        lambda api: api.http.post("/experiments/revoked/gate", headers=headers),
        lambda api: api.response(batch(1), "revoked", key="same", headers=headers),
    ] * 4
    for pair in on_both(replicas, lambda api, call: call(api), calls):
        list(map(ok, pair))
    ok(replicas[1].http.delete(f"/tokens/{issued['id']}"))
    for pair in on_both(replicas, lambda api, call: call(api), calls):
        for response in pair:
            refused(response, 401)


def test_a_new_sqlite_file_can_be_opened_by_several_at_once(tmp_path):
    together = threading.Barrier(4)

    def journal_mode(number):
        with closing(
            Service.of(Settings(database_url=f"sqlite:///{tmp_path}/{number // 4}.db")).database
        ) as database:
            together.wait(60)
            with database.read() as connection:
                return connection.exec_driver_sql("PRAGMA journal_mode").scalar()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(journal_mode, range(400))) == {"wal"}


def test_repeated_units_are_refused_after_a_failover_lost_batches(postgres):
    url = postgres.new_database()
    name = url.rpartition("/")[2]
    with opened(url) as one, psycopg.connect(postgres.url(), autocommit=True) as admin:
        one.analyse(batch(0))
        one.service.database.close()
        admin.execute(f"CREATE DATABASE {name}_standby TEMPLATE {name}")
        one.send(batch(1))
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"ALTER DATABASE {name}_standby RENAME TO {name}")
        with opened(url) as other:
            ok(other.response(batch(2), key="takes the lost batch's number"), 201)
        refused(one.response(batch(2)), 409)
        assert one.send(batch(1))["units"] == 6000


def test_starts_at_the_same_instant_make_one_admin_token(empty_database_url):
    """Closer together than processes can be started."""
    services = [Service.of(Settings(database_url=empty_database_url)) for _ in range(6)]
    with ThreadPoolExecutor(len(services)) as pool:
        tokens = list(pool.map(start, services))
    for service in services:
        service.database.close()
    assert sum(token is not None for token in tokens) == 1
