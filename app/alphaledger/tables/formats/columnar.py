"""Read Parquet and Arrow. Both state their unpacked size, so limits are checked before unpacking."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from alphaledger.errors import Invalid
from alphaledger.tables.cells import FAILURES, Reading, text_size
from alphaledger.tables.columns import NO_LIMITS, Column, quoted, require
from alphaledger.tables.formats import declared_sizes, sandbox
from alphaledger.tables.formats.declared_sizes import message_sizes

_CELLS_PER_FRAME = 1 << 21
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
# A page or a batch costs about as much as this many cells, however little it holds.
_CELLS_PER_PAGE = 128
# PyArrow's record of a footer can take this many times the footer's bytes.
_FOOTER_GROWTH = 256
_READ_ERRORS = (TypeError, pa.ArrowException, OSError, EOFError, ValueError, OverflowError, struct.error)


def read_parquet(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    """Read with PyArrow, since a damaged file can make Polars end the process.

    So can asking PyArrow for a column chunk's metadata, which is why `declared_sizes` reads that.
    """
    if reading.limits == NO_LIMITS:
        return _read_parquet(source, reading)
    body = source.read()
    with _refusing_damage("Parquet"):
        largest_footer = max(reading.limits.bytes, 64 << 20) // _FOOTER_GROWTH
        if largest_footer < declared_sizes.footer_size(body) < len(body):
            return sandbox.read(_read_parquet, source, reading)
        file = pq.ParquetFile(pa.BufferReader(body))
        sizes = _measured(body, file, reading)
    if sizes is None:
        return sandbox.read(_read_parquet, source, reading)
    return _parquet_frames(pa.BufferReader(body), file, reading, sizes)


def _measured(body: bytes, file: Any, reading: Reading) -> dict[int, int] | None:
    """Check the limits, and return each row group's bytes to be read, or None if its pages can't tell."""
    names = {field.name for field in _fields(file.schema_arrow, reading).values()}
    leaves = [file.schema.column(at) for at in range(file.metadata.num_columns)]
    read = [at for at, leaf in enumerate(leaves) if leaf.path in names]
    sizes, total, predictable = defaultdict[int, int](int), 0, len(read) == len(names)
    for page in declared_sizes.pages(body, read):
        sizes[page.group] += page.size
        total += page.size
        reading.admit(size=total, rows=page.values)
        reading.reserve(_CELLS_PER_PAGE)
        predictable = predictable and page.predictable
    return sizes if predictable else None


def _read_parquet(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    """Read a file without checking the sizes that its footer states."""
    with _refusing_damage("Parquet"):
        source = _native(source)
        yield from _parquet_frames(source, pq.ParquetFile(source), reading, {})


def _parquet_frames(
    source: Any, file: Any, reading: Reading, sizes: dict[int, int]
) -> Iterator[pl.DataFrame]:
    with _refusing_damage("Parquet"):
        fields, footer = _fields(file.schema_arrow, reading), file.metadata
        groups = [footer.row_group(group) for group in range(footer.num_row_groups)]
        if any(group.num_rows < 0 for group in groups):
            raise ValueError("a row group has a negative size")
        rows = sum(group.num_rows for group in groups)
        reading.admit(rows=rows, size=sum(group.total_byte_size for group in groups))
        names = [field.name for field in fields.values()]
        leaves = map(file.schema.column, range(footer.num_columns))
        reading.reserve(rows * (len(fields) + sum(leaf.length for leaf in leaves if leaf.path in names) // 8))
        batches = _parquet_batches(source, footer, list(fields.values()), sizes)
        yield from _checked(batches, fields, reading)


def _parquet_batches(source: Any, footer: Any, fields: list[Any], sizes: dict[int, int]) -> Iterator[Any]:
    """Yield batches of bounded size, even if one long dictionary value fills any number of cells."""
    names = [field.name for field in fields]
    texts = [field.name for field in fields if not pa.types.is_primitive(field.type)]

    def batches(group: int, columns: list[str], rows: int, dictionaries: list[str]) -> Any:
        options = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}
        file = pq.ParquetFile(source, metadata=footer, read_dictionary=dictionaries, **options)
        return file.iter_batches(rows, [group], columns, use_threads=footer.num_rows > 10_000)

    for group in range(footer.num_row_groups):
        stated, dictionaries = footer.row_group(group), []
        rows = max(1, min(stated.num_rows, _CELLS_PER_FRAME // len(names)))
        if texts and rows * sizes.get(group, stated.total_byte_size) > 1 << 26:
            try:
                # The first row brings each column's whole dictionary with it.
                for first in islice(batches(group, texts, 1, texts), 1):
                    dictionaries = [name for name in texts if _stays_a_dictionary(first.column(name))]
            except OSError:
                # PyArrow has no dictionaries for text in a delta encoding.
                if sizes:
                    raise
                rows = 1024
        left = stated.num_rows
        for batch in batches(group, names, rows, dictionaries):
            if (left := left - batch.num_rows) < 0:
                raise ValueError("a row group has more rows than it states")
            yield batch


def _stays_a_dictionary(array: Any) -> bool:
    """Keep dictionaries of long values, to bound memory, and of few values (such as variants), for speed."""
    if not pa.types.is_dictionary(array.type):
        return False
    values = _series(array.dictionary).cast(pl.Binary)
    return 1 < len(values) <= 100 or (values.bin.size() > 128).any()


def read_arrow(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    with _refusing_damage("Arrow"):
        is_file = source.read(6) == b"ARROW1"
        source.seek(-8, 2)
        if not source.read().endswith(b"ARROW1" if is_file else _END_OF_STREAM):
            raise ValueError("it has no end mark")
        size, source = 0, _native(source)
        for unpacked in message_sizes(source, is_file):
            size += unpacked
            reading.admit(size=size)
            reading.reserve(_CELLS_PER_PAGE * len(reading.columns))
        source.seek(0)
        file = batches = pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)
        if is_file:
            batches = map(file.get_batch, range(file.num_record_batches))
        fields = _fields(file.schema, reading)
        yield from _checked(_reserved(batches, len(fields), reading), fields, reading)


def _native(source: IO[bytes]) -> Any:
    if isinstance(source, io.BytesIO):
        return pa.BufferReader(source.getvalue())
    return pa.PythonFile(source, "r")


@contextmanager
def _refusing_damage(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (*_READ_ERRORS, *FAILURES) as error:
        cause = str(error).partition("\n")[0][:160]
        raise Invalid(f"the data is not {name}, or is cut off or damaged ({cause})") from None


def _fields(schema: Any, reading: Reading) -> dict[Column, Any]:
    columns = reading.meet(schema.names)
    fields = {column: schema.field(place) for column, place in require(schema.names, columns).items()}
    types = {column: getattr(field.type, "storage_type", field.type) for column, field in fields.items()}
    nested = [column for column in fields if pa.types.is_nested(types[column])]
    if nested and (not reading.unchecked or len(nested) == len(fields)):
        raise Invalid(f"column {quoted(nested[0].name)} holds lists or records, not single values")
    return {column: field for column, field in fields.items() if column not in nested}


def _reserved(batches: Iterator[Any], width: int, reading: Reading) -> Iterator[Any]:
    step, rows = _CELLS_PER_FRAME // width, 0
    for batch in batches:
        rows += batch.num_rows
        reading.admit(rows=rows)
        reading.reserve(batch.num_rows * width)
        yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def _checked(batches: Iterator[Any], fields: dict[Column, Any], reading: Reading) -> Iterator[pl.DataFrame]:
    """Yield the batches as checked frames, joining small ones."""
    held: list[list[pl.Series]] = []
    size = rows = 0
    for batch in chain(batches, [None]):
        if batch is not None and batch.num_rows:
            arrays = [batch.column(field.name) for field in fields.values()]
            reading.admit(size=size + sum(map(_viewed_size, arrays)))
            held.append(list(map(_series, arrays)))
            rows += batch.num_rows
            size += sum(map(text_size, held[-1]))
            reading.admit(size=size)
        if held and (batch is None or 2 * rows * len(fields) > _CELLS_PER_FRAME):
            joined = held[0] if len(held) == 1 else [pl.concat(cells) for cells in zip(*held, strict=True)]
            yield reading.check(dict(zip(fields, joined, strict=True)))
            held, rows = [], 0


def _viewed_size(array: Any) -> int:
    """Count the bytes of text in an array of views, which may all point at the same long value."""
    if pa.types.is_dictionary(array.type):
        return _viewed_size(array.dictionary)
    if isinstance(array, pa.ExtensionArray):
        return _viewed_size(array.storage)
    if not len(array) or array.type not in (pa.string_view(), pa.binary_view()):
        return 0
    array.validate()
    # A view is 16 bytes, and starts with its length.
    lengths = np.frombuffer(array.buffers()[1], "<u4", 4 * len(array), 16 * array.offset)[::4]
    if array.null_count:
        lengths = lengths[array.is_valid().to_numpy(zero_copy_only=False)]
    return int(lengths.sum(dtype=np.int64))


def _series(array: Any) -> pl.Series:
    array.validate(full=True)  # Polars trusts the offsets that it is handed.
    if pa.types.is_dictionary(array.type):
        return _series(array.dictionary).gather(pl.Series(array.indices))
    if isinstance(array.type, pa.UuidType):
        digits = pl.Series(array.storage).bin.encode("hex")
        return digits.str.replace(r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return pl.Series(array.storage if isinstance(array, pa.ExtensionArray) else array)
