"""CSV and TSV files, read by the rules of `ingest` and handed to DuckDB as Parquet."""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from alphaledger.errors import Invalid
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import NO_LIMITS, NoRows
from alphaledger.tables.read import Column, stream_file, stream_named
from alphaledger.warehouse.join.cells import END_OF_DAY
from alphaledger.warehouse.join.scope import Kind

SUFFIX = re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE)
_TYPES = {"text": pl.String(), "time": pl.Datetime("us", "UTC")}
_LIKE_A_NUMBER = r"^[-+−.,]*\d[\d\s.,'’]*([eE][-+]?\d+)?$"


def convert(duckdb: Any, pattern: str, kinds: Mapping[str, Kind], folder: Path, *, day_ends: bool) -> Path:
    """Copy the named columns of all matching files into one Parquet file in `folder`.

    `day_ends` is for a table of events. There a date without a time of day stands for the end of its day,
    and text among numbers is kept, so that the join can withhold only the metrics that read it.
    """
    files = [name for (name,) in duckdb.execute("SELECT file FROM glob(?) ORDER BY 1", [pattern]).fetchall()]
    if not files:
        raise Invalid("no such file")
    columns = [
        Column(name, "text" if kind == "optional" else kind, kind == "optional", "null")
        for name, kind in kinds.items()
    ]
    write = partial(_write, duckdb, pattern, files, columns, folder / "rows.parquet", day_ends)
    try:
        return write(keep_text=False)
    except Invalid:
        if not (day_ends and "number" in kinds.values()):
            raise
    # Numbers that are stored as text are slow to query, so this is only the second try.
    return write(keep_text=True)


def _write(
    duckdb: Any,
    pattern: str,
    files: list[str],
    columns: list[Column],
    target: Path,
    day_ends: bool,
    *,
    keep_text: bool,
) -> Path:
    number = pl.String() if keep_text else pl.Float64()
    empty = pl.DataFrame(schema={column.name: _TYPES.get(column.kind, number) for column in columns})
    with pq.ParquetWriter(target, empty.to_arrow().schema) as writer:
        for file in files:
            try:
                path = _local(duckdb, file, target.parent)
                frames = _keeping_text(path, columns) if keep_text else stream_file(path, columns)
                for frame in _with_day_ends(frames, path, columns) if day_ends else frames:
                    writer.write_table(frame.to_arrow())
            except NoRows:  # A header alone is a table in which nothing has happened yet.
                continue
            except Invalid as error:
                place = "" if file == pattern else f"{Path(file).name}: "
                raise Invalid(f"{place}{error}") from None
    return target


def _local(duckdb: Any, file: str, folder: Path) -> Path:
    """Return a local path that the reader accepts, downloading or decompressing the file if necessary."""
    path = Path(file)
    if "://" in file:
        path = folder / f"fetched{''.join(path.suffixes)}"
        path.write_bytes(duckdb.execute("SELECT content FROM read_blob(?)", [file]).fetchone()[0])
    if path.suffix.lower() == ".zst":
        with pa.input_stream(path, "zstd") as packed, (path := folder / path.stem).open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
    return path


def _keeping_text(path: Path, columns: list[Column]) -> Iterator[pl.DataFrame]:
    """Read a file with its numbers as text in plain notation, and any other text among them as it is."""
    numbers = Reading([column for column in columns if column.kind == "number"], NO_LIMITS)
    as_text = [replace(column, kind="text") if column in numbers.columns else column for column in columns]
    reading = Reading(as_text, NO_LIMITS)
    with path.open("rb") as file:
        for frame in stream_named(file, path, reading):
            texts = {column: frame[column.name] for column in numbers.columns}
            numeric = {
                column: text.set(~text.str.contains(_LIKE_A_NUMBER).fill_null(False), None)
                for column, text in texts.items()
            }
            read = numbers.check(numeric, point=reading.point).cast(pl.String)
            yield frame.with_columns(each.fill_null(frame[each.name]) for each in read)


def _with_day_ends(
    frames: Iterator[pl.DataFrame], path: Path, columns: list[Column]
) -> Iterator[pl.DataFrame]:
    time = next(column.name for column in columns if column.kind == "time")
    dates, done = None, 0
    for frame in frames:
        # The reader gives midnight for a bare date. Only the text tells the two apart.
        if (frame[time] == frame[time].dt.truncate("1d")).any():
            if dates is None:
                texts = stream_file(path, [replace(column, kind="text") for column in columns])
                dates = pl.concat(~part[time].str.contains(r":|\dT\d") for part in texts)
            is_date = dates.slice(done, frame.height)
            frame = frame.with_columns((frame[time] + END_OF_DAY).zip_with(is_date, frame[time]))
        done += frame.height
        yield frame
