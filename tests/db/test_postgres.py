"""Postgres as it is really set up: behind PgBouncer, on several hosts, or for a role with few rights."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from alphaledger.context import Service
from alphaledger.db.database import Database
from alphaledger.errors import Forbidden
from alphaledger.server.startup import start
from alphaledger.settings import Settings
from testkit.api import Api, ok, refused
from testkit.load import Load, assert_counted_once, assert_verified, batch
from testkit.pgbouncer import PROGRAM, pgbouncer
from testkit.postgres import Postgres, free_port
from testkit.server import Server
from tests.db.release import opened


@pytest.mark.skipif(not PROGRAM, reason="PgBouncer is not installed")
def test_behind_pgbouncer_everything_works_and_no_setting_stays_behind(postgres):
    direct = postgres.new_database()
    with pgbouncer(postgres, direct) as url, Server(url, database_timeout_seconds=2) as server:
        api = Api(server.http)
        api.win("winner")
        api.register()
        with Load(server) as load, ThreadPoolExecutor(8) as pool:
            assert set(pool.map(lambda _: api.gate("winner"), range(200))) == {"pass"}
            load.advance()
        assert not load.refusals
        with psycopg.connect(direct) as holder:
            holder.execute("SELECT 1 FROM experiments WHERE id = 'test' FOR UPDATE")
            refused(api.response(batch(5000)), 503, '"test" is busy')
        with psycopg.connect(url, autocommit=True, prepare_threshold=None) as other:
            assert {other.execute("SHOW lock_timeout").fetchone() for _ in range(8)} == {("0",)}
        assert api.finalize("winner")["decision"] == "win"
        assert_counted_once(server, load.acknowledged)
        assert_verified(server)


def test_a_direct_connection_still_prepares_its_statements(postgres):
    with closing(Database(postgres.url())) as database, database.read() as connection:
        for _ in range(8):
            connection.exec_driver_sql("SELECT 1")
        assert connection.exec_driver_sql("SELECT count(*) FROM pg_prepared_statements").scalar()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://postgres@127.0.0.1:{dead},127.0.0.1:{port}/{name}",
        "postgres://postgres:p%40,ss@127.0.0.1:{port},127.0.0.1:{dead}/{name}?target_session_attrs=any",
        "postgresql://postgres@127.0.0.1,127.0.0.1/{name}?port={port}",
        "postgresql://postgres@/{name}?host=127.0.0.1,127.0.0.1&port={dead},{port}",
        "postgresql://postgres:a,b@127.0.0.1:{port}/{name}",
    ],
)
def test_a_url_may_name_several_hosts(postgres, form):
    name = postgres.new_database().rpartition("/")[2]
    with opened(form.format(port=postgres.port, dead=free_port(), name=name)) as api:
        api.win()
        assert api.gate() == "pass"


def test_of_several_hosts_a_standby_is_passed_over(postgres):
    with Postgres() as standby:
        standby.stop()
        (standby.folder / "data/standby.signal").touch()
        standby.start()
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{postgres.port}"
        with (
            closing(Database(f"postgresql://postgres@{hosts}/postgres")) as database,
            database.read() as connection,
        ):
            assert connection.exec_driver_sql("SELECT inet_server_port()").scalar() == postgres.port


@pytest.mark.parametrize("revoked", ["CREATE", "ALL"])
def test_a_role_without_rights_is_told_the_grant_that_works(postgres, revoked):
    url, role = postgres.new_database(), f"Team {revoked}"
    own = url.replace("//postgres@", f"//{role.replace(' ', '%20')}@")
    with psycopg.connect(url, autocommit=True) as owner:
        owner.execute(f'CREATE ROLE "{role}" LOGIN; REVOKE {revoked} ON SCHEMA public FROM PUBLIC')
        service = Service.of(Settings(database_url=own))
        with closing(service.database), pytest.raises(Forbidden) as refusal:
            start(service)
        owner.execute(re.search("GRANT [^;]+", str(refusal.value))[0])
    with opened(own) as api:
        ok(api.http.get("/ledgers/default"))
