"""What a body can make the reader take, measured in a process of its own."""

import io
import sys

import polars as pl
import pyarrow.parquet as pq
import pytest

from alphaledger.errors import Invalid
from alphaledger.tables.read import read_table
from testkit.bodies import CLEAN, COLUMNS, JSON, PARQUET, ROWS, UNIT, XLSX, encode
from testkit.forgeries import EMPTINESS, FORGERIES, MIB, WRONG_SUMMARIES, measured, restating

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc"),
]


@pytest.mark.parametrize("forge", FORGERIES)
def test_a_file_that_understates_its_size_stays_within_the_limit(forge):
    media_type, body = forge(600)
    assert len(body) < MIB
    seen = measured("observations", media_type, body, 32 * MIB)
    assert seen["status"] == 413, seen
    assert seen["own"] < 48
    assert seen["child"] < 400


@pytest.mark.parametrize("name", EMPTINESS)
def test_a_million_empty_things_are_refused_in_little_memory(name):
    seen = measured("observations", *EMPTINESS[name], 1024 * MIB)
    assert seen["status"] in (413, 422)
    assert seen["own"] < 100


@pytest.mark.parametrize("name", WRONG_SUMMARIES)
def test_wrong_summaries_are_refused_at_the_first_row_in_little_memory(name):
    seen = measured("summaries", JSON, WRONG_SUMMARIES[name](), 32 * MIB)
    assert seen["status"] in (413, 422)
    assert "row 1" in seen["detail"]
    assert seen["own"] < 100


@pytest.mark.parametrize("field", ["rows", "metrics"])
def test_a_wrong_restatement_is_refused_in_little_memory(field):
    wrong = {
        "rows": WRONG_SUMMARIES["400,000 raw rows"](),
        "metrics": WRONG_SUMMARIES["a row with 300,000 keys"]()[1:-1],
    }
    seen = measured("restatements", JSON, restating(**{"rows": b"[]", field: wrong[field]}), 32 * MIB)
    assert seen["status"] in (413, 422)
    assert seen["own"] < 100


def test_sound_summaries_are_held_one_at_a_time():
    row = b'{"variant":"a","metric":"m","n":5,"successes":1}'
    seen = measured("summaries", JSON, b"[" + b",".join([row] * 100_000) + b"]", 32 * MIB)
    assert seen["status"] == 201
    assert seen["own"] < 30


def test_a_reader_in_its_own_process_gives_rows_and_refusals():
    assert read_table(encode(CLEAN, XLSX), XLSX, COLUMNS).rows() == ROWS
    with pytest.raises(Invalid, match='column "spend" is missing'):
        read_table(encode(CLEAN.drop("spend"), XLSX), XLSX, COLUMNS)
    frame, out = pl.DataFrame({"unit": [f"u{n}" for n in range(30_000)]}), io.BytesIO()
    pq.write_table(frame.to_arrow(), out, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert read_table(out.getvalue(), PARQUET, [UNIT]).equals(frame)
