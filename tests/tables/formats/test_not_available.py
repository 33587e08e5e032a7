"""`NA`, which R writes for an empty cell, is empty among numbers and times and stays text elsewhere."""

import io
from datetime import UTC, datetime

import polars as pl
import pytest

from alphaledger.errors import Invalid
from alphaledger.tables.columns import Column, Limits
from alphaledger.tables.read import read_table

ROWS = pl.DataFrame(
    {
        "country": ["NA", "DE"],
        "spend": ["NA", "1.5"],
        "paid": ["TRUE", "NA"],
        "seen": ["NA", "2026-03-01"],
    }
)
COLUMNS = [
    Column("country", "text"),
    Column("spend", "number", empty="null"),
    Column("paid", "binary", empty="zero"),
    Column("seen", "time", empty="null"),
]


def written(method):
    getattr(ROWS, method)(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("media_type", "body"),
    [
        ("text/csv", written("write_csv")),
        ("text/csv", b"country;spend;paid;seen\nNA;NA;TRUE;NA\nDE;1,5; NA ;01.03.2026\n"),
        ("application/json", written("write_json")),
        ("application/vnd.apache.parquet", written("write_parquet")),
        ("application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", written("write_excel")),
    ],
    ids=["csv", "csv2", "json", "parquet", "xlsx"],
)
def test_na_is_an_empty_number_or_time_but_a_country(media_type, body):
    assert read_table(body, media_type, COLUMNS, limits=Limits()).rows() == [
        ("NA", None, 1.0, None),
        ("DE", 1.5, 0.0, datetime(2026, 3, 1, tzinfo=UTC)),
    ]


def test_na_is_refused_where_an_empty_cell_is():
    with pytest.raises(Invalid, match='row 2, column "spend": the cell is empty'):
        read_table(b"spend\n1\nNA\n", "text/csv", [Column("spend", "number")], limits=Limits())
