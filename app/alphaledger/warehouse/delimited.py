"""CSV and TSV files, read by the rules of `ingest` and handed to DuckDB as Parquet."""

import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from alphaledger.errors import Invalid
from alphaledger.schemas.counting import CURRENCY
from alphaledger.tables.columns import NoRows
from alphaledger.tables.read import Column, stream_file
from alphaledger.warehouse.cells import END_OF_DAY
from alphaledger.warehouse.scope import Kind

SUFFIX = re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE)
_TYPES = {"text": pl.String(), "time": pl.Datetime("us", "UTC")}


def convert(duckdb: Any, pattern: str, kinds: Mapping[str, Kind], folder: Path, *, day_ends: bool) -> Path:
    """The named columns of the files that match, as one Parquet file in `folder`.

    With `day_ends`, a date without a time of day stands for the end of its day.
    """
    files = [name for (name,) in duckdb.execute("SELECT file FROM glob(?) ORDER BY 1", [pattern]).fetchall()]
    if not files:
        raise Invalid("no such file")
    empty = pl.DataFrame(schema={name: _TYPES.get(kind, pl.Float64()) for name, kind in kinds.items()})
    target = folder / "rows.parquet"
    with pq.ParquetWriter(target, empty.to_arrow().schema) as writer:
        for file in files:
            try:
                for frame in _frames(_local(duckdb, file, folder), kinds, day_ends):
                    writer.write_table(frame.to_arrow())
            except NoRows:  # A header alone is a table in which nothing has happened yet.
                continue
            except Invalid as error:
                place = "" if file == pattern else f"{Path(file).name}: "
                raise Invalid(f"{place}{error}") from None
    return target


def _local(duckdb: Any, file: str, folder: Path) -> Path:
    """The file on this machine, and in a form that the reader takes."""
    path = Path(file)
    if "://" in file:
        path = folder / f"fetched{''.join(path.suffixes)}"
        path.write_bytes(duckdb.execute("SELECT content FROM read_blob(?)", [file]).fetchone()[0])
    if path.suffix.lower() == ".zst":
        with pa.input_stream(path, "zstd") as packed, (path := folder / path.stem).open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return path


def _frames(path: Path, kinds: Mapping[str, Kind], day_ends: bool) -> Iterator[pl.DataFrame]:
    time = next((name for name, kind in kinds.items() if kind == "time"), "")
    dates, done = None, 0
    for frame in stream_file(
        path, [Column(name, kind, name == CURRENCY, "null") for name, kind in kinds.items()]
    ):
        # The reader gives midnight for a bare date. Only the text tells the two apart.
        if day_ends and (frame[time] == frame[time].dt.truncate("1d")).any():
            if dates is None:
                texts = stream_file(path, [Column(name, "text", name == CURRENCY, "null") for name in kinds])
                dates = pl.concat(~part[time].str.contains(r":|\dT\d") for part in texts)
            is_date = dates.slice(done, frame.height)
            frame = frame.with_columns((frame[time] + END_OF_DAY).zip_with(is_date, frame[time]))
        done += frame.height
        yield frame
