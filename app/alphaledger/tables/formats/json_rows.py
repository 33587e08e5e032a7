"""The rows of a JSON array or of NDJSON, parsed by jiter a small piece at a time.

Parsed JSON takes many times the memory of its text, and no other thread runs while it is parsed. Small pieces
bound both, whatever the size of the whole. msgspec could split an array into rows, but it needs the whole
text in memory, and it refuses the `NaN` that Python's `json` writes, even in a column that is not read.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import jiter

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import locate
from alphaledger.tables.formats import text

PIECE = 1 << 16
MAX_VALUES = 400_000
"""The most values that one row may hold, as counted by its commas and opening brackets."""
_MAX_DEPTH = 200  # This is jiter's own limit.
_BETWEEN_OBJECTS = re.compile(rb'\}\s*+,\s*+(?=\{\s*+["}])')
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"?')
_PLACE = re.compile(r" at line (\d+) column (\d+)$")


@dataclass(frozen=True)
class Piece:
    rows: list[dict[str, Any]]
    size: int  # The length of their JSON, in bytes.


def array_pieces(source: IO[bytes], reading: Reading) -> Iterator[Piece]:
    buffer = source.read(PIECE).removeprefix(text.BOM).lstrip()
    while not buffer and (more := source.read(PIECE)):
        buffer = more.lstrip()
    if not buffer.startswith(b"["):
        if buffer.startswith((b"\xff", b"\xfe")):
            raise text.not_utf8(1)
        raise Invalid("JSON must be an array of rows, like [{...}, {...}]; one row a line is NDJSON")
    before, wanted = 0, PIECE
    while more := source.read(wanted):
        buffer += more
        reading.admit(size=source.tell())
        # Usually a gap near the end will do. Long rows are taken one at a time, from the start.
        for start in (len(buffer) - len(buffer) // 16, 0):
            if gap := _gap_between_rows(buffer, start, before):
                piece = buffer[: gap.start() + 1] + b"]"
                if rows := _parse_array(piece, before, last=False):
                    yield Piece(_objects(rows, piece, before, reading), len(piece))
                    buffer, before, wanted = b"[" + buffer[gap.end() :], before + len(rows), PIECE
                    break
        else:
            if len(buffer) > 2 * text.BLOCK:
                raise text.endless(before + 1)
            wanted = len(buffer) // 2 + 1
    reading.admit(size=source.tell())
    yield Piece(_objects(_parse_array(buffer, before, last=True), buffer, before, reading), len(buffer))


def _gap_between_rows(buffer: bytes, start: int, before: int) -> re.Match[bytes] | None:
    """Find the first `},{` from `start` that seems to lie between rows, and not in a string or inner list.

    After a gap between rows, the text parses as the rest of an array. After any other, it soon fails to.
    """
    misses = 0
    while gap := _BETWEEN_OBJECTS.search(buffer, start):
        rest = b"[" + buffer[gap.end() :]
        _limit_values(rest, before + 1)
        if (offset := _first_error(rest)) is None:
            return gap
        # Ever longer strides keep a string that is full of gaps from taking quadratic time.
        misses += 1
        start = gap.end() + offset - 2 + misses
    return None


def _parse_array(piece: bytes, before: int, *, last: bool) -> list[Any]:
    """Parse a piece of the array. Return no rows if it turns out to end inside a row."""
    _limit_values(piece, before + 1)
    try:
        return list(jiter.from_json(piece))
    except ValueError as error:
        offset, row = _offset(error, piece), 1
        if not last and offset >= len(piece) - 1:
            return []
        with suppress(ValueError):
            # The rows begun before the error include the one that has it.
            row = max(1, len(jiter.from_json(piece[:offset], partial_mode=True)))
        raise _malformed(error, before + row, piece) from None


def line_pieces(source: IO[bytes], reading: Reading) -> Iterator[Piece]:
    before, start = 0, True
    while piece := source.read(PIECE):
        piece += (end := source.readline(2 * text.BLOCK))
        reading.admit(size=source.tell())
        if len(end) == 2 * text.BLOCK:
            raise text.endless(before + piece.count(b"\n") + 1)
        if start:
            piece, start = piece.removeprefix(text.BOM), False
        if not before and piece.lstrip().startswith(b"["):
            raise Invalid("NDJSON has one object a line, but this is an array; send or name it as JSON")
        _limit_values(piece, before + 1)
        lines, rows = list(filter(bytes.strip, piece.split(b"\n"))), list[Any]()
        try:
            rows.extend(map(jiter.from_json, lines))
        except ValueError as error:
            raise _malformed(error, before + len(rows) + 1, lines[len(rows)]) from None
        yield Piece(_objects(rows, piece, before, reading, lines), len(piece))
        before += len(rows)


def _objects(
    rows: list[Any], piece: bytes, before: int, reading: Reading, lines: list[bytes] | None = None
) -> list[dict[str, Any]]:
    """Return the rows, after checking that each is an object with no column twice."""
    if set(map(type, rows)) - {dict}:
        index = next(index for index, row in enumerate(rows) if not isinstance(row, dict))
        raise Invalid('it is not an object, like {"column": value}', row=before + index + 1)
    # Looking for repeated keys doubles the parser's time. With one key kept for each colon, none was lost.
    if sum(map(len, rows)) != text.count(piece, ":"):
        array = b"[%b]" % b",".join(lines) if lines else piece
        try:
            jiter.from_json(array, catch_duplicate_keys=True)
        except ValueError:
            _refuse_repeated_columns(array, before, reading)
    return rows


def _refuse_repeated_columns(array: bytes, before: int, reading: Reading) -> None:
    """Refuse a row that has a column twice. Other keys may repeat, since they are not read."""
    for row, pairs in enumerate(json.loads(array, object_pairs_hook=list), before + 1):
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        for column in locate(repeated, reading.columns):
            raise Invalid("the key appears more than once; keep one", field=column.name, row=row)


def _limit_values(piece: bytes, row: int) -> None:
    if len(piece) > MAX_VALUES and sum(text.count(piece, mark) for mark in "{[,") > MAX_VALUES:
        raise TooLarge(f"the JSON near row {row} holds more than {MAX_VALUES:,} values in one row")


def _first_error(data: bytes) -> int | None:
    """Return the offset of the first invalid byte, or None if the JSON is valid as far as it goes."""
    try:
        jiter.from_json(data + b" ")  # JSON that is only cut off now fails at the added space.
    except ValueError as error:
        if (offset := _offset(error, data)) < len(data):
            return offset
    return None


def _offset(error: ValueError, parsed: bytes) -> int:
    """Return an error's offset in bytes. jiter gives its line and column only within the message."""
    place = _PLACE.search(str(error))
    line, column = map(int, place.groups()) if place else (1, 1)
    return len(parsed) - len(parsed.split(b"\n", line - 1)[-1]) + column - 1


def _malformed(error: ValueError, row: int, parsed: bytes) -> Invalid:
    if (offset := _first_error(parsed)) is None:
        return Invalid("the JSON is cut off", row=row)
    if parsed.decode(errors="ignore").encode() != parsed:
        return text.not_utf8(row)
    structure = _STRING.sub(b"", parsed[:offset])
    if sum(map(structure.count, b"[{")) - sum(map(structure.count, b"]}")) >= _MAX_DEPTH:
        return Invalid(f"the JSON is nested more than {_MAX_DEPTH} levels deep; send flat rows", row=row)
    return Invalid(f"the JSON is not valid ({_PLACE.sub('', str(error))})", row=row)
