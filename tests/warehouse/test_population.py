"""Who counts in a sync, and that a filter means the same on rows as in SQL."""

import random
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import ibis
import polars as pl
import pytest

from alphaledger.cli import main
from alphaledger.errors import Conflict, Invalid
from alphaledger.schemas.design import Design
from alphaledger.schemas.population import Eligibility, Exclusions, Omitted
from alphaledger.tables.reduce import exclusion
from alphaledger.warehouse import sync
from alphaledger.warehouse.engine import Engine
from alphaledger.warehouse.join import units
from alphaledger.warehouse.join.definitions import Definitions
from alphaledger.warehouse.join.restatement import restate
from alphaledger.warehouse.join.scope import Scope

DAY = timedelta(days=1)
START = datetime.now(UTC).replace(microsecond=0) - 40 * DAY


def exposed(first, size, day, variant=None, bot=False):
    return [
        {
            "user": n,
            "arm": variant or ("control", "new")[n % 2],
            "at": START + (day + (n - first) / size) * DAY,
            "bot": bot,
        }
        for n in range(first, first + size)
    ]


class Shop:
    """Every third user orders a minute after each exposure."""

    def __init__(self, client, folder, suffix="parquet", **design):
        self.client, self.folder, self.suffix = client, folder, suffix
        metrics = [{"name": "bought", "type": "proportion", "window": "1d"}]
        design = {
            "variants": ["control", "new"],
            "metrics": metrics,
            "ledger": None,
            "feed": "batches",
        } | design
        self.id = client.register({"id": uuid4().hex} | design).id

    def sync(self, rows, day):
        table = pl.DataFrame(rows)
        orders = table.filter(pl.col("user") % 3 == 0).select("user", pl.col("at") + timedelta(minutes=1))
        for name, frame in {"exposures": table, "orders": orders}.items():
            getattr(frame, f"write_{self.suffix}")(self.folder / f"{name}.{self.suffix}")
        place = {"unit": "user", "time": "at"}
        source = {
            "experiment": self.id,
            "folder": str(self.folder),
            "assignments": {"table": f"exposures.{self.suffix}", "variant": "arm"} | place,
            "metrics": {"bought": {"table": f"orders.{self.suffix}", "aggregate": "any"} | place},
        }
        return sync(source, self.client, as_of=START + day * DAY)


@pytest.fixture
def company(client):
    yield client.population
    client.population.set_exclusions()


@pytest.mark.usefixtures("totals_only")
def test_sync_counts_only_the_units_that_entered_within_the_plan(client, tmp_path):
    shop = Shop(client, tmp_path, starts=START, duration="2d")
    rows = exposed(0, 100, -3) + exposed(100, 400, 0.5)
    assert shop.sync(rows, 3).sent == 400
    launched = exposed(500, 700, 5, "new") + exposed(100, 400, 5, "new") + exposed(2000, 9, 5, "next test")
    report = shop.sync(rows + launched, 9)
    assert (report.sent, report.outside, report.mixed, report.experiment.health) == (400, 809, 0, [])
    assert report.experiment.population.lines == [
        "Exposures or rows received: 1,609",
        "Repeats of a unit's first: −400",
        "First exposed before the start: −100",
        "First exposed after the end: −709",
        "Units in the experiment: 400",
        "Units analysed: 400",
    ]
    assert "100% of the way" in str(report)
    with pytest.raises(Conflict, match="50 of the units that were sent are no longer"):
        shop.sync(rows[:-50] + launched[:700] + exposed(3000, 300, 9.5, "new"), 11)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.usefixtures("totals_only")
def test_exclusions_read_the_assignments_columns_and_no_unit_has_vanished(client, company, tmp_path, suffix):
    shop = Shop(client, tmp_path, suffix, exclude={"bot": True})
    rows = exposed(0, 400, 0) + exposed(400, 700, 0, "control", bot=True)
    report = shop.sync(rows, 4)
    assert (report.sent, report.excluded, report.experiment.health) == (400, 700, [])
    company.set_exclusions(where={"not_logged": {"not": "x"}}, units=[1, 2, "ann"], reason="Staff")
    assert any(flag.blocks and "Run sync again" in flag.detail for flag in client.experiment(shop.id).health)
    report = shop.sync(rows, 5)
    assert (report.sent, report.excluded) == (398, 702)
    assert not any(flag.blocks for flag in report.experiment.health)


@pytest.mark.parametrize(("column", "words"), [("ARM", "holds the variant"), ("robot", 'no column "robot"')])
def test_a_filter_on_the_variant_or_on_a_missing_column_is_refused(client, tmp_path, column, words):
    with pytest.raises(Invalid, match=words):
        Shop(client, tmp_path, exclude={column: "new"}).sync(exposed(0, 10, 0), 3)


CELLS = [None, "", " ", "true", "T", "no", "1", "1.0", "0", "10", "10.0", " 7 ", "-2.5", "1e3", "nan", "inf"]
CELLS += ["1e150", "Bot", "GoogleBot/2", "a.b", "é", "5%", "maybe", "FALSE"]
VALUES = [True, False, "", "10", 7, "Bot", "a.b", "é", "1.0"]


def random_filter(draw, nested=False):
    def test():
        values = draw.sample(VALUES, draw.choice([1, 1, 2]))
        limit = {draw.choice(["gt", "gte", "lt", "lte"]): draw.choice([0, 1, 7, 10])}
        part = {"contains": draw.sample(["bot", ".", "É", "%", "1"], 2)}
        return draw.choice([values, {"not": values}, limit, part, limit | {"not": values}])

    where = {name: test() for name in draw.sample(["a", "^b.*$"], draw.choice([1, 2]))}
    if not nested and draw.random() < 0.3:
        return {"any_of": [where, random_filter(draw, nested=True)]}
    return where


def test_a_filter_matches_the_same_rows_in_polars_as_in_sql():
    draw, pairs = random.Random(0), [(a, b) for a in CELLS for b in CELLS]
    frame = pl.DataFrame(pairs, schema={"a": pl.String, "^b.*$": pl.String}, orient="row")
    table, backend, sizes = ibis.memtable(frame.with_row_index().to_arrow()), ibis.duckdb.connect(), set()
    for _ in range(100):
        where = Exclusions(where=random_filter(draw)).where
        found = backend.to_pyarrow(table.filter(units.matching(table, where))["index"]).to_pylist()
        assert sorted(found) == exclusion.matching(frame, where).arg_true().to_list(), where
        sizes.add(len(found))
    assert len(sizes) > 20


@pytest.mark.filterwarnings("ignore:The 'future.infer_string' option")
def test_postgres_leaves_out_the_same_units(postgres):
    rows = exposed(0, 10, -3) + exposed(10, 40, 0) + exposed(50, 7, 0, bot=True) + exposed(30, 30, 5, "new")
    backend = ibis.connect(postgres.new_database())
    backend.create_table("exposures", pl.DataFrame(rows).with_columns(value="user").to_arrow())
    place = {"table": "exposures", "unit": "user", "variant": "arm", "time": "at"}
    company = Exclusions(where={"not_logged": {"not": "x"}}, units=[11, "ann"])
    rules = Eligibility(starts=START, ends=START + 2 * DAY, exclude={"bot": True}, exclusions=company)
    design = Design(id="test", variants=["control", "new"], metrics=[{"name": "value"}])
    scope = Scope.of(Definitions(assignments=place), design, {}, START + 9 * DAY, rules)
    census = restate(Engine(backend), scope).census
    backend.disconnect()
    assert (census.counted, census.mixed) == (39, 0)
    assert census.omitted == Omitted(repeated=27, before_start=10, after_end=3, excluded=8)


def test_the_commands_state_exclusions_and_an_uploaded_file_keeps_their_column(
    client, company, server, tmp_path, monkeypatch, capsys
):
    def run(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main([*map(str, arguments), "--url", server.url])
        return capsys.readouterr().out

    monkeypatch.setenv("ALPHALEDGER_TOKEN", server.token)
    (rules := tmp_path / "exclusions.yaml").write_text("where: {is_staff: true}\nunits: [007]\n")
    assert "007" in run("exclusions", rules, "--reason", "Staff")
    assert "UTC" in run("closed-days")
    id = client.register(id=uuid4().hex, design={"variants": ["a", "b"], "metrics": [{"name": "value"}]}).id
    (marked := tmp_path / "1.csv").write_text("unit;variant;value;Is Staff\n007;a;1;\n7;a;2;no\n8;b;3;Yes\n")
    (plain := tmp_path / "2.csv").write_text("unit,variant,value\n9,a,1\n10,b,2\n")
    for file in marked, plain:
        run("ingest", id, file)
    assert "received: 5; Excluded: −2; Units in the experiment: 3" in run("status", id)
