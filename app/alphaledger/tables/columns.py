"""What a caller asks of a table, and how a file's headers are matched to it."""

import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from alphaledger.errors import Code, Invalid
from alphaledger.errors import quoted as quoted

PADDING = " \t\r\n\xa0"
HEADER_ROWS = 50
"""How many rows are searched for the header, which may come below titles and blank rows."""


@dataclass(frozen=True)
class Column:
    """A column to read. An `optional` one that the file lacks is all null.

    `advice` is added to a bad cell's error. With `day_ends`, a bare date means the last second of its day.
    """

    name: str
    kind: Literal["text", "number", "binary", "time"]
    optional: bool = False
    empty: Literal["error", "zero", "null"] = "error"
    advice: str = ""
    day_ends: bool = False


@dataclass(frozen=True)
class Limits:
    """The most that one table may hold once decompressed."""

    rows: int = 10_000_000
    bytes: int = 1 << 30


NO_LIMITS = Limits(sys.maxsize, sys.maxsize)
"""A user's own files have no limits, unlike a request's body, which anyone may have sent."""


class MissingColumns(Invalid):
    code: Code = "missing_columns"
    names: frozenset[str] = frozenset()


class NoRows(Invalid):
    code: Code = "no_rows"


def loose(name: str) -> str:
    """Normalize a header's case, padding and word separators, so that spellings can be compared."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def nearest(text: str, names: Sequence[str]) -> str | None:
    """Return the only name that differs from `text` at most in case and word separators, or None."""
    alike = [text] if text in names else [name for name in names if loose(name) == loose(text)]
    return alike[0] if len(alike) == 1 else None


def locate(header: Sequence[str], columns: Sequence[Column]) -> dict[Column, int]:
    """Find the index in `header` of each column that is present. An exact spelling wins over a loose one."""
    declared = {column.name.strip() for column in columns}
    exact: dict[str, list[int]] = {}
    similar: dict[str, list[int]] = {}
    for place, name in enumerate(header):
        if name.strip() in declared:
            exact.setdefault(name.strip(), []).append(place)
        else:
            similar.setdefault(loose(name), []).append(place)
    found = {}
    for column in columns:
        places = exact.get(column.name.strip()) or similar.get(loose(column.name), [])
        if len(places) > 1:
            raise Invalid(f"column {quoted(column.name)} appears {len(places)} times; keep one")
        if places:
            found[column] = places[0]
    return found


def require(header: Sequence[str], columns: Sequence[Column]) -> dict[Column, int]:
    """Locate the columns, and refuse a header that lacks a required one or has none of them."""
    found = locate(header, columns)
    missing = [column.name for column in columns if column not in found and not column.optional]
    if not found and not missing:
        missing = [column.name for column in columns]
    if missing:
        lacks = f"column {listed(missing)} is" if len(missing) == 1 else f"columns {listed(missing)} are"
        refusal = MissingColumns(f"{lacks} missing; the table has {listed(header) or 'no columns'}")
        refusal.names = frozenset(missing)
        raise refusal
    return found


def find_header(candidates: Iterable[Sequence[str]], columns: Sequence[Column]) -> int:
    """Return the index of the header: the first row with every required column, or else the likeliest."""
    if not columns:
        # With no name to look for, a header has more words than a title, and no fewer than a row of data.
        words = [sum(bool(re.search(r"[^\W\d_]", cell)) for cell in cells) for cells in candidates]
        return words.index(max(words))
    scores = []
    for index, cells in enumerate(candidates):
        found = locate(cells, columns)
        if found and all(column.optional or column in found for column in columns):
            return index
        scores.append((len(found), min(2, sum(map(bool, cells))), -index))
    return -max(scores)[2]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
