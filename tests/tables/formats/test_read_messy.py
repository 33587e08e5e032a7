"""Files as people save them give the clean result, or a refusal that names the cause."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime
from random import Random

import polars as pl
import pytest
import xlsxwriter

from alphaledger.errors import Invalid
from alphaledger.tables.formats import json_rows, text
from alphaledger.tables.read import (
    Column,
    read_table,
)
from testkit.bodies import (
    ARROW_FILE,
    CLEAN,
    COLUMNS,
    CSV,
    JSON,
    NDJSON,
    PARQUET,
    ROWS,
    SPEND,
    UNIT,
    XLSX,
    cells,
    encode,
    every_format,
    workbook,
)


@every_format
def test_headers_and_cells_may_be_padded_or_recased(media_type):
    messy = CLEAN.with_columns(" " + pl.col("unit") + " ").rename({"unit": " Unit", "spend": "SPEND "})
    assert read_table(encode(messy, media_type), media_type, COLUMNS).rows() == ROWS


def test_an_exact_header_wins_over_a_recased_one():
    assert read_table(b"Spend,spend\n1,2\n", CSV, [SPEND]).rows() == [(2.0,)]


@pytest.mark.parametrize(
    "body",
    [
        "\ufeffunit,spend,paid\r\na,1234.5,1\r\nb,0.25,0\r\n",
        "unit,spend,paid\na\r,1234.5,1\nb\r,0.25,0\n",
        "unit,spend,paid\ra,1234.5,1\rb,0.25,0\r",
        "unit;spend;paid\na;1234,5;1\nb;0,25;0",
        "sep=;\nunit;spend;paid\na;1.234,5;TRUE\nb;0,25;FALSE",
        "unit;spend;paid\na;1234.5;1\nb;0.25;0",
        "unit|spend|paid\na|1 234,5|1\nb|0,25|0",
        'unit,spend,paid\na,"1,234.5",1\nb,0.25,0',
        '"unit", "spend", "paid"\n"a", "1234.5", "1"\n "b", 0.25 , 0 \n',
        "\n\nunit,spend,paid\n\na,1234.5,1\n,,\n  \n , , \nb,0.25,0\n\n\n",
        "unit,spend,paid\na,1234.5,1\n,,\nb,0.25,0\n",
        'Spend report, "May"\nunit: all,,\n\nunit,spend,paid\na,1234.5,1\nb,0.25,0',
        ",unit,spend,paid,,\n1,a,1234.5,1,,\n2,b,0.25,0,,",
        'unit,note,spend,paid\na,5" disk,1234.5,1\nb,3" disk,0.25,0',
        'unit,spend,paid,"a\nnote"\na,1234.5,1,"x,\ny"\nb,0.25,0,',
    ],
)
def test_csv_as_people_save_it_gives_the_clean_result(body):
    assert read_table(body.encode(), CSV, COLUMNS).rows() == [("a", 1234.5, 1), ("b", 0.25, 0)]


@pytest.mark.parametrize(
    ("separator", "values", "expected"),
    [
        (",", ["1.234", "2"], [1.234, 2]),
        (",", ["1,234", "2.5"], [1234, 2.5]),
        (",", ["1,234", "1,000,000"], [1234, 1e6]),
        (";", ["1,234", "2,5"], [1.234, 2.5]),
        (";", ["1.234", "2,5"], [1234, 2.5]),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
        ("\t", ["1.234", "−2,5"], [1234, -2.5]),
        (",", ["1,234", "2"], "ambiguous"),
        (";", ["1.234", "2"], "ambiguous"),
        (";", ["1,234", "2"], "ambiguous"),
        (";", ["1,5", "2.5"], 'row 2, column "spend": "2.5" has another decimal mark'),
    ],
)
def test_a_decimal_mark_is_proved_or_refused(separator, values, expected):
    if isinstance(expected, str):
        with pytest.raises(Invalid, match=expected):
            cells(SPEND, *values, separator=separator)
    else:
        assert cells(SPEND, *values, separator=separator) == expected


@pytest.mark.parametrize(
    ("value", "hour"),
    [
        *[(day, 0) for day in ("2024-01-31", "2024/1/31", "31.01.2024", "31/01/2024", "1/31/24", "20240131")],
        *[(day, 0) for day in ("31 Jan 2024", "January 31st, 2024", "31-Jan-24", "1/31/2024 12:00 AM")],
        *[
            (f"2024-01-31{clock}", 15)
            for clock in ("T15:00:00Z", " 15:00", "T17:00:00+02:00", " 15:00:00 UTC")
        ],
        ("1/31/2024 3:00:00 PM", 15),
        ("Wed, 31 Jan 2024 15:00:00 GMT", 15),
    ],
)
def test_times_are_read_as_utc(value, hour):
    assert cells(Column("at", "time"), value) == [datetime(2024, 1, 31, hour, tzinfo=UTC)]


def test_the_order_of_day_and_month_is_proved_or_refused():
    at = Column("at", "time")
    assert cells(at, "01/02/2024", "13/02/2024")[0].month == 2
    assert cells(at, "01/02/2024", "02/13/2024")[0].month == 1
    for values, cause in (
        (["01/02/2024"], "ambiguous"),
        (["13/02/2024", "02/13/2024"], "row 2.*another order"),
        (["2024-02-30"], "not a time"),
        (["45322"], "not a time"),
        (["1706713200"], "not a time"),
    ):
        with pytest.raises(Invalid, match=cause):
            cells(at, *values)


@pytest.mark.parametrize(
    ("media_type", "body", "cause"),
    [
        (CSV, b"", "empty"),
        (CSV, b"unit,spend\n", "no rows"),
        (CSV, b"unit,spend\n,\n\n", "no rows"),
        (CSV, b"unit,spend\na,1\nb", "row 2: it has 1 cells but the header has 2"),
        (CSV, b'unit,spend,note\na,1,"x,y"\nb,2\n', "row 2: it has 2 cells"),
        (CSV, b"unit,spend,note\na,1,5,x\nb,2\n", "row 1: it has 4 cells"),
        (CSV, b'unit,spend\r\n\r\n,\r\n \r\n5" a,1\r\n"b\nc",2\r\nd\r\n', "row 3: it has 1 cells"),
        (CSV, b"unit,spend\na,1\nb,2,5\n", "row 2: it has 3 cells"),
        (CSV, b'unit,spend\na,1\nb,"23', "row 2: a quote is never closed"),
        (CSV, b'unit,spend\na,1\nb,"23"4\n', "row 2: text follows a closing quote"),
        (CSV, b'unit,note,spend\na,",1\n"b""c",",2\nd,x,3', "row 1: text follows a closing quote"),
        (CSV, b"unit,spend,spend\na,1,2", '"spend" appears 2 times'),
        (CSV, "unit,spend\né,1".encode("latin-1"), "not UTF-8"),
        (CSV, "unit,spend\na,1".encode("utf-16"), "not UTF-8"),
        (CSV, gzip.compress(b"unit,spend\na,1", mtime=0), "Content-Encoding: gzip"),
        (CSV, b"unit,spend\n" + gzip.compress(b"a,1\n", mtime=0), "not UTF-8"),
        (JSON, b"[]", "no rows"),
        (JSON, b'{"unit":"a","spend":1}', "must be an array"),
        (JSON, b'[{"unit":"a","spend":1},{"unit":"b","sp', "row 2: the JSON is cut off"),
        (JSON, b'[{"unit":"a","spend":1}', "cut off"),
        (JSON, b'[{"unit":"a","spend":1}] x', "not valid"),
        (JSON, b'[{"unit":"a","spend":1},null]', "row 2: it is not an object"),
        (JSON, b'[{"unit":"a","spend":NaN}]', 'row 1, column "spend": "nan" is not a finite'),
        (JSON, b'[{"unit":"a","spend":[1]}]', 'row 1, column "spend": the cell holds a list'),
        (JSON, b'[{"unit":"a","spend":1,"spend":2}]', 'row 1, column "spend": the key appears more'),
        (NDJSON, b'{"unit":"a","spend":1}\n{"unit":"b","spend":1,"spend":2}', 'row 2, column "spend"'),
        (NDJSON, b'{"unit":"a","spend":1}\n{"unit":"b","spend":', "row 2: the JSON is cut off"),
        (NDJSON, b'{"unit":"a","spend":1}\n{"unit":{"id":1},"spend":1}', "row 2.*holds a list or an object"),
        (NDJSON, b'{"unit":"a","spend":1}{"unit":"b","spend":1}\n', "row 1: the JSON is not valid"),
        (PARQUET, b"unit,spend\na,1", "not Parquet"),
        (ARROW_FILE, b"x", "not Arrow"),
        (XLSX, b"unit,spend\na,1", "not an .xlsx"),
    ],
)
def test_a_malformed_table_is_refused_with_its_cause(media_type, body, cause):
    with pytest.raises(Invalid, match=cause):
        read_table(body, media_type, [UNIT, Column("spend", "number", empty="zero")])


def test_json_rows_may_omit_or_respell_keys_and_nest_what_is_not_read():
    columns = [UNIT, Column("spend", "number", empty="zero")]
    for rows, spend in (
        ([{"unit": "a"}, {"unit": "b", "spend": 2}], [0, 2]),
        ([{"unit": "a", "spend": 1}, {"unit": "b", "Spend": 2}], [1, 2]),
        ([{"tags": {"a": ["[" * 99]}, "unit": "a", "spend": 1}, {"unit": "b", "spend": "2"}], [1, 2]),
    ):
        assert read_table(json.dumps(rows, indent=2).encode(), JSON, columns)["spend"].to_list() == spend


def test_a_workbook_keeps_every_digit_and_finds_its_table():
    rows = [["Report"], [], [None, "Unit", "spend", "at"], [None, 7, 1 / 3, date(2024, 1, 2)], []]
    rows.append([None, "NA", 1e-12, "2024-01-02"])
    day = datetime(2024, 1, 2, tzinfo=UTC)
    frame = read_table(workbook([["Notes"]], rows, []), XLSX, [UNIT, SPEND, Column("at", "time")])
    assert frame.rows() == [("7", 1 / 3, day), ("NA", 1e-12, day)]


def test_a_workbook_that_could_be_misread_is_refused():
    spend = Column("spend", "number", empty="zero")
    for sheets, cause in (
        ([[["spend"], [1]]] * 2, "each have the columns"),
        ([[["spend"], [1.234], ["2,5"]]], "another decimal mark"),
        ([[["spend"], [date(2024, 1, 2)]]], "not a number"),
    ):
        with pytest.raises(Invalid, match=cause):
            read_table(workbook(*sheets), XLSX, [spend])
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["spend", 1])
        sheet.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    with pytest.raises(Invalid, match='row 2, column "spend": "#DIV/0!" is not a number'):
        read_table(out.getvalue(), XLSX, [spend])


def outcome(body, media_type, columns):
    try:
        return read_table(body.encode(), media_type, columns).rows()
    except Invalid:
        return "refused"


def random_csv(random):
    odd = ["", " ", " 1", "1 ", "1e2", "+1", ".5", "TRUE", "\t1", "x^", "\xa0", "1_0", "0x1", "1f", "1e", "-"]
    odd += ['""', '"a,b"', '"a\nb"', '"a""b"', '"1"', '"1,5"', '"\n"', '"', 'a"b', '"a" ', ' "a"', ",", "\n"]
    rows = [[random.choice(odd) if random.random() < 0.25 else "2" for _ in range(3)] for _ in range(3)]
    end = random.choice(["\n", "\r\n"])
    header = random.sample(["unit", "spend", "note"], 3)
    return end.join(map(",".join, [header, *rows])) + random.choice(["", end])


def by_the_csv_module(body):
    """The same rows, written out cleanly as JSON, or None if they are malformed."""
    try:
        header, *rows = csv.reader(io.StringIO(body, newline=""), skipinitialspace=True, strict=True)
        return json.dumps([dict(zip(header, row, strict=True)) for row in rows if "".join(row).strip()])
    except (csv.Error, ValueError):
        return None


def test_csv_is_split_as_pythons_strict_reader_splits_it():
    random, refused = Random(1), 0
    columns = [Column("unit", "text", empty="null"), Column("spend", "number", empty="null")]
    for body in (random_csv(random) for _ in range(600)):
        clean = by_the_csv_module(body)
        expected = outcome(clean, JSON, columns) if clean else "refused"
        assert outcome(body, CSV, columns) == expected, body
        refused += expected == "refused"
    assert 120 < refused < 480


@pytest.mark.parametrize("piece", [1, 30, 700])
@pytest.mark.parametrize("indent", [None, 1])
def test_a_json_array_is_only_ever_cut_between_rows(piece, indent, monkeypatch):
    monkeypatch.setattr(json_rows, "PIECE", piece)
    random = Random(piece)
    decoys = [
        "},{}" * 40,
        '},{"unit":"x"},{"',
        [{"unit": "x"}] * 30,
        [[{}, {}], {"a": [{}, {}]}],
        float("nan"),
    ]
    rows = [{"note": random.choice(decoys), "unit": f"{n}}},{{}}", "spend": n} for n in range(200)]
    body = json.dumps(rows, indent=indent)
    assert outcome(body, JSON, [UNIT, SPEND]) == [(row["unit"], row["spend"]) for row in rows]
    with pytest.raises(Invalid, match="row 151: the JSON is not valid"):
        read_table(body.replace('"spend": 150', '"spend": 0150').encode(), JSON, [UNIT, SPEND])


@pytest.mark.parametrize("media_type", [JSON, NDJSON])
def test_json_may_have_numbers_as_text_only_far_down(media_type):
    rows = [json.dumps({"spend": spend}) for spend in [*range(20_000), "1.234", "2,5"]]
    body = f"[{','.join(rows)}]" if media_type == JSON else "\n".join(rows)
    assert outcome(body, media_type, [SPEND])[-3:] == [(19_999,), (1234,), (2.5,)]


def test_a_decimal_mark_holds_in_later_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 200)
    body = "unit\tspend\na\t2,5\n" + "b\t1.234\n" * 100
    assert outcome(body, CSV, [SPEND]) == [(2.5,)] + [(1234,)] * 100


@pytest.mark.parametrize("zone", [" BST", "EST", " PM IST", " Europe/London", "+01:00[Europe/London]"])
def test_a_time_with_a_zones_name_is_refused(zone):
    with pytest.raises(Invalid, match=r"row 2.*has a zone's name.*write the offset"):
        cells(Column("at", "time"), "2026-07-01 10:00:00", f"2026-07-01 11:30:00{zone}")
