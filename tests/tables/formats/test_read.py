"""Every format gives the same frame, with the types that its columns declare."""

import gzip
import io
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from alphaledger.errors import Invalid, TooLarge, Unsupported
from alphaledger.tables.cells import Reading
from alphaledger.tables.formats import columnar, json_rows, text
from alphaledger.tables.read import (
    Column,
    Limits,
    read_body,
    read_file,
    read_frame,
    read_table,
    stream_file,
)
from testkit.bodies import (
    ARROW_FILE,
    ARROW_STREAM,
    CLEAN,
    COLUMNS,
    CSV,
    JSON,
    NDJSON,
    PAID,
    PARQUET,
    ROWS,
    SPEND,
    SUFFIXES,
    TSV,
    UNIT,
    XLSX,
    cells,
    encode,
    every_format,
)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 200)
    monkeypatch.setattr(json_rows, "PIECE", 50)
    monkeypatch.setattr(columnar, "_CELLS_PER_FRAME", 60)


@every_format
def test_every_format_gives_the_declared_columns_alone(media_type):
    body = encode(CLEAN.select("paid", pl.lit("x").alias("note"), "spend", "unit"), media_type)
    for frame in (
        read_table(body, media_type.upper() + "; charset=utf-8", COLUMNS),
        read_table(gzip.compress(body), media_type, COLUMNS, gzipped=True),
    ):
        assert frame.schema == CLEAN.schema
        assert frame.rows() == ROWS


@every_format
def test_a_missing_column_is_named_beside_those_present(media_type):
    with pytest.raises(Invalid, match=r'column "spend" is missing; the table has .*"paid"'):
        read_table(encode(CLEAN.drop("spend"), media_type), media_type, COLUMNS)


@every_format
def test_an_absent_optional_column_is_null(media_type):
    frame = read_table(encode(CLEAN, media_type), media_type, [UNIT, Column("at", "time", optional=True)])
    assert frame["at"].to_list() == [None] * 3
    assert frame["at"].dtype == pl.Datetime("us", "UTC")


@every_format
def test_an_empty_cell_is_what_its_column_says(media_type):
    body = encode(pl.DataFrame({"unit": ["a", "b"], "spend": [1.5, None]}), media_type)
    for empty, value in (("zero", 0.0), ("null", None)):
        frame = read_table(body, media_type, [UNIT, Column("spend", "number", empty=empty)])
        assert frame["spend"].to_list() == [1.5, value]
    with pytest.raises(Invalid, match='row 2, column "spend": the cell is empty; set missing'):
        read_table(body, media_type, [UNIT, Column("spend", "number", advice="set missing")])


@every_format
@pytest.mark.parametrize("value", ["n/a", "NaN", "inf", "1e999", "$5", "5%", "1.2.3", "12,34,5", "-"])
def test_a_cell_that_is_no_finite_number_is_named(media_type, value):
    body = encode(pl.DataFrame({"unit": ["a", "b"], "spend": ["1", value]}), media_type)
    with pytest.raises(Invalid, match=r'row 2, column "spend": .* is not a (finite )?number'):
        read_table(body, media_type, [UNIT, Column("spend", "number", empty="zero")])


@pytest.mark.parametrize("media_type", [CSV, PARQUET, ARROW_FILE])
def test_a_float_nan_is_refused(media_type):
    with pytest.raises(Invalid, match=r"row 2.*not a finite number"):
        read_table(
            encode(pl.DataFrame({"spend": [1, float("nan")]}, strict=False), media_type), media_type, [SPEND]
        )


def test_a_late_decimal_is_read_exactly():
    values = [0] * 4999 + [0.5]
    assert cells(SPEND, *values) == values
    assert read_table(json.dumps([{"spend": v} for v in values]).encode(), JSON, [SPEND])["spend"][-1] == 0.5


def test_a_proportion_takes_truth_values_and_refuses_two():
    assert cells(PAID, "TRUE", "false", "1", "0", "Yes", "1.0") == [1, 0, 1, 0, 1, 1]
    assert cells(PAID, "1", "0", "True") == [1, 0, 1]
    for media_type, body in ((JSON, b'[{"paid":true},{"paid":0}]'), (NDJSON, b'{"paid":true}\n{"paid":"0"}')):
        assert read_table(body, media_type, [PAID])["paid"].to_list() == [1, 0]
    with pytest.raises(Invalid, match=r'row 2, column "paid": "2(.0)?" is not 0, 1'):
        cells(PAID, "1", "2")


@every_format
@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt64, pl.Float32, pl.Float64, pl.Decimal(9, 2)])
def test_numeric_ids_become_the_text_that_csv_has(media_type, dtype):
    if media_type in (CSV, TSV) or (dtype.is_decimal() and media_type in (JSON, NDJSON)):
        dtype = pl.Int64
    body = encode(pl.DataFrame({"unit": [0, 7, 100]}).cast(dtype), media_type)
    assert read_table(body, media_type, [UNIT])["unit"].to_list() == ["0", "7", "100"]


@pytest.mark.parametrize("number", [2**53 + 1, 2**64 - 1, 10**45 + 1])
def test_large_integer_ids_stay_exact(number):
    assert read_table(b'[{"unit":%d},{"unit":7.0}]' % number, JSON, [UNIT]).rows() == [(str(number),), ("7",)]


@pytest.mark.parametrize("media_type", [PARQUET, XLSX])
def test_an_id_that_a_float_has_rounded_is_refused(media_type):
    with pytest.raises(Invalid, match="too large to be exact"):
        read_table(encode(pl.DataFrame({"unit": [2.0**60]}), media_type), media_type, [UNIT])


@pytest.mark.parametrize("media_type", [PARQUET, ARROW_STREAM, ARROW_FILE])
def test_typed_columns_convert(media_type):
    frame = pl.DataFrame(
        {
            "unit": pl.Series(["a"], dtype=pl.Categorical),
            "spend": [Decimal("1.25")],
            "paid": [True],
            "day": [date(2024, 1, 2)],
            "at": pl.Series([datetime(2024, 1, 2, tzinfo=UTC)]).dt.convert_time_zone("Asia/Tokyo"),
            "list": [[1]],
        }
    )
    body, day = encode(frame, media_type), datetime(2024, 1, 2, tzinfo=UTC)
    columns = [*COLUMNS, Column("day", "time"), Column("at", "time")]
    assert read_table(body, media_type, columns).rows() == [("a", 1.25, 1.0, day, day)]
    for name, cause in (("day", "is not a number"), ("list", "holds lists")):
        with pytest.raises(Invalid, match=cause):
            read_table(body, media_type, [Column(name, "number")])


def test_an_unknown_type_is_refused_with_the_accepted_ones():
    with pytest.raises(Unsupported, match=r"text/csv.*application/vnd.apache.parquet"):
        read_table(b"a", "application/x-www-form-urlencoded", COLUMNS)


@every_format
@pytest.mark.parametrize("gzipped", [False, True])
def test_a_file_streams_in_frames_that_add_up_to_it(media_type, gzipped, tmp_path, small_blocks):
    frame = pl.DataFrame({"unit": [f'"{n}"}},\n{{' for n in range(100)], "spend": map(float, range(100))})
    path = tmp_path / f"ROWS{SUFFIXES[media_type].upper()}{'.gz' * gzipped}"
    path.write_bytes((gzip.compress if gzipped else bytes)(encode(frame, media_type)))
    frames = list(stream_file(path, [UNIT, SPEND]))
    assert len(frames) > 3 or media_type == XLSX
    assert pl.concat(frames).equals(frame)
    assert read_file(path, [UNIT, SPEND]).equals(frame)


@every_format
def test_rows_are_numbered_across_blocks(media_type, small_blocks):
    body = encode(pl.DataFrame({"spend": ["1.5"] * 99 + ["x"]}), media_type)
    with pytest.raises(Invalid, match="row 100, "):
        read_table(body, media_type, [SPEND])


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    with pytest.raises(Invalid, match=r"absent\.csv: No such file"):
        read_file(tmp_path / "absent.csv", COLUMNS)
    with pytest.raises(Unsupported, match=r"\.csv, "):
        read_file(tmp_path / "rows.xls", COLUMNS)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_from_pyarrow_is_read(writer, compression):
    table, out = CLEAN.to_arrow(), io.BytesIO()
    table = table.set_column(0, "unit", table["unit"].dictionary_encode())
    with writer(out, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as sink:
        sink.write_table(table, max_chunksize=1)
    assert read_table(out.getvalue(), ARROW_STREAM, COLUMNS).rows() == ROWS


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_is_read_in_any_encoding(encoding):
    frame, out = pl.DataFrame({"unit": [f"u{n}" for n in range(30_000)]}), io.BytesIO()
    pq.write_table(frame.to_arrow(), out, use_dictionary=False, column_encoding=encoding, row_group_size=7000)
    assert read_table(out.getvalue(), PARQUET, [UNIT]).equals(frame)


def test_a_uuid_column_is_read_as_its_text():
    unit, out = uuid.UUID(int=2**127 + 5), io.BytesIO()
    pq.write_table(pa.table({"unit": pa.array([unit.bytes], pa.uuid())}), out)
    assert read_table(out.getvalue(), PARQUET, [UNIT]).item() == str(unit)


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        CLEAN.lazy(),
        CLEAN.to_arrow(),
        CLEAN.to_pandas(),
        CLEAN.to_pandas().set_index("unit"),
        CLEAN.to_dicts(),
    ],
    ids=lambda table: type(table).__name__,
)
def test_tables_in_memory_give_the_same_frame(table):
    assert read_frame(table, COLUMNS).rows() == ROWS


def test_pandas_may_mix_types_and_means_empty_by_nan():
    table = pd.DataFrame({"unit": [7, "007"], "spend": [1.5, float("nan")], "other": [object(), 1]})
    assert read_frame(table, [UNIT, Column("spend", "number", empty="zero")]).rows() == [
        ("7", 1.5),
        ("007", 0),
    ]


@every_format
def test_undeclared_columns_may_be_taken_as_text(media_type):
    body = encode(pl.DataFrame({"Unit": ["a", "b"], "plan": ["pro", None], "seats": [3, 4]}), media_type)
    frame = read_body(body, media_type, Reading([UNIT], Limits(), others=2), False)
    assert frame.to_dict(as_series=False) == {"unit": ["a", "b"], "plan": ["pro", None], "seats": ["3", "4"]}
    with pytest.raises(TooLarge, match="more than 1 columns"):
        read_body(body, media_type, Reading([UNIT], Limits(), others=1), False)


def test_a_bare_date_may_stand_for_the_end_of_its_day():
    read = cells(Column("at", "time", day_ends=True), "2024-01-31", "2024-01-31 00:00")
    assert read == [datetime(2024, 1, 31, 23, 59, 59, tzinfo=UTC), datetime(2024, 1, 31, tzinfo=UTC)]
