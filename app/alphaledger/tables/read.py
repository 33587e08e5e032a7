"""The one table reader: bytes or a file, in any accepted format, to a checked Polars frame.

A frame has exactly the declared columns: text as String, numbers as finite Float64 and times in UTC.
Errors count rows from 1, without the header and blank rows.
"""

import gzip
import io
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from alphaledger.errors import Invalid, Unsupported
from alphaledger.tables.body import gzip_damage
from alphaledger.tables.cells import FAILURES, Reading
from alphaledger.tables.columns import NO_LIMITS, Column, Limits, NoRows, quoted, require
from alphaledger.tables.formats.columnar import read_arrow, read_parquet
from alphaledger.tables.formats.delimited import read_delimited
from alphaledger.tables.formats.records import read_array, read_lines
from alphaledger.tables.formats.text import BLOCK
from alphaledger.tables.formats.workbook import read_workbook

__all__ = ["MEDIA_TYPES", "Column", "Limits", "read_file", "read_frame", "read_table", "stream_file"]


@dataclass(frozen=True)
class _Format:
    read: Callable[[IO[bytes], Reading], Iterator[pl.DataFrame]]
    suffixes: str
    media_types: str
    seeks: bool = False


_FORMATS = (
    _Format(read_delimited, ".csv .txt", "text/csv application/csv text/x-csv text/comma-separated-values"),
    _Format(read_delimited, ".tsv .tab", "text/tab-separated-values text/tsv"),
    _Format(read_array, ".json", "application/json text/json"),
    _Format(
        read_lines,
        ".ndjson .jsonl",
        "application/x-ndjson application/ndjson application/jsonl application/x-jsonl "
        "application/jsonlines application/x-jsonlines",
    ),
    _Format(
        read_parquet,
        ".parquet .pq",
        "application/vnd.apache.parquet application/parquet application/x-parquet",
        seeks=True,
    ),
    _Format(read_arrow, ".arrows", "application/vnd.apache.arrow.stream", seeks=True),
    _Format(
        read_arrow,
        ".arrow .feather .ipc",
        "application/vnd.apache.arrow.file application/vnd.apache.arrow application/x-arrow",
        seeks=True,
    ),
    _Format(
        read_workbook,
        ".xlsx",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        seeks=True,
    ),
)
_BY_MEDIA_TYPE = {name: form for form in _FORMATS for name in form.media_types.split()}
_BY_SUFFIX = {name: form for form in _FORMATS for name in form.suffixes.split()}
MEDIA_TYPES = tuple(form.media_types.split()[0] for form in _FORMATS)
"""The usual name of each accepted format."""

SUFFIXES = tuple(_BY_SUFFIX)

_GZIP = b"\x1f\x8b"
# The most that `gzip` reads ahead of what it has unpacked, in any version of Python.
_READ_AHEAD = 1 << 18
_DEFAULT_LIMITS = Limits()


def read_table(
    body: bytes,
    media_type: str,
    columns: Sequence[Column],
    *,
    gzipped: bool = False,
    limits: Limits = _DEFAULT_LIMITS,
) -> pl.DataFrame:
    """Read the table in a request's body, in the format that its Content-Type names."""
    return read_body(body, media_type, Reading(columns, limits), gzipped)


def read_body(body: bytes, media_type: str, reading: Reading, gzipped: bool) -> pl.DataFrame:
    form = _BY_MEDIA_TYPE.get(media_type.partition(";")[0].strip().lower())
    if form is None:
        raise Unsupported(
            f"Content-Type {quoted(media_type)} is not read; use one of {', '.join(MEDIA_TYPES)}"
        )
    if not body or body.isspace():
        raise Invalid("the body is empty")
    if body.startswith(_GZIP) and not gzipped:
        raise Invalid('the body is gzipped; send it with "Content-Encoding: gzip"')
    if not gzipped:
        reading.admit(size=len(body))
    return _joined(_frames(io.BytesIO(body), form, reading, gzipped))


def read_file(path: str | Path, columns: Sequence[Column]) -> pl.DataFrame:
    """Read the whole table in a file, in the format that its suffix names."""
    return _joined(stream_file(path, columns))


def read_frame(table: Any, columns: Sequence[Column], others: int = 0) -> pl.DataFrame:
    """Read a pandas, Polars or Arrow table, or a list of dicts. In pandas, NaN is an empty cell."""
    reading = Reading(columns, NO_LIMITS, others)
    if isinstance(table, list | tuple):
        body = json.dumps(table, default=lambda value: value.item() if hasattr(value, "item") else str(value))
        return read_body(body.encode(), "application/json", reading, gzipped=False)
    try:
        if hasattr(table, "iloc"):
            table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
            names = list(map(str, table.columns))
            places = require(names, reading.meet(names))
            raw = {column: _from_pandas(table.iloc[:, place]) for column, place in places.items()}
        else:
            table = table.collect() if isinstance(table, pl.LazyFrame) else pl.DataFrame(table)
            places = require(table.columns, reading.meet(table.columns))
            raw = {column: table.to_series(place) for column, place in places.items()}
    except (TypeError, ValueError, *FAILURES) as error:
        raise Invalid(f"the rows are not a table ({str(error).splitlines()[0]})") from None
    frame = reading.check(raw)
    if frame.is_empty():
        raise NoRows("the table has no rows")
    return frame


def _from_pandas(cells: Any) -> pl.Series:
    # A column of Python objects may mix types, so each is read as its text.
    return cast(pl.Series, pl.from_pandas(cells.astype("string") if cells.dtype == object else cells))


def stream_file(
    path: str | Path,
    columns: Sequence[Column],
    progress: Callable[[int], object] = lambda position: None,
    others: int = 0,
) -> Iterator[pl.DataFrame]:
    """Yield a file of any size as frames of bounded size. The same file always gives the same frames.

    `progress` is told how far into the file, in bytes, the reader has come.
    """
    path = Path(path)
    media_type_of(path)
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise Invalid("the file is empty").within(str(path))
            for frame in stream_named(file, path, Reading(columns, NO_LIMITS, others)):
                progress(file.tell())
                yield frame
    except OSError as error:
        raise Invalid(error.strerror or str(error)).within(str(path)) from None


def stream_named(source: IO[bytes], name: Path, reading: Reading) -> Iterator[pl.DataFrame]:
    return _frames(source, _BY_MEDIA_TYPE[media_type_of(name)], reading, name.name.lower().endswith(".gz"))


def media_type_of(path: Path) -> str:
    form = _BY_SUFFIX.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if form is None:
        raise Unsupported(
            f"{path}: the name must end in one of {', '.join(_BY_SUFFIX)}, and then .gz if gzipped"
        )
    return form.media_types.split()[0]


def _frames(source: IO[bytes], form: _Format, reading: Reading, gzipped: bool) -> Iterator[pl.DataFrame]:
    with ExitStack() as stack, gzip_damage():
        if gzipped:
            if reading.limits != NO_LIMITS:
                _refuse_a_bomb(source, reading)
            source = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=source)))
        if gzipped and form.seeks:
            packed, source = source, stack.enter_context(tempfile.SpooledTemporaryFile(8 * BLOCK))
            while block := packed.read(BLOCK):
                reading.admit(size=source.tell() + len(block))
                source.write(block)
            source.seek(0)
        yield from (frame for frame in form.read(source, reading) if frame.height)
    if not reading.rows:
        raise NoRows("the table has no rows")


def _refuse_a_bomb(source: IO[bytes], reading: Reading) -> None:
    """Check the unpacked size of gzip that is compressed far better than real data, before parsing it."""
    with gzip.GzipFile(fileobj=source) as file:
        while file.read(1 << 20) and file.tell() > 30 * (source.tell() - _READ_AHEAD):
            reading.admit(size=file.tell())
    source.seek(0)


def _joined(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")
