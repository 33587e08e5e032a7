"""Several small bodies as one table, since starting a parser costs far more than a few rows do.

Bodies are joined only where none can change how another is read: one cell can prove a column's
decimal mark, and a key that some JSON rows lack is an empty cell, not a missing column.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from alphaledger.tables.body import Body
from alphaledger.tables.columns import Column, Limits, locate
from alphaledger.tables.read import read_table

_CELL = rb"[\w .:+@/-]*+"
_GROUPED_DIGITS = re.compile(rb"\d(?: |\.\d++\.)\d")
_ROWS = msgspec.json.Decoder(list[dict[str, Any]])
_ROW = msgspec.json.Decoder(dict[str, Any])


@dataclass(frozen=True)
class _Joined:
    text: bytes
    sizes: list[int]


def read_together(
    bodies: Sequence[Body], columns: Sequence[Column], limits: Limits
) -> tuple[pl.DataFrame, list[int]]:
    """The rows that each gives alone, in order, and how many each has. A refusal may be of any of them."""
    if len(bodies) > 1 and (joined := _joined(bodies, columns)):
        frame = read_table(joined.text, bodies[0].media_type, columns, limits=limits)
        if frame.height == sum(joined.sizes):  # Or the reader has passed over a blank row.
            return frame, joined.sizes
    frames = [
        read_table(body.data, body.media_type, columns, gzipped=body.gzipped, limits=limits)
        for body in bodies
    ]
    return pl.concat(frames) if len(frames) > 1 else frames[0], [frame.height for frame in frames]


def _joined(bodies: Sequence[Body], columns: Sequence[Column]) -> _Joined | None:
    if any(body.gzipped or body.media_type != bodies[0].media_type for body in bodies):
        return None
    texts = [body.data for body in bodies]
    try:
        match bodies[0].media_type.partition(";")[0]:
            case "text/csv":
                return _csv(texts)
            case "application/json":
                sizes = _json_sizes([_ROWS.decode(text) for text in texts], columns)
                return _Joined(b"[%b]" % b",".join(t.strip()[1:-1] for t in texts), sizes) if sizes else None
            case "application/x-ndjson":
                sizes = _json_sizes([list(map(_ROW.decode, text.splitlines())) for text in texts], columns)
                return _Joined(b"\n".join(text.strip() for text in texts), sizes) if sizes else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None
    return None


@lru_cache(maxsize=64)
def _plain_lines(commas: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:%b(?:,%b){%d}\r?\n)++" % (_CELL, _CELL, commas))


def _csv(texts: list[bytes]) -> _Joined | None:
    header, parts = texts[0].partition(b"\n")[0] + b"\n", []
    for text in texts:
        if not text.startswith(header) or text == header:
            return None
        parts.append(text[len(header) :] + b"\n" * (not text.endswith(b"\n")))
    whole, commas = header + b"".join(parts), header.count(b",")
    if not commas or not _plain_lines(commas).fullmatch(whole) or _GROUPED_DIGITS.search(whole):
        return None
    return _Joined(whole, [part.count(b"\n") for part in parts])


def _json_sizes(tables: list[list[dict[str, Any]]], columns: Sequence[Column]) -> list[int] | None:
    """If all rows have the same keys, and only a column of text holds any."""
    if not all(tables):
        return None
    rows = [row for table in tables for row in table]
    keys = list(rows[0])
    numeric = [keys[place] for column, place in locate(keys, columns).items() if column.kind != "text"]
    if any(row.keys() != rows[0].keys() for row in rows):
        return None
    if any(str in {type(row[key]) for row in rows} for key in numeric):
        return None
    return list(map(len, tables))
