"""Engines that no test can reach: the queries compile to their SQL, and are not run."""

import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import ibis
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

from alphaledger.errors import Invalid
from alphaledger.warehouse import Source
from alphaledger.warehouse.checks.hourly import HourlyCounts
from alphaledger.warehouse.checks.ids import near_misses
from alphaledger.warehouse.checks.invalid_values import invalid_values
from alphaledger.warehouse.engine import Engine, connect
from alphaledger.warehouse.join.aggregation import Aggregation
from alphaledger.warehouse.join.definitions import Definitions, Relation
from alphaledger.warehouse.join.scope import Scope
from alphaledger.warehouse.join.slices import LabelProfile
from alphaledger.warehouse.join.units import Join
from alphaledger.warehouse.preview import preview
from tests.warehouse import shop, test_library

NOW = shop.START + 30 * shop.DAY + 123_457 * shop.TICK


def joined(tables, asked):
    """A join over unconnected tables, which notes each query and answers that it found nothing."""

    def rows(query):
        asked.append(query)
        return [dict.fromkeys(query.columns, 0) | {"hour": shop.START.timestamp() // 3600}]

    unbound = {name: ibis.table(table.schema, name) for name, table in tables.items()}
    engine = SimpleNamespace(
        read=lambda relation, kinds: unbound[relation.table], rows=rows, sql=repr, extracts={}
    )
    return Join(Scope.of(Source(experiment="shop", **shop.SOURCE), shop.design(), {}, NOW), engine)


@pytest.fixture(scope="module")
def queries():
    asked = []
    join = joined(shop.tables(20), asked)
    counts, [orders, _] = HourlyCounts(join), join.scope.scans(join.scope.columns)
    counts.events(orders, 7, [0, 1, 24])
    near_misses(join, orders)
    counts.people("revenue", shop.START, with_units=False)
    return [*Aggregation(join, LabelProfile.of(join)).queries(), *asked]


@pytest.mark.parametrize(
    ("dialect", "timestamp"),
    [
        ("bigquery", "TIMESTAMP"),
        ("snowflake", "TIMESTAMPTZ(6)"),
        ("trino", "TIMESTAMP(6) WITH TIME ZONE"),
    ],
)
def test_every_query_compiles_with_its_values_intact(queries, dialect, timestamp):
    assert len(queries) == 7
    for position, query in enumerate(queries):
        text = " ".join(ibis.to_sql(query, dialect).split())
        literals = {node.this for node in sqlglot.parse_one(text, dialect).find_all(exp.Literal)}
        assert position >= 3 or set(shop.VARIANTS) <= literals
        assert f"CAST('2026-03-31 00:00:00.123457' AS {timestamp})" in text


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "trino"])
def test_funnels_segments_and_listed_covariates_compile(dialect):
    asked, tables = [], test_library.tables()
    funnel = {"name": "x", "events": test_library.LIBRARY["checkout"], "covariate": ["x_before_14d", "at"]}
    design = shop.design([funnel], segments=["group"])
    tables["seen"] = tables["seen"].append_column("group", tables["seen"]["user_id"])
    join = replace(joined(tables, asked), scope=Scope.of(Definitions(**test_library.SOURCE), design, {}, NOW))
    join.engine.rows = lambda query: asked.append(query) or [{"hour": 1}] * ("hour" in query.columns)
    [moments] = Aggregation(join, LabelProfile.of(join)).queries()
    for query in *asked, moments:
        assert sqlglot.parse_one(ibis.to_sql(query, dialect), dialect).find(exp.Select)
    assert "CROSS JOIN" in ibis.to_sql(moments, dialect)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "trino"])
def test_repeats_differences_early_windows_and_checks_of_cells_compile(dialect):
    asked, tables = [], test_library.tables()
    tables["sales"] = tables["sales"].append_column("currency", tables["sales"]["status"])
    events = test_library.LIBRARY["net"] | {"once_per": "status", "delay": "-5m", "where": {"status": True}}
    metrics = [{"name": "x", "events": events, "format": "EUR"}]
    metrics += [{"name": name, "events": test_library.LIBRARY[name]} for name in ("regular", "either")]
    scope = Scope.of(Definitions(**test_library.SOURCE), shop.design(metrics), {}, NOW)
    join = replace(joined(tables, asked), scope=scope)
    [moments] = Aggregation(join, LabelProfile.of(join)).queries()
    join.engine.rows = lambda query: asked.append(query) or []
    invalid_values(join, "x", Counter([0]), Counter())
    for query in moments, asked[-1]:
        select = sqlglot.parse_one(ibis.to_sql(query, dialect), dialect)
        assert select.find(exp.RowNumber)
        assert {"EUR", "yes"} <= {node.this for node in select.find_all(exp.Literal)}
        assert not any("-" in interval.sql() for interval in select.find_all(exp.Interval))


@pytest.mark.parametrize("kind", ["timestamp", "date"], ids=["DATETIME", "DATE"])
def test_bigquery_counts_seconds_only_of_a_timestamp_and_bounds_the_partition(kind):
    """Google's analyzer, ZetaSQL, refuses UNIX_SECONDS of any other type."""
    columns = {"who": "int64", "arm": "string", "at": kind, "_PARTITIONTIME": "timestamp('UTC')"}
    table = ibis.table(columns, "log").rename(PARTITIONTIME="_PARTITIONTIME")  # As Ibis opens such a table.
    engine = Engine(SimpleNamespace(name="bigquery", compile=lambda q, pretty: ibis.to_sql(q, "bigquery")))
    engine.read = lambda relation, kinds: table
    engine.rows = lambda query: [{"hour": shop.START.timestamp() // 3600}]
    log = {"table": "log", "unit": "who", "time": "at"}
    column = log | {"partition": "_PARTITIONTIME", "aggregate": "any", "window": "7d"}
    source = Definitions(assignments=log | {"variant": "arm"}, metrics={"x": column})
    for query in preview(engine, Scope.of(source, shop.design([{"name": "x"}]), {}, NOW)):
        text = " ".join(query.lower().split())
        for seconds in sqlglot.parse_one(query, "bigquery").find_all(exp.UnixSeconds):
            assert seconds.this.sql("bigquery").endswith(" AS TIMESTAMP)")
        assert re.search(r"partitiontime` >= cast\('2026-0[12]-\d\d 00:00:00.000000' as timestamp\)", text)


def test_connecting_to_databricks_sets_utc_and_creates_nothing(monkeypatch):
    driver = MagicMock()
    monkeypatch.setitem(sys.modules, "databricks", driver)
    monkeypatch.setitem(sys.modules, "databricks.sql", driver.sql)
    monkeypatch.setattr(Engine, "rows", lambda engine, query: [{"utc": True}])
    cursor = driver.sql.connect.return_value.cursor.return_value.__enter__.return_value
    cursor.fetchall.return_value = cursor.execute.return_value.fetchall.return_value = [("main",)]
    driver.sql.connect.return_value.cursor.return_value.fetchall.return_value = [("main",)]
    with connect("databricks://?http_path=/sql/1", Path()):
        options = driver.sql.connect.call_args.kwargs
    assert (options["http_path"], options["session_configuration"]) == ("/sql/1", {"timezone": "UTC"})
    assert "CREATE" not in str(driver.mock_calls)
    monkeypatch.setattr(Engine, "rows", lambda engine, query: [{"utc": False}])
    with pytest.raises(Invalid, match="time zone to UTC"), connect("databricks://", Path()):
        pass


def test_connecting_to_snowflake_sets_utc_and_creates_nothing(monkeypatch):
    driver = MagicMock()
    monkeypatch.setitem(sys.modules, "snowflake", driver)
    monkeypatch.setitem(sys.modules, "snowflake.connector", driver.connector)
    with connect("snowflake://reader:secret@account/shop/public", Path()):
        assert "TIMEZONE = 'UTC'" in str(driver.mock_calls)
    assert "CREATE" not in str(driver.mock_calls)


def test_trino_is_never_asked_to_cast_a_time_with_a_t():
    tables = shop.tables(20)
    tables["exposures"] = tables["exposures"].set_column(
        2, "exposed_at", pa.nulls(len(tables["exposures"]), "string")
    )
    select = sqlglot.parse_one(ibis.to_sql(joined(tables, []).exposures(), "trino"), "trino")
    [time] = [column.this for column in select.selects if column.alias == "time"]
    assert isinstance(time, exp.Cast)
    assert time.this.sql("trino").endswith(", 'T', ' ')")


def test_snowflake_finds_a_table_that_was_named_without_quotes_or_with_them():
    held = {("SHOP.PUBLIC", "ORDERS"): "bare", ("shop.public", "visits"): "quoted"}

    def table(name, database):
        if (database, name) not in held:
            raise ibis.common.exceptions.TableNotFound(name)
        return held[database, name]

    engine = Engine(SimpleNamespace(name="snowflake", table=table))
    assert engine.read(Relation(table="shop.public.orders"), {}) == "bare"
    assert engine.read(Relation(table="shop.public.visits"), {}) == "quoted"


def test_columns_in_capitals_are_found_by_their_usual_names():
    tables = {
        name: t.rename_columns([c.upper() for c in t.column_names]) for name, t in shop.tables(20).items()
    }
    join = joined(tables, [])
    assert '"EXPOSED_AT"' in ibis.to_sql(Aggregation(join, LabelProfile.of(join)).queries()[0], "snowflake")
