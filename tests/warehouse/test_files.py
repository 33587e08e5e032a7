"""Small CSV files on DuckDB: each is read as its author meant, or refused with the cause."""

import gzip

import pyarrow as pa
import pytest

from alphaledger.errors import Invalid
from tests.warehouse import shop

pytestmark = pytest.mark.usefixtures("totals_only")
EXPOSURES = "user,arm,at\n7,a,2026-03-01 12:00:00\n007,b,2026-03-01 12:00:00\n"
ORDERS = "user,at,total\n7,2026-03-02 00:00:00,1.5\n007,2026-03-02 00:00:00,20\n"
EVENTS = {"table": "orders.csv", "unit": "user", "time": "at", "value": "total", "aggregate": "sum"}


@pytest.fixture
def run(tmp_path):
    def run(orders=ORDERS, exposures=EXPOSURES, *, metric={}, design={}, source={}, **column):  # noqa: B006
        for name, content in {"orders.csv": orders, "exposures.csv": exposures}.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        fields = {
            "folder": tmp_path,
            "assignments": {"table": "exposures.csv", "unit": "user", "variant": "arm", "time": "at"},
            "metrics": {"x": {**EVENTS, "window": "7d", **column}},
        }
        return shop.restated(fields | source, shop.design([{"name": "x", **metric}], ["a", "b"], **design))

    return run


def means(totals, slot=0):
    return [summary.means[slot] for summary in totals.restatement.rows]


@pytest.mark.parametrize(
    "orders",
    [
        ORDERS,
        "\ufeff" + ORDERS.replace("\n", "\r\n"),
        ORDERS.replace(",", ";"),
        ORDERS.replace(",", "\t"),
        ORDERS.replace(",", " , "),
        ORDERS.replace("\n", "\n\n"),
        ORDERS.rstrip(),
        '"user","at","total"\n"7","2026-03-02T00:00:00Z","1.5"\n"007","2026-03-02T00:00:00+00:00","2e1"\n',
        ORDERS + "7,2026-03-02 00:00:00,\n,2026-03-02 00:00:00,5\n#8,2026-03-02 00:00:00,5\n,,\n",
        ORDERS + "7,2026-03-01T13:00:00+02:00,99\n7,2026-03-08T05:00:00-08:00,99\n",
        "user,at,total\n" + "7,2026-03-02 00:00:00,0\n" * 30_000 + ORDERS.partition("\n")[2],
        "Exported today\n" + ORDERS,
        ORDERS.replace("user,at,total", "User, At ,TOTAL"),
        ORDERS.replace(",", ";").replace("1.5", "1,5"),
        ORDERS.replace("2026-03-02 00:00:00", "2 March 2026 09:00"),
    ],
    ids=range(15),
)
def test_a_file_as_people_save_it_gives_the_same_result(run, orders):
    assert means(run(orders)) == [1.5, 20]


def test_a_number_is_read_as_ingest_reads_it(run):
    assert means(run(ORDERS.replace("1.5", '"1,200.50"'))) == [1200.5, 20]
    with pytest.raises(Invalid, match=r'"orders.csv": row 1, column "total": "1,200" is ambiguous'):
        run(ORDERS.replace("1.5", '"1,200"'))


@pytest.mark.parametrize("cell", ["n/a", "$1.50", "NaN", "-inf", "has no rows"])
def test_text_among_numbers_holds_the_metric_and_is_named(run, cell):
    [finding] = shop.findings(run(ORDERS.replace("1.5", cell)))
    assert (finding.check, f'"total" holds "{cell}" where' in finding.detail) == ("invalid_values", True)


def test_text_in_a_row_that_does_not_count_leaves_the_other_numbers_as_they_are(run):
    orders = ORDERS + "stranger,2026-03-02,n/a\n7,2026-03-02,NA\n"
    assert means(run(orders.replace(",", ";").replace("1.5", "1.200,5"))) == [1200.5, 20]


def test_a_pattern_matches_the_columns_of_its_files_by_name(run, tmp_path):
    (tmp_path / "1.csv.gz").write_bytes(gzip.compress(ORDERS.encode()))
    (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"total,at,user\n1,2026-03-02 00:00:00,7\n"))
    (tmp_path / "3.csv.gz").write_bytes(gzip.compress(b"total,at,user\n"))
    assert means(run(table="*.csv.gz")) == [2.5, 20]
    (tmp_path / "4.csv.gz").write_bytes(gzip.compress(b"total,at,user\n1,soon,7\n"))
    with pytest.raises(Invalid, match=r'4.csv.gz: row 1, column "at": "soon"'):
        run(table="*.csv.gz")


def test_a_file_may_be_packed_with_zstd_or_named_by_a_url(run, tmp_path):
    (tmp_path / "packed.csv.zst").write_bytes(pa.compress(ORDERS.encode(), "zstd", asbytes=True))
    assert means(run(table="packed.csv.zst")) == [1.5, 20]
    assert means(run(table=f"file://{tmp_path}/orders.csv")) == [1.5, 20]


def test_a_query_finds_files_beside_its_source(run):
    query = "WITH o AS (FROM read_csv('orders.csv', all_varchar = true)) SELECT * FROM o; -- all of them"
    assert means(run(table=None, query=query)) == [1.5, 20]


@pytest.mark.parametrize(
    ("orders", "message"),
    [
        (ORDERS + "7,has no rows,1\n", 'row 3, column "at": "has no rows" is not a time'),
        (ORDERS + '7,2026-03-02,n/a\n7,2026-03-02,"1,5"\n', 'row 4, column "total": "1,5" has another'),
        (ORDERS.replace("1.5", "1,5"), "orders.csv"),
        (ORDERS + "7,2026-03-02\n", "orders.csv"),
        (ORDERS + "7,2026-03-02,1\n" * 30_000 + "7,2026-03-02,1,000\n", "row 30,?003"),
        ("", "orders.csv"),
        ("user,at,total,total\n7,2026-03-02,1,2\n", '"total" appears 2 times'),
        (ORDERS.replace("total", "sum"), 'metrics.x: "orders.csv": column "total" is missing'),
        (ORDERS + "7,,1\n", 'unit "7", column "x" has an event whose "at" is empty'),
        (ORDERS + "7,03/02/26,1\n", "the day or the month could come first"),
        (ORDERS + "7,1772409600,1\n", "is not a time"),
        (ORDERS + "7,2026-13-02,1\n", "2026-13-02"),
        (ORDERS + "7,2026-03-02 11:30:00 BST,1\n", '11:30:00 BST" has a zone'),
        (ORDERS.encode("utf-16"), "not UTF-8"),
        ((ORDERS + "zoë,2026-03-02,1\n").encode("cp1252"), "not UTF-8"),
    ],
    ids=range(15),
)
def test_events_that_could_be_misread_are_refused(run, orders, message):
    with pytest.raises(Invalid, match=message):
        run(orders)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("8,holdout,2026-03-01", r'"holdout" in column "arm" is not a variant \(a, b\)'),
        ("7,,2026-03-01", '"" in column "arm" is not a variant'),
        ("7,a,", 'unit "7" has a row whose "at" is empty'),
        ("8,a,3/1/2026", 'row 3, column "at": "3/1/2026" is ambiguous'),
    ],
)
def test_an_assignment_that_cannot_be_placed_is_refused(run, row, message):
    with pytest.raises(Invalid, match=message):
        run(exposures=f"{EXPOSURES}{row}\n")


def test_values_that_the_design_forbids_are_refused(run):
    with pytest.raises(Invalid, match=r'unit "007", column "x" is outside the bounds \[0, 10\]'):
        run(metric={"bounds": [0, 10]})
    assert means(run(metric={"bounds": [0, 10], "cap": 10})) == [1.5, 10]
    with pytest.raises(Invalid, match="is not 0 or 1"):
        run(metric={"type": "proportion"})
    with pytest.raises(Invalid, match='unit "8", column "x" is empty; set the metric\'s "missing"'):
        run(exposures=EXPOSURES + "8,a,2026-03-01\n", aggregate="mean")


def test_the_exact_method_holds_a_covariate_to_the_bounds(run):
    source = {"metrics": {"x": {**EVENTS, "window": "7d"}, "y": {**EVENTS, "before": "7d"}}}
    case = {"orders": ORDERS + "7,2026-02-28,99\n", "source": source}
    metric = {"covariate": "y", "bounds": [0, 50]}
    assert means(run(**case, metric=metric), 1) == [99, 0]
    with pytest.raises(Invalid, match='column "y" is outside the bounds'):
        run(**case, metric=metric, design={"method": "exact"})


@pytest.mark.parametrize("table", [{}, {"table": None, "query": "FROM 'orders.csv'"}], ids=["text", "date"])
def test_an_event_dated_the_day_of_exposure_never_reaches_a_covariate(run, table):
    source = {"metrics": {"x": {**EVENTS, **table, "window": "1d"}, "y": {**EVENTS, **table, "before": "1d"}}}
    orders = (
        "user,at,total\n7,2026-02-27,1\n7,2026-02-28,2\n7,2026-03-01,4\n7,2026-03-02,8\n007,2026-01-01,0\n"
    )
    totals = run(orders, source=source, metric={"covariate": "y"})
    assert totals.restatement.rows[0].means == [4, 2]


def test_a_column_that_never_had_an_event_has_no_value_and_says_so(run):
    for totals in run("user,at,total\n"), run(where={"total": "404"}):
        assert [(row.units, row.n) for row in totals.restatement.rows] == [(1, 0), (1, 0)]
        assert totals.eventless == ["x"]
        [finding] = shop.findings(totals)
        assert (finding.check, "never had an event" in finding.detail) == ("stale_source", True)
    trusted = run("user,at,total\n", trusted=["a", "b"])
    assert (means(trusted), shop.findings(trusted)) == ([0, 0], [])


def test_units_without_events_are_zeros_if_the_table_shows_that_it_works(run):
    totals = run("user,at,total\n7,2026-02-28,5\n")
    assert (means(totals), totals.eventless, shop.findings(totals)) == ([0, 0], ["x"], [])
    [finding] = shop.findings(run("user,at,total\n7,2025-12-28,5\n"))
    assert finding.detail.startswith('Since 2026-02-01, "x" has never had an event')
    [finding] = shop.findings(run("user,at,total\nann,2026-03-02,5\n"))
    assert finding.check == "unmatched_ids"
    assert 'No id in "user" (such as "ann") is an assigned unit' in finding.detail


def test_a_table_with_a_row_per_unit_needs_no_events(run):
    source = {"assignments": {"table": "exposures.csv", "unit": "user", "variant": "arm"}, "metrics": {}}
    table = "user,arm,x\n1,a,TRUE\n2,a,0\n3,a,\n4,b,false\n5,a,1\n5,b,1\n"
    case = {"source": source, "metric": {"type": "proportion", "missing": "skip"}}
    totals = run(exposures=table, **case)
    assert [(s.units, s.n, s.successes) for s in totals.restatement.rows] == [(3, 2, 1), (1, 1, 0)]
    assert (totals.census.mixed, totals.census.left_out) == (1, 1)
    with pytest.raises(Invalid, match='unit "2" has several rows'):
        run(exposures=table + "2,a,1\n", **case)


@pytest.mark.parametrize("first", ["2026-03-01", ""])
def test_a_unit_in_two_variants_with_an_undated_row_is_left_out(run, first):
    table = f"user,arm,at,x\n1,a,{first},1\n1,b,,9\n2,b,2026-03-01,5\n3,a,2026-03-01,7\n"
    totals = run(exposures=table, source={"metrics": {}})
    assert [(row.units, row.means) for row in totals.restatement.rows] == [(1, [7]), (1, [5])]
    assert (totals.census.mixed, totals.census.left_out) == (1, 1)


def test_a_unit_in_two_variants_has_the_values_of_its_first_row(run):
    table = "user,arm,at,x\n1,b,2026-03-02,1\n1,a,2026-03-01,9\n2,b,2026-03-01,5\n"
    table += "3,b,2026-03-01,\n3,a,2026-03-02,7\n"
    totals = run(exposures=table, source={"metrics": {}}, metric={"missing": "skip"})
    assert [(row.units, row.n, row.means) for row in totals.restatement.rows] == [(1, 1, [9]), (2, 1, [5])]
    assert (totals.census.mixed, totals.census.left_out) == (2, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"window": None}, 'give a "window"'),
        ({"window": 7}, "numbers with units"),
        ({"window": "0d"}, "holds no events"),
        ({"before": "7d"}, "not both"),
        ({"value": None}, 'needs a "value"'),
        ({"agregate": "sum"}, "agregate: unknown field"),
        ({"table": "gone.parquet"}, "gone.parquet"),
        ({"table": "gone.csv"}, '"gone.csv": no such file'),
        ({"trusted": ["c"]}, '"c" is neither a day'),
        ({"metric": {"window": "3d"}}, "a window of 3d in the design, but its columns close after 7d"),
        ({"table": "gone"}, '"gone": no such table'),
        ({"table": None, "query": "SELECT 1; SELECT 2"}, "a query is one SELECT"),
        ({"table": None, "query": "SELECT FROM WHERE"}, "query: .*SELECT FROM WHERE"),
        ({"table": None, "query": "SELECT 7.0::DOUBLE AS user"}, "floating-point"),
        ({"table": None, "query": "SELECT 7 AS user, 1772409600 AS at"}, "not times"),
        ({"metric": {"column": "y"}}, "metrics.x: the design has no such column; it has: y"),
        ({"metric": {"column": "y", "covariate": "x"}}, "a covariate comes from before exposure"),
        ({"metric": {"covariate": "y"}}, 'assignments: "exposures.csv": column "y" is missing'),
        ({"source": {"phase_starts": {2: "2026-03-01"}}}, "post the phase first"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(run, change, message):
    with pytest.raises(Invalid, match=message):
        run(**change)
