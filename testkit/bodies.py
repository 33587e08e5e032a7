"""One small table, and any table as a body in each format."""

import io

import polars as pl
import pytest
import xlsxwriter

from alphaledger.tables.read import (
    MEDIA_TYPES,
    Column,
    read_table,
)

CSV, TSV, JSON, NDJSON, PARQUET, ARROW_STREAM, ARROW_FILE, XLSX = MEDIA_TYPES
UNIT, SPEND, PAID = COLUMNS = [Column("unit", "text"), Column("spend", "number"), Column("paid", "binary")]
ROWS = [("007", 0.0, 0.0), ("7", 1234.5, 1.0), ('é, "x"', -0.25, 1.0)]
CLEAN = pl.DataFrame(ROWS, schema=["unit", "spend", "paid"], orient="row")
SUFFIXES = {CSV: ".csv", TSV: ".tsv", JSON: ".json", NDJSON: ".jsonl", PARQUET: ".parquet", XLSX: ".xlsx"}
SUFFIXES |= {ARROW_STREAM: ".arrows", ARROW_FILE: ".arrow"}
every_format = pytest.mark.parametrize("media_type", MEDIA_TYPES, ids=SUFFIXES.get)


def workbook(*sheets):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out, {"default_date_format": "yyyy-mm-dd"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return out.getvalue()


def encode(frame, media_type, **options):
    if media_type == XLSX:
        return workbook([frame.columns, *frame.rows()])
    out = io.BytesIO()
    {
        CSV: frame.write_csv,
        TSV: lambda out: frame.write_csv(out, separator="\t"),
        JSON: frame.write_json,
        NDJSON: frame.write_ndjson,
        PARQUET: frame.write_parquet,
        ARROW_STREAM: frame.write_ipc_stream,
        ARROW_FILE: frame.write_ipc,
    }[media_type](out, **options)
    return out.getvalue()


def cells(column, *values, separator=","):
    """What a CSV file's `values` are read as."""
    lines = [f"other{separator}{column.name}", *(f'x{separator}"{value}"' for value in values)]
    return read_table("\n".join(lines).encode(), CSV, [column])[column.name].to_list()
