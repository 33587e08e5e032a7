"""`ingest` of files as people have them, against a real server."""

import io
import uuid
import zipfile

import polars as pl
import pytest
import xlsxwriter

from alphaledger import Client
from alphaledger.cli import main
from alphaledger.errors import Conflict, Invalid

ROWS = pl.DataFrame(
    {"unit": range(400), "variant": ["old", "new"] * 200, "spend": [float(n % 7) for n in range(400)]}
)
ARMS = {name: ROWS.filter(variant=name).drop("variant") for name in ("old", "new")}
MEANS = (ARMS["old"]["spend"].mean(), ARMS["new"]["spend"].mean())
NO_IDS = {"columns": {"unit": None}, "feed": "batches"}
SUM = {"combine": True, "aggregate": {"spend": "sum"}}


@pytest.fixture
def client(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Client(server.url, server.token) as client:
        yield client


def register(client, **fields):
    design = {"ledger": None, "variants": ["old", "new"], "metrics": [{"name": "spend"}]}
    return client.register({"id": uuid.uuid4().hex, **design, **fields}).id


def means(receipt, at=0):
    result = receipt.experiment.results[at]
    return pytest.approx((result.control_mean, result.mean))


def zipped(members, name="rows.zip"):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content.write_csv() if isinstance(content, pl.DataFrame) else content)
    return name


def book(**sheets):
    with xlsxwriter.Workbook("rows.xlsx") as workbook:
        for name, frame in sheets.items():
            sheet = workbook.add_worksheet(name)
            for at, row in enumerate([frame.columns, *frame.rows()]):
                sheet.write_row(at, 0, row)
    return "rows.xlsx"


def files(**frames):
    for name, frame in frames.items():
        frame.write_csv(f"{name}.csv")
    return [f"{name}.csv" for name in frames]


def parquet(frame):
    frame.write_parquet(body := io.BytesIO())
    return body.getvalue()


NOTES = pl.DataFrame({"about": ["June's test"]})
SHAPES = {
    "zip": lambda: zipped(
        {"a/rows.csv": ROWS, "__MACOSX/a/._rows.csv": b"\0\5", "README.txt": "Hello\nall\n"}
    ),
    "zipped parts": lambda: zipped({"0.csv": ROWS[:150], "1.parquet": parquet(ROWS[150:]), "2.csv": ""}),
    "zipped folders": lambda: zipped({f"{name}/rows.csv": rows for name, rows in ARMS.items()}),
    "sheets": lambda: book(Notes=NOTES, New=ARMS["new"], OLD=ARMS["old"], Blank=pl.DataFrame()),
    "sheets with the column": lambda: book(One=ROWS.filter(variant="old"), Two=ROWS.filter(variant="new")),
    "files": lambda: files(new_page_old=ARMS["old"], new_page_new=ARMS["new"]),
    "another case": lambda: files(rows=ROWS.with_columns(pl.col("variant").str.to_titlecase())),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_is_one_look_and_counts_once(client, shape):
    id, given = register(client, **NO_IDS), SHAPES[shape]()
    receipt = client.ingest(id, given)
    assert (receipt.experiment.units, receipt.experiment.looks, means(receipt)) == (400, 1, MEANS)
    again = client.ingest(id, given[::-1] if isinstance(given, list) else given)
    assert (again.repeated, again.experiment.units) == (True, 400)


def test_a_file_is_the_same_batch_once_zipped(client):
    id = register(client, **NO_IDS)
    client.ingest(id, files(rows=ROWS))
    assert client.ingest(id, zipped({"renamed.csv": ROWS})).repeated


@pytest.mark.parametrize("stored", ["a", "b"])
def test_a_file_without_ids_counts_once_alone_or_among_others(client, stored):
    both, id = files(a=ROWS[:100], b=ROWS[100:]), register(client, **NO_IDS)
    client.ingest(id, f"{stored}.csv")
    with pytest.raises(Conflict, match=f'"{stored}.csv" was sent before, as batch 1'):
        client.ingest(id, both)
    assert len(list(client.batches(id))) == 1

    client.ingest(id := register(client, **NO_IDS), both)
    again = client.ingest(id, f"{stored}.csv")
    assert (again.repeated, again.experiment.units) == (True, 400)


def test_a_cluster_and_listed_covariates_are_sent_too(client):
    rows = files(
        rows=ROWS.with_columns(store=pl.col("unit") % 80, kind=pl.format("k{}", pl.col("spend") // 3), age=1)
    )
    clustered = register(client, columns={"cluster": "store"})
    assert client.ingest(clustered, rows).experiment.results[0].clusters == (40, 40)
    adjusted = register(client, metrics=[{"name": "spend", "covariate": ["kind", "age"]}])
    assert client.ingest(adjusted, rows).experiment.results[0].traffic_saved > 0.5


def test_the_commands_have_the_options_and_name_them(client, server, capsys, monkeypatch):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*arguments, "--url", server.url])
        return stop.value.code, "".join(capsys.readouterr())

    monkeypatch.setenv("ALPHALEDGER_TOKEN", server.token)
    id, paths = register(client), files(**{name: pl.concat([rows, rows]) for name, rows in ARMS.items()})
    assert "say with --aggregate how" in run("ingest", id, *paths, "--combine")[1]
    assert "only for --combine" in run("ingest", id, *paths, "--keep-repeats")[1]
    code, said = run("ingest", id, *paths, "--combine", "--aggregate", "Spend=sum", "--keep-repeats")
    assert (code, "Combined 800 rows into 400 units" in said) == (0, True)
    three = register(client, variants=["a", "b", "c"], ledger=client.create_ledger(id).name)
    assert "--variant" in run("gate", three, "--wait", "0.5s")[1]


def test_the_receipt_says_what_was_assumed(client):
    said = str(client.ingest(register(client), SHAPES["sheets"]()))
    assert '"old" is sheet "OLD"' in said
    assert 'Not read, for lack of rows or columns: sheet "Notes"' in said
    assert 'Read "New" as "new"' in str(client.ingest(register(client), SHAPES["another case"]()))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (lambda: book(raw=ROWS, clean=ROWS[5:]), "may hold the same units; name those to read with sheets="),
        (lambda: zipped({"a.csv": ROWS, "a copy.csv": ROWS.reverse()}), "hold the same rows"),
        (lambda: files(a=ROWS) * 2, "hold the same rows"),
        (lambda: files(may=ARMS["old"], june=ARMS["new"]), "are not those of the variants"),
        (lambda: files(old=ARMS["old"]), 'column "variant" is missing'),
        (lambda: zipped({"0.csv": ROWS[:9], "1.csv": ROWS[9:].rename({"spend": "x"})}), '"1.csv": column'),
        (lambda: book(a=ROWS.filter(variant="old"), new=NOTES), 'sheet "new" of "rows.xlsx": columns'),
        (lambda: zipped({"0.csv": ROWS, "1.csv": "variant,spend\nold,1\nold,x\n"}), '^"1.csv": row 2, '),
        (lambda: zipped({"0.csv": ROWS, "1.csv": "variant,spend\nold,1\nmid,1\n"}), '^"1.csv": row 2, '),
        (lambda: zipped({"photo.png": b"1"}), "holds no file whose name ends"),
    ],
)
def test_tables_that_could_be_misread_are_refused_whole(client, given, cause):
    id = register(client, **NO_IDS)
    with pytest.raises(Invalid, match=cause):
        client.ingest(id, given())
    assert list(client.batches(id)) == []


def test_a_cut_off_zip_file_is_refused(client, tmp_path):
    path = tmp_path / zipped({"rows.csv": ROWS})
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(Invalid, match="cut off"):
        client.ingest(register(client), path)


def test_a_sheet_can_be_named(client):
    id, path = register(client), book(raw=ROWS, clean=ROWS[10:])
    with pytest.raises(Invalid, match='there are "raw", "clean"'):
        client.ingest(id, path, sheets=["tidy"])
    assert client.ingest(id, path, sheets=["Clean"]).experiment.units == 390


def test_rows_are_combined_as_each_metric_says(client):
    slowest = {"event": "load", "value": "ms", "aggregate": "max", "window": "1d"}
    metrics = [
        {"name": "paid", "type": "proportion", "covariate": "before"},
        {"name": "spend", "type": "ratio", "denominator": "orders"},
        {"name": "slowest", "events": slowest},
    ]
    id = register(client, metrics=metrics, segments=["country"])
    visits = pl.concat(
        ROWS.with_columns(
            paid=(pl.col("unit") % 4 < 2) & (n > 0), spend=10.0 * n, orders=1, slowest=n, before=1
        )
        for n in range(3)
    ).with_columns(country=pl.lit("DE"))
    with pytest.raises(Conflict, match="add combine=True"):
        client.ingest(id, visits)
    receipt = client.ingest(id, visits, combine=True)
    assert [means(receipt, at) for at in range(3)] == [(0.5, 0.5), (10, 10), (2, 2)]
    assert "Combined 1,200 rows into 400 units" in str(receipt)
    assert client.ingest(id, visits, combine=True).repeated
    with pytest.raises(Conflict):
        client.ingest(id, visits[:800], combine=True)
    with pytest.raises(Invalid, match='several values of "before"'):
        client.ingest(id, visits.with_columns(before="slowest"), combine=True)


def test_a_plain_mean_has_to_say_how_and_empty_cells_stay_empty(client):
    metrics = [{"name": "spend", "missing": "skip"}]
    rows = pl.concat([ROWS.with_columns(spend=2.0), ROWS.with_columns(spend=4.0)])
    rows = rows.with_columns(spend=pl.when(pl.col("unit") >= 20).then("spend"))
    with pytest.raises(Invalid, match='several values of "spend"; say with aggregate='):
        client.ingest(register(client, metrics=metrics), rows, combine=True)
    for kind, value in {"sum": 6, "mean": 3, "min": 2, "max": 4, "any": 1, "first": 2}.items():
        receipt = client.ingest(
            register(client, metrics=metrics), rows, combine=True, aggregate={"spend": kind}
        )
        assert (means(receipt), receipt.experiment.results[0].skipped) == ((value, value), (10, 10))


def test_identical_rows_count_twice_only_on_request(client):
    twice = pl.concat([ROWS, ROWS])
    with pytest.raises(Conflict, match="same in every column"):
        client.ingest(register(client), files(rows=twice), **SUM)
    assert means(client.ingest(register(client), "rows.csv", **SUM, on_repeat="skip")) == MEANS
    doubled = (2 * MEANS[0], 2 * MEANS[1])
    assert means(client.ingest(register(client), "rows.csv", **SUM, keep_repeats=True)) == doubled
    orders = files(orders=twice.with_row_index("order"))
    assert means(client.ingest(register(client), orders, **SUM, on_repeat="skip")) == doubled


def test_rows_of_two_files_are_not_combined(client):
    with pytest.raises(Conflict, match="in more than one table"):
        client.ingest(register(client), files(monday=ROWS, tuesday=ROWS.with_columns(spend=9.0)), **SUM)


def test_a_unit_in_two_variants_belongs_to_the_first_or_is_left_out(client):
    first = ROWS.with_columns(spend=1.0, seen=pl.lit("2026-03-01"))
    moved = first[:12].with_columns(
        pl.col("variant").replace({"old": "new", "new": "old"}),
        seen=pl.Series(["2026-03-02"] * 10 + ["2026-03-01", None]),
    )
    path = files(rows=pl.concat([moved, first]))
    receipt = client.ingest(register(client), path, **SUM, time="seen")
    assert (receipt.kept_in_first, receipt.left_out, means(receipt)) == (10, 2, (204 / 199, 204 / 199))
    (flag,) = receipt.experiment.health
    assert (flag.check, flag.blocks, flag.detail[:8]) == ("multiple_exposure", False, "12 units")
    receipt = client.ingest(register(client), path, **SUM)
    assert (receipt.left_out, receipt.experiment.health[0].blocks) == (12, True)


def test_a_combined_row_does_not_hide_an_unknown_variant(client):
    rows = pl.concat([ROWS, ROWS[:1].with_columns(variant=pl.lit("mid"))])
    with pytest.raises(Invalid, match=r'^row 401, column "variant": "mid"'):
        client.ingest(register(client), rows, **SUM)


def test_the_service_names_the_variant_that_text_nearly_matches(client):
    with pytest.raises(Invalid, match='"Old" is not a variant; the design spells it "old"'):
        client.summaries(register(client, feed="batches"), [{"variant": "Old", "metric": "spend", "n": 0}])
