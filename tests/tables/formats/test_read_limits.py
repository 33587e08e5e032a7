"""Large, tightly packed and damaged input is refused before it can do harm."""

import gzip
import io

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from alphaledger.errors import Invalid, Refusal, TooLarge
from alphaledger.tables.read import (
    MEDIA_TYPES,
    Column,
    Limits,
    read_table,
)
from testkit.bodies import (
    ARROW_FILE,
    ARROW_STREAM,
    CLEAN,
    COLUMNS,
    CSV,
    JSON,
    NDJSON,
    PARQUET,
    SPEND,
    UNIT,
    XLSX,
    encode,
    every_format,
)


@pytest.mark.parametrize("media_type", [JSON, PARQUET, ARROW_STREAM, ARROW_FILE, XLSX])
def test_a_body_cut_off_anywhere_is_refused(media_type):
    body = encode(CLEAN, media_type)
    for whole, gzipped in ((body, False), (gzip.compress(body), True)):
        for end in range(0, len(whole), 1 + len(whole) // 150):
            with pytest.raises(Invalid):
                read_table(whole[:end], media_type, COLUMNS, gzipped=gzipped)


@every_format
def test_limits_hold_in_every_format(media_type):
    body = encode(CLEAN, media_type)
    assert read_table(body, media_type, COLUMNS, limits=Limits(rows=3)).height == 3
    with pytest.raises(TooLarge, match="more than 2 rows"):
        read_table(body, media_type, COLUMNS, limits=Limits(rows=2))
    with pytest.raises(TooLarge, match="more than 20 bytes"):
        read_table(gzip.compress(body), media_type, COLUMNS, gzipped=True, limits=Limits(bytes=20))


@pytest.mark.parametrize("media_type", [PARQUET, ARROW_STREAM, ARROW_FILE])
@pytest.mark.parametrize("copies", [1, 1000])
def test_highly_compressed_columns_are_refused(media_type, copies):
    frame = pl.DataFrame({"unit": pl.Series(["x" * (2_000_000 // copies)] * copies)})
    body = encode(frame.cast(pl.Categorical) if copies > 1 else frame, media_type, compression="zstd")
    assert len(body) < 1_000_000
    with pytest.raises(TooLarge):
        read_table(body, media_type, [UNIT], limits=Limits(bytes=1_000_000))


def test_rows_with_nothing_in_them_count_toward_the_limit():
    columns = [Column(f"m{n}", "number", empty="zero") for n in range(200)]
    header = ",".join(column.name for column in columns).encode()
    for media_type, body in ((CSV, header + b"\n" * 10**6 + b"1"), (JSON, b"[" + b"{}," * 10**6 + b"{}]")):
        with pytest.raises(TooLarge):
            read_table(body, media_type, columns)


def test_a_workbook_with_one_far_cell_is_refused():
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "unit")
        sheet.write("XFD1048576", 1)
    with pytest.raises(TooLarge, match="spans more than"):
        read_table(out.getvalue(), XLSX, [UNIT])


@pytest.mark.parametrize("opener", [b"[", b'{"a":', b'{"}": ', b'["]",', b'{"a":' + b" " * 20])
@pytest.mark.parametrize("media_type", [JSON, NDJSON])
def test_deep_nesting_is_refused(media_type, opener):
    start = b'[{"unit":"a"},' if media_type == JSON else b'{"unit":"a"}\n'
    with pytest.raises(Invalid, match="nested more than"):
        read_table(start + b'{"x":' + opener * 100_000, media_type, [UNIT])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(MEDIA_TYPES), st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), max_size=4)
)
def test_a_damaged_body_is_read_or_refused_and_nothing_else(media_type, damage):
    body = bytearray(encode(CLEAN, media_type))
    for place, value in damage:
        body[int(place * len(body))] = value
    try:
        frame = read_table(bytes(body), media_type, COLUMNS)
    except Refusal:
        return
    assert frame.schema == CLEAN.schema


@pytest.mark.parametrize("first", [0, None])
def test_one_long_value_repeated_in_parquet_is_refused_before_it_is_copied(first):
    units, out = pa.DictionaryArray.from_arrays([first] + [0] * 5000, ["x" * 1_000_000]), io.BytesIO()
    pq.write_table(
        pa.table({"unit": units}),
        out,
        store_schema=False,
        write_statistics=False,
        dictionary_pagesize_limit=1 << 30,
    )
    with pytest.raises(TooLarge):
        read_table(out.getvalue(), PARQUET, [UNIT])
    assert pa.default_memory_pool().max_memory() < 1 << 30


def test_a_gzip_bomb_is_refused_before_it_is_parsed():
    body = gzip.compress(b"unit,spend\n" + b"a,not a number\n" * 2_000_000)
    with pytest.raises(TooLarge):
        read_table(body, CSV, [UNIT, SPEND], gzipped=True, limits=Limits(bytes=25_000_000))


def test_short_rows_under_a_wide_header_are_refused():
    body = b"unit" + b"," * 5000 + b"\na" + b"," * 5000 + b"\n" + b"b\n" * 100_000
    with pytest.raises(Invalid, match="row 2: it has 1 cells"):
        read_table(body, CSV, [UNIT])
    with pytest.raises(TooLarge, match="columns"):
        read_table(b"unit" + b"," * 20_000 + b"\na", CSV, [UNIT])
