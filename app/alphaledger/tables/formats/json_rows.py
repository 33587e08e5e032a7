"""The rows of a JSON array or of NDJSON, parsed by jiter a small piece at a time.

Parsed JSON takes many times the memory of its text, and no other thread runs while it is parsed. Small pieces
bound both, whatever the size of the whole. msgspec could split an array into rows, but it needs the whole
text in memory, and it refuses the `NaN` that Python's `json` writes, even in a column that is not read.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import jiter

from alphaledger.errors import Invalid, TooLarge
from alphaledger.tables.cells import Reading
from alphaledger.tables.columns import locate, quoted
from alphaledger.tables.formats import text

PIECE = 1 << 16
MAX_VALUES = 400_000
"""That one row may hold, as counted by its commas and opening brackets."""
_BETWEEN_OBJECTS = re.compile(rb'\}\s*+,\s*+(?=\{\s*+["}])')
_PLACE = re.compile(r" at line (\d+) column (\d+)$")


@dataclass(frozen=True)
class Piece:
    rows: list[dict[str, Any]]
    size: int
    """The bytes of text that they took."""


def array_pieces(source: IO[bytes], reading: Reading) -> Iterator[Piece]:
    held = source.read(PIECE).removeprefix(text.BOM).lstrip()
    while not held and (more := source.read(PIECE)):
        held = more.lstrip()
    if not held.startswith(b"["):
        if held.startswith((b"\xff", b"\xfe")):
            raise text.not_utf8(1)
        raise Invalid("JSON must be an array of rows, like [{...}, {...}]; one row a line is NDJSON")
    before, wanted = 0, PIECE
    while more := source.read(wanted):
        held += more
        reading.admit(size=source.tell())
        # Usually a gap near the end will do. Long rows are taken one at a time, from the start.
        for start in (len(held) - len(held) // 16, 0):
            if gap := _gap_between_rows(held, start, before):
                piece = held[: gap.start() + 1] + b"]"
                if rows := _parse_array(piece, before, last=False):
                    yield Piece(_objects(rows, piece, before, reading), len(piece))
                    held, before, wanted = b"[" + held[gap.end() :], before + len(rows), PIECE
                    break
        else:
            if len(held) > 2 * text.BLOCK:
                raise text.endless(before + 1)
            wanted = len(held) // 2 + 1
    reading.admit(size=source.tell())
    yield Piece(_objects(_parse_array(held, before, last=True), held, before, reading), len(held))


def _gap_between_rows(held: bytes, start: int, before: int) -> re.Match[bytes] | None:
    """The first `},{` from `start` that is not in a string or an inner list, as far as what follows shows.

    What follows a gap between rows reads as the rest of an array. What follows any other soon fails to.
    """
    misses = 0
    while gap := _BETWEEN_OBJECTS.search(held, start):
        rest = b"[" + held[gap.end() :]
        _limit_values(rest, before + 1)
        try:
            jiter.from_json(rest)
        except ValueError as error:
            if not _is_cut_off(error):
                # Ever longer strides keep a string that is full of gaps from taking quadratic time.
                misses += 1
                start = gap.end() + _offset(error, rest) - 2 + misses
                continue
        return gap
    return None


def _parse_array(piece: bytes, before: int, *, last: bool) -> list[Any]:
    """No rows if the piece turns out to end inside one."""
    _limit_values(piece, before + 1)
    try:
        return list(jiter.from_json(piece))
    except ValueError as error:
        offset, row = _offset(error, piece), 1
        if not last and offset >= len(piece) - 1:
            return []
        with suppress(ValueError):
            # The rows begun before the fault include the one that has it.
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
    """The rows, once each is known to be an object that has no column twice."""
    if set(map(type, rows)) - {dict}:
        index = next(index for index, row in enumerate(rows) if not isinstance(row, dict))
        raise Invalid('it is not an object, like {"column": value}', row=before + index + 1)
    # Looking for repeated keys doubles the parser's time. With one key kept for each colon, none was lost.
    if sum(map(len, rows)) != text.count(piece, ":"):
        try:
            jiter.from_json(b"[%b]" % b",".join(lines) if lines else piece, catch_duplicate_keys=True)
        except ValueError as error:
            key = str(error).partition('"')[2].rpartition('"')[0]
            for column in locate([key], reading.columns):
                raise Invalid(f"column {quoted(column.name)} appears 2 times in a row; keep one") from None
    return rows


def _limit_values(piece: bytes, row: int) -> None:
    if len(piece) > MAX_VALUES and sum(text.count(piece, mark) for mark in "{[,") > MAX_VALUES:
        raise TooLarge(f"the JSON near row {row} holds more than {MAX_VALUES:,} values in one row")


def _is_cut_off(error: ValueError) -> bool:
    return str(error).startswith("EOF")


def _offset(error: ValueError, parsed: bytes) -> int:
    """Where the byte that jiter names by line and column stands."""
    place = _PLACE.search(str(error))
    line, column = map(int, place.groups()) if place else (1, 1)
    return len(parsed) - len(parsed.split(b"\n", line - 1)[-1]) + column - 1


def _malformed(error: ValueError, row: int, parsed: bytes) -> Invalid:
    cause = _PLACE.sub("", str(error))
    if cause.startswith("recursion"):
        return Invalid("the JSON is nested more than 200 levels deep; send flat rows", row=row)
    if cause.startswith("invalid unicode") or parsed.startswith((b"\xff", b"\xfe")):
        return text.not_utf8(row)
    return Invalid(
        "the JSON is cut off" if _is_cut_off(error) else f"the JSON is not valid ({cause})", row=row
    )
