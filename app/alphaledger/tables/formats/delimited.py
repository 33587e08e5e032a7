"""CSV and TSV, parsed by PyArrow. This file finds the header, and refuses what PyArrow would let pass.

PyArrow reads `"23"4` as 234, and lets a quote that is never closed swallow every row below it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import IO, Any

import polars as pl
import pyarrow as pa
from pyarrow import compute, csv

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.cells import ByColumn, Reading
from alphaledger.tables.columns import HEADER_ROWS, Column, NoRows, find_header, require
from alphaledger.tables.formats.text import BLOCK, blocks, count, require_utf8

MAX_COLUMNS = 1 << 14
_HEAD = 1 << 20
_BYTES_PER_THREAD = 1 << 18
_SEPARATORS = ",\t;|"
_LINE = re.compile(rb'(?:"[^"]*"|[^\r\n])*+(?:\r\n?|\n|\Z)')
_PLAIN_NUMBER = re.compile(rb'[-+.\deE"]*\s*')
_WRONGLY_QUOTED = "the file may be cut off or wrongly quoted"
_Candidate = tuple[re.Match[bytes], str]  # A line that may be the header, and a separator.
_OPEN = '"(?:[^"]|"")*'  # A quoted cell without its closing quote.


@dataclass(frozen=True)
class _Layout:
    separator: str
    width: int
    places: dict[Column, int]
    line_feeds: bool
    """Whether the header ends with LF or CRLF, and not with CR alone."""

    @property
    def point(self) -> bool:
        """Whether 1.234 has a decimal point. Files with semicolons often use it to group thousands."""
        return self.separator != ";"


def read_delimited(source: IO[bytes], reading: Reading) -> Iterator[pl.DataFrame]:
    layout, unfinished = None, b""
    for block in blocks(source, reading):
        require_utf8(block, reading)
        if layout is None:
            layout, start = _header(block, reading)
            block = block[start:]
        block, unfinished = _whole_rows(unfinished + block, layout.separator)
        if block and not block.isspace():
            reading.reserve((count(block, "\n") or count(block, "\r")) * len(layout.places))
            padded = any(sign in block for sign in b' \t\xa0"' if sign != ord(layout.separator))
            yield reading.check(_cells(block, layout, reading), padded=padded, point=layout.point)
        if unfinished and not _ends_inside_quotes(unfinished, layout.separator):
            raise Invalid(f"text follows a closing quote; {_WRONGLY_QUOTED}", row=reading.rows + 1)
        if len(unfinished) > BLOCK:
            break
    if unfinished:
        raise Invalid(f"a quote is never closed; {_WRONGLY_QUOTED}", row=reading.rows + 1)


def _header(block: bytes, reading: Reading) -> tuple[_Layout, int]:
    """Find the header, and return its layout and the offset at which the rows start."""
    columns = tuple(reading.columns)
    first = next(_LINE.finditer(block, 0, _HEAD))
    if first.end() < 1 << 14 and not reading.others and (layout := _usual_layout(first[0], columns)):
        return layout, first.end()
    head = block[:_HEAD]
    lines = list(islice(_LINE.finditer(head), HEADER_ROWS))
    candidates = [
        (line, separator)
        for line in lines[: -2 if len(head) < len(block) and 2 < len(lines) < HEADER_ROWS else None]
        for separator in _SEPARATORS
    ]
    if not columns:
        candidates = _of_the_usual_width(candidates)
    line, separator = candidates[find_header((_names(line[0], mark) for line, mark in candidates), columns)]
    columns = tuple(reading.meet(_names(line[0], separator)))
    if not columns:
        raise NoRows("the table has no header")
    return _layout(line[0], separator, columns), line.end()


def _of_the_usual_width(candidates: list[_Candidate]) -> list[_Candidate]:
    """Keep the candidates with the commonest combination of separator and number of cells."""
    shapes = [(separator, len(_names(line[0], separator))) for line, separator in candidates]
    counts = Counter(shapes)
    usual = max(counts, key=lambda shape: (shape[1] > 1, counts[shape], shape[1]))
    return [candidate for candidate, shape in zip(candidates, shapes, strict=True) if shape == usual]


@lru_cache(256)
def _usual_layout(line: bytes, columns: tuple[Column, ...]) -> _Layout | None:
    """Return the layout if `line` is a complete header. It is cached, since batches repeat theirs."""
    try:
        return _layout(line, max(_SEPARATORS, key=lambda mark: line.count(ord(mark))), columns)
    except Invalid:
        return None


def _layout(line: bytes, separator: str, columns: tuple[Column, ...]) -> _Layout:
    names = _names(line, separator)
    return _Layout(separator, len(names), require(names, columns), line.endswith(b"\n"))


def _names(line: bytes, separator: str) -> list[str]:
    if line.count(ord(separator)) >= MAX_COLUMNS:
        raise TooLarge(f"the table has more than {MAX_COLUMNS:,} columns")
    try:
        line = _unpadded(line, separator, line_feeds=False) + b"\n"
        return list(_parse(line, separator).column_names)
    except (pa.ArrowInvalid, UnicodeError):
        return []


def _cells(block: bytes, layout: _Layout, reading: Reading) -> ByColumn:
    """Parse a block's columns: straight to their declared types if possible, and otherwise as text."""
    table = None
    if not _has_padded_quote(block):
        with suppress(pa.ArrowInvalid):
            table = _as_declared(block, layout, reading)
    if table is None or _blank_rows(table.columns) is not None:
        table = _as_text(_unpadded(block, layout.separator, layout.line_feeds), layout, reading)
    return {column: pl.Series(table.column(str(place))) for column, place in layout.places.items()}


def _as_declared(block: bytes, layout: _Layout, reading: Reading) -> Any:
    # The first row only hints at which columns are worth trying as floats; it decides no type.
    first = next(_LINE.finditer(block, 0, _HEAD))[0].split(layout.separator.encode(), layout.width)
    types = {str(place): pa.float64() for place in layout.places.values()}
    for column, place in layout.places.items():
        plain = len(first) != layout.width or _PLAIN_NUMBER.fullmatch(first[place])
        if not (plain and layout.point and reading.takes_floats(column)):
            types[str(place)] = pa.string()
    return _parse(block, layout.separator, layout.width, types)


def _as_text(block: bytes, layout: _Layout, reading: Reading) -> Any:
    """Parse a block as text. Drop blank rows, and refuse a row that is not as wide as the header."""
    separator, uneven = layout.separator, list[Any]()

    def skip_if_blank(row: Any) -> str:
        if not row.text.replace(separator, "").replace('"', "").strip():
            return "skip"
        uneven.append(row)
        return "error"

    try:
        table = _parse(block, separator, layout.width, on_uneven_row=skip_if_blank)
    except pa.ArrowInvalid as error:
        if not uneven:
            raise Invalid(f"the text after row {reading.rows} is not CSV ({error})") from None
        row = reading.rows + _filled_rows(block, separator, uneven[0].number)
        width = uneven[0].actual_columns
        cause = (
            "the file may be cut off, or the row is not data"
            if width < layout.width
            else f"put quotes around a cell that holds {separator!r}"
        )
        raise Invalid(f"it has {width} cells but the header has {layout.width}; {cause}", row=row) from None
    blank = _blank_rows(table.columns)
    return table if blank is None else table.filter(compute.invert(blank))


def _blank_rows(columns: list[Any]) -> Any:
    """Return a mask of the rows that are empty in all these columns, or None if no row is."""
    if any(cells.type == pa.float64() and not cells.null_count for cells in columns):
        return None
    blank = None
    for cells in columns:
        empty = cells.is_null()
        if cells.type == pa.string():
            empty = compute.or_kleene(empty, compute.utf8_is_space(cells))
        blank = empty if blank is None else compute.and_(blank, empty)
        if not compute.any(blank).as_py():
            return None
    return blank


def _parse(
    block: bytes,
    separator: str,
    width: int = 0,
    types: dict[str, Any] | None = None,
    on_uneven_row: Any = None,
) -> Any:
    """Parse the columns in `types`, or else all as text. Without a `width`, the first row is the header."""
    # Only on one thread does PyArrow number the rows, and only in one piece does it take a row of any length.
    threads = types is not None and len(block) > _BYTES_PER_THREAD
    arguments = (
        pa.BufferReader(block),
        csv.ReadOptions(
            column_names=list(map(str, range(width))),
            use_threads=threads,
            block_size=max(_BYTES_PER_THREAD, 1024 * width) if threads else len(block) + 1,
        ),
        csv.ParseOptions(
            delimiter=separator, newlines_in_values=b'"' in block, invalid_row_handler=on_uneven_row
        ),
        csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            include_columns=list(types or ()),
            default_column_type=pa.string(),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    # `read_csv` starts a thread for each call, which takes longer than a small block takes to parse.
    return csv.read_csv(*arguments) if threads or types is None else csv.open_csv(*arguments).read_all()


def _whole_rows(block: bytes, separator: str) -> tuple[bytes, bytes]:
    """Split a block before the first row whose quotes are wrong or still open."""
    if b'"' not in block:
        return block, b""
    end = _text(block).str.extract_all(rf"\A(?:{_row(separator)})*").explode().str.len_bytes()[0]
    return block[:end], block[end:]


def _ends_inside_quotes(row: bytes, separator: str) -> bool:
    return bool(_text(row).str.contains(rf"\A(?:{_cell(separator)}[{separator}])* *{_OPEN}\z")[0])


def _has_padded_quote(block: bytes) -> bool:
    # A search for one byte is many times quicker than a search for two.
    return b'"' in block and b" " in block and b' "' in block


def _unpadded(block: bytes, separator: str, line_feeds: bool) -> bytes:
    """Remove the spaces before an opening quote, which would make the quote part of the cell.

    Where lines end with `line_feeds`, a carriage return before a separator is padding too: `paste` leaves it.
    """
    stray = line_feeds and b"\r" in block and f"\r{separator}".encode() in block
    if not stray and not _has_padded_quote(block):
        return block
    cells = rf' *({_OPEN}")|([^{separator}\r\n]+)' + (rf"|\r([{separator}])" if stray else "")
    return bytes(_text(block).str.replace_all(cells, "${1}${2}${3}").cast(pl.Binary)[0])


def _filled_rows(block: bytes, separator: str, lines: int) -> int:
    """Count the rows that have data, among the block's first `lines` non-empty lines."""
    rows = _text(block).str.extract_all(_row(separator)).explode()
    rows = rows.filter(~rows.is_in(["\r", "\n"])).head(lines)
    return int(rows.str.contains(rf'[^\s"{separator}]').sum())


def _cell(separator: str) -> str:
    return rf' *(?:{_OPEN}"|[^ "{separator}\r\n][^{separator}\r\n]*)?'


def _row(separator: str) -> str:
    return rf"(?:{_cell(separator)}[{separator}])*{_cell(separator)}(?:[\r\n]|\z)"


def _text(block: bytes) -> pl.Series:
    """Wrap text for Polars, whose regular expressions take linear time and let other threads run."""
    return pl.Series([block.decode()])
