"""How often, and how far back, a run reads the table of events."""

from datetime import timedelta
from uuid import uuid4

import ibis
import psycopg
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp

from alphaledger.warehouse import sync_all
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START

NOW, HOUR = START + 30 * DAY, timedelta(hours=1)
REVENUE = {"event": "order", "value": "total", "aggregate": "sum", "window": "7d"}
METRICS = [
    {"events": REVENUE | {"cuped": "60d"}},
    {"events": {"steps": ["view", "order"], "window": "1d"}},
    {"events": {"event": "crash", "window": "1d"}},
    {"events": REVENUE | {"event": "refund"}},
    {"events": {"event": "view", "aggregate": "count", "window": "2d"}},
]
SOURCE = {
    "assignments": {
        "table": "exposures",
        "experiment": "test",
        "unit": "who",
        "variant": "arm",
        "time": "at",
    },
    "events": {"*": {"table": "tracks", "event": "name", "unit": "who", "time": "at", "partition": "day"}},
}


def tracks():
    """Orders before and after the exposure, a refund that is no number, and an event that nobody counts."""
    for unit in range(200):
        first = START + unit * HOUR
        yield f"u{unit}", "scroll", first, None
        if unit % 3:
            yield f"u{unit}", "view", first + HOUR, None
            yield f"u{unit}", "order", first + 2 * HOUR, str(unit)
            yield f"u{unit}", "order", first - 50 * DAY, str(unit % 50)
            yield f"u{unit}", "refund", first + DAY, "n/a" if unit == 1 else "5"


class Warehouse:
    """Experiments whose events lie in one table of Postgres, which counts its own scans."""

    def __init__(self, client, postgres, metrics):
        self.client, tag, url = client, uuid4().hex, postgres.new_database()
        self.source = SOURCE | {"only": {"tag": tag}}
        ids = [shop.register(client, [{"name": "x"} | m], variants=["a", "b"], tags=[tag]) for m in metrics]
        units = [(id, f"u{unit}", "ab"[unit % 2], START + unit * HOUR) for id in ids for unit in range(200)]
        with psycopg.connect(url) as admin, admin.cursor() as cursor:
            cursor.execute("CREATE TABLE exposures (test text, who text, arm text, at timestamptz)")
            cursor.execute("CREATE TABLE tracks (who text, name text, at timestamptz, total text, day date)")
            cursor.executemany("INSERT INTO exposures VALUES (%s, %s, %s, %s)", units)
            rows = [(*row, row[2].date()) for row in tracks()]
            cursor.executemany("INSERT INTO tracks VALUES (%s, %s, %s, %s, %s)", rows)
        self.backend = ibis.connect(url)

    def ask(self, query):
        return self.backend.raw_sql(query).fetchone()[0]

    def sync(self, *, dry_run=False, **changes):
        """Return the outcomes, and the number of scans."""
        count = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'tracks'"
        before = self.ask(count)
        source = self.source | changes
        outcomes = sync_all(source, self.client, as_of=NOW, connection=self.backend, dry_run=dry_run)
        self.ask("SELECT pg_stat_force_next_flush()")
        return outcomes, self.ask(count) - before


def results(outcomes):
    experiments = [outcome.report.experiment for outcome in outcomes.experiments]
    return [
        (pytest.approx([e.results[0].mean, e.results[0].standard_error]), [flag.detail for flag in e.health])
        for e in experiments
    ]


def scans_in(queries):
    parsed = (sqlglot.parse_one(query, "postgres") for query in queries)
    return {
        query.sql(comments=False)
        for query in parsed
        if any(table.name == "tracks" for table in query.find_all(exp.Table))
    }


def test_five_experiments_take_three_bounded_scans_that_the_dry_run_shows(client, postgres, monkeypatch):
    warehouse, sent, send = Warehouse(client, postgres, METRICS), [], psycopg.Cursor.execute
    preview, scans = warehouse.sync(dry_run=True)
    shown = scans_in([*preview.shared_sql, *(query for each in preview.experiments for query in each.sql)])
    assert (scans, len(shown)) == (0, 3)
    assert all("'2025-12-3" in query or "'2026-01-3" in query for query in shown)

    def noting(cursor, query, *arguments, **options):
        if '"tracks"' in str(query):
            sent.append(query[query.index("SELECT") :])
        return send(cursor, query, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(psycopg.Cursor, "execute", noting)
        shared, scans = warehouse.sync()
    assert 1 <= scans == len(sent) <= 3
    assert scans_in(sent) <= shown
    assert warehouse.ask("SELECT count(*) FROM pg_class WHERE relpersistence = 't'") == 0
    apart, scans = warehouse.sync(temporary_tables=False)
    assert scans >= 15
    assert results(shared) == [(figures.expected, flags) for figures, flags in results(apart)]
    assert [bool(flags) for _, flags in results(shared)] == [False, False, True, True, False]


def test_a_read_only_session_scans_for_each_experiment_and_says_so(client, postgres):
    warehouse = Warehouse(client, postgres, METRICS[-1:] * 2)
    warehouse.backend.raw_sql("SET default_transaction_read_only = on")
    outcomes, _ = warehouse.sync()
    assert [outcome.report.sent for outcome in outcomes.experiments] == [200, 200]
    assert "Each experiment scans the tables by itself" in str(outcomes)


@pytest.mark.parametrize("written", [lambda time: time, lambda time: time.date(), lambda time: f"{time:%F}"])
def test_a_partition_skips_only_the_rows_that_were_loaded_before_the_experiment(written):
    backend = ibis.duckdb.connect()
    backend.con.register("units", pa.table({"who": [1, 2], "arm": ["a", "b"], "at": [START] * 2}))
    loads = {1: START - 9 * DAY, 2: START - HOUR, 4: START + 20 * DAY, 8: None}
    events = {"total": list(loads), "day": [time and written(time) for time in loads.values()]}
    backend.con.register("events", pa.table(events | {"who": [1] * 4, "at": [START + HOUR] * 4}))
    column = {"table": "events", "unit": "who", "time": "at", "partition": "day"}
    source = {
        "assignments": {"table": "units", "unit": "who", "variant": "arm", "time": "at"},
        "metrics": {"x": column | {"value": "total", "aggregate": "sum", "window": "1d"}},
    }
    found = shop.restated(source, shop.design([{"name": "x"}], ["a", "b"]), backend=backend)
    assert found.restatement.rows[0].means == [14]
