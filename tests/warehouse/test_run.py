"""Runs against a live service: each unit counts once, whatever happens between two of them."""

import json
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from threading import Barrier

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml

from alphaledger.errors import Conflict, Invalid, Unavailable
from alphaledger.warehouse import sync
from alphaledger.warehouse.engine import Engine
from testkit import forked
from tests.warehouse import shop
from tests.warehouse.shop import DAY, START

pytestmark = pytest.mark.usefixtures("totals_only")
METRICS = [{"name": "revenue", "covariate": "past_revenue"}, {"name": "paid", "type": "proportion"}]
TABLES = shop.tables(300)
ROWS = shop.rows(TABLES)


class Case:
    """An experiment, and a source over Parquet files that a test may rewrite."""

    def __init__(self, client, folder, metrics=METRICS, **design):
        self.client, self.folder, self.design = client, folder, {"metrics": metrics, **design}
        self.id = shop.register(client, **self.design)
        self.source = shop.source(self.id, metrics, ".parquet") | {"folder": str(folder)}
        self.write(**TABLES)

    def write(self, **tables):
        for name, table in tables.items():
            pq.write_table(table, self.folder / f"{name}.parquet")

    def expose(self, *rows):
        added = [dict(zip(TABLES["exposures"].column_names, (*row, "checkout"), strict=True)) for row in rows]
        extra = pa.Table.from_pylist(added, TABLES["exposures"].schema)
        self.write(exposures=pa.concat_tables([TABLES["exposures"], extra]))

    def sync(self, day=100, snapshot=False, **source):
        return sync(self.source | source, self.client, as_of=START + day * DAY, snapshot=snapshot)

    def assert_holds(self, rows, **delivery):
        twin = shop.register(self.client, **self.design)
        posted = self.client.ingest(twin, rows, **delivery).experiment
        shop.assert_same(self.client.experiment(self.id), posted, shop.ESTIMATES)


@pytest.fixture
def case(client, tmp_path):
    return Case(client, tmp_path)


def closed(experiment, metric):
    [result] = [result for result in experiment.results if result.metric == metric]
    return result.control_units + result.units


@pytest.mark.parametrize("feed", ["batches", "snapshots"])
def test_each_metric_closes_by_itself_and_a_rerun_changes_nothing(client, tmp_path, feed):
    case = Case(client, tmp_path, feed=feed)
    for day, lateness in (5, 1), (12, 1), (12, 1), (21, 1), (21, 0):
        report = case.sync(day, lateness=f"{lateness}d")
        rows = shop.rows(TABLES, START + day * DAY)
        for result, window in zip(report.experiment.results, (7, 1), strict=True):
            cutoff = START + (day - window - lateness) * DAY
            assert closed(report.experiment, result.metric) == sum(row["first"] < cutoff for row in rows)
            still_open = result.open.control_units + result.open.units if result.open else 0
            assert still_open == sum(row["first"] >= cutoff for row in rows)
            assert result.covers == cutoff or not (result.units and result.open)
        assert (report.sent, report.waiting) == (len(rows), len(rows) - closed(report.experiment, "revenue"))
    report = case.sync()
    assert (report.waiting, report.left_out, report.nameless) == (0, 300 - len(ROWS), 1)
    case.assert_holds(ROWS, **{"as_of": START} if feed == "snapshots" else {})


def test_the_design_may_state_the_window(client, tmp_path):
    case = Case(client, tmp_path, [{"name": "revenue", "window": "1w"}])
    del case.source["metrics"]["revenue"]["window"]
    assert case.sync(12).experiment.results[0].covers == START + 4 * DAY
    case.sync()
    case.assert_holds(ROWS)


@pytest.mark.parametrize("days", [(100, 100), (100, 20)])
def test_two_runs_at_once_count_nothing_twice(case, monkeypatch, days):
    both, send = Barrier(2, timeout=60), case.client.restate

    def together(*arguments, **delivery):
        both.wait()
        return send(*arguments, **delivery)

    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(case.client, "restate", together)
        errors = [run.exception() for run in [pool.submit(case.sync, day) for day in days]]
    assert None in errors
    assert all(isinstance(error, Conflict | None) for error in errors)
    case.assert_holds(ROWS)


def test_a_voided_run_is_sent_again(case):
    case.sync(15)
    case.client.void(case.id, case.sync().batches[0], "orders were still loading")
    assert case.sync(101).experiment.units == len(ROWS)


def test_assignments_and_events_that_come_late_are_counted(case):
    case.write(exposures=TABLES["exposures"][::2], orders=TABLES["orders"][::2])
    assert case.sync(50).sent < len(ROWS)
    case.write(**TABLES)
    case.sync(erased=300 - len(ROWS))
    case.assert_holds(ROWS)


def test_a_unit_that_changes_variant_stays_in_its_first(case):
    first = case.sync(40)
    unit = next(int(row["unit"]) for row in ROWS if row["variant"] == "off" and not row["mixed"])
    case.expose((unit, shop.VARIANTS[1], START + 50 * DAY))
    switched = case.sync()
    assert (switched.sent, switched.mixed, switched.left_out) == (first.sent, first.mixed + 1, first.left_out)
    assert "counted in the first" in str(switched)
    case.assert_holds(ROWS)


def test_assignments_that_lost_their_oldest_rows_are_refused(case):
    case.write(exposures=TABLES["exposures"].filter(pc.field("exposed_at") < START + 13 * DAY))
    case.sync(15)
    # More units have come, some of them late, than have gone.
    case.write(exposures=TABLES["exposures"].filter(pc.field("exposed_at") > START + 1.5 * DAY))
    with pytest.raises(Conflict, match="no longer in the assignments"):
        case.sync()
    assert case.sync(erased=30).sent > 0


def test_units_that_vanish_while_their_windows_are_open_are_refused(client, tmp_path):
    case = Case(client, tmp_path, [{"name": "revenue"}])
    case.sync(5)
    case.write(exposures=TABLES["exposures"].filter(pc.field("exposed_at") > START + 2 * DAY))
    with pytest.raises(Conflict, match="no longer in the assignments"):
        case.sync(15)


def test_a_definition_may_change_once_its_runs_are_voided(case):
    for batch in [case.sync(day).batches[0] for day in (12, 13)]:
        case.client.void(case.id, batch, "the window was wrong")
    case.source["metrics"]["revenue"]["window"] = "3d"
    assert case.sync(14).experiment.results[0].covers == START + 10 * DAY


def test_cohorts_that_were_sent_behind_a_watermark_are_replaced(client, tmp_path):
    case = Case(client, tmp_path, [{"name": "paid", "type": "proportion"}])
    cohort = [{"variant": variant, "metric": "paid", "n": 20, "successes": 3} for variant in shop.VARIANTS]
    client.summaries(case.id, cohort, until=START + 5 * DAY)
    case.sync()
    case.assert_holds(ROWS)


def test_units_that_were_posted_as_rows_are_not_replaced(case):
    case.client.ingest(case.id, ROWS[:50])
    with pytest.raises(Conflict):
        case.sync()
    assert case.client.experiment(case.id).units == 50


def test_a_changed_definition_is_refused_by_name(case):
    case.write(copy=TABLES["orders"])
    case.sync(15)
    for section, change in [
        ("revenue", {"window": "6d"}),
        ("revenue", {"table": "copy.parquet"}),
        ("revenue", {"aggregate": "count"}),
        ("revenue", {"where": {"status": "paid"}}),
        ("past_revenue", {"before": "1w"}),
        ("assignments", {"where": {"test": ["checkout", "none"]}}),
    ]:
        source = deepcopy(case.source)
        (source["metrics"].get(section) or source[section]).update(change)
        with pytest.raises(Conflict, match=f"{section}.{next(iter(change))}"):
            case.sync(**source)


def test_a_respelled_definition_is_the_same_and_holds_no_secret(case, tmp_path_factory):
    revenue, paid = case.source["metrics"]["revenue"], case.source["metrics"]["paid"]
    revenue |= {"table": None, "query": "SELECT * FROM 'orders.parquet' WHERE customer <> 'hunter2'"}
    case.sync(15)
    assert "hunter2" not in shop.restated(case.source, shop.design(METRICS)).restatement.model_dump_json()
    case.folder = tmp_path_factory.mktemp("elsewhere")
    case.write(**TABLES)
    revenue |= {
        "window": "1w",
        "query": "select *\n from 'orders.parquet' -- all\n where Customer<>'hunter2';",
    }
    paid |= {"table": "./orders.parquet", "window": "24h", "where": {"status": ["o'paid", "paid"]}}
    case.source["assignments"]["table"] = str(case.folder / "exposures.parquet")
    case.source |= {"folder": case.folder, "lateness": "2h", "connection": "duckdb://:memory:"}
    assert case.sync(20).batches
    revenue["query"] = revenue["query"].replace("hunter2", "Hunter2")
    with pytest.raises(Conflict, match=r"revenue\.query"):
        case.sync()


@pytest.mark.parametrize("named_by", ["starts", "column"])
def test_units_go_to_the_phase_of_their_first_exposure(case, named_by):
    twin, change = shop.register(case.client, **case.design), START + 10 * DAY
    case.sync(9)
    case.client.ingest(twin, [row for row in ROWS if row["first"] < change])
    for id in case.id, twin:
        case.client.start_phase(id, [1, 1.1])
    posted = case.client.ingest(twin, [row for row in ROWS if row["first"] >= change], phase=2).experiment
    if named_by == "starts":
        case.source["phase_starts"] = {2: change}
    else:
        later = pc.greater_equal(TABLES["exposures"]["exposed_at"], change).cast("int8")
        case.write(exposures=TABLES["exposures"].append_column("ramp", pc.add(later, 1)))
        case.source["assignments"]["phase"] = "ramp"
    synced = case.sync().experiment
    assert [phase.units for phase in synced.phases] == [phase.units for phase in posted.phases]
    shop.assert_same(synced, posted, shop.ESTIMATES)


def test_a_phase_starts_when_it_was_posted_unless_the_source_says_otherwise(case):
    values = "SELECT *, 1 AS revenue, 1 AS past_revenue, 1 AS paid FROM 'exposures.parquet'"
    source = case.source | {"metrics": {}, "lateness": "0"}
    source["assignments"] |= {"table": None, "query": values}
    case.write(exposures=TABLES["exposures"].filter(pc.field("test") == "checkout")[:1])
    sync(source, case.client, as_of=START + 50 * DAY)
    started = case.client.start_phase(case.id, [1, 1]).started_at
    case.write(
        exposures=pa.table(
            {
                "user_id": [int(row["unit"]) for row in ROWS] + [1],
                "arm": [row["variant"] for row in ROWS] + ["off"],
                "exposed_at": [row["first"] for row in ROWS] + [started],
                "test": ["checkout"] * (len(ROWS) + 1),
            }
        )
    )
    assert [sum(phase.units) for phase in sync(source, case.client).experiment.phases] == [len(ROWS), 1]


def test_a_snapshot_without_a_window_has_no_open_units(client, tmp_path):
    case = Case(client, tmp_path, [{"name": "revenue"}], feed="snapshots")
    del case.source["metrics"]["revenue"]["window"]
    assert (case.sync(5, snapshot=True).waiting, case.sync(6).waiting) == (0, 0)
    case.assert_holds(shop.rows(TABLES, START + 6 * DAY), as_of=START)


def test_a_table_without_times_may_grow(case):
    units = pa.Table.from_pylist(ROWS)
    case.source |= {
        "assignments": {"table": "units.parquet", "unit": "unit", "variant": "variant"},
        "metrics": {},
    }
    case.write(units=units[:200])
    assert (case.sync().sent, case.sync(101).sent) == (200, 200)
    case.assert_holds(ROWS[:200])
    case.write(units=units)
    case.sync(102)
    case.assert_holds(ROWS)
    case.write(units=units[:200])
    with pytest.raises(Conflict, match="no longer in the assignments"):
        case.sync(103)


def test_an_empty_covariate_is_the_lower_bound_for_the_exact_method(client, tmp_path):
    metric = {"name": "orders", "covariate": "past_largest", "bounds": [-10, 200]}
    case = Case(client, tmp_path, [metric], method="exact")
    case.sync()
    case.assert_holds(ROWS)


def test_a_design_with_many_metrics_takes_several_queries(client, tmp_path):
    case = Case(
        client, tmp_path, [{"name": f"m{cap}", "column": "revenue", "cap": cap} for cap in range(1, 53)]
    )
    case.sync()
    case.assert_holds(ROWS)


def test_tables_that_change_between_two_queries_send_nothing(client, tmp_path, monkeypatch):
    case = Case(client, tmp_path, [{"name": "revenue", "type": "quantile", "quantile": 0.9}])
    rows = Engine.rows

    def then_a_unit_arrives(engine, query):
        answer = rows(engine, query)
        if "unit_status" in query.columns:
            case.expose((1, "off", START))
        return answer

    monkeypatch.setattr(Engine, "rows", then_a_unit_arrives)
    with pytest.raises(Unavailable, match="tables changed"):
        case.sync()
    assert client.experiment(case.id).units == 0


def test_a_run_that_does_not_fit_the_experiment_is_refused(case):
    unreadable = case.source | {"connection": "duckdb://absent.duckdb"}
    with pytest.raises(Invalid, match="in the future"):
        sync(unreadable, case.client, as_of="2999-01-01")
    with pytest.raises(Invalid, match='must state "feed: snapshots"'):
        sync(unreadable, case.client, snapshot=True)
    with pytest.raises(Invalid, match="must state"):
        case.sync(experiment=shop.register(case.client, METRICS, feed=None))
    assert "no rows" in str(case.sync(-5))
    case.sync()
    with pytest.raises(Conflict, match="after as_of"):
        case.sync(15)
    case.client.finalize(case.id)
    with pytest.raises(Conflict, match="finalized"):
        sync(unreadable, case.client)


def test_the_command_prints_sql_or_sends(case, server):
    path = case.folder / "source.yaml"
    path.write_text(yaml.safe_dump(case.source | {"folder": "."}))

    def command(*options):
        return forked.run(["sync", str(path), *options], server.environment | {"TZ": "Asia/Tokyo"})

    assert "COVAR_SAMP" in command("--dry-run").stdout
    assert case.client.experiment(case.id).units == 0
    assert json.loads(command("--json").stdout)["sent"] == len(ROWS)
    case.assert_holds(ROWS)
