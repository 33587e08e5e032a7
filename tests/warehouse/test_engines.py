"""On every engine that runs here, a sync equals posting the same units as rows."""

import os
import shutil
import sys
import time
import traceback
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import mean, variance
from urllib.parse import urlencode
from uuid import uuid4

import ibis
import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from alphaledger.errors import Invalid, Refusal, Unavailable
from alphaledger.warehouse import Source, sync
from alphaledger.warehouse.engine import connect
from alphaledger.warehouse.join.definitions import Relation
from testkit.postgres import free_port
from tests.warehouse import shop

TABLES = shop.tables()
ROWS = shop.rows(TABLES)
# Its clocks go forward on 8 March, inside the data.
ZONE = "America/Los_Angeles"
# Ibis reads a deprecated option of pandas when it fills a table of Postgres.
pytestmark = pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")


@pytest.fixture(scope="module", autouse=True)
def local_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", ZONE)
        time.tzset()
        yield
    time.tzset()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    for name, table in TABLES.items():
        pyarrow.parquet.write_table(table, folder / f"{name}.parquet")
        pyarrow.csv.write_csv(table, folder / f"{name}.csv")
    return folder


@pytest.fixture(scope="module")
def postgres_url(postgres):
    """As analysts get it: read-only, in a local zone, and with an enum for the variant."""
    url = postgres.new_database()
    backend = ibis.connect(url)
    for name, table in TABLES.items():
        backend.create_table(name, table)
    backend.disconnect()
    labels = psycopg.sql.SQL(", ").join([*shop.VARIANTS, "blue"])
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(psycopg.sql.SQL("CREATE TYPE arm AS ENUM ({})").format(labels))
        admin.execute("ALTER TABLE exposures ALTER arm TYPE arm USING arm::arm")
        admin.execute('CREATE SCHEMA "Web Logs"; ALTER TABLE visits SET SCHEMA "Web Logs"')
        for setting in f"timezone = '{ZONE}'", "default_transaction_read_only = on":
            admin.execute(f"ALTER DATABASE {admin.info.dbname} SET {setting}")
    return url


@pytest.fixture(scope="module")
def spark_url(folder):
    """ALPHALEDGER_TEST_SPARK='local-cluster[2,1,1024]' gives it executor processes of their own."""
    if not shutil.which("java"):
        pytest.skip("Spark needs Java 17, which is not installed")
    spark = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.master": os.environ.get("ALPHALEDGER_TEST_SPARK", "local[2]"),
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 3,
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.session.timeZone": ZONE,
        "spark.sql.warehouse.dir": folder / "spark",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        yield f"pyspark://?{urlencode(settings)}"
    if session := spark.SparkSession.getActiveSession():
        session.stop()


def into_clickhouse(session, name, path):
    """With ClickHouse's usual columns, which take no NULL unless they have to."""
    table = pyarrow.parquet.read_table(path)
    columns = [
        f'"{n}"' if table[n].null_count else f'assumeNotNull("{n}") AS "{n}"' for n in table.column_names
    ]
    session.command(
        f"CREATE OR REPLACE TABLE {name} ENGINE = Memory AS SELECT {', '.join(columns)} FROM file('{path}')"
    )


@pytest.fixture(scope="module")
def clickhouse(folder):
    """Opens a session of ClickHouse's own engine, in this process."""
    clickhouse_connect = pytest.importorskip("clickhouse_connect")
    opened = [clickhouse_connect.get_client(interface="chdb")]
    opened[0].command('CREATE DATABASE IF NOT EXISTS "Web Logs"')
    for name in TABLES:
        into_clickhouse(
            opened[0], '"Web Logs".visits' if name == "visits" else name, folder / f"{name}.parquet"
        )

    def session(**settings):
        opened.append(
            clickhouse_connect.get_client(interface="chdb", settings={"session_timezone": "UTC"} | settings)
        )
        return ibis.clickhouse.from_connection(opened[-1])

    yield session
    for client in opened:
        client.close()


@pytest.fixture(params=["parquet", "csv", "postgres", "spark", "clickhouse"])
def engine(request):
    return request.param


@pytest.fixture
def run(request, engine, client):
    """`sync` on each engine. ClickHouse's session is read-only."""
    backend = request.getfixturevalue("clickhouse")(readonly=1) if engine == "clickhouse" else None
    return partial(sync, client=client, connection=backend)


@pytest.fixture
def source(request, engine, folder):
    """Makes the source of an experiment on each engine."""

    def source(id, metrics=shop.METRICS):
        fields = shop.source(
            id, metrics, {"postgres": "", "clickhouse": "", "csv": ".csv"}.get(engine, ".parquet")
        )
        if engine in ("postgres", "spark"):
            fields["connection"] = request.getfixturevalue(f"{engine}_url")
        for column in fields["metrics"].values():
            if column["table"] == "visits":
                column["table"] = "Web Logs.visits"
            elif column["table"] == "orders":
                column |= {"table": None, "query": "SELECT * FROM orders WHERE customer NOT LIKE '%x%';"}
            elif engine == "spark" and column["table"] == "orders.parquet":
                column |= {"table": None, "query": f"SELECT * FROM parquet.`{folder}/orders.parquet`"}
        return fields | {"folder": folder}

    return source


def test_a_sync_equals_posting_the_rows(client, source, run, monkeypatch):
    sent, send = {}, client.restate

    def recording(id, restatement):
        sent.update({(row.metric, row.variant): row for row in restatement.rows if not row.segment})
        return send(id, restatement)

    monkeypatch.setattr(client, "restate", recording)
    report = run(source(shop.register(client)))
    shop.assert_same(report.experiment, client.ingest(shop.register(client), ROWS).experiment)
    assert (report.sent, report.left_out, report.nameless) == (len(ROWS), 600 - len(ROWS), 1)
    assert report.mixed - report.left_out == sum(row["mixed"] for row in ROWS) > report.left_out > 0
    assert [flag.check for flag in report.experiment.health] == ["multiple_exposure"]
    for variant in shop.VARIANTS:
        assert (sent["fee", variant].means, sent["fee", variant].covariance) == ([0.1], [[0]])
        # The standard library computes these in exact fractions.
        for name in "clock", "bytes":
            values = [row[name] for row in ROWS if row["variant"] == variant and row[name] is not None]
            assert sent[name, variant].means[0] == pytest.approx(mean(values), rel=1e-14)
            assert sent[name, variant].covariance[0][0] == pytest.approx(variance(values), rel=1e-12)


@pytest.mark.usefixtures("totals_only")
def test_a_window_closes_to_the_microsecond(client, source, run):
    metrics = [{"name": "revenue", "covariate": "past_revenue"}]
    id, ordered = shop.register(client, metrics), sorted(ROWS, key=lambda row: row["first"])
    synced = run(source(id, metrics), as_of=ordered[200]["first"] + 8 * shop.DAY).experiment
    posted = client.ingest(shop.register(client, metrics), ordered[:200]).experiment
    shop.assert_same(synced, posted, shop.ESTIMATES)


def test_a_refusal_names_the_unit(client, source, run):
    metrics = [{"name": "latency"}]
    unit = min(row["unit"] for row in ROWS if row["latency"] is None)
    with pytest.raises(Invalid, match=f'unit "{unit}", column "latency" is empty'):
        run(source(shop.register(client, metrics), metrics))


@pytest.fixture(params=["duckdb", "postgres", "spark", "clickhouse"])
def restate(request, tmp_path):
    """Restates exposures and events, given as columns, on each engine. Each keyword defines a metric."""

    def restate(exposures, events, now=datetime(2026, 8, 1, tzinfo=UTC), **columns):
        names, fields, backend = {}, {"folder": tmp_path}, None
        if request.param == "postgres":
            fields["connection"] = request.getfixturevalue("postgres").new_database()
        elif request.param == "spark":
            fields["connection"] = request.getfixturevalue("spark_url")
        elif request.param == "clickhouse":
            backend = request.getfixturevalue("clickhouse")()
        for role, table in {"exposures": pa.table(exposures), "events": pa.table(events)}.items():
            name = f"{role}_{uuid4().hex}"
            pyarrow.parquet.write_table(table, path := tmp_path / f"{name}.parquet")
            names[role] = name if request.param in ("postgres", "clickhouse") else path.name
            if request.param == "postgres":
                writer = ibis.connect(fields["connection"])
                writer.create_table(name, table)
                writer.disconnect()
            elif request.param == "clickhouse":
                into_clickhouse(backend.con, name, path)
        relation = {"table": names["events"], "unit": "user", "time": "at", "window": "1d"}
        fields["assignments"] = {"table": names["exposures"], "unit": "user", "variant": "arm", "time": "at"}
        fields["metrics"] = {name: relation | column for name, column in columns.items()}
        metrics = [{"name": name, "missing": "skip"} for name in columns]
        return shop.restated(fields, shop.design(metrics, ["a", "b"]), now, backend)

    return restate


PAIR = {"user": ["ann", "bob"], "arm": ["a", "b"], "at": ["2026-07-01T10:00:00Z"] * 2}
COUNT = {"aggregate": "count"}


@pytest.mark.usefixtures("totals_only")
def test_every_iso_spelling_of_a_time_is_read_rightly(restate):
    spellings = [
        "2026-07-01 {}:30:00",
        "2026-07-01T{}:30:00Z",
        "2026-07-01T{}:30:00.123456789Z",
        "2026-07-01 {}:30:00 UTC",
        "2026-07-01 {}:30:00+00",
    ]
    inside = [form.format("10") for form in spellings]
    inside += [
        "2026-07-01T11:30:00+01:00",
        "2026-07-01 02:30:00 -0800",
        "2026-07-01 16:00:00+05:30",
        "2026-07-01",
    ]
    outside = [form.format("09") for form in spellings] + ["2026-07-01T10:30:00+01:00", "2026-07-02"]
    events = {"user": ["ann"] * len(inside) + ["bob"] * len(outside), "at": inside + outside}
    rows = restate(PAIR, events, x=COUNT | {"window": "14h"}).restatement.rows
    assert [row.means for row in rows] == [[len(inside)], [0]]


@pytest.mark.parametrize(
    "time", ["2026-07-01 11:30:00 BST", "2026-07-01 11:30:00 Europe/London", "2026-02-30"]
)
def test_a_time_that_engines_would_misread_is_refused(restate, time):
    with pytest.raises(Invalid, match=r"no zone name|2026-02-30"):
        restate(PAIR, {"user": ["ann"], "at": [time]}, x=COUNT)


@pytest.mark.parametrize("aggregate", ["sum", "min", "any"])
@pytest.mark.usefixtures("totals_only")
def test_no_aggregate_hides_a_value_that_is_no_number(restate, aggregate):
    events = {"user": ["ann", "ann", "bob"], "at": ["2026-07-01 11:00:00"] * 3}
    column = {"value": "total", "aggregate": aggregate}
    for text, totals in {"n/a": ["1", "n/a", "2"], "nan": [1, float("nan"), 2]}.items():
        found = restate(PAIR, events | {"total": totals}, x=column)
        [finding] = shop.findings(found)
        assert f'1 unit: "total" holds "{text}" where it should be a number' in finding.detail.lower()
        assert finding.blocks
        assert [row.means for row in found.restatement.rows] == [[1], [1 if aggregate == "any" else 2]]


def crowd(units, at):
    return {
        "user": [f"u{i}" for i in units],
        "arm": ["ab"[i % 2] for i in units],
        "at": [at(i) for i in units],
    }


def test_ids_that_almost_match_are_found(restate):
    exposures = crowd(range(200), lambda i: datetime(2026, 7, 1, tzinfo=UTC))
    spellings = {
        "case": "U{}",
        "point": "u{}.0",
        "tab": "u{}\t",
        "quotes": '"u{}"',
        "space": "\u200bu{}",
        "ok": " u{} ",
    }
    rows = [
        (form.format(i) if i % 2 else f"u{i}", kind) for kind, form in spellings.items() for i in range(40)
    ]
    events = {
        "user": [user for user, _ in rows],
        "kind": [kind for _, kind in rows],
        "at": ["2026-07-01"] * len(rows),
    }
    restated = restate(exposures, events, **{kind: COUNT | {"where": {"kind": kind}} for kind in spellings})
    found = {
        name: [f.check for f in metric.findings] for name, metric in restated.restatement.metrics.items()
    }
    assert found == {kind: ["unmatched_ids"] for kind in spellings} | {"ok": []}
    assert '20 ids in "user" almost match a unit, such as "U1" for "u1"' in shop.findings(restated)[0].detail


def test_a_table_that_stopped_or_was_loaded_twice_is_found(restate, monkeypatch):
    monkeypatch.setattr("alphaledger.warehouse.checks.activity.SAMPLE", 50)
    monkeypatch.setattr("alphaledger.warehouse.checks.activity.SCREEN", 20)
    exposures = crowd(range(1400), lambda i: datetime(2026, 7, 6, tzinfo=UTC) + i * shop.DAY / 100)
    kinds = {"stops": range(800), "twice": [*range(1400), *range(300, 400)], "whole": range(1400)}
    rows = [(i, kind) for kind, units in kinds.items() for i in units]
    events = {
        "user": [f"u{i}" for i, _ in rows],
        "kind": [kind for _, kind in rows],
        "at": [exposures["at"][i] + shop.DAY / 48 for i, _ in rows],
    }
    stops, twice = shop.findings(
        restate(exposures, events, **{k: COUNT | {"where": {"kind": k}} for k in kinds})
    )
    assert stops.detail.startswith('"stops" has no event for these units from 2026-07-14 01:00 UTC')
    assert twice.detail.startswith('Every event of "twice" from 2026-07-09 01:00 UTC to 2026-07-10 00:00 UTC')


def test_other_peoples_rows_show_that_a_table_of_rare_events_stopped(restate):
    start = datetime(2026, 7, 6, tzinfo=UTC)
    times = [start + hour * shop.DAY / 24 for hour in range(-500, 30)]
    events = {"user": ["u1", *(f"other {i}" for i in range(len(times)))], "at": [start, *times]}
    [finding] = shop.findings(restate(crowd(range(20), lambda i: start), events, x=COUNT | {"window": "7d"}))
    assert finding.detail.startswith('"x" has no event for anybody from 2026-07-07 06:00 UTC')


@pytest.mark.parametrize("engine", ["spark", "clickhouse"])
def test_large_engines_make_and_drop_a_temporary_table(request, engine):
    url = request.getfixturevalue("spark_url") if engine == "spark" else ""
    with connect(url, Path(), None if url else request.getfixturevalue("clickhouse")()) as connected:
        copy = connected.copy(ibis.literal(7, "int32").name("x").as_table())
        assert connected.rows(copy) == [{"x": 7}]
        connected.close()
        with pytest.raises(Invalid, match=copy.get_name()):
            connected.rows(copy)


def test_a_clickhouse_session_in_a_local_zone_is_refused(clickhouse):
    with (
        pytest.raises(Invalid, match="session_timezone=UTC"),
        connect("", Path(), clickhouse(session_timezone=ZONE)),
    ):
        pass


@pytest.mark.usefixtures("totals_only")
def test_an_open_connection_is_used_if_it_is_in_utc_and_left_open(client):
    backend = ibis.duckdb.connect()
    for name, table in TABLES.items():
        backend.con.from_arrow(table).create(name)
    source = shop.source(shop.register(client))
    assert sync(source, client, connection=backend).sent == len(ROWS)
    backend.settings["timezone"] = "Europe/London"
    with pytest.raises(Invalid, match="time zone to UTC"):
        sync(source, client, connection=backend)


@pytest.mark.parametrize("engine", ["postgres", "spark"])
def test_an_open_session_that_left_utc_is_refused(request, engine):
    with connect(request.getfixturevalue(f"{engine}_url"), Path()) as connected:
        connected.require_utc()
        connected.backend.raw_sql(f"SET TIME ZONE '{ZONE}'")
        with pytest.raises(Invalid, match="time zone to UTC"):
            connected.require_utc()


def opened(url, folder="."):
    with connect(url, Path(folder)) as engine:
        return engine.read(Relation(table="orders"), {}).count().execute()


def test_a_duckdb_file_is_found_beside_its_source_and_never_created(tmp_path):
    with pytest.raises(Unavailable, match="does not exist"):
        opened("duckdb://shop.duckdb", tmp_path)
    backend = ibis.duckdb.connect(tmp_path / "shop.duckdb")
    backend.con.from_arrow(TABLES["orders"]).create("orders")
    backend.disconnect()
    assert (
        opened("duckdb://shop.duckdb", tmp_path)
        == opened(f"duckdb://{tmp_path}/shop.duckdb")
        == len(TABLES["orders"])
    )


def test_a_password_from_the_environment_reaches_the_driver_as_it_is(postgres, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a+b/c@d?e#%41")
    url = postgres.url().replace("@", ":${PASSWORD}@")
    with connect(url, Path()) as engine:
        assert engine.backend.con.info.password == "a+b/c@d?e#%41"


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("postgres://me:${SECRET}@127.0.0.1:PORT/shop", "refused"),
        ("postgres://me:hunter2@127.0.0.1:PORT/shop", "refused"),
        ("postgres://me:hunter2/x@127.0.0.1:PORT/shop", "percent-encode"),
        ("postgres://me:hunter2?x@127.0.0.1:PORT/shop", "percent-encode"),
        ("nosuch://me:${SECRET}@127.0.0.1:PORT/shop?token=hunter2b", r"me:\*\*\*@.*token=\*\*\*"),
        ("host=127.0.0.1 password=hunter2", "give an Ibis URL"),
        ("postgres://me:${UNSET_VARIABLE}@127.0.0.1:PORT/shop", "UNSET_VARIABLE is not set"),
    ],
)
def test_no_error_shows_a_password(url, message, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2/@")
    with pytest.raises(Refusal, match=message) as caught:
        opened(url.replace("PORT", str(free_port())))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in repr(Source(**shop.source("shop"), connection=url))


def test_a_missing_driver_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    with pytest.raises(Invalid, match=r"pip install '\.\[spark\]'"):
        opened("pyspark://")
